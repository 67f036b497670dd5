"""Judges what a step gave as plain Python and as a graph, from the same variables and the same batches."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...recording.transcript import BothForms, Distance
from .values import HALF_TOLERANCE, SLACK_FOR_COMPILING, TOLERANCES

UPDATE_TOLERANCE = 0.01  # of the whole update of the weights
# Adam turns a gradient that is only rounding noise, as for a bias before batch norm, into a step of full size. Its
# slots show the gradients themselves, so where there are slots, the weights need to agree only in most elements.
TOLERANCE_BESIDE_SLOTS = 0.3
# Of the largest of its kind: a smaller difference in a result or a slot is the rounding of what was subtracted.
NEGLIGIBLE = 1e-6


def disagreement(tried: BothForms, catcher: str) -> str:
    """Empty if the forms agree, or if they need not. `catcher` quotes a line that could catch the step's errors."""
    given = f"given {tried.batch}"
    if tried.plain_error and not tried.compiled_error:
        return f"{given}, the step raises {tried.plain_error}, and compiled it goes on"
    if tried.plain_error:
        if not catcher:  # the program ends either way
            return ""
        if tried.compiled_error != tried.plain_error:
            raised = f"raises {tried.plain_error}, and compiled it raises {tried.compiled_error}"
            return f"{given}, the step {raised}, which matters to {catcher}"
        spoilt = _in_variables(tried)
        return spoilt and f"{given}, both forms raise, and {catcher} would go on with other values in {spoilt}"
    if not _is_finite(tried):
        return ""
    if tried.compiled_error:
        return f"{given}, the step works, and compiled it raises {tried.compiled_error}"
    different = _first_different(tried.results) or _in_variables(tried)
    return different and f"{given}, the compiled step gives other values in {different}"


def was_compared(tried: BothForms, catcher: str) -> bool:
    """False where the forms need not agree, so that the batch is no evidence."""
    return bool(catcher) if tried.plain_error else _is_finite(tried)


def _is_finite(tried: BothForms) -> bool:
    return all(math.isfinite(distance.size) for distance in (*tried.results, *tried.weights, *tried.others))


def _in_variables(tried: BothForms) -> str:
    """Names what differs."""
    apart = math.hypot(*(distance.apart for distance in tried.weights))
    moved = math.hypot(*(distance.moved for distance in tried.weights))
    size = math.hypot(*(distance.size for distance in tried.weights))
    has_slots = sum(bool(other.moved) for other in tried.others) >= len(tried.weights)
    tolerance = TOLERANCE_BESIDE_SLOTS if has_slots else UPDATE_TOLERANCE
    if apart and not apart <= tolerance * moved + NEGLIGIBLE * size:  # so written that a NaN differs
        return "the weights"
    return _first_different(tried.others)


def _first_different(distances: Sequence[Distance]) -> str:
    largest = max((distance.size for distance in distances if math.isfinite(distance.size)), default=0.0)
    for distance in distances:
        tolerance = min(SLACK_FOR_COMPILING * TOLERANCES.get(distance.precision, HALF_TOLERANCE), HALF_TOLERANCE)
        if distance.apart and not distance.apart <= tolerance * distance.size + NEGLIGIBLE * largest:
            return distance.name
    return ""
