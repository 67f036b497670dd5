"""Compares the arguments of one trace with those of earlier ones."""

from __future__ import annotations

import functools
import re
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from time import thread_time
from typing import Literal

from ...recording.tracing import Change

Shape = tuple[int | None, ...] | None
LONGEST_SEARCH = 0.003  # seconds, a fraction of the quickest trace; ordinary keys are all compared in a tenth of it
MOST_LISTED_ITEMS = 3  # when more items of one list change in the same way, they are one cause: `ids[*]`


@dataclass(frozen=True, eq=False)
class Part:
    """An argument, or a piece of one."""

    kind: Literal["tensor", "value", "structure", "object"]
    detail: str  # its type, as the user would name it
    token: object = None  # equal for parts that TensorFlow takes to be the same, children aside
    shown: str = ""
    shape: Shape = None
    dtype: str = ""
    children: dict[str, Part] = field(default_factory=dict)  # by the text that leads to each: `.name`, `[0]`
    reference: weakref.ref[object] | None = None  # for an object that defines its own equality
    comparable: str = ""  # for a value; unlike `shown`, it tells two strings of one length apart

    @functools.cached_property
    def size(self) -> int:
        return 1 + sum(child.size for child in self.children.values())


@dataclass(frozen=True)
class Difference:
    path: str
    change: Change
    old: Part
    new: Part
    holder: str = ""
    equal: bool = False


def closest_difference(key: Part, earlier: Sequence[Part]) -> list[Difference]:
    """How `key` differs from the most similar whole key. `earlier` runs from old to new, and the newer wins a tie."""
    best: list[Difference] | None = None
    deadline = thread_time() + LONGEST_SEARCH
    for candidate in reversed(earlier):
        found = _merge_items(list(_compare("", candidate, key)))
        if best is None or _distance(found) < _distance(best):
            best = found
        if thread_time() > deadline:
            break
    return best or []


def _distance(differences: list[Difference]) -> tuple[int, int]:
    # A change of structure hides all that differs below it, so of two single changes it is the larger.
    return len(differences), sum(difference.change == "structure" for difference in differences)


def _compare(path: str, old: Part, new: Part) -> Iterator[Difference]:
    if old.kind != new.kind:
        yield Difference(path, _change_of_kind(old, new), old, new)
    elif new.kind == "tensor":
        yield from _compare_tensors(path, old, new)
    elif new.kind == "value":
        if old.token != new.token:
            yield Difference(path, "value", old, new)
    elif new.kind == "object":
        yield from _compare_objects(path, old, new)
    elif old.token != new.token or old.detail != new.detail:
        yield Difference(path, "structure", old, new)
    else:
        for step in [*new.children, *(step for step in old.children if step not in new.children)]:
            if step in old.children and step in new.children:
                yield from _compare(path + step, old.children[step], new.children[step])
            elif not path:
                yield Difference(step, "structure", old.children.get(step, _ABSENT), new.children.get(step, _ABSENT))


_ABSENT = Part("structure", "argument", shown="absent")


def _change_of_kind(old: Part, new: Part) -> Change:
    is_scalar_or_tensor = {old.kind, new.kind} == {"value", "tensor"} and "NoneType" not in (old.detail, new.detail)
    return "value" if is_scalar_or_tensor else "structure"


def _compare_tensors(path: str, old: Part, new: Part) -> Iterator[Difference]:
    if old.detail != new.detail:
        yield Difference(path, "structure", old, new)
        return
    if old.dtype != new.dtype:
        yield Difference(path, "dtype", old, new)
    if old.shape != new.shape or old.token != new.token:
        yield Difference(path, "shape", old, new)


def _compare_objects(path: str, old: Part, new: Part) -> Iterator[Difference]:
    if old.token == new.token:
        return
    fields = list(_changed_fields(path, old, new, holder=path)) if old.detail == new.detail else []
    equal = bool(new.children) and old.detail == new.detail and not fields
    if equal and old.reference is not None and old.reference() is not None:
        return  # an equal object does match, for as long as the earlier one lives
    yield from fields or [Difference(path, "object", old, new, equal=equal)]


def _changed_fields(path: str, old: Part, new: Part, holder: str) -> Iterator[Difference]:
    for step, after in new.children.items():
        before = old.children.get(step, _ABSENT)
        if before.children and after.children and before.token != after.token:
            yield from _changed_fields(path + step, before, after, holder)
        elif before.token != after.token:
            yield Difference(path + step, "object", before, after, holder)


def _merge_items(differences: list[Difference]) -> list[Difference]:
    groups: dict[tuple[str, Change], list[Difference]] = {}
    for difference in differences:
        pattern = re.sub(r"\[(\d+|\.\.\.)\]", "[*]", difference.path)
        groups.setdefault((pattern, difference.change), []).append(difference)
    merged = []
    for (pattern, change), group in groups.items():
        first = group[0]
        many = len(group) > MOST_LISTED_ITEMS
        merged += [Difference(pattern, change, first.old, first.new, first.holder, first.equal)] if many else group
    return merged
