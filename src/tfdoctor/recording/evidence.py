"""Records that only `tfdoctor fix` asks for: what a rewrite must know of the run before it is proposed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .common import Location, Record
from .text import Expression, Name
from .tracing import Function


@dataclass(frozen=True)
class Input:
    """A part of a function's arguments, or a variable that it captures, over all of its traces."""

    path: Expression
    captured: bool
    kinds: tuple[Name, ...]  # "tensor", "array", "value", "structure" or "object"
    types: tuple[Name, ...]  # "Tensor", "Variable", "int", "dict", or a class's name
    varies: bool  # in value, identity or structure; a tensor's shape and dtype are told below
    dtypes: tuple[Name, ...] = ()
    shape: tuple[int | None, ...] | None = None  # what all of its shapes share; None if their ranks differ
    becomes: tuple[Name, ...] = ()  # for a Python value, the dtypes of the constants that equal it


@dataclass(frozen=True)
class Body:
    """A function of the user's that added operations to a graph."""

    file: Name
    first_line: int
    name: Name
    lines: tuple[int, ...]  # those that added operations


@dataclass(frozen=True)
class VaryingConstants:
    """A line that makes constants which differ between two traces that are otherwise alike."""

    file: Name
    line: int
    count: int
    dtypes: tuple[Name, ...]


@dataclass(frozen=True)
class SizeRead:
    """A line that reads one dimension of a static shape during a trace."""

    file: Name
    line: int
    varies: bool


ValueKind = Literal[
    "flat",  # a list, dict or set of immutable values
    "nested",  # a container that holds something mutable
    "array",  # NumPy's
    "object",  # an instance, a class or a module of the user's, or a plain namespace
    "stock",  # a layer, model, optimizer, loss, metric or strategy that runs Keras's or TensorFlow's code
    "foreign",  # any other object or function of a library
]


@dataclass(frozen=True)
class MutableValue:
    """A value that some code can reach, and that could be changed in place."""

    name: Name  # of the variable, parameter or attribute that holds it, as the code spells it
    kind: ValueKind
    type: Name


@dataclass(frozen=True)
class Reach:
    """All that a function can reach by the names in its code, apart from immutable values and variables."""

    start: Location | None = None  # the first line of the function, if it is a plain one
    functions: tuple[Location, ...] = ()  # the first line of each of the user's
    values: tuple[MutableValue, ...] = ()
    numbers: tuple[Name, ...] = ()  # the names that hold Python numbers, or containers of them
    is_whole: bool = False  # false if there was too much to look through, or nothing was looked at
    stock_attributes: tuple[Name, ...] = ()  # those that Keras or TensorFlow gave to any of the "stock" values
    inherited_attributes: tuple[Name, ...] = ()  # the same, for those among them whose class is the user's


@dataclass(frozen=True)
class ArgumentKey:
    """What TensorFlow tells one part of the arguments by. Each number is a checksum."""

    path: Expression
    value: int  # or its identity, or its structure
    shape: int
    dtype: int
    is_none: bool = False


@dataclass(frozen=True)
class LineSummary:
    """What one of the user's lines added to a graph. Each number is a checksum."""

    file: Name
    line: int
    operations: int
    integers: int  # constants and options, which may follow from the sizes of tensors
    constants: int  # all the others
    tensors: int  # the contents of the eager tensors that it captured


@dataclass(frozen=True)
class GraphSummary:
    """One trace, in a form that can be compared with another."""

    instance: int  # which `tf.function` object made it
    context: int  # its replica or device
    arguments: tuple[ArgumentKey, ...]
    resources: int  # a checksum of which variables, tables and writers it captured
    lines: tuple[LineSummary, ...]  # none if the trace made variables, and so ran code that no later one runs


@dataclass(frozen=True)
class TraceEvidence(Record):
    """What the traces of one function had in common, and what they did not."""

    KIND = "trace-evidence"

    function: Function
    inputs: tuple[Input, ...] = ()
    bodies: tuple[Body, ...] = ()
    constants: tuple[VaryingConstants, ...] = ()
    size_reads: tuple[SizeRead, ...] = ()
    sizes_follow: bool = False  # shapes in the graph differed although those of the arguments did not
    random: bool = False  # the graph draws from TensorFlow's stateful random stream
    checks_indices: bool = False  # no longer gathered; older recordings have it
    graphs: tuple[GraphSummary, ...] = ()
    reach: Reach = Reach()
    callers: tuple[Reach, ...] = ()  # for a library's function: of the user's plain functions that made it trace
    made: Location | None = None  # the line that made its latest `tf.function`


@dataclass(frozen=True)
class KerasInputs(Record):
    """What the calls of Keras's `predict` or `fit` from one line were given."""

    KIND = "keras-predictions"

    location: Location
    single_batches: bool  # every call was given arrays that fit in one batch
    small: bool = False  # every call was given arrays that are small enough to be made one batch


@dataclass(frozen=True)
class GlobalSeed(Record):
    """The program, or a library that it called, set TensorFlow's global seed."""

    KIND = "global-seed"

    location: Location | None = None


@dataclass(frozen=True)
class VariableReads(Record):
    """The user's lines that read the value of a variable outside any graph."""

    KIND = "variable-reads"

    locations: tuple[Location, ...]


@dataclass(frozen=True)
class UserFiles(Record):
    """The user's modules that the process had loaded."""

    KIND = "user-files"

    files: tuple[Name, ...]
