"""The calls of Linux's C library that Python does not wrap."""

from __future__ import annotations

import ctypes
import functools
import os

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38


def call(name: str, *arguments: object) -> int:
    """Raises OSError if the function fails, or if this system does not have it."""
    function = getattr(_library(), name, None)
    if function is None:
        raise OSError(f"this system has no {name}")
    result: int = function(*map(_to_c, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _to_c(argument: object) -> object:
    if isinstance(argument, str):
        return os.fsencode(argument)
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return argument


def give_up_new_privileges() -> None:
    """The kernel lets an ordinary user restrict a process only after this. `sudo` then no longer works in it."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def signal_when_parent_dies(number: int) -> None:
    call("prctl", _PR_SET_PDEATHSIG, number, 0, 0, 0)


def adopt_orphans() -> None:
    """A descendant whose parent has ended becomes this process's child, and so can still be read and ended."""
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
