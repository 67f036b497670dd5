"""Completes a patch after which a function retraces, with the rewrite for that fault."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...recording.tracing import Traces
from ...recording.transcript import TRIAL_TRACES
from ..case import Case
from ..proposal import Review
from ..refusal import Refusal
from . import scalars, shapes

MOST_SHAPES = 3  # traces for other sizes that are left alone, as for a short last batch


def review(name: str, patched: Case, check: Callable[[Case], list[str]]) -> Review:
    """For the function of that name in the patched run, which may come with its class. `check` gives its doubts."""
    traced = {each.function for each in patched.recording.of(Traces) if each.inside is None}
    named = [function for function in traced if function.defined and f".{function.name}".endswith(f".{name}")]
    if len(named) != 1:
        return Review([f"the traces of {name} could not be told from others"])
    case = replace(patched, compiled=named[0])
    doubts = check(case)
    is_endless = sum(each.count for each in case.traces) >= TRIAL_TRACES
    cures = []
    if any(change.detail in ("int", "float", "NoneType") for change in case.changes("value")):
        cures.append(scalars.pass_as_tensor)
    if case.changes("shape") and sum(each.retraces for each in case.traces) > MOST_SHAPES:
        cures.append(shapes.open_sizes)
    amendments = []
    for cure in cures:
        try:
            amendments.append(cure(case)[0])
        except Refusal:
            if is_endless:
                raise
    if is_endless and not amendments:
        raise Refusal(f"{name} would be traced again and again")
    doubts += [doubt for each in amendments for doubt in (*each.doubts, each.risk) if doubt]
    found = tuple(edit for each in amendments for edit in each.edits)
    return Review(doubts, ", and ".join(each.description for each in amendments), found)
