"""Works out how each value of a step depends on the variables, and whether a gradient can flow back along the way.

Values are visited inputs first. Each gets the best state among its inputs, made worse by what it does itself: an
operation that is not differentiable cuts the way, and one that ran while the tape was closed is off the tape. The
value at which the way was lost is handed on, so that a dead term knows its cause. `stop_gradient` and `stop_recording`
say that the value is meant as a constant, so they end the dependence altogether.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from .step_values import SHAPE_READERS, VARIABLE, StepValue, inputs_first


class Dependence(enum.IntEnum):
    NONE = 0
    CUT = 1
    OFF_TAPE = 2
    LIVE = 3


@dataclass
class TapeSpan:
    """When a tape recorded, in the positions of the step's values."""

    opened: int
    closed: int | None = None
    pauses: list[range] = field(default_factory=list)
    earlier_step: int = -1  # what lies at or before this belongs to a step that is over

    def is_before(self, value: StepValue) -> bool:
        return value.position <= self.opened

    def is_after(self, value: StepValue) -> bool:
        return self.closed is not None and value.position > self.closed

    def covers(self, value: StepValue) -> bool:
        return self.covers_position(value.position)

    def covers_position(self, position: int) -> bool:
        return position > self.opened and (self.closed is None or position <= self.closed)

    def holds_constant(self, value: StepValue) -> bool:
        if value.kind == "StopGradient" or value.kind in SHAPE_READERS or value.position <= self.earlier_step:
            return True
        return any(value.position in pause for pause in self.pauses)


class Flow:
    def __init__(self, ordered: Iterable[StepValue], handles: Collection[int], span: TapeSpan) -> None:
        """`ordered` has each value after its inputs. `handles` are the ids of the variables' resources."""
        self._span = span
        self._states: dict[StepValue, Dependence] = {}
        self._causes: dict[StepValue, StepValue] = {}
        for value in ordered:
            if value.kind == VARIABLE:
                if value.tensor_id in handles:
                    self._states[value] = Dependence.LIVE
            elif value.inputs and not span.holds_constant(value):
                self._visit(value)

    def state(self, value: StepValue) -> Dependence:
        return self._states.get(value, Dependence.NONE)

    def cause(self, value: StepValue) -> StepValue:
        """For a value that is cut or off the tape."""
        return self._causes[value]

    def _visit(self, value: StepValue) -> None:
        best = max(value.inputs, key=self.state)
        state = self.state(best)
        if state == Dependence.NONE:
            return
        if state != Dependence.CUT and not value.is_differentiable:
            state = Dependence.CUT
            self._causes[value] = value
        elif state != Dependence.CUT and self._span.is_before(value):
            state = Dependence.OFF_TAPE
            self._causes[value] = value  # the last one before the tape is the line to move
        elif state == Dependence.LIVE and self._span.is_after(value):
            state = Dependence.OFF_TAPE
            self._causes[value] = value
        elif state != Dependence.LIVE:
            self._causes[value] = self._causes[best]
        self._states[value] = state


def reached_variables(roots: Iterable[StepValue], span: TapeSpan) -> set[int]:
    """The resources to which a gradient would flow from `roots`, if they were asked for."""

    def open_inputs(value: StepValue) -> tuple[StepValue, ...]:
        is_open = span.covers(value) and not span.holds_constant(value) and value.is_differentiable
        return value.inputs if is_open else ()

    return {value.tensor_id for value in inputs_first(roots, open_inputs) if value.kind == VARIABLE}
