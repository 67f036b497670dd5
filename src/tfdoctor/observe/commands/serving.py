"""Runs patched source in place of the user's files, which stay as they are.

The bootstrap loads this before the program starts. The folder has `N.path` and `N.source` for each file, and gains
`N.loaded` once Python has asked for that one.
"""

from __future__ import annotations

import io
import linecache
import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source

from .trial.asking import ROOT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any


def serve(folder: str) -> None:
    server = _Server(folder)
    server.serve_modules()
    server.serve_paths()
    server.serve_lines()
    if sys.argv and server.has(sys.argv[0]):
        server.serve_script()


class _Server:
    def __init__(self, folder: str) -> None:
        stems = (os.path.join(folder, name[: -len(".path")]) for name in os.listdir(folder) if name.endswith(".path"))
        self._stems = {os.fsdecode(_read(stem + ".path")): stem for stem in stems}

    def has(self, path: str) -> bool:
        return _real_path(path) in self._stems

    def source(self, path: str) -> bytes:
        stem = self._stems[_real_path(path)]
        content = _read(stem + ".source")
        open(stem + ".loaded", "wb").close()
        self.cache_lines(path)
        return content

    def cache_lines(self, path: str) -> list[str]:
        content = _read(self._stems[_real_path(path)] + ".source")
        lines = io.StringIO(decode_source(content)).readlines()
        linecache.cache[path] = (len(content), None, lines, path)  # an entry with no time never counts as stale
        return lines

    def serve_lines(self) -> None:
        """Autograph compiles a function from its text, and first has it read again (`_fix_linecache_record`)."""
        original = linecache.updatecache

        def updatecache(filename: str, module_globals: dict[str, Any] | None = None) -> list[str]:
            return self.cache_lines(filename) if self.has(filename) else original(filename, module_globals)

        setattr(linecache, "updatecache", updatecache)  # noqa: B010

    def code(self, path: str) -> CodeType:
        return compile(self.source(path), path, "exec", dont_inherit=True)

    def serve_modules(self) -> None:
        """Above the bytecode cache, which must neither answer for the patch nor keep it."""
        original = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
            return self.code(loader.path) if self.has(loader.path) else original(loader, fullname)

        setattr(SourceFileLoader, "get_code", get_code)  # noqa: B010

    def serve_paths(self) -> None:
        """For `runpy.run_path`, with which multiprocessing's workers load the main script."""
        original = io.open_code
        setattr(io, "open_code", lambda path: io.BytesIO(self.source(path)) if self.has(path) else original(path))  # noqa: B010

    def serve_script(self) -> None:
        """Python reads a script with no hook. So take over when its first line is about to run."""

        def take_over(frame: FrameType, event: str, _argument: Any) -> None:
            if event == "call" and frame.f_back is None and self.has(frame.f_code.co_filename):
                sys.setprofile(None)
                sys.call_tracing(exec, (self.code(frame.f_code.co_filename), frame.f_globals))
                raise SystemExit

        sys.setprofile(take_over)


def _real_path(path: str) -> str:
    return os.path.realpath(path).removeprefix(ROOT)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
