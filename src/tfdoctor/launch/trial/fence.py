"""Decides what becomes of each write of a trial: it is diverted, it is harmless or allowed, or it is refused."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from . import paths
from .place import NotDiverted, Place, Write

GO_ON = 0
REFUSED = errno.EROFS
MOST_REFUSALS = 1000  # that are remembered; a program may shrug off one at every step

_URL = re.compile(r"[A-Za-z][\w+.-]*://")
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@|\?.*", re.DOTALL)


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


class _Source(NamedTuple):
    """The first half of a move, until the second has been asked about."""

    real: str | None  # None if it is diverted
    path: str


class Fence:
    def __init__(self, place: Place, passed: Sequence[str], scratch: Sequence[str]) -> None:
        """Writes at `passed` are real. In a `scratch` folder, the trial may add names and change what it has added."""
        self.refused: dict[str, str] = {}  # each path, with the reason if there is a particular one
        self.added: set[str] = set()  # in the scratch folders
        self._place = place
        self._passed = passed
        self._scratch = scratch
        self._source: _Source | None = None

    def answer(self, write: Write) -> int:
        """The errno that the program gets, or `GO_ON`."""
        if is_url(write.path):
            is_allowed = paths.is_within(write.path, self._passed)
            return GO_ON if is_allowed else self.refuse(_CREDENTIALS.sub("", write.path))
        try:
            return self._answer_for_file(write)
        except NotDiverted as obstacle:
            return self.refuse(obstacle.path, obstacle.reason)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
                return error.errno
            return self.refuse(write.path.removeprefix(self._place.root), f"it could not be copied: {error.strerror}")

    def refuse(self, path: str, reason: str = "") -> int:
        if len(self.refused) < MOST_REFUSALS:
            self.refused.setdefault(path, reason)
        return REFUSED

    def _answer_for_file(self, write: Write) -> int:
        source, self._source = self._source, None
        folders = PurePath(write.path).parts
        # Python does without its bytecode cache, so a refusal of that is no news, and a library's is not worth keeping.
        is_bytecode = "__pycache__" in folders
        if is_bytecode and "site-packages" in folders:
            return REFUSED

        # A write that must fail gets its error from here. If it went on, another job might change the answer meanwhile.
        reached = self._place.reach(write)
        exists = os.path.lexists(reached)
        if exists and write.kind == "make":
            return errno.EEXIST
        if not exists and (not write.may_create or not os.path.lexists(os.path.dirname(reached.rstrip("/")))):
            return GO_ON if self._is_kernels(write.path) or write.kind == "enter" else errno.ENOENT

        real = self._place.divert(write)
        if write.kind == "move":
            self._source = _Source(real, write.path)
        elif source and write.kind == "replace" and self._is_passed(source.real) != self._is_passed(real):
            # Half of the move would be real. A backup would then be lost, and the file that replaces it kept.
            diverted = source.path if self._is_passed(real) else write.path
            folder = os.path.dirname(os.path.normpath(diverted.removeprefix(self._place.root)))
            return self.refuse(folder, "a file is moved between this folder and an allowed path")
        if real is None or self._is_harmless(write, real) or self._is_passed(real):
            return GO_ON
        if self._is_trials_own(real):
            self._note_own(real, source.real if source and write.kind == "replace" else None)
            return GO_ON
        return REFUSED if is_bytecode else self.refuse(real)

    def _is_passed(self, real: str | None) -> bool:
        return real is not None and paths.is_within(real, self._passed)

    def _is_kernels(self, path: str) -> bool:
        is_device = paths.is_within(path, ["/dev"]) and not paths.is_within(path, [paths.SHARED_MEMORY])
        return is_device or paths.is_within(path, paths.KERNEL_FOLDERS)

    def _is_harmless(self, write: Write, real: str) -> bool:
        if write.kind == "enter" or self._is_kernels(real):
            return True
        return write.kind in ("overwrite", "append", "change") and _is_pipe(real)

    def _is_trials_own(self, real: str) -> bool:
        """Another job may use a folder that the trial has made, so each name counts for itself."""
        folder = os.path.dirname(real)
        return real in self.added or ((folder in self._scratch or folder in self.added) and not os.path.lexists(real))

    def _note_own(self, real: str, moved_from: str | None) -> None:
        self.added.add(real)
        if moved_from and os.path.isdir(moved_from):
            moved = [path for path in self.added if paths.is_within(path, [moved_from])]
            self.added.update(real + path.removeprefix(moved_from) for path in moved)


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)
