"""Every command can be told to stop, and reports soon after Ctrl-C."""

import itertools
import os
import pty
import signal
import subprocess

import pytest
from support import TFDOCTOR, heeding_ctrl_c

from tfdoctor.launch import limits
from tfdoctor.recording import files
from tfdoctor.recording.settings import SAMPLED, STOPPING, Settings

ENDLESS = """\
import itertools
import tensorflow as tf

weight = tf.Variable(1.0)

@tf.function
def step(rate):
    with tf.GradientTape() as tape:
        loss = tf.square(weight)
    weight.assign_sub(rate * tape.gradient(loss, weight))

for number in itertools.count(1):
    print(number)
    step(1 / (9 + min(number, 15)))
"""

# It has neither a compiled call nor a gradient at which to stop.
EAGER = """\
import tensorflow as tf

weights = tf.eye(8)

def act(x):
    for _ in range(6):
        x = tf.tanh(x @ weights)
    return x

while True:
    act(tf.ones([4, 8]))
"""

SLOW_TO_DIE = """\
import os, signal, time
import tensorflow as tf

scale = tf.function(lambda x, rate: x * rate)
for step in range(20):
    scale(tf.ones([]), step / 2)
signal.signal(signal.SIGINT, signal.SIG_IGN)
print("ready", flush=True)
while not os.path.exists("enough"):
    time.sleep(0.05)
open("checkpoint", "w").close()
"""


@pytest.mark.tensorflow
@pytest.mark.parametrize("command", ["run", "profile", "xla", "nan"])
def test_a_limit_of_calls_is_exact_and_gives_the_full_report(project, command):
    project.write("train.py", ENDLESS)
    project.write("train.sh", "python train.py; echo went on")
    done = project.tfdoctor(command, "--max-calls", "50", "--strict", "--json", "report.json", "sh", "train.sh")
    assert (done.returncode, done.stdout.split()[-1]) == (0, "50"), done.stderr
    report = project.json()
    assert [function["calls"] for function in report["observed"]["functions"]] == [50]
    assert ("retrace-python-value" in done.stderr) == (command != "nan") and "stopped at the limit" in done.stderr
    assert bool(report.get("xla")) == (command == "xla")


def test_a_limit_of_seconds_stops_a_loop_without_steps(project):
    project.write("train.py", EAGER)
    done = project.tfdoctor("run", "--max-seconds", "2", "--strict", "train.py")
    assert done.returncode == 0 and "stopped at the limit" in done.stderr and "Where the" in done.stderr


@pytest.mark.parametrize("seconds", ["0", "nan", "inf", "soon"])
def test_a_limit_that_is_no_time_is_an_error(project, seconds):
    done = project.tfdoctor("run", "--max-seconds", seconds, "true")
    assert done.returncode == 2 and "--max-seconds" in done.stderr


@pytest.mark.parametrize(
    ("notes", "patience"),
    [
        ([], 7 + limits.STARTING_SECONDS),
        (["process" + files.SUFFIX], 7 + limits.STOPPING_SECONDS),
        (["process" + files.SUFFIX, STOPPING], limits.SAVING_SECONDS),
    ],
)
def test_the_launcher_ends_a_program_that_the_observer_cannot_stop(tmp_path, monkeypatch, notes, patience):
    now = [0.0]
    monkeypatch.setattr(limits.time, "monotonic", lambda: now[0])
    watch = limits.LimitWatch(tmp_path, Settings(most_seconds=7))
    for name in notes:
        (tmp_path / name).touch()
    answers = []
    for now[0] in (0.0, patience - 1, patience + 1):
        answers.append(watch.is_reached())
    assert answers == [False, False, True]


def test_the_launcher_ends_a_program_as_soon_as_it_has_saved(tmp_path):
    (tmp_path / SAMPLED).touch()
    assert limits.LimitWatch(tmp_path, Settings(most_calls=1)).is_reached()


def interrupted(project, *options):
    project.write("train.py", SLOW_TO_DIE)
    launcher = project.start("run", "--no-live", *options, "train.py", preexec_fn=heeding_ctrl_c)
    assert launcher.stdout.readline() == "ready\n"
    launcher.send_signal(signal.SIGINT)
    return launcher


def test_after_ctrl_c_the_report_does_not_wait_for_a_program_that_may_be_saving(project):
    with interrupted(project) as launcher:
        early = "".join(itertools.takewhile(lambda line: "the report so far" not in line, launcher.stderr))
        (project.folder / "enough").touch()
        assert "retrace-python-value" in early and "retrace-python-value" not in launcher.stderr.read()
    assert launcher.returncode == 0 and (project.folder / "checkpoint").exists()


def test_after_ctrl_c_a_trial_is_ended(project):
    launcher = interrupted(project, "--max-seconds", "200")
    assert "retrace-python-value" in launcher.communicate()[1] and launcher.returncode == -signal.SIGINT


def test_a_hidden_trial_shows_progress_on_a_terminal_and_reports_after_ctrl_c(project):
    project.write("train.py", "import time\ntime.sleep(200)")
    screen, terminal = pty.openpty()
    command = [*TFDOCTOR, "fix", "--yes", "train.py"]
    options = {"cwd": project.folder, "env": project.environment, "preexec_fn": heeding_ctrl_c}
    with subprocess.Popen(command, stderr=terminal, **options) as launcher:
        os.close(terminal)
        shown = b""
        while b"running for" not in shown:
            shown += os.read(screen, 4096)
        launcher.send_signal(signal.SIGINT)
    assert launcher.returncode == 130 and b"nothing observed" in os.read(screen, 4096)
    os.close(screen)
