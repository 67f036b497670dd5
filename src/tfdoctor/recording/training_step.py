"""One gradient of a loss with respect to variables, as a graph of values that can be walked."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from .common import Location
from .gradient_flow import Flow, TapeSpan
from .step_values import Origin, StepValue, ancestors
from .text import Expression

MOST_NAMES = 4  # of variables or layers in one record


@dataclass(frozen=True)
class MissedVariable:
    """A variable for which a step's gradient was None."""

    name: Expression
    handles: tuple[int, ...]  # the `tensor_id` of each of its resources
    is_trainable: bool
    had_gradient: bool  # from any loss, by the end of the recording


@dataclass
class TrainingStep:
    targets: Sequence[StepValue]  # the loss, or the several losses that the tape adds up
    handles: frozenset[int]  # of the variables that the gradient was taken for
    variable_count: int
    without_gradient: Sequence[MissedVariable]
    span: TapeSpan
    origin: Origin  # of the call of `gradient`
    location: Location
    is_eager: bool
    exits: Sequence[StepValue]  # the reads and assignments by which a value left the tape

    @functools.cached_property
    def values(self) -> list[StepValue]:
        """All that the targets were computed from, each after its inputs."""
        return ancestors(self.targets)

    @functools.cached_property
    def flow(self) -> Flow:
        """Tells for each value whether a gradient reaches the variables through it."""
        return Flow(self.values, self.handles, self.span)

    @functools.cached_property
    def consumers(self) -> dict[StepValue, list[StepValue]]:
        consumers: dict[StepValue, list[StepValue]] = {value: [] for value in self.values}
        for value in self.values:
            for given in value.inputs:
                consumers[given].append(value)
        return consumers

    def place(self, value: StepValue) -> Location:
        """The user's line that made the value, or else the one that took the gradient."""
        return value.origin().location or self.location
