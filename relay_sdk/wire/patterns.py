"""Trigger patterns: JavaScript regular expressions with no flags, in the dialect of Node 20."""

import re

import regress

MAX_PATTERN_LENGTH = 4096

_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?<(?![=!])[^>]*>|\(\?[-ims]|.", re.DOTALL)
_QUANTIFIER = re.compile(r"[*+?]|\{[0-9]+(?:,[0-9]*)?\}")


def compile_pattern(source: str) -> regress.Regex:
    """Raises ValueError, naming the cause, for a pattern that is too long or that JavaScript refuses."""
    if len(source) > MAX_PATTERN_LENGTH:
        raise ValueError(f"{len(source):,} characters is more than the limit of {MAX_PATTERN_LENGTH:,}")
    try:
        regex = regress.Regex(source)
    except regress.RegressError as error:
        raise ValueError(str(error)) from None
    # regress takes the forms below, which Node 20 refuses.
    names = group_names(source)
    for piece in _PIECE.finditer(source):
        if piece[0] in ("\\b", "\\B") and _QUANTIFIER.match(source, piece.end()):
            raise ValueError(f"{piece[0]} cannot be repeated")
        if piece[0].startswith("(?") and not piece[0].startswith("(?<"):
            raise ValueError("Inline flags are not allowed")
        if names and piece[0].startswith("[") and "\\k" in re.findall(r"\\.", piece[0]):
            raise ValueError("\\k cannot be in a set when the pattern has named groups")
    if len(set(names)) < len(names):
        raise ValueError("Duplicate capture group name")
    return regex


def group_names(source: str) -> list[str]:
    return [piece[3:-1] for piece in _PIECE.findall(source) if piece.startswith("(?<")]
