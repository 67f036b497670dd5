"""Identifies variables and reads their values, whichever library wraps them."""

from __future__ import annotations

import math
import sys
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from ...core import values
from ...core.patching import Patches
from .eager_hooks import Guard, contents
from .graph_reader import is_eager

LARGEST_COPIED = 262_144  # elements, a megabyte: a larger variable is summed where it lies


class WeightReading(NamedTuple):
    digest: int
    has_nan: bool
    infinities: int  # of a large variable, only whether it has any is known

    @property
    def is_finite(self) -> bool:
        return not self.has_nan and not self.infinities


def unwrapped(variable: Any) -> Any:
    """TensorFlow's own variable within a Keras or distributed one, or None if this is no variable."""
    parts = copies(variable)
    return parts[0] if parts else None


def copies(variable: Any) -> list[Any]:
    """One variable for each local replica."""
    if not values.is_named(variable, "Variable", "KerasVariable"):
        return []
    state = values.instance_dict(variable)
    for name in ("_value", "_variable"):  # Keras 3, and Keras 2 under mixed precision
        if name in state:
            return copies(state[name])
    if values.is_named(variable, "DistributedVariable"):
        return [copy for part in state["_values"] for copy in copies(part)]
    return [variable] if state.get("_handle") is not None else []


def handle_ids(variable: Any) -> frozenset[int]:
    return frozenset(values.instance_dict(copy)["_handle"]._id for copy in copies(variable))


def name_of(variable: Any) -> str:
    path = values.instance_dict(variable).get("_path")
    name = path or values.instance_dict(unwrapped(variable)).get("_handle_name")
    return name.removesuffix(":0") if type(name) is str else "Variable"


def is_trainable(variable: Any) -> bool:
    wrappers = (variable, unwrapped(variable))
    return all(values.instance_dict(each).get("_trainable") is not False for each in wrappers)


def is_large(variable: Any) -> bool:
    shape = values.instance_dict(variable)["_shape"]
    return not shape.is_fully_defined() or shape.num_elements() > LARGEST_COPIED


def can_read_now() -> bool:
    from tensorflow.python.eager import context

    return bool(context.executing_eagerly() and not context.is_async())


def is_local(tensor: Any) -> bool:
    from tensorflow.python.eager import context

    return bool(tensor.device.startswith(context.context().host_address_space()))


def on_assignment(patches: Patches, guard: Guard, listener: Callable[[int], None]) -> None:
    """Calls `listener(id of the handle)` after eager code replaces a variable's value, as restoring a backup does."""
    from tensorflow.python.ops import gen_resource_variable_ops

    def notify(_result: Any, resource: Any = None, *_args: Any, **_kwargs: Any) -> None:
        if is_eager(resource) and can_read_now():
            listener(resource._id)

    patches.after(gen_resource_variable_ops, "assign_variable_op", guard(notify))


def read(variable: Any, is_sparse: bool = False) -> WeightReading | None:
    """Takes an unwrapped variable. None if it is out of reach: on another machine, say, or not yet initialised."""
    import tensorflow as tf
    from tensorflow.python.eager import record

    state = values.instance_dict(variable)
    handle = state["_handle"]
    dtype = state["_dtype"]
    if not (is_eager(handle) and dtype.is_floating and is_local(handle)):
        return None
    try:
        with record.stop_recording(), tf.device(handle.device):
            if is_large(variable):
                return _summed(handle, dtype, state["_shape"], is_sparse)
            array = contents(tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype))
    except tf.errors.OpError:
        return None
    numpy = sys.modules["numpy"]
    digest = zlib.crc32(array.tobytes())
    if numpy.isfinite(array).all():
        return WeightReading(digest, has_nan=False, infinities=0)
    return WeightReading(digest, bool(numpy.isnan(array).any()), int(numpy.isinf(array).sum()))


def _summed(handle: Any, dtype: Any, shape: Any, is_sparse: bool) -> WeightReading | None:
    import tensorflow as tf

    if dtype.size < 4 or not shape.is_fully_defined():  # a sum in 16 bits overflows by itself
        return None
    if not is_sparse:
        total = float(tf.reduce_sum(tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)))
        return _reading_of_sum(total)

    # Once rows have been gathered from a variable, TensorFlow copies the whole of it for each plain read.
    rows = shape[0]
    stride = max(1, LARGEST_COPIED * rows // shape.num_elements())
    total = 0.0
    for start in range(0, rows, stride):
        indices = tf.range(start, min(start + stride, rows))
        total += float(tf.reduce_sum(tf.raw_ops.ResourceGather(resource=handle, indices=indices, dtype=dtype)))
    return _reading_of_sum(total)


def _reading_of_sum(total: float) -> WeightReading:
    return WeightReading(hash(total), math.isnan(total), int(math.isinf(total)))
