"""The processes of a run that tfdoctor may end, and the signals that must not leave them behind."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import time
from collections.abc import Callable, Iterator

import psutil

SHELL_SIGNAL_BASE = 128  # shells report death by signal N as this plus N
POLL_SECONDS = 0.05  # short beside the seconds that TensorFlow takes to start
DYING_SECONDS = 3.0  # only a process that is stuck in a driver takes longer to end, and the report must not wait for it


class Family:
    """Whatever this process starts from now on, with all descendants."""

    def __init__(self) -> None:
        self.program: subprocess.Popen[bytes] | None = None
        self.killed: set[int] = set()  # the ids of those that were still running when they were killed
        # A shell can leave children of its own here, as it does for `> >(tee log)`.
        self._strangers = set(psutil.Process().children())

    def kill(self) -> list[psutil.Process]:
        """Parents go first, so that a script does not go on to its next command, nor a launcher restart its workers."""
        members = []
        for child in set(psutil.Process().children()) - self._strangers:
            with contextlib.suppress(psutil.Error):
                members += [child, *child.children(recursive=True)]
        self.killed.update(member.pid for member in members if _is_running(member))
        for member in members:
            with contextlib.suppress(psutil.Error):
                member.kill()
        return members

    def end(self) -> None:
        """A killed process can go on writing for a moment, so this waits."""
        deadline = time.monotonic() + DYING_SECONDS
        killed = self.kill()
        while any(map(_is_running, killed)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            killed += self.kill()
        if self.program:
            self.program.poll()


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class Interrupted(SystemExit):
    """Ctrl-C, or another request to end. Unless it is caught, it ends tfdoctor with the shell's status for that."""

    def __init__(self, number: int) -> None:
        self.status = SHELL_SIGNAL_BASE + number
        super().__init__(self.status)


@contextlib.contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """For a program that has a session of its own, which what ends this process would not reach."""

    def unwind(number: int) -> None:
        raise Interrupted(number)

    with _handling_signals(unwind):
        yield


@contextlib.contextmanager
def postponing_signals() -> Iterator[None]:
    """For work that must not be left half done."""
    received: list[int] = []
    with _handling_signals(received.append):
        yield
    if received:
        raise Interrupted(received[0])


@contextlib.contextmanager
def _handling_signals(handle: Callable[[int], None]) -> Iterator[None]:
    previous = {}
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) is not signal.SIG_IGN:
            previous[number] = signal.signal(number, lambda number, _: handle(number))
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
