"""Strategies that take something valid and spoil a part of it, which gets further than noise does."""

import copy
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

AWKWARD = [
    "",
    " ",
    "\0",
    "\uffff",
    "../..",
    "-x",
    "%00",
    "é😀",
    "a" * 5000,
    "9" * 40,
    "(",
    "*",
    "spawn:",
    "@self",
    "self",
]
AWKWARD += [-1, 0, 0.5, 2**31, 2**53, 2**63, 10**30, 1e308, True, None, [], {}, [[]], [None], {"": None}]
ANYTHING = st.sampled_from(AWKWARD) | st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


def examples(count):
    """Seeded. RELAYLAB_FUZZ multiplies the count, for a longer search."""
    count *= int(os.environ.get("RELAYLAB_FUZZ", 1))
    return settings(
        derandomize=True, database=None, deadline=None, max_examples=count, suppress_health_check=[*HealthCheck]
    )


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@st.composite
def spoiled(draw, valid):
    """A copy in which up to two values are replaced or left out."""
    value = copy.deepcopy(valid)
    for _ in range(draw(st.integers(0, 2))):
        if places := list(_places(value)):
            holder, key = places[draw(st.integers(0, len(places) - 1))]
            if draw(st.integers(0, 4)):
                holder[key] = copy.deepcopy(draw(ANYTHING))
            else:
                del holder[key]
    return value


@st.composite
def damaged(draw, data):
    """The bytes, with a stretch of them replaced."""
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=4)) + data[start + draw(st.integers(0, 20)) :]
