"""Tells the launcher of TensorFlow's writes: those to a URL always, and the others where the kernel does not."""

from __future__ import annotations

import os

from ....recording.trials import WriteKind
from ...core.probe import Probe
from ...internals import file_writers
from .asking import MUST_ASK, ask, ask_about_file

_IN_MEMORY = "ram://"
_LOCAL = "file://"


class WriteProbe(Probe):
    """Its hooks are not guarded, since a refusal must reach the program."""

    OBSERVES = "writes to URLs, which may therefore have been made"

    def install(self) -> None:
        file_writers.before_write(self.patches, _on_write)


def _on_write(kind: WriteKind, path: str) -> None:
    path = path.removeprefix(_LOCAL)
    if "://" in path:
        if not path.startswith(_IN_MEMORY):
            ask(kind, path)
    elif MUST_ASK:
        if kind == "remove":  # TensorFlow deletes a tree through its links too
            for folder, _, _ in os.walk(path):
                ask_about_file("enter", folder)
        ask_about_file(kind, path)
