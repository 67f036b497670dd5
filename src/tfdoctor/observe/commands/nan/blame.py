"""Walks back from a value that is not finite to the place where it went bad.

At each operation the walk takes the worst input, NaN before infinity, and at a `tf.where` only what was chosen. It ends
at an operation whose inputs are all finite, or at something that the step was given. An operation that turns an
infinity into NaN is innocent, unless that infinity is a mask that the program wrote on purpose.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ....recording.nan import NanOrigin
from ....recording.step_values import inputs_first
from ...internals.nan.trail import ExecutedOperation, Trail
from . import numbers
from .numbers import Badness

HUGE_INPUT = 1e12  # no measurement is so large, and codes for a missing value are larger
MOST_RANGES = 3
_SELECTS = ("Select", "SelectV2")
# These go bad outside their domain. Any other operation does by overflowing.
PARTIAL_FUNCTIONS = frozenset(
    {"Log", "Log1p", "Sqrt", "Rsqrt", "RealDiv", "Div", "Reciprocal", "Pow", "Mean", "Xlogy", "Lgamma"}
    | {"Acos", "Asin", "Acosh", "Atanh", "Atan2", "Cholesky", "Svd", "SelfAdjointEigV2"}
)


class NanTracer:
    def __init__(self, trail: Trail) -> None:
        self._trail = trail
        self._badness: dict[int, Badness] = {}

    def explain(self, start: Any, base: NanOrigin) -> NanOrigin:
        """`base` has the step, and is returned as it is if `start` is finite."""
        if not self.badness(start):
            return base
        path: list[tuple[ExecutedOperation, Any]] = []  # each operation with its bad output, the latest first
        tensor = start
        while (operation := self._trail.producer(tensor)) is not None:
            earlier = self._replayed(operation, tensor) if operation.replay else self._worst_input(operation)
            if earlier is None:
                return self._bad_operation(operation, tensor, base)
            if not operation.replay:
                path.append((operation, tensor))
            tensor = earlier
        return self._bad_leaf(tensor, path, base)

    def is_overflow_of_scaling(self, loss: Any) -> bool:
        """Loss scaling multiplies a finite loss, which in 16 bits may overflow. The step is then skipped."""
        operation = self._trail.producer(loss)
        is_product = operation is not None and operation.kind == "Mul" and loss.dtype.size == 2
        return is_product and operation is not None and self._worst_input(operation) is None

    def badness(self, tensor: Any) -> Badness:
        """A list of tensors, as a loop keeps them, is as bad as the worst that went into it."""
        for each in inputs_first([tensor], self._unjudged_contents):
            if each._id not in self._badness:
                held = [self._badness[part._id] for part in self._contents(each)]
                self._badness[each._id] = max(held, default=numbers.badness(numbers.floats(each)))
        return self._badness[tensor._id]

    def _contents(self, tensor: Any) -> list[Any]:
        operation = self._trail.producer(tensor) if tensor.dtype.name == "variant" else None
        return list(operation.inputs) if operation else []

    def _unjudged_contents(self, tensor: Any) -> list[Any]:
        return [] if tensor._id in self._badness else self._contents(tensor)

    def _replayed(self, call: ExecutedOperation, output: Any) -> Any:
        results = call.replay() if call.replay else ()
        for real, replayed in zip(call.outputs, results, strict=False):
            if real is output and self.badness(replayed):
                return replayed
        return None

    def _worst_input(self, operation: ExecutedOperation) -> Any:
        inputs = operation.inputs
        if operation.kind in _SELECTS and len(inputs) == 3:
            sides = (numbers.chosen(inputs[0], inputs[1], True), numbers.chosen(inputs[0], inputs[2], False))
            judged = [Badness.FINITE, *map(numbers.badness, sides)]
        else:
            judged = [self.badness(tensor) for tensor in inputs]
        if operation.kind.startswith("TensorList") and judged and judged[0]:
            return inputs[0]  # what an earlier pass of the loop put there
        worst = max(judged, default=Badness.FINITE)
        return inputs[judged.index(worst)] if worst else None

    def _bad_operation(self, operation: ExecutedOperation, output: Any, base: NanOrigin) -> NanOrigin:
        if operation.replay:
            return replace(base, location=operation.locate() or base.location)
        origin = self._at(operation, output, base)
        results = operation.forward().outputs if operation.forward else [output]
        is_hidden = base.reached == "weights" and any(map(self.badness, results)) and self._is_discarded(results)
        origin = replace(origin, cause="operation", is_hidden=is_hidden)
        if origin.operation in PARTIAL_FUNCTIONS:
            return origin
        for user in inputs_first([operation], self._earlier_operations):
            for tensor in filter(self._is_huge_input, user.inputs):
                leaf = self._trail.leaf(tensor)
                index, count = numbers.bad_elements(tensor, HUGE_INPUT)
                origin = replace(origin, cause="huge input", name=leaf.name, index=index, bad_elements=count)
                location = leaf.location or user.locate() or origin.location
                return replace(origin, location=location, source=origin.location, ranges=_ranges([tensor]))
        return origin

    def _is_discarded(self, results: Sequence[Any]) -> bool:
        """Whether a `tf.where` of the forward pass stands between these and the loss."""
        spoilt = {tensor._id for tensor in results}
        for operation in self._trail.producers.values():  # in the order in which they ran
            if operation.forward is None and any(tensor._id in spoilt for tensor in operation.inputs):
                if operation.kind in _SELECTS:
                    return True
                spoilt.update(tensor._id for tensor in operation.outputs)
        return False

    def _is_huge_input(self, tensor: Any) -> bool:
        if self._trail.producer(tensor) is not None or self._trail.leaf(tensor).kind == "weights":
            return False
        return bool(tensor.shape.rank) and numbers.largest(tensor) >= HUGE_INPUT

    def _bad_leaf(self, tensor: Any, path: list[tuple[ExecutedOperation, Any]], base: NanOrigin) -> NanOrigin:
        leaf = self._trail.leaf(tensor)
        first_use = path[-1][0].locate() if path else None
        softmax = next((each for each in path if "Softmax" in each[0].kind), None)
        is_written = leaf.kind == "constant" and (not tensor.shape.rank or numbers.is_mask(tensor))
        if path and leaf.kind != "weights" and (is_written or (softmax and self._is_added_mask(tensor, path))):
            turning = [each for each in path if self.badness(each[1]) == Badness.NAN]
            operation, output = turning[-1] if turning else softmax or path[-1]
            return replace(self._at(operation, output, base), cause="mask", source=first_use)
        index, count = numbers.bad_elements(tensor)
        return replace(
            base,
            cause="weights" if leaf.kind == "weights" else "input",
            location=leaf.location or first_use or base.location,
            is_nan=self.badness(tensor) == Badness.NAN,
            ranges=_ranges([tensor]),
            name=leaf.name,
            index=index,
            bad_elements=count,
            source=first_use,
        )

    def _is_added_mask(self, tensor: Any, path: list[tuple[ExecutedOperation, Any]]) -> bool:
        """An argument may be a mask too. Then it goes into the softmax without being multiplied by any weights."""
        kinds = [operation.kind for operation, _ in reversed(path)]
        before_softmax = kinds[: next(index for index, kind in enumerate(kinds) if "Softmax" in kind)]
        return numbers.is_mask(tensor) and not any("Mul" in kind or "Conv" in kind for kind in before_softmax)

    def _at(self, operation: ExecutedOperation, output: Any, base: NanOrigin) -> NanOrigin:
        forward = operation.forward() if operation.forward else None
        return replace(
            base,
            location=(forward or operation).locate() or base.location,
            operation=(forward or operation).kind,
            is_backward=forward is not None,
            is_in_own_gradient=operation.is_in_own_gradient,
            is_nan=self.badness(output) == Badness.NAN,
            ranges=_ranges(forward.inputs if forward else operation.inputs),
        )

    def _earlier_operations(self, operation: ExecutedOperation) -> list[ExecutedOperation]:
        return list(filter(None, map(self._trail.producer, operation.inputs)))


def _ranges(tensors: Any) -> tuple[str, ...]:
    floating = [tensor for tensor in tensors if tensor.dtype.is_floating]
    return tuple(map(numbers.describe_range, floating[:MOST_RANGES]))
