"""Decides which bad step matters.

A loss that is not finite always does. A bad gradient under a finite loss does only once the weights go bad, since loss
scaling, and programs with a guard of their own, skip such steps. So it is kept as pending until then.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from ....recording.common import Location
from ....recording.nan import NanOrigin
from ...internals.nan.graph_check import CheckedStep
from ...internals.nan.replay import ReplayError
from . import numbers
from .blame import PARTIAL_FUNCTIONS, NanTracer

LONGEST_ACCUMULATION = 256  # steps for which a gradient may wait before it is applied
# How much the largest weight must have grown for an overflow to be the fault of the updates, and not of the operation.
DIVERGED_GROWTH = 1e3
DIVERGED_BEYOND_DOUBT = 1e8  # for a logarithm, a root or a division: a healthy model may well grow a thousandfold
NOTABLE_GROWTH = 10.0


@dataclass(frozen=True)
class OptimizerUpdate:
    """How a Keras optimizer trains a variable."""

    applied: Location | None = None
    optimizer: Location | None = None  # where it was made
    learning_rate: Callable[[], str] = field(default=str)


@dataclass(eq=False)
class GradientSite:
    """One line at which gradients are taken."""

    location: Location | None
    update: Callable[[], OptimizerUpdate]  # the optimizer is not known until after the first gradient
    first_largest: float | None = None  # weight, at the first step
    infinite_from_the_start: frozenset[str] = frozenset()  # such a variable is a mask or a bound

    def is_spoilt(self, name: str, has_nan: bool) -> bool:
        """For a variable that is not finite."""
        return has_nan or name not in self.infinite_from_the_start


@dataclass
class _BadGradientStep:
    site: GradientSite
    step: int
    explain: Callable[[], NanOrigin]


class Verdicts:
    def __init__(self) -> None:
        self.bad_gradient_steps = 0
        self._pending: _BadGradientStep | None = None

    def is_waiting(self, site: GradientSite, step: int) -> bool:
        pending = self._pending
        return pending is not None and (pending.site is not site or step - pending.step <= LONGEST_ACCUMULATION)

    def judge(self, site: GradientSite, step: CheckedStep, is_replayable: bool) -> NanOrigin | None:
        """`is_replayable` says that the step can still be followed after the weights have changed."""
        bad_weights = [name for name, tensor in step.weights.items() if not numbers.is_finite(tensor)]
        with_nan = [name for name in bad_weights if numbers.has_nan(step.weights[name])]
        if site.first_largest is None:
            site.first_largest = _largest_weight(step)
            site.infinite_from_the_start = frozenset(bad_weights) - frozenset(with_nan)
        elif spoilt := [name for name in bad_weights if site.is_spoilt(name, name in with_nan)]:
            return self.explain_weights(site, step.number - 1, spoilt[0])

        if not all(map(numbers.is_finite, step.losses)):
            origin = _explain(site, step, "loss")
            if origin is not None:
                return self._pending.explain() if origin.cause == "weights" and self._pending else origin
        if with_nan:
            return self._explain_first_weights(site, step, with_nan[0])
        if not all(map(numbers.is_finite, step.gradients)):
            explain = functools.cache(lambda: _explain(site, step, "weights") or _unknown(site, step.number, "weights"))
            if not is_replayable:
                explain()
            self._pending = _BadGradientStep(site, step.number, explain)
            self.bad_gradient_steps += 1
        return None

    def explain_weights(self, site: GradientSite, step: int, name: str) -> NanOrigin:
        """The variable `name` was bad after this step."""
        if self._pending is not None and self.is_waiting(site, step):
            return self._pending.explain()
        update = site.update()
        origin = NanOrigin("update", update.applied or site.location, step, "weights", True, name=name)
        return replace(origin, source=update.optimizer, learning_rate=update.learning_rate())

    def _explain_first_weights(self, site: GradientSite, step: CheckedStep, name: str) -> NanOrigin:
        """The variable `name` held NaN at the first step of this site, and the loss does not show it."""
        if self._pending is not None:
            return self._pending.explain()
        return NanOrigin("weights", site.location, step.number, "weights", True, name=name)


def _explain(site: GradientSite, step: CheckedStep, reached: Literal["loss", "weights"]) -> NanOrigin | None:
    """None if a bad loss is only loss scaling's overflow."""
    base = _unknown(site, step.number, reached)
    try:
        trail, losses, gradients = step.follow()
    except ReplayError:
        return base
    blame = NanTracer(trail)
    start = max(losses if reached == "loss" else gradients, key=blame.badness)
    if reached == "loss" and blame.is_overflow_of_scaling(start):
        return None
    try:
        origin = blame.explain(start, base)
    except ReplayError:
        return base
    return _with_growth(origin, site, _largest_weight(step)) if origin.cause == "operation" else origin


def _with_growth(origin: NanOrigin, site: GradientSite, largest: float) -> NanOrigin:
    first = site.first_largest or 0.0
    growth = largest / max(first, 1.0)  # weights may start at zero
    if growth < NOTABLE_GROWTH:
        return origin
    update = site.update()
    origin = replace(origin, growth=(f"{first:.3g}", f"{largest:.3g}"), learning_rate=update.learning_rate())
    if growth < (DIVERGED_BEYOND_DOUBT if origin.operation in PARTIAL_FUNCTIONS else DIVERGED_GROWTH):
        return origin
    location = update.optimizer or site.location
    return replace(origin, cause="divergence", location=location, source=origin.location, is_hidden=False)


def _largest_weight(step: CheckedStep) -> float:
    return max(map(numbers.largest, step.weights.values()), default=0.0)


def _unknown(site: GradientSite, step: int, reached: Literal["loss", "weights"]) -> NanOrigin:
    return NanOrigin("unknown", site.location, step, reached, True)
