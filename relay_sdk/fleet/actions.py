"""`action`: a function that a node offers, with its input type and limits."""

import functools
import inspect
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from pydantic import PydanticUserError, TypeAdapter

from relay_sdk.fleet.context import Context
from relay_sdk.fleet.errors import DefinitionError, require_positive
from relay_sdk.harness import Harness
from relay_sdk.wire.codec import Json, encode, loads

P = ParamSpec("P")
R = TypeVar("R")


class ActionOptions(TypedDict, total=False):
    input: Any
    """The input's type. By default it is the annotation of the handler's first parameter."""
    timeout: float | None
    """Seconds from the handler's start until the invocation fails."""
    max_concurrency: int | None
    """How many calls run at once. The rest wait their turn."""
    queue: bool
    """Have the broker hold calls while the node is down, rather than refuse them."""
    description: str | None
    """By default, the first paragraph of the handler's docstring."""
    metadata: Json | None


class Action(Generic[P, R]):
    """A handler and what is known of it. Calling it calls the handler."""

    harnesses: tuple[Harness, ...] | None = None
    """Set for an action that spawns workers, to those of their harnesses that are known beforehand."""

    def __init__(self, handler: Callable[P, R], **options: Unpack[ActionOptions]) -> None:
        if not callable(handler):
            raise DefinitionError(f"An action's handler must be a function, not {type(handler).__name__}")
        if unknown := options.keys() - ActionOptions.__optional_keys__:
            known = ", ".join(ActionOptions.__annotations__)
            raise DefinitionError(f"action() has no option {min(unknown)!r}. It has {known}.")
        functools.update_wrapper(self, handler, updated=())
        self.handler: Callable[..., R] = handler
        self.timeout = options.get("timeout")
        self.max_concurrency = options.get("max_concurrency")
        require_positive("timeout", self.timeout, (int, float))
        require_positive("max_concurrency", self.max_concurrency)
        self.queue = bool(options.get("queue"))
        try:
            self.metadata: Json = loads(encode(dict(options.get("metadata") or {})))
        except (TypeError, ValueError) as error:
            raise DefinitionError(f"An action's metadata must be a dict that can be published: {error}") from None
        docstring = inspect.getdoc(handler) if inspect.isroutine(handler) else None
        self.description = options.get("description") or " ".join((docstring or "").partition("\n\n")[0].split())
        self.is_async = any(inspect.iscoroutinefunction(each) for each in (handler, type(handler).__call__))

        self._label = f"The handler {getattr(handler, '__name__', type(handler).__name__)}"
        self._input_parameter, self._context_parameter = self._parameters()
        self.input_type: TypeAdapter[Any] | None = None
        self.input_schema: Json | None = None
        self._adopt_input_type(options.get("input") or self._annotated_input())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.handler(*args, **kwargs)

    def bind(self, input: object, context: Context) -> Callable[[], object]:
        """The handler, with whichever of the two it takes."""
        given = [(self._input_parameter, input), (self._context_parameter, context)]
        wanted = [(parameter, value) for parameter, value in given if parameter is not None]
        return functools.partial(
            self.handler,
            *(value for parameter, value in wanted if parameter.kind is parameter.POSITIONAL_ONLY),
            **{parameter.name: value for parameter, value in wanted if parameter.kind is not parameter.POSITIONAL_ONLY},
        )

    @property
    def required_fields(self) -> list[str]:
        schema = self.input_schema or {}
        if reference := schema.get("$ref"):  # a model that contains itself
            schema = schema["$defs"][reference.rpartition("/")[2]]
        return list(schema.get("required", []))

    def _parameters(self) -> tuple[inspect.Parameter | None, inspect.Parameter | None]:
        if inspect.isgeneratorfunction(self.handler) or inspect.isasyncgenfunction(self.handler):
            raise DefinitionError(f"{self._label} yields. An action has one result, so return it.")
        parameters = [
            parameter
            for parameter in inspect.signature(self.handler).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        context = next(filter(_is_context, parameters), None)
        others = [parameter for parameter in parameters if parameter is not context]
        required = [parameter for parameter in others[1:] if parameter.default is parameter.empty]
        if context is None and required and required[0].annotation is required[0].empty:
            context = required.pop(0)
        if required:
            raise DefinitionError(
                f"{self._label} may take (input, ctx), but it needs {required[0].name!r}. "
                "Make its values the fields of one pydantic model."
            )
        return next(iter(others), None), context

    def _annotated_input(self) -> object:
        parameter = self._input_parameter
        if parameter is None or parameter.annotation is parameter.empty:
            return None
        namespace = getattr(inspect.unwrap(getattr(self.handler, "func", self.handler)), "__globals__", {})
        alone: Any = SimpleNamespace(__annotations__={"input": parameter.annotation})
        try:
            return typing.get_type_hints(alone, namespace, include_extras=True)["input"]
        except NameError as error:
            raise DefinitionError(f"{self._label}: {error}. Give the type as action(handler, input=...).") from None

    def _adopt_input_type(self, annotation: Any) -> None:
        if annotation in (None, Any, object, dict, dict[str, Any]):
            return
        try:
            self.input_type = TypeAdapter(annotation)
            self.input_schema = self.input_type.json_schema()
        except PydanticUserError as error:
            cause = error.message.partition("\n")[0]
            raise DefinitionError(f"{self._label} has an input type that JSON cannot fill: {cause}") from None
        if self.input_schema.get("type", "object") != "object":
            raise DefinitionError(f"{self._label} gets a JSON object, so its input must be a pydantic model or a dict")


def _is_context(parameter: inspect.Parameter) -> bool:
    return parameter.annotation in (Context, "Context") or parameter.name in ("ctx", "context")


@overload
def action(handler: Callable[P, R], /, **options: Unpack[ActionOptions]) -> Action[P, R]: ...
@overload
def action(**options: Unpack[ActionOptions]) -> Callable[[Callable[P, R]], Action[P, R]]: ...
def action(*handler: Any, **options: Unpack[ActionOptions]) -> Any:
    """Make an action of a function, as `@action`, `@action(timeout=5)` or `action(function, input=Model)`.

    The function takes the input and a `Context`, or either, or neither. One that is not `async` runs in a thread.
    """
    if len(handler) > 1:
        raise DefinitionError("action() takes one function, and its options by name: action(function, input=Model)")
    return Action(handler[0], **options) if handler else functools.partial(Action, **options)
