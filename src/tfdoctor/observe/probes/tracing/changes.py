"""Sums up, in bounded space, how one part of the arguments changed over many traces."""

from __future__ import annotations

import math
import sys
from typing import Any

from ....recording import strings
from ....recording.tracing import ArgumentChange
from ...core.events import Trace
from ...internals import graphs
from ...internals.key_parts import Difference, Part, Shape

FIRST_SAMPLES = 3  # enough to see a pattern such as 8, 16, 24; the last value is kept as well
DTYPE_SAMPLES = 16  # all that occur in practice: the fix has to name one that can hold the others
COMPARED_GRAPHS = 3  # to see which constant a number turns into; in two, it may be the same by chance
SEARCHED_OPERATIONS = 2000  # of each; reading that many takes a few hundredths of the time of tracing them
ROUNDING = 1e-2  # relative: that of bfloat16, the coarsest float
_SPECS = ("Tensor", "SparseTensor", "RaggedTensor")


class ChangeTally:
    def __init__(self, difference: Difference, indexes: str = "") -> None:
        self._indexes = indexes
        self._path, self._change, self._holder = difference.path, difference.change, difference.holder
        self._count = 0
        self._detail = ""
        self._equal = True
        self._uneven = False
        self._same_variables = True
        self._text_in_graph = False
        self._first: dict[int, str] = {}  # samples by their ids
        self._last: dict[int, str] = {}  # one at most
        self._shape: Shape = difference.new.shape
        self._tensor = difference.new.detail, difference.new.dtype
        self._constants: list[tuple[str, float]] = []  # of the latest graph
        self._becomes = ""
        self._computed = False

    def note_graph(self, difference: Difference, trace: Trace, has_same_variables: bool) -> None:
        self._same_variables &= has_same_variables
        if not self._count and difference.new.detail in ("str", "bytes"):
            texts = [text for each in trace.operations for text in graphs.strings_in(each.op)]
            hashes = {hash(form) for text in texts for form in (text, text.decode(errors="replace"))}
            self._text_in_graph = difference.new.token in hashes

    def add(self, difference: Difference) -> None:
        self._count += 1
        self._equal &= difference.equal
        self._uneven |= len({item.shape for item in difference.new.children.values()} - {()}) > 1
        for part in (difference.old, difference.new):
            if part.detail != "NoneType" and (part.kind != "tensor" or not self._detail):
                self._detail = part.detail
            self._shape = common_shape(self._shape, part.shape)
            self._sample(part, is_new=part is difference.new)

    def follow_into_graph(self, difference: Difference, trace: Trace) -> None:
        """Finds the constant that changed along with a number, since the advice must name its dtype."""
        number = difference.new.token
        if self._count > COMPARED_GRAPHS or difference.new.kind != "value" or type(number) not in (int, float):
            return
        earlier = self._constants
        scalars = (graphs.scalar_constant(each.op) for each in trace.operations[:SEARCHED_OPERATIONS])
        self._constants = list(filter(None, scalars))
        if len(earlier) != len(self._constants) or difference.new.detail not in ("int", "float"):
            return
        changed = [new for old, new in zip(earlier, self._constants, strict=True) if old != new]
        equal = [new for new in changed if _is_rounded_from(new[1], number)]
        if changed:
            self._becomes = max(dtype for dtype, _ in equal or changed)
            self._computed |= not equal

    def record(self) -> ArgumentChange:
        kind, dtype = self._tensor
        has_spec = self._change == "shape" and self._shape is not None and kind in _SPECS
        samples = {**self._first, **self._last}
        return ArgumentChange(
            path=self._path,
            change=self._change,
            count=self._count,
            detail=self._detail,
            samples=tuple(samples.values()),
            equal=self._equal,
            holder=self._holder,
            uneven=self._uneven,
            same_variables=self._same_variables,
            text_in_graph=self._text_in_graph,
            general=f"tf.{kind}Spec({list(self._shape or ())}, tf.{dtype})" if has_spec else "",
            indexes=self._indexes,
            becomes=self._becomes,
            computed=self._computed,
            sample_ids=tuple(samples),
        )

    def _sample(self, part: Part, is_new: bool) -> None:
        text = self._show(part)
        sample_id = strings.id_of(part.comparable or text)
        if sample_id in self._first:
            return
        if len(self._first) < (DTYPE_SAMPLES if self._change == "dtype" else FIRST_SAMPLES):
            self._first[sample_id] = text
        elif is_new:
            self._last = {sample_id: text}

    def _show(self, part: Part) -> str:
        if self._change == "dtype":
            return part.dtype
        if self._change == "shape":
            return "unknown" if part.shape is None else str(list(part.shape))
        return part.shown


def _is_rounded_from(constant: float, number: Any) -> bool:
    return abs(number) < sys.float_info.max and math.isclose(constant, number, rel_tol=ROUNDING)


def common_shape(first: Shape, second: Shape) -> Shape:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))
