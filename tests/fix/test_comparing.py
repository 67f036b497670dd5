"""What counts as the same result and the same output. No TensorFlow."""

import numpy as np
import pytest

from tfdoctor.fix.proof import printed
from tfdoctor.fix.proof.values import Comparison
from tfdoctor.observe.commands.fix import digests

LARGE = np.random.default_rng(0).normal(size=50_000).astype("float32")


def difference(old, new):
    comparison = Comparison()
    comparison.add("it", list(digests.of_structure(old)), list(digests.of_structure(new)))
    return comparison.difference


def changed(array, index, value):
    copy = array.copy()
    copy[index] = value
    return copy


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (np.float32([1, np.nan, np.inf]), np.float32([1.0000001, np.nan, np.inf])),
        (np.float32([100, 1e-6]), np.float32([100, -1e-6])),
        (LARGE, np.nextafter(LARGE, 9)),
        ({"a": 1, "b": [0.1 + 0.2]}, {"b": [0.3], "a": 1}),
    ],
)
def test_rounding_is_no_difference(old, new):
    assert not difference(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (np.float32([1]), np.float32([1.001])),
        (np.float64([1]), np.float64([1 + 1e-7])),
        (np.float32([1]), np.float64([1])),
        (np.float32([1]), np.float32([[1]])),
        (np.float32([1]), np.float32([np.nan])),
        (np.int64([2**60]), np.int64([2**60 + 1])),
        (LARGE, changed(LARGE, 12_345, LARGE[12_345] + 0.1)),
        (LARGE, changed(LARGE, 12_345, np.nan)),
        ({"a": 1}, {"b": 1}),
        ([1], [1, None]),
        ("a", "b"),
    ],
)
def test_anything_more_is(old, new):
    assert difference(old, new)


@pytest.mark.parametrize(
    ("original", "again", "patched", "is_same"),
    [
        ("loss 0.1234", "loss 0.1234", "loss 0.1235", True),
        ("epoch 1 took 3.2 s", "epoch 1 took 3.2 s", "epoch 1 took 40 ms", True),
        ("saved to /tmp/abc", "saved to /tmp/xyz", "saved to /tmp/qrs", True),
        ("1/1 [====] 0s 30ms/step\ndone", "1/1 [====] 0s 31ms/step\ndone", "done", True),
        ("loss 0.1234", "loss 0.1234", "loss 0.1239", False),
        ("accuracy 0.5", "accuracy 0.5", "accuracy 0.6", False),
        ("seen 1000001", "seen 1000001", "seen 1000002", False),
        ("step 3", "step 3", "step tf.Tensor(3, shape=(), dtype=int32)", False),
        ("a\na", "a\na", "a", False),
    ],
)
def test_printed_output(original, again, patched, is_same):
    assert (not printed.difference(original, again, patched, is_cut_short=False)) == is_same


@pytest.mark.parametrize(
    ("original", "patched", "difference"),
    [
        (
            "start\n\nuser secret: loss=-0.5",
            "start\n\nuser secret: loss=0.5",
            "line 3 of its output had -0.5 where it now has 0.5",
        ),
        ("token ab12 at 10.0.0.1", "token ab34 at 10.0.0.2", "line 1 of its output has other text"),
        ("a", "a\nsecret", "it now prints more, from line 2 of its output"),
        ("a\nsecret", "a", "it no longer prints line 2 of its output"),
    ],
)
def test_a_difference_in_the_output_gives_numbers_and_no_text(original, patched, difference):
    assert printed.difference(original, original, patched, is_cut_short=False) == difference
