"""Which pieces are compiled where a step cannot be compiled whole, and what is tried after one fails. No TensorFlow."""

import patches
import pytest
import slow_programs

from tfdoctor.fix.refusal import Refusal

OBJECTS = "agent, meter, model, optimizer, sampler = make_all()\n"
AGENT = """
class Network(keras.Model):
    def call(self, x):
        return self.head(self.body(x))  # 2 s via Agent.learn, Network.call

class Agent:
    def act(self, state):
        return np.argmax(self.policy(state))  # 0.6 s via Agent.act

    def learn(self, states):
        with tf.GradientTape() as tape:
            hidden = self.network(states)  # 0.1 s via Agent.learn
            targets = np.array(hidden)
            for row in targets:
                row[0] = row.max()
            values = self.head(hidden)  # 1 s via Agent.learn
            loss = tf.reduce_mean(tf.square(values - targets))  # 0.2 s via Agent.learn
        gradients = tape.gradient(loss, self.network.weights)  # 1 s via Agent.learn
        pairs = zip(gradients, self.network.weights)
        self.optimizer.apply_gradients(pairs)  # 4 s via Agent.learn

for step in range(1000):  # slow
    agent.act(state)
    agent.learn(batch)
    meter(0.5)  # 0.01 s
"""
SAMPLING = """
class Sampler(keras.layers.Layer):
    def call(self, x):
        return tf.random.normal(x.numpy().shape)  # 1 s via Sampler.call

for x in batches:  # slow
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(sampler(x))  # 1 s
    gradients = tape.gradient(loss, weights)  # 1 s
    optimizer.apply_gradients(zip(gradients, weights))  # 5 s
"""
RARELY_REPORTING = """
def gradients_of(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(w * np.sin(w * x))  # 1 s via gradients_of
    return tape.gradient(loss, [w])  # 1 s via gradients_of

for step in range(1000):  # slow
    optimizer.apply_gradients(zip(gradients_of(x), [w]))  # 1 s
    gradients = gradients_of(x)
    optimizer.apply_gradients(zip(gradients, [w]))  # 5 s
    if step % 100 == 0:
        error = tf.reduce_mean(tf.abs(w - truth) / tf.abs(truth)) + tf.reduce_max(tf.abs(w - truth))  # 0.01 s
        tf.print(step, error, tf.reduce_min(w), tf.reduce_max(w))
"""


def proposals(folder, source, tensorflow="2.22.0"):
    path = slow_programs.write(folder, OBJECTS + source)
    return slow_programs.plan(path, slow_programs.sampled_records(path), tensorflow)[2]


def names(proposal):
    return {watch.function for watch in proposal.watches}


def test_models_and_the_update_are_compiled_around_numpy_in_the_tape(tmp_path):
    (proposal,) = proposals(tmp_path, AGENT)
    assert names(proposal) == {"_learn_network", "_learn_head", "_learn_apply_gradients", "_act_policy"}
    patched = patches.patched(proposal)
    assert "hidden = self._learn_network(states)" in patched
    assert "row[0] = row.max()\n            loss = self._learn_head(hidden, targets)" in patched
    assert "        self._learn_apply_gradients(gradients)\n" in patched
    assert "return np.argmax(self._act_policy(state))" in patched
    assert not proposal.may_be_verified


def test_a_piece_that_failed_is_left_out_or_cut_down(tmp_path):
    (proposal,) = proposals(tmp_path, AGENT)
    fallback = proposal.fallback(["_act_policy", "_learn_head"])
    assert names(fallback) == {"_learn_network", "_learn_head", "_learn_apply_gradients"}
    assert "values = self._learn_head(hidden)" in patches.patched(fallback)
    assert names(fallback.fallback(["_learn_head"])) == {"_learn_network", "_learn_apply_gradients"}


@pytest.mark.parametrize(("tensorflow", "is_decorated"), [("2.15.1", True), ("2.22.0", False)])
def test_only_keras_2_gets_a_decorated_call(tmp_path, tensorflow, is_decorated):
    (proposal,) = proposals(tmp_path, AGENT, tensorflow)
    assert ("call" in names(proposal.fallback(["_learn_network"]))) == is_decorated


def test_a_step_that_failed_is_tried_up_to_its_update(tmp_path):
    source = """
for x in batches:  # slow
    with tf.GradientTape() as tape:
        loss = model(x)  # 4 s
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))  # 4 s
    meter.update_state(loss)  # 0.1 s
"""
    (whole,) = proposals(tmp_path, source)
    assert "    loss = compiled_model(x)\n    meter.update_state(loss)" in patches.patched(whole.fallback([]))


def test_a_step_that_failed_gives_way_to_what_ran_no_python(tmp_path):
    (whole,) = proposals(tmp_path, SAMPLING)
    assert names(whole) == {"train_step"}
    pieces = whole.fallback([])
    assert names(pieces) == {"compiled_apply_gradients"}
    with pytest.raises(Refusal):
        pieces.fallback([])


def test_lines_that_took_no_time_are_not_taken_for_the_step(tmp_path):
    (proposal,) = proposals(tmp_path, RARELY_REPORTING)
    assert "compiled_apply_gradients" in names(proposal)
    assert "    if step % 100 == 0:\n        error = " in patches.patched(proposal)


def test_a_variable_that_one_side_of_a_branch_assigns_is_returned(tmp_path):
    source = """
for x in batches:  # slow
    if np.random.rand() < 0.5:
        y = model(x)  # 8 s
    else:
        y = x
    print(y)
"""
    assert "y = compiled_step(x)" in patches.patched(proposals(tmp_path, source)[0])


def test_a_helper_that_stores_a_tensor_for_other_code_is_no_piece(tmp_path):
    source = """
class Graph:
    def forward(self, x):
        self.scores = model(x)  # 2 s via Graph.accuracy, Graph.forward

    def accuracy(self, x):
        self.forward(x)
        return np.mean(self.scores)

graph = Graph()
for x in batches:  # slow
    with tf.GradientTape() as tape:
        loss = model(x)  # 4 s
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))  # 4 s
    print(graph.accuracy(x))
"""
    assert names(proposals(tmp_path, source)[0]) == {"train_step", "_forward_model"}
