"""Makes unusual batches out of a step's last one. Eager and compiled code differ on data that no short run sees."""

from __future__ import annotations

import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ...core import values

# Far beyond what the trial saw, and far from overflow. The other sign turns a sure answer into a sure mistake.
FACTORS = (100, -10_000)
MOST_ARGUMENTS = 4  # that are each made odd in turn; a step seldom has more, and every batch costs an eager step


class Batch(NamedTuple):
    description: str  # completes "given ..."
    leaves: Sequence[Any]
    weight_factor: int = 1


def odd_batches(names: Sequence[str], leaves: Sequence[Any]) -> Iterator[Batch]:
    """`leaves` are the flattened arguments. Those that need no new trace come first."""
    np = sys.modules["numpy"]
    arrays = {index: np.array(leaf) for index, leaf in enumerate(leaves) if _is_numeric(leaf)}
    floats = [index for index, array in arrays.items() if array.dtype.kind == "f" and array.size][:MOST_ARGUMENTS]
    integers = [index for index, array in arrays.items() if array.dtype.kind in "iu" and array.ndim][:MOST_ARGUMENTS]

    def changed(indices: Sequence[int], change: Callable[[Any], Any]) -> list[Any]:
        found = list(leaves)
        for index in indices:
            found[index] = _like(leaves[index], np.asarray(change(arrays[index].copy()), arrays[index].dtype))
        return found

    for index in floats:
        for factor in FACTORS:
            yield Batch(f"{names[index]} times {factor:,}", changed([index], functools.partial(np.multiply, factor)))
        yield Batch(f"a NaN in {names[index]}", changed([index], _with_nan))
    for index in integers:
        yield Batch(f"a very large number in {names[index]}", changed([index], _with_largest))
    if arrays:
        yield Batch("a batch of zeros", changed(list(arrays), np.zeros_like))
    if not any(arrays[index].ndim for index in floats):  # then only longer training could bring large values
        yield Batch(f"weights that have grown {FACTORS[0]} times", leaves, FACTORS[0])

    # NumPy turns float32 into float64 at the least occasion. Eager code converts it back, and a graph may not.
    narrow = [index for index in floats if values.is_array(leaves[index]) and arrays[index].dtype.name == "float32"]
    narrow = [index for index in narrow if arrays[index].ndim]  # a patch itself makes such scalars of Python's floats
    if narrow:
        widened = [leaf.astype("float64") if index in narrow else leaf for index, leaf in enumerate(leaves)]
        yield Batch("arrays of float64", widened)

    sizes = Counter(len(array) for array in arrays.values() if array.ndim and len(array) > 1)
    for size, _ in sizes.most_common(1):
        batched = [index for index, array in arrays.items() if array.ndim and len(array) == size]
        yield Batch("a batch of one row", changed(batched, lambda array: array[:1]))
        last = batched[-1]
        yield Batch(
            f"a row too many in {names[last]}", changed([last], lambda array: np.concatenate([array, array[:1]]))
        )


def _is_numeric(leaf: Any) -> bool:
    if values.is_named(leaf, "EagerTensor"):
        return bool(leaf.dtype.is_floating or leaf.dtype.is_integer or leaf.dtype.is_bool)
    return values.is_array(leaf) and leaf.dtype.kind in "fiub"


def _like(leaf: Any, array: Any) -> Any:
    import tensorflow as tf

    return array if values.is_array(leaf) else tf.constant(array)


def _with_nan(array: Any) -> Any:
    array.flat[0] = float("nan")
    return array


def _with_largest(array: Any) -> Any:
    """Beyond any table or number of classes, and too small to exhaust the memory if it is taken for a size."""
    np = sys.modules["numpy"]
    array.flat[:1] = min(np.iinfo(array.dtype).max, 10**6)
    return array
