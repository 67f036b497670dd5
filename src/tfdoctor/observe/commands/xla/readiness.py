"""Works out whether XLA would compile the functions that ran without it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

from ....recording.common import Record, Site
from ....recording.text import RECOMPILES
from ....recording.tracing import Function
from ....recording.xla import Blocker, Misplaced, Readiness
from ....wording import listing
from ...core.events import Call
from ...core.probe import Context
from ...internals.xla import dry_run, graphs, variables
from ...internals.xla.dry_run import Answer, CompileJob, StandIn
from ...internals.xla.nodes import CALLS, Node, Shape, Subgraph, is_static
from ...probes.xla import checks, errors, flow, recompiles
from ...probes.xla.compiled import XlaProbe
from ...probes.xla.inspected_call import Identity, InspectedCall, identity
from ...probes.xla.obstacles import GraphObstacle, to_blockers, without_consequences
from ...probes.xla.origins import Origins
from . import jit_rewrites

MOST_TRACES = 4  # examined for one function; later ones nearly always differ in a shape alone
MOST_TRIALS = 200  # each takes a compile's time when the program ends
GUESSED_DIMENSION = 8  # for a size that no call showed: above 1, which would broadcast
NEVER_BLAMED = frozenset({"Const", "Identity", "NoOp", "Placeholder", "ReadVariableOp"})  # and half of any graph
LONGEST_CONSTANT = 1 << 24  # bytes of an input's value that are copied for the trial


def make_probe(context: Context) -> XlaProbe:
    return XlaProbe(context, TrialCompiler(predict_gpu=context.settings.xla_device == "gpu"))


@dataclass(eq=False)
class TrialCompile:
    """One function, to be compiled once the program has ended."""

    function: Function
    site: Site
    scope: Subgraph
    nodes: list[Node]
    origins: Origins
    job: CompileJob
    blockers: list[Blocker]  # what the graph shows; a compile that succeeds overrules them
    facts: list[Record]  # what a compile on this CPU cannot show
    remarks: list[str]
    is_faithful: bool  # the trial compiles the very graph and inputs that XLA would get
    answer: Answer = field(default_factory=lambda: Answer(trouble="the program had not ended, so nothing was compiled"))

    @property
    def is_blocked(self) -> bool:
        found = [*self.facts, *self.blockers]
        return any(isinstance(item, Misplaced) or (isinstance(item, Blocker) and item.certain) for item in found)

    def records(self) -> list[Record]:
        return [*self.facts, *self.blockers, self._verdict()]

    def _verdict(self) -> Readiness:
        verdict = functools.partial(Readiness, self.function, self.site)
        if self.is_blocked:
            return verdict("blocked")
        if self.answer.trouble:
            return verdict("undecided", (self.answer.trouble,))
        if self.answer.error:
            reason = "a trial compile failed for a reason that tfdoctor cannot place; jit_compile=True will show it"
            return verdict("undecided", (reason,))
        if any(isinstance(item, Blocker) for item in self.facts):
            return verdict("undecided", ("it compiles, but gives wrong results if its TensorArray ever has to grow",))
        return verdict("ready", tuple(self.remarks))

    def settle(self, answer: Answer) -> None:
        if not answer.error and not answer.trouble:
            self.blockers = []
        elif answer.error and not self.blockers:
            self.blockers, answer = self._explain(answer.error)
        self.answer = answer

    def _explain(self, error: str) -> tuple[list[Blocker], Answer]:
        found = errors.explain(error, self.scope, self.nodes)
        involved = [errors.named_node(error, self.nodes), *(item.cause for item in found)]
        if any(jit_rewrites.is_artefact(node, self.scope) for node in involved if node):
            return [], Answer(trouble="TensorFlow traces part of it differently under XLA, so only trying will tell")
        if not found and self.is_faithful:
            found = [GraphObstacle("refused", involved[0])]
        found = without_consequences(found, (item for item in self.facts if isinstance(item, Blocker)))
        return to_blockers(found, self.origins, self.function, self.site, "uncompiled"), Answer(error)


class TrialCompiler:
    def __init__(self, predict_gpu: bool) -> None:
        self._predict_gpu = predict_gpu
        self._trials: list[TrialCompile] = []
        self._traces: dict[Identity, int] = {}
        self._verdicts: dict[Identity, Readiness] = {}  # those that need no trial

    def wants(self, call: Call) -> bool:
        return self._traces.get(identity(call.instance.function, call.site), 0) < MOST_TRACES

    def give_up(self, function: Function, site: Site, reason: str) -> None:
        self._verdicts[identity(function, site)] = Readiness(function, site, "undecided", (reason,))

    def note_compiled(self, function: Function, site: Site, *remarks: str) -> None:
        self._verdicts.setdefault(identity(function, site), Readiness(function, site, "compiled", remarks))

    def note_refused(self, function: Function, site: Site) -> None:
        self._verdicts[identity(function, site)] = Readiness(function, site, "blocked")

    def examine(self, inspected: InspectedCall) -> None:
        """Takes a call that worked, of a function that did not ask for XLA itself."""
        function, site, root = inspected.call.instance.function, inspected.call.site, inspected.root
        key = identity(function, site)
        self._traces[key] = self._traces.get(key, 0) + 1
        parts = list(root.compiled_parts())
        own = {part.function.name: None for part in parts if part.function and part.function.defined}
        # A part that the user chose settles the matter. A library's may be small, as an optimiser's update is.
        if own or 2 * sum(map(_size, parts)) > _size(root):
            self.note_compiled(function, site, *([f"the part in {listing(list(own))}"] if own else []))
        elif len(self._trials) >= MOST_TRIALS:
            self.give_up(function, site, f"only the first {MOST_TRIALS} traces are examined")
        else:
            library = graphs.definitions(inspected.call.concrete)
            scope, fed = _step_of(root) if function.defined is None else (root, [])
            if self._add(inspected, scope, function, library, fed).is_blocked:
                self._examine_parts(inspected, scope, library)

    def _examine_parts(self, inspected: InspectedCall, scope: Subgraph, library: dict[str, bytes]) -> None:
        """The user's functions within a blocked one may be worth compiling on their own."""
        for inner in _called(scope):
            function = inner.function
            if function and function.defined and (function, None) not in self._traces:
                self._traces[function, None] = 1
                self._add(inspected, inner, function, library, [])

    def compile_all(self) -> None:
        trials = list(self._trials)
        for trial, answer in zip(trials, dry_run.compile_all([trial.job for trial in trials]), strict=True):
            trial.settle(answer)

    def records(self) -> Iterator[Record]:
        yield from list(self._verdicts.values())
        for trial in list(self._trials):
            yield from trial.records()

    def _add(
        self, inspected: InspectedCall, scope: Subgraph, function: Function, library: dict[str, bytes], fed: list[Node]
    ) -> TrialCompile:
        site, origins = inspected.call.site, inspected.origins
        nodes = [node for node in flow.live_nodes(scope) if node not in fed]
        found = [item for item in inspected.obstacles(scope, nodes) if not _is_artefact(item, scope)]
        arrays = [item for item in found if item.obstacle == "growing-array"]  # these may compile, and be wrong
        blockers = to_blockers((item for item in found if item not in arrays), origins, function, site, "uncompiled")
        facts: list[Record] = [
            *to_blockers(arrays, origins, function, site, "uncompiled"),
            *to_blockers((i for i in found if i.obstacle == "boundary"), origins, function, site, "uncompiled"),
            *inspected.misplaced(scope, inspected.device, "uncompiled"),
            *(inspected.gpu_predictions(scope, nodes) if self._predict_gpu else ()),
        ]
        inputs, guessed = _stand_ins(inspected, scope, fed)
        rewrites = jit_rewrites.rewrites(inspected.root, _open_size(scope, inputs))
        job = CompileJob(scope.name, library, inputs, rewrites, bool(fed))
        reads_state = any(item.is_variable and item.contents for item in inputs)  # read after the call changed it
        is_faithful = not (guessed or rewrites or reads_state)
        remarks = _remarks(inspected, scope, guessed, bool(rewrites))
        trial = TrialCompile(function, site, scope, nodes, origins, job, blockers, facts, remarks, is_faithful)
        trial.facts += checks.ignored_checks(nodes, origins, function, site, "uncompiled")
        if not blockers:  # then XLA's error has to be placed, after the graph is gone
            for node in scope.walk():
                if node.type not in NEVER_BLAMED:
                    node.frames()
        self._trials.append(trial)
        return trial


def _is_artefact(item: GraphObstacle, scope: Subgraph) -> bool:
    if item.obstacle == "unbounded-loop":
        return item.cause is not None and jit_rewrites.gets_a_bound(item.cause)
    node = item.surfaced or item.cause
    return item.obstacle != "growing-loop" and node is not None and jit_rewrites.is_artefact(node, scope)


def _size(scope: Subgraph) -> int:
    return sum(1 for _ in scope.walk())


def _reads_iterator(scope: Subgraph) -> bool:
    return any(node.type.startswith("IteratorGetNext") for node in scope.walk())


def _called(scope: Subgraph) -> Iterator[Subgraph]:
    """The functions that `scope` calls, without the halves that a gradient splits one into."""
    bodies = (node.bodies[0] for node in scope.walk() if node.type in CALLS)
    return (body for body in bodies if not body.name.startswith("__forward") and "__backward" not in body.name)


def _step_of(root: Subgraph) -> tuple[Subgraph, list[Node]]:
    """The part that Keras would compile: the step, without the fetching of its batch, which is fed in its place."""
    fetches = [node for node in root.nodes if node.type == "IteratorGetNext"]
    wraps_logs = any(node.type == "OptionalFromValue" for node in root.nodes)  # as Keras 3.13 does, outside its step
    if (fetches and not wraps_logs) or not _reads_iterator(root):
        return root, fetches
    return max((body for body in _called(root) if not _reads_iterator(body)), key=_size, default=root), []


def _stand_ins(inspected: InspectedCall, scope: Subgraph, fed: list[Node]) -> tuple[list[StandIn], bool]:
    """The inputs for a trial compile, and whether anything about them had to be guessed."""
    constants = flow.constant_arguments(scope)
    inputs, guessed = [], False
    for position, argument in enumerate(scope.arguments):
        tensor = inspected.tensor_for(argument)
        made = inspected.variable_origins.get(tensor)
        if argument.dtypes[0] == "resource" and made is None:  # a table or iterator: what uses it is the blocker
            inputs.append(StandIn("float32", (), is_variable=True))
            continue
        dtype, shape = (made.dtype, made.shape) if made else (argument.dtypes[0], argument.shapes[0])
        contents = None
        if (
            tensor is not None
            and dtype not in ("string", "variant")
            and (position in constants or not is_static(shape))
        ):
            if made or position in constants:
                value = variables.value_of(tensor, dtype if made else "")
                shape, contents = value.shape, value.tobytes() if value.nbytes <= LONGEST_CONSTANT else None
            else:
                shape = variables.shape_of(tensor)
        guessed |= not is_static(shape) or (position in constants and contents is None)
        inputs.append(StandIn(dtype, _filled(shape), contents, made is not None))
    for node in fed:
        guessed |= not all(map(is_static, node.shapes))
        inputs += [StandIn(dtype, _filled(shape)) for dtype, shape in zip(node.dtypes, node.shapes, strict=True)]
    return inputs, guessed


def _open_size(scope: Subgraph, inputs: list[StandIn]) -> int:
    """The first size that the trace left open, which is nearly always the batch's."""
    pairs = (
        zip(node.shapes[0] or (), given.shape, strict=False)
        for node, given in zip(scope.arguments, inputs, strict=False)
    )
    return next((size for pair in pairs for traced, size in pair if traced is None), GUESSED_DIMENSION)


def _filled(shape: Shape) -> tuple[int, ...]:
    return tuple(GUESSED_DIMENSION if size is None else size for size in shape or ())


def _remarks(inspected: InspectedCall, scope: Subgraph, guessed: bool, is_rewritten: bool) -> list[str]:
    parts = [reader.part for reader in recompiles.key_readers(inspected, scope)]
    if is_rewritten:  # under XLA the gradients of its loops and branches are built otherwise, and need other constants
        parts = [part for part in parts if not part.origin.gradient]
    remarks = []
    for word, is_shape in (("shape", True), ("value", False)):
        if names := list(dict.fromkeys(part.name for part in parts if (part.dependence == "shape") == is_shape)):
            remarks.append(f"{RECOMPILES} {word} of {listing(names)}")
    return [*remarks, f"tried with {GUESSED_DIMENSION} for sizes that no call showed"] if guessed else remarks
