"""Asks the launcher about a write that the kernel does not tell it of.

The bootstrap loads this before the program starts, so it imports nothing that a user's file could be named like.
"""

from __future__ import annotations

import _socket
import errno
import os

from ....recording.trials import ASKING_VARIABLE, ROOT_VARIABLE, SOCKET_VARIABLE, WriteKind

# Read now, because the program may clear its environment.
SOCKET = os.environ.get(SOCKET_VARIABLE, "")
ROOT = os.environ.get(ROOT_VARIABLE, "")
MUST_ASK = bool(os.environ.get(ASKING_VARIABLE))  # about local files too, and not only about URLs


def ask(kind: WriteKind, path: str) -> None:
    """Returns once the write may be made, and raises OSError if it is refused. `path` is absolute, or a URL."""
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(SOCKET)
        connection.sendall(os.fsencode(f"{kind}\0{path}"))
        connection.shutdown(_socket.SHUT_WR)
        answer = connection.recv(1)
    except OSError:  # the launcher is gone
        answer = b""
    finally:
        connection.close()
    # Any other error is one that the write itself will meet.
    if answer in (b"", bytes([errno.EROFS])):
        raise OSError(errno.EROFS, "tfdoctor refused this write, since the run is a trial; see --allow-writes")


def ask_about_file(kind: WriteKind, path: object) -> None:
    """`path` is as the program gave it. Whatever makes the missing folders above a file starts with the topmost."""
    if not isinstance(path, str | bytes | os.PathLike) or not (name := os.fsdecode(path)):
        return
    absolute = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
    while not os.path.lexists(parent := os.path.dirname(absolute)) and kind not in ("enter", "remove", "move"):
        absolute, kind = parent, "make"
    ask(kind, absolute)
