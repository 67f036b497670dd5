"""Waits for the program, and passes on every signal that was meant for it and has not reached it.

The launcher blocks all signals and takes them one at a time, so none can end it, and there is no list of signals to
keep. Only SIGKILL and SIGSTOP cannot be taken. The launcher's other threads must block them all too.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence

from .group_signals import GroupSignalDetector, is_stopped


@contextlib.contextmanager
def signals_blocked() -> Iterator[Callable[[], None]]:
    """Gives a function that puts things back, for the program's process to call before it starts."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    # An ignored SIGCHLD is never sent, and it loses the program's status.
    on_child = signal.signal(signal.SIGCHLD, lambda *_: None)

    def restore() -> None:
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        yield restore
    finally:
        for number in signal.sigpending():  # such as the Ctrl-C that ended the program: the report must still come
            _discard(number)
        restore()


class SignalForwarder:
    """Use it within `signals_blocked`."""

    def __init__(
        self, command: Sequence[str], program: subprocess.Popen[bytes], on_interrupt: Callable[[], None]
    ) -> None:
        self._program = program
        self._on_interrupt = on_interrupt
        self._detector = GroupSignalDetector(command, program.pid)
        self._stop_request: int | None = None  # such as the SIGTSTP of Ctrl-Z, until the launcher has obeyed it

    def wait(self) -> int:
        try:
            while (status := self._program.poll()) is None:
                self._stop_with_program()
                if taken := _next_signal():
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        self._handle(*taken)
            return status
        finally:
            self._detector.close()

    def _handle(self, number: int, sender: int | None) -> None:
        reached_group = self._detector.reached_group(number)
        if reached_group and not _is_queued(number):
            _discard(number)  # a second one came meanwhile, and the detector's answer covers both

        if number == signal.SIGCONT:
            self._stop_request = None
        elif number in (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
            if signal.SIGCONT in signal.sigpending():  # it has been taken back already
                return
            self._stop_request = number

        if sender != self._program.pid:  # what the program tells its parent must not come back to it
            self._forward(number, reached_group)
            if number == signal.SIGINT:
                self._on_interrupt()

    def _forward(self, number: int, reached_group: bool) -> None:
        group = os.getpgid(self._program.pid)
        if group == os.getpgrp():
            if not reached_group:
                self._program.send_signal(number)
        elif self._detector.reached_other_groups(number):
            return
        elif not reached_group:
            self._program.send_signal(number)
        elif os.getpgrp() == os.getpid():
            # In the launcher's place the program would lead the group, and could not have left it.
            os.killpg(group, number)

    def _stop_with_program(self) -> None:
        """A shell takes the job for stopped when the launcher is. The program may handle the request and run on."""
        number = self._stop_request
        if number is None or not is_stopped(self._program):
            return
        self._stop_request = None
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.raise_signal(number)
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def _next_signal() -> tuple[int, int | None] | None:
    """Its number, and the id of the process that sent it. None for news of the launcher's own children."""
    if not hasattr(signal, "sigwaitinfo"):  # macOS
        number = signal.sigwait(signal.valid_signals())
        return None if number == signal.SIGCHLD else (number, None)
    info = signal.sigwaitinfo(signal.valid_signals())
    is_from_kernel = info.si_code > 0
    if info.si_signo == signal.SIGCHLD and is_from_kernel:
        return None
    return info.si_signo, info.si_pid


def _is_queued(number: int) -> bool:
    """Real-time signals are counted. Any other is either pending or not."""
    return hasattr(signal, "SIGRTMIN") and number >= signal.SIGRTMIN


def _discard(number: int) -> None:
    while number in signal.sigpending():
        signal.sigwait([number])
