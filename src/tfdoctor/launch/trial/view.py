"""A copy-on-write view of the machine's folders, in which every path stays as it is.

The program gets a mount namespace of its own. In it, an overlay lies on each folder, and the kernel puts whatever is
written there into an upper folder of ours. An ordinary user needs a user namespace for that, which Docker and Ubuntu
24.04 deny. The kernel takes no overlay on a folder with mounts below it, so there the subfolders get one each.
"""

from __future__ import annotations

import contextlib
import os
import socket
import stat
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from . import libc, paths
from .place import LARGEST_COPY, NotDiverted, Place, Write, not_in_allowed_folder

_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
# Devices and sockets do not work through an overlay, and a GPU's driver cannot pin shared memory that lies on a disk.
_LEFT_REAL = (*paths.KERNEL_FOLDERS, "/dev", "/run")
_LONGEST_NEWS = 2**16  # bytes, one for each overlay


class View(Place):
    def __init__(self, folder: str, project: str, passed: Sequence[str]) -> None:
        """`passed` are the paths at which writes stay real."""
        self._folder = folder
        self._upper = os.path.join(folder, "upper")
        self._project = project
        self._passed = [path for path in passed if os.path.exists(path)]
        self._needed = _needed_folders(project)
        self._covered = list(_coverable("/", _Mounts(self._needed)))
        self._sockets = [path for path in _sockets_in_use() if paths.is_within(path, self._covered)]
        self._root_descriptor: int | None = None
        self._is_privileged = False
        for path in self._covered:
            os.makedirs(self._work_folder(path))
            with contextlib.suppress(FileNotFoundError):  # another program has just removed it
                self._make_upper(path)
        # In a user namespace the kernel cannot copy another account's folder, such as one above the project.
        for path in self._needed:
            self._make_upper(path)

    def _work_folder(self, path: str) -> str:
        return os.path.join(self._folder, "work") + path

    def _make_upper(self, path: str) -> None:
        for folder in paths.lineage(path):
            if not os.path.isdir(self._upper + folder):
                os.makedirs(self._upper + folder)
                os.chmod(self._upper + folder, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IRWXU)

    def enter(self, launcher: socket.socket) -> None:
        is_privileged = _leave_namespace()
        # All are opened first, since each mount hides some of them. By descriptor, no name needs escaping either.
        layers = {}
        for path in self._covered:
            with contextlib.suppress(FileNotFoundError):  # another program has just removed it
                layers[path] = (_pin(path), _pin(self._upper + path), _pin(self._work_folder(path)))
        originals = {path: _pin(path) for path in self._passed}
        sockets = {}
        for path in self._sockets:
            with contextlib.suppress(OSError):  # its server has just ended
                sockets[path] = _pin(path)

        mounted = []
        for path, (lower, upper, work) in layers.items():
            # Without `volatile`, the end of each overlay would flush the whole disk.
            options = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile"
            with contextlib.suppress(OSError):  # writes to that folder are then refused
                libc.call("mount", "overlay", path, "overlay", 0, options)
                mounted.append(path)
        if not all(paths.is_within(path, mounted) for path in self._needed):
            raise OSError("a folder that every program writes cannot be overlaid")
        for path, original in originals.items():
            libc.call("mount", original, path, None, _MS_BIND | _MS_REC, None)
        for path, original in sockets.items():
            with contextlib.suppress(OSError):
                libc.call("mount", original, path, None, _MS_BIND, None)
        # A program that copies its own folder, to keep the code of an experiment, would find that copy in here again.
        libc.call("mount", "tmpfs", self._folder, "tmpfs", 0, "size=4k")

        os.chdir(self._project)
        news = bytes([is_privileged, *(path in mounted for path in self._covered)])
        socket.send_fds(launcher, [news], [os.open("/", os.O_PATH)])

    def entered(self, program: socket.socket) -> None:
        news, (self._root_descriptor,), *_ = socket.recv_fds(program, _LONGEST_NEWS, 1)
        self._is_privileged = bool(news[0])
        self._covered = [path for path, is_mounted in zip(self._covered, news[1:], strict=True) if is_mounted]

    def _inside(self, path: str) -> str:
        """For a path with no link in it, since the launcher would follow an absolute one out of the view."""
        return f"/proc/self/fd/{self._root_descriptor}{path}"

    def _resolve(self, write: Write) -> str:
        return paths.resolve(write.path, write.follows_link, lambda path, _: paths.link_target(self._inside(path)))

    def reach(self, write: Write) -> str:
        return self._inside(self._resolve(write))

    def divert(self, write: Write) -> str | None:
        path = self._resolve(write)
        if write.changes_name and path in self._passed:
            raise not_in_allowed_folder(path)
        if paths.is_within(path, self._passed) or not paths.is_within(path, self._covered):
            return path
        if write.kind == "enter":
            return None
        if not self._is_privileged:
            self._require_own(
                path if write.kind in ("overwrite", "append", "change", "move") else os.path.dirname(path)
            )
        if write.kind == "move" and os.path.isdir(self._inside(path)) and not os.path.islink(self._inside(path)):
            self._make_movable(path)
        elif write.needs_contents and self._bytes_to_copy(path) > LARGEST_COPY:
            raise NotDiverted(path, "it is too large to copy")
        return None

    def _require_own(self, path: str) -> None:
        for part in paths.lineage(path):
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(self._inside(part))
                is_own = (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
                if not is_own and not os.path.lexists(self._upper + part):
                    raise NotDiverted(path, f"{part} belongs to another account or group")

    def _bytes_to_copy(self, path: str) -> int:
        if os.path.lexists(self._upper + path) or not os.path.lexists(self._inside(path)):
            return 0
        return os.lstat(self._inside(path)).st_size

    def _make_movable(self, folder: str) -> None:
        """An overlay renames no folder that also exists below it. So, in the view, a new one takes over its files."""
        if not os.path.isdir(folder):
            return
        if any(paths.is_within(path, [folder]) for path in (*self._passed, *self._covered)):
            raise NotDiverted(folder, "it cannot be renamed in a trial")
        inside = self._inside(folder)
        if _size_of_tree(inside) > LARGEST_COPY:
            raise NotDiverted(folder, "it is too large to copy")
        new = tempfile.mkdtemp(dir=os.path.dirname(inside))
        _move_contents(inside, new)
        os.rename(new, inside)

    def changes(self) -> Iterator[tuple[str, str | None]]:
        self._release()
        paths.unlock_tree(self._upper)
        for folder, subfolders, files in os.walk(self._upper):
            for name in (*subfolders, *files):
                path = os.path.join(folder, name)
                mode = os.lstat(path).st_mode
                if stat.S_ISCHR(mode):  # an overlay's mark for what was deleted
                    yield path.removeprefix(self._upper), None
                elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                    yield path.removeprefix(self._upper), path

    def remove(self) -> None:
        self._release()
        paths.remove_tree(self._folder)

    def _release(self) -> None:
        if self._root_descriptor is not None:
            os.close(self._root_descriptor)
            self._root_descriptor = None


class _Mounts:
    def __init__(self, needed: Sequence[str]) -> None:
        mounts = psutil.disk_partitions(all=True)
        self.points = {mount.mountpoint for mount in mounts}
        # Even a look at a network disk can hang. So only local disks are taken, and those that the program needs.
        local = {mount.mountpoint for mount in psutil.disk_partitions() if "rw" in mount.opts.split(",")}
        self.skipped = set(_LEFT_REAL)
        for point in self.points - local:
            if not any(paths.is_within(path, [point]) for path in needed):
                self.skipped.add(point)


def _coverable(folder: str, mounts: _Mounts) -> Iterator[str]:
    if folder in mounts.skipped:
        return
    if not any(paths.is_within(point, [folder]) for point in mounts.points - {folder}):
        yield folder
        return
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _coverable(entry.path, mounts)


def _needed_folders(project: str) -> list[str]:
    """Nearly every program writes to these."""
    folders = (project, os.path.expanduser("~"), tempfile.gettempdir())
    return [os.path.realpath(folder) for folder in folders if folder == project or os.access(folder, os.W_OK)]


def _sockets_in_use() -> set[str]:
    """A server's socket, such as a database's in /tmp, cannot be reached through an overlay."""
    found = set()
    with open("/proc/net/unix", "rb") as table:
        for line in table:
            _, slash, rest = line.rstrip(b"\n").partition(b" /")
            if slash and os.path.exists(path := os.fsdecode(b"/" + rest)) and Path(path).is_socket():
                found.add(os.path.realpath(path))
    return found


def _leave_namespace() -> bool:
    """Returns whether the process could do so by its own privilege."""
    user, group = os.geteuid(), os.getegid()
    try:
        libc.call("unshare", _CLONE_NEWNS)
        is_privileged = True
    except PermissionError:
        libc.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        is_privileged = False
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as setting:
                setting.write(text)
    # Without this, the mounts that follow would show in the machine's own namespace too.
    libc.call("mount", None, "/", None, _MS_SLAVE | _MS_REC, None)
    return is_privileged


def _pin(path: str) -> str:
    """A name for `path` that no later mount hides. It lasts until the program starts."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _move_contents(old: str, new: str) -> None:
    """It removes `old`. The files are moved and not copied, since the program may have one open."""
    status = os.stat(old)
    for name in os.listdir(old):
        source, target = os.path.join(old, name), os.path.join(new, name)
        if stat.S_ISDIR(os.lstat(source).st_mode):
            os.mkdir(target)
            _move_contents(source, target)
        else:
            os.rename(source, target)
    os.rmdir(old)
    os.chmod(new, stat.S_IMODE(status.st_mode))
    os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))


def _size_of_tree(folder: str) -> int:
    size = 0
    for parent, _, files in os.walk(folder):
        size += sum(os.lstat(os.path.join(parent, name)).st_size for name in files)
    return size
