"""Tells the launcher of Python's own writes, from before the program starts."""

from __future__ import annotations

import os
import sys

from ....recording.trials import WriteKind, kind_of_opening
from ...core.imports import when_imported
from . import borrowed
from .asking import MUST_ASK, ROOT, ask_about_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

# For each audit event: the kind of each write, the argument with its path, and the one with the folder's descriptor.
_EVENTS: dict[str, tuple[tuple[WriteKind, int, int | None], ...]] = {
    "os.chdir": (("enter", 0, None),),
    "os.chmod": (("change", 0, 2),),
    "os.chown": (("change", 0, 3),),
    "os.link": (("change", 0, 2), ("make", 1, 3)),
    "os.mkdir": (("make", 0, 2),),
    "os.remove": (("remove", 0, 1),),
    "os.removexattr": (("change", 0, None),),
    "os.rename": (("move", 0, 2), ("replace", 1, 3)),
    "os.rmdir": (("enter", 0, 1), ("remove", 0, 1)),
    "os.setxattr": (("change", 0, None),),
    "os.symlink": (("make", 1, 2),),
    "os.truncate": (("change", 0, None),),
    "os.utime": (("change", 0, 3),),
}
_NO_DESCRIPTOR = (None, -1)


def listen() -> None:
    if ROOT:
        borrowed.hide_links()
        when_imported("shutil", lambda shutil: _call_before(shutil, "rmtree", _on_rmtree))
        when_imported("_sqlite3", lambda sqlite: _call_before(sqlite, "connect", _on_database))
    if MUST_ASK:
        sys.addaudithook(_on_event)
        when_imported("h5py", _listen_to_h5py)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        if kind := kind_of_opening(arguments[2]):
            ask_about_file(kind, arguments[0])
    elif event == "sqlite3.connect":
        _on_database(arguments[0])
    elif event in _EVENTS:
        for kind, path, folder in _EVENTS[event]:
            if folder is None or arguments[folder] in _NO_DESCRIPTOR:
                ask_about_file(kind, arguments[path])
            elif os.path.islink(link := f"/proc/self/fd/{arguments[folder]}"):
                ask_about_file(kind, os.path.join(os.readlink(link), os.fsdecode(arguments[path])))


def _on_database(database: Any = "", *_args: Any, **_kwargs: Any) -> None:
    """SQLite reads links itself, and would follow one out of the mirror."""
    path, _, options = os.fsdecode(database).removeprefix("file:").partition("?")
    if path != ":memory:" and "mode=ro" not in options and "mode=memory" not in options:
        ask_about_file("append", path)


def _on_rmtree(path: object = None, *_args: Any, **_kwargs: Any) -> None:
    """It works through a descriptor of the folder, which must therefore be the mirror's own and no link."""
    ask_about_file("enter", path)
    ask_about_file("remove", path)


def _listen_to_h5py(h5py: ModuleType) -> None:
    def on_open(_file: object, name: object = None, mode: str = "r", *_args: Any, **_kwargs: Any) -> None:
        if mode != "r":
            ask_about_file("overwrite" if mode == "w" else "append", name)

    if hasattr(h5py, "File"):
        _call_before(h5py.File, "__init__", on_open)


def _call_before(owner: Any, name: str, listener: Callable[..., None]) -> None:
    import functools  # late, since a file of the user's may have this name

    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        listener(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)
