"""A hard budget for traces."""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ..diagnose import summary
from ..diagnose.naming import display_name
from ..diagnose.tracing import causes
from ..observe.commands.limit import Excess, LimitProbe
from ..observe.core.patching import Patches
from ..observe.session import Session
from ..recording.redaction import Redactor
from ..recording.settings import Settings
from ..render.text import place, plain_line
from ..wording import count
from . import cells

F = TypeVar("F", bound=Callable[..., Any])
_RUNS_LATER = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


class TraceLimitError(AssertionError):
    """A call needed a trace that `limit_traces` does not allow. The call did not run."""


class TraceBudget:
    def __init__(self, limit: int, on_refusal: Callable[[str], None] = lambda message: None) -> None:
        self._limit = limit
        self._on_refusal = on_refusal  # is told of each error, which the program may go on to catch
        self._blocks: list[contextlib.AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        self._blocks.append(_limited(self._limit, self._on_refusal))
        self._blocks[-1].__enter__()

    def __exit__(self, *error: Any) -> None:
        self._blocks.pop().__exit__(*error)

    def __call__(self, function: F) -> F:
        if any(runs_later(function) for runs_later in _RUNS_LATER):
            raise TypeError(
                "limit_traces cannot decorate a generator or an async function, whose body runs after the call has "
                f"returned. Write `with tfdoctor.limit_traces({self._limit}):` inside it."
            )
        return _limited(self._limit, self._on_refusal)(function)


def limit_traces(n: int) -> TraceBudget:
    """Raises `TraceLimitError`, with the cause, at the call that needs trace number `n + 1`.

        step(first_batch)  # warm up
        with tfdoctor.limit_traces(0):
            for batch in batches:
                step(batch)

    As a decorator, it gives each call of the function a budget of its own. All functions on all threads share the
    budget, including those that tf.data and Keras trace for you. Functions traced within another count as part of it.
    """
    if isinstance(n, bool) or not isinstance(n, int):
        raise TypeError(f"limit_traces takes a number of traces, as in limit_traces(1), and got a {type(n).__name__}")
    if n < 0:
        raise ValueError(f"limit_traces takes a number of traces from 0 up, and got {n}")
    return TraceBudget(n)


@contextlib.contextmanager
def _limited(limit: int, on_refusal: Callable[[str], None]) -> Iterator[None]:
    def make_error(excess: Excess) -> TraceLimitError:
        message = _explain(limit, excess)
        on_refusal(message)
        return TraceLimitError(message)

    probe = functools.partial(LimitProbe, limit=limit, make_error=make_error)
    session = Session(Settings(), probes=[probe])
    waiting = Patches()
    try:
        waiting.when_imported("tensorflow", lambda _: session.start())
        yield
    finally:
        waiting.undo()
        session.stop()
    for gap in summary.gaps_in(session.snapshot()):
        warnings.warn(f"tfdoctor could not enforce the trace limit: {gap.reason}", RuntimeWarning, stacklevel=4)


def _explain(limit: int, excess: Excess) -> str:
    excess = cells.located(Redactor().redact(excess))
    name, location = display_name(excess.function, excess.site), excess.site.location
    lines = [f"{name} needs a new trace, beyond the limit of {count(limit, 'trace')}"]
    lines += [f"  at:    {place(location)}"] if location else []
    if excess.changes:
        cause, fix = causes.explain(excess.changes), causes.remedy(excess.changes, excess.function, api="")
    elif excess.has_traces:
        cause, fix = "its arguments are the same, but the device or strategy differs", "warm it up in this context too"
    elif excess.made is not None:
        cause = f"it is a new tf.function, made at {place(excess.made)}, and has no traces yet"
        fix = "make it once and reuse it, or raise the limit to allow for its first trace"
    else:
        cause, fix = "this is its first call", "call it once before the limit begins, or raise the limit"
    for label, text in (("cause:", cause), ("fix:", fix)):
        lines += [f"  {'' if index else label:7}{line}" for index, line in enumerate(text.split("\n"))]
    return "\n".join(map(plain_line, lines))
