"""Which names and keys the program's source spells.

`batch["image"]` and `sessions["alice"]` look alike, and so do `log.losses` and an attribute that `setattr` named after
a user. Only the source can tell them apart.
"""

from __future__ import annotations

import contextlib
import io
import keyword
import linecache
import os
import re
import tokenize
from collections.abc import Iterator

from .common import Location
from .strings import LITERAL

MOST_SOURCE = 1_000_000  # characters read of one file; a longer one is generated data

# The words of the steps and phrases that the probes themselves put into expressions.
_OWN_STEPS = "__self__ components element_spec get_layer metadata values"
_LIBRARY_PARAMETERS = "args data inputs iterator self x y"  # of the functions that Keras and tf.data compile
_OWN_PHRASES = "the output of predict dataset's elements and more"
_OWN_WORDS = frozenset(f"{_OWN_STEPS} {_LIBRARY_PARAMETERS} {_OWN_PHRASES}".split())

_LOOKUP_METHODS = ("get", "get_layer", "pop", "setdefault")
_OPENING_BRACKETS = ("(", "[", "{")
_CLOSING_BRACKETS = (")", "]", "}")


class Spelling:
    def __init__(self) -> None:
        self._names = set(_OWN_WORDS)
        self._keys: set[str] = set()
        self._lines: set[str] = set()
        self._files: set[str] = set()
        self._unscanned: list[str] = []  # the texts of files and lines

    def add_line(self, location: Location) -> None:
        """The line counts by itself too, since a recording may be read where its file is missing."""
        if location.source not in self._lines:
            self._lines.add(location.source)
            self._unscanned.append(location.source)
        self.add_file(location.file)

    def add_file(self, file: str) -> None:
        if file not in self._files:
            self._files.add(file)
            self._unscanned.append(_text_of(file))

    def has_name(self, word: str) -> bool:
        return self._has(word, self._names)

    def has_key(self, contents: str) -> bool:
        """Any other string of the source may be data, such as a password that is assigned to a constant."""
        return self._has(contents, self._keys)

    def _has(self, word: str, found: set[str]) -> bool:
        """Scanning is slow, and takes the interpreter from the program. So only a text with the word is scanned."""
        for text in list(self._unscanned):
            if word in found:
                break
            if word in text:
                self._unscanned.remove(text)
                self._scan(text)
        return word in found

    def _scan(self, text: str) -> None:
        brackets = [""]
        earlier = previous = ""
        for token in _tokens(text):
            literal = re.fullmatch(LITERAL, previous)
            if token.type == tokenize.NAME:
                self._names.add(token.string)
            elif token.type == tokenize.STRING and _is_lookup(earlier, previous):
                self._keys.add(token.string.removeprefix("b")[1:-1])
            elif token.string == ":" and literal and brackets[-1] == "{" and earlier in ("{", ","):
                self._keys.add(literal["contents"])
            elif token.string == "=" and brackets[-1] == "(":  # `dict(step=1)`, or a call that takes `**options`
                self._keys.add(previous)
            elif token.string in _OPENING_BRACKETS:
                brackets.append(token.string)
            elif token.string in _CLOSING_BRACKETS and len(brackets) > 1:
                brackets.pop()
            earlier, previous = previous, token.string


def _text_of(file: str) -> str:
    with contextlib.suppress(OSError, ValueError, SyntaxError, LookupError):
        if os.path.isfile(file):  # reading a pipe could wait for ever
            with tokenize.open(file) as source:
                return source.read(MOST_SOURCE)
        # A notebook's cell is no file. `getlines` is not asked, since it could run a loader of the program's.
        _size, _time, lines, _name = linecache.cache[file]  # type: ignore[misc]
        return "".join(lines)[:MOST_SOURCE]
    return ""


def _tokens(text: str) -> Iterator[tokenize.TokenInfo]:
    """As many as can be read, without the comments and line breaks between them."""
    with contextlib.suppress(ValueError, SyntaxError, tokenize.TokenError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type not in (tokenize.COMMENT, tokenize.NL):
                yield token


def _is_lookup(owner: str, bracket: str) -> bool:
    """Whether a string after these two tokens is a key, as in `batch["image"]` and unlike in `x in ["alice"]`."""
    if bracket == "(":
        return owner in _LOOKUP_METHODS
    is_name = owner.isidentifier() and not keyword.iskeyword(owner)
    return bracket == "[" and (is_name or owner in ("]", ")"))
