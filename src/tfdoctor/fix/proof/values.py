"""Compares what two runs computed: the results of their calls, and their variables."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...recording.transcript import Digest, Ending, FinalVariable
from ...wording import count
from .program_run import ProgramRun

# Relative. Folding a constant, or fusing two operations, moves the last bits, and training adds that up.
TOLERANCES = {"float64": 1e-9, "complex128": 1e-9, "float32": 1e-5, "complex64": 1e-5}
HALF_TOLERANCE = 4e-3  # for 16 bits and fewer
# A graph fuses and reorders what ran one operation at a time. So every step rounds otherwise, and not just one value.
SLACK_FOR_COMPILING = 100


@dataclass
class Comparison:
    results: int = 0
    with_floats: int = 0  # those of the results that are equal and hold floats, and so show how the training goes
    variables: int = 0
    largest_error: float = 0.0  # relative
    difference: str = ""  # the first that rounding does not explain
    jump: float = math.inf  # its relative size; infinite unless it is in floats
    is_in_form: bool = False  # it is one of type, dtype or shape
    hides_values: bool = False
    culprit: str = ""  # the function whose result has the difference
    slack: float = 1.0  # times the tolerances

    def add(self, what: str, first: Sequence[Digest], second: Sequence[Digest]) -> None:
        for old, new in itertools.zip_longest(first, second, fillvalue=Digest("nothing", 0)):
            if not self.difference and (found := self._differ(old, new)):
                self.difference = f"{what} {found}"

    def _differ(self, old: Digest, new: Digest) -> str:
        if old.form != new.form:
            self.is_in_form = True
            return f"was {old.form} and is now {new.form}"
        if old.checksum == new.checksum:
            return ""
        pairs = [(a, b) for a, b in zip(old.numbers, new.numbers, strict=True) if a != b and (a == a or b == b)]
        if old.precision:
            # An element near zero is the difference of larger ones, and has their rounding error.
            typical = math.fsum(abs(a) / len(old.numbers) for a in old.numbers if math.isfinite(a))
            errors = [(_error(a, b, typical), a, b) for a, b in pairs]
            error, *worst = max(errors, default=(0.0, 0.0, 0.0))
            if error <= min(self.slack * TOLERANCES.get(old.precision, HALF_TOLERANCE), HALF_TOLERANCE):
                self.largest_error = max(self.largest_error, error)
                return ""
            self.jump = error
            pairs = [(worst[0], worst[1])]
        return (
            f"had {pairs[0][0]:.9g} where it now has {pairs[0][1]:.9g}"
            if pairs and not self.hides_values
            else "has other contents"
        )


def compare(
    first: ProgramRun, second: ProgramRun, compiled: frozenset[str] = frozenset(), slack: float = 1.0
) -> Comparison:
    """`compiled` labels the code that is watched in the first run and compiled in the second."""
    comparison = Comparison(hides_values=first.hides_values, slack=slack)
    if len(first.transcripts) != len(second.transcripts):
        comparison.difference = (
            f"{count(len(first.transcripts), 'process', 'processes')} became {len(second.transcripts)}"
        )
        return comparison
    for old, new in itertools.zip_longest(first.results(compiled), second.results(compiled)):
        if old is None or new is None:
            if not first.was_stopped:
                more = "more" if old is None else "fewer"
                comparison.difference = f"it now makes {more} calls; the first {comparison.results:,} agree"
            return comparison
        comparison.results += 1
        comparison.add(f"the result of call {comparison.results:,}, to {old.name},", old.values, new.values)
        if comparison.difference:
            comparison.culprit = old.name.rpartition(".")[2]
            return comparison
        comparison.with_floats += any(digest.precision for digest in old.values)
    for before, after in zip(first.endings, second.endings, strict=True):
        if before and after and _end_alike(before, after, comparison.results):
            _compare_variables(comparison, before.variables, after.variables)
    return comparison


def _end_alike(first: Ending, second: Ending, results: int) -> bool:
    """Runs that were stopped are at the same point only if their results say so."""
    return first.stopped_after == second.stopped_after and (bool(results) or not first.stopped_after)


def _compare_variables(comparison: Comparison, first: Sequence[FinalVariable], second: Sequence[FinalVariable]) -> None:
    weights = [[variable for variable in each if variable.trainable] for each in (first, second)]
    if len(weights[0]) != len(weights[1]):
        comparison.difference = f"{count(len(weights[0]), 'trainable variable')} became {len(weights[1])}"
        return
    for old, new in (*zip(*weights, strict=True), *_pair_others(first, second)):
        comparison.variables += 1
        comparison.add(f"at the end, the variable {old.name}", [old.value], [new.value])


def _pair_others(
    first: Iterable[FinalVariable], second: Iterable[FinalVariable]
) -> Iterator[tuple[FinalVariable, FinalVariable]]:
    """A line that now runs less often, such as `compile`, makes fewer counters and metrics. Those have no partner."""
    groups: dict[str, tuple[list[FinalVariable], list[FinalVariable]]] = defaultdict(lambda: ([], []))
    for side, variables in enumerate((first, second)):
        for variable in variables:
            groups[variable.made_by][side].extend([] if variable.trainable else [variable])
    for old, new in groups.values():
        yield from zip(old, new, strict=True) if len(old) == len(new) else ()


def _error(old: float, new: float, typical: float) -> float:
    return abs(old - new) / max(abs(old), abs(new), typical) if math.isfinite(old - new) else math.inf
