"""Keeps a session's recording up to date on disk while the program runs."""

from __future__ import annotations

import _thread
import contextlib
import dataclasses
import os
from time import sleep, thread_time

from ..recording import files
from ..recording.settings import SAMPLED
from .roles import current_role
from .session import Session

TICK_SECONDS = 0.25  # the most news that a killed program loses, unless its recording is unusually large
ROUTINE_SECONDS = 2.0  # between saves while only the counts go up
SAVING_SHARE = 0.003  # of one core: a large recording is saved less often
LAST_SAVE_WAIT = 2.0  # seconds: a save that is stuck on a dead network disk must not hold up the exit

_write = os.write  # bound now, because the program may mock it


class Recorder:
    def __init__(self, session: Session, folder: str) -> None:
        self.session = session
        process = session.snapshot().process
        # Process ids repeat, within containers above all.
        self._path = os.path.join(folder, f"{process.host}-{process.pid}-{os.urandom(3).hex()}{files.SUFFIX}")
        self._lock = _thread.allocate_lock()
        self._closed = False
        self._warned = False
        self._role = ""

    def start(self) -> None:
        # A bare thread is absent from threading.enumerate(), where the program might count or join it.
        _thread.start_new_thread(self._run, ())

    def save(self) -> None:
        try:
            recording = self.session.snapshot()
            self._role = current_role() or self._role
            process = dataclasses.replace(recording.process, role=self._role)
            files.write_atomically(self._path, files.encode(dataclasses.replace(recording, process=process)))
        except Exception as error:
            self._warn_once(error)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._lock.acquire(timeout=LAST_SAVE_WAIT):
            self.session.finish()
            self.save()

    def _run(self) -> None:
        allowed = due = 0.0
        self.session.tick()  # at once, for probes that start a thread of their own
        while not self._closed:
            sleep(TICK_SECONDS)
            with self._lock:
                if self._closed:
                    return
                if self.session.halted:
                    self._hand_over()
                    return
                self.session.tick()
                now = self.session.context.clock()
                if self.session.urgent or (now >= allowed and (now >= due or self.session.has_news)):
                    before = thread_time()
                    self.save()
                    allowed, due = now + (thread_time() - before) / SAVING_SHARE, now + ROUTINE_SECONDS

    def _hand_over(self) -> None:
        """Tells the launcher that it may end the program."""
        self._closed = True
        self.session.finish()
        self.save()
        with contextlib.suppress(OSError):
            files.write_atomically(os.path.join(os.path.dirname(self._path), SAMPLED), b"")

    def _warn_once(self, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            with contextlib.suppress(Exception):
                _write(2, f"tfdoctor: cannot save the recording ({error}). The program goes on.\n".encode())
