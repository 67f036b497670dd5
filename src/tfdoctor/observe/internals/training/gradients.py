"""What TensorFlow can differentiate."""

from __future__ import annotations

import functools
from typing import Any


def carries_gradient(dtype: Any) -> bool:
    return bool(dtype.is_floating or dtype.is_complex or dtype.name in ("resource", "variant"))


@functools.lru_cache(maxsize=1024)
def has_gradient(kind: str) -> bool:
    from tensorflow.python.framework import ops

    try:
        return ops._gradient_registry.lookup(kind) is not None
    except LookupError:  # a kind of our own, or one at which TensorFlow itself would raise
        return True
