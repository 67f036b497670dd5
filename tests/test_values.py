import collections
import enum

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfdoctor.observe.core import values


def refuse(*_):
    raise AssertionError("the program's code was run")


class Hostile:
    __repr__ = __getattr__ = __eq__ = __len__ = refuse
    __class__ = scale = property(refuse)


class HostileText(str):
    __repr__ = __getitem__ = __len__ = refuse


class HostileList(list):
    __iter__ = __getitem__ = __len__ = refuse


def test_nothing_of_the_programs_runs():
    assert values.describe(HostileList([Hostile(), HostileText("a")])) == "[<Hostile>, <str of length 1>]"
    assert values.key_text(HostileText("a")) == '"a"'
    assert values.comparable(HostileText("a")) == values.comparable("a")
    assert values.attribute(Hostile(), "scale") is values.MISSING
    assert values.attribute(Hostile(), "absent") is values.MISSING
    assert values.item(HostileList([7]), 0) == 7


def test_attributes_of_slots_named_tuples_and_classes():
    class Slotted:
        __slots__ = ("set", "unset")
        shared = 3

    slotted = Slotted()
    slotted.set = 1
    assert [values.attribute(slotted, name) for name in ("set", "unset", "shared")] == [1, values.MISSING, 3]
    assert values.attribute(collections.namedtuple("Pair", "a b")(1, 2), "b") == 2


LEAVES = st.none() | st.floats() | st.integers() | st.text() | st.binary()


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)))
def test_descriptions_are_short_and_printable(value):
    text = values.describe(value)
    assert len(text) <= 90
    assert text.isprintable()


def test_huge_values():
    assert values.describe([10**5000, "x" * 10**6]) == "[<a huge int>, <str of length 1000000>]"


@pytest.mark.parametrize(
    ("value", "description"),
    [
        (b"secret", "<bytes of length 6>"),
        (np.str_("secret"), "<str of length 6>"),
        (np.bytes_(b"secret"), "<bytes of length 6>"),
        (np.array(["secret"], object), "<object [1]>"),
        ({"secret": ("secret", 1.5)}, "{<str of length 6>: (<str of length 6>, 1.5)}"),
        (enum.Enum("Login", {"ADMIN": "secret"}, type=str).ADMIN, "Login.ADMIN"),
    ],
)
def test_a_string_is_described_by_its_type_and_length(value, description):
    assert values.describe(value) == description


def test_strings_that_read_alike_compare_as_different():
    assert values.comparable(["x" * 100 + "a"]) != values.comparable(["x" * 100 + "b"])
