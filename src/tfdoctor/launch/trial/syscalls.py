"""Has Linux tell the launcher of every write to a path before it happens, whichever process or library makes it.

A seccomp filter holds up each system call that could change a file by its name, until the launcher lets it go on or
gives it an error (see seccomp_unotify(2); Linux 5.5). It needs no privilege, and every child inherits it. Reads, and
writes to a file that is already open, are not held up. If the launcher dies, the held calls fail, so nothing slips
through. It guards against accidents, and is no sandbox for a program that means harm.
"""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...recording.trials import WriteKind, kind_of_opening
from . import libc
from .fence import GO_ON, Fence
from .place import Write


class _Path(NamedTuple):
    """Which arguments of a call name a path."""

    kind: WriteKind
    name: int | None  # None where a descriptor alone gives the file
    folder: int | None = None  # the descriptor that a relative name starts from
    is_address: bool = False  # of a socket, which only in the Unix family is a path


class _Call(NamedTuple):
    x86_64: int
    aarch64: int | None
    paths: tuple[_Path, ...]
    open_flags: int | None = None  # the argument that says whether it writes at all, and how
    at_flags: int | None = None


_CALLS = {
    "open": _Call(2, None, (_Path("change", 0),), open_flags=1),
    "openat": _Call(257, 56, (_Path("change", 1, 0),), open_flags=2),
    "creat": _Call(85, None, (_Path("overwrite", 0),)),
    "truncate": _Call(76, 45, (_Path("change", 0),)),
    "chdir": _Call(80, 49, (_Path("enter", 0),)),
    "mkdir": _Call(83, None, (_Path("make", 0),)),
    "mkdirat": _Call(258, 34, (_Path("make", 1, 0),)),
    "mknod": _Call(133, None, (_Path("make", 0),)),
    "mknodat": _Call(259, 33, (_Path("make", 1, 0),)),
    "bind": _Call(49, 200, (_Path("replace", 1, is_address=True),)),
    "symlink": _Call(88, None, (_Path("make", 1),)),
    "symlinkat": _Call(266, 36, (_Path("make", 2, 1),)),
    # A second name for a real file would be a way to change it.
    "link": _Call(86, None, (_Path("change", 0), _Path("make", 1))),
    "linkat": _Call(265, 37, (_Path("change", 1, 0), _Path("make", 3, 2))),
    "rename": _Call(82, None, (_Path("move", 0), _Path("replace", 1))),
    "renameat": _Call(264, 38, (_Path("move", 1, 0), _Path("replace", 3, 2))),
    "renameat2": _Call(316, 276, (_Path("move", 1, 0), _Path("replace", 3, 2))),
    "unlink": _Call(87, None, (_Path("remove", 0),)),
    "unlinkat": _Call(263, 35, (_Path("remove", 1, 0),), at_flags=2),
    "rmdir": _Call(84, None, (_Path("enter", 0), _Path("remove", 0))),
    "chmod": _Call(90, None, (_Path("change", 0),)),
    "fchmod": _Call(91, 52, (_Path("change", None, 0),)),
    "fchmodat": _Call(268, 53, (_Path("change", 1, 0),)),
    "chown": _Call(92, None, (_Path("change", 0),)),
    "fchown": _Call(93, 55, (_Path("change", None, 0),)),
    "lchown": _Call(94, None, (_Path("remove", 0),)),
    "fchownat": _Call(260, 54, (_Path("change", 1, 0),), at_flags=4),
    "utime": _Call(132, None, (_Path("change", 0),)),
    "utimes": _Call(235, None, (_Path("change", 0),)),
    "futimesat": _Call(261, None, (_Path("change", 1, 0),)),
    "utimensat": _Call(280, 88, (_Path("change", 1, 0),), at_flags=3),
    "setxattr": _Call(188, 5, (_Path("change", 0),)),
    "lsetxattr": _Call(189, 6, (_Path("remove", 0),)),
    "fsetxattr": _Call(190, 7, (_Path("change", None, 0),)),
    "removexattr": _Call(197, 14, (_Path("change", 0),)),
    "lremovexattr": _Call(198, 15, (_Path("remove", 0),)),
    "fremovexattr": _Call(199, 16, (_Path("change", None, 0),)),
}
# These newer calls could write unheard. They are made to look absent, and their callers then use the ones above.
_ABSENT_CALLS = {"io_uring_setup": 425, "openat2": 437, "fchmodat2": 452, "setxattrat": 463, "removexattrat": 466}
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}  # its mark in a filter; the call `seccomp`

# From <linux/filter.h> and <linux/seccomp.h>.
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_OFFSET, _MACHINE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_CONTINUE = 1
_INSTRUCTION = struct.Struct("HBBI")
_NOTICE = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_REMOVEDIR = -100, 0x100, 0x200
_LONGEST_PATH = 4096


def _calls_by_number() -> dict[int, _Call]:
    numbered = {getattr(call, platform.machine(), None): call for call in _CALLS.values()}
    return {number: call for number, call in numbered.items() if number is not None}


def install(launcher: socket.socket) -> None:
    """Runs in the program's process, and sends the launcher the descriptor on which to listen."""
    if platform.system() != "Linux" or platform.machine() not in _MACHINES:
        raise OSError("the numbers of this machine's system calls are not known")
    machine, seccomp = _MACHINES[platform.machine()]
    instructions = [_INSTRUCTION.pack(*instruction) for instruction in _filter(machine)]
    code = ctypes.create_string_buffer(b"".join(instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc.give_up_new_privileges()
    flags = _NEW_LISTENER | _SPEC_ALLOW  # by default, older kernels slow a filtered process to guard against Spectre
    try:
        # From Linux 5.19, a signal does not interrupt a call that the launcher is answering.
        listener = libc.call("syscall", seccomp, _SET_MODE_FILTER, flags | _WAIT_KILLABLE, program)
    except OSError:
        listener = libc.call("syscall", seccomp, _SET_MODE_FILTER, flags, program)
    socket.send_fds(launcher, [b"."], [listener])


def _filter(machine: int) -> Iterator[tuple[int, int, int, int]]:
    """Each instruction is an operation, how many to skip if it holds and if it does not, and a value."""
    yield _LOAD, 0, 0, _MACHINE_OFFSET
    yield _IF_EQUAL, 1, 0, machine
    yield _RETURN, 0, 0, _FAIL | errno.ENOSYS
    yield _LOAD, 0, 0, _NUMBER_OFFSET
    for number in _ABSENT_CALLS.values():
        yield _IF_EQUAL, 0, 1, number
        yield _RETURN, 0, 0, _FAIL | errno.ENOSYS
    for number, call in _calls_by_number().items():
        if call.open_flags is None:
            yield _IF_EQUAL, 0, 1, number
            yield _RETURN, 0, 0, _NOTIFY
        else:
            yield _IF_EQUAL, 0, 4, number
            yield _LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * call.open_flags
            yield _IF_ANY_BIT, 0, 1, os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
            yield _RETURN, 0, 0, _NOTIFY
            yield _RETURN, 0, 0, _ALLOW
    yield _RETURN, 0, 0, _ALLOW


class Listener:
    """The launcher's end."""

    def __init__(self, program: socket.socket, fence: Fence) -> None:
        _, (self._descriptor,), *_ = socket.recv_fds(program, 1, 1)
        self._fence = fence
        self._calls = _calls_by_number()

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        os.close(self._descriptor)

    def answer_one(self) -> None:
        """Raises OSError if the caller has been killed or interrupted meanwhile."""
        notice = ctypes.create_string_buffer(_NOTICE.size)
        libc.call("ioctl", self._descriptor, _RECEIVE, notice)
        identity, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice.raw)
        error = self._answer(thread, self._calls[number], arguments)
        response = _RESPONSE.pack(identity, 0, -error, _CONTINUE if error == GO_ON else 0)
        libc.call("ioctl", self._descriptor, _SEND, response)

    def _answer(self, thread: int, call: _Call, arguments: Sequence[int]) -> int:
        try:
            writes = list(_writes(thread, call, arguments))
        except PermissionError:
            return self._fence.refuse(f"the files of process {thread}", "it runs as another account")
        except OSError:
            return errno.EBADF
        for write in writes:
            if error := self._fence.answer(write):
                return error
        return GO_ON


def _writes(thread: int, call: _Call, arguments: Sequence[int]) -> Iterator[Write]:
    at_flags = 0 if call.at_flags is None else arguments[call.at_flags]
    for path in call.paths:
        kind = path.kind if call.open_flags is None else kind_of_opening(arguments[call.open_flags])
        text = _read_path(thread, path, arguments)
        if kind is None or text is None:
            continue
        if at_flags & _AT_REMOVEDIR:
            yield Write("enter", text)
        yield Write("remove" if at_flags & _AT_SYMLINK_NOFOLLOW else kind, text)


def _read_path(thread: int, path: _Path, arguments: Sequence[int]) -> str | None:
    """None if the call names no file: a pipe, a file that has been deleted, or an empty name."""
    contents = b"" if path.name is None else _read_memory(thread, arguments[path.name])
    if path.is_address:
        family = int.from_bytes(contents[:2], sys.byteorder)
        contents = contents[2 : ctypes.c_int(arguments[2]).value] if family == socket.AF_UNIX else b""
    name = os.fsdecode(contents.partition(b"\0")[0])
    if os.path.isabs(name):
        return name
    descriptor = _AT_FDCWD if path.folder is None else ctypes.c_int(arguments[path.folder]).value
    if descriptor == _AT_FDCWD:
        return os.path.join(os.readlink(f"/proc/{thread}/cwd"), name) if name else None
    opened = os.readlink(f"/proc/{thread}/fd/{descriptor}")
    if name:
        return os.path.join(opened, name)
    return opened if os.path.isabs(opened) and not opened.endswith(" (deleted)") else None


def _read_memory(thread: int, address: int) -> bytes:
    if not address:
        return b""
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), _LONGEST_PATH, address)
