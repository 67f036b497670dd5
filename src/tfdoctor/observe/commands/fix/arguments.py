"""Notes what watched code is given, since a graph is stricter about types than eager code is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ....recording.transcript import Argument, ArgumentKind
from ...core import values

DEEPEST_LIST = 6  # lists within lists; it ends a cycle


class ArgumentTally:
    def __init__(self) -> None:
        self._seen: dict[Argument, None] = {}

    def add(self, label: str, arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            self._seen[Argument(label, name, *_describe(value))] = None

    def add_result(self, label: str, result: Any) -> None:
        """Its tensors show in which floats the code computes. They are noted as arguments without a name."""
        for item in result if type(result) is tuple else [result]:
            if values.is_named(item, "EagerTensor"):
                self.add(label, {"": item})

    def records(self) -> Iterator[Argument]:
        yield from list(self._seen)


def _describe(value: Any) -> tuple[ArgumentKind, str]:
    if values.is_named(value, "EagerTensor"):
        return "tensor", value.dtype.name
    if values.is_array(value) or values.is_numpy_scalar(value):
        return "array", value.dtype.name
    if type(value) in (bool, int, float):
        return "number", type(value).__name__
    item = value
    for _ in range(DEEPEST_LIST):
        if not values.is_exactly(item, values.SEQUENCES) or not item:
            break
        item = item[0]
    if item is not value and not values.is_exactly(item, values.SEQUENCES):
        kind, dtype = _describe(item)
        if kind in ("array", "number"):
            return "list", dtype
    return "other", ""
