"""`[tool.tfdoctor]` in pyproject.toml."""

from __future__ import annotations

import codecs
import dataclasses
import difflib
import fnmatch
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

from ..errors import TfdoctorError
from ..findings import SEVERITIES
from ..rules import covers, unknown_rule
from ..wording import size

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FAIL_LEVELS = (*SEVERITIES, "never")
_LIST_KEYS = ("select", "extend-select", "ignore", "exclude", "user-packages")
_KEYS = (*_LIST_KEYS, "fail-on", "strict")

LARGEST_FILE = 1_000_000  # bytes; ten times that of the largest projects
MOST_KEY_PARTS = 100  # tomllib takes time and memory by the square of a dotted key's length
_STRING_OR_COMMENT = re.compile(r"""".*?"|'.*?'|#.*""")


@dataclasses.dataclass(frozen=True)
class Config:
    select: tuple[str, ...] = ()  # none means all
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    user_packages: tuple[str, ...] = ()
    fail_on: str | None = None
    strict: bool = False  # anything that was not observed fails
    extend_select: tuple[str, ...] = ()
    root: str = ""  # the folder that `exclude` is relative to
    always_shown: tuple[str, ...] = ()  # rules that nothing turns off; a command sets this, and no user can

    def __post_init__(self) -> None:
        for name in (*self.select, *self.extend_select, *self.ignore):
            if not covers(name):
                raise TfdoctorError(unknown_rule(name))
        for name in self.user_packages:
            if not all(part.isidentifier() for part in name.split(".")):
                raise TfdoctorError(f"user-packages takes names as they are imported, and {name!r} is not one")
        if self.fail_on not in (None, *FAIL_LEVELS):
            raise TfdoctorError(f"fail-on is {self.fail_on!r}, and must be one of {', '.join(FAIL_LEVELS)}")
        if not isinstance(self.strict, bool):
            raise TfdoctorError(f"strict is {self.strict!r}, and must be true or false, without quotes")

    def wants(self, rule: str) -> bool:
        is_selected = not self.select or self.names(rule)
        return is_selected and not any(rule in covers(name) for name in self.ignore)

    def names(self, rule: str) -> bool:
        return any(rule in covers(name) for name in (*self.select, *self.extend_select))

    def excludes(self, file: str) -> bool:
        """As in .gitignore: a pattern with a slash starts at the root, and one without matches any file or folder."""
        if not self.exclude:
            return False
        path = PurePath(os.path.abspath(file))
        if path.is_relative_to(self.root):
            path = path.relative_to(self.root)
        for pattern in (pattern.replace("\\", "/").rstrip("/") for pattern in self.exclude):
            texts = [each.as_posix() for each in (path, *path.parents)] if "/" in pattern else path.parts
            forms = {pattern, pattern.removeprefix("./").removeprefix("**/"), pattern.lstrip("/")}
            if any(fnmatch.fnmatchcase(text, form) for text in texts for form in forms):
                return True
        return False

    def overridden(self, **flags: Any) -> Config:
        """A flag that was given replaces the file's value."""
        return dataclasses.replace(self, **{name: value for name, value in flags.items() if value})


def split_names(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(name.strip() for value in values for name in value.split(",") if name.strip())


def load(start: Path | None = None) -> Config:
    """From the nearest pyproject.toml that has a `[tool.tfdoctor]` table, at or above `start`."""
    folder = (start or Path()).resolve()
    for path in (each / "pyproject.toml" for each in (folder, *folder.parents)):
        if os.path.isfile(path) and (table := _table(path)) is not None:
            try:
                return _from_table(table, path.parent)
            except TfdoctorError as error:
                raise TfdoctorError(f"{path}: [tool.tfdoctor]: {error}") from None
    return Config(root=str(folder))


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise TfdoctorError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > LARGEST_FILE:
        raise TfdoctorError(f"cannot read {path}: it is larger than {size(LARGEST_FILE)}")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell's `>` writes
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _table(path: Path) -> Any:
    text = _read(path)
    if "tfdoctor" not in text:
        return None  # somebody else's broken file is no reason to refuse to run
    for number, line in enumerate(_STRING_OR_COMMENT.sub("", text).split("\n"), start=1):
        if any(item.count(".") >= MOST_KEY_PARTS for item in line.split(",")):
            raise TfdoctorError(f"cannot read {path}: a key on line {number:,} has more than {MOST_KEY_PARTS} parts")
    try:
        tools = tomllib.loads(text).get("tool")
    except (ValueError, RecursionError) as error:
        raise TfdoctorError(f"{path} is not valid TOML: {error}") from None
    return tools.get("tfdoctor") if isinstance(tools, dict) else None


def _from_table(table: Any, root: Path) -> Config:
    if not isinstance(table, dict):
        raise TfdoctorError("it must be a table")
    fields: dict[str, Any] = {}
    for key, value in table.items():
        if key not in _KEYS:
            nearest = difflib.get_close_matches(key.lower(), _KEYS, n=1, cutoff=0.5)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"The keys are {', '.join(_KEYS)}."
            raise TfdoctorError(f"there is no key {key!r}. {hint}")
        if key in _LIST_KEYS:
            if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
                raise TfdoctorError(f'{key} must be a list of strings, as in {key} = ["..."]')
            value = tuple(value)
        fields[key.replace("-", "_")] = value
    return Config(root=str(root), **fields)
