"""Compares the traces of each function with one another, to learn what a single trace would have to do."""

from __future__ import annotations

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from ....recording.common import Location, Record
from ....recording.evidence import (
    Body,
    GlobalSeed,
    GraphSummary,
    KerasInputs,
    SizeRead,
    TraceEvidence,
    UserFiles,
    VariableReads,
    VaryingConstants,
)
from ....recording.tracing import Function
from ...core import frames, values
from ...core.events import Instance, Operation, Trace
from ...core.probe import Context, Probe
from ...internals import graphs, keras, results
from ...internals.functions import entry_point
from ...internals.key_parts import Part
from .. import seeding
from . import graph_summaries
from .inputs import InputTally, parts_of, saved_parts
from .reach import ReachFinder

KERAS_BATCH_SIZE = 32  # what `predict` and `fit` split their input into by default
COMPARED_TRACES = 16  # of one function; the first few show how its values enter the graph
SUMMARISED_TRACES = 200  # of one function; each takes about a kilobyte of the recording
SMALL_CONSTANT = 8  # elements: a scalar, a shape or a slice bound
FLOAT32_ROUNDING = 1e-6
SMALL_INPUT = 2**16  # elements; the activations of such a batch fit in any memory

Line = tuple[str, int]
Parts = Mapping[tuple[str, bool], Part]


@dataclass(frozen=True)
class _Constant:
    elements: tuple[Any, ...]
    dtype: str
    line: Line


@dataclass(frozen=True)
class _Graph:
    parts: Parts
    constants: list[_Constant | None]
    shapes: list[tuple[int | None, ...] | None]


@dataclass
class _FunctionEvidence:
    reach: ReachFinder
    inputs: dict[tuple[str, bool], InputTally] = field(default_factory=dict)
    bodies: dict[tuple[str, int, str], set[int]] = field(default_factory=lambda: defaultdict(set))
    graphs: dict[tuple[str, ...], _Graph] = field(default_factory=dict)  # the latest with each list of operations
    constants: dict[Line, VaryingConstants] = field(default_factory=dict)
    sizes: dict[tuple[Line, str], str] = field(default_factory=dict)
    varying_sizes: set[Line] = field(default_factory=set)
    summaries: list[GraphSummary] = field(default_factory=list)
    instances: dict[Instance, int] = field(default_factory=dict)
    walked: set[object] = field(default_factory=set)  # the objects and argument types whose reach is known
    callers: dict[Location, ReachFinder] = field(default_factory=dict)
    traces: int = 0
    sizes_follow: bool = False
    random: bool = False

    def compare(self, old: _Graph, new: _Graph) -> None:
        changed = {key: (old.parts[key], part) for key, part in new.parts.items() if key in old.parts}
        self.sizes_follow |= old.shapes != new.shapes and all(a.shape == b.shape for a, b in changed.values())
        pairs = [(a, b) for a, b in zip(old.constants, new.constants, strict=True) if a and b]
        pairs = [(a, b) for a, b in pairs if repr(a.elements) != repr(b.elements)]  # NaN is unequal to itself
        for before, after in pairs:
            for key, (was, now) in changed.items():
                if _holds(before, was) and _holds(after, now):
                    self.inputs[key].add_constant(after.dtype)
        for line, count in Counter(after.line for _, after in pairs).items():
            dtypes = tuple(sorted({after.dtype for _, after in pairs if after.line == line}))
            if line not in self.constants or count > self.constants[line].count:
                self.constants[line] = VaryingConstants(*line, count, dtypes)


class EvidenceProbe(Probe):
    OBSERVES = "what the traces of a function have in common"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tallies: dict[Function, _FunctionEvidence] = defaultdict(
            lambda: _FunctionEvidence(ReachFinder(context.stacks.is_user_file))
        )
        self._keras_inputs: dict[Location, KerasInputs] = {}
        self._seed: GlobalSeed | None = None
        self._variable_reads: dict[Location, None] = {}
        self._files: tuple[str, ...] = ()
        # What nested traces and shape reads add, until the outermost trace ends.
        self._operations: list[Operation] = []
        self._sizes: list[tuple[Line, str, str]] = []
        self._has_made_variables = False
        self._newest_variable = -1

    def install(self) -> None:
        results.on_size_read(self.patches, self.guarded(self._on_size_read))
        keras.before_method(self, "predict", self._on_predict)
        keras.before_method(self, "fit", self._on_fit)
        results.on_global_seed(self.patches, self.guarded(self._on_seed))
        results.on_new_variable(self.patches, self.guarded(self._on_variable))
        if not self.context.settings.proving:
            results.on_variable_read(self.patches, self.guarded(self._on_variable_read))

    def _on_seed(self, seed: Any) -> None:
        if seed is not None and self._seed is None and not _is_seeded_by_tfdoctor(sys._getframe()):
            self._seed = GlobalSeed(self.context.stacks.nearest(sys._getframe()))

    def _on_variable_read(self) -> None:
        if results.is_eager() and (location := self.context.stacks.nearest(sys._getframe())):
            self._variable_reads[location] = None

    def _on_variable(self, variable: Any) -> None:
        storage = results.storage_of(variable)
        if storage is not None and storage > self._newest_variable:
            self._newest_variable = storage
            self._has_made_variables |= self.context.is_tracing()

    def _on_size_read(self, size: Any, index: Any) -> None:
        frame: Any = sys._getframe(4)  # past this probe's guard and the hook
        if self.context.stacks.is_user_file(frame.f_code.co_filename) and not results.is_eager():
            code, line = self.context.stacks.line_of(frame)
            self._sizes.append(((code.co_filename, line), repr(index), repr(size)))

    def _on_fit(
        self, model: Any, x: Any = None, y: Any = None, batch_size: int | None = None, *_args: Any, **_kw: Any
    ) -> None:
        self._on_predict(model, x, batch_size)

    def _on_predict(self, _model: Any, x: Any = None, batch_size: int | None = None, *_args: Any, **_kw: Any) -> None:
        import tensorflow as tf

        if location := self.context.stacks.nearest(sys._getframe()):
            sizes = [values.length(leaf) for leaf in tf.nest.flatten(x)]
            fits = all(size is not None and 0 < size <= (batch_size or KERAS_BATCH_SIZE) for size in sizes)
            small = batch_size is None and all(map(_is_small, tf.nest.flatten(x)))
            so_far = self._keras_inputs.get(location, KerasInputs(location, True, True))
            self._keras_inputs[location] = KerasInputs(location, fits and so_far.single_batches, small and so_far.small)

    def on_trace(self, trace: Trace) -> None:
        tally = self._tallies[trace.root.instance.function]
        for frame in trace.frames.values():
            tally.bodies[frame.code.co_filename, frame.code.co_firstlineno, frame.code.co_name] |= frame.lines
        self._operations += trace.operations
        if trace.parent is not None:
            return
        operations, self._operations = self._operations, []
        sizes, self._sizes = self._sizes, []
        has_made_variables, self._has_made_variables = self._has_made_variables, False
        if trace.concrete is None or (trace.call is None and trace.instance.function.restored):
            return
        parts = parts_of(trace)
        for key, part in parts.items():
            tally.inputs.setdefault(key, InputTally(*key, part)).add(part)
        for key, part in saved_parts(trace):
            if key in tally.inputs:
                tally.inputs[key].open_sizes(part)
        if tally.traces < COMPARED_TRACES:
            tally.random |= any(results.draws_at_random(operation.op) for operation in operations)
            structure, graph = tuple(operation.op.type for operation in operations), _describe(parts, operations)
            if structure in tally.graphs:
                tally.compare(tally.graphs[structure], graph)
            tally.graphs[structure] = graph
        tally.traces += 1
        _add_sizes(tally, sizes)
        if not self.context.settings.proving and len(tally.summaries) < SUMMARISED_TRACES:
            _add_summary(tally, trace, parts, has_made_variables)
            self._add_reach(tally, trace, parts)

    def _add_reach(self, tally: _FunctionEvidence, trace: Trace, parts: Parts) -> None:
        function, receiver = entry_point(trace.python_function)
        # The second trace may see what the first one built. After that, only other objects can bring anything new.
        objects = tuple((part.detail, part.token) for part in parts.values() if part.kind == "object")
        key = (min(tally.traces, 2), trace.instance, objects)
        if key not in tally.walked:
            tally.walked.add(key)
            tally.reach.add_function(function, receiver, _named_arguments(trace))
        if trace.instance.function.defined is None:
            self._add_caller(tally)

    def _add_caller(self, tally: _FunctionEvidence) -> None:
        stacks = self.context.stacks
        for frame in stacks.user_frames(sys._getframe())[:1]:
            code = frame.f_code
            start = Location(code.co_filename, code.co_firstlineno)
            if code.co_name != "<module>":
                finder = tally.callers.setdefault(start, ReachFinder(stacks.is_user_file, start))
                finder.add_running(code, frame.f_globals, frames.variables_of(frame))

    def finish(self) -> None:
        files = (values.instance_dict(module).get("__file__") for module in list(sys.modules.values()))
        stacks = self.context.stacks
        sources = {file for file in files if type(file) is str and file.endswith(".py")} - stacks.rewritten.keys()
        self._files = tuple(sorted(filter(stacks.is_user_file, sources)))

    def records(self) -> Iterable[Record]:
        for function, tally in list(self._tallies.items()):
            size_lines = dict.fromkeys(line for line, _ in list(tally.sizes))
            yield TraceEvidence(
                function,
                inputs=tuple(each.record() for each in list(tally.inputs.values())),
                bodies=tuple(Body(*key, tuple(sorted(lines))) for key, lines in list(tally.bodies.items())),
                constants=tuple(tally.constants.values()),
                size_reads=tuple(SizeRead(*line, line in tally.varying_sizes) for line in size_lines),
                sizes_follow=tally.sizes_follow,
                random=tally.random,
                graphs=tuple(tally.summaries),
                reach=tally.reach.record(),
                callers=tuple(finder.record() for finder in list(tally.callers.values())),
                made=next((instance.made for instance in reversed(list(tally.instances))), None),
            )
        yield from list(self._keras_inputs.values())
        if self._seed:
            yield self._seed
        if self._variable_reads:
            yield VariableReads(tuple(self._variable_reads))
        if self._files:
            yield UserFiles(self._files)


def _is_seeded_by_tfdoctor(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_globals is vars(seeding):
            return True
        frame = frame.f_back
    return False


def _add_summary(tally: _FunctionEvidence, trace: Trace, parts: Parts, has_made_variables: bool) -> None:
    summary = GraphSummary(
        instance=tally.instances.setdefault(trace.instance, len(tally.instances)),
        context=trace.context,
        arguments=graph_summaries.arguments(parts),
        resources=graph_summaries.resources(trace),
        lines=() if has_made_variables else graph_summaries.lines(trace),
    )
    tally.summaries.append(summary)


def _named_arguments(trace: Trace) -> dict[str, Any]:
    """By parameter. A trace that `get_concrete_function` asked for has no call, and only its signature tells."""
    positional, keywords = trace.concrete.graph.structured_input_signature or ((), {})
    if trace.call is not None:
        positional, keywords = trace.call.args, trace.call.kwargs
    names = list(trace.function_type.parameters)
    named: dict[str, Any] = defaultdict(list)
    for index, argument in enumerate(positional):
        named[names[min(index, len(names) - 1)]].append(argument)
    return {**named, **keywords}


def _is_small(leaf: Any) -> bool:
    is_dense = values.is_array(leaf) or values.is_named(leaf, "EagerTensor")
    return is_dense and 0 < math.prod(leaf.shape) <= SMALL_INPUT


def _add_sizes(tally: _FunctionEvidence, reads: Iterable[tuple[Line, str, str]]) -> None:
    """A helper may read many sizes in one trace. What matters is whether the next trace reads the same ones."""
    by_place: dict[tuple[Line, str], set[str]] = defaultdict(set)
    for line, index, size in reads:
        by_place[line, index].add(size)
    for key, sizes in by_place.items():
        seen = " ".join(sorted(sizes))
        if tally.sizes.setdefault(key, seen) != seen:
            tally.varying_sizes.add(key[0])


def _describe(parts: Parts, operations: list[Operation]) -> _Graph:
    shapes = [graphs.shape_of(output) for operation in operations for output in operation.op.outputs]
    return _Graph(parts, [_constant(operation) for operation in operations], shapes)


def _constant(operation: Operation) -> _Constant | None:
    elements = results.small_constant(operation.op, SMALL_CONSTANT)
    if elements is None:
        return None
    return _Constant(elements, operation.op.outputs[0].dtype.name, operation.lines[0])


def _holds(constant: _Constant, part: Part) -> bool:
    if part.kind != "value" or not isinstance(part.token, int | float) or part.detail not in ("int", "float"):
        return False
    numbers = [element for element in constant.elements if isinstance(element, int | float)]
    return any(math.isclose(number, part.token, rel_tol=FLOAT32_ROUNDING) for number in numbers)
