"""Hooks into tf.function, and tells the probes about every trace. `call_hooks` tells them about the calls."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ...errors import TfdoctorError
from ...recording.common import Record, Site
from ..core.events import Instance, Iteration, Operation, Trace
from ..core.patching import AnyFunction, hide_this_frame
from ..core.probe import Context, Probe
from ..core.weakmap import WeakIdMap
from . import autograph, datasets, keras_methods, tracebacks
from .call_hooks import CallHooks
from .functions import Functions
from .user_frames import UserFrames

MOST_OPERATIONS = 200_000  # kept for one trace; a graph of that size takes minutes to build
HOOK_FRAMES = 5  # that the hooks add to the stack for each trace within another
LISTENER_FRAMES = 60  # that the probes may need above the innermost trace
TRACING_PARAMETERS = ("function_type", "type_context", "func_graph", "tracing_options")
RUNNING_PARAMETERS = ("self", "tensor_inputs", "captured_inputs")


class TraceGate(Probe):
    """A probe that the user asked to refuse traces."""

    def veto(self, trace: Trace) -> Exception | None:
        """A trace is about to begin. Returns an error to raise in its place."""
        raise NotImplementedError


@dataclass(frozen=True)
class _RunningTrace:
    trace: Trace
    hook: FrameType  # the user's frames beyond it are not part of the trace
    frames: UserFrames


class Hooks(Probe):
    OBSERVES = "tf.function traces and calls"

    def __init__(self, context: Context, listeners: Sequence[Probe]) -> None:
        super().__init__(context)
        self._calls = CallHooks(self, listeners, self._instance)
        self._thread = self._calls.thread
        self._trace_listeners = [probe.guarded(probe.on_trace) for probe in listeners]
        self._vetoes = [probe.guarded(probe.veto) for probe in listeners if isinstance(probe, TraceGate)]
        self._iteration_listeners = [probe.guarded(probe.on_iteration) for probe in listeners]
        self._functions = Functions(context.stacks)
        self._made: WeakIdMap[Site] = WeakIdMap()  # tf.function -> where it was made
        self._instances: WeakIdMap[Instance] = WeakIdMap()  # tf.function or concrete function -> its description
        self._running: dict[int, _RunningTrace] = {}  # by id of the graph being built

    @property
    def is_tracing(self) -> bool:
        return bool(self._running)

    def install(self) -> None:
        from tensorflow.python.eager.polymorphic_function import (
            concrete_function,
            function_context,
            polymorphic_function,
            tracing_compilation,
        )
        from tensorflow.python.framework import func_graph, ops

        _require_parameters(tracing_compilation._create_concrete_function, TRACING_PARAMETERS)
        _require_parameters(concrete_function.ConcreteFunction._call_flat, RUNNING_PARAMETERS)
        self._default_graph = ops.get_default_graph
        self._function_context = function_context.make_function_context
        polymorphic, patches = polymorphic_function.Function, self.patches
        tracebacks.hide_observer(patches)
        autograph.learn_source_maps(self)
        datasets.on_new_iterator(patches, self.guarded(self._on_iterator))
        patches.before(polymorphic, "__init__", self.guarded(self._on_creation))
        self._calls.install(self._running, self._note_callee)
        patches.wrap(polymorphic, "_get_concrete_function_garbage_collected", self._wrap_request)
        patches.wrap(tracing_compilation, "_create_concrete_function", self._wrap_tracing)
        # Unlike the functions that create an op, this one is off the stack when TensorFlow notes the op's traceback.
        patches.before(func_graph.FuncGraph, "_add_op", self.guarded(self._on_operation))

    def tick(self) -> None:
        self._calls.tell_batches()

    def finish(self) -> None:
        self._calls.tell_batches()

    def records(self) -> Iterable[Record]:
        self._calls.tell_batches()  # the session asks the hooks before the probes
        return ()

    def _on_creation(self, function: Any, /, *_args: Any, **_kwargs: Any) -> None:
        self._made[function] = self.context.stacks.site(sys._getframe())

    def _on_iterator(self, iterator: Any, dataset: Any) -> None:
        functions = [(self._instance(concrete), concrete) for concrete in datasets.concrete_functions(dataset)]
        for listener in self._iteration_listeners:
            listener(Iteration(iterator, functions))

    def _instance(self, function: Any) -> Instance:
        instance = self._instances.get(function)
        if instance is None:
            if hasattr(function, "_python_function"):
                instance = self._functions.instance(function, self._made.get(function) or Site())
            else:
                instance = self._functions.anonymous(function._func_graph.name)
            self._instances[function] = instance
        return instance

    def _wrap_request(self, original: AnyFunction) -> AnyFunction:
        thread, note_owner = self._thread, self.guarded(self._note_owner)

        def request(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            outer = thread.call, thread.function
            thread.call, thread.function = None, function
            try:
                concrete = original(function, *args, **kwargs)
            except BaseException as error:
                hide_this_frame(error)
                raise
            finally:
                thread.call, thread.function = outer
            note_owner(concrete, function)
            return concrete

        return request

    def _note_owner(self, concrete: Any, function: Any) -> None:
        self._instances[concrete] = self._instance(function)

    def _note_callee(self, concrete: Any) -> None:
        if running := self._running_for(self._default_graph()):
            running.trace.callees.append(concrete)

    def _wrap_tracing(self, original: AnyFunction) -> AnyFunction:
        thread = self._thread
        trace_watchers = self._calls.trace_watchers
        begin = self.guarded(self._begin_trace)
        end = self.guarded(self._end_trace)

        def create(function_type: Any, type_context: Any, func_graph: Any, tracing_options: Any) -> Any:
            outer = thread.call, thread.function
            trace = concrete = None
            limit = _lend_stack_room(len(self._running))
            try:
                trace = begin(function_type, func_graph, tracing_options, sys._getframe())
                outer = thread.call, thread.function  # `begin` may have found an untimed call
                thread.call = thread.function = None
                trace_watchers.add(id(func_graph))
                for veto in self._vetoes if trace is not None else ():
                    if refusal := veto(trace):
                        raise refusal
                concrete = original(function_type, type_context, func_graph, tracing_options)
                return concrete
            except BaseException as error:
                hide_this_frame(error)
                if trace is not None:
                    trace.error = error
                raise
            finally:
                thread.call, thread.function = outer
                self._running.pop(id(func_graph), None)
                trace_watchers.discard(id(func_graph))
                if trace is not None:
                    end(trace, concrete)
                    trace.error = None  # its traceback leads back to this frame, and so forms a cycle
                _take_back_stack_room(limit)

        return create

    def _begin_trace(self, function_type: Any, graph: Any, options: Any, frame: FrameType) -> Trace | None:
        self._calls.find_untimed_call(frame)
        function = self._thread.function
        if getattr(function, "_function_cache", None) is options.function_cache is not None:
            instance, python_function = self._instance(function), function._python_function
        elif function is not None:
            return None  # TensorFlow's helper that initialises the function's variables
        else:
            instance, python_function = self._functions.anonymous(options.name), options.python_function
        outer = self._running_for(graph.outer_graph)
        trace = Trace(
            instance=instance,
            site=self.context.stacks.site(frame),
            graph=graph,
            function_type=function_type,
            python_function=python_function,
            owner=function,
            context=hash(self._function_context()),
            parent=outer.trace if outer else None,
            call=self._thread.call,
            started=self.context.clock(),
        )
        self._running[id(graph)] = _RunningTrace(trace, frame, UserFrames(self.context.stacks, trace.frames))
        return trace

    def _end_trace(self, trace: Trace, concrete: Any) -> None:
        trace.ended = self.context.clock()
        trace.concrete = concrete
        self._calls.end_steady_calls(trace.owner)
        self._calls.tell_batches()
        if trace.call is not None:
            trace.call.tracing_seconds += trace.seconds
        for listener in self._trace_listeners:
            listener(trace)
        self.has_news = True

    def _running_for(self, graph: Any) -> _RunningTrace | None:
        """Follows graphs and not threads: branches, loop bodies and replica threads all lead to their trace."""
        while graph is not None and graph.building_function:
            if running := self._running.get(id(graph)):
                return running
            graph = getattr(graph, "outer_graph", None)
        return None

    def _on_operation(self, graph: Any, op: Any, *_args: Any) -> None:
        running = self._running and self._running_for(graph)
        if not running:
            return
        trace = running.trace
        trace.operation_count += 1
        keras_methods.note(trace.keras_methods, sys._getframe(1), until=running.hook)
        frames = self.context.stacks.user_frames(sys._getframe(1), until=running.hook)
        if not frames or len(trace.operations) >= MOST_OPERATIONS:
            return
        lines = running.frames.note(frames)
        offsets = tuple([frame.f_lasti for frame in frames])
        trace.operations.append(Operation(op, lines, offsets, self.context.clock()))


def _lend_stack_room(outer_traces: int) -> tuple[int, int] | None:
    """Functions that nest deeply must not overflow the stack sooner for the hooks. Returns the old and new limits."""
    if not outer_traces:
        return None
    limit = sys.getrecursionlimit()
    raised = limit + HOOK_FRAMES + (LISTENER_FRAMES if outer_traces == 1 else 0)
    sys.setrecursionlimit(raised)
    return limit, raised


def _take_back_stack_room(limits: tuple[int, int] | None) -> None:
    if limits is not None and sys.getrecursionlimit() == limits[1]:  # or else the program has set its own
        with contextlib.suppress(RecursionError):
            sys.setrecursionlimit(limits[0])


def _require_parameters(function: Any, expected: tuple[str, ...]) -> None:
    found = tuple(inspect.signature(function).parameters)
    if found != expected:
        raise TfdoctorError(f"this TensorFlow's {function.__name__} takes {found}, which tfdoctor does not know")
