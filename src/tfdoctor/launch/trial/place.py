"""What the two kinds of place in which a trial runs have in common."""

from __future__ import annotations

import abc
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...recording.trials import WriteKind

# A file that the program changes in place has to be copied first. This much takes a few seconds, in every trial.
LARGEST_COPY = 2**30  # bytes


@dataclass(frozen=True)
class Write:
    """Something that the program is about to do to a path."""

    kind: WriteKind
    path: str  # absolute, as the program spells it

    @property
    def follows_link(self) -> bool:
        """Whether it acts on what a link at the end of the path leads to, and not on the link."""
        return self.kind in ("overwrite", "append", "change", "enter") or self.path.endswith("/")

    @property
    def changes_name(self) -> bool:
        return self.kind in ("remove", "move", "replace")

    @property
    def needs_contents(self) -> bool:
        return self.kind in ("append", "change", "move")

    @property
    def may_create(self) -> bool:
        return self.kind in ("make", "overwrite", "append", "replace")


class NotDiverted(Exception):
    """The write lies within the place, which cannot take it."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason


def not_in_allowed_folder(path: str) -> NotDiverted:
    """For an allowed path that is to be deleted or renamed. That changes the folder above, which is not allowed."""
    return NotDiverted(os.path.dirname(path), f"to move or delete {os.path.basename(path)} changes this folder")


class Place(abc.ABC):
    """Shows the program the user's files, and takes its writes in their stead. One serves one trial."""

    root = ""  # what the program sees in front of each real path

    def command(self, words: Sequence[str]) -> list[str]:
        return list(words)

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        return dict(variables)

    @abc.abstractmethod
    def enter(self, launcher: socket.socket) -> None:
        """Runs in the program's process, before the program starts."""

    def entered(self, program: socket.socket) -> None:  # noqa: B027 (not every place has news)
        """Runs in the launcher, and receives what `enter` sent."""

    @abc.abstractmethod
    def reach(self, write: Write) -> str:
        """The path by which the launcher finds what the program would find."""

    @abc.abstractmethod
    def divert(self, write: Write) -> str | None:
        """Gets ready to take a write. If the write would land outside the place, returns the real path."""

    @abc.abstractmethod
    def changes(self) -> Iterator[tuple[str, str | None]]:
        """Each real path that the program wrote, and where the file is now. None for one that it deleted."""

    @abc.abstractmethod
    def remove(self) -> None:
        """Deletes the place."""
