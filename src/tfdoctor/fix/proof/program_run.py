"""One run of the program in a fresh process, and all that it left behind."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...diagnose import diagnose
from ...errors import TfdoctorError
from ...findings import Report
from ...launch.captured import CapturedRun
from ...launch.trial.outcome import Written
from ...recording import runs, transcript
from ...recording.settings import SERVED, Settings
from ...recording.tracing import Traces
from ...recording.transcript import Argument, BothForms, Ending, Result, StepCount
from ...recording.xla import Recompiles

_EXCEPTION_CLASS = re.compile(r"Traceback \(most recent call last\):\n(?: .*\n)+([\w.<>]+)(?::|$)", re.MULTILINE)


@dataclass
class ProgramRun:
    captured: CapturedRun
    job: runs.Job
    settings: Settings

    @property
    def hides_values(self) -> bool:
        """No sentence about it may quote what it computed or printed."""
        return self.settings.no_values

    @functools.cached_property
    def report(self) -> Report:
        return diagnose(self.job)

    @functools.cached_property
    def transcripts(self) -> list[Path]:
        """One for each process, in the order in which they started."""
        return sorted(self.captured.folder.glob("*" + transcript.SUFFIX))

    @functools.cached_property
    def endings(self) -> list[Ending | None]:
        return [transcript.ending(path) for path in self.transcripts]

    def results(self, compiled: frozenset[str] = frozenset()) -> Iterator[Result]:
        """As they would be if the watched code with these labels were compiled, and no other."""
        for path in self.transcripts:
            for result in transcript.results(path):
                if compiled.isdisjoint(result.within) and (not result.watched or result.watched in compiled):
                    yield result

    @property
    def was_stopped(self) -> bool:
        return self.captured.status is None and not self.captured.is_overdue

    @property
    def was_stopped_between_steps(self) -> bool:
        """By the clock, so that no other run can be stopped at the same point."""
        return self.was_stopped and not any(ending and ending.stopped_after for ending in self.endings)

    @property
    def files(self) -> Written:
        return self.captured.outcome.written

    def steps(self, counter: str) -> StepCount:
        """Of the process that made most."""
        counts = [steps for ending in self.endings if ending for steps in ending.steps if steps.counter == counter]
        return max(counts, key=lambda steps: steps.count, default=StepCount(counter, 0, 0.0))

    @property
    def most_steps(self) -> int:
        """By whichever count is highest."""
        return max((steps.count for ending in self.endings if ending for steps in ending.steps), default=0)

    @property
    def arguments(self) -> list[Argument]:
        found = (argument for ending in self.endings if ending for argument in ending.arguments)
        return list(dict.fromkeys(found))

    @functools.cached_property
    def both_forms(self) -> list[BothForms]:
        return [tried for path in self.transcripts for tried in transcript.both_forms(path)]

    @property
    def untried_batch(self) -> str:
        return next(filter(None, map(transcript.untried_batch, self.transcripts)), "")

    @property
    def has_slowed_a_graph(self) -> bool:
        return any(ending.has_slowed_a_graph for ending in self.endings if ending)

    @property
    def printed(self) -> str:
        return self.captured.output.read_text(errors="replace")

    @property
    def failure(self) -> str:
        """Completes "the program ...". Empty if it ended well, or was stopped at the user's limit."""
        if self.untried_batch:  # the program had ended well, or reached its limit
            return ""
        if self.captured.is_overdue:
            return "took far longer than the original, and was stopped"
        if self.captured.was_hindered:
            return "could not go on, since tfdoctor had refused a write"
        if not self.captured.status:
            return ""
        # Its message may hold the program's strings, as may any line that no traceback ends with.
        classes = _EXCEPTION_CLASS.findall(self.captured.errors.read_text(errors="replace"))
        return f"ended with status {self.captured.status}" + (f": {classes[-1]}" if classes else "")

    @property
    def failed_in(self) -> str:
        return next((ending.failed_in for ending in self.endings if ending and ending.failed_in), "")

    @property
    def unserved(self) -> list[Path]:
        """The patched files that Python never asked for."""
        paths = (self.captured.folder / SERVED).glob("*.path")
        return [Path(os.fsdecode(path.read_bytes())) for path in paths if not path.with_suffix(".loaded").exists()]

    @property
    def all_traces(self) -> list[Traces]:
        return [each for recording in self.job.recordings for each in recording.of(Traces)]

    @property
    def traces(self) -> int:
        return sum(each.count for each in self.all_traces)

    @property
    def compiles(self) -> int:
        """By XLA."""
        recompiles = (each for recording in self.job.recordings for each in recording.of(Recompiles))
        first = sum(each.count for each in self.all_traces if each.function.jit_compile and not each.inside)
        return first + sum(max(each.compiles - each.traces, 0) for each in recompiles)

    @property
    def cpu_seconds(self) -> float:
        return sum(ending.cpu_seconds for ending in self.endings if ending)

    @property
    def loop_seconds(self) -> float:
        """Of the steady loop, in the process that took longest. 0 if there was none."""
        return max((ending.loop_seconds for ending in self.endings if ending), default=0.0)

    @property
    def working_seconds(self) -> float:
        """Since TensorFlow was imported."""
        return max((ending.seconds for ending in self.endings if ending), default=0.0)


def serve(folder: Path, contents: Mapping[Path, bytes]) -> None:
    """Has the run in this folder use these contents in place of the files."""
    try:
        for number, (path, content) in enumerate(contents.items()):
            (folder / SERVED).mkdir(parents=True, exist_ok=True)
            (folder / SERVED / f"{number}.path").write_bytes(os.fsencode(path))
            (folder / SERVED / f"{number}.source").write_bytes(content)
    except OSError as error:
        raise TfdoctorError(f"cannot write to {folder}: {error.strerror}") from None
