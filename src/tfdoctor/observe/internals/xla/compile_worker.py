"""A script that compiles functions with XLA and never runs them.

XLA can abort the process that it compiles in, so this runs in one of its own. It reads a pickle of the parent's import
path and the jobs (see dry_run.py) from stdin, and writes a line of JSON for each job.
"""

from __future__ import annotations

import faulthandler
import inspect
import json
import os
import pickle
import sys
from typing import Any

LONGEST_COMPILE = 300  # seconds; large models take a minute or two
DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever TensorFlow prints must not pass for an answer
    sys.path[:], libraries, jobs = pickle.load(sys.stdin.buffer)
    import tensorflow as tf

    tf.constant(0) + 1
    print(json.dumps("started"), file=answers, flush=True)
    for number, job in enumerate(jobs):
        faulthandler.dump_traceback_later(LONGEST_COMPILE, exit=True)
        try:
            answer = {"error": compile_job(tf, job, libraries[job["library"]], f"examined_{number}")}
        except Exception as error:
            answer = {"trouble": f"copying it for a trial compile raised {type(error).__name__}"}
        print(json.dumps(answer), file=answers, flush=True)
    os._exit(0)  # tearing TensorFlow down takes a second


def compile_job(tf: Any, job: dict[str, Any], library: dict[str, bytes], alias: str) -> str:
    """Returns XLA's error, if there is one."""
    from tensorflow.core.framework import function_pb2
    from tensorflow.python.eager import context

    runtime = context.context()
    for name, serialised in library.items():
        definition = function_pb2.FunctionDef.FromString(serialised)
        retrace(tf, definition, job["rewrites"].get(name, {}))
        if not runtime.has_function(name):
            runtime.add_function_def(definition)
        if name == job["function"]:
            definition.signature.name = alias
            for node in definition.node_def:
                if job["fed"] and node.op == "IteratorGetNext":
                    feed(definition, node)
            runtime.add_function_def(definition)
    platform = (
        {"platform_name": None} if "platform_name" in inspect.signature(runtime.get_compiler_ir).parameters else {}
    )
    inputs = [stand_in(tf, *description) for description in job["inputs"]]
    request = {"device_name": DEVICE, "function_name": alias, "flat_args": inputs, "captured_inputs": [], **platform}
    try:
        runtime.get_compiler_ir(stage="optimized_hlo", **request)
    except (ValueError, tf.errors.OpError) as error:
        if "Op type not registered" in str(error):  # a library's own operation, which this process has not loaded
            raise
        return str(error)
    return ""


def stand_in(tf: Any, dtype: str, shape: tuple[int, ...], contents: bytes | None, is_variable: bool) -> Any:
    if contents is not None:
        from tensorflow.core.framework.tensor_pb2 import TensorProto

        layout = {"dtype": tf.as_dtype(dtype).as_datatype_enum, "tensor_shape": tf.TensorShape(shape).as_proto()}
        tensor = tf.io.parse_tensor(TensorProto(tensor_content=contents, **layout).SerializeToString(), dtype)
    elif dtype in ("float32", "float64", "float16"):
        tensor = tf.raw_ops.Empty(shape=shape, dtype=dtype)  # memory that is never touched costs nothing
    else:
        tensor = tf.ones(shape, dtype) if dtype.startswith("int") else tf.zeros(shape, dtype)
    return tf.Variable(tensor).handle if is_variable else tensor


def retrace(tf: Any, definition: Any, rewrites: dict[tuple[str, int], tuple[Any, ...]]) -> None:
    """Turns a graph that was traced without XLA into one that compiles if and only if XLA's own trace would."""
    editor = Editor(tf, definition)
    for node in definition.node_def:
        node.device = ""
        if "_lower_using_switch_merge" in node.attr:
            del node.attr["_lower_using_switch_merge"]
        if node.op in ("While", "StatelessWhile", "If", "StatelessIf", "Case", "StatelessCase"):
            node.attr["_xla_propagate_compile_time_consts"].b = True
    by_type: dict[str, list[Any]] = {}
    for node in definition.node_def:
        by_type.setdefault(node.op, []).append(node)
    for (op, ordinal), (method, *arguments) in rewrites.items():
        if ordinal < len(by_type.get(op, ())):  # or else a gradient added it to the graph after this was defined
            getattr(editor, method)(by_type[op][ordinal], *arguments)


def feed(definition: Any, node: Any) -> None:
    """Replaces taking an element from an iterator with new arguments."""
    arguments = {}
    for index, dtype in enumerate(node.attr["output_types"].list.type):
        argument = definition.signature.input_arg.add(name=f"fed_{len(definition.signature.input_arg)}", type=dtype)
        arguments[f"{node.name}:components:{index}"] = argument.name
    for consumer in definition.node_def:
        consumer.input[:] = [arguments.get(source, source) for source in consumer.input]
    node.op = "NoOp"
    node.ClearField("input")
    node.ClearField("attr")
    node.ClearField("experimental_type")
    if "_input_shapes" in definition.attr:
        del definition.attr["_input_shapes"]


class Editor:
    """Carries out the rewrites that commands/xla/jit_rewrites.py asks for by name."""

    def __init__(self, tf: Any, definition: Any) -> None:
        self._tf = tf
        self._int32 = tf.int32.as_datatype_enum
        self._definition = definition
        self._nodes = {node.name: node for node in definition.node_def}

    def bound_loop(self, loop: Any, start: int, limit: int | None) -> None:
        """Gives the loop a maximum_iterations that is a constant exactly when its range is."""
        bound = self._constant(1)
        if limit is not None:
            dtype, int32 = loop.attr["T"].list.type[start], self._int32
            span = self._add("Sub", "z", [loop.input[limit], loop.input[start]], T=dtype)
            whole = self._add("Cast", "y", [span], SrcT=dtype, DstT=int32)
            bound = self._add("Maximum", "z", [self._add("Abs", "y", [whole], T=int32), bound], T=int32)
        if ":" in loop.input[1]:  # the lists that its gradient keeps take their length from the same node
            self._forward(self._producer(loop.input[1]), "output", bound, self._int32)
        else:  # an argument, as in the loop that is another's gradient
            unbounded = loop.input[1]
            for node in self._definition.node_def:
                if node.op == "EmptyTensorList" and node.input[1] == unbounded:
                    node.input[1] = bound
            loop.input[1] = bound

    def empty_optional(self, node: Any) -> None:
        """A small list is a variant, as an optional is, and XLA can pass it out of a branch."""
        inputs = [self._constant([0.0], "float32"), self._constant([])]
        types = {"element_dtype": self._tf.float32.as_datatype_enum, "shape_type": self._int32}
        made = self._add("TensorListFromTensor", "output_handle", inputs, **types)
        self._forward(node, "optional", made, self._tf.variant.as_datatype_enum)

    def open_optional(self, node: Any, shape: tuple[int, ...]) -> None:
        (dtype,) = node.attr["output_types"].list.type
        inputs = [self._constant(list(shape)), self._constant(1, self._tf.as_dtype(dtype))]
        filled = self._add("Fill", "output", inputs, T=dtype, index_type=self._int32)
        self._forward(node, "components", filled, dtype)

    def slice_from_start(self, pad: Any) -> None:
        """Takes the offset out of the padding that is a slice's gradient."""
        before, after = map(self._producer, self._producer(pad.input[1]).input[:2])
        zeros = self._add("ZerosLike", "y", [before.input[0]], T=before.attr["T"].type)
        before.input[0] = self._producer(after.input[0]).input[1] = zeros

    def open_list(self, node: Any) -> None:
        node.input[0] = self._constant(-1)
        node.attr["shape_type"].type = self._int32

    def push_shaped(self, push: Any, is_scalar: bool) -> None:
        """Pushes a tensor of a shape or size, in place of that shape or size."""
        dtype, shape = push.attr["element_dtype"].type, push.input[1]
        if is_scalar:
            shape = self._add("ExpandDims", "output", [shape, self._constant(0)], T=dtype, Tdim=self._int32)
        push.input[1] = self._add("Fill", "output", [shape, self._constant(0, dtype)], T=dtype, index_type=dtype)

    def pop_shaped(self, pop: Any, is_scalar: bool) -> None:
        dtype, popped = pop.attr["element_dtype"].type, f"{pop.name}:tensor:0"
        pop.input[1] = self._constant(-1)
        measured = self._add("Size" if is_scalar else "Shape", "output", [], T=dtype, out_type=dtype)
        self._redirect(popped, measured)
        self._producer(measured).input.append(popped)

    def _producer(self, reference: str) -> Any:
        return self._nodes[reference.partition(":")[0]]

    def _forward(self, node: Any, output: str, source: str, dtype: int) -> None:
        """Makes `node` pass `source` on in place of its own result."""
        node.op = "Identity"
        node.input[:] = [source]
        node.ClearField("attr")
        node.ClearField("experimental_type")
        node.attr["T"].type = dtype
        self._redirect(f"{node.name}:{output}:0", f"{node.name}:output:0")

    def _redirect(self, old: str, new: str) -> None:
        for consumer in self._definition.node_def:
            consumer.input[:] = [new if reference == old else reference for reference in consumer.input]
        for result, reference in list(self._definition.ret.items()):
            self._definition.ret[result] = new if reference == old else reference

    def _constant(self, value: Any, dtype: Any = "int32") -> str:
        tensor = self._tf.cast(self._tf.constant(value, "float32"), dtype)
        reference = self._add("Const", "output", [], dtype=tensor.dtype.as_datatype_enum)
        self._producer(reference).attr["value"].tensor.CopyFrom(self._tf.make_tensor_proto(tensor.numpy()))
        return reference

    def _add(self, op: str, output: str, inputs: list[str], **types: int) -> str:
        node = self._definition.node_def.add(name=f"retraced_{len(self._nodes)}", op=op, input=inputs)
        self._nodes[node.name] = node
        for name, dtype in types.items():
            node.attr[name].type = dtype
        return f"{node.name}:{output}:0"


if __name__ == "__main__":
    main()
