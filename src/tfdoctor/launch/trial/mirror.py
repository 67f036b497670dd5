"""A mirror of the machine's folders, made of links, in which the program runs under other paths.

The mirror's root stands for `/`. At first each entry in it is *borrowed*: a link to the real file or folder. To *open*
a folder is to put a real one in place of its link, whose entries are borrowed in turn. Before each write, the folders
on its way are opened, and a borrowed file is replaced by a copy. So the write lands in the mirror, and only what the
program changes is ever copied. The user's own links are made anew, and lead to the mirror's side of their target.

Within Python the links are hidden (`observe/commands/trial/borrowed.py`). Other programs see them, so the project's
folders are opened beforehand, as far as that is quick.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence

from ...recording import runs
from ...recording.trials import BORROWED
from . import libc, paths
from .place import LARGEST_COPY, NotDiverted, Place, Write, not_in_allowed_folder

# What is done beforehand takes about half a second at these limits.
MOST_OPENED_ENTRIES = 10_000
MOST_COPIED_FILES = 1000
MOST_COPIED_BYTES = 2**26
SMALL_FILE = 2**20  # bytes; logs, settings and tables of results, and not data or weights

OUTPUT_FOLDER = runs.DEFAULT_OUTPUT.name
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_NOT_MOVED = (*paths.KERNEL_FOLDERS, "/dev", "/run")  # these hold devices, and sockets whose paths must stay short


class Mirror(Place):
    def __init__(
        self, folder: str, project: str, passed: Sequence[str], temporary_link: str, copies_small_files: bool
    ) -> None:
        """`passed` are the paths at which writes stay real. `temporary_link` is a short path that is not yet taken.

        Copy small files where other programs' writes are not heard of, and so cannot be prepared for.
        """
        self.root = folder
        self._project = project
        self._passed = [*paths.KERNEL_FOLDERS, *passed]
        self._temporary_link = temporary_link
        self._placed: dict[str, tuple[int, int, int] | None] = {}  # borrowed files, and copies with their state
        self._copies_left = MOST_COPIED_FILES if copies_small_files else 0
        self._bytes_left = MOST_COPIED_BYTES

        os.mkdir(folder)
        self._fill(folder, "/", folder)
        temporary = os.path.realpath(tempfile.gettempdir())
        self._open_lineage(temporary)
        os.symlink(self.root + temporary, temporary_link)
        if self._open_lineage(project):
            self._open_below(self.root + project, MOST_OPENED_ENTRIES)

    def command(self, words: Sequence[str]) -> list[str]:
        """An absolute path among the arguments leads into the mirror too. The interpreter stays where it is."""
        moved = [words[0]]
        for word in words[1:]:
            if word.endswith(".py") and os.path.isfile(word):  # it may lie outside the project
                self.divert(Write("change", self.root + os.path.realpath(word)))
                self._note_copy(self.root + os.path.realpath(word))
            name, equals, value = word.partition("=")
            moved.append(name + equals + self._moved(value) if equals and "/" not in name else self._moved(word))
        return moved

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        moved = dict(variables)
        for name, value in variables.items():
            if name == "PYTHONPATH":
                moved[name] = os.pathsep.join(map(self._moved_if_in_project, value.split(os.pathsep)))
            elif self._may_be_output(name, value):
                moved[name] = self._moved(value)
        return {**moved, "PWD": self.root + self._project, "TMPDIR": self._temporary_link}

    def _may_be_output(self, name: str, value: str) -> bool:
        """Such as HOME or LOG_FILE, and not a list of folders to search, a program or a socket."""
        if name.startswith("TFDOCTOR_") or name == "PATH" or os.pathsep in value:
            return False
        is_plain_file = os.path.isfile(value) and not os.access(value, os.X_OK)
        return is_plain_file or os.path.isdir(value) or not os.path.lexists(value)

    def _moved_if_in_project(self, path: str) -> str:
        is_source = paths.is_within(path, [self._project]) and not os.path.islink(self.root + path)
        return self._moved(path) if is_source and "/." not in path.removeprefix(self._project) else path

    def _moved(self, text: str) -> str:
        """Text such as `/gpu:0` only looks like a path, and stays."""
        top = paths.lineage(os.path.normpath(text))[:1] if text.startswith("/") else []
        if not top or not os.path.isdir(top[0]) or paths.is_within(text, (*_NOT_MOVED, *self._passed)):
            return text
        is_hidden = os.path.lexists(text) and not os.path.lexists(self.root + text)  # by a folder that cannot be listed
        return text if is_hidden else self.root + text

    def enter(self, launcher: socket.socket) -> None:
        os.chdir(self.root + self._project)

    def reach(self, write: Write) -> str:
        return write.path

    def divert(self, write: Write) -> str | None:
        def read_link(path: str, is_last: bool) -> str | None:
            original = self._borrowed(path)
            if original is None or paths.is_within(original, self._passed):
                return paths.link_target(path)
            if os.path.isdir(original):
                self._open(path, original)
            elif is_last and os.path.isfile(original):
                self._copy_for(write, path, original)
            elif os.path.lexists(original):
                return original
            else:  # another job has deleted it
                os.unlink(path)
            return None

        path = paths.resolve(write.path, write.follows_link, read_link)
        if write.changes_name and (original := self._borrowed(path)) and original in self._passed:
            raise not_in_allowed_folder(original)
        return None if paths.is_within(path, [self.root]) else path

    def changes(self) -> Iterator[tuple[str, str | None]]:
        paths.unlock_tree(self.root)
        missing = set(self._placed)
        for folder, subfolders, files in os.walk(self.root):
            for name in (*subfolders, *files):
                path = os.path.join(folder, name)
                missing.discard(path)
                if self._is_written(path):
                    yield path.removeprefix(self.root), path
        for path in missing:
            yield path.removeprefix(self.root), None

    def _is_written(self, path: str) -> bool:
        status = os.lstat(path)
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return False
        if original := self._borrowed(path):
            return self.root + original != path
        return self._placed.get(path) != _state(status)

    def remove(self) -> None:
        paths.remove_tree(self.root)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._temporary_link)

    def _borrowed(self, path: str) -> str | None:
        """The real path, if this is a borrowed entry."""
        target = paths.link_target(path) or ""
        is_ours = target.startswith(BORROWED + "/") and paths.is_within(path, [self.root])
        return target.removeprefix(BORROWED) if is_ours else None

    def _open_lineage(self, folder: str) -> bool:
        """False if writes to the folder stay real, so that it stays borrowed."""
        for real in paths.lineage(folder):
            path = self.root + real
            if not os.path.lexists(path):  # its parent cannot be listed
                os.symlink(BORROWED + real, path)
            if paths.is_within(real, self._passed):
                return False
            if self._borrowed(path):
                self._open(path, real)
        return True

    def _open(self, path: str, original: str) -> None:
        """Folders keep their times, by which a program may choose the latest run to resume."""
        filled = tempfile.mkdtemp(dir=os.path.dirname(self.root))
        try:
            self._fill(filled, original, path)
            os.chmod(filled, stat.S_IMODE(os.stat(original).st_mode) | stat.S_IRWXU)
            _set_times(filled, os.stat(original))
            with _keeping_times(os.path.dirname(path)):
                _put_in_place_of_link(filled, path)
        except OSError:
            paths.remove_tree(filled)
            raise

    def _fill(self, folder: str, original: str, final_path: str) -> None:
        with contextlib.suppress(PermissionError), os.scandir(original) as entries:
            for entry in entries:
                # The mirror itself lies in there, and a program that copies its own folder would copy it too.
                if entry.name == OUTPUT_FOLDER or entry.path == os.path.dirname(self.root):
                    continue
                link = os.path.join(folder, entry.name)
                state = None
                if entry.is_symlink():
                    target = paths.link_target(entry.path) or entry.path
                    os.symlink(self.root + target if os.path.isabs(target) else target, link)
                    state = _state(os.lstat(link))
                else:
                    os.symlink(BORROWED + entry.path, link)
                self._placed[os.path.join(final_path, entry.name)] = state

    def _open_below(self, folder: str, most_entries: int) -> int:
        """Opens the subfolders that fit within `most_entries`, each as a whole. Returns how many entries are left."""
        with os.scandir(folder.removeprefix(self.root) or "/") as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            path = os.path.join(folder, entry.name)
            is_folder = entry.is_dir(follow_symlinks=False)
            is_wanted = _is_worth_opening(entry.path, most_entries) if is_folder else self._is_worth_copying(entry)
            if not is_wanted or not self._borrowed(path) or paths.is_within(entry.path, self._passed):
                continue
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if is_folder:
                    self._open(path, entry.path)
                    most_entries = self._open_below(path, most_entries - len(os.listdir(path)))
                else:
                    self._copy(path, entry.path, with_contents=True)
                    self._note_copy(path)
        return most_entries

    def _is_worth_copying(self, entry: os.DirEntry[str]) -> bool:
        """Source always is, because Python imports from the folder that a script really lies in."""
        if entry.name.endswith(".py"):
            return entry.is_file()
        if self._copies_left <= 0 or self._bytes_left <= 0 or not entry.is_file() or entry.stat().st_size > SMALL_FILE:
            return False
        self._copies_left -= 1
        self._bytes_left -= entry.stat().st_size
        return True

    def _note_copy(self, path: str) -> None:
        self._placed[path] = _state(os.lstat(path))

    def _copy_for(self, write: Write, path: str, original: str) -> None:
        if write.needs_contents and os.path.getsize(original) > LARGEST_COPY:
            raise NotDiverted(original, "it is too large to copy")
        if write.kind != "enter":
            self._copy(path, original, write.needs_contents)

    def _copy(self, path: str, original: str, with_contents: bool) -> None:
        copy = self.root + ".copy"
        try:
            if with_contents:
                shutil.copyfile(original, copy)
            else:
                open(copy, "wb").close()
            shutil.copystat(original, copy)
            with _keeping_times(os.path.dirname(path)):
                os.replace(copy, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(copy)


def _put_in_place_of_link(folder: str, link: str) -> None:
    """In one step where the system can, since the program's other threads may be reading through the link."""
    try:
        libc.call("renameat2", _AT_FDCWD, folder, _AT_FDCWD, link, _RENAME_EXCHANGE)
    except OSError:
        os.unlink(link)
        os.rename(folder, link)
    else:
        os.unlink(folder)


def _set_times(folder: str, status: os.stat_result) -> None:
    os.utime(folder, ns=(status.st_atime_ns, status.st_mtime_ns))


@contextlib.contextmanager
def _keeping_times(folder: str) -> Iterator[None]:
    status = os.stat(folder)
    yield
    _set_times(folder, status)


def _state(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _is_worth_opening(folder: str, most_entries: int) -> bool:
    if _is_tooling(folder):
        return False
    return _fits(folder, most_entries) or _holds_source(folder)


def _is_tooling(folder: str) -> bool:
    """A repository's history, an environment or a cache: large, and nothing that a program walks."""
    name = os.path.basename(folder)
    return name.startswith(".") or name == "__pycache__" or os.path.exists(os.path.join(folder, "pyvenv.cfg"))


def _holds_source(folder: str) -> bool:
    return any(name.endswith(".py") for name in _names(folder))


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _fits(folder: str, most_entries: int) -> bool:
    """It stops counting as soon as it knows, since a folder of data may hold millions."""
    waiting = [folder]
    count = 0
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                count += 1
                if count > most_entries:
                    return False
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
    return True
