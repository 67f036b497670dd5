"""Makes the mirror's own links look to Python like the files and folders that they stand for.

Otherwise `os.walk` and `rglob` would skip a folder of data, `resolve` would lead out of the mirror, and `tarfile` would
pack links. All of those learn of a link from `os.lstat` or `os.scandir`.
"""

from __future__ import annotations

import os
import stat

from ....recording.trials import BORROWED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_lstat, _scandir = os.lstat, os.scandir


def hide_links() -> None:
    for name, replacement in (("lstat", _lstat_through), ("scandir", _scandir_through)):
        original, builtin = getattr(os, name), _Builtin(name, replacement)
        for abilities in (os.supports_fd, os.supports_dir_fd):
            if original in abilities:
                abilities.add(builtin)
        setattr(os, name, builtin)


class _Builtin:
    """Like the function that it stands for, it does not become a method of a class that keeps it, as pathlib's do."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.__name__ = name
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def _is_borrowed(link: Any) -> bool:
    try:
        return os.fsdecode(os.readlink(link)).startswith(BORROWED + "/")
    except OSError:  # the launcher has just replaced it
        return True


def _lstat_through(path: Any, *, dir_fd: int | None = None) -> os.stat_result:
    status = _lstat(path, dir_fd=dir_fd)
    return os.stat(path) if stat.S_ISLNK(status.st_mode) and dir_fd is None and _is_borrowed(path) else status


def _scandir_through(path: Any = None) -> Any:
    # `rmtree` lists by descriptor. It must go on seeing a link, which it then removes whole.
    return _scandir(path) if isinstance(path, int) else _Entries(_scandir(path))


class _Entries:
    def __init__(self, entries: Any) -> None:
        self._entries = entries
        self.close = entries.close

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> Any:
        entry = next(self._entries)
        return _BorrowedEntry(entry) if entry.is_symlink() and _is_borrowed(entry.path) else entry

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()


class _BorrowedEntry:
    def __init__(self, entry: os.DirEntry[Any]) -> None:
        self._entry = entry

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> Any:
        return self._entry.path

    def is_symlink(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_dir()

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_file()

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._entry.stat()
