"""Stops the program once a command has seen enough of it."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import NoReturn

from ...recording import files
from ...recording.settings import SAMPLED, STOPPING
from ..core.probe import Context

HOLD_SECONDS = 600  # the launcher ends the program long before this, unless it has been killed itself


def hold_for_launcher(context: Context, is_last: bool = True) -> NoReturn:
    """Ends the recording, and keeps this thread from going on, to a checkpoint say, until the launcher ends the job.

    `is_last` is false in a worker that must leave it to another to tell the launcher.
    """
    for stream in (sys.stdout, sys.stderr):
        # A stream that the program was writing to when it was stopped raises RuntimeError.
        with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):
            stream.flush()
    if is_last:
        _leave_note(context, STOPPING)
    if context.saving.close() and is_last:
        _leave_note(context, SAMPLED)
    try:
        time.sleep(HOLD_SECONDS)
    finally:  # after an exception from a signal handler too, since the recording has ended
        os._exit(1)


def _leave_note(context: Context, name: str) -> None:
    with contextlib.suppress(OSError):
        files.write_atomically(os.path.join(context.folder, name), b"")
