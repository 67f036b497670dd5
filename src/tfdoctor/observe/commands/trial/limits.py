"""Stops the program at the user's limit of calls or seconds."""

from __future__ import annotations

import math
from typing import Any

from ...core import visits
from ...core.events import Call, CallBatch
from ...core.probe import Context, Probe
from ...internals import results
from ...internals.training import tapes
from ..holding import hold_for_launcher

# A program is best stopped between two steps. It is stopped wherever it is, if none ends this soon after the limit.
STEP_SECONDS = 1.0


class StopProbe(Probe):
    """A step is a compiled call or an eager gradient. Put it last, so that the other probes have seen that step."""

    OBSERVES = "the limit of the run"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._most_steps = context.settings.most_calls or math.inf
        self._seconds = context.settings.most_seconds or math.inf
        self._steps = 0

    def install(self) -> None:
        tapes.on_gradient(self.patches, self.guarded(self._on_gradient))

    def on_call(self, call: Call) -> None:
        call.see_repeats(after=0.0 if self.context.settings.most_calls else self._seconds)

    def on_calls(self, batch: CallBatch) -> None:
        if batch.was_shown:  # so this is the thread that called, and the other probes have counted the call
            self._count_step()

    def _on_gradient(self, *_args: Any, **_kwargs: Any) -> None:
        if results.is_eager():
            self._count_step()

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps >= self._most_steps or self.context.clock() >= self._seconds:
            hold_for_launcher(self.context)

    def tick(self) -> None:
        if self.context.clock() > self._seconds + STEP_SECONDS:
            self._seconds = math.inf
            visits.request(self.guarded(lambda: hold_for_launcher(self.context)))
