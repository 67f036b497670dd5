"""Tells code that must stay in Python from code that computes with tensors."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterable, Sequence

from ..case import Case
from ..reading.project import Code
from ..reading.source import SourceFile, is_plain, last_name, root_of
from ..safety import libraries, reuse
from ..safety.state import State, is_tensorflow, mutated
from ..safety.timing import CONSTRUCTORS

LEAVING = (
    ast.Return,
    ast.Raise,
    ast.Break,
    ast.Continue,
    ast.Yield,
    ast.YieldFrom,
    ast.Await,
    ast.Global,
    ast.Nonlocal,
)
_NOT_MOVED = (ast.Try, ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef, ast.Assert)
_VALUE_METHODS = libraries.EAGER_METHODS | {"item", "tolist", "astype"}
_VALUE_BUILTINS = ("float", "int", "bool", "str", "round", "format")
_EAGER_ONLY = ("tensorflow.summary.", "tensorflow.Variable", "tensorflow.data.", "tensorflow.train.")
_CONVERSIONS = ("tensorflow.constant", "tensorflow.convert_to_tensor")
_ARRAY_METHODS = ("reshape", "ravel", "squeeze", "transpose", "flatten")  # a tensor has none of these
_NEW_CONTAINERS = (ast.List, ast.Dict, ast.ListComp, ast.DictComp)


class Obstacles:
    def __init__(self, case: Case, scope: ast.AST) -> None:
        """`scope` is the hot function or loop."""
        self._project, self._source, self._scope = case.project, case.source, scope
        self._state = State(case.project, ())
        self._in_functions: dict[Code, str] = {}

    def in_function(self, code: Code) -> str:
        """Quotes a line that keeps it from being compiled whole."""
        if code not in self._in_functions:
            self._in_functions[code] = self._in_any(self._project.reach([code]))
        return self._in_functions[code]

    def in_statements(self, code: Code, statements: Sequence[ast.stmt]) -> str:
        """The same for a part of a function."""
        nodes = [node for statement in statements for node in ast.walk(statement)]
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        callees = [callee for call in calls for callee in self._project.callees(code.source, call)]
        return self._among(code, nodes) or self._in_any(self._project.reach(callees))

    def _in_any(self, functions: Iterable[Code]) -> str:
        found = (self._among(code, ast.walk(code.node)) for code in functions if code.name != "__init__")
        return next(filter(None, found), "")

    def _among(self, code: Code, nodes: Iterable[ast.AST]) -> str:
        for node in nodes:
            # The hot code can hand such a result to its caller. A model that it calls cannot, and the review doubts it.
            if code.node is not self._scope and reuse.keeps_result(code.source, node):
                continue
            if reuse.has_effect(self._state, code, node) or self._needs_eager(code.source, node):
                return code.source.quote(node if isinstance(node, ast.Call) else code.source.statement(node))
        return ""

    def at(self, node: ast.AST) -> str:
        """Quotes what keeps this node out of a graph. Its children are not looked at."""
        source = self._source
        if isinstance(node, LEAVING + _NOT_MOVED) or self._changes_object(node) or self._only_reports(node):
            return source.quote(source.statement(node))
        if self._needs_eager(source, node):
            return source.quote(node)
        callees = self._project.callees(source, node) if isinstance(node, ast.Call) else []
        return next(filter(None, map(self.in_function, callees)), "")

    def gives_python_value(self, node: ast.AST) -> bool:
        """Such as `np.array(batch)` or `loss.numpy()`. No gradient flows through it."""
        return self._needs_eager(self._source, node)

    def prepares_input(self, node: ast.AST) -> bool:
        """Whether it slices or converts a batch. A graph could do that to a tensor, but not to an array or a list."""
        source = self._source
        if isinstance(node, ast.Subscript):
            is_data = isinstance(node.ctx, ast.Load) and not source.is_called(node)
            return is_data and self._may_vary(source, node.slice)
        return self.converts(node)

    def converts(self, node: ast.AST) -> bool:
        source = self._source
        if not isinstance(node, ast.Call):
            return False
        if source.qualified(node.func) in _CONVERSIONS:
            return any(self._may_vary(source, argument) for argument in node.args[:1])
        is_method = isinstance(node.func, ast.Attribute) and not self._project.is_library(source, node.func)
        name = last_name(node.func)
        return is_method and name in _ARRAY_METHODS and not self._project.defines(name)

    def computes(self, node: ast.AST) -> bool:
        """Whether it calls TensorFlow, a layer, a metric, or a function of the user's that does."""
        if not isinstance(node, ast.Call):
            return False
        if is_tensorflow(self._source, node):
            return True
        if self._is_known_library(self._source, node.func) or self._is_unknown_method(node):
            return False
        reached = self._project.reach(self._project.callees(self._source, node))
        return not reached or any(map(self._uses_tensors, reached))

    def is_foreign(self, node: ast.AST) -> bool:
        """Whether it calls code that shows no sign of tensors, and may read what changes: a replay buffer's, say."""
        is_call = isinstance(node, ast.Call) and not self._is_known_library(self._source, node.func)
        return is_call and not self.computes(node)

    def _is_unknown_method(self, node: ast.AST) -> bool:
        """Such as that of an environment, a progress bar or a distribution."""
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
            return False
        if self._is_known_library(self._source, node.func) or last_name(node.func.value) == "self":
            return False
        return node.func.attr not in libraries.GRAPH_METHODS and not self._project.defines(node.func.attr)

    def may_be_differentiated(self, node: ast.AST) -> bool:
        """Whether a tape could record a part of it."""
        if self.gives_python_value(node) or self.converts(node):
            return False
        return self.computes(node) or any(map(self.may_be_differentiated, ast.iter_child_nodes(node)))

    def _uses_tensors(self, code: Code) -> bool:
        for call in ast.walk(code.node):
            if not isinstance(call, ast.Call):
                continue
            name = last_name(call.func)
            may_compute = not isinstance(call.func, ast.Attribute) or self._project.defines(name)
            may_compute |= name in libraries.GRAPH_METHODS
            may_compute &= not self._is_known_library(code.source, call.func)
            if is_tensorflow(code.source, call) or (may_compute and not self._project.callees(code.source, call)):
                return True
        return False

    def changes_between_calls(self, read: ast.AST) -> bool:
        """Whether it is a global or an attribute whose value is used, and that is assigned or filled repeatedly."""
        source, parent = self._source, self._source.parent(read)
        if not is_plain(read) or self._project.is_library(source, read):
            return False
        if isinstance(parent, ast.Attribute) or source.is_called(read):
            return False
        if isinstance(read, ast.Name):
            is_outer = not source.contains(self._scope, source.home(read))
            writes = [(source, binding) for binding in source.bindings(read)]
            is_reassigned = len(writes) > 1 or any(source.loops(write) for _, write in writes)
            return is_outer and is_reassigned and bool(self._state.change_of(source, read))
        writes = self._project.attribute_writes(last_name(read))
        for where, mention in self._project.reads(last_name(read)):
            if mutated(where.parent(mention)) is mention:
                writes.append((where, mention))
        writers = {getattr(where.scope(write), "name", "") for where, write in writes}
        return bool(writers.difference(CONSTRUCTORS)) and bool(self._state.change_of(source, read))

    def _only_reports(self, node: ast.AST) -> bool:
        """A method that is called for its effect alone, and is not TensorFlow's, is as a rule a bar's or a log's."""
        if not isinstance(node, ast.Expr) or not isinstance(node.value, ast.Call):
            return False
        is_text = any(isinstance(argument, ast.JoinedStr) for argument in node.value.args)
        if is_text and not is_tensorflow(self._source, node.value):
            return True
        return self._is_unknown_method(node.value) and mutated(node.value.func) is None

    def _changes_object(self, node: ast.AST) -> bool:
        """A plain `self.loss = ...` does not count, since the caller can store a result there."""
        source = self._source
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            return not source.contains(source.scope(node), source.home(node))
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            return not is_plain(node) or isinstance(node.ctx, ast.Del)
        container = mutated(node)
        if container is None or is_tensorflow(source, node):
            return False
        if not isinstance(container, ast.Name) or not source.bindings(container):
            return True
        return not all(map(self._is_new_container, source.bindings(container)))

    def _is_new_container(self, binding: ast.AST) -> bool:
        value = self._source.assigned_value(binding)
        return self._source.contains(self._scope, binding) and isinstance(value, _NEW_CONTAINERS)

    def _needs_eager(self, source: SourceFile, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call):
            return False
        if not self._is_known_library(source, node.func):
            name = last_name(node.func)
            return isinstance(node.func, ast.Attribute) and name in _VALUE_METHODS and not self._project.defines(name)
        name = libraries.name_of(source, node.func)
        if name.startswith(("tensorflow", "keras.")):
            return name.startswith(_EAGER_ONLY)
        if name in _VALUE_BUILTINS or name.startswith(("numpy.", "math.")):
            may_take_tensor = any(self._may_vary(source, argument) for argument in node.args)
            return may_take_tensor or not libraries.is_pure(name, node)
        return not libraries.is_pure(name, node)

    def _is_known_library(self, source: SourceFile, callee: ast.expr) -> bool:
        """A name from a star import may be anything, and is left to the review."""
        is_named = source.qualified(callee) or hasattr(builtins, last_name(root_of(callee)))
        return bool(is_named) and self._project.is_library(source, callee)

    def _may_vary(self, source: SourceFile, expression: ast.AST) -> bool:
        """Settings hang on objects and modules, and are assigned once."""
        for name in ast.walk(expression):
            if not isinstance(name, ast.Name) or self._project.is_library(source, name):
                continue
            parent = source.parent(name)
            if name.id == "self" and self._state.change_of(source, parent):
                return True
            is_setting = name.id == "self" or last_name(parent) == "shape"
            may_vary = source.home(name) is not source.tree or any(map(source.loops, source.bindings(name)))
            if may_vary and not is_setting:
                return True
        return False


def tapes_of(source: SourceFile, node: ast.AST) -> list[ast.withitem]:
    found = []
    for item in node.items if isinstance(node, ast.With) else ():
        if source.qualified(getattr(item.context_expr, "func", item)) == "tensorflow.GradientTape":
            found.append(item)
    return found


def is_in_tape(source: SourceFile, node: ast.AST) -> bool:
    return any(tapes_of(source, outer) for outer in source.ancestors(node))
