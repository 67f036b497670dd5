"""Puts a change in a function's arguments into words, with the fix that suits it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...recording import strings
from ...recording.tracing import ArgumentChange, Change, Function, Traces
from . import advice
from .dtypes import dtypes_for

LISTED_CHANGES = 4  # lines of cause in one finding
RARE_SHARE = 0.1  # of the commonest change; a rarer one, such as a short last batch, is not the cause
FEW_VALUES = 3  # a recording lists this many in full, and then only the last
_ONE_ITEM = r"\b1 items"
_FUNCTIONS = ("function", "partial")


def gather(records: Iterable[Traces]) -> list[ArgumentChange]:
    """The changes over all sites that explain the retraces, the commonest first."""
    merged: dict[tuple[str, Change], ArgumentChange] = {}
    for record in records:
        for change in record.changes:
            key = (change.path, change.change)
            merged[key] = _merge(merged[key], change) if key in merged else change
    ranked = sorted(merged.values(), key=lambda change: -change.count)
    common = [change for change in ranked if change.count >= RARE_SHARE * ranked[0].count]
    # A flag or a short last batch multiplies the traces of a part that keeps changing, but it is not the fault.
    return [change for change in common if _has_many_values(change)] or common


def _merge(first: ArgumentChange, second: ArgumentChange) -> ArgumentChange:
    """The same change, seen at two sites."""
    larger = max(first, second, key=lambda change: change.count)
    samples = _samples_by_id(larger)
    is_series = len(larger.samples) > 2 and larger.change != "dtype"
    if not is_series:  # a series reads best unmixed
        samples = {**_samples_by_id(first), **_samples_by_id(second)}
    general = larger.general
    if first.general != second.general and larger.count <= 1:
        general = ""
    count = first.count + second.count
    return replace(larger, count=count, samples=tuple(samples.values()), sample_ids=tuple(samples), general=general)


def _samples_by_id(change: ArgumentChange) -> dict[int, str]:
    ids = change.sample_ids or map(strings.id_of, change.samples)
    return dict(zip(ids, change.samples, strict=False))


def _has_many_values(change: ArgumentChange) -> bool:
    return len(change.samples) > FEW_VALUES or (change.change == "object" and change.count > FEW_VALUES)


def explain(changes: Sequence[ArgumentChange]) -> str:
    lines = [_explain(change) for change in changes[:LISTED_CHANGES]]
    if rest := len(changes) - len(lines):
        lines.append(f"and {rest} more parts of the arguments change too")
    return "\n".join(lines)


def _explain(change: ArgumentChange) -> str:
    path = change.path
    samples = _samples(change)
    if change.change == "value":
        return f"{path} is a Python {change.detail} that changes: {samples}"
    if change.change == "shape":
        return f"{path} changes shape: {samples}"
    if change.change == "dtype":
        return f"{path} changes dtype: {samples}"
    if change.change == "structure":
        what = "length" if change.detail in ("list", "tuple") and "items" in samples else "structure"
        return f"{path} changes {what}: {re.sub(_ONE_ITEM, '1 item', samples)}"
    if change.holder:
        shown = f": {samples}" if len(change.samples) > 1 else ""
        return f"{change.holder} is a new Python object each time, in which {path} changes{shown}"
    if change.equal or (change.same_variables and change.detail not in _FUNCTIONS):
        likeness = "has the same contents" if change.equal else "uses the same variables"
        return f"{path} is a new {change.detail} each time; it {likeness}, but a trace matches only the object"
    return f"{path} is another {change.detail} each time, and a trace matches only the object that it was made with"


def _samples(change: ArgumentChange) -> str:
    *first, last = change.samples or ("",)
    has_gap = len(first) >= FEW_VALUES and change.count > len(first) and change.change != "dtype"
    return ", ".join([*first, f"... {last}" if has_gap else last])


def remedy(changes: Sequence[ArgumentChange], function: Function, api: str) -> str:
    """`api` names the library call through which the arguments arrive, if any."""
    main = changes[0]
    if main.change == "value":
        may_be_size = function.jit_compile and main.detail == "int" and not main.indexes
        return advice.FEW_SIZES.format(cure=_for_value(main)) if may_be_size else _for_value(main)
    if main.change == "shape":
        return _for_shape(main, function, api)
    if main.change == "dtype":
        casts = [f"  tf.cast({_name(each)}, tf.{_common_dtype(each.samples)})" for each in changes[:LISTED_CHANGES]]
        return advice.CAST.format(casts="\n".join(casts))
    if main.change == "structure":
        return _for_structure(main)
    return _for_object(main)


def _name(change: ArgumentChange) -> str:
    last = re.split(r'\.|\["', change.path)[-1].removesuffix('"]')
    return last if last.isidentifier() else "value"


def _common_dtype(seen: Sequence[str]) -> str:
    """One that drops no fraction, sign or imaginary part."""
    if any(name.startswith("complex") for name in seen):
        return "complex64" if "complex64" in seen else "complex128"
    if any("float" in name for name in seen):
        return "float64" if "float64" in seen and "float32" not in seen else "float32"
    return "int64" if {"int64", "uint64", "uint32"} & set(seen) else "int32"


def _for_value(change: ArgumentChange) -> str:
    name = _name(change)
    if change.indexes:
        return advice.LOOK_UP_OUTSIDE.format(collection=change.indexes)
    if change.path.endswith("[*]"):
        return advice.LIST_AS_TENSOR.format(name=change.path.removesuffix("[*]"))
    if change.detail in ("str", "bytes"):
        return (advice.TEXT_AS_TENSOR if change.text_in_graph else advice.USE_OUTSIDE).format(name=name)
    if change.detail not in ("int", "float"):
        return advice.USE_OUTSIDE.format(name=name)
    dtypes = dtypes_for(change.detail, change.becomes, change.computed)
    cure = advice.NUMBER_AS_TENSOR.format(name=name, dtype=dtypes.passed)
    return advice.CAST_INSIDE.format(cure=cure, name=name, dtype=dtypes.cast_to) if dtypes.cast_to else cure


def _for_shape(change: ArgumentChange, function: Function, api: str) -> str:
    name = change.path
    if function.jit_compile:
        return advice.PAD.format(name=name, why="XLA compiles each shape anew, whatever the signature says")
    if api and not function.restored:
        return advice.PAD.format(name=f"the inputs of {api}", why="the tf.function is the library's")
    if not change.general:
        return advice.ONE_RANK.format(name=name)
    if function.restored:
        return advice.CONCRETE_FUNCTION.format(name=name, spec=change.general)
    if function.reduce_retracing:
        return advice.PAD.format(name=name, why="reduce_retracing has not been enough")
    return advice.REDUCE_RETRACING


def _for_structure(change: ArgumentChange) -> str:
    if change.detail in ("list", "tuple") and all(sample.endswith("items") for sample in change.samples):
        return advice.STACK_LIST.format(stack="tf.ragged.stack" if change.uneven else "tf.stack", name=_name(change))
    return advice.SAME_KEYS if change.detail == "dict" else advice.SAME_STRUCTURE


def _for_object(change: ArgumentChange) -> str:
    if change.holder:
        return advice.FIELD_AS_ARGUMENT.format(name=change.path, holder=change.holder)
    if change.detail in _FUNCTIONS:
        return advice.FUNCTION_ONCE
    if change.equal or change.same_variables:
        return advice.OBJECT_ONCE.format(kind=change.detail)
    return advice.PASS_CONTENTS.format(kind=change.detail)
