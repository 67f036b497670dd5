"""The exception of which a program died."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .common import Location, Record
from .text import Expression, Name, Sentence

CrashCause = Literal[
    "unknown",
    "bool",
    "unpacked",
    "iterated",
    "numpy",
    "number",
    "open size",
    "escaped",
    "branch missing",
    "branch mismatch",
    "loop missing",
    "loop shape",
    "loop mismatch",
    "variable each call",
    "later variable",
    "built in replica",
]


@dataclass(frozen=True)
class Crash(Record):
    KIND = "crash"

    exception: Name  # its class
    cause: CrashCause
    location: Location | None
    expression: Name = ""  # the part of the source that is at fault, or the variable that autograph names
    variables: tuple[Expression, ...] = ()  # the first few that were being made
    count: int = 0
    maker: Name = ""  # the class of the layer or optimizer that made them
    function: Name = ""  # the tf.function that was being traced
    arguments: tuple[Expression, ...] = ()  # those that differed from its earlier traces
    call: Location | None = None  # of that function
    quote: Sentence = ""  # TensorFlow's own sentence on branches and loops
