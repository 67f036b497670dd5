"""Steps as people write them. Each is watched, patched for what it was given, reviewed, and run in both forms."""

import re
import sys
from pathlib import Path

import numpy as np
import patches
import pytest
import slow_programs
import support

from tfdoctor.fix import edits
from tfdoctor.observe.commands.fix import watching
from tfdoctor.observe.commands.fix.arguments import ArgumentTally

pytestmark = pytest.mark.tensorflow

STEPS = sorted(Path(__file__).with_name("steps").glob("*.diff"))
START = """
np.random.seed(0)
w, v = tf.Variable([1.0, 2.0]), tf.Variable([0.5, -0.5])
result = []
"""


class Listener:
    def __init__(self):
        self.tally = ArgumentTally()
        self.on_arguments = self.tally.add
        self.results = []

    def on_watched_step(self, name, seconds, result, label):
        self.results.append(result)


@pytest.fixture
def listener(monkeypatch):
    listener = Listener()
    monkeypatch.setitem(sys.modules, f"_{watching.__name__}", watching)
    monkeypatch.setattr(watching, "listeners", [listener])
    return listener


def run(path, source):
    """What the program has gathered, and its variables."""
    namespace = support.observe(path, source, probes=[]).namespace
    return [*namespace["result"], *namespace["w"].numpy(), *namespace["v"].numpy()]


def adapted(folder, source, listener):
    path = slow_programs.write(folder, source)
    planner, finding, (proposal, *_) = slow_programs.plan(path, slow_programs.eager_records(path))
    (watched,) = edits.apply(proposal.watches[0].edits).values()
    expected = run(folder / "watched.py", watched.decode().removeprefix(support.PRELUDE))
    fitted = planner.adapted(proposal, list(listener.tally.records()))
    assert (fitted.watches[0].label, fitted.watches[0].function) == (
        proposal.watches[0].label,
        proposal.watches[0].function,
    )
    return planner, finding, fitted, expected


def recording_results(source, name):
    """The same source, in which the compiled function keeps what it returns."""
    keeping = "def keep(f):\n    return lambda *a: (kept.append(f(*a)), kept[-1])[1]\nkept = []\n"
    return keeping + re.sub(rf"( *)(@tf.function.*\n *def {name}\()", r"\1@keep\n\1\2", source)


@pytest.mark.parametrize("path", STEPS, ids=lambda path: path.stem)
def test_a_step_is_patched_and_gives_the_same(tmp_path, listener, path):
    import tensorflow as tf

    source = START + patches.before(path.read_text())
    planner, finding, proposal, expected = adapted(tmp_path, source, listener)
    assert patches.patched(proposal) == START + patches.after(path.read_text())

    finished = patches.patched(patches.reviewed(planner, finding, proposal))
    np.testing.assert_allclose(run(tmp_path / "old.py", source), expected)
    np.testing.assert_allclose(run(tmp_path / "new.py", finished), expected, rtol=1e-4, atol=1e-6)

    keeping = recording_results(finished, proposal.watches[0].function)
    kept = support.observe(tmp_path / "kept.py", keeping, probes=[]).namespace["kept"]
    assert len(kept) == len(listener.results)
    for compiled, eager in zip(tf.nest.flatten(kept), tf.nest.flatten(listener.results), strict=True):
        assert (compiled is None) == (eager is None)
        if eager is not None:
            np.testing.assert_allclose(compiled, eager, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("line", "doubt"),
    [
        ("y = tf.cos(w * (x * 0.1))", r"`x \* 0.1` \(train.py:\d+\) now gets x as float32"),
        ("start = 1e9\n    y = tf.cos(w * (x - start))", "`x - start` .* now gets x as float32"),
        ("y = w * tf.cast(tf.cos(x), tf.float32)", "`tf.cos\\(x\\)` .* now gets x as float32"),
        ("y = tf.cos(w * x)", "^$"),
        ("y = tf.cos(w * x)\n    print(w.numpy())", r"`print\(w.numpy\(\)\)` .* now runs after `w.assign"),
        ("y = tf.cos(w * x)\n    print([w][0].numpy())", "now runs after `w.assign"),
    ],
)
def test_what_the_move_may_change_is_a_doubt(tmp_path, listener, line, doubt):
    source = f"{START}for x in np.ones([3, 2]):  # slow\n    {line}\n    w.assign(tf.sin(y))\n"
    _, _, proposal, _ = adapted(tmp_path, source, listener)
    assert re.search(doubt, "; ".join(proposal.doubts))


def test_a_guard_that_raises_stays_before_the_update(tmp_path, listener):
    guard = "if np.isnan(y.numpy()).any():\n        raise SystemExit"
    source = f"{START}for x in np.ones([3, 2]):  # slow\n    y = tf.cos(w * x)\n    {guard}\n    w.assign(tf.sin(y))\n"
    patched = patches.patched(adapted(tmp_path, source, listener)[2])
    assert "raise SystemExit\n    compiled_step(y)" in patched


def test_integers_that_are_hashed_are_not_cast(tmp_path, listener):
    step = "w.assign(w * tf.cast((ids * 31 + 7) % 5, tf.float32))"
    source = f"{START}for ids in np.ones([3, 2], int):  # slow\n    {step}\n"
    assert step in patches.patched(adapted(tmp_path, source, listener)[2])


def test_booleans_that_numpy_adds_are_a_doubt(tmp_path, listener):
    source = f"{START}for done, cut in np.ones([3, 2, 2], bool):  # slow\n    w.assign(w * (1.0 - (done + cut)))\n"
    assert "`done + cut`" in "; ".join(adapted(tmp_path, source, listener)[2].doubts)


def test_a_side_that_a_setting_kept_from_being_traced_is_a_doubt(tmp_path, listener):
    step = "def step(x):  # slow\n    if CENTER:\n        x = x - x.mean()\n    w.assign(tf.sin(w * x))\n"
    source = f"{START}CENTER = False\n{step}for x in np.ones([3, 2], 'float32'):\n    step(x)\n"
    planner, finding, proposal, _ = adapted(tmp_path, source, listener)
    assert "`CENTER`" in "; ".join(patches.reviewed(planner, finding, proposal).doubts)


AGENT = """
class Network(tf.Module):
    def step(self, x):
        self.hidden = tf.tanh(w * x)
        return self.hidden

class Agent:
    def __init__(self):
        self.network = Network()

    def step(self):
        return np.random.rand()

    def learn(self, x):  # slow
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self.network.step(x))
        w.assign_sub(tape.gradient(loss, w))

agent = Agent()
for _ in range(3):
    agent.learn(tf.ones([2]))
"""


def test_a_namesake_is_no_obstacle_and_a_kept_activation_is_a_doubt(tmp_path, listener):
    planner, finding, proposal, _ = adapted(tmp_path, START + AGENT, listener)
    doubts = patches.reviewed(planner, finding, proposal).doubts
    assert proposal.description == "compile learn" and doubts[0].startswith("`self.hidden = tf.tanh(w * x)`")


def test_episodes_of_any_length_share_one_trace(tmp_path, listener):
    source = START + patches.before("""
        def learn(rewards):  # slow
            w.assign_add(tf.reduce_mean(rewards) * v)

        for length in range(1, 9):
            learn([0.5] * length)
    """)
    planner, finding, proposal, _ = adapted(tmp_path, source, listener)
    finished = patches.patched(patches.reviewed(planner, finding, proposal))
    learn = support.observe(tmp_path / "new.py", finished, probes=[]).namespace["learn"]
    assert learn.experimental_get_tracing_count() == 2


LAZY_WEIGHTS = """
class Network:
    def __init__(self):
        self.weights = []

    def add(self, variable):
        self.weights.append(variable)

    def loss(self, x):
        self.trained = self.weights + [v]
        return tf.reduce_sum(tf.square(self.weights[0] * x + v))

    def train(self):
        for x in tf.ones([3, 2]):  # slow
            with tf.GradientTape() as tape:
                loss = self.loss(x)
            for variable, gradient in zip(self.trained, tape.gradient(loss, self.trained)):
                variable.assign_sub(0.1 * gradient)
            result.append(float(loss))

network = Network()
for variable in [w]:
    network.add(variable)
    network.train()
"""


def test_a_list_of_variables_that_is_filled_or_stored_is_only_a_doubt(tmp_path, listener):
    planner, finding, proposal, expected = adapted(tmp_path, START + LAZY_WEIGHTS, listener)
    reviewed = patches.reviewed(planner, finding, proposal)
    assert "`self.weights.append(variable)`" in "; ".join(reviewed.doubts)
    np.testing.assert_allclose(run(tmp_path / "new.py", patches.patched(reviewed)), expected, rtol=1e-5)
