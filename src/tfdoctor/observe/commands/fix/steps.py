"""Counts a trial's steps in ways that a patch does not change, so that two runs can be stopped at the same point.

A plain step is a compiled call, an eager gradient or a call such as `predict`, whether or not watched code encloses it.
A patch that compiles code does away with the plain steps inside it. Its runs go by the calls of that function instead.
"""

from __future__ import annotations

from collections import Counter

from ....recording.settings import Settings
from ....recording.transcript import PLAIN_STEPS, StepCount
from .pace import Pace


class StepCounter:
    def __init__(self, settings: Settings) -> None:
        self.pace = Pace()
        self._settings = settings
        self._counts: Counter[str] = Counter()
        self._loop_seconds: dict[str, float] = {}

    def add(self, counter: str, steps: int = 1) -> None:
        self._counts[counter] += steps
        if counter != PLAIN_STEPS:
            self._loop_seconds[counter] = self.pace.loop_seconds

    def is_at_limit(self, seconds: float) -> bool:
        settings = self._settings
        count = self._counts[settings.counted] if settings.counted else max(self._counts.values(), default=0)
        return 0 < settings.most_calls <= count or 0 < settings.most_seconds <= seconds

    def records(self) -> tuple[StepCount, ...]:
        found = []
        for counter, count in self._counts.items():
            found.append(StepCount(counter, count, self._loop_seconds.get(counter, self.pace.loop_seconds)))
        return tuple(found)
