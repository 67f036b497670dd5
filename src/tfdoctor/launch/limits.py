"""Tells the launcher when to end a program that has a limit.

The observer stops the program at its limit, saves, and leaves a note. But it cannot stop one that waits in native code,
or that never imports TensorFlow. So a limit in seconds has a deadline here too.
"""

from __future__ import annotations

import math
import time
from pathlib import Path

from ..recording import files
from ..recording.settings import SAMPLED, STOPPING, Settings

STARTING_SECONDS = 30.0  # beyond the limit, for a program that has not yet imported TensorFlow; a cold import is slow
STOPPING_SECONDS = 5.0  # beyond the limit, for the observer to get its turn
STEP_SECONDS = 60.0  # in place of that in a run that `fix` compares, which must end after a whole step
SAVING_SECONDS = 40.0  # for the observer's last look, which takes one or two, and for the odd batches of `fix`
COMPILING_SECONDS = 600.0  # in place of that under `xla`, which then compiles every function


class LimitWatch:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self._folder = folder
        self._seconds = settings.most_seconds or math.inf
        self._stopping_seconds = STEP_SECONDS if settings.comparing else STOPPING_SECONDS
        self._saving_seconds = COMPILING_SECONDS if settings.xla_readiness else SAVING_SECONDS
        self._deadline = time.monotonic() + self._seconds + STARTING_SECONDS
        self._has_loaded = False
        self._is_stopping = False

    def is_reached(self) -> bool:
        """Ask often, since the times count from when a change is noticed."""
        now = time.monotonic()
        if not self._has_loaded and any(self._folder.glob("*" + files.SUFFIX)):
            self._has_loaded = True
            self._deadline = now + self._seconds + self._stopping_seconds
        if not self._is_stopping and (self._folder / STOPPING).exists():
            self._is_stopping = True
            self._deadline = now + self._saving_seconds
        return (self._folder / SAMPLED).exists() or now > self._deadline
