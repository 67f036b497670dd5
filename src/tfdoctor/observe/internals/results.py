"""Where TensorFlow's results and variables can be seen."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..core.patching import AnyFunction, Patches

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA's, that of WSL, and AMD's


def is_eager() -> bool:
    from tensorflow.python.eager import context

    return bool(context.executing_eagerly())


def count_of_tensors() -> int:
    """It rises with each eager tensor that is made, and with each reading."""
    from tensorflow.python.framework import ops

    return int(ops.uid())


def wrap_vectorizing(patches: Patches, make_wrapper: Callable[[AnyFunction], AnyFunction]) -> None:
    """The jacobians, and the `pfor` behind `tf.vectorized_map`."""
    from tensorflow.python.eager import backprop
    from tensorflow.python.ops.parallel_for import control_flow_ops

    patches.wrap(backprop.GradientTape, "jacobian", make_wrapper)
    patches.wrap(backprop.GradientTape, "batch_jacobian", make_wrapper)
    patches.wrap(control_flow_ops, "pfor", make_wrapper)


def on_element(patches: Patches, listener: Callable[[Any], None]) -> None:
    """Calls `listener` with each element that Python takes from a dataset's iterator."""
    from tensorflow.python.data.ops import iterator_ops

    patches.after(iterator_ops.OwnedIterator, "__next__", lambda element, _iterator: listener(element))


def is_within_function(frame: FrameType | None) -> bool:
    """Whether the call of some `tf.function` is under way."""
    while frame is not None:
        if frame.f_code.co_name == "__call__" and frame.f_code.co_filename.endswith("polymorphic_function.py"):
            return True
        frame = frame.f_back
    return False


def on_new_variable(patches: Patches, listener: Callable[[Any], None]) -> None:
    """Also hears of stand-ins and views of a variable, which `storage_of` tells apart."""
    from tensorflow.python.ops import resource_variable_ops

    patches.after(
        resource_variable_ops.BaseResourceVariable, "__init__", lambda _, variable, /, *_a, **_k: listener(variable)
    )


def on_variable_read(patches: Patches, listener: Callable[[], None]) -> None:
    from tensorflow.python.ops import resource_variable_ops

    patches.before(resource_variable_ops.BaseResourceVariable, "_read_variable_op", lambda *_a, **_k: listener())


def storage_of(variable: Any) -> int | None:
    """A number that views of one variable share. None for a stand-in within a graph."""
    from tensorflow.python.framework import ops

    return variable._handle._id if isinstance(variable._handle, ops.EagerTensor) else None


def value_of(variable: Any) -> Any:
    """None for a variable that was never initialised."""
    from tensorflow.python.framework import errors

    try:
        return variable.numpy()
    except (errors.OpError, NotImplementedError):
        return None


def on_size_read(patches: Patches, listener: Callable[[Any, Any], None]) -> None:
    """Calls `listener(size, index)` for each `shape[index]`."""
    from tensorflow.python.framework import tensor_shape

    patches.after(tensor_shape.TensorShape, "__getitem__", lambda size, _shape, index: listener(size, index))


def small_constant(op: Any, most: int) -> tuple[Any, ...] | None:
    """The elements of a Const operation, if it has no more than `most`."""
    from tensorflow.python.framework import tensor_util

    if op.type != "Const" or (op.outputs[0].shape.num_elements() or 0) > most:
        return None
    return tuple(tensor_util.MakeNdarray(op.get_attr("value")).reshape(-1).tolist())


def draws_at_random(op: Any) -> bool:
    """Whether it uses the stream that `tf.random.set_seed` starts, whose position belongs to the graph."""
    return "seed2" in op.node_def.attr


def on_global_seed(patches: Patches, listener: Callable[[Any], None]) -> None:
    """Calls `listener(seed)` for `tf.random.set_seed`, under any of its names."""
    from tensorflow.python.eager import context

    patches.before(context, "set_global_seed", lambda seed: listener(seed))


def constant_content(op: Any) -> bytes:
    """The elements of a Const operation. If all are alike, as in `tf.zeros`, only one, so that size plays no part."""
    from tensorflow.python.framework import tensor_util

    flat = tensor_util.MakeNdarray(op.get_attr("value")).reshape(-1)
    return _bytes_of(flat[:1] if (flat == flat[:1]).all() else flat)


def options_of(op: Any) -> tuple[list[Any], list[Any]]:
    """Its integer attributes, and those that are floats, flags or text."""
    integers, others = [], []
    for name, value in sorted(op.node_def.attr.items()):
        field = value.WhichOneof("value")
        if name.startswith("_") or name in ("N", "seed2", "config_proto"):  # bookkeeping, or a count of inputs
            continue
        if field == "i":
            integers.append(value.i)
        elif field == "list":
            integers += value.list.i
        elif field in ("f", "b", "s"):
            others.append(getattr(value, field))
    return integers, others


def captured_resources(graph: Any) -> set[int]:
    """Numbers that stand for the variables, tables, writers and iterators that a graph uses."""
    return {tensor._id for tensor in graph.external_captures if tensor.dtype.name in ("resource", "variant")}


def captured_tensors(graph: Any) -> dict[str, bytes]:
    """The contents of the eager tensors that a graph uses, by the name of the operation that stands for each."""
    from tensorflow.python.framework import ops

    found = {}
    for outer, inner in graph.captures:
        if isinstance(outer, ops.EagerTensor) and outer.dtype.name not in ("resource", "variant"):
            found[inner.op.name] = _bytes_of(outer._numpy())
    return found


def _bytes_of(array: Any) -> bytes:
    if isinstance(array, bytes):
        return array
    return ascii(array.tolist()).encode() if array.dtype.hasobject else bytes(array.tobytes())


def may_have_gpu() -> bool:
    """Asking TensorFlow would start CUDA, before the program has had its chance to choose devices."""
    import tensorflow as tf

    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and tf.test.is_built_with_gpu_support() and any(map(os.path.exists, _GPU_DRIVERS))


def compute_exactly() -> None:
    """On a GPU, kernels add in any order and TF32 rounds to ten bits, so two right runs would not agree."""
    import tensorflow as tf

    tf.config.experimental.enable_op_determinism()
    tf.config.experimental.enable_tensor_float_32_execution(False)
