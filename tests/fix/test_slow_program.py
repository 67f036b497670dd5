"""The runs of `tfdoctor fix` for eager code, with real processes. Only the finding is made up, to spare the clock."""

import sys
from dataclasses import replace

import pytest
import slow_programs

from tfdoctor.fix.proof import gains
from tfdoctor.fix.runner import FixRunner
from tfdoctor.fix.runs import Runs
from tfdoctor.launch.captured import CapturedRun
from tfdoctor.launch.trial import Trials
from tfdoctor.recording import time
from tfdoctor.recording.settings import Settings

PROGRAM = """\
w = tf.Variable([1.0, 2.0])
for step in range(30):  # slow
    rate = 0.1 / (1 + step)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square(w))
    w.assign_sub(rate * tape.gradient(loss, w))
    print(step, f"{loss:.4f}")
"""


@pytest.mark.tensorflow
def test_a_loop_is_lifted_amended_and_timed(project, monkeypatch):
    path = slow_programs.write(project.folder, PROGRAM)
    runs, read_job = [], CapturedRun.job

    def slow_job(captured):
        job = read_job(captured)
        if len(runs) > 1:
            return job
        (recording,) = job.recordings
        kept = (each for each in recording.records if type(each).__module__ != time.__name__)
        records = (*kept, time.WallTime(10.0), *slow_programs.eager_records(path))
        process = replace(recording.process, seconds=10.0)
        return replace(job, recordings=(replace(recording, process=process, records=records),))

    monkeypatch.setattr(CapturedRun, "job", slow_job)
    monkeypatch.setattr(gains, "LEAST_SPEED_UP", 0)
    monkeypatch.chdir(project.folder)
    folder = project.folder / ".tfdoctor"
    folder.mkdir()
    command = [sys.executable, path.name]
    runner = FixRunner(Runs(command, folder, Trials(folder), runs.append), Settings(most_calls=20), ["verified"])
    result = runner.run(lambda report: report)

    (finding,) = result.report.findings
    assert finding.patch.outcome == "verified", finding.patch.reason
    assert finding.patch.reason.startswith("20 results, 1 variable") and finding.patch.gain.traces == (0, 1)
    assert "pass rate as a tensor of float32" in finding.patch.description
    assert len(runs) == 4 and all(result.speed.loop_seconds)
