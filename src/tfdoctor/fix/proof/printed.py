"""Compares what two runs printed, apart from what tells the time."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from .values import TOLERANCES

_NUMBER = r"\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\x08")
# Keras's and tqdm's. How often a bar is drawn depends on the speed, and its metrics are compared as results.
_PROGRESS_BAR = re.compile(r"^\s*\d+/(\d+|Unknown) .*(s/(step|epoch)|ETA:)|\[\d+:\d+.*(it/s|s/it)")
_UNIT = r" ?(([mnuµ]?s|secs?|seconds?|min|minutes?|fps|Hz)\b|[A-Za-z]*/s(ec)?\b)"
_TIME = re.compile(
    rf"\d+:\d\d(:\d\d)?(\.\d+)?|{_NUMBER}{_UNIT}"
    rf"|\b(time|took|elapsed|duration|speed|throughput|seconds)\W{{1,3}}{_NUMBER}({_UNIT})?",
    re.IGNORECASE,
)
_WORD = re.compile(rf"{_NUMBER}|[^\W\d]+|\S")
# Digits that touch other characters, as in a token or an address, are part of a string.
_LONE_NUMBER = re.compile(rf"(?<![^\s=(\[])-?{_NUMBER}(?![^\s,;)\]%])")


class _Line(NamedTuple):
    number: int
    text: str


def repeats(first: str, second: str) -> bool:
    return len(_lines(first)) == len(_lines(second))


def difference(original: str, again: str, patched: str, is_cut_short: bool, rounding: float = 0.0) -> str:
    """Words in which the two original runs differ, such as the name of a temporary folder, do not count.

    `rounding` is the largest relative error that was allowed in the results. The answer may give the number of a
    line and a number in it, but none of its text, which may hold the program's strings.
    """
    tolerance = max(rounding, TOLERANCES["float32"])
    runs = [_lines(text) for text in (original, again, patched)]
    for old, repeated, new in zip(*runs, strict=False) if is_cut_short else itertools.zip_longest(*runs):
        if old is None:
            return f"it now prints more, from line {new.number:,} of its output"
        if new is None:
            return f"it no longer prints line {old.number:,} of its output"
        texts = (old.text, (repeated or old).text, new.text)
        if not _is_same(_words(texts[0]), _words(texts[1]), _words(texts[2]), tolerance):
            return f"line {old.number:,} of its output {_change(texts, tolerance)}"
    return ""


def _change(texts: Sequence[str], tolerance: float) -> str:
    """Takes one line as the two original runs and the patched run printed it."""
    numbers = [_LONE_NUMBER.findall(_TIME.sub("time", text)) for text in texts]
    if len(set(map(len, numbers))) == 1:
        for old, repeated, new in zip(*numbers, strict=True):
            has_same_sign = old.startswith("-") == new.startswith("-")
            if old == repeated and not (has_same_sign and _is_close(old.lstrip("-"), new.lstrip("-"), tolerance)):
                return f"had {old} where it now has {new}"
    return "has other text"


def _lines(text: str) -> list[_Line]:
    """Blank lines and progress bars are left out, but count towards the numbers of the others."""
    found = []
    for number, line in enumerate(_ESCAPES.sub("", text).splitlines(), 1):
        if line.strip() and not _PROGRESS_BAR.search(line):
            found.append(_Line(number, line))
    return found


def _words(line: str) -> list[str]:
    return _WORD.findall(_TIME.sub("time", line))


def _is_same(old: Sequence[str], repeated: Sequence[str], new: Sequence[str], tolerance: float) -> bool:
    if len(old) != len(repeated) or (old != repeated and len(old) != len(new)):
        return True
    words = zip(old, repeated, new, strict=True)
    return len(old) == len(new) and all(a != b or _is_close(a, c, tolerance) for a, b, c in words)


def _is_close(old: str, new: str, tolerance: float) -> bool:
    """Rounding can move the last digit that is shown of a fraction."""
    if old == new or not all(re.fullmatch(_NUMBER, word) and "." in word for word in (old, new)):
        return old == new
    last_digit = float(Decimal(1).scaleb(min(int(Decimal(word).as_tuple().exponent) for word in (old, new))))
    is_rounding = len(old.replace(".", "").lstrip("0")) > 2 and abs(float(old) - float(new)) <= 1.5 * last_digit
    return is_rounding or math.isclose(float(old), float(new), rel_tol=tolerance)
