"""Reads XLA's error, for the one blocker that it names."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...internals.xla.nodes import CONDITIONS, LOOPS, Node, Subgraph, is_static, show_shape
from . import flow, shapes
from .obstacles import GraphObstacle

FROM_XLA = re.compile(r"XLA|tf2xla|Trying to access resource")
CALLING_DEVICE = re.compile(r"Trying to access resource.* from device (\S+)", re.DOTALL)

_NODE = re.compile(r"\{\{node ([^}]+)\}\}|\[\[([^\]{]+)\]\]|Detected at node '?([^\s']+)|op_name=\"([^\"]+)")
_NO_KERNEL = re.compile(r"Detected unsupported operations.*? on XLA_\w+: (\w+)", re.DOTALL)
_NOT_CONSTANT = re.compile(
    r"must be a compile-time constant|[Rr]eading input as constant|[Cc]annot infer (upper )?bound"
)
_LOOP_SHAPES = re.compile(
    r"shapes? of (the )?loop body|loop body.* do not match|while.*parameter.*shape", re.IGNORECASE
)
_BRANCH_SHAPES = re.compile(r"(shapes?|types?) of .*branch.* (do not|don't) match|branch.*(same|match).* shape")
_DYNAMIC_DIMENSION = re.compile(r"dynamic[ _](dimension|padder)", re.IGNORECASE)
_REFUSAL = re.compile(r"[Uu]nimplemented|UNIMPLEMENTED|not implemented|[Nn]ot supported|[Uu]nsupported")


def named_node(message: str, nodes: Sequence[Node]) -> Node | None:
    """Inlining puts a caller's name before a node's, and an error lists the loops around the node after it."""
    names = [name for groups in _NODE.findall(message) for name in groups if name]
    matches = [node for name in names for node in nodes if name == node.name or name.endswith("/" + node.name)]
    return max(matches, key=lambda node: (not node.bodies, _depth(node), len(node.name)), default=None)


def explain(message: str, scope: Subgraph, nodes: Sequence[Node]) -> list[GraphObstacle]:
    """Empty if the error is not one that only XLA gives, as for a plain mismatch of shapes."""
    node = named_node(message, nodes)
    if match := _NO_KERNEL.search(message):
        if match[1] in ("_Arg", "_Retval"):
            return [GraphObstacle("boundary", None, detail="string")]
        if node is None or node.type != match[1]:  # TensorFlow 2.15 does not prune all that is unused
            node = _first([*nodes, *scope.walk()], match[1])
        return [GraphObstacle("op", node)]
    if "DataTypeToPrimitiveType: 'string'" in message:
        return [GraphObstacle("boundary", None, detail="string")]
    if "TensorList crossing the XLA/TF boundary" in message:
        kept = _first(list(scope.walk()), "EmptyTensorList")  # a TensorArray is made by TensorListReserve
        return [GraphObstacle("boundary", _first(nodes, *LOOPS), detail="gradient" if kept else "variant")]
    if "fixed tensor list size" in message:
        return [GraphObstacle("unbounded-loop", _first(nodes, *LOOPS), node)]
    if "cannot be changed after initialization" in message and "Shape of resource" in message:
        return [GraphObstacle("growing-variable", node or _first(nodes, "AssignVariableOp"))]
    if node and _NOT_CONSTANT.search(message):
        inputs = [name for name, value in flow.constant_inputs(node) if value.node.type != "Const"]
        causes = list(shapes.run_time_values(node, scope, trust_bounds=False))
        wanted = [value for _, value in flow.constant_inputs(node)]
        if not causes and (sized := _first(list(flow.ancestors(wanted, scope, _keeps_no_size)), *shapes.SIZED_BY_DATA)):
            return [GraphObstacle("data-size", sized, node)]
        cause = _loop_that_fills(node) if node.type == "EmptyTensorList" else node
        return causes or [GraphObstacle("computed-value", cause, node, next(iter(inputs), "input"))]
    if _LOOP_SHAPES.search(message) and (loop := _enclosing(node, LOOPS) or _first(nodes, *LOOPS)):
        changing = next(shapes.loop_variables_of_open_shape(loop), None)
        start = f"starts as {show_shape(loop.inputs[changing[0]].shape)} and " if changing else ""
        return [
            GraphObstacle(
                "growing-loop", changing[1].node if changing else loop, loop, f"{start}changes shape in a pass"
            )
        ]
    if _BRANCH_SHAPES.search(message):
        return [GraphObstacle("branches", _enclosing(node, CONDITIONS) or _first(nodes, *CONDITIONS))]
    if _DYNAMIC_DIMENSION.search(message):
        upstream = list(flow.ancestors(node.inputs, scope, lambda _: False)) if node else nodes
        return [GraphObstacle("data-size", _first(upstream, *shapes.SIZED_BY_DATA) or node, node)]
    if _REFUSAL.search(_own_words(message)):
        return [GraphObstacle("refused", node)]
    return []


def _own_words(message: str) -> str:
    """The message without the stack traces that TensorFlow wraps it in."""
    lines = (
        re.sub(r"\{\{function_node [^}]*\}\} ?|Failed getting HLO text: '", "", line) for line in message.splitlines()
    )
    noise = ("Graph execution error", "Detected at node", "Stack trace for op", "File ", "tf2xla conversion failed")
    return "\n".join(line for line in lines if line and not line[0].isspace() and not line.startswith(noise))


def _loop_that_fills(accumulator: Node) -> Node:
    loops = (node for node in accumulator.scope.nodes if node.type in LOOPS)
    return next((loop for loop in loops if any(value.node is accumulator for value in loop.inputs)), accumulator)


def _keeps_no_size(node: Node) -> bool:
    return node.type in flow.METADATA and all(is_static(value.shape) for value in node.inputs)


def _first(nodes: Sequence[Node], *types: str) -> Node | None:
    return next((node for node in nodes if node.type in types), None)


def _enclosing(node: Node | None, types: frozenset[str]) -> Node | None:
    while node is not None and node.type not in types:
        node = node.scope.caller
    return node


def _depth(node: Node) -> int:
    return 0 if node.scope.caller is None else 1 + _depth(node.scope.caller)
