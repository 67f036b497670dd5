"""Looks at the numbers in an eager tensor."""

from __future__ import annotations

import enum
import sys
from typing import Any

from ...internals.training.eager_hooks import contents


class Badness(enum.IntEnum):
    FINITE = 0
    INFINITE = 1
    NAN = 2


def floats(tensor: Any) -> Any:
    """Its array, or an empty one if it holds no floats."""
    if not (tensor.dtype.is_floating or tensor.dtype.is_complex):
        return _numpy().zeros(0)
    array = _numpy().asarray(contents(tensor))
    return array if array.dtype.kind in "fc" else array.astype("float32")  # NumPy does not know bfloat16


def is_finite(tensor: Any) -> bool:
    """This runs for each gradient of each eager step, so a tensor on another device is not fetched."""
    if "CPU:" not in tensor.device and tensor.dtype.is_floating:
        tf = sys.modules["tensorflow"]
        return bool(tf.reduce_all(tf.math.is_finite(tensor)))
    return bool(_numpy().isfinite(floats(tensor)).all())


def has_nan(tensor: Any) -> bool:
    return bool(_numpy().isnan(floats(tensor)).any())


def badness(array: Any) -> Badness:
    if _numpy().isfinite(array).all():
        return Badness.FINITE
    return Badness.NAN if _numpy().isnan(array).any() else Badness.INFINITE


def chosen(condition: Any, side: Any, wanted: bool) -> Any:
    """The elements of one side that a `tf.where` lets through."""
    mask = contents(condition) == wanted
    array = floats(side)
    if not array.size:
        return array
    if mask.ndim == 1 < array.ndim and len(mask) != array.shape[-1]:  # the older `where` selects rows
        return array[mask]
    return _numpy().where(mask, array, 0)


def largest(tensor: Any) -> float:
    """Among its finite elements."""
    array = floats(tensor)
    return float(abs(array[_numpy().isfinite(array)]).max(initial=0.0))


def bad_elements(tensor: Any, limit: float = float("inf")) -> tuple[tuple[int, ...], int]:
    """The index of the first element that is not finite or not below `limit`, and how many there are."""
    indices = _numpy().argwhere(~(abs(floats(tensor)) < limit))
    return (tuple(map(int, indices[0])) if len(indices) else ()), len(indices)


def is_mask(tensor: Any) -> bool:
    """Whether all that is wrong with it is minus infinity."""
    array = floats(tensor)
    return bool((array[~_numpy().isfinite(array)] < 0).all())


def describe_range(tensor: Any) -> str:
    array = floats(tensor).real
    if not array.size:
        return "empty"
    numbers = array[~_numpy().isnan(array)]
    if not numbers.size:
        return "NaN"
    low, high = (f"{float(number):.3g}" for number in (numbers.min(), numbers.max()))
    text = low if low == high else f"{low} to {high}"
    return text if numbers.size == array.size else f"{text}, and NaN"


def _numpy() -> Any:
    return sys.modules["numpy"]
