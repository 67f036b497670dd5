"""Writes down the result of every outermost call, and the variables at the end."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ....recording import transcript
from ....recording.common import Location
from ....recording.settings import FOLDER_VARIABLE
from ....recording.transcript import ELEMENTS, KERAS_RUNS, TRIAL_TRACES, WEIGHTS, Digest, Ending, Result
from ...core import real_paths, values
from ...core.events import Call
from ...core.patching import AnyFunction
from ...core.probe import Context, Probe
from ...internals import fitting, keras, results
from ...internals.training import tapes
from ..holding import hold_for_launcher
from ..seeding import seed_all
from . import digests
from .pace import Pace
from .variables import VariableKeeper

_NOWHERE = Location("", 0)


class _EnclosingCalls(threading.local):
    depth = 0  # of library calls whose result stands for all that they call
    within: tuple[str, ...] = ()
    began: tuple[float, ...] = ()


_thread = _EnclosingCalls()
_probes: list[TranscriptProbe] = []


def begin(label: str) -> None:
    """Put before plain code in the original program, to record what a patch that compiles it must give."""
    _thread.within += (label,)
    _thread.began += (time.perf_counter(),)


def end(name: str, result: Any) -> None:
    """Put after that code."""
    label, seconds = _leave()
    if _probes and results.is_eager():
        _probes[-1].guarded(_probes[-1].add_step)(name, seconds, result, label)


def watched(label: str) -> Callable[[AnyFunction], AnyFunction]:
    """The same for a whole function."""

    def decorate(function: AnyFunction) -> AnyFunction:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            begin(label)
            try:
                result = function(*args, **kwargs)
            except BaseException:
                _leave()
                raise
            end(function.__name__, result)
            return result

        return wrapper

    return decorate


def _leave() -> tuple[str, float]:
    label, began = _thread.within[-1], _thread.began[-1]
    _thread.within, _thread.began = _thread.within[:-1], _thread.began[:-1]
    return label, time.perf_counter() - began


class TranscriptProbe(Probe):
    OBSERVES = "the results of calls"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._variables = VariableKeeper(context.stacks)
        self._pace = Pace()
        self._count = 0
        self._trial_traces = 0
        self._stopped_after = ""
        self._own_seconds = 0.0
        self._cpu_origin = time.process_time()

    def install(self) -> None:
        # The names sort in the order of starting, by which the processes of two runs are paired.
        path = os.path.join(os.environ[FOLDER_VARIABLE], f"{time.time_ns()}-{os.getpid()}{transcript.SUFFIX}")
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        _probes.append(self)
        if results.may_have_gpu():
            results.compute_exactly()
        results.wrap_vectorizing(self.patches, self._as_one_call)
        tapes.on_gradient(self.patches, self.guarded(self._on_gradient))
        keras.wrap_method(self, "predict", self._as_one_call)
        keras.wrap_method(self, "predict_on_batch", self._as_one_call)
        settings = self.context.settings
        if settings.seeded:
            seed_all(self.patches)
        if ELEMENTS in settings.watched:
            results.on_element(self.patches, self.guarded(self._on_element))
        if KERAS_RUNS in settings.watched:
            for method in ("fit", "evaluate", "train_on_batch", "test_on_batch"):
                keras.wrap_method(self, method, functools.partial(self._as_keras_run, KERAS_RUNS))
        if WEIGHTS in settings.watched:  # last, so that it also stands for the logs of those calls
            for method in ("fit", "train_on_batch"):
                keras.wrap_method(self, method, functools.partial(self._as_keras_run, WEIGHTS))
        if not settings.timing:
            results.on_new_variable(self.patches, self.guarded(self._variables.add))

    def on_call(self, call: Call) -> None:
        call.see_repeats(after=0.0)
        if _thread.depth or (fitting.functions_run_eagerly() and results.is_within_function(sys._getframe())):
            return
        name, seconds = call.instance.function.name, call.ended - call.started
        result = type(call.error).__name__ if call.error else call.result
        self._write(name, call.site.location, seconds, digests.of_structure(result))
        self._count_step(name.rpartition(".")[2], seconds, call.tracing_seconds)

    def add_step(self, name: str, seconds: float, result: Any, label: str = "") -> None:
        self._write(name, None, seconds, digests.of_structure(result), label)
        self._count_step(name, seconds)

    def _on_gradient(self, *_args: Any, **_kwargs: Any) -> None:
        """In eager training, this is all that shows a step."""
        if not _thread.depth and results.is_eager():
            self._count_step("gradient")

    def _on_element(self, element: Any) -> None:
        if not _thread.depth and results.is_eager() and threading.current_thread() is threading.main_thread():
            self._write("next", None, 0.0, digests.of_structure(element), ELEMENTS)
            self._pace.add_step("next", self._now())

    def _as_one_call(self, original: AnyFunction) -> AnyFunction:
        """A patch changes which compiled functions such a call uses, so only its own result can be compared."""

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            _thread.depth += 1
            try:
                result = original(*args, **kwargs)
            finally:
                _thread.depth -= 1
            if not _thread.depth and results.is_eager():
                self.guarded(self.add_step)(original.__name__, time.perf_counter() - started, result)
            return result

        return wrapper

    def _as_keras_run(self, label: str, original: AnyFunction) -> AnyFunction:
        """The same, but only some patches are judged by it, and the others by the calls within."""

        def wrapper(model: Any, *args: Any, **kwargs: Any) -> Any:
            begin(label)
            try:
                result = original(model, *args, **kwargs)
            finally:
                _, seconds = _leave()
            found = _digests_of_weights(model) if label == WEIGHTS else _digests_of_logs(result)
            self.guarded(self._write)(original.__name__, None, seconds, found, label)
            return result

        return wrapper

    def _write(
        self, name: str, location: Location | None, seconds: float, found: Iterable[Digest], label: str = ""
    ) -> None:
        if self.context.settings.timing:
            return
        started, cpu_started = time.perf_counter(), time.thread_time()
        place = location or self.context.stacks.nearest(sys._getframe()) or _NOWHERE
        result = Result(name, place.file, place.line, seconds, tuple(found), label, _thread.within)
        os.write(self._file, real_paths.restored(transcript.encode(result)))
        self._own_seconds += time.perf_counter() - started
        self._cpu_origin += time.thread_time() - cpu_started

    def _count_step(self, name: str, seconds: float = 0.0, tracing_seconds: float = 0.0) -> None:
        if any(label not in (KERAS_RUNS, WEIGHTS) for label in _thread.within):
            return  # the watched code counts, once it has ended
        settings, has_traced = self.context.settings, tracing_seconds > 0
        if name in settings.whole_loops:
            self._pace.add_whole_loop(name, seconds - tracing_seconds)
        self._pace.add_step(name, self._now(), has_traced)
        self._trial_traces += has_traced and name == settings.on_trial
        self._count += 1
        if self._is_at_limit():
            self._stopped_after = name
            hold_for_launcher(self.context)

    def _now(self) -> float:
        return self.context.clock() - self._own_seconds

    def _is_at_limit(self) -> bool:
        calls, seconds = self.context.settings.most_calls, self.context.settings.most_seconds
        return 0 < calls <= self._count or 0 < seconds <= self.context.clock() or self._trial_traces >= TRIAL_TRACES

    def finish(self) -> None:
        cpu_seconds, seconds = time.process_time() - self._cpu_origin, self._now()
        ending = Ending(
            variables=self._variables.read(),
            cpu_seconds=cpu_seconds,
            seconds=seconds,
            loop_seconds=self._pace.loop_seconds,
            stopped_at=self._count if self._stopped_after else 0,
            stopped_after=self._stopped_after,
        )
        os.write(self._file, transcript.encode(ending))


def _digests_of_weights(model: Any) -> Iterable[Digest]:
    yield from digests.of_structure(model.get_weights())


def _digests_of_logs(result: Any) -> Iterable[Digest]:
    """Keras gives Python's floats for what it computed in 32 bits."""
    logs = values.instance_dict(result).get("history", result)
    for digest in digests.of_structure(logs):
        yield replace(digest, precision="float32") if digest.precision else digest
