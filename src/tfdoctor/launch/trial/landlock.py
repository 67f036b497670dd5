"""Has Linux refuse every write outside some folders, where it cannot tell the launcher of them. See landlock(7)."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable

from . import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every machine
_ASK_VERSION = 1
_PATH_BENEATH = 1
# The first version forbids every move between two folders, with which TensorFlow ends each checkpoint, and the second
# cannot forbid `truncate`. This one came with Linux 6.2.
OLDEST_VERSION = 3
_FILE_WRITES = 1 << 1 | 1 << 14  # writing and truncating
_FOLDER_WRITES = 0b11_1111_1111 << 4  # removing, making each kind of entry, and moving


def is_available() -> bool:
    try:
        return (
            os.uname().sysname == "Linux"
            and libc.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION) >= OLDEST_VERSION
        )
    except OSError:
        return False


def restrict(writable: Iterable[str]) -> None:
    """Runs in the program's process. A path that does not exist yet stands for the folder that will hold it."""
    handled = struct.pack("Q", _FILE_WRITES | _FOLDER_WRITES)
    ruleset = libc.call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    for path in writable:
        while not os.path.exists(path):
            path = os.path.dirname(path)
        rights = _FILE_WRITES | _FOLDER_WRITES if os.path.isdir(path) else _FILE_WRITES
        rule = struct.pack("=Qi", rights, os.open(path, os.O_PATH))
        libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    libc.give_up_new_privileges()
    libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
