"""Ends the first run of `fix` once it has seen enough of a steady loop, so that a job of hours can be patched."""

from __future__ import annotations

from typing import Any

from ....recording.tracing import Function
from ...core import visits
from ...core.events import CallBatch, Trace
from ...core.probe import Context, Probe
from ...internals import results
from ...internals.training import tapes
from ..holding import hold_for_launcher

# Seconds of a loop in which no new function was traced, and the steps that they must hold. The time rules need a few
# seconds, and a retrace needs a dozen calls. Slow steps get longer, and fewer of them do.
ENOUGH = ((10.0, 100), (20.0, 12))
# Eager code that takes no gradient shows no steps. It may be preparing the data, and so it gets longer.
EAGER_SECONDS = 30.0


class EnoughProbe(Probe):
    OBSERVES = "when the run has shown enough"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._functions: set[Function] = set()
        self._since = 0.0  # the first step after the latest new function
        self._steps = 0
        self._eager_seconds = 0.0
        self._last_tick = 0.0, results.count_of_tensors()

    def install(self) -> None:
        tapes.on_gradient(self.patches, self.guarded(self._on_gradient))

    def on_trace(self, trace: Trace) -> None:
        if trace.instance.function not in self._functions:
            self._functions.add(trace.instance.function)
            self._steps, self._eager_seconds = 0, 0.0

    def on_calls(self, batch: CallBatch) -> None:
        self._add_steps(batch.count)
        if batch.was_shown:  # so this is the thread that called, between two steps
            self._stop_if_enough()

    def _on_gradient(self, *_args: Any, **_kwargs: Any) -> None:
        if results.is_eager():
            self._add_steps(1)
            self._stop_if_enough()

    def _add_steps(self, steps: int) -> None:
        if not self._steps:
            self._since = self.context.clock()
        self._steps += steps

    def _stop_if_enough(self) -> None:
        steady = self.context.clock() - self._since
        if any(steady >= seconds and self._steps >= steps for seconds, steps in ENOUGH):
            hold_for_launcher(self.context)

    def tick(self) -> None:
        (then, before), now, tensors = self._last_tick, self.context.clock(), results.count_of_tensors()
        self._last_tick = now, tensors
        is_working = tensors - before > 1 and not self.context.is_tracing()  # the reading itself counts as one
        if self._steps and now - self._since < EAGER_SECONDS:
            self._eager_seconds = 0.0
        elif is_working:
            self._eager_seconds += now - then
        if self._eager_seconds >= EAGER_SECONDS:
            self._eager_seconds = 0.0
            visits.request(self.guarded(lambda: hold_for_launcher(self.context)))
