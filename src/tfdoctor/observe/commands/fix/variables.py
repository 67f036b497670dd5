"""Keeps the program's variables until it ends, so that their last values can be compared."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Collection
from typing import Any

from ....recording.transcript import FinalVariable
from ...core.stack import Stacks
from ...internals import keras, results
from . import digests

KEPT_BYTES = 2**30  # beyond this, a variable that the program lets go of is freed, and not compared


class VariableKeeper:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._known: dict[int, tuple[Callable[[], Any], str]] = {}
        self._bytes = 0

    def add(self, variable: Any) -> None:
        identity = results.storage_of(variable)
        if identity is None or identity in self._known:
            return
        if keras.is_making_counters(sys._getframe()):
            self._known[identity] = (lambda: None), ""
            return
        self._bytes += (variable.shape.num_elements() or 0) * variable.dtype.size
        reference = (lambda: variable) if self._bytes <= KEPT_BYTES else weakref.ref(variable)
        location = self._stacks.nearest(sys._getframe())
        self._known[identity] = reference, location.source.strip() if location else ""

    def among(self, storages: Collection[int]) -> list[Any]:
        variables = [reference() for storage, (reference, _) in list(self._known.items()) if storage in storages]
        return [variable for variable in variables if variable is not None and results.value_of(variable) is not None]

    def read(self) -> tuple[FinalVariable, ...]:
        """In the order in which they were made."""
        found = []
        for reference, made_by in list(self._known.values()):
            variable = reference()
            if variable is not None and (value := results.value_of(variable)) is not None:
                name = variable.name.removesuffix(":0")
                # Keras 2 leaves its integer counters marked as trainable, and makes one at each `compile`.
                is_weight = bool(variable.trainable) and not variable.dtype.is_integer
                found.append(FinalVariable(name, made_by, is_weight, digests.of_array("variable", value)))
        return tuple(found)
