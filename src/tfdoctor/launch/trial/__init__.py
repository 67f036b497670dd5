"""Trials: runs that tfdoctor alters, repeats or cuts short, and that therefore may not write the user's files.

Nothing is ever put back, since that cannot tell the program's writes from another job's, and SIGKILL leaves it half
done. The program runs in a `Place` that takes its writes, and the `Fence` refuses those that would land outside it.
The best means that this machine has is used:

| Place       | The fence hears of a write from                | Where                                         |
| ----------- | ---------------------------------------------- | --------------------------------------------- |
| `view.py`   | the kernel (`syscalls.py`)                     | Linux 5.11, as root or with user namespaces   |
| `mirror.py` | the kernel                                     | Linux 5.5, as in Docker or on Ubuntu 24.04    |
| `mirror.py` | Python's hooks, with `landlock.py` if it works | elsewhere                                     |
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...errors import TfdoctorError
from ...recording.trials import ASKING_VARIABLE, ROOT_VARIABLE, SOCKET_VARIABLE
from ..family import Family, postponing_signals
from . import landlock, libc, paths, syscalls
from .answering import Answering
from .fence import Fence, is_url
from .mirror import Mirror
from .outcome import KEPT, Outcome, files_at
from .place import Place
from .view import View

PROBE_SECONDS = 10.0  # for a bare Python to start and end
_SERVICES = "what it sends to a server, such as a database or an experiment tracker"
_SCRATCH_FOLDERS = ("/tmp", "/var/tmp")  # programs spell these out, where they ought to ask for TMPDIR


class Trials:
    """Makes the trials of one command, one at a time."""

    def __init__(self, run_folder: Path, allowed: Sequence[str] = ()) -> None:
        if os.name != "posix":
            raise TfdoctorError("this command cannot keep the program from your files on Windows. Run it under WSL.")
        self.allowed = [path.rstrip("/") if is_url(path) else os.path.realpath(path) for path in allowed]
        self.run_folder = str(run_folder)
        self.last: Outcome | None = None
        self.has_view = False
        self.hears_kernel = True
        self.has_landlock = False
        if sys.platform == "linux":
            libc.adopt_orphans()
        self._choose_means()

    def _choose_means(self) -> None:
        """Each is tried for real, since a container, a security module or a kind of disk can forbid any part of it."""
        self.has_view = sys.platform == "linux"
        with contextlib.suppress(TfdoctorError):
            if self.has_view and self._hears_a_write():
                return
        self.has_view = False
        if not self._hears_a_write():
            self.hears_kernel = False
            self.has_landlock = landlock.is_available()

    def _hears_a_write(self) -> bool:
        unwritable = "/.tfdoctor-probe"
        asking = [sys.executable, "-I", "-S", "-c", f"import os; os.mkdir({unwritable!r})"]
        # A full disk is an error here, and no reason to settle for weaker means.
        with self._prepared(is_probe=True) as trial, contextlib.suppress(TfdoctorError, subprocess.TimeoutExpired):
            trial.start(asking, env=os.environ, stderr=subprocess.DEVNULL).wait(PROBE_SECONDS)
        return unwritable in trial.fence.refused

    def _prepared(self, is_probe: bool = False) -> Trial:
        try:
            return Trial(self, is_probe)
        except OSError as error:
            raise TfdoctorError(
                f"cannot prepare a trial in {self.run_folder}: {error.strerror}. Choose another disk with --output."
            ) from None

    @property
    def notice(self) -> str:
        """One line on what cannot be held back on this machine."""
        start = "this is a trial, so the program cannot change your files"
        if self.hears_kernel:
            return f"{start}. Nothing holds back {_SERVICES}."
        if self.has_landlock:
            return f"{start}. Nothing holds back {_SERVICES}, nor native code that changes a file's mode or times."
        return (
            "this is a trial, in a copy of this folder. On this machine nothing holds back what other programs or "
            f"native code write outside the copy or to its large files, nor {_SERVICES}."
        )

    @contextlib.contextmanager
    def trial(self, folder: Path) -> Iterator[Trial]:
        """Whatever ends the block, the program is ended, and `last` has what it wrote, kept in `folder`."""
        trial = self._prepared()
        try:
            yield trial
        finally:
            with postponing_signals(), trial:
                self.last = trial.conclude(folder / KEPT)


class Trial:
    def __init__(self, trials: Trials, is_probe: bool) -> None:
        self._trials = trials
        self._family = Family()
        self.killed = self._family.killed
        with contextlib.ExitStack() as undo:
            # A socket's path must be short, which that of the run's folder is not, nor always that of TMPDIR.
            private = tempfile.TemporaryDirectory(
                prefix="tfdoctor-", dir="/tmp" if os.access("/tmp", os.W_OK) else None
            )
            self._private = os.path.realpath(undo.enter_context(private))
            self._passed = [trials.run_folder, self._private, *trials.allowed]
            # Every trial of a command has the same path, so that a program that prints its own prints the same.
            folder = os.path.join(trials.run_folder, "trial")
            undo.callback(paths.remove_tree, folder)
            self._place = self._make_place(folder, is_probe)
            undo.callback(self._place.remove)
            self.fence = Fence(self._place, self._passed, self._scratch_folders())
            self._answering = Answering(os.path.join(self._private, "socket"), self.fence)
            undo.callback(self._answering.stop)
            undo.callback(self._family.end)
            self._undo = undo.pop_all()

    def __enter__(self) -> Trial:
        return self

    def __exit__(self, *_error: object) -> None:
        self._undo.close()

    def _make_place(self, folder: str, is_probe: bool) -> Place:
        passed = [path for path in self._passed if not is_url(path)]
        if self._trials.has_view:
            return View(folder, os.getcwd(), passed)
        project = self._private if is_probe else os.getcwd()  # a probe needs no files
        return Mirror(
            folder,
            project,
            passed,
            os.path.join(self._private, "tmp"),
            copies_small_files=not self._trials.hears_kernel,
        )

    def _scratch_folders(self) -> list[str]:
        if self._trials.has_landlock:  # it could allow only the whole of a folder
            return [paths.SHARED_MEMORY]
        return [os.path.realpath(folder) for folder in (paths.SHARED_MEMORY, *_SCRATCH_FOLDERS)]

    def start(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        preexec_fn: Callable[[], None] | None = None,
        **options: Any,
    ) -> subprocess.Popen[bytes]:
        """As `subprocess.Popen`."""
        variables = self._place.environment(env)
        variables[SOCKET_VARIABLE] = os.path.join(self._private, "socket")
        variables[ROOT_VARIABLE] = self._place.root
        variables[ASKING_VARIABLE] = "" if self._trials.hears_kernel else "1"
        ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)

        def prepare() -> None:
            self._confine(theirs)
            if preexec_fn:
                preexec_fn()

        with ours, theirs:
            try:
                process = subprocess.Popen(self._place.command(command), env=variables, preexec_fn=prepare, **options)
            except subprocess.SubprocessError:
                raise TfdoctorError("the system refused to confine the trial, so the program was not started") from None
            self._family.program = process
            self._place.entered(ours)
            self._answering.start(syscalls.Listener(ours, self.fence) if self._trials.hears_kernel else None)
        return process

    def _confine(self, launcher: socket.socket) -> None:
        self._place.enter(launcher)
        if self._trials.hears_kernel:
            syscalls.install(launcher)
        elif self._trials.has_landlock:
            landlock.restrict(["/dev", "/proc", *(path for path in self._passed if not is_url(path))])
        if sys.platform == "linux":
            libc.signal_when_parent_dies(signal.SIGKILL)

    def end_program(self) -> None:
        self._family.kill()

    def conclude(self, kept: Path) -> Outcome:
        self._family.end()
        self._answering.stop()
        outcome = Outcome(
            kept,
            refused=self.fence.refused,
            killed=self.killed,
            is_mirrored=not self._trials.has_view,
            may_hide_refusals=self._trials.has_landlock,
        )
        try:
            outcome.keep(self._place.changes(), self._trials.allowed)
            # What the trial added to a scratch folder goes too, or the next run would resume from it.
            outcome.keep(files_at(sorted(self.fence.added)), self._trials.allowed)
        except OSError as error:
            raise TfdoctorError(f"cannot keep what the trial wrote in {kept}: {error.strerror}") from None
        for path in sorted(self.fence.added, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(path)
        return outcome
