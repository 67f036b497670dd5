"""The calls of a model's `fit`, `evaluate` and `predict` whose data the run did not show.

A setting of `compile` holds for all of them, and Keras may reject it for some data. Keras 2 does so for
`steps_per_execution` and a dataset of unknown length.
"""

from __future__ import annotations

import ast

from ...recording.evidence import FinishedKerasCall
from ...recording.time import Fit
from ..case import Case
from ..reading.source import SourceFile, last_name
from .linking import aliases_in
from .merging import Doubt, merged
from .timing import SetUpTiming

KERAS_LOOPS = ("fit", "evaluate", "predict")
_VALIDATION = ("validation_data", "validation_split")
_RISK = "and Keras may reject the setting for that data"


def about_keras_calls(case: Case, models: list[ast.expr]) -> list[str]:
    """`models` are the expressions for the model whose setting changes."""
    graph = aliases_in(case.project)
    related = set(graph.related(models, "stock"))
    has_escaped = any(hazard.action == "escape" for point in related for hazard in graph.hazards_at(point))
    found = []
    for source, method in case.project.nodes(ast.Attribute):
        is_library_function = source.qualified(method) and case.project.is_library(source, method)
        is_loop = method.attr in KERAS_LOOPS and not is_library_function
        if is_loop and (has_escaped or method.value in related) and (doubt := _about_use(case, source, method)):
            found.append(doubt)
    return merged(found)


def _about_use(case: Case, source: SourceFile, method: ast.Attribute) -> Doubt | None:
    call = source.parent(method)
    if not isinstance(call, ast.Call) or not _was_seen(case, source, call, method.attr):
        return Doubt(source.quote(call), f"has data that this run did not get through, {_RISK}")
    for keyword in call.keywords:
        validates = keyword.arg in _VALIDATION and ast.unparse(keyword.value) != "None"
        if validates and not _was_seen(case, source, call, "evaluate"):
            return Doubt(source.quote(keyword), f"has data that this run did not get through, {_RISK}")
    if _may_get_other_data(case, source, call):
        return Doubt(source.quote(call), f"may be given other data in a longer run, {_RISK}")
    return None


def _was_seen(case: Case, source: SourceFile, call: ast.Call, method: str) -> bool:
    """Keras has accepted the data of a `fit` that has begun, and a trial often ends within one."""
    if method == "fit":
        locations = [fit.location for fit in case.recording.of(Fit)]
    else:
        locations = [seen.location for seen in case.recording.of(FinishedKerasCall) if seen.method == method]
    for location in locations:
        if location.file.endswith(".py") and case.project.source(location.file) is source:
            alike = [other for other in source.calls_at(location.line) if last_name(other.func) == last_name(call.func)]
            if alike == [call]:
                return True
    return False


def _may_get_other_data(case: Case, source: SourceFile, call: ast.Call) -> bool:
    """Whether a branch chooses the data, or the line can run again with data that is not set just once."""
    timing = SetUpTiming(case.project, (), ())
    data = [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg in ("x", "validation_data"))]
    if not source.loops(call) and timing.runs_once(source, source.scope(call)):
        return any(_is_assigned_in_branch(source, node, call) for argument in data for node in ast.walk(argument))
    for argument in data:
        for name in argument.elts if isinstance(argument, ast.Tuple) else [argument]:
            bindings = source.bindings(name) if isinstance(name, ast.Name) else []
            if len(bindings) != 1 or source.loops(bindings[0]):
                return True
            if not timing.runs_once(source, source.scope(bindings[0])):
                return True
    return False


def _is_assigned_in_branch(source: SourceFile, node: ast.AST, call: ast.Call) -> bool:
    for binding in source.bindings(node) if isinstance(node, ast.Name) else ():
        if any(isinstance(outer, ast.If) and not source.contains(outer, call) for outer in source.ancestors(binding)):
            return True
    return False
