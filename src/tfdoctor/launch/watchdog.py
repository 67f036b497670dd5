"""Acts, on a thread of its own, once a program has reached its limit or has outlasted a Ctrl-C."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Callable

from .family import POLL_SECONDS
from .limits import LimitWatch

INTERRUPT_SECONDS = 3.0  # Python with TensorFlow takes a second or two to unwind and end


class Watchdog:
    def __init__(self, action: Callable[[], None], limit: LimitWatch | None = None) -> None:
        self.has_fired = False
        self._action = action
        self._limit = limit
        self._deadline = math.inf
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Watchdog:
        self._thread.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._done.set()
        self._thread.join()

    @property
    def was_interrupted(self) -> bool:
        return math.isfinite(self._deadline)

    def note_interrupt(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + INTERRUPT_SECONDS)

    def _run(self) -> None:
        if hasattr(signal, "pthread_sigmask"):  # a signal must wake the main thread, which forwards it
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while not self._done.wait(POLL_SECONDS):
            if time.monotonic() > self._deadline or (self._limit and self._limit.is_reached()):
                self.has_fired = True
                self._action()
                return
