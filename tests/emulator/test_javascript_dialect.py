"""Our pattern dialect beside Node's own RegExp, on seeded random patterns."""

import json
import random
import shutil
import subprocess

import pytest

from relay_sdk.wire.patterns import compile_pattern
from support import need

SCRIPT = """
const cases = JSON.parse(require("fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(cases.map(([pattern, texts]) => {
  let regex;
  try { regex = new RegExp(pattern); } catch { return null; }
  return texts.map(text => { const found = regex.exec(text); return found && [found[0], {...found.groups}]; });
})));
"""
ATOMS = [
    *"abcAB01_ -é.,<>=!:/kpu",
    *[
        r"\d",
        r"\D",
        r"\w",
        r"\W",
        r"\s",
        r"\S",
        r"\b",
        r"\B",
        r"\n",
        r"\r",
        r"\t",
        r"\v",
        r"\f",
        r"\0",
        r"\1",
        r"\2",
        r"\8",
        r"\01",
        r"\47",
        r"\400",
        r"\x41",
        r"\x4",
        r"\u0041",
        r"\u00e9",
        r"\u12",
        r"\cJ",
        r"\c1",
        r"\c",
    ],
    *[
        r"\A",
        r"\Z",
        r"\e",
        r"\-",
        r"\/",
        r"\.",
        r"\*",
        r"\\",
        r"\k",
        r"\k<n>",
        r"\k<m>",
        r"\p{L}",
        r"\u2028",
        r"\ufeff",
        r"^",
        r"$",
        r"|",
        r"]",
        r"}",
        r"{",
        r"{,2}",
    ],
    *[
        r"[ab]",
        r"[^a]",
        r"[a-c]",
        r"[]",
        r"[^]",
        r"[\d-a]",
        r"[a-\d]",
        r"[\b]",
        r"[\B]",
        r"[c-a]",
        r"[\s\S]",
        r"[-a]",
        r"[a-]",
        r"[\]]",
        r"[[]",
        r"[\cJ]",
        r"[\c1]",
        r"[\k]",
        r"[\1]",
        r"[\W]",
    ],
]
OPENERS = ["(", "(", "(?:", "(?=", "(?!", "(?<=", "(?<!", "(?<n>", "(?<m>", "(?P<n>", "(?<1>", "(?>", "(?#", "(?i)"]
REPEATS = ["*", "+", "?", "*?", "+?", "??", "{2}", "{1,}", "{0,2}", "{2,1}", "{1,2}?", "++", "{0}"]
LETTERS = [*"aaabbcAB01_ -é.k<n>\\{},2pL", *"\n\r\t\x00\x01\x08\x11\x1c\x85\xa0\u2028\ufeff\u180e"]


def random_pattern(dice, depth=0):
    parts = []
    for _ in range(dice.randint(1, 4)):
        roll = dice.random()
        if roll < 0.25 and depth < 3:
            parts.append(dice.choice(OPENERS) + random_pattern(dice, depth + 1) + ")")
        else:
            parts.append(dice.choice("()[\\") if roll > 0.985 else dice.choice(ATOMS if roll > 0.5 else "aab|"))
        if dice.random() < 0.3:
            parts.append(dice.choice(REPEATS))
    return "".join(parts)


def in_node(cases):
    node = need(shutil.which("node"), "Node.js")
    return json.loads(
        subprocess.run([node, "-e", SCRIPT], input=json.dumps(cases).encode(), capture_output=True, check=True).stdout
    )


def in_ours(pattern, texts):
    try:
        regex = compile_pattern(pattern)
    except ValueError:
        return None
    outcomes = []
    for text in texts:
        if found := regex.find(text):
            groups = {name: text.encode()[span].decode() for name in "nm" if (span := found.named_group(name))}
            outcomes.append([text.encode()[found.range()].decode(), groups])
        else:
            outcomes.append(None)
    return outcomes


@pytest.mark.parametrize("seed", range(4))
def test_validity_and_matches_agree_with_node(seed):
    dice = random.Random(seed)
    patterns = [random_pattern(dice) for _ in range(5000)]
    patterns = [pattern for pattern in patterns if "\\u{" not in pattern]
    if in_node([["(?<a>x)|(?<a>y)", []]]) != [None]:  # Node 23 and later take these; we keep to Node 20
        patterns = [pattern for pattern in patterns if pattern.count("(?<n>") < 2 and pattern.count("(?<m>") < 2]
    cases = [
        [pattern, ["".join(dice.choices(LETTERS, k=dice.randint(0, 8))) for _ in range(8)]] for pattern in patterns
    ]
    expected = in_node(cases)
    assert [(case, wanted) for case, wanted in zip(cases, expected, strict=True) if in_ours(*case) != wanted] == []
    assert sum(outcomes is None for outcomes in expected) > 500
    assert sum(any(outcomes or []) for outcomes in expected) > 500


@pytest.mark.parametrize(("pattern", "text"), [("^.$", "😀"), (r"^\u{41}$", "A")])
def test_the_two_documented_gaps(pattern, text):
    assert in_node([[pattern, [text]]]) == [[None]]
    assert in_ours(pattern, [text]) == [[text, {}]]
