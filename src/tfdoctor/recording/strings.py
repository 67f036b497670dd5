"""What stands for a string of the program's, whose contents are never recorded."""

from __future__ import annotations

import hashlib
import os
import re

HIDDEN = "<hidden>"
STAND_IN = re.compile(r"<(?:str|bytes) of length \d+(?:, no\. \d+)?>")

# A string as Python writes it.
LITERAL = r"""(?P<prefix>b?)(?P<quote>["'])(?P<contents>(?:(?!(?P=quote))[^\\]|\\.)*)(?P=quote)"""

ID_BYTES = 6  # too many for two samples to agree by chance, and few enough for any reader of JSON

_OPENING_QUOTE = re.compile(r"""b?["']""")
_ESCAPE = re.compile(r"\\(?:x..|u....|U........|.)")
_CLOSING_BRACKETS = {"[": "]", "(": ")", "{": "}"}
_SALT = os.urandom(hashlib.blake2b.SALT_SIZE)  # never stored, so no guess at a string can be tested against its id


def stand_in(kind: str, length: int, number: int = 1) -> str:
    """`number` tells apart those that would otherwise read alike."""
    ending = f", no. {number}" if number > 1 else ""
    return f"<{kind} of length {length}{ending}>"


def kind_and_length(literal: re.Match[str]) -> tuple[str, int]:
    """For a match of `LITERAL`."""
    kind = "bytes" if literal["prefix"] else "str"
    return kind, len(_ESCAPE.sub(" ", literal["contents"]))


def id_of(text: str) -> int:
    """Equal for equal texts within one process, and it tells nothing else."""
    digest = hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=ID_BYTES, salt=_SALT)
    return int.from_bytes(digest.digest(), "big")


def without_literals(description: str) -> str:
    """For a value as older recordings describe it.

    They cut long strings and containers short, as in `['aaa..., 'bbb']`. After one quote there is thus no telling
    what is inside a string, and nothing from there on stays.
    """
    opening = _OPENING_QUOTE.search(description)
    if opening is None:
        return description
    if literal := re.fullmatch(LITERAL, description):
        return stand_in(*kind_and_length(literal))
    return description[: opening.start()] + HIDDEN + _CLOSING_BRACKETS.get(description[0], "")
