"""Compares the files that runs wrote, allowing for whatever differs between two runs of the original."""

from __future__ import annotations

import filecmp
import os
import re
from collections import defaultdict
from pathlib import Path

from ...launch.trial.outcome import Written
from ...render.text import short_path
from . import printed

LARGEST_TEXT = 2**24  # bytes; comparing a larger file word by word would take minutes
# These hold the program's traces, which a patch is meant to change. The variables beside them are compared.
_HOLD_GRAPHS = ("saved_model.pb", "fingerprint.pb", "keras_metadata.pb")

_Versions = list[tuple[Path, Path | None]]


def difference(first: Written, again: Written, patched: Written, rounding: float, is_cut_short: bool) -> str:
    """`rounding` is the relative error of the results, which then shows in any file that holds numbers."""
    old, repeated, new = map(_by_pattern, (first, again, patched))
    has_random_names = old.keys() != repeated.keys()
    for pattern in sorted({*old, *new}):
        if len(old[pattern]) != len(repeated[pattern]) or (has_random_names and not old[pattern]):
            continue
        is_named_alike = [path for path, _ in old[pattern]] == [path for path, _ in repeated[pattern]]
        if (is_named_alike or len(old[pattern]) != len(new[pattern])) and (found := _names(old[pattern], new[pattern])):
            return found
        for (path, before), (_, second), (_, after) in zip(old[pattern], repeated[pattern], new[pattern], strict=True):
            if path.name not in _HOLD_GRAPHS and not _is_same(before, second, after, rounding, is_cut_short):
                return f"it writes something else to {short_path(str(path))}"
    return ""


def _by_pattern(written: Written) -> dict[str, _Versions]:
    found: dict[str, _Versions] = defaultdict(list)
    for path in sorted(written):
        found[_pattern_of(path)].append((path, written[path]))
    return found


def _pattern_of(path: Path) -> str:
    """The same for names that differ only in a time, a process id or another number."""
    return re.sub(r"\d+", "0", str(path))


def _names(old: _Versions, new: _Versions) -> str:
    before, after = dict(old).keys(), dict(new).keys()
    if missing := before - after:
        return f"it no longer writes {short_path(str(min(missing)))}"
    return f"it now writes {short_path(str(min(after - before)))} too" if after - before else ""


def _is_same(old: Path | None, again: Path | None, new: Path | None, rounding: float, is_cut_short: bool) -> bool:
    if old is None or again is None or new is None:  # some run deleted it
        return (old is None) == (new is None) or (old is None) != (again is None)
    if old.is_symlink() or again.is_symlink() or new.is_symlink():
        targets = [os.readlink(each) if each.is_symlink() else "" for each in (old, again, new)]
        return targets[0] == targets[2] or targets[0] != targets[1]
    if filecmp.cmp(old, new, shallow=False):
        return True
    texts = [_text_of(each) for each in (old, again, new)]
    if texts[0] is not None and texts[1] is not None and texts[2] is not None:
        return not printed.repeats(texts[0], texts[1]) or not printed.difference(
            texts[0], texts[1], texts[2], is_cut_short, rounding
        )
    if filecmp.cmp(old, again, shallow=False) and not rounding:
        return False
    # It holds a time, or rounded numbers. Only its size is left to go by, and a stopped run may not have flushed it.
    sizes = [each.stat().st_size for each in (old, again, new)]
    return is_cut_short or sizes[0] != sizes[1] or sizes[0] == sizes[2]


def _text_of(path: Path) -> str | None:
    if path.stat().st_size > LARGEST_TEXT:
        return None
    content = path.read_bytes()
    return None if b"\0" in content else content.decode(errors="replace")
