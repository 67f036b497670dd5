"""Runs a child so that, from outside, the pair behaves as the child alone would."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from ..errors import TfdoctorError
from . import forwarding
from .family import SHELL_SIGNAL_BASE

Start = Callable[..., "subprocess.Popen[bytes]"]


def run(command: Sequence[str], environment: Mapping[str, str], start: Start, on_interrupt: Callable[[], None]) -> int:
    """Returns the exit status, which is negative for a signal. `start` is called as `subprocess.Popen` is."""
    if os.name != "posix":
        program = _start(start, command, environment, None)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # there is only Ctrl-C, which the console sends to the child too
        return program.wait()
    with forwarding.signals_blocked() as restore_signals:
        program = _start(start, command, environment, restore_signals)
        return forwarding.SignalForwarder(command, program, on_interrupt).wait()


def exit_like(status: int) -> NoReturn:
    """Ends this process the way the child ended."""
    if status >= 0:
        sys.exit(status)
    import resource  # POSIX only, as is death by signal

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core dump would overwrite the child's
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    sys.exit(SHELL_SIGNAL_BASE - status)  # process 1 of a container survives its own signals


def _start(
    start: Start, command: Sequence[str], environment: Mapping[str, str], prepare: Callable[[], None] | None
) -> subprocess.Popen[bytes]:
    try:
        # Descriptors stay open because the shell may have opened some for the program: `--data <(zcat rows.gz)`.
        return start(command, env=environment, close_fds=False, preexec_fn=prepare)
    except OSError as error:
        raise TfdoctorError(f"cannot run {command[0]}: {error.strerror}") from None
