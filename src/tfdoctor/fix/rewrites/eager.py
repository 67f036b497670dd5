"""Compiles eager code: a whole function, some statements of a function or a loop, or all that a switch kept eager."""

from __future__ import annotations

import ast
import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

from ...diagnose.time.eager_hot import hot_code
from ...recording.tracing import Traces
from ...recording.transcript import KERAS_RUNS, Argument
from .. import edits
from ..case import Case
from ..edits import Edit
from ..proposal import Proposal, Review, WatchedResults, watch_function
from ..reading import liveness
from ..reading.project import Code
from ..reading.source import SourceFile, end_of, last_name, position
from ..refusal import Refusal
from ..safety import graph_mode
from . import amending, eager_arguments, eager_statements
from .callers import import_tensorflow, tensorflow_in
from .eager_arguments import Conversions
from .eager_lifting import KEPT_DECORATORS, Lifting, trains
from .eager_obstacles import Obstacles
from .eager_parts import Part
from .eager_statements import Step


def compile_hot_code(case: Case) -> list[Proposal]:
    hot = next(each for each in hot_code(case.recording) if each.location == case.finding.location)
    if hot.region is None:
        return [_remove_switch(case)]
    source, line = case.source, case.location.line
    loops = (node for node in source.nodes if isinstance(node, ast.For | ast.While) and node.lineno == line)
    scope = next(loops, None) if hot.region.is_loop else source.definition_at(line)
    if scope is None or isinstance(scope, ast.Lambda):
        raise Refusal("the code is not a plain function or loop")
    obstacles = Obstacles(case, scope)
    can_be_decorated = isinstance(scope, ast.FunctionDef) and _can_be_decorated(source, obstacles, scope)
    if can_be_decorated and not _needs_preparing(obstacles, scope):
        return [_decorate(case, scope)]
    try:
        step = eager_statements.choose(case, obstacles, hot.region, scope)
        proposals = [Lifting(case, obstacles, step).proposal()]
    except Refusal:
        if not can_be_decorated:
            raise
        return [_decorate(case, scope)]
    is_all_graph = step.statements == scope.body and not step.hoisted and not step.deferred
    if isinstance(scope, ast.For) and is_all_graph and _only_counts(source, scope):
        whole = Step([scope], [Part(scope, "graph", frozenset(), frozenset())])
        proposals.insert(0, Lifting(case, obstacles, whole, is_whole_loop=True).proposal())
    return proposals


def _only_counts(source: SourceFile, loop: ast.For) -> bool:
    """Then all its passes can be one call, which tiny ones need. A training step may make variables, so it cannot."""
    is_range = isinstance(loop.iter, ast.Call) and ast.unparse(loop.iter.func) == "range"
    if not is_range or loop.orelse or not isinstance(loop.target, ast.Name) or trains([loop]):
        return False
    reads = (read.id for read in liveness.inputs_of(source, loop.body))
    return loop.target.id not in (*reads, *liveness.outputs_of(source, [loop]))


def _can_be_decorated(source: SourceFile, obstacles: Obstacles, function: ast.FunctionDef) -> bool:
    is_plain = all(last_name(decorator) in KEPT_DECORATORS for decorator in function.decorator_list)
    return is_plain and not obstacles.in_function(Code(source, function))


def _needs_preparing(obstacles: Obstacles, function: ast.stmt) -> bool:
    """Whether it has no effect, and still needs Python at each call: to convert a batch, or to read what changes."""
    nodes = [node for statement in getattr(function, "body", ()) for node in ast.walk(statement)]
    if any(obstacles.converts(node) or obstacles.changes_between_calls(node) for node in nodes):
        return True
    return any(isinstance(node, ast.Expr) and obstacles.at(node) for node in nodes)


def _decorate(case: Case, function: ast.stmt, arguments: Sequence[Argument] = ()) -> Proposal:
    assert isinstance(function, ast.FunctionDef)
    source = case.source
    code = Code(source, function)
    reads = {parameter.arg: _reads_as_given(code, parameter.arg) for parameter in code.parameters}
    conversions = eager_arguments.plan(case, reads, arguments)
    found = [
        edits.decorate(source, function, f"{tensorflow_in(source)}.function"),
        *import_tensorflow(source, function),
        *(edits.wrap(source, read, conversions.cast(source)) for read in conversions.casts),
        *_convert_lists(case, code, conversions),
    ]
    if conversions.rounded:
        first = function.body[ast.get_docstring(function) is not None]
        found.append(Edit(source, first, before=conversions.first_lines(source)))
    return Proposal(
        f"compile {code.name}",
        tuple(found),
        conversions.doubts,
        watch_function(code),
        review=functools.partial(amending.review, code.name, check=graph_mode.check),
        adapt=functools.partial(_decorate, case, function),
    )


def _reads_as_given(code: Code, parameter: str) -> list[ast.Name]:
    """Up to the statement that assigns it again."""
    source, function = code
    stores = [binding for binding in source.bindings_in(function, parameter) if not isinstance(binding, ast.arg)]
    ends = [end_of(source.statement(store)) for store in stores]
    return [read for read in source.reads(function, parameter) if all(position(read) < end for end in ends)]


def _convert_lists(case: Case, code: Code, conversions: Conversions) -> list[Edit]:
    """In each caller, since the items of a list would be traced one by one."""
    found = []
    for source, mention in case.project.mentions(code) if conversions.lists else ():
        call = source.parent(mention)
        bound = code.bind(call) if isinstance(call, ast.Call) and call.func is mention else None
        for name, argument in (bound or {}).items():
            if name in conversions.lists:
                found.append(edits.wrap(source, argument, conversions.as_tensor(source, name)))
                found += import_tensorflow(source, call)
    return found


def _remove_switch(case: Case) -> Proposal:
    source, name = case.source, case.finding.subject
    calls = source.calls_at(case.location.line)
    options = [(call, word.value) for call in calls for word in call.keywords if word.arg == "run_eagerly"]
    switches = [call for call in calls if last_name(call.func).endswith("run_functions_eagerly")]
    if switches and _is_true_statement(source, switches[0]):
        statement = source.statement(switches[0])
        is_alone = len(source.block(statement)) == 1
        edit = Edit(source, statement, before="pass\n" if is_alone else "", removes=True)
    elif options and not switches and isinstance(options[0][1], ast.Constant):
        edit = edits.remove_keyword(source, options[0][0], "run_eagerly")
    else:
        raise Refusal(f"{name} is not set to a plain True on this line, so it is for you to turn off")
    known = {each.function.name for each in case.recording.of(Traces)}
    return Proposal(
        f"remove {name}", (edit,), watch=WatchedResults(KERAS_RUNS), review=functools.partial(_review_all, known)
    )


def _is_true_statement(source: SourceFile, call: ast.Call) -> bool:
    arguments = [*call.args, *(word.value for word in call.keywords)]
    return isinstance(source.parent(call), ast.Expr) and all(isinstance(each, ast.Constant) for each in arguments)


def _review_all(known: Collection[str], patched: Case) -> Review:
    """Of each function that was not traced before, or that is Keras's, whose models share one name for it."""
    traced = dict.fromkeys(each.function for each in patched.recording.of(Traces) if each.inside is None)
    new = [each for each in traced if not each.dataset and not (each.defined and each.name in known)]
    doubts = [doubt for function in new for doubt in graph_mode.check(replace(patched, compiled=function))]
    return Review(doubts + graph_mode.about_untraced_code(patched))
