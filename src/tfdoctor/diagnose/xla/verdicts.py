"""For `tfdoctor xla`: one line on each function."""

from __future__ import annotations

from collections.abc import Iterable

from ...findings import Verdict
from ...recording.common import Location, Recording
from ...recording.xla import Blocker, Misplaced, Outcome, Readiness
from ..naming import display_name
from . import standing

WORST_FIRST: tuple[Outcome, ...] = ("blocked", "undecided", "ready", "compiled")
CAUSES = {
    "boundary": "a result or argument that XLA cannot pass",
    "unbounded-loop": "a gradient through an unbounded loop",
    "growing-loop": "a loop variable that changes shape",
    "growing-array": "a growing TensorArray",
    "growing-variable": "a variable that changes shape",
    "branches": "branches of different shapes",
    "data-size": "a size that depends on the data",
    "loop-value": "a size that changes in a loop",
    "random-value": "a random size",
    "computed-value": "a size that is computed at run time",
}

_Key = tuple[str, Location | None]


def verdicts(recordings: Iterable[Recording]) -> tuple[Verdict, ...]:
    """A function is as ready as the least ready of its traces, in any process."""
    seen: dict[_Key, list[Readiness]] = {}
    causes: dict[_Key, list[str]] = {}
    for recording in recordings:
        for readiness in recording.of(Readiness):
            seen.setdefault(_key(readiness), []).append(readiness)
        blockers = sorted(recording.of(Blocker), key=standing.rank)
        obstacles: list[Blocker | Misplaced] = [*blockers, *recording.of(Misplaced)]
        for obstacle in obstacles:
            if isinstance(obstacle, Misplaced) or obstacle.certain:
                causes.setdefault(_key(obstacle), []).append(_cause(obstacle))
    rows = []
    for key, records in seen.items():
        outcome: Outcome = "blocked"
        remarks = causes.get(key, [])
        if not remarks:
            outcome = min((record.outcome for record in records), key=WORST_FIRST.index)
            for record in records:
                if record.outcome == outcome:
                    remarks += record.remarks
        rows.append(Verdict(*key, outcome, tuple(dict.fromkeys(remarks))))
    return tuple(sorted(rows, key=lambda row: WORST_FIRST.index(row.outcome)))


def _key(record: Readiness | Blocker | Misplaced) -> _Key:
    return display_name(record.function, record.site), record.function.defined or record.site.location


def _cause(record: Blocker | Misplaced) -> str:
    if isinstance(record, Misplaced):
        cause = "variables on another device"
    elif record.origin.callback and record.origin.library:
        cause = record.origin.library
    else:
        cause = CAUSES.get(record.obstacle) or next(iter(record.ops), "XLA's compiler gives up")
    return f"{cause} (predicted for a GPU)" if record.standing == "predicted" else cause
