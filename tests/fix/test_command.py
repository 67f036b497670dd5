"""`tfdoctor fix`, end to end."""

import os
import pty
import subprocess

import pytest
from support import TFDOCTOR

ENDLESS = """\
import itertools
import tensorflow as tf

weight = tf.Variable(1.0)

@tf.function
def decay(rate):
    return weight.assign(weight * rate)

@tf.function
def total(x):
    return tf.reduce_sum(x) + LIMIT

@tf.function
def label(x, step):
    return tf.strings.join([x, str(step)])

LIMIT = 1.0
for step in itertools.count(1):
    rate = 1 - 0.01 * step
    print(decay(rate).numpy(), total(tf.ones([step])).numpy(), label(tf.constant("a"), step).numpy())
"""

# A library's state decides the first function's results. The second draws from a seeded stream.
HIDDEN = """\
import pathlib, queue, sys
import tensorflow as tf

@tf.function
def scale(x, step):
    return x * seen.qsize() + tf.cast(step, tf.float32)

@tf.function
def noisy(x):
    return tf.reduce_sum(x) + tf.random.uniform([])

tf.random.set_seed(1)
seen = queue.Queue()
for step in range(10):
    seen.put_nowait(scale(tf.ones([]), step))
    noisy(tf.ones([step + 1]))
for path in ("last.txt", sys.argv[1]):
    pathlib.Path(path).write_text(str(float(seen.queue[-1])))
"""

# Both functions have a parameter of one name. Only a longer run changes what the first one reads.
LATE = """\
import heapq
import tensorflow as tf

best = [5.0]

@tf.function
def against_best(x, rate):
    return (x - best[0]) * rate

@tf.function
def plain(x, rate):
    return x * rate

for step in range(10):
    if step == 50:
        heapq.heappush(best, 1.0)
    print(float(against_best(tf.ones([]), 1 / (1 + step))))
    print(float(plain(tf.ones([]), 1 / (1 + step))))
"""
CONVERTED = "{}(tf.ones([]), tf.constant(1 / (1 + step), tf.float32))"

UNSEEDED = """\
import random
import tensorflow as tf

scale = tf.function(lambda x, gain: x * gain)
for step in range(10):
    scale(tf.ones([]), {draw})
"""


def patches(project):
    return {finding["subject"]: finding["patch"] for finding in project.json()["findings"]}


@pytest.mark.tensorflow
def test_applies_what_is_verified_within_a_limit(project):
    path = project.write("train.py", ENDLESS)
    done = project.tfdoctor("fix", "--apply", "--max-calls", "36", "--json", "report.json", "train.py")
    assert done.returncode == 0, done.stderr
    assert "several times" in done.stderr.splitlines()[0] and "inputs seen in this run" in done.stderr
    found = patches(project)
    verdicts = {subject: patch["verdict"] for subject, patch in found.items()}
    assert verdicts == {"rate": "verified", "x": "unsafe", "step": "refused"}
    assert found["rate"]["reason"].endswith("as far as the trial ran")
    assert all(found[subject]["gain"] for subject in ("rate", "x"))
    expected = ENDLESS.replace("decay(rate).", "decay(tf.constant(rate, tf.float32)).")
    assert path.read_text() == expected
    assert done.stdout.startswith("--- a/train.py\n+++ b/train.py\n")


@pytest.mark.many_runs
def test_an_unsafe_patch_is_written_only_on_request(project):
    path = project.write("train.py", LATE)
    done = project.tfdoctor("fix", "--apply", "--output-format", "concise", "train.py")
    assert "patch verified" in done.stderr and "patch unsafe" in done.stderr and "--unsafe-fixes" in done.stderr
    assert "`best` (train.py:8) is shared with `heapq.heappush(best, 1.0)` (train.py:16)" in done.stderr
    assert path.read_text() == LATE.replace("plain(tf.ones([]), 1 / (1 + step))", CONVERTED.format("plain"))
    done = project.tfdoctor("fix", "--apply", "--unsafe-fixes", "train.py")
    assert "wrote 1 unsafe patch to train.py" in done.stderr and CONVERTED.format("against_best") in path.read_text()


@pytest.mark.many_runs
def test_a_patch_that_changes_results_leaves_nothing_behind(project, tmp_path_factory):
    path = project.write("train.py", HIDDEN)
    outside = tmp_path_factory.mktemp("elsewhere") / "last.txt"
    done = project.tfdoctor("fix", "--apply", "--no-values", "--json", "report.json", "train.py", str(outside))
    assert not (project.folder / "last.txt").exists() and not outside.exists()
    found = patches(project)
    assert found["step"]["verdict"] == "rejected" and found["step"]["reason"].endswith("has other contents")
    assert found["x"]["verdict"] == "unsafe" and "seed" in found["x"]["reason"]
    assert (done.returncode, done.stdout, path.read_text()) == (0, "", HIDDEN)


@pytest.mark.parametrize(
    ("draw", "verdict", "words"),
    [
        ("random.random()", "verified", "10 results"),
        ("random.SystemRandom().random()", "not comparable", "not deterministic"),
    ],
)
@pytest.mark.many_runs
def test_a_program_that_does_not_repeat_itself_is_seeded(project, draw, verdict, words):
    project.write("train.py", UNSEEDED.format(draw=draw))
    project.tfdoctor("fix", "--json", "report.json", "train.py")
    (patch,) = patches(project).values()
    assert patch["verdict"] == verdict and words in patch["reason"]


@pytest.mark.parametrize(("source", "message"), [("1 / 0", "ZeroDivisionError"), ("pass", "TensorFlow")])
def test_a_program_that_cannot_be_mended_gives_status_2(project, source, message):
    project.write("train.py", source)
    done = project.tfdoctor("fix", "train.py")
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(("answer", "is_run"), [(b"n\n", False), (b"y\n", True)])
def test_on_a_terminal_it_asks_first(project, answer, is_run):
    project.write("train.py", "open('ran', 'w')")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = [*TFDOCTOR, "fix", "train.py"]
    subprocess.run(command, cwd=project.folder, env=project.environment, stdin=terminal, stderr=terminal, timeout=60)
    assert b"Go on?" in os.read(keyboard, 4096)
    assert any(project.folder.glob(".tfdoctor/*/files/**/ran")) == is_run
    os.close(keyboard)
    os.close(terminal)


# It seems to have a GPU, and draws without a seed.
BESIDE_A_GPU = """\
import os
exists = os.path.exists
os.path.exists = lambda path: path == "/dev/nvidiactl" or exists(path)
import tensorflow as tf

rows = tf.random.normal([8, 4])
scale = tf.function(lambda x, factor: x * factor)
for step in range(12):
    scale(rows, step * 0.5)
from tensorflow.python.framework import config
print(config.is_op_determinism_enabled())
"""


@pytest.mark.many_runs
def test_findings_come_from_a_run_without_op_determinism(project):
    project.write("train.py", BESIDE_A_GPU)
    project.tfdoctor("fix", "--json", "report.json", "train.py", env={"CUDA_VISIBLE_DEVICES": "0"})
    (patch,) = patches(project).values()
    (first,) = project.folder.glob(".tfdoctor/*/output.txt")
    assert patch["verdict"] in ("verified", "unsafe") and first.read_text() == "False\n"
