"""Paths as the kernel reads them."""

from __future__ import annotations

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterable

MOST_LINKS = 40  # in one path; it is Linux's own limit
# What lies here is no file of anyone's, and links in /proc mean something else to each process that reads them.
KERNEL_FOLDERS = ("/proc", "/sys")
SHARED_MEMORY = "/dev/shm"


def is_within(path: str, folders: Iterable[str]) -> bool:
    """Whether `path` is one of these, or lies below one."""
    return any(path == folder or path.startswith(os.path.join(folder, "")) for folder in folders)


def lineage(path: str) -> list[str]:
    """From the folder below the root down to `path` itself."""
    found = []
    while path != os.path.dirname(path):
        found.append(path)
        path = os.path.dirname(path)
    return found[::-1]


def link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def resolve(path: str, follows_last: bool, read_link: Callable[[str, bool], str | None]) -> str:
    """`os.path.realpath`, but `read_link(path, is_last)` says which parts are links, and where they lead."""
    resolved = "/"
    remaining = _parts(path)
    links = 0
    while remaining:
        part = remaining.pop(0)
        if part == "..":
            resolved = os.path.dirname(resolved)
            continue
        step = os.path.join(resolved, part)
        is_followed = (remaining or follows_last) and not is_within(step, KERNEL_FOLDERS)
        target = read_link(step, not remaining) if is_followed else None
        if target is None:
            resolved = step
            continue
        links += 1
        if links > MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        if os.path.isabs(target):
            resolved = "/"
        remaining = _parts(target) + remaining
    return resolved


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]


def unlock_tree(folder: str) -> None:
    """Lets the owner list and change every folder in a tree of tfdoctor's own. It follows no link."""
    for parent, subfolders, _ in os.walk(folder):
        for name in subfolders:
            path = os.path.join(parent, name)
            mode = os.lstat(path).st_mode
            if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
                os.chmod(path, mode | stat.S_IRWXU)


def remove_tree(folder: str) -> None:
    """For a tree of tfdoctor's own."""
    unlock_tree(folder)
    shutil.rmtree(folder, ignore_errors=True)
