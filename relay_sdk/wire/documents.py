"""Files that people write. Each function raises ValueError, with a cause that holds no path."""

import json
from typing import Any

from relay_sdk.wire.codec import Json, encode

_NOT_TEXT = "it is not UTF-8 text. Save it as UTF-8"


def text_of(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise ValueError(_NOT_TEXT) from None


def parse_object(data: bytes) -> Json:
    try:
        value = json.loads(data, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise ValueError(_NOT_TEXT) from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError("it must hold a JSON object")
    encode(value)  # which refuses NaN, half a surrogate pair and deep nesting
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    value: Json = {}
    for key, item in pairs:
        if key in value:
            raise ValueError(f"it has the key {key[:100]!r} twice")
        value[key] = item
    return value
