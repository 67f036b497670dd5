"""Tallies the arguments and captured variables of a function over its traces."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from ....recording.evidence import Input
from ...core import values
from ...core.events import Trace
from ...internals.functions import entry_point
from ...internals.key_parts import Part
from ...internals.keys import python_part, summarise
from ...probes.tracing.changes import common_shape

MOST_ITEMS = 200  # of a captured container; a longer one counts as changing
DEEPEST = 3  # containers within containers; a deeper one counts as changing


class InputTally:
    def __init__(self, path: str, captured: bool, first: Part) -> None:
        self._path, self._captured = path, captured
        self._token, self._shape = first.token, first.shape
        self._kinds: dict[str, None] = {}
        self._types: dict[str, None] = {}
        self._dtypes: dict[str, None] = {}
        self._becomes: dict[str, None] = {}
        self._varies = False

    def add(self, part: Part) -> None:
        if part.detail != "NoneType":  # an optional tensor keeps its shape
            is_first = not self._types.keys() - {"NoneType"}
            self._shape = part.shape if is_first else common_shape(self._shape, part.shape)
        self._kinds["array" if part.detail == "ndarray" else part.kind] = None
        self._types[part.detail] = None
        self._dtypes.update(dict.fromkeys(filter(None, [part.dtype])))
        self._varies |= part.token != self._token

    def open_sizes(self, saved: Part) -> None:
        """A loaded function takes every size that its saved signature leaves open, seen or not."""
        self._shape = common_shape(self._shape, saved.shape) or self._shape

    def add_constant(self, dtype: str) -> None:
        self._becomes[dtype] = None

    def record(self) -> Input:
        seen = (tuple(self._kinds), tuple(self._types), self._varies, tuple(self._dtypes), self._shape)
        return Input(self._path, self._captured, *seen, tuple(self._becomes))


def parts_of(trace: Trace) -> dict[tuple[str, bool], Part]:
    """By path, and by whether the part is captured."""
    parts = {(path, False): part for path, part in _flatten("", summarise(trace.function_type))}
    function, _ = entry_point(trace.python_function)
    if isinstance(function, FunctionType):
        parts.update({(name, True): _captured(value) for name, value in _captures(function)})
    return parts


def saved_parts(trace: Trace) -> Iterator[tuple[tuple[str, bool], Part]]:
    """Of the saved signature that a loaded function chose."""
    for callee in trace.callees if trace.instance.function.restored else ():
        yield from (((path, False), part) for path, part in _flatten("", summarise(callee.function_type)))


def _flatten(path: str, part: Part) -> Iterator[tuple[str, Part]]:
    for step, child in part.children.items():
        yield path + step, child
        if child.kind == "structure":
            yield from _flatten(path + step, child)


def _captures(function: FunctionType) -> Iterator[tuple[str, Any]]:
    yield from ((name, function.__globals__[name]) for name in _names(function.__code__) & function.__globals__.keys())
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _captured(value: Any, depth: int = 0) -> Part:
    if values.is_named(value, "EagerTensor") or values.is_array(value):
        kind = "ndarray" if values.is_array(value) else "Tensor"
        return Part("tensor", kind, shape=tuple(value.shape), dtype=value.dtype.name)
    value = values.untracked(value)
    if not values.is_a(value, (list, tuple, dict)):
        return python_part(value)
    items = (
        [(key, _captured(item, depth + 1)) for key, item in values.entries(value, MOST_ITEMS)]
        if depth < DEEPEST
        else []
    )
    is_whole = len(items) == len(value) and all(part.detail != "ndarray" for _, part in items)
    token = tuple((values.comparable(key), part.token) for key, part in items) if is_whole else object()
    return Part("structure", type(value).__name__, token)
