"""Finds variables that a trained model holds and uses, but that its `trainable_variables` did not list.

A variable that gets no gradient may well be a teacher's or a target network's. So only a model whose whole list is
being trained is searched. A variable counts if the model's attributes lead to it, the loss would give it a gradient,
and in the end it was never differentiated and never changed.
"""

from __future__ import annotations

import ast
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from types import FrameType, FunctionType
from typing import Any

from ....recording.common import Location
from ....recording.gradient_flow import reached_variables
from ....recording.training import UntrainedVariables
from ....recording.training_step import MOST_NAMES, TrainingStep
from ...core import source, values
from ...core.stack import Stacks, location_at
from ...internals.training import layers, weights
from . import members
from .members import Member
from .tables import SuspectTable
from .weights import Weight, WeightGroup, WeightWatch

MOST_LISTS = 4  # different ones of one owner, as layers are frozen and thawed


@dataclass
class _Owner:
    reference: weakref.ref[Any]
    lists: dict[int, tuple[frozenset[int], Location]] = field(default_factory=dict)  # by length: handles, and the read


@dataclass
class _Suspects:
    record: UntrainedVariables
    weights: dict[Weight, str]  # with their paths
    trained: WeightGroup


class Untrained:
    def __init__(self, stacks: Stacks, watch: WeightWatch) -> None:
        self._stacks = stacks
        self._watch = watch
        self._owners: dict[int, _Owner] = {}
        self._suspects: SuspectTable[_Suspects] = SuspectTable()

    def on_list_read(self, owner: Any, variables: Any, reader: FrameType) -> None:
        """This runs at every eager step. Reads by libraries are ignored, but for that of Keras's own `train_step`."""
        code = reader.f_code
        if not (self._stacks.is_user_file(code.co_filename) or code.co_name == "train_step"):
            return
        known = self._owners.get(id(owner))
        if known is None:
            owners, address = self._owners, id(owner)
            known = owners[address] = _Owner(weakref.ref(owner, lambda _: owners.pop(address, None)))
        length = values.length(variables)
        if length is None or length in known.lists or len(known.lists) >= MOST_LISTS:
            return
        if location := self._stacks.nearest(reader):
            handles = [weights.handle_ids(variable) for _, variable in values.entries(variables, length)]
            known.lists[length] = (frozenset().union(*handles), location)

    def examine(self, step: TrainingStep, group: WeightGroup) -> None:
        left_out = reached_variables(step.targets, step.span) - step.handles
        if not left_out:
            return
        for known in list(self._owners.values()):
            owner = known.reference()
            trained = [entry for entry in known.lists.values() if entry[0] <= step.handles]
            if owner is not None and trained and not layers.has_own_list(owner):
                listed, read = max(trained, key=lambda entry: len(entry[0]))
                ever_listed = frozenset().union(*(handles for handles, _ in known.lists.values()))
                if listed or not ever_listed:
                    left_out -= self._search(step, owner, left_out, read, group)

    def records(self) -> Iterable[UntrainedVariables]:
        for suspects in self._suspects.values():
            paths = [path for weight, path in suspects.weights.items() if not (weight.was_source or weight.has_changed)]
            if paths and (suspects.trained.has_changed or not suspects.trained.members):
                yield replace(suspects.record, paths=tuple(paths[:MOST_NAMES]), count=len(paths))

    def _search(
        self, step: TrainingStep, owner: Any, handles: set[int], read: Location, group: WeightGroup
    ) -> set[int]:
        """Returns the handles that it accounted for."""
        tracked = {id(weights.unwrapped(each.variable)): each.is_trained for each in members.tracked_variables(owner)}
        found: dict[UntrainedVariables, dict[Weight, str]] = {}
        for member in members.reachable_variables(owner):
            is_trained = tracked.get(id(weights.unwrapped(member.value)))
            if is_trained is False or not weights.handle_ids(member.value) & handles:
                continue
            weight = self._watch.describe(member.value)
            if weight is None or not weight.is_trainable:
                continue
            record = UntrainedVariables("stale list", read, step.location, type(owner).__name__, (), 0)
            if is_trained is None:
                record = _with_what_hides(member, replace(record, location=step.location))
            found.setdefault(record, {})[weight] = member.path.removeprefix(".")
        for record, paths in found.items():
            self._watch.watch(list(paths))
            self._suspects[record] = _Suspects(record, paths, group)
        return {handle for paths in found.values() for weight in paths for handle in weight.handles}


def _with_what_hides(member: Member, record: UntrainedVariables) -> UntrainedVariables:
    """Goes down the path to the first thing that the nearest layer or module above it does not track."""
    chain = (*member.parents, member.value)
    parent = 0
    for index, part in enumerate(chain[1:], start=1):
        is_keras_3 = values.is_named(part, "KerasVariable") or (layers.is_layer(part) and not layers.is_module(part))
        if layers.is_module(chain[parent]) and is_keras_3:
            record = replace(record, cause="keras in module")
            break
        if part is member.value:
            record = replace(record, cause="plain variable")
            break
        if members.is_holder(part) or (layers.is_module(part) and not layers.is_module(chain[parent])):
            has_model = any(values.is_named(each, "Model") for each in chain[index:])
            record = replace(
                record, cause="holder", holder=type(part).__name__, doubt="whole model" if has_model else ""
            )
            break
        if not values.is_a(part, values.CONTAINERS):
            parent = index
    return replace(record, location=_assignment(type(chain[parent]), member.attributes[parent]) or record.location)


def _assignment(kind: type, attribute: str) -> Location | None:
    """The line in the class's methods that gives the attribute its value."""
    methods = [each for base in kind.__mro__ if not layers.is_stock(base) for each in vars(base).values()]
    for method in methods:
        if type(method) is not FunctionType or attribute not in method.__code__.co_names:
            continue
        code = method.__code__
        function = source.function_node(code)
        for node in ast.walk(function) if function else ():
            if isinstance(node, ast.Assign) and not isinstance(node.value, ast.Constant):
                names = [
                    each.attr for target in node.targets for each in ast.walk(target) if type(each) is ast.Attribute
                ]
                if attribute in names:
                    return location_at(code.co_filename, node.lineno, code.co_name)
    return None
