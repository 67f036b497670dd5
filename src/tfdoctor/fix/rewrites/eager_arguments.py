"""Converts the arrays and lists that a step is given.

Eager code does that wherever they meet a tensor. In a graph they are tensors already, of the dtype that they had.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ...recording.transcript import Argument
from ..case import Case
from ..edits import HOLE
from ..reading.project import Code
from ..reading.source import SourceFile, last_name
from ..safety.state import is_tensorflow
from .callers import tensorflow_in

FOLLOWED_CALLS = 3  # from the step into its helpers; it ends a recursion
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.MatMult)


@dataclass
class Conversions:
    lists: dict[str, str] = field(default_factory=dict)  # by parameter: the dtype of its tensor, or empty for any
    rounded: list[str] = field(default_factory=list)  # parameters that are cast as the function begins
    casts: list[ast.AST] = field(default_factory=list)  # reads of integers and booleans that meet floats
    dtype: str = "float32"
    doubts: list[str] = field(default_factory=list)

    def cast(self, source: SourceFile, code: str = HOLE) -> str:
        tf = tensorflow_in(source)
        return f"{tf}.cast({code}, {tf}.{self.dtype})"

    def first_lines(self, source: SourceFile) -> str:
        return "".join(f"{name} = {self.cast(source, name)}\n" for name in self.rounded)

    def as_tensor(self, source: SourceFile, name: str, code: str = HOLE) -> str:
        tf = tensorflow_in(source)
        dtype = f", {tf}.{self.lists[name]}" if self.lists[name] else ""
        return f"{tf}.convert_to_tensor({code}{dtype})"


def plan(case: Case, reads: Mapping[str, Sequence[ast.AST]], arguments: Sequence[Argument]) -> Conversions:
    """`reads` are the expressions in the step that may hold each parameter as it was given."""
    source = case.source
    found = Conversions(dtype=_float_dtype(case, reads, arguments))
    converted = []
    for name, own in reads.items():
        forms = [argument for argument in arguments if argument.name == name]
        dtypes = {form.dtype for form in forms if form.kind in ("array", "list")}
        is_list = any(form.kind == "list" for form in forms)
        if not own or not dtypes or (is_list and any(_is_structure(case, read) for read in own)):
            continue
        has_floats = any(dtype.startswith("float") for dtype in dtypes)
        in_arithmetic = [read for read in own if _meets_floats(case, source, read)]
        if is_list:
            is_float = has_floats or (len(in_arithmetic) == len(own) and "bool" not in dtypes)
            found.lists[name] = found.dtype if is_float else ""
            found.casts += [] if is_float else in_arithmetic
        elif not has_floats:
            found.casts += in_arithmetic
        elif dtypes != {found.dtype} and not all(_is_cast(source, read) for read in own):
            found.rounded.append(name)
        if found.dtype != "float64" and (name in found.rounded or not has_floats):
            converted += in_arithmetic
    arrays = {read for form in arguments if form.kind != "tensor" for read in reads.get(form.name, ())}
    found.doubts = _about_rounding(source, converted, arrays)
    return found


def _float_dtype(case: Case, reads: Mapping[str, Sequence[ast.AST]], arguments: Sequence[Argument]) -> str:
    given = {argument.dtype for argument in arguments if argument.kind == "tensor"}
    if "float64" in given and "float32" not in given:
        return "float64"
    for source, setter in case.project.reads("set_floatx"):
        if "float64" in ast.unparse(source.parent(setter)):
            return "float64"
    named = {last_name(node) for node in case.source.nodes if is_tensorflow(case.source, node)}
    return "float64" if "float64" in named and "float32" not in named else "float32"


def _is_structure(case: Case, read: ast.AST) -> bool:
    """Whether a list is taken apart, or holds the inputs of a model, and so is not one tensor."""
    parent = case.source.parent(read)
    if isinstance(parent, ast.Call):
        if last_name(parent.func) in ("zip", "enumerate", "concat", "add_n"):
            return True
        return parent.args == [read] and not case.project.is_library(case.source, parent.func)
    if isinstance(parent, ast.Assign):
        return isinstance(parent.targets[0], ast.Tuple)
    return isinstance(parent, ast.Starred | ast.For | ast.comprehension | ast.Subscript)


def _is_cast(source: SourceFile, read: ast.AST) -> bool:
    return source.qualified(getattr(source.parent(read), "func", read)) == "tensorflow.cast"


def _meets_floats(case: Case, source: SourceFile, read: ast.AST, depth: int = 0) -> bool:
    parent = source.parent(read)
    if isinstance(parent, ast.Subscript) and parent.value is read:
        return _meets_floats(case, source, parent, depth)
    if isinstance(parent, ast.BinOp | ast.AugAssign):
        return isinstance(parent.op, _ARITHMETIC) and not _is_index(source, parent)
    call = source.parent(parent) if isinstance(parent, ast.keyword) else parent
    if not isinstance(call, ast.Call) or depth >= FOLLOWED_CALLS:
        return False
    return any(_meets_floats_in(case, code, call, read, depth + 1) for code in case.project.callees(source, call))


def _meets_floats_in(case: Case, code: Code, call: ast.Call, argument: ast.AST, depth: int) -> bool:
    """Only if every use does, since the cast is made in the caller."""
    names = [name for name, given in (code.bind(call) or {}).items() if given is argument]
    reads = code.source.reads(code.node, names[0]) if names else []
    return bool(reads) and all(_meets_floats(case, code.source, read, depth) for read in reads)


def _is_index(source: SourceFile, operation: ast.AST) -> bool:
    """Such as `tf.range(n) * width + actions`, or `labels - 1` on its way into `tf.one_hot`."""
    while isinstance(source.parent(operation), ast.BinOp):
        operation = source.parent(operation)
    parent = source.parent(operation)
    if isinstance(parent, ast.Slice) or getattr(parent, "slice", None) is operation:
        return True
    if last_name(getattr(parent, "func", parent)) in ("one_hot", "gather", "gather_nd", "embedding_lookup"):
        return True
    return any(last_name(node) == "range" for node in ast.walk(operation))


def _about_rounding(source: SourceFile, converted: Sequence[ast.AST], arrays: Collection[ast.AST]) -> list[str]:
    for read in converted:
        operation = source.parent(read)
        if not isinstance(operation, ast.BinOp):
            continue
        other = operation.left if operation.right is read else operation.right
        is_fraction = isinstance(other, ast.Constant) and isinstance(other.value, float)
        if is_fraction or other in arrays or isinstance(other, ast.Attribute):
            return [f"NumPy computed {source.quote(operation)} in 64 bits, and the graph rounds to 32 before it"]
    return []
