"""What a process computed, call by call, so that `tfdoctor fix` can compare two runs. It lasts for one command."""

from __future__ import annotations

import array
import binascii
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from . import codec

SUFFIX = ".transcript"
# Labels of results that are recorded only on request.
KERAS_RUNS = "keras"  # the logs of `fit`, `evaluate` and their forms for one batch
WEIGHTS = "weights"  # a model's weights after `fit` or `train_on_batch`, whose own results differ in form
ELEMENTS = "elements"  # what the program takes from datasets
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
        return array.array("d", binascii.a2b_base64(self.packed))


def pack(numbers: Iterable[float]) -> str:
    return binascii.b2a_base64(array.array("d", numbers).tobytes(), newline=False).decode()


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
class Ending:
    variables: tuple[FinalVariable, ...]
    cpu_seconds: float  # since TensorFlow was imported, without the time that this transcript took
    seconds: float  # the same by the clock
    loop_seconds: float  # of its steady loop; 0 if it had none
    stopped_at: int = 0  # the number of steps at which a limit stopped the program
    stopped_after: str = ""  # the name of the last of them


def encode(entry: Result | Ending) -> bytes:
    return (json.dumps([type(entry).__name__, entry], default=codec.fields_of) + "\n").encode()


def results(path: Path) -> Iterator[Result]:
    """Lazily, since a long run has millions."""
    return (codec.decode(Result, data) for data in _entries(path, Result))


def ending(path: Path) -> Ending | None:
    """None for a process that was killed."""
    return next((codec.decode(Ending, data) for data in _entries(path, Ending)), None)


def _entries(path: Path, kind: type) -> Iterator[object]:
    start = f'["{kind.__name__}"'.encode()
    with path.open("rb") as lines:
        yield from (json.loads(line)[1] for line in lines if line.startswith(start) and line.endswith(b"\n"))
