"""JSON as both ends of the wire read and write it, and the limits that they agree on."""

from collections.abc import Mapping, Sequence
from typing import Any

import pydantic_core
from pydantic import ValidationError

MAX_BYTES = 4 * 1024 * 1024
"""The largest request body or client frame."""

MAX_DEPTH = 100
"""The deepest nesting in a request body or client frame. Parsers stop near 200, and a broker adds envelopes."""

Json = dict[str, Any]


def dumps(value: object) -> bytes:
    """Encode as JavaScript would: a number that overflowed to infinity becomes null."""
    return pydantic_core.to_json(value, inf_nan_mode="null")


def loads(data: bytes) -> Any:
    """Decode what a client sent. Raises ValueError, naming the cause, for bad JSON or JSON past a limit."""
    if len(data) > MAX_BYTES:
        raise ValueError(f"{len(data):,} bytes is more than the limit of {MAX_BYTES:,}")
    value = pydantic_core.from_json(data, allow_inf_nan=False)
    if data.count(b"{") + data.count(b"[") > MAX_DEPTH and _too_deep(value):
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    return value


def encode(value: object) -> bytes:
    """Encode what a user supplied, so that `loads` takes it. Raises ValueError, naming the cause, if it cannot."""
    try:
        # In two steps, or a model would quietly write NaN as null.
        data = pydantic_core.to_json(pydantic_core.to_jsonable_python(value))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it cannot be written as JSON: {error}") from None
    try:
        loads(data)
    except ValueError as error:
        raise ValueError("it holds NaN or Infinity, which JSON lacks" if "column" in str(error) else error) from None
    return data


def _too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True


def explain(error: ValidationError) -> str:
    """Name the fields that failed validation, on one line and without their values."""
    return explain_all(error.errors(include_url=False, include_input=False))


def explain_all(problems: Sequence[Mapping[str, Any]]) -> str:
    parts = [
        ": ".join(filter(None, [".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, ")]))
        for item in problems[:5]
    ]
    if len(problems) > len(parts):
        parts.append(f"and {len(problems) - len(parts)} more")
    return "; ".join(parts)
