"""Gives a newly compiled step the same batches as a graph and as the plain Python that it was.

It runs once the recording has ended, and each try starts from the same variables and the same random stream. It
measures how far the two forms lie apart, and `fix/proof/odd_batches.py` judges that.
"""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ....recording.transcript import LAST_BATCH, BothForms, Distance, Trying, pack
from ...core import values
from ...core.patching import Patches
from ...internals import random_operations
from .odd_batches import Batch, odd_batches

MOST_SECONDS = 20.0  # for all batches; a step that is slower than a second gains little from being compiled
LOOP_PASSES = 3  # of a loop that became one call; the later ones are given what the first made of the batch


@dataclass
class CompiledStep:
    function: Any  # the tf.function
    receiver: Any  # a method's object, which TensorFlow holds only weakly
    names: Sequence[str]  # of its positional parameters
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] | None = None
    concrete: Any = None
    is_whole_loop: bool = False


@dataclass
class _Outcome:
    error: str
    results: list[Any]
    variables: list[Any]


def try_both_forms(step: CompiledStep, variables: Sequence[Any], with_odd: bool = True) -> Iterator[Trying | BothForms]:
    """The step's last real batch comes first. An empty `Trying` says that none is left."""
    import tensorflow as tf

    arguments = (step.args, step.kwargs or {})
    names = [
        step.names[position] if position < len(step.names) else "an argument"
        for position, argument in enumerate(step.args)
        for _ in tf.nest.flatten(argument)
    ]
    names += [name for name in sorted(step.kwargs or {}) for _ in tf.nest.flatten(arguments[1][name])]
    leaves = tf.nest.flatten(arguments)
    start = [variable.numpy() for variable in variables]

    def outcome(function: Callable[..., Any], batch: Batch) -> _Outcome:
        for variable, value in zip(variables, start, strict=True):
            variable.assign(value * batch.weight_factor if _is_weight(variable) else value)
        random_operations.rewind()
        args, kwargs = tf.nest.pack_sequence_as(arguments, [_own_copy(leaf) for leaf in batch.leaves])
        try:
            error, results = "", _arrays_in(function(*args, **kwargs))
        except Exception as raised:
            error, results = _stock_class(raised), []
        return _Outcome(error, results, [variable.numpy() for variable in variables])

    plain, compiled = step.function.python_function, step.function
    if step.is_whole_loop:
        plain = _with_few_passes(plain)
        compiled = _with_few_passes(tf.function(step.function.python_function))
    deadline = time.monotonic() + MOST_SECONDS
    batches = [Batch(LAST_BATCH, leaves)]
    if with_odd:
        batches += odd_batches(names, leaves)
    for batch in batches:
        yield Trying(batch.description)
        if time.monotonic() > deadline:
            return
        yield _compare(batch, outcome(plain, batch), outcome(compiled, batch), variables, start)
    yield Trying("")


def _with_few_passes(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that is one loop over `tf.range`, which would take as long as the whole program."""
    import tensorflow as tf

    def shortened(*args: Any, **kwargs: Any) -> Any:
        patches = Patches()

        def first_range(original: Callable[..., Any]) -> Callable[..., Any]:
            def few(*limits: Any) -> Any:
                patches.undo()
                return original(*limits)[:LOOP_PASSES]

            return few

        patches.wrap(tf, "range", first_range)
        try:
            return function(*args, **kwargs)
        finally:
            patches.undo()

    return shortened


def _compare(
    batch: Batch, plain: _Outcome, compiled: _Outcome, variables: Sequence[Any], start: Sequence[Any]
) -> BothForms:
    results = []
    if not plain.error and not compiled.error:
        pairs = zip(plain.results, compiled.results, strict=False)
        results = [_distance(f"result {number}", old, new) for number, (old, new) in enumerate(pairs, 1)]
    weights, others = [], []
    for variable, old, new, before in zip(variables, plain.variables, compiled.variables, start, strict=True):
        name = variable.name.removesuffix(":0")
        if _is_weight(variable):
            weights.append(_distance(name, old, new, before * batch.weight_factor))
        else:
            others.append(_distance(name, old, new, before))
    return BothForms(batch.description, plain.error, compiled.error, tuple(results), tuple(weights), tuple(others))


def _distance(name: str, plain: Any, compiled: Any, before: Any = None) -> Distance:
    np = sys.modules["numpy"]
    plain, compiled = np.asarray(plain), np.asarray(compiled)
    if plain.shape != compiled.shape:
        return Distance(name, pack([math.inf, 0.0, 0.0]))
    if "float" not in plain.dtype.name and "complex" not in plain.dtype.name:
        return Distance(name, pack([0.0 if np.array_equal(plain, compiled) else math.inf, 0.0, 0.0]))
    wide = plain.astype("complex128" if "complex" in plain.dtype.name else "float64")
    with np.errstate(all="ignore"):
        # Where both have the same NaN or infinity, as in a mask, they do not differ.
        is_same = (wide == compiled) | (np.isnan(wide) & np.isnan(compiled.astype(wide.dtype)))
        apart = np.linalg.norm(np.where(is_same, 0, wide - compiled).ravel())
        moved = 0.0 if before is None else np.linalg.norm((wide - before).ravel())
        return Distance(name, pack([apart, np.linalg.norm(wide.ravel()), moved]), plain.dtype.name)


def _is_weight(variable: Any) -> bool:
    return bool(variable.trainable and variable.dtype.is_floating)


def _own_copy(leaf: Any) -> Any:
    """Eager code can change an array in place."""
    return leaf.copy() if values.is_array(leaf) else leaf


def _arrays_in(result: Any) -> list[Any]:
    import tensorflow as tf

    np = sys.modules["numpy"]
    arrays = []
    for leaf in tf.nest.flatten(result, expand_composites=True):
        with contextlib.suppress(TypeError, ValueError, tf.errors.OpError):  # a handle has no value
            if leaf is not None:
                arrays.append(np.array(leaf))
    return arrays


def _stock_class(error: Exception) -> str:
    """AutoGraph may raise a subclass of its own making, which a handler catches all the same."""
    return next(kind.__name__ for kind in type(error).__mro__ if "autograph" not in kind.__module__)
