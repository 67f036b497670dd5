"""The runs that `tfdoctor fix` makes, in order. Each patch is tried on top of those that were accepted before it."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..diagnose import diagnose
from ..errors import TfdoctorError
from ..findings import Finding, Outcome, Patch, Report
from ..launch.captured import interrupted_job, run_captured
from ..launch.family import Interrupted, postponing_signals, unwinding_on_signals
from ..launch.trial import Trials
from ..recording import transcript
from ..recording.settings import Settings
from ..render import summary
from ..render.text import short_path
from . import edits, writing
from .planning import Planner
from .proof import break_even, speed, values
from .proof.program_run import ProgramRun, serve
from .proof.speed import Speed
from .proof.verdicts import Baseline, Judgement
from .proposal import Proposal, WatchedResults, contents_with
from .reading.source import SourceFile
from .refusal import Refusal
from .rewrites import compiling

# A patched run that takes this many times as long as the original, and this many seconds more, is stuck.
PATIENCE_FACTOR = 5
PATIENCE_SECONDS = 60
EQUAL_OUTCOMES = ("verified", "unsafe")


@dataclasses.dataclass(frozen=True)
class FixResult:
    report: Report  # of the original program, with a patch or a reason on each finding that was wanted
    contents: Mapping[SourceFile, bytes]  # with every accepted patch
    speed: Speed | None  # of the whole program with those
    interruption: int = 0  # the status that a signal asks for, if one cut the work short


@dataclasses.dataclass(frozen=True)
class _Attempt:
    finding: Finding
    proposal: Proposal
    run: ProgramRun
    patch: Patch

    @property
    def seconds(self) -> float:
        """By which it races the other proposals for its finding."""
        gain = self.patch.gain
        return gain.loop_seconds[1] if gain and gain.loop_seconds else self.run.cpu_seconds


class FixRunner:
    _planner: Planner  # from the first run on
    _baseline: Baseline  # from the second

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        settings: Settings,
        trials: Trials,
        accepts: Collection[Outcome],
        tell: Callable[[str], None],
    ) -> None:
        """`accepts` are the verdicts of the patches that the user wants."""
        self._command = command
        self._folder = folder
        self._settings = dataclasses.replace(settings, fixing=True)
        self._accepts = accepts
        self._tell = tell
        self._trials = trials
        self._patience: float | None = None
        self._runs: list[ProgramRun] = []
        self._accepted: list[_Attempt] = []
        self._verdicts: dict[object, Patch] = {}  # by the key of each finding

    def run(self, wanted: Callable[[Report], Report]) -> FixResult:
        """`wanted` leaves out the findings that the user has turned off."""
        xla_patch, timed, interruption = None, None, 0
        try:
            with unwinding_on_signals():
                began = time.time()
                first = self._observe()
                self._planner = Planner(first.job, began)
                self._try_patches(first, wanted(first.report).findings)
                xla_patch = self._try_xla()
                timed = self._speed()
        except Interrupted as interrupted:
            interruption = interrupted.status
        finally:
            with postponing_signals():
                self._clean_up()
        report = self._runs[0].report if self._runs else diagnose(interrupted_job(self._folder))
        findings = []
        for finding in report.findings:
            findings.append(dataclasses.replace(finding, patch=self._verdicts.get(_key(finding))))
        report = dataclasses.replace(report, findings=tuple(findings), xla_patch=xla_patch)
        return FixResult(report, contents_with(attempt.proposal for attempt in self._accepted), timed, interruption)

    def _clean_up(self) -> None:
        """Transcripts and checkpoints are large, and hold the program's data. Only the last trial's files stay."""
        for path in (*self._folder.glob(f"*{transcript.SUFFIX}"), *self._folder.glob(f"*/*{transcript.SUFFIX}")):
            path.unlink()
        for run in self._runs:
            if run.captured.outcome is not self._trials.last:
                run.captured.outcome.discard()

    def _observe(self) -> ProgramRun:
        first = self._run("observing the program as it is", {})
        if first.failure:
            raise TfdoctorError(f"the program {first.failure} (its output is in {short_path(str(self._folder))})")
        if not first.report.processes:
            raise TfdoctorError(summary.headline(first.report))
        self._settings = dataclasses.replace(self._settings, proving=True, seeded=True)
        if not first.was_stopped_between_steps:
            self._stop_where(first)
        self._patience = first.seconds * PATIENCE_FACTOR + PATIENCE_SECONDS
        return first

    def _stop_where(self, run: ProgramRun) -> None:
        """Later runs stop at the same call, however soon they reach it."""
        self._settings = dataclasses.replace(self._settings, most_calls=run.stopped_at, most_seconds=0.0)

    def _try_patches(self, first: ProgramRun, findings: Sequence[Finding]) -> None:
        plans = []
        for finding in findings:
            try:
                plans.append((finding, self._planner.proposals(finding)))
            except Refusal as refusal:
                self._verdicts[_key(finding)] = Patch("refused", str(refusal))
        if not plans:
            return
        offered = [proposal for _, proposals in plans for proposal in proposals]
        watches = _watches(offered)
        whole_loops = tuple(watch.function for watch in watches.values() if watch.is_whole_loop)
        self._settings = dataclasses.replace(self._settings, watched=tuple(watches), whole_loops=whole_loops)
        obstacle = self._repeat(first, offered)
        plans.sort(key=lambda plan: bool(plan[1][0].doubts))  # no safe patch may rest on an unsafe one
        for finding, proposals in plans:
            if obstacle:
                self._verdicts[_key(finding)] = Patch(
                    "not comparable", obstacle, proposals[0].description, _diff(proposals[0])
                )
            else:
                self._verdicts[_key(finding)] = self._best_patch(finding, proposals)

    def _repeat(self, first: ProgramRun, offered: Sequence[Proposal]) -> str:
        """Makes the baseline, and returns why no patch can be compared with it, if so."""
        second = self._run("the same again, to see whether it repeats itself", _watching(offered))
        if second.was_stopped_between_steps:
            return "the program was stopped before the end of a step that could be compared. Raise --max-seconds"
        if first.was_stopped_between_steps:  # its steps are eager, and show only now that they are watched
            self._stop_where(second)
            first = self._run("once more, up to the same step", _watching(offered))
        self._baseline = Baseline(first, second)
        if self._baseline.obstacle() and not second.failure:
            seeded = self._run("it does not, so once more with the seeds that the last run had", {})
            self._baseline = Baseline(seeded, second, unseeded=first)
        return self._baseline.obstacle()

    def _best_patch(self, finding: Finding, proposals: Sequence[Proposal]) -> Patch:
        attempts = []
        for proposal in sorted(proposals, key=lambda proposal: bool(proposal.doubts)):
            try:
                attempts.append(self._attempt(finding, proposal))
            except Refusal as refusal:
                return Patch("refused", str(refusal))
            if attempts[-1].patch.outcome in EQUAL_OUTCOMES and not proposal.races:
                break
        equal = [attempt for attempt in attempts if attempt.patch.outcome in EQUAL_OUTCOMES]
        if not equal:
            return attempts[0].patch
        best = min(equal, key=lambda attempt: (attempt.patch.outcome not in self._accepts, attempt.seconds))
        if best.patch.outcome in self._accepts:
            self._accepted.append(best)
        return best.patch

    def _attempt(self, finding: Finding, proposal: Proposal) -> _Attempt:
        earlier = [attempt.proposal for attempt in self._accepted]
        proposal, run = self._try(finding, proposal, earlier)
        judgement = self._baseline.judge(
            run,
            previous=self._accepted[-1].run if self._accepted else self._baseline.first,
            cured=[*(attempt.finding for attempt in self._accepted), finding],
            compiled=frozenset(_watches([*earlier, proposal])),
            label=proposal.watch.label if proposal.watch else "",
        )
        return self._conclude(finding, proposal, run, judgement)

    def _conclude(self, finding: Finding, proposal: Proposal, run: ProgramRun, judgement: Judgement) -> _Attempt:
        if judgement.outcome == "verified" and proposal.doubts:
            judgement = judgement.in_doubt(proposal.doubts)
        diff = _diff(proposal, on_top_of=[attempt.proposal for attempt in self._accepted])
        patch = Patch(judgement.outcome, judgement.reason, proposal.description, diff, judgement.gain)
        return _Attempt(finding, proposal, run, patch)

    def _try(self, finding: Finding, proposal: Proposal, earlier: Sequence[Proposal]) -> tuple[Proposal, ProgramRun]:
        """Runs the program with a proposal, and once more if its review amends it."""
        contents = contents_with([*earlier, proposal])
        purpose = f"with a patch: {proposal.description}"
        if proposal.review is None:
            return proposal, self._run(purpose, contents)
        run = self._run(purpose, contents, proving=False, on_trial=proposal.watch.function if proposal.watch else "")
        if run.failure:
            return proposal, run
        proposal = self._planner.reviewed(finding, proposal, run.job, contents)
        if proposal.amendments:
            run = self._run(f"with a patch: {proposal.description}", contents_with([*earlier, proposal]))
        return proposal, run

    def _try_xla(self) -> Patch | None:
        """On top of the accepted patches, if they leave the time in one function of one process."""
        if not self._accepted or len(self._accepted[-1].run.job.recordings) != 1:
            return None
        last = self._accepted[-1]
        function = compiling.hot_function(last.run.job.recordings[0], last.run.loop_seconds)
        if function is None:
            return None
        earlier = [attempt.proposal for attempt in self._accepted]
        contents = contents_with(earlier)
        examined = self._run(f"asking whether XLA can compile {function.name}", contents, xla_readiness=True)
        if examined.failure or len(examined.job.recordings) != 1:
            return None
        try:
            proposal = self._planner.xla_proposal(last.finding, function, examined.job, contents)
            run = self._run(f"with a patch: {proposal.description}", contents_with([*earlier, proposal]))
        except Refusal as refusal:
            return Patch("refused", str(refusal))

        compiled = frozenset(_watches(earlier))
        judgement = self._baseline.compare(run, last.run, compiled, values.SLACK_FOR_COMPILING)
        if judgement.outcome == "verified":
            judgement = break_even.judge(function.name, [last.run, examined], run, judgement.reason)
        attempt = self._conclude(last.finding, proposal, run, judgement)
        if attempt.patch.outcome in self._accepts:
            self._accepted.append(attempt)
        return attempt.patch

    def _speed(self) -> Speed | None:
        if not self._accepted:
            return None
        proposals = [attempt.proposal for attempt in self._accepted]

        def run_turn() -> tuple[ProgramRun, ProgramRun]:
            before = self._run("timing it as it is", _watching(proposals), timing=True)
            after = self._run("timing it with the patches", contents_with(proposals), timing=True)
            return before, after

        return speed.measure((self._baseline.second, self._accepted[-1].run), run_turn)

    def _run(self, purpose: str, contents: Mapping[SourceFile, bytes], **options: Any) -> ProgramRun:
        """`options` change the settings for this run."""
        number = len(self._runs) + 1
        self._tell(f"run {number}: {purpose}")
        folder = self._folder if number == 1 else self._folder / str(number)
        serve(folder, {source.path: content for source, content in contents.items()})
        settings = dataclasses.replace(self._settings, **options)
        captured = run_captured(
            self._command, folder, settings, self._trials, errors_apart=True, patience=self._patience
        )
        self._runs.append(ProgramRun(captured, captured.job(), settings.no_values))
        return self._runs[-1]


def _key(finding: Finding) -> object:
    """The configuration may give a changed copy of a finding."""
    return finding.rule, finding.subject, finding.location, finding.title


def _watches(proposals: Iterable[Proposal]) -> dict[str, WatchedResults]:
    return {proposal.watch.label: proposal.watch for proposal in proposals if proposal.watch}


def _watching(proposals: Iterable[Proposal]) -> dict[SourceFile, bytes]:
    """The original program, made to record what these must leave as it is."""
    return edits.apply(edit for watch in _watches(proposals).values() for edit in watch.edits)


def _diff(proposal: Proposal, on_top_of: Sequence[Proposal] = ()) -> str:
    """An amended proposal may need those before it."""
    try:
        contents = contents_with([proposal])
    except Refusal:
        contents = contents_with([*on_top_of, proposal])
    return writing.diff(contents).decode(errors="replace")
