"""Takes the program's data out of expressions such as `sessions["alice"].history[12]`."""

from __future__ import annotations

import re

from . import strings
from .spelling import Spelling
from .strings import HIDDEN, LITERAL, STAND_IN

# The apostrophe of "the dataset's elements" opens no key.
_OPENING_QUOTE = re.compile(r"""(?:\bb)?(?:"|(?<!the dataset)')""")
_KEY = re.compile(rf"{LITERAL}(?=[\]),])", re.DOTALL)
_CUT_SHORT = re.compile(r"\.\.\.[\]),]")  # older recordings cut a key so, and the quote that follows is another key's
_LAYER_LOOKUP = ".get_layer("
_LAYER_NAME = re.compile(r"[\w./-]+")

_WORD = r"(?P<word>\w+(?:'s\b)?)|(?P<punctuation>[][().,* ])|."
_STEP = re.compile(rf"(?P<index>\[-?\d+\])|{_WORD}", re.DOTALL)
_PIECE = re.compile(rf"""{HIDDEN}|(?P<quote>["'])(?P<key>[^"']*)(?P=quote)|{_WORD}""", re.DOTALL)
_REPEATED = re.compile(f"(?:{HIDDEN})+")


class ExpressionFilter:
    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling
        self._numbers: dict[tuple[object, ...], dict[int, int]] = {}  # by id, of the keys that would read alike

    def without_strings(self, expression: str) -> str:
        """Names and numbers stay, and a key that the source does not spell gives way to its type and length.

        Rules and rewrites tell the parts of an argument apart by their paths, so different keys stay different.
        """
        result = ""
        rest = expression
        has_hidden = False
        while opening := _OPENING_QUOTE.search(rest):
            result += self._steps(rest[: opening.start()], has_hidden)
            key = _KEY.match(rest, opening.start())
            if key is None or _CUT_SHORT.search(key["contents"]):
                return result + self._unreadable(result, rest[opening.start() :])
            if self._may_stay(key["contents"], result):
                result += key[0]
            else:
                result += self._stand_in(result, key)
                has_hidden = True
            rest = rest[key.end() :]
        return result + self._steps(rest, has_hidden)

    def without_values(self, expression: str) -> str:
        """It is rebuilt from the words that the source spells. However it is broken, no other text can come out."""
        return _REPEATED.sub(HIDDEN, _PIECE.sub(self._piece, expression))

    def _may_stay(self, key: str, before: str) -> bool:
        is_layer_name = before.endswith(_LAYER_LOOKUP) and _LAYER_NAME.fullmatch(key)
        return bool(is_layer_name or STAND_IN.fullmatch(key)) or self._spelling.has_key(key)

    def _steps(self, text: str, follows_hidden_key: bool) -> str:
        """Older recordings do not escape the quotes in a key, so what seems to follow one may still be part of it."""
        if not follows_hidden_key:
            return text
        return _REPEATED.sub(HIDDEN, _STEP.sub(lambda step: step["index"] or self._word(step), text))

    def _stand_in(self, before: str, key: re.Match[str]) -> str:
        kind, length = strings.kind_and_length(key)
        number = self._number((before, kind, length), key["contents"])
        return f'"{strings.stand_in(kind, length, number)}"'

    def _unreadable(self, before: str, rest: str) -> str:
        number = self._number((before,), rest)
        ending = "]" if before.count("[") > before.count("]") else ""
        return (HIDDEN if number == 1 else f"<hidden, no. {number}>") + ending

    def _number(self, likeness: tuple[object, ...], text: str) -> int:
        numbers = self._numbers.setdefault(likeness, {})
        return numbers.setdefault(strings.id_of(text), len(numbers) + 1)

    def _piece(self, piece: re.Match[str]) -> str:
        if quote := piece["quote"]:
            return piece[0] if self._spelling.has_key(piece["key"]) else f"{quote}{HIDDEN}{quote}"
        return self._word(piece)

    def _word(self, piece: re.Match[str]) -> str:
        word = piece["word"]
        if not word:
            return piece["punctuation"] or HIDDEN
        # One digit is a position, as in `inputs[1]` and TensorFlow's `args_1`. A longer number may be an id.
        is_position = re.fullmatch(r"\d", word) or self._spelling.has_name(re.sub(r"_\d$", "", word))
        return word if is_position or self._spelling.has_name(word) else HIDDEN
