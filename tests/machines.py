"""Runs a command as on a machine that denies what a trial would like to use: `machines.py KIND USER COMMAND...`.

It denies system calls with a seccomp filter, as Docker does. USER is `same`, or `other` for one with no privilege.
"""

import ctypes
import errno
import os
import platform
import struct
import sys
from pathlib import Path

UNSHARE, SECCOMP = {"x86_64": (272, 317), "aarch64": (97, 277)}[platform.machine()]
LANDLOCK = 444
DENIED = {"view": (), "mirror": (UNSHARE,), "landlock": (UNSHARE, SECCOMP), "hooks": (UNSHARE, SECCOMP, LANDLOCK)}
NOBODY = 65534
NEW_MOUNT_NAMESPACE, PRIVATE_RECURSIVELY, BIND = 0x20000, 0x44000, 0x1000

libc = ctypes.CDLL(None, use_errno=True)


def prefix(kind, user="same"):
    return [sys.executable, __file__, kind, user]


def deny(numbers):
    program = [(0x20, 0, 0, 0)]
    for number in numbers:
        program += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    program.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0


def become_nobody():
    """Root's Python may lie below a folder that is closed to others. In this process's own mount namespace, an empty
    folder takes that one's place, with only Python and the checkout in it."""
    needed = sorted({os.path.realpath(path) for path in (sys.base_prefix, sys.prefix, Path(__file__).parents[1])})
    assert libc.unshare(NEW_MOUNT_NAMESPACE) == 0
    assert libc.mount(None, b"/", None, PRIVATE_RECURSIVELY, None) == 0
    pinned = {path: os.open(path, os.O_PATH) for path in needed}
    for path in needed:
        closed = [folder for folder in Path(path).parents if folder.exists() and not folder.stat().st_mode & 0o001]
        if closed:
            assert libc.mount(b"tmpfs", bytes(closed[-1]), b"tmpfs", 0, b"mode=755") == 0
        if not os.path.exists(path):
            os.makedirs(path)
            assert libc.mount(f"/proc/self/fd/{pinned[path]}".encode(), path.encode(), None, BIND, None) == 0
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


if __name__ == "__main__":
    _, kind, user, *command = sys.argv
    if user == "other":
        become_nobody()
    deny(DENIED[kind])
    os.execv(command[0], command)
