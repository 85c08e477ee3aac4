"""A form for an action's input, from its JSON Schema. A node may publish anything as that, so nothing is assumed."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from broker_emulator.core.errors import Refusal
from broker_emulator.dashboard.wording import as_json
from relay_sdk.wire import codec
from relay_sdk.wire.codec import Json

_MOST_LINKS = 10
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "array": ((list,), 'a JSON array, such as ["a", "b"]'),
    "object": ((dict,), 'a JSON object, such as {"a": 1}'),
}


class Control(NamedTuple):
    name: str
    type: str
    kind: Literal["text", "choice", "json"]
    """But for `text`, what the browser sends is JSON."""
    required: bool
    description: str
    default: str
    choices: list[object]

    @property
    def key(self) -> str:
        return f"input.{self.name}"

    def written(self, value: object) -> str:
        return "" if value is None else value if self.kind == "text" and isinstance(value, str) else as_json(value)


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _resolved(schema: object, root: Json) -> Json:
    """Follows references within the document, and looks through `X | None`."""
    found = _object(schema)
    for _ in range(_MOST_LINKS):
        rest = {key: value for key, value in found.items() if key not in ("$ref", "anyOf")}
        if isinstance(reference := found.get("$ref"), str):
            target = root
            for step in reference.split("/")[1:]:
                target = _object(target.get(step))
            found = target | rest
        elif isinstance(options := found.get("anyOf"), list):
            others = [option for option in options if _object(option).get("type") != "null"]
            found = (_object(others[0]) if len(others) == 1 else {}) | rest
        else:
            break
    return found


def _control(name: str, schema: Json, required: bool) -> Control:
    declared = schema.get("type")
    types = [each for each in (declared if isinstance(declared, list) else [declared]) if each != "null"]
    type = types[0] if len(types) == 1 and isinstance(types[0], str) else "any"
    choices = [schema["const"]] if "const" in schema else schema.get("enum", [True, False] * (type == "boolean"))
    choices = choices if isinstance(choices, list) else []
    kind: Literal["text", "choice", "json"] = "choice" if choices else "text" if type == "string" else "json"
    control = Control(name, type, kind, required, str(schema.get("description") or ""), "", choices)
    return control._replace(default=control.written(schema.get("default")))


def controls(schema: object) -> list[Control]:
    """The required ones come first."""
    top = _resolved(schema, root := _object(schema))
    required = top["required"] if isinstance(top.get("required"), list) else []
    found = [
        _control(name, _resolved(each, root), name in required) for name, each in _object(top.get("properties")).items()
    ]
    return sorted(found, key=lambda control: not control.required)


def parse(name: str, text: str, type: str) -> object:
    classes, wanted = _TYPES.get(type, ((), 'JSON, such as 1 or "text"'))
    try:
        value = codec.loads(text.encode())
    except ValueError as error:
        cause = "" if type in ("integer", "number") else f" ({error})"
        raise Refusal(400, "invalid_request", f"{name} must be {wanted}{cause}") from None
    if classes and value is not None and value.__class__ not in classes:
        raise Refusal(400, "invalid_request", f"{name} must be {wanted}")
    return value


def read(schema: object, fields: Mapping[str, str]) -> Json:
    """An empty field is left out. Whether the values will do is for the handler to say."""
    input: Json = {}
    for control in controls(schema):
        if (text := fields.get(control.key)) is not None:
            input[control.name] = text if control.kind == "text" else parse(control.name, text, control.type)
        elif control.required:
            raise Refusal(400, "invalid_request", f"{control.name} is required")
    return input
