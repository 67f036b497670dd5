"""Makes one sentence of the doubts that have one cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ...wording import listing

MOST_REPEATS = 2  # further places to quote; whoever has understood the first can find the rest


class Doubt(NamedTuple):
    subject: str  # the quoted code
    reason: str  # the rest of the sentence


def merged(doubts: Iterable[Doubt]) -> list[str]:
    subjects: dict[str, dict[str, None]] = defaultdict(dict)
    for doubt in doubts:
        subjects[doubt.reason][doubt.subject] = None
    sentences = []
    for reason, (first, *others) in subjects.items():
        repeats = f" (likewise {listing(others, MOST_REPEATS)})" if others else ""
        sentences.append(f"{first} {reason}{repeats}")
    return sentences
