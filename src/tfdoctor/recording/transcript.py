"""What a process computed, call by call, so that `tfdoctor fix` can compare two runs. It lasts for one command."""

from __future__ import annotations

import array
import binascii
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import codec

SUFFIX = ".transcript"
# Labels of results that are recorded only on request.
KERAS_RUNS = "keras"  # the logs of `fit`, `evaluate` and their forms for one batch
WEIGHTS = "weights"  # a model's weights after `fit` or `train_on_batch`, whose own results differ in form
ELEMENTS = "elements"  # what the program takes from datasets
PLAIN_STEPS = "plain steps"  # the name of a count; each of the others is named after a function that a patch compiles
LAST_BATCH = "its last batch"  # the real one, among those that both forms of a step are given
TRIAL_TRACES = 12  # of a newly compiled function; by then it is plain that it retraces, and why


@dataclass(frozen=True)
class Digest:
    """Enough of a value to tell whether another equals it, or nearly does."""

    form: str  # its type, dtype and shape, which must match exactly
    checksum: int
    packed: str = ""  # all the numbers of a small value, and a summary of a large one's
    precision: str = ""  # the dtype, where rounding may excuse a difference

    @property
    def numbers(self) -> array.array[float]:
        return unpack(self.packed)


def pack(numbers: Iterable[float]) -> str:
    return binascii.b2a_base64(array.array("d", numbers).tobytes(), newline=False).decode()


def unpack(packed: str) -> array.array[float]:
    return array.array("d", binascii.a2b_base64(packed))


@dataclass(frozen=True)
class Result:
    """The outcome of one call that no other recorded call encloses."""

    name: str
    file: str
    line: int
    seconds: float
    values: tuple[Digest, ...]
    watched: str = ""  # the label of the plain Python code that gave it, if it was no compiled call
    within: tuple[str, ...] = ()  # the labels of the watched code that was running


@dataclass(frozen=True)
class FinalVariable:
    name: str
    made_by: str  # the text of the user's line, since a patch moves lines
    trainable: bool
    value: Digest


@dataclass(frozen=True)
class StepCount:
    counter: str
    count: int
    loop_seconds: float  # of the steady loop, up to the last of these steps


ArgumentKind = Literal["tensor", "array", "number", "list", "other"]  # a list holds numbers or arrays, at any depth


@dataclass(frozen=True)
class Argument:
    """One form in which watched code was given a variable."""

    label: str
    name: str
    kind: ArgumentKind
    dtype: str  # for a number, Python's type; for a list, that of its first element


@dataclass(frozen=True)
class Ending:
    variables: tuple[FinalVariable, ...]
    cpu_seconds: float  # since TensorFlow was imported, without the time that this transcript took
    seconds: float  # the same by the clock
    loop_seconds: float  # of its steady loop; 0 if it had none
    steps: tuple[StepCount, ...] = ()
    failed_in: str = ""  # the function on trial that raised last, or kept retracing
    stopped_after: str = ""  # the name of the step after which a limit stopped the program
    arguments: tuple[Argument, ...] = ()
    has_slowed_a_graph: bool = False  # by sharing its random stream, so that its time says little


@dataclass(frozen=True)
class Trying:
    """Both forms of a step are about to be given this batch. It is empty once all have been tried."""

    batch: str


@dataclass(frozen=True)
class Distance:
    """Euclidean lengths, for a result or a variable."""

    name: str
    packed: str  # the three below, which may not be finite
    precision: str = ""  # the dtype, where rounding may excuse a difference

    @property
    def apart(self) -> float:
        """Between the two forms. It is infinite if their shapes differ, or any integers do."""
        return unpack(self.packed)[0]

    @property
    def size(self) -> float:
        """In the plain form."""
        return unpack(self.packed)[1]

    @property
    def moved(self) -> float:
        """For a variable, by the plain form."""
        return unpack(self.packed)[2]


@dataclass(frozen=True)
class BothForms:
    """What a step made of one batch, as plain Python and as a graph."""

    batch: str
    plain_error: str  # the class of what it raised, if anything
    compiled_error: str
    results: tuple[Distance, ...]
    weights: tuple[Distance, ...]
    others: tuple[Distance, ...]  # the variables that are not trained


Entry = Result | Ending | Trying | BothForms


def encode(entry: Entry) -> bytes:
    return (json.dumps([type(entry).__name__, entry], default=codec.fields_of) + "\n").encode()


def results(path: Path) -> Iterator[Result]:
    """Lazily, since a long run has millions."""
    return (codec.decode(Result, data) for data in _entries(path, Result))


def ending(path: Path) -> Ending | None:
    """None for a process that was killed."""
    return next((codec.decode(Ending, data) for data in _entries(path, Ending)), None)


def both_forms(path: Path) -> list[BothForms]:
    return [codec.decode(BothForms, data) for data in _entries(path, BothForms)]


def untried_batch(path: Path) -> str:
    """The one at which trying both forms ran out of time, or killed the process."""
    batches = [codec.decode(Trying, data).batch for data in _entries(path, Trying)]
    return batches[-1] if batches else ""


def _entries(path: Path, kind: type) -> Iterator[object]:
    start = f'["{kind.__name__}"'.encode()
    with path.open("rb") as lines:
        yield from (json.loads(line)[1] for line in lines if line.startswith(start) and line.endswith(b"\n"))
