"""Checks what the emulator sends against the schemas of the official TypeScript client, which are not ours to ship.

They are looked for in RELAYLAB_WIRE_DIR, or else in a folder `shared/wire` beside the checkout.
"""

import json
import os
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator

from support import ROOT

FOLDER = Path(os.environ.get("RELAYLAB_WIRE_DIR") or ROOT.parent / "shared" / "wire")


@cache
def _validators(name):
    """By frame type. A type with two forms has two."""
    schema = json.loads((FOLDER / f"{name}.schema.json").read_text())
    found = {}

    def collect(part):
        for option in part.get("oneOf") or part.get("anyOf") or []:
            collect(option)
        if "properties" in part:
            validator = Draft202012Validator(part | {"$defs": schema.get("$defs", {})})
            found.setdefault(part["properties"]["type"]["const"], []).append(validator)

    collect(schema)
    return found


def knows(name, type):
    return type in _validators(name)


def problems(name, frame):
    errors = [list(validator.iter_errors(frame)) for validator in _validators(name).get(frame["type"], [])]
    if not errors:
        return [f"{frame['type']} is not in {name}"]
    return [f"{frame['type']} at {error.json_path}: {error.message[:200]}" for error in min(errors, key=len)]


def shape(value, depth=4):
    """Frames of one shape pass or fail together, so only one of them needs the slow check."""
    if isinstance(value, dict) and depth:
        enums = ("type", "mode", "status", "topic", "action", "v", "ok", "injection_mode")
        return tuple(
            (k, v if k in enums and not isinstance(v, dict | list) else shape(v, depth - 1)) for k, v in value.items()
        )
    if isinstance(value, list) and depth:
        return frozenset(shape(item, depth - 1) for item in value)
    return (type(value), isinstance(value, int) and value < 0)
