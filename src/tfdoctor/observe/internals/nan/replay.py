"""Runs a part of a graph again, one eager operation at a time, so that every tensor can be looked at.

It has no effect on the program. A variable is stood in for by its value, so nothing can be assigned, and only the
operations that the wanted tensors depend on are run. A random operation inside a loop or an inner function draws
afresh, so a NaN that depends on that draw may not come back.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ....recording.common import Location
from ....recording.step_values import inputs_first
from ...core.stack import Stacks
from ..distribute import called_graph
from ..training import origins
from ..xla.nodes import CALLS, CONDITIONS, LOOPS
from .backward import OWN_GRADIENT, BackwardPass
from .trail import ExecutedOperation, ForwardOperation, GivenTensor, Trail

NESTING = CALLS | CONDITIONS | LOOPS
VARIABLE_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
_PASSING = ("Identity", "IdentityN", "StopGradient", "ReadVariableOp")
_OUTSIDE_DATA = ("PyFunc", "Iterator", "Collective", "Dequeue")  # these cannot be run twice

Environment = dict[int, Any]  # eager tensors, by the ids of the graph's


class ReplayError(Exception):
    """An operation could not be run again."""


class Replay:
    def __init__(self, trail: Trail, backward: BackwardPass, stacks: Stacks) -> None:
        self._trail = trail
        self._backward = backward
        self._stacks = stacks

    def evaluate(self, wanted: Sequence[Any], known: Environment) -> list[Any]:
        def unknown_producers(op: Any) -> list[Any]:
            return [tensor.op for tensor in op.inputs if tensor._id not in known]

        for op in inputs_first([tensor.op for tensor in wanted if tensor._id not in known], unknown_producers):
            outputs = self._run(op, [known[tensor._id] for tensor in op.inputs], known)
            for tensor, output in zip(op.outputs, outputs, strict=True):
                known.setdefault(tensor._id, output)
        return [known[tensor._id] for tensor in wanted]

    def call(self, graph: Any, arguments: Sequence[Any]) -> list[Any]:
        if graph is None:
            raise ReplayError("a function without a graph")
        known = {tensor._id: argument for tensor, argument in zip(graph.inputs, arguments, strict=True)}
        return self.evaluate(graph.outputs, known)

    def locate(self, op: Any) -> Location | None:
        return origins.of_operation(op, self._stacks).location

    def _run(self, op: Any, inputs: list[Any], known: Environment) -> Sequence[Any]:
        if op.type in _PASSING:
            return inputs
        if op.type in CALLS:
            return self.call(called_graph(op, op.get_attr("f")), inputs)
        if op.type in CONDITIONS:
            return self.call(_chosen_branch(op, inputs[0]), inputs[1:])
        if op.type in LOOPS:
            condition = called_graph(op, op.get_attr("cond"))
            body = called_graph(op, op.get_attr("body"))
            while self.call(condition, inputs)[0]:
                inputs = self.call(body, inputs)
            return inputs

        outputs = _execute(op, inputs)
        if op.type == "Const":
            self._trail.leaves[outputs[0]._id] = GivenTensor("constant")
            return outputs
        executed = ExecutedOperation(op.type, inputs, outputs, functools.partial(self.locate, op))
        mark = self._backward.forward_of(op)
        if mark and mark[0] == OWN_GRADIENT.kind:
            executed.is_in_own_gradient = True
        elif mark:
            executed.forward = functools.partial(self._forward, *mark, op, known)
        self._trail.add(executed)
        return outputs

    def _forward(self, kind: str, forward: Any, op: Any, known: Environment) -> ForwardOperation:
        if forward is None:
            return ForwardOperation(kind, functools.partial(self.locate, op))
        locate = functools.partial(self.locate, forward)
        if not all(tensor._id in known for tensor in (*forward.inputs, *forward.outputs)):
            # Within a loop, the backward pass has a graph of its own.
            return ForwardOperation(kind, locate)
        inputs = [known[tensor._id] for tensor in forward.inputs]
        return ForwardOperation(kind, locate, inputs, [known[tensor._id] for tensor in forward.outputs])


def leaves_of(wanted: Sequence[Any]) -> list[Any]:
    """The tensors from which `wanted` can be computed again: arguments, variables, batches and random draws."""

    def inputs(tensor: Any) -> list[Any]:
        return [] if _is_leaf(tensor.op) else list(tensor.op.inputs)

    return [tensor for tensor in inputs_first(wanted, inputs) if _is_leaf(tensor.op)]


def variable_dtype(handle: Any) -> Any:
    """The dtype of the variable behind a resource of a graph. None for another kind of resource, such as a table."""
    from tensorflow.python.framework import dtypes
    from tensorflow.python.ops import handle_data_util

    contents = handle_data_util.get_resource_handle_data(handle).shape_and_type
    return dtypes.as_dtype(contents[0].dtype) if len(contents) == 1 else None


def _is_leaf(op: Any) -> bool:
    if op.type in NESTING:
        return _takes_outside_data(op)
    if op.type == "OptionalGetValue":
        return "Iterator" in op.inputs[0].op.type
    return op.type == "Placeholder" or bool(op._is_stateful) or "PyFunc" in op.type


def _takes_outside_data(op: Any) -> bool:
    for graph in _bodies(op):
        if graph is None:
            return True
        for inner in graph.operations:
            if any(part in inner.type for part in _OUTSIDE_DATA) or (
                inner.type in NESTING and _takes_outside_data(inner)
            ):
                return True
    return False


def _bodies(op: Any) -> Iterator[Any]:
    for attribute in op.op_def.attr:
        if attribute.type == "func":
            yield called_graph(op, op.get_attr(attribute.name))
        elif attribute.type == "list(func)":
            yield from (called_graph(op, function) for function in op.get_attr(attribute.name))


def _chosen_branch(op: Any, selector: Any) -> Any:
    if op.type.endswith("If"):
        return called_graph(op, op.get_attr("then_branch" if selector else "else_branch"))
    branches = op.get_attr("branches")
    return called_graph(op, branches[int(selector) if 0 <= int(selector) < len(branches) else -1])


def _execute(op: Any, inputs: list[Any]) -> list[Any]:
    import tensorflow as tf
    from tensorflow.python.eager import context, execute

    if op.type == "Const":
        return [tf.constant(tf.make_ndarray(op.get_attr("value")), op.outputs[0].dtype)]
    if op.type == "ResourceGather":
        return [tf.gather(*inputs, batch_dims=op.get_attr("batch_dims"))]
    if op.type == "ResourceGatherNd":
        return [tf.gather_nd(*inputs)]
    if op.type == "VariableShape":
        return [tf.shape(inputs[0], out_type=op.outputs[0].dtype)]
    attributes = []
    for attribute in op.op_def.attr:
        attributes += [attribute.name, _plain_attribute(op.get_attr(attribute.name))]
    if op.type.startswith(("Assign", "Resource")) or any(part in op.type for part in _OUTSIDE_DATA):
        raise ReplayError(op.type)
    try:
        return list(execute.quick_execute(op.type, len(op.outputs), inputs, tuple(attributes), context.context()))
    except (tf.errors.OpError, TypeError, ValueError) as error:
        raise ReplayError(op.type) from error


def _plain_attribute(value: Any) -> Any:
    import tensorflow as tf

    if isinstance(value, list):
        return [_plain_attribute(item) for item in value]
    if isinstance(value, tf.DType):
        return value.as_datatype_enum
    if type(value).__name__ == "TensorShapeProto":
        return None if value.unknown_rank else [dimension.size for dimension in value.dim]
    return value
