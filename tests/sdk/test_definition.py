"""`define_node`, `action` and `on_message`: what is refused, and what a pattern becomes."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import relay_sdk.fleet
from relay_sdk.fleet import Context, DefinitionError, action, define_node, on_message
from relay_sdk.wire.patterns import compile_pattern


class RunTest(BaseModel):
    suite: str


def run(input: RunTest):
    """Runs a suite
    of tests.

    More detail.
    """
    return input.suite


def node(**fields):
    return define_node(**{"name": "builder", "capabilities": {"run": run}} | fields)


def pattern_of(match, **options):
    return node(triggers=[on_message("run", match=match, **options)]).triggers[0].pattern


def test_every_exported_name_exists():
    assert all(hasattr(relay_sdk.fleet, name) for name in relay_sdk.fleet.__all__)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "  "}, "needs a name"),
        ({"name": None}, "needs a name"),
        ({"capabilities": {}}, "at least one capability"),
        ({"capabilities": [run]}, "must be a dict"),
        ({"capabilities": {" ": run}}, "not blank"),
        ({"capabilities": {"run": run, " run ": run}}, "'run' twice"),
        ({"capabilities": {"run": "run"}}, "'run': An action's handler must be a function"),
        ({"max_agents": 0}, "max_agents must be a whole number above 0"),
        ({"max_agents": True}, "max_agents"),
        ({"max_concurrency": None}, "max_concurrency"),
        ({"version": 1.2}, "version is a string"),
        ({"tags": "gpu"}, "list of strings"),
        ({"tags": ["repo:/srv/api"]}, "Paths belong in repo_paths"),
        ({"repo_paths": ["/srv/secret"]}, "must be a dict"),
        ({"repo_paths": {"api": "/srv/secret"}}, "'api' in repo_paths must be owner/name"),
        ({"repo_paths": {"a/b/c": "/srv/secret"}}, "owner/name"),
        ({"repo_paths": {"../b": "/srv/secret"}}, "owner/name"),
        ({"repo_paths": {"/srv/secret": "a/b"}}, "looks like a path"),
        ({"repo_paths": {"a/b": "/srv/secret", " a/b": "/srv/secret"}}, "twice"),
        ({"repo_paths": {"a/b": "~/secret"}}, "repo_paths['a/b'] must be an absolute path"),
        ({"repo_paths": {"a/b": None}}, "absolute path"),
        ({"triggers": on_message("run")}, "triggers is a list"),
        ({"triggers": ["run"]}, "made by on_message"),
        ({"triggers": [on_message(run)]}, "name of a capability first"),
        ({"triggers": [on_message("other")]}, "names 'other', but this node's capabilities are 'run'"),
        ({"triggers": [on_message("run", channel="#Deploys")]}, "not a channel name"),
        ({"triggers": [on_message("run", mention="bob")]}, "match='@name'"),
        ({"triggers": [on_message("run", match=re.compile(b"x"))]}, "match is a string"),
        ({"triggers": [on_message("run", input="unit")]}, "input is a dict"),
        ({"triggers": [on_message("run", input={"suite": s}) for s in "ab"]}, "differ only in input"),
    ],
)
def test_a_mistake_is_refused_with_its_cause_and_no_path(fields, cause):
    with pytest.raises(DefinitionError, match=re.escape(cause)) as refused:
        node(**fields)
    assert "secret" not in str(refused.value)


@pytest.mark.parametrize(
    ("repo_paths", "tags"),
    [
        (None, ("gpu", "repo:x/y")),
        ({"b/web": "/w", " A/api ": Path("/a")}, ("gpu", "repo:A/api", "repo:b/web")),
        ({}, ("gpu",)),
    ],
)
def test_repositories_become_tags(repo_paths, tags):
    assert node(tags=["gpu", "gpu", "repo:x/y"], repo_paths=repo_paths).tags == tags


def test_an_action_knows_its_schema_and_is_still_a_function():
    wrapped = action(timeout=5)(run)
    assert (wrapped.input_schema, wrapped.description) == (RunTest.model_json_schema(), "Runs a suite of tests.")
    assert (wrapped(RunTest(suite="unit")), wrapped.__name__) == ("unit", "run")


@dataclass
class Plain:
    suite: str


def quoted(input: "RunTest", ctx: "NotImportedHere"): ...  # noqa: F821
def by_keyword(*, context: Context, job: Plain, retries=3): ...
def with_extra(extra, input: RunTest): ...


@pytest.mark.parametrize(
    "handler", [quoted, by_keyword, functools.partial(with_extra, 1), action(lambda input: 1, input=RunTest)]
)
def test_the_input_type_is_found(handler):
    assert node(capabilities={"run": handler}).capabilities["run"].required_fields == ["suite"]


def fields_as_parameters(suite: str, shard: int): ...
def bare_string(suite: str): ...
def unknown_type(input: "Nowhere"): ...  # noqa: F821
def opaque(input: Exception): ...
def generator(input):
    yield input


@pytest.mark.parametrize(
    ("handler", "options", "cause"),
    [
        (fields_as_parameters, {}, "fields of one pydantic model"),
        (bare_string, {}, "gets a JSON object"),
        (unknown_type, {}, "input=..."),
        (opaque, {}, "JSON cannot fill"),
        (generator, {}, "yields"),
        (run, {"timeout": 0}, "timeout must be a number above 0"),
        (run, {"max_concurrency": 1.5}, "max_concurrency must be a whole number"),
        (run, {"time_out": 1}, "no option 'time_out'"),
        (run, {"metadata": {"x": object()}}, "metadata"),
    ],
)
def test_a_handler_that_could_not_work_is_refused(handler, options, cause):
    with pytest.raises(DefinitionError, match=re.escape(cause)):
        action(handler, **options)


@pytest.mark.parametrize(
    ("python", "javascript"),
    [
        (r"[Ss]hip (?P<suite>\w+)", r"[Ss]hip (?<suite>\w+)"),
        (r"\A(?P<q>['x])(?P=q)\Z", r"^(?<q>['x])\k<q>$"),
        (r"a{,2}b{2,}?c{}d{x", r"a{0,2}b{2,}?c\{\}d\{x"),
        (r"[]a][^]\d-]", r"[\]a][^\d\]\-]"),
        (r"\a\101\N{EM DASH}\U000000e9(?#why)\ \#", r"\u0007A—é #"),
        (r"(a)\1(?#)0", r"(a)(?:\1)0"),
        (r"(?a)(?<=a)(?<!b)(?=c)(?!d)\b", r"(?<=a)(?<!b)(?=c)(?!d)\b"),
        (r"\(?P<n>\++[*+]+", r"\(?P<n>\++[*+]+"),
        ("😀+", "(?:😀)+"),
    ],
)
def test_a_pattern_is_written_in_javascript(python, javascript):
    assert pattern_of(re.compile(python)) == javascript


@pytest.mark.parametrize(
    ("match", "remedy"),
    [
        (re.compile("a", re.IGNORECASE), "ignore_case=True"),
        (re.compile("(?i)a"), "ignore_case=True"),
        (re.compile("(?i:a)b"), "ignore_case=True"),
        (re.compile("^a", re.MULTILINE), r"(?<![^\n])"),
        (re.compile("(?s:.)"), r"[\s\S]"),
        (re.compile("a b", re.VERBOSE), "without white space"),
        (re.compile("a++"), "plain forms"),
        (re.compile("(?>a)"), "plain forms"),
        (re.compile("(a)?(?(1)b|c)"), "each case as an alternative"),
        (re.compile("[😀]"), "alternatives"),
        pytest.param("x" * 5000, "limit of 4,096", id="long"),
    ],
)
def test_what_javascript_cannot_say_is_refused_with_the_remedy(match, remedy):
    with pytest.raises(DefinitionError, match=re.escape(remedy)):
        pattern_of(match)


def test_ignore_case_writes_the_classes():
    assert pattern_of("Ship é.1", ignore_case=True) == r"[Ss][Hh][Ii][Pp] [Éé]\.1"
    assert pattern_of(re.compile(r"(?P<id>[a-f\d]+)[^x]\b"), ignore_case=True) == r"(?<id>[\da-fA-F]+)[^xX]\b"
    with pytest.raises(DefinitionError, match="back-reference"):
        pattern_of(re.compile(r"(a)\1"), ignore_case=True)


TEXT = st.text(r"abAB1 .+*?()[]{}|^$\-é😀" + "\n", max_size=6)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(TEXT.filter(bool), TEXT, st.booleans())
def test_a_string_matches_as_a_substring(needle, text, ignore_case):
    regex = compile_pattern(pattern_of(needle, ignore_case=ignore_case))
    assert regex.find(text + (needle.swapcase() if ignore_case else needle))
    assert bool(regex.find(text)) == (needle.lower() in text.lower() if ignore_case else needle in text)


PIECES = [
    r"a",
    r"b",
    r"B",
    r"1",
    r".",
    r"\.",
    r"\w",
    r"\d",
    r"\s",
    r"\b",
    r"[ab]",
    r"[^a]",
    r"[]a]",
    r"[a-c]",
    r"[B-b]",
    r"[\w-]",
    r"\x41",
    r"\101",
    r"{",
    r"}",
    r"]",
    r"(?:a|B)",
    r"(a)",
    r"(?=a)",
    r"(?<!b)",
    r"\A",
    r"\Z",
    r"^",
    r"$",
    r"|",
]
PATTERNS = st.lists(
    st.tuples(st.sampled_from(PIECES), st.sampled_from(["", "", "*", "+?", "{,2}", "{2}"])), min_size=1, max_size=4
)


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(PATTERNS, st.text("abAB1 .]{}-_", min_size=1, max_size=6), st.booleans())
def test_a_translated_pattern_matches_what_python_matches(pieces, text, ignore_case):
    source = "".join(
        piece + ("" if piece in [r"\b", r"\A", r"\Z", r"^", r"$", r"|", r"(?<!b)"] else repeat)
        for piece, repeat in pieces
    )
    expected = re.search(source, text, re.IGNORECASE * ignore_case)
    found = compile_pattern(pattern_of(re.compile(source), ignore_case=ignore_case)).find(text)
    assert (found and text[found.range()]) == (expected and expected[0])


@pytest.mark.parametrize(
    ("match", "warned"),
    [(r"^overdue \d+", True), (r"borrow (?P<title>\w+)", True), ("[Ss]hip", True), ("v1.2 (c++) [urgent] $5?", False)],
)
def test_a_string_that_looks_like_a_pattern_gets_a_warning(match, warned):
    node = define_node(name="n", capabilities={"run": lambda: 1}, triggers=[on_message("run", match=match)])
    assert ["match=re.compile(...)" in warning for warning in node.warnings] == [True] * warned
