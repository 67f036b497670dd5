"""Walks forward from the user's variables and notes the size of everything that could grow.

The walk is bounded: it merges the items of a collection into `[*]` and looks at a few of them, so its cost does not
depend on the size of the heap. It runs none of the program's code. It runs in a visit, and must leave no reference
behind, so nothing here may form a cycle.
"""

from __future__ import annotations

import collections
import gc
import itertools
import operator
import re
import types
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from time import thread_time
from typing import Any

from ...core import values
from ...core.faults import own_errors_ignored
from ...core.frames import frame_of, variables_of
from ...internals import eager
from .kinds import Kind, Kinds, module_state, newest, store_of, take
from .roots import CensusRoot

LONGEST_WALK = 0.04  # seconds; the limit on places usually ends it far sooner
SPARE_PLACES = 50  # for the variables that are visited last
DEEPEST = 8  # attributes and subscripts in an expression
SAMPLED_ITEMS = 6  # of one collection, from its two ends
MOST_NAMED_KEYS = 24  # a dict with more keys than this is a table and not a record
MOST_VARIABLES = 1000  # of one module or object
SMALLEST_BUFFER = 4096  # bytes: a smaller array or string is not worth following
FEWEST_SLOTS = 64  # a shorter list with `None` in it is not a preallocated buffer
COUNTED_SLOTS = 20_000  # of a preallocated buffer; a longer one is sampled
COUNTER_NAME = re.compile(r"(\w+_)?(i|t|it|step|iter|iteration|episode|epoch|batch|round|trial|frame)(_(i\w*|n\w*))?")
_LEAVES = frozenset(("number", "inert", "variable", "compiled", "graph"))
# Python's attributes, and those in which TensorFlow and Keras 2 list the others again.
BOOKKEEPING = ("__", "_self_", "_obj_reference_counts")
GENERATOR = "the generator "


@dataclass(slots=True)
class Reference:
    """An expression, with the objects that it stands for."""

    expression: str
    name: str  # its last attribute or variable
    scope: CensusRoot
    objects: list[Any]
    weight: float = 1.0  # how many objects each of `objects` stands for
    depth: int = 0
    foreign: int = 0  # library objects on the way here
    owner: type | None = None  # the class that has `name` as an attribute
    within: str = ""  # "the closure of lookup"
    merged: bool = False
    size: float = 0.0
    in_bytes: bool = False
    has_capacity: bool = False

    @property
    def key(self) -> tuple[str, str, str]:
        return self.scope.key, self.within, self.expression

    @property
    def function(self) -> str:
        """The function that has this place's first name as a local; empty for a global."""
        return self.within.removeprefix(GENERATOR) if self.within.startswith(GENERATOR) else self.scope.function

    def child(self, expression: str, name: str, objects: list[Any], owner: type | None) -> Reference:
        inherited = (self.weight, self.depth + 1, self.foreign, owner, self.within, self.merged)
        return Reference(expression, name, self.scope, objects, *inherited)


@dataclass
class Census:
    """It refers to the program's objects: drop it at once."""

    kinds: Kinds
    most_places: int
    most_foreign: int  # how far to go into libraries' objects
    moving: Container[tuple[str, ...]] = ()  # the keys of variables that have named one object and then another
    sized: list[Reference] = field(default_factory=list)
    tapes: list[Reference] = field(default_factory=list)
    counters: dict[str, int] = field(default_factory=dict)
    _seen: dict[int, Any] = field(default_factory=dict)
    _visited: int = 0

    def walk(self, scopes: Iterable[CensusRoot]) -> None:
        deadline = thread_time() + LONGEST_WALK
        for scope in scopes:
            # No one scope may use up everything, since the leak may be in the next.
            limit = self._visited + max((self.most_places - self._visited) // 2, 0)
            variables = list(self._variables(scope))
            # `rows` in `for rows in store.values()` comes last, when its list is already known by a lasting name.
            self._walk_from([place for place in variables if place.key not in self.moving], limit, deadline)
            self._walk_from([place for place in variables if place.key in self.moving], limit + SPARE_PLACES, deadline)

    def _walk_from(self, places: list[Reference], limit: int, deadline: float) -> None:
        pending = collections.deque(places)
        while pending and self._visited < limit and thread_time() < deadline:
            place = pending.popleft()
            self._visited += len(place.objects)
            with own_errors_ignored():  # another thread may be changing these objects as we look
                pending.extend(self._visit(place))

    def _variables(self, scope: CensusRoot) -> Iterator[Reference]:
        for name, value in take(scope.variables.items(), MOST_VARIABLES):
            if type(name) is not str or name.startswith("__"):
                continue
            if type(value) is int and scope.line and COUNTER_NAME.fullmatch(name):
                self.counters.setdefault(name, value)
            elif self._is_worth_a_visit(value):
                yield Reference(scope.prefix + name, name, scope, [value])

    def _is_worth_a_visit(self, value: Any) -> bool:
        kind = self.kinds.of(value)
        if kind == "function":
            return bool(value.__closure__ or value.__defaults__ or value.__dict__) and self.kinds.is_own_code(value)
        if kind == "text":
            return bool(store_of(value).__len__(value) >= SMALLEST_BUFFER)
        if kind == "class":
            return self.kinds.is_own_class(value)
        return kind not in _LEAVES and kind != "module"

    def _visit(self, place: Reference) -> Iterable[Reference]:
        objects = [values.untracked(item) if self.kinds.of(item) == "wrapper" else item for item in place.objects]
        # A loop variable names one item of a collection for a moment, and must not hide that item from the total.
        if all(id(item) in self._seen for item in objects) and not (place.merged and place.depth < DEEPEST // 2):
            return ()
        self._seen.update((id(item), item) for item in objects)
        kind = self.kinds.of(objects[0])
        place.objects = [item for item in objects if self.kinds.of(item) == kind]
        if kind == "tape":
            self.tapes.append(place)
            return ()
        self._measure(place, kind)
        return self._children(place, kind) if place.depth < DEEPEST else ()

    def _measure(self, place: Reference, kind: Kind) -> None:
        first = place.objects[0]
        if kind == "memo":
            books = type(first).cache_info(first)
            sizes, place.has_capacity = [books.currsize], books.maxsize is not None
        elif kind in ("sequence", "tuple", "set", "dict"):
            sizes = [store_of(item).__len__(item) for item in place.objects]
            place.has_capacity = _has_capacity(first)
            if type(first) is list and sizes[0] >= FEWEST_SLOTS and first[-1] is None:
                sizes, place.has_capacity = list(map(_filled_slots, place.objects)), True
        elif kind == "array" and _is_object_vector(first):
            sizes, place.has_capacity = list(map(_filled_slots, place.objects)), first[-1] is None
        elif kind in ("array", "tensor", "text"):
            sizes, place.in_bytes = [buffer_bytes(item, kind) for item in place.objects], True
        else:
            return
        place.size = sum(sizes) * place.weight
        if place.size >= SMALLEST_BUFFER or not place.in_bytes:
            self.sized.append(place)

    def _children(self, place: Reference, kind: Kind) -> Iterable[Reference]:
        first = place.objects[0]
        if kind == "model" and not self.kinds.is_own_class(type(first)):
            return [*self._own_layers(place), *self._attributes(place, kind)]
        if kind in ("object", "model", "class") or (kind == "tuple" and _field_names(first)):
            return self._attributes(place, kind)
        if kind in ("sequence", "tuple", "dict"):
            is_own_subclass = self.kinds.is_own_class(type(first))
            return [*self._items(place, kind), *(self._attributes(place, kind) if is_own_subclass else ())]
        if kind == "method":
            return [place.child(f"{place.expression}.__self__", place.name, [first.__self__], None)]
        if kind == "function":
            return self._enclosed(place, first)
        if kind == "generator" and self.kinds.is_own_code(first) and (frame := frame_of(first)):
            return self._named(place, variables_of(frame).items(), GENERATOR + first.__name__)
        return ()

    def _own_layers(self, place: Reference) -> Iterator[Reference]:
        """A layer that was made inside `Sequential([...])` has no variable of its own."""
        for name, layer in eager.layers_of(place.objects[0]):
            if self.kinds.is_own_class(type(layer)) or self.kinds.of(layer) == "model":
                yield place.child(f'{place.expression}.get_layer("{name}")', place.name, [layer], None)

    def _attributes(self, place: Reference, kind: Kind) -> Iterator[Reference]:
        owner = place.objects[0] if kind == "class" else type(place.objects[0])
        is_own = self.kinds.is_own_class(owner)
        if not is_own and place.foreign >= self.most_foreign:
            return
        members: dict[str, list[Any]] = {}
        for item in place.objects:
            for name, value in _state(item, kind):
                if type(name) is str and not name.startswith(BOOKKEEPING) and self._is_worth_a_visit(value):
                    members.setdefault(name, []).append(value)
        is_limited = _is_limited_queue(place.objects[0])
        for name, objects in members.items():
            child = place.child(f"{place.expression}.{name}", name, objects, owner)
            child.foreign += not is_own
            if not is_own and name in ("queue", "data"):  # what Queue, UserList and UserDict keep their items in
                child.expression, child.name, child.owner = place.expression, place.name, place.owner
            if not (is_limited and name == "queue"):
                yield child
            else:
                child.size, child.has_capacity = len(objects[0]), True
                self.sized.append(child)

    def _items(self, place: Reference, kind: Kind) -> Iterator[Reference]:
        first = place.objects[0]
        if kind == "dict" and dict.__len__(first) <= MOST_NAMED_KEYS and _has_named_keys(first):
            members: dict[str, list[Any]] = {}
            for item in place.objects:
                for key, value in take(dict.items(item), MOST_NAMED_KEYS):
                    if type(key) is str and self._is_worth_a_visit(value):
                        members.setdefault(key, []).append(value)
            for key, objects in members.items():
                yield place.child(f"{place.expression}[{values.key_text(key)}]", place.name, objects, place.owner)
            return
        sample = [item for container in place.objects for item in _ends(container, kind)]
        by_kind: dict[Kind, list[Any]] = {}
        for item in filter(self._is_worth_a_visit, sample):
            by_kind.setdefault(self.kinds.of(item), []).append(item)
        for item_kind, objects in by_kind.items():
            if item_kind in ("array", "tensor", "text") and len(sample) < place.size:
                continue  # a few samples say nothing about the growth of one buffer among many
            child = place.child(f"{place.expression}[*]", place.name, objects[:SAMPLED_ITEMS], place.owner)
            child.weight = place.size / len(sample) * len(objects) / len(child.objects)
            child.merged = True
            yield child

    def _enclosed(self, place: Reference, function: Any) -> Iterator[Reference]:
        code, title = function.__code__, function.__name__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=False)
        contents = [(name, found[0]) for name, cell in cells if (found := gc.get_referents(cell))]
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        yield from self._named(place, contents, f"the closure of {title}")
        yield from self._named(place, defaults, f"the default arguments of {title}")
        for name, value in take(function.__dict__.items(), MOST_VARIABLES):
            if self._is_worth_a_visit(value):
                yield place.child(f"{place.expression}.{name}", name, [value], None)

    def _named(self, place: Reference, variables: Iterable[tuple[str, Any]], within: str) -> Iterator[Reference]:
        for name, value in variables:
            if self._is_worth_a_visit(value):
                child = place.child(name, name, [value], None)
                child.within = within
                yield child


def buffer_bytes(value: Any, kind: Kind) -> int:
    if kind == "tensor":
        return eager.tensor_bytes(value)
    return int(array_field(value, "nbytes") if kind == "array" else store_of(value).__len__(value))


def array_field(array: Any, name: str) -> Any:
    """An attribute as `ndarray` itself defines it, whatever a subclass does."""
    return vars(type(array).__mro__[-2])[name].__get__(array)


def _state(item: Any, kind: Kind) -> list[tuple[Any, Any]]:
    if kind == "class":
        return take(vars(item).items(), MOST_VARIABLES)
    if kind == "tuple":
        return list(zip(_field_names(item), tuple.__iter__(item), strict=False))
    state = take((module_state(item) or values.instance_dict(item)).items(), MOST_VARIABLES)
    for base in type(item).__mro__:
        if vars(base).get("__slots__"):
            slots = [name for name, slot in vars(base).items() if type(slot) is types.MemberDescriptorType]
            state += [(name, found) for name in slots if (found := values.attribute(item, name)) is not values.MISSING]
    return state


def _field_names(record: tuple[Any, ...]) -> tuple[Any, ...]:
    """Those of a named tuple."""
    names = values.class_attribute(type(record), "_fields")
    return names if type(names) is tuple else ()


def _ends(container: Any, kind: Kind) -> list[Any]:
    store = store_of(container)
    oldest = dict.values(container) if kind == "dict" else store.__iter__(container)
    if store.__len__(container) <= SAMPLED_ITEMS:
        return take(oldest, SAMPLED_ITEMS)
    latest = newest(container, SAMPLED_ITEMS // 2)
    return take(oldest, SAMPLED_ITEMS // 2) + ([value for _, value in latest] if kind == "dict" else latest)


def _has_named_keys(table: Any) -> bool:
    return all(type(key) is str for key in take(dict.keys(table), 2))


def _has_capacity(container: Any) -> bool:
    return (
        values.is_a(container, collections.deque) and vars(collections.deque)["maxlen"].__get__(container) is not None
    )


def _is_limited_queue(value: Any) -> bool:
    limit = values.instance_dict(value).get("maxsize") if values.is_named(value, "Queue") else None
    return type(limit) is int and limit > 0


def _is_object_vector(array: Any) -> bool:
    return type(array).__name__ == "ndarray" and array.dtype.kind == "O" and array.ndim == 1 and array.size > 0


def _filled_slots(slots: Any) -> int:
    stride = len(slots) // COUNTED_SLOTS + 1
    return int(sum(map(operator.is_not, slots[::stride], itertools.repeat(None))) * stride)
