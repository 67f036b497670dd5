"""`tfdoctor replicas`, and a job of two workers, end to end."""

import loopback
import psutil
import pytest
from support import TFDOCTOR, line_with

from tfdoctor.diagnose.replicas.comparison import obstacle
from tfdoctor.recording.common import Recording
from tfdoctor.recording.replicas import GradientSamples
from tfdoctor.recording.runs import Job

UNSEEDED = """\
import os
import numpy as np
import tensorflow as tf

print(os.getpid(), file=open("pids", "a"), flush=True)
strategy = tf.distribute.MultiWorkerMirroredStrategy()
rows = np.random.default_rng().normal(size=(48, 3)).astype("float32")
with strategy.scope():
    weights = tf.Variable(tf.random.normal([3, 2]))

def step(rows):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(rows @ weights))  # here
    weights.assign_sub(0.01 * tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, weights)))

train = tf.function(lambda batch: strategy.run(step, args=(batch,)))
for batch in strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices(rows).repeat().batch(12)):
    train(batch)
"""


@pytest.mark.tensorflow
def test_an_endless_unseeded_program_on_a_machine_with_one_device(project):
    project.write("train.py", UNSEEDED)
    project.write("pyproject.toml", '[tool.tfdoctor]\nselect = ["leak"]')  # it does not bind this command
    script = "python train.py; touch deployed"
    options = ["--replicas", "3", "--no-values", "--json", "report.json", "--allow-writes", "."]
    done = project.tfdoctor("replicas", *options, "sh", "-c", script)
    assert done.returncode == 1, done.stderr
    assert "more than once" in done.stderr
    (finding,) = project.json()["findings"]
    assert (finding["rule"], finding["line"], finding["cost"]["factor"]) == ("reduce-scale", line_with(UNSEEDED), 3)
    assert not (project.folder / "deployed").exists()
    assert not list(project.folder.rglob("*.jsonl*"))  # the samples are values
    pids = [int(pid) for pid in (project.folder / "pids").read_text().split()]
    assert len(pids) == 2
    assert not any(map(is_running, pids))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_help_says_that_the_program_runs_more_than_once(project):
    assert "more than once" in project.tfdoctor("replicas", "--help").stdout


@pytest.mark.parametrize(("source", "words"), [("pass", "never imported TensorFlow"), ("1 / 0", "ended with status 1")])
def test_nothing_to_compare(project, source, words):
    project.write("train.py", source)
    done = project.tfdoctor("replicas", "train.py")
    assert done.returncode == 2
    assert words in done.stderr


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ((), "no tf.distribute strategy"),
        ((GradientSamples("OneDeviceStrategy", 0, True),), "OneDeviceStrategy"),
        ((GradientSamples("MirroredStrategy", 2, True),), "took no gradient"),
    ],
)
def test_a_program_with_no_replicas_is_told_so(records, words):
    assert words in obstacle(Job((Recording(records=records),)))


WORKER = """\
import json, os, sys
os.environ["TF_CONFIG"] = json.dumps({
    "cluster": {"worker": ["127.0.0.1:20001", "127.0.0.1:20002"]}, "task": {"type": "worker", "index": int(sys.argv[1])}
})
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    once, never = tf.Variable([1.0], name="once"), tf.Variable([1.0], name="never")
    twice = tf.Variable([1.0], name="twice", aggregation=tf.VariableAggregation.SUM)

def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(x * (once + never + twice))
    gradients = tape.gradient(loss, [once, never, twice])
    once.assign_sub(tf.distribute.get_replica_context().all_reduce("SUM", gradients[0]))
    never.assign_sub(gradients[1])  # never
    summed = tf.distribute.get_replica_context().all_reduce("SUM", gradients[2])  # twice
    twice.assign_sub(summed)

tf.function(lambda x: strategy.run(step, args=(x,)))(tf.constant([1.0 + int(sys.argv[1])]))
os.write(1, f"{float(once[0])} {float(never[0])} {float(twice[0])}\\n".encode())
"""


@pytest.mark.tensorflow
def test_two_workers_give_one_report(project):
    project.write("worker.py", WORKER)
    script = "python worker.py 0 & python worker.py 1; wait"
    done = loopback.run(project, *TFDOCTOR, "run", "--json", "report.json", "sh", "-c", script)
    assert sorted(done.stdout.splitlines()) == ["-2.0 -1.0 -5.0", "-2.0 0.0 -5.0"], done.stderr
    findings = project.json()["findings"]
    assert {finding["rule"]: finding["line"] for finding in findings} == {
        "reduce-missing": line_with(WORKER, "# never"),
        "reduce-twice": line_with(WORKER, "# twice"),
    }
    for finding in findings:
        assert [name.partition(" (")[0] for name in finding["processes"]] == ["worker 0", "worker 1"]
