"""`frozen-value`: the graph goes on using what Python computed once, while tracing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ...findings import Cost, Finding, Related, Severity
from ...recording.common import Recording
from ...recording.strings import STAND_IN
from ...recording.tracing import Effect, Function, StaleValue, TraceTimeEffect
from ...wording import count
from ..registry import rule
from .activity import pointer
from .frozen_advice import FrozenCure, cure_for

# Counting or printing traces is TensorFlow's own advice for finding retraces, and running once is its purpose.
_ABOUT_TRACING = re.compile(r"trac(e|ing)|compil", re.IGNORECASE)
_FACETS = {
    "length": "the length of {}",
    "layout": "the shape or dtype of {}",
    "is-none": "whether {} is None",
    "frozen-layers": "the number of untrainable layers behind {}",
}
_EFFECTS: dict[Effect, tuple[Severity, str, FrozenCure]] = {
    "random": (
        "error",
        "Python and NumPy draw their random numbers while tracing, and the result becomes a constant in the graph",
        FrozenCure.RANDOM,
    ),
    "wired-noise": (
        "error",
        "it ran once, outside any layer, and its result is a constant of the model",
        FrozenCure.NOISE_LAYER,
    ),
    "iterator": (
        "error",
        "Python takes one element while tracing, and that element becomes a constant in the graph",
        FrozenCure.ITERATOR,
    ),
    "update": (
        "warning",
        "a Python assignment is no part of the graph, so it does not happen again",
        FrozenCure.UPDATE,
    ),
    "collect": (
        "warning",
        "a Python container is no part of the graph, so it got one entry, which for a tensor is only a placeholder",
        FrozenCure.COLLECT,
    ),
    "clock": (
        "note",
        "Python reads the clock while tracing, and never again",
        FrozenCure.CLOCK,
    ),
    "print": (
        "note",
        "print is no part of the graph, and shows a placeholder in place of a tensor's value",
        FrozenCure.PRINT,
    ),
}


@rule("frozen-value", definite=True)
def find(recording: Recording) -> Iterator[Finding]:
    stale = recording.of(StaleValue)
    for value in stale:
        if not _is_consequence(value, stale):
            yield _stale(value)
    for effect in recording.of(TraceTimeEffect):
        is_bookkeeping = effect.effect in ("update", "collect", "print") and not effect.read_by_graph
        if not (is_bookkeeping and _ABOUT_TRACING.search(effect.expression)):
            yield _once(effect)


def _is_consequence(value: StaleValue, stale: Sequence[StaleValue]) -> bool:
    """Making a backbone trainable also changes the `trainable` that each of its batch normalisations read."""
    is_one_layers = value.setting.endswith(".trainable") and value.detail != "frozen-layers"
    return is_one_layers and any(other.detail == "frozen-layers" for other in stale)


def _name(function: Function) -> str:
    return function.name if function.defined else "the compiled function"


def _stale(value: StaleValue) -> Finding:
    what = _FACETS.get(value.detail, "{}").format(value.expression)
    location = value.read
    if value.setting:  # no line of the user's reads it, so the one that changes it is the one to mend
        what = "the number of untrainable layers" if value.detail == "frozen-layers" else value.setting
        location = value.assigned[0] if len(value.assigned) == 1 else value.read
    if value.rebound_object:
        cause = f"{what} is now another {value.detail}, and the graph goes on using the one that it was traced with"
    elif value.before == value.after and STAND_IN.search(value.before):
        cause = f"the graph holds {what} as a constant: it was {value.before} when traced, and has since changed"
    elif value.before == value.after:
        cause = f"the graph holds {what} as a constant, and it has since changed"
    else:
        cause = (
            f"the graph holds {what} as a constant: it was {value.before} when traced, and has since become "
            f"{value.after}"
        )
    if value.setting:
        cause += ". Keras reads it only while tracing"
    stale_calls = max(value.stale_calls, 1)
    uses = count(stale_calls, "pass", "passes") if value.function.dataset else count(stale_calls, "call")
    related: list[Related] = []
    for line in value.assigned:
        related += pointer(line, "assigned here", unless=location)
    related += pointer(value.used, "runs the old trace", unless=location)
    return Finding(
        rule="frozen-value",
        severity="error",
        location=location,
        subject=value.expression,
        title=f"{value.expression} changed, but {_name(value.function)} still uses the old value",
        cause=cause,
        cost=Cost(f"wrong results: about {uses} ran with the old value", figures={"calls": value.stale_calls}),
        fix=cure_for(value).value,
        related=tuple(related),
    )


def _once(effect: TraceTimeEffect) -> Finding:
    severity, cause, cure = _EFFECTS[effect.effect]
    name = _name(effect.function)
    if effect.function.dataset:
        extent = f"every element of {count(max(effect.reuses, 1), 'pass', 'passes')} over the dataset"
    else:
        extent = count(effect.reuses, "later call")
    loss = (
        "got the same value" if effect.effect in ("random", "wired-noise", "iterator", "clock") else "went without it"
    )
    occasion = "the model was wired" if effect.effect == "wired-noise" else f"{name} was traced"
    action = f"the update of {effect.expression}" if effect.effect == "update" else effect.expression
    return Finding(
        rule="frozen-value",
        severity="error" if effect.read_by_graph else severity,
        location=effect.location,
        subject=effect.expression,
        title=f"{action} ran only while {occasion}",
        cause=cause,
        cost=Cost(f"{extent} {loss}", figures={"calls": effect.reuses}),
        fix=cure.value,
        related=pointer(effect.function.defined, "the traced function", unless=effect.location),
    )
