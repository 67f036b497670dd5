"""Judges a patch by a run with it, beside two runs without."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ...diagnose import summary
from ...diagnose.registry import traits_of
from ...findings import Finding, Gain, Outcome
from ...policy import TIME_RULES
from ...recording.evidence import TraceEvidence
from ...wording import count, duration
from . import files, printed, values
from .program_run import ProgramRun

# A patch may cost this much more CPU time over the whole run and not count as slower. Two equal runs differ by less.
NOISE_SHARE = 0.15
NOISE_SECONDS = 0.3
LEAST_SPEED_UP = 1.2  # of the steady loop, for a patch that is judged by the clock
LISTED_DOUBTS = 3
# The probes that a proof does without, by what each observes. A gap in any other leaves the proof incomplete.
UNUSED_PROBES = (
    *("memory growth", "GPU memory", "growing graphs", "how gradients are reduced", "the reduce of the gradients"),
    *("loops of compiled calls", "Python loops inside traced functions", "the times of traces"),
    *("what training steps compute", "the training step whose gradient", "the logits that samplers are given"),
    *("Python state frozen into graphs", "the cause of a crash"),
)


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    reason: str
    gain: Gain | None = None

    def in_doubt(self, doubts: Sequence[str]) -> Judgement:
        """For a patch that was equal on this run, and is not provably safe."""
        listed = list(doubts[:LISTED_DOUBTS])
        if rest := len(doubts) - len(listed):
            listed.append(f"and {count(rest, 'more doubt')}")
        return Judgement("unsafe", f"in this run, {self.reason}. But {'; '.join(listed)}", self.gain)


@dataclass
class Baseline:
    """The original program, run twice."""

    first: ProgramRun
    second: ProgramRun  # has the results of the functions that some patch would compile
    unseeded: ProgramRun | None = None  # an earlier one, if the program repeats itself only with tfdoctor's seeds

    def obstacle(self) -> str:
        """Why nothing can be compared with it."""
        if failure := self.second.failure or self.first.failure:
            return f"when it was run again, the original program {failure}"
        comparison = values.compare(self.first, self.second)
        difference = comparison.difference
        if (
            not difference
            and not self.first.stopped_at
            and not printed.repeats(self.first.printed, self.second.printed)
        ):
            difference = "it printed another number of lines"
        if difference:
            return (
                f"the program is not deterministic, even with the seeds of Python, NumPy and TensorFlow set: between "
                f"two runs of the original, {difference}. Seed whatever else it draws from, and start it from the "
                "same files each time"
            )
        return _gaps(self.first)

    def judge(
        self, patched: ProgramRun, previous: ProgramRun, cured: Sequence[Finding], compiled: frozenset[str], label: str
    ) -> Judgement:
        """`previous` ran with the patches accepted so far. The last of `cured` is the finding to judge by, and
        `label` that of the function which its patch compiles, if any."""
        slack = values.SLACK_FOR_COMPILING if any(map(_is_about_time, cured)) else 1.0
        equality = self.compare(patched, previous, compiled, slack)
        if equality.outcome != "verified":
            return equality
        if left := self._remaining([finding for finding in cured if not _is_about_time(finding)], patched):
            return Judgement("rejected", f"{left.rule} is still found for {left.subject}")
        gain = self._gain(patched, previous, cured[-1], compiled, label)
        if loss := _loss(gain):
            return Judgement("rejected", loss, gain)
        return Judgement("verified", equality.reason, gain)

    def compare(self, patched: ProgramRun, previous: ProgramRun, compiled: frozenset[str], slack: float) -> Judgement:
        """Whether it does the same, whatever it gains."""
        if patched.failure:
            outcome: Outcome = "not comparable" if patched.captured.was_hindered else "rejected"
            return Judgement(outcome, f"with it, the program {patched.failure}")
        if unserved := patched.unserved:
            return Judgement("not comparable", f"{unserved[0].name} is loaded in a way that the patch cannot follow")
        if gaps := _gaps(patched):
            return Judgement("not comparable", gaps)
        if new := self._new_finding(patched):
            return Judgement("rejected", f"it brings a new finding: {new.severity}[{new.rule}] {new.message}")
        comparison = values.compare(self.second, patched, compiled, slack)
        if difference := comparison.difference or self._difference_in_output(patched, comparison):
            if _moves_random_streams(previous, patched):
                moved = "random streams moved, since each trace has its own"
                return Judgement("not comparable", f"{moved}: {difference}. The patch may be right all the same")
            return Judgement("rejected", difference)
        if not comparison.results:
            return Judgement("not comparable", "the program ended no call whose result could be compared")
        limit = f", up to the limit of {count(self.first.stopped_at, 'call')}" if self.first.stopped_at else ""
        seeds = ", with seeds that tfdoctor set" if self.unseeded else ""
        return Judgement("verified", _agreement(comparison, len(patched.files)) + limit + seeds)

    def _difference_in_output(self, patched: ProgramRun, comparison: values.Comparison) -> str:
        is_cut_short = bool(self.first.stopped_at)
        rounding = comparison.largest_error
        if found := printed.difference(
            self.first.printed, self.second.printed, patched.printed, is_cut_short, rounding
        ):
            return "it prints something else" if patched.hides_values else found
        return files.difference(self.first.files, self.second.files, patched.files, rounding, is_cut_short)

    def _remaining(self, cured: Sequence[Finding], patched: ProgramRun) -> Finding | None:
        """Two lines of one function can have the same fault, so they are counted."""
        allowed = Counter(_identity(each, self.first) for each in self.first.report.findings)
        allowed -= Counter(_identity(each, self.first) for each in cured)
        surplus = Counter(_identity(each, patched) for each in patched.report.findings) - allowed
        return next((each for each in cured if surplus[_identity(each, self.first)]), None)

    def _new_finding(self, patched: ProgramRun) -> Finding | None:
        originals = filter(None, (self.first, self.second, self.unseeded))
        known = {(each.rule, each.subject) for run in originals for each in run.report.findings}
        for finding in patched.report.findings:
            traits = traits_of(finding.rule)
            is_grave = finding.severity != "note" or traits.definite
            if (finding.rule, finding.subject) not in known and is_grave and not traits.relative:
                return finding
        return None

    def _gain(
        self, patched: ProgramRun, previous: ProgramRun, finding: Finding, compiled: frozenset[str], label: str
    ) -> Gain:
        lines = _lines_that_trace(self.first, finding)
        names = {each.function.name for each in self.first.all_traces if each.function.defined in finding.locations}
        pairs = zip(self.second.results(compiled), patched.results(compiled), strict=False)
        times = [(old, new.seconds) for old, new in pairs]
        own = [
            (old.seconds, new)
            for old, new in times
            if (old.watched == label if label else (old.file, old.line) in lines and (not names or old.name in names))
        ]
        first, *later = own or [(old.seconds, new) for old, new in times]
        before, after = zip(*(later or [first]), strict=True)
        cpu_before = previous.cpu_seconds
        if previous is self.first:  # which also gathered evidence
            cpu_before = min(cpu_before, self.second.cpu_seconds)
        return Gain(
            traces=(previous.traces, patched.traces),
            compiles=(previous.compiles, patched.compiles),
            first_call_seconds=first,
            later_call_seconds=(statistics.fmean(before), statistics.fmean(after)),
            cpu_seconds=(cpu_before, patched.cpu_seconds),
            loop_seconds=self._loop_seconds(previous, patched) if _is_about_time(finding) else None,
        )

    def _loop_seconds(self, previous: ProgramRun, patched: ProgramRun) -> tuple[float, float]:
        """Or the times of the whole runs, where no loop was seen. The faster original counts."""
        earlier = [self.first, self.second] if previous is self.first else [previous]
        loops = [run.loop_seconds for run in earlier if run.loop_seconds]
        if loops and patched.loop_seconds:
            return min(loops), patched.loop_seconds
        return min(run.working_seconds for run in earlier), patched.working_seconds


def _is_about_time(finding: Finding) -> bool:
    """Such a finding depends on the machine, and may outlast a patch that helps. So the clock judges the patch."""
    return finding.rule in TIME_RULES


def _identity(finding: Finding, run: ProgramRun) -> tuple[object, ...]:
    """Not its line, which a patch moves. Two functions can have a parameter of one name, and the same caller."""
    location = finding.location
    defined = {each.function.name for each in run.all_traces if each.function.defined in finding.locations}
    return finding.rule, finding.subject, location and (location.file, location.function), frozenset(defined)


def _gaps(run: ProgramRun) -> str:
    for gap in summary.gaps(run.job):
        if gap.is_lost or not gap.what.startswith(UNUSED_PROBES):
            return f"not all could be observed: {gap.what}: {gap.reason}"
    # What is left is a rule that failed. Its finding would seem to be cured.
    failures = set(run.report.not_observed) - set(summary.not_observed(run.job))
    return next((f"not all could be observed: {each}" for each in sorted(failures) if "retrace" in each), "")


def _lines_that_trace(run: ProgramRun, finding: Finding) -> Collection[tuple[str, int]]:
    sites = [each.site.location for each in run.all_traces if each.made in finding.locations]
    sites += [each.site.location for each in run.all_traces if finding.location in each.site.stack]
    return {(location.file, location.line) for location in (*finding.locations, *sites) if location}


def _moves_random_streams(before: ProgramRun, after: ProgramRun) -> bool:
    """Whether a function that draws random numbers is now traced another number of times."""

    def traces(run: ProgramRun) -> Counter[str]:
        evidence = (each for recording in run.job.recordings for each in recording.of(TraceEvidence))
        random = {each.function for each in evidence if each.random}
        return Counter(t.function.name for t in run.all_traces if t.function in random for _ in range(t.count))

    return traces(before) != traces(after)


def _loss(gain: Gain) -> str:
    if gain.loop_seconds:
        before, after = gain.loop_seconds
        # On a crowded machine the clock can hide a gain that the CPU time shows.
        saves_work = gain.cpu_seconds[0] >= LEAST_SPEED_UP * gain.cpu_seconds[1] and before > after
        if saves_work or before >= LEAST_SPEED_UP * after:
            return ""
        return f"it gains too little: the loop took {duration(before)}, and now {duration(after)}"
    if gain.traces[1] >= gain.traces[0]:
        return f"it saves no trace: {gain.traces[0]:,} became {gain.traces[1]:,}"
    if gain.compiles[1] > gain.compiles[0]:
        return f"XLA compiles more often: {gain.compiles[0]:,} became {gain.compiles[1]:,}"
    before, after = gain.cpu_seconds
    return "it is slower" if after > before * (1 + NOISE_SHARE) + NOISE_SECONDS else ""


def _agreement(comparison: values.Comparison, written: int) -> str:
    error = comparison.largest_error
    extent = f"equal to within {error:.0e}" if error else "the same"
    compared = [count(comparison.results, "result"), count(comparison.variables, "variable")]
    if written:
        compared.append(count(written, "file"))
    return f"{', '.join(compared)} and the output are {extent}"
