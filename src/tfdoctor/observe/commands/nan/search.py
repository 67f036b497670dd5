"""Checks every gradient that a tape takes with respect to variables, and ends the program at the first real NaN."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....recording.common import Location, Record
from ....recording.nan import NanOrigin, NanSearch
from ...core import values
from ...core.events import Trace
from ...core.patching import AnyFunction, hide_this_frame
from ...core.probe import Context, Probe
from ...core.weakmap import WeakIdMap
from ...internals import distribute, resizing
from ...internals.nan import graph_check, optimizers
from ...internals.nan.backward import BackwardPass
from ...internals.nan.eager_step import EagerStep
from ...internals.nan.graph_check import CheckedStep, GraphCheck, StepCounter
from ...internals.training import origins, tapes, weights
from ...internals.training.graph_reader import is_eager
from . import numbers
from .verdicts import GradientSite, OptimizerUpdate, Verdicts

STOPPED_STATUS = 1
MOST_LOOPS = 16  # the latest; each holds its variables, and a sweep trains any number of models


@dataclass(eq=False)
class _Loop:
    """The steps of one model at one line."""

    site: GradientSite
    variables: list[Any]  # held, so that the last update can be checked when the program ends
    eager_steps: int = 0
    counters: dict[int, StepCounter] = field(default_factory=dict)  # for each replica

    def steps(self) -> int:
        return self.eager_steps + max((int(counter.read()) for counter in self.counters.values()), default=0)


def end_program() -> None:
    """An exception would not do: it may be caught, and in a graph it turns into pages of TensorFlow's own."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    if multiprocessing := sys.modules.get("multiprocessing"):
        for child in multiprocessing.active_children():
            child.terminate()
    os._exit(STOPPED_STATUS)  # the observer's hook on it saves the recording


class NanProbe(Probe):
    OBSERVES = "NaN and infinity in training steps"

    def __init__(self, context: Context, stop: Callable[[], None] = end_program) -> None:
        super().__init__(context)
        self._stop = stop
        self._backward = BackwardPass(self)
        self._eager = EagerStep(self, self._backward)
        self._verdicts = Verdicts()
        self._lock = threading.RLock()  # replicas are checked at the same time
        self._loops: dict[tuple[Any, ...], _Loop] = {}
        self._names: dict[int, str] = {}  # of variables, by the ids of their resources
        self._updates: WeakIdMap[OptimizerUpdate] = WeakIdMap()  # by variable
        self._optimizers: WeakIdMap[Location] = WeakIdMap()
        self._wanted_xla: WeakIdMap[bool] = WeakIdMap()
        self._uncompiled: dict[str, None] = {}
        self._origin: NanOrigin | None = None
        self._steps = 0
        self._has_stopped = False

    def install(self) -> None:
        import tensorflow as tf

        resizing.turn_off_xla(self.patches, self.guarded(self._on_uncompiled))
        self._backward.install()
        self._eager.install()
        tapes.on_recording(self.patches, self.guarded(self._on_start), self.guarded(self._on_stop))
        self.patches.wrap(tf.GradientTape, "gradient", self._checking)
        optimizers.on_creation(self, self._on_optimizer)
        optimizers.on_update(self, self._on_update)

    def on_trace(self, trace: Trace) -> None:
        if self._wanted_xla.get(trace.owner) and not optimizers.is_update_step(trace.python_function):
            self._uncompiled[trace.known_as] = None

    def finish(self) -> None:
        if self._origin is not None or not weights.can_read_now():
            return
        for loop in self._loops.values():
            steps = loop.steps()
            self._steps = max(self._steps, steps)
            for name, variable in _named(loop.variables).items():
                reading = weights.read(weights.unwrapped(variable)) if steps else None
                if reading and not reading.is_finite and loop.site.is_spoilt(name, reading.has_nan):
                    self._origin = self._verdicts.explain_weights(loop.site, steps, name)
                    return

    def records(self) -> Iterable[Record]:
        origin = self._origin
        skipped = self._verdicts.bad_gradient_steps if origin is None else 0
        yield NanSearch(self._steps, skipped, tuple(self._uncompiled), self._has_stopped)
        if origin is not None:
            yield origin

    def _on_uncompiled(self, function: Any) -> None:
        self._wanted_xla[function] = True

    def _on_start(self, tape: Any) -> None:
        if tapes.current_graph() is None:
            if tapes.is_fresh(tape) and not (self._eager.open_tapes or self._eager.open_gradients):
                self._eager.begin()
            self._eager.open_tapes += 1

    def _on_stop(self, _tape: Any) -> None:
        if self._eager.open_tapes and tapes.current_graph() is None:
            self._eager.open_tapes -= 1

    def _on_optimizer(self, optimizer: Any) -> None:
        if location := self.context.stacks.nearest(sys._getframe()):
            self._optimizers[optimizer] = location

    def _on_update(self, optimizer: Any, variables: Sequence[Any]) -> None:
        applied = self.context.stacks.nearest(sys._getframe())
        update = OptimizerUpdate(applied, self._optimizers.get(optimizer), optimizers.learning_rate_reader(optimizer))
        for variable in map(weights.unwrapped, variables):
            if variable is not None:
                self._updates[variable] = update

    def _update_of(self, variable: Any) -> OptimizerUpdate:
        return self._updates.get(weights.unwrapped(variable)) or OptimizerUpdate()

    def _checking(self, original: AnyFunction) -> AnyFunction:
        check = self.guarded(self._check)

        def gradient(tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
            self._eager.open_gradients += 1
            try:
                gradients = original(tape, target, sources, *args, **kwargs)
            except BaseException as error:
                hide_this_frame(error)
                raise
            finally:
                self._eager.open_gradients -= 1
            checked = check(target, sources, gradients, sys._getframe(1))
            return gradients if checked is None else checked

        return gradient

    def _check(self, target: Any, sources: Any, gradients: Any, caller: Any) -> Any:
        """Returns the gradients that are to stand in for the program's, if any."""
        losses = tapes.dense_tensors(tapes.flatten(target))
        pairs = zip(tapes.flatten(sources), tapes.flatten(gradients), strict=False)
        trained = [(source, each) for source, each in pairs if each is not None and _is_variable(source)]
        if not losses or not trained or self._origin is not None or tapes.is_called_by_tensorflow():
            return None
        tensors = tapes.dense_tensors([each.values if _is_sparse(each) else each for _, each in trained])
        loop = self._loop(caller, [source for source, _ in trained])
        if is_eager(losses[0]):
            self._check_eagerly(loop, losses, tensors)
            return None

        if not graph_check.can_check():
            return None
        replica = distribute.current_replica() or 0
        if replica not in loop.counters:
            loop.counters[replica] = StepCounter()
        # Reading a table from which rows are gathered would copy it.
        dense = _named([source for source, each in trained if not _is_sparse(each)])
        copies = {name: _local_copy(variable, replica) for name, variable in dense.items()}
        listener = self.guarded(functools.partial(self._judge, loop, is_replayable=True))
        check = GraphCheck(self._backward, self.context.stacks, self._names)
        done = check.add(losses, tensors, copies, loop.counters[replica], listener)
        return sys.modules["tensorflow"].nest.map_structure(functools.partial(graph_check.after, done), gradients)

    def _loop(self, caller: Any, variables: list[Any]) -> _Loop:
        code, line = self.context.stacks.line_of(caller)
        key = (code.co_filename, line, id(variables[0]), len(variables))
        loop = self._loops.get(key)
        if loop is None:
            location = origins.of_frame(caller, self.context.stacks).location
            site = GradientSite(location, functools.partial(self._update_of, variables[0]))
            loop = self._loops[key] = _Loop(site, variables)
            for name, variable in _named(variables).items():
                for handle in weights.handle_ids(variable):
                    self._names[handle] = name
            if len(self._loops) > MOST_LOOPS:
                del self._loops[next(iter(self._loops))]
        return loop

    def _check_eagerly(self, loop: _Loop, losses: Sequence[Any], gradients: Sequence[Any]) -> None:
        if not distribute.current_replica():
            loop.eager_steps += 1
        number = loop.eager_steps
        is_routine = number > 1 and not self._verdicts.is_waiting(loop.site, number)
        if is_routine and all(map(numbers.is_finite, (*losses, *gradients))):
            self._steps = max(self._steps, number)
            return

        def follow() -> Any:
            return self._eager.trail(self._names), losses, gradients

        with self._eager.paused():
            current = {name: weights.unwrapped(each).read_value() for name, each in _named(loop.variables).items()}
            self._judge(loop, CheckedStep(number, losses, gradients, current, follow), is_replayable=False)

    def _judge(self, loop: _Loop, step: CheckedStep, is_replayable: bool) -> None:
        with self._lock:
            if self._origin is not None:
                return
            self._steps = max(self._steps, step.number)
            self._origin = self._verdicts.judge(loop.site, step, is_replayable)
            if self._origin is not None:
                self._has_stopped = True
                self._stop()


def _is_variable(source: Any) -> bool:
    return values.is_named(source, "Variable", "KerasVariable")


def _is_sparse(gradient: Any) -> bool:
    return type(gradient).__name__ == "IndexedSlices"


def _named(variables: Sequence[Any]) -> dict[str, Any]:
    """Variables that share a name are numbered."""
    named: dict[str, Any] = {}
    for position, variable in enumerate(variables):
        if weights.unwrapped(variable) is not None:
            name = weights.name_of(variable)
            named[f"{name} (source {position})" if name in named else name] = variable
    return named


def _local_copy(variable: Any, replica: int) -> Any:
    copies = weights.copies(variable)
    return copies[replica % len(copies)]
