"""Writes a Python pattern, or a literal string, in the JavaScript syntax that a broker matches with."""

import re
import unicodedata
from collections.abc import Iterator

from relay_sdk.fleet.errors import DefinitionError
from relay_sdk.wire.patterns import compile_pattern

_FLAG_REMEDIES = {
    re.IGNORECASE: "pass ignore_case=True to on_message",
    re.MULTILINE: r"write (?<![^\n]) for ^ and (?![^\n]) for $",
    re.DOTALL: r"write [\s\S] for .",
    re.VERBOSE: "write the pattern without white space and comments",
}
_INLINE_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}

_CHARACTER = r"\\x..|\\u....|\\U........|\\N\{[^}]*\}|\\0[0-7]{0,2}|\\[0-7]{3}"
_PIECE = re.compile(
    rf"""
      (?P<set> \[\^?\]?(?:\\.|[^\]\\])*\] )
    | (?P<comment> \(\?\#[^)]*\) )
    | \(\?P< (?P<group> [^>]* ) >
    | \(\?P= (?P<reference> [^)]* ) \)
    | \(\? (?P<flags> [aiLmsux-]+ ) [:)]
    | (?P<unsupported> \(\?[>(] | (?:[*+?]|\{{[0-9]*,[0-9]*\}}|\{{[0-9]+\}})\+ )
    | (?P<repeat> \{{[0-9]*,[0-9]*\}}\?? | \{{[0-9]+\}}\?? | [*+?]\?? )
    | (?P<character> {_CHARACTER} )
    | (?P<number> \\[1-9][0-9]? )
    | (?P<anchor> \\[AZz] )
    | (?P<same> \(\?<?[=!:] | \\[bBdDsSwW] | [()|^$.] )
    | (?P<plain> \\?. )
    """,
    re.VERBOSE | re.DOTALL,
)
_SET_ITEM = re.compile(rf"{_CHARACTER}|\\[0-7]{{1,2}}|\\?.", re.DOTALL)
_CONTROLS = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_CLASSES = {rf"\{letter}" for letter in "dDsSwW"}


def to_javascript(match: str | re.Pattern[str], *, ignore_case: bool) -> str:
    """Raises DefinitionError, with the remedy, for what JavaScript cannot say."""
    if isinstance(match, str):
        source = "".join(_literal(character, ignore_case) for character in match)
    else:
        for flag in _FLAG_REMEDIES:
            if match.flags & flag:
                raise _flag_refused(flag)
        source = "".join(_translate(match.pattern, ignore_case))
    try:
        compile_pattern(source)
    except ValueError as error:
        raise DefinitionError(f"JavaScript refuses it: {error}") from None
    return source


def _flag_refused(flag: re.RegexFlag) -> DefinitionError:
    return DefinitionError(f"a broker takes no flags, so in place of re.{flag.name}, {_FLAG_REMEDIES[flag]}")


def _translate(pattern: str, ignore_case: bool) -> Iterator[str]:
    """Python has accepted the pattern, so each piece can be taken for what it looks like."""
    for piece in _PIECE.finditer(pattern):
        kind, text = str(piece.lastgroup), piece[0]
        if kind in ("character", "plain"):
            yield _literal(_decode(text), ignore_case)
        elif kind == "set":
            yield _set(text, ignore_case)
        elif kind == "group":
            yield f"(?<{piece[kind]}>"
        elif kind in ("reference", "number"):
            if ignore_case:
                raise DefinitionError("ignore_case cannot apply to a back-reference, so write the classes yourself")
            yield rf"\k<{piece[kind]}>" if kind == "reference" else f"(?:{text})"
        elif kind == "flags":
            for letter in piece[kind].partition("-")[0]:
                if letter in _INLINE_FLAGS:
                    raise _flag_refused(_INLINE_FLAGS[letter])
            yield "(?:" if text.endswith(":") else ""
        elif kind == "unsupported":
            if text == "(?(":
                raise DefinitionError("JavaScript has no conditional groups, so write each case as an alternative")
            raise DefinitionError("JavaScript has no atomic groups or possessive repeats, so use the plain forms")
        elif kind == "anchor":
            yield "^" if text == r"\A" else "$"
        elif kind != "comment":
            yield text.replace("{,", "{0,")


def _decode(text: str) -> str:
    """The character that one piece of a pattern stands for."""
    if len(text) == 1:
        return text
    if text[1] in "xuU":
        return chr(int(text[2:], 16))
    if text[1] == "N":
        return unicodedata.lookup(text[3:-1])
    return chr(int(text[1:], 8)) if text[1] in "01234567" else _CONTROLS.get(text[1], text[1])


def _escape(character: str, special: str) -> str:
    if character in special:
        return f"\\{character}"
    return character if character.isprintable() or character > "\uffff" else f"\\u{ord(character):04x}"


def _other_cases(character: str) -> list[str]:
    cases = dict.fromkeys([character.upper(), character.lower(), character.upper().lower()])
    return [other for other in cases if len(other) == 1 and other != character]


def _literal(character: str, ignore_case: bool) -> str:
    cases = sorted([character, *(_other_cases(character) if ignore_case else [])])
    if character > "\uffff":  # two units in JavaScript, which a repeat or a set would take apart
        return f"(?:{'|'.join(cases)})"
    return _escape(character, r"\^$.*+?()[]{}|") if len(cases) == 1 else f"[{''.join(cases)}]"


def _set(text: str, ignore_case: bool) -> str:
    negated = text.startswith("[^")
    items = _SET_ITEM.findall(text[2 if negated else 1 : -1])
    classes, ranges = [], []
    while items:
        first = items.pop(0)
        if first in _CLASSES:
            classes.append(first)
            continue
        last = first
        if len(items) > 1 and items[0] == "-":
            last, items = items[1], items[2:]
        ranges.append((ord(_decode(first)), ord(_decode(last))))
    if any(high > 0xFFFF for _, high in ranges):
        raise DefinitionError("JavaScript splits an emoji inside [...] in two, so write alternatives: (?:a|b)")
    if ignore_case:
        covered = {code for low, high in ranges for code in range(low, high + 1)}
        missing = {ord(other) for code in covered for other in _other_cases(chr(code))} - covered
        ranges += _runs(sorted(missing))
    ends = [[_escape(chr(code), r"\]^-[") for code in dict.fromkeys(pair)] for pair in ranges]
    return f"[{'^' * negated}{''.join(classes)}{''.join('-'.join(pair) for pair in ends)}]"


def _runs(codes: list[int]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for code in codes:
        runs.append((runs.pop()[0] if runs and runs[-1][1] == code - 1 else code, code))
    return runs
