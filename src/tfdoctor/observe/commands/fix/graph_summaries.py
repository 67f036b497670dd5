"""Sums up a trace, so that `fix` can tell whether two traces agree.

Each of the user's lines gets checksums of the operations and constants that it added. Shapes and dtypes are left out,
and so are gradients and the operations that only carry values about: TensorFlow chooses those by the sizes and dtypes
that it happens to know, and they follow from the rest.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....recording import strings
from ....recording.evidence import ArgumentKey, LineSummary
from ...core.events import Trace
from ...internals import results
from ...internals.key_parts import Part

_CARRYING = frozenset(
    {"Const", "Placeholder", "Identity", "IdentityN", "NoOp", "Cast", "Pack", "Fill", "ZerosLike", "OnesLike"}
    | {"Shape", "Size", "Rank", "Range", "Reshape", "BroadcastTo", "StridedSlice", "ReadVariableOp"}
    | {"ConcatV2", "AddN"}  # for a list of one tensor, these are left out
)
_GRADIENT_SCOPES = ("gradient_tape/", "gradients/")


@dataclass
class _Checksums:
    operations: int = 0
    integers: int = 0
    constants: int = 0
    tensors: int = 0


def arguments(parts: Mapping[tuple[str, bool], Part]) -> tuple[ArgumentKey, ...]:
    keys = []
    for (path, is_captured), part in parts.items():
        if not is_captured:
            checksums = _add(0, (part.detail, part.token)), _add(0, part.shape), _add(0, part.dtype)
            keys.append(ArgumentKey(path, *checksums, is_none=part.detail == "NoneType"))
    return tuple(keys)


def resources(trace: Trace) -> int:
    return _add(0, sorted(results.captured_resources(trace.concrete.graph)))


def lines(trace: Trace) -> tuple[LineSummary, ...]:
    by_line: dict[tuple[str, int], _Checksums] = defaultdict(_Checksums)
    captured = results.captured_tensors(trace.concrete.graph)
    for operation in trace.operations:
        op = operation.op
        if any(scope in op.name for scope in _GRADIENT_SCOPES):
            continue
        sums = by_line[operation.lines[0]]
        if op.graph is trace.concrete.graph and op.name in captured:
            sums.tensors = _add(sums.tensors, captured[op.name])
        elif op.type == "Const":
            _add_constant(sums, op)
        elif op.type not in _CARRYING:
            integers, others = results.options_of(op)
            sums.operations = _add(sums.operations, (op.type, others))
            sums.integers = _add(sums.integers, integers)
    return tuple(LineSummary(*line, **vars(sums)) for line, sums in by_line.items() if sums != _Checksums())


def _add_constant(sums: _Checksums, op: Any) -> None:
    content = results.constant_content(op)
    if op.outputs[0].dtype.is_integer:
        sums.integers = _add(sums.integers, content)
    else:
        sums.constants = _add(sums.constants, content)


def _add(checksum: int, value: object) -> int:
    """With this process's salt, since a short string could be guessed from its plain checksum."""
    plain = zlib.crc32(value if isinstance(value, bytes) else ascii(value).encode())
    return strings.id_of(f"{checksum} {plain}")
