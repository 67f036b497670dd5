"""Sums up the values that a program computes."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from ....recording.transcript import Digest, pack
from ...core import values

WHOLE = 512  # elements: up to this many are kept one by one
SLICES = 128  # of a larger array; each gives its first element, its mean and its extremes
DEEPEST = 12  # containers within containers; ends a cycle


def of_structure(structure: Any, depth: int = 0) -> Iterator[Digest]:
    if depth < DEEPEST and isinstance(structure, Mapping):
        for key in sorted(structure, key=str):
            yield Digest(f"key {values.describe(key)}", zlib.crc32(ascii(values.key_text(key)).encode()))
            yield from of_structure(structure[key], depth + 1)
    elif depth < DEEPEST and isinstance(structure, list | tuple):
        yield _exact(f"{len(structure)} items")
        for item in structure:
            yield from of_structure(item, depth + 1)
    elif values.is_named(structure, "EagerTensor"):
        is_opaque = structure.dtype.name in ("resource", "variant")
        yield _exact("a handle") if is_opaque else of_array("tensor", structure._numpy())
    elif values.is_array(structure) or values.is_numpy_scalar(structure):
        yield of_array("array", structure)
    elif type(structure) is float:
        yield Digest("a Python float", zlib.crc32(structure.hex().encode()), pack([structure]), "float64")
    elif type(structure) in values.PRIMITIVES:
        yield Digest(f"a Python {type(structure).__name__}", zlib.crc32(ascii(structure).encode()))
    else:
        yield _exact(f"a {type(structure).__name__}")
        yield from _of_components(structure, depth)


def of_array(kind: str, array: Any) -> Digest:
    if isinstance(array, bytes):
        return Digest(f"a string {kind}", zlib.crc32(array))
    flat, dtype = array.reshape(-1), array.dtype.name
    form = f"{kind} {dtype} {list(array.shape)}"
    if array.dtype.kind == "O":
        return Digest(form, zlib.crc32(ascii(flat.tolist()).encode()))
    checksum = zlib.crc32(flat.tobytes())
    if array.dtype.kind in "SUMm":
        return Digest(form, checksum)
    numbers = flat.astype("complex128").view("float64") if "complex" in dtype else flat.astype("float64")
    is_rounded = "float" in dtype or "complex" in dtype
    return Digest(form, checksum, pack(_summary(numbers)), dtype if is_rounded else "")


def _summary(numbers: Any) -> list[float]:
    if numbers.size <= WHOLE:
        return list(numbers.tolist())
    whole = numbers.size - numbers.size % SLICES
    slices = numbers[:whole].reshape(SLICES, -1)
    parts = (slices[:, 0], slices.mean(axis=1), slices.min(axis=1), slices.max(axis=1), numbers[whole:])
    return [number for part in parts for number in part.tolist()]


def _of_components(composite: Any, depth: int) -> Iterator[Digest]:
    """Ragged and sparse tensors, per-replica values, attrs classes and the like."""
    import tensorflow as tf

    for part in tf.nest.flatten(composite, expand_composites=True) if depth < DEEPEST else ():
        if part is not composite:
            yield from of_structure(part, depth + 1)


def _exact(form: str) -> Digest:
    return Digest(form, 0)
