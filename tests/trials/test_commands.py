"""Each command that alters, repeats or cuts short the program leaves the user's files alone."""

import json
import signal
import sys

import pytest
from support import TFDOCTOR, heeding_ctrl_c

RESUMING = """\
import sys
import h5py
import tensorflow as tf

weight = tf.Variable(1.0)
manager = tf.train.CheckpointManager(tf.train.Checkpoint(weight=weight), "checkpoints", max_to_keep=1)
manager.restore_or_initialize()

@tf.function
def update(step):
    return weight.assign_add(0.01 * step)

@tf.function
def total(rows):
    return tf.reduce_sum(rows)

with open("scores.csv", "w") as table, h5py.File("embeddings.h5", "w") as store:
    for step in range(20):
        store[str(step)] = value = update(step).numpy()
        print(step, value, total(tf.ones([step + 1])).numpy(), file=table, flush=True)
        if step % 5 == 4:
            manager.save()
"""

# The last step before the second save has a gradient of NaN under a finite loss.
SAVING_NAN = """\
import tensorflow as tf

weight = tf.Variable([1.0, 2.0])
for epoch in range(3):
    with tf.GradientTape() as tape:
        loss = tf.sqrt(tf.reduce_sum(tf.square(weight * float(epoch != 1))))
    weight.assign_sub(0.01 * tape.gradient(loss, weight))
    tf.train.Checkpoint(weight=weight).write("model")
"""

WITHOUT_STRATEGY = """\
import numpy as np
import tensorflow as tf

np.save("weights.npy", tf.nn.dropout(tf.ones([4]), 0.5))
"""


def trained_once(machine):
    machine.write("train.py", RESUMING)
    (machine.project / "checkpoints").symlink_to(machine.disk)
    assert machine.run(sys.executable, "train.py").returncode == 0
    return machine.files()


@pytest.mark.parametrize("machine", ["view", "mirror"], indirect=True)
@pytest.mark.many_runs
def test_fix_proves_a_patch_from_the_same_checkpoint_and_names_real_paths(machine):
    before = trained_once(machine)
    report = machine.top / "report.json"
    command = [*TFDOCTOR, "fix", "--max-calls", "30", "--json", report, "train.py"]
    with machine.start(*command, preexec_fn=heeding_ctrl_c) as launcher:
        patches_begun = 0
        for line in launcher.stderr:
            if "run 2" in line:
                others = machine.write("../disk/other-job/ckpt-1.index", "theirs").resolve()
            patches_begun += "with a patch" in line
            if patches_begun == 2:
                launcher.send_signal(signal.SIGINT)
                break
        diff, errors = launcher.communicate()
    after = machine.files()
    assert after.pop(others)[-1] == b"theirs" and after.pop(others.parent) and after == before

    (finding,) = [finding for finding in json.loads(report.read_text())["findings"] if "patch" in finding]
    assert (finding["file"], finding["patch"]["verdict"]) == ("train.py", "verified"), finding
    assert " files and the output" in finding["patch"]["reason"]
    assert launcher.returncode == 130 and "interrupted" in errors and diff.startswith("--- a/train.py")


@pytest.mark.parametrize("machine", ["view"], indirect=True)
def test_fix_killed_in_a_later_run_leaves_the_checkpoint(machine):
    before = trained_once(machine)
    with machine.start(*TFDOCTOR, "fix", "train.py") as launcher:
        assert any("run 2" in line for line in launcher.stderr)
        launcher.kill()
    assert machine.files() == before


@pytest.mark.parametrize("machine", ["view"], indirect=True)
@pytest.mark.parametrize(
    ("command", "source", "file", "status", "words"),
    [
        ("nan", SAVING_NAN, "model.index", 1, "train-nan"),
        ("replicas", WITHOUT_STRATEGY, "weights.npy", 2, "no tf.distribute strategy"),
    ],
    ids=["nan", "replicas"],
)
def test_an_altered_program_does_not_replace_the_model(machine, command, source, file, status, words):
    machine.write("train.py", source)
    model = machine.write(file, "trained")
    before = machine.files()
    done = machine.run(*TFDOCTOR, command, "train.py")
    assert done.returncode == status and words in done.stderr, done.stderr
    assert machine.files() == before
    (kept,) = machine.project.glob(f".tfdoctor/**/files{model}")
    assert kept.read_bytes() != b"trained"


def test_an_unlimited_run_writes_as_it_likes(project):
    project.write("train.py", "open('model', 'w').close()")
    assert "trial" not in project.tfdoctor("run", "train.py").stderr and (project.folder / "model").exists()
