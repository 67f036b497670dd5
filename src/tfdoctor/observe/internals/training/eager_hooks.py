"""Hooks that see what eager code computes. They cost a few microseconds an operation, so set them only for a while."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ....recording.step_values import CUSTOM_GRADIENT
from ...core import values
from ...core.patching import AnyFunction, Patches
from .graph_reader import is_eager

Guard = Callable[[AnyFunction], AnyFunction]
EagerOperation = tuple[str, Sequence[Any], Sequence[Any]]  # type, inputs and outputs


def on_operations(patches: Patches, guard: Guard, listener: Callable[[str, Sequence[Any], Any], None]) -> None:
    """Calls `listener(type, inputs, outputs)` after each operation. An input may be a variable, a list or a number.

    An op callback would see one thread only, miss the variables that the fast path reads by itself, and change the
    graphs that are built meanwhile.
    """
    from tensorflow.python import pywrap_tfe

    def notify(parse: AnyFunction, outputs: Any, *arguments: Any) -> None:
        if parsed := parse(outputs, *arguments):
            listener(*parsed)

    patches.after(pywrap_tfe, "TFE_Py_FastPathExecute", guard(functools.partial(notify, parse_fast_path)))
    patches.after(pywrap_tfe, "TFE_Py_Execute", guard(functools.partial(notify, parse_slow_path)))


def parse_fast_path(outputs: Any, _context: Any, kind: str, _name: Any, *arguments: Any) -> EagerOperation:
    if outputs is None:
        outputs = ()
    elif not values.is_a(outputs, (list, tuple)):
        outputs = (outputs,)
    return kind, _flat(arguments[: _input_count(kind)]), _flat(outputs)


def parse_slow_path(
    outputs: Any, _context: Any, _device: Any, kind: Any, inputs: Any, *_rest: Any
) -> EagerOperation | None:
    """None for a compiled function, which runs as an operation of its own name."""
    kind = kind.decode() if type(kind) is bytes else kind
    return None if kind.startswith("__") or _input_count(kind) is None else (kind, inputs, outputs or ())


def on_own_gradients(patches: Patches, guard: Guard, listener: Callable[[str, Sequence[Any], Any], None]) -> None:
    """The same, for what a tape records although no operation ran: `tf.identity` and `tf.custom_gradient`."""
    from tensorflow.python.eager import record

    def notify(kind: str, output_tensors: Any, input_tensors: Any, *_args: Any, **_kwargs: Any) -> None:
        is_seen_elsewhere = kind == "ReadVariableOp" or kind.startswith(("__forward", "__inference"))
        if not is_seen_elsewhere and all(map(is_eager, output_tensors)):
            listener("Identity" if kind == "_copy" else CUSTOM_GRADIENT, input_tensors, output_tensors)

    patches.before(record, "record_operation", guard(notify))


def on_compiled_calls(patches: Patches, guard: Guard, listener: Callable[[Any, Sequence[Any], Any], None]) -> None:
    """Calls `listener(graph, inputs, outputs)` after each compiled call from eager code. The graph may be None."""
    from tensorflow.python.eager.polymorphic_function import atomic_function

    def notify(outputs: Any, function: Any, *inputs: Any) -> None:
        if outputs and is_eager(outputs[0]):
            listener(function._cached_graph, inputs, outputs)

    patches.after(atomic_function.AtomicFunction, "call_flat", guard(notify))


def on_read_out(patches: Patches, listener: Callable[[Any], None]) -> None:
    """Calls `listener(tensor)` for `.numpy()`, `float()` and the like."""
    from tensorflow.python.framework import ops

    patches.before(ops._EagerTensorBase, "_numpy", listener)


def around_backward_pass(patches: Patches, enter: AnyFunction, leave: AnyFunction) -> None:
    from tensorflow.python.eager import imperative_grad

    patches.around(imperative_grad, "imperative_grad", enter, leave)


def contents(tensor: Any) -> Any:
    """An eager tensor's array, read past the hook on `.numpy()`."""
    return tensor._numpy_internal()


def _flat(arguments: Sequence[Any]) -> list[Any]:
    flat: list[Any] = []
    for argument in arguments:
        if values.is_exactly(argument, (list, tuple)) and any(map(_is_tensor, argument)):
            flat += argument
        else:
            flat.append(argument)
    return flat


def _is_tensor(value: Any) -> bool:
    return is_eager(value) or values.is_named(value, "BaseResourceVariable")


@functools.lru_cache(maxsize=1024)
def _input_count(kind: str) -> int | None:
    from tensorflow.python.framework import op_def_registry

    definition = op_def_registry.get(kind)
    return None if definition is None else len(definition.input_arg)
