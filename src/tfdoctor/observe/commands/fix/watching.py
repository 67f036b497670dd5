"""What `fix` puts around plain code in the original program, to record what a patch that compiles it must give."""

from __future__ import annotations

import functools
import inspect
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from ...core.patching import AnyFunction
from ...internals import results


class Listener(Protocol):
    def on_arguments(self, label: str, arguments: Mapping[str, Any]) -> None: ...

    def on_watched_step(self, name: str, seconds: float, result: Any, label: str) -> None: ...


class _Enclosing(threading.local):
    labels: tuple[str, ...] = ()
    began: tuple[float, ...] = ()


enclosing = _Enclosing()
listeners: list[Listener] = []  # the last is this process's; a forked child has its parent's too


def begin(label: str, variables: Mapping[str, Any] | None = None, names: Sequence[str] = ()) -> None:
    """Put before the code. `names` are those of `variables` that the compiled function would be given."""
    _tell_arguments(label, variables or {}, names)
    enclosing.labels += (label,)
    enclosing.began += (time.perf_counter(),)


def end(name: str, result: Any, variables: Mapping[str, Any] | None = None, names: Sequence[str] = ()) -> None:
    """Put after the code. It takes the arguments that do not exist yet where the code begins."""
    label, seconds = leave()
    _tell_arguments(label, variables or {}, names)
    if listeners and results.is_eager():
        listeners[-1].on_watched_step(name, seconds, result, label)


def leave() -> tuple[str, float]:
    label, began = enclosing.labels[-1], enclosing.began[-1]
    enclosing.labels, enclosing.began = enclosing.labels[:-1], enclosing.began[:-1]
    return label, time.perf_counter() - began


def watched(label: str) -> Callable[[AnyFunction], AnyFunction]:
    """A decorator that does both for a whole function."""

    def decorate(function: AnyFunction) -> AnyFunction:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            arguments = {**dict(zip(signature.parameters, args, strict=False)), **kwargs}
            begin(label, arguments, list(arguments))
            try:
                result = function(*args, **kwargs)
            except BaseException:
                leave()
                raise
            end(function.__name__, result)
            return result

        # Keras 2 reads `call` with getfullargspec, which does not look behind `functools.wraps`. It would then pass
        # `training` to a method that does not take it.
        wrapper.__signature__ = signature  # type: ignore[attr-defined]
        return wrapper

    return decorate


def _tell_arguments(label: str, variables: Mapping[str, Any], names: Sequence[str]) -> None:
    if listeners and names:
        listeners[-1].on_arguments(label, {name: variables[name] for name in names if name in variables})
