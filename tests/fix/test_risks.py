"""Rewrites that have been right on a trial and wrong on a later run. None of them may be called verified."""

import re

import patches
import pytest

pytestmark = pytest.mark.tensorflow

MODEL = 'model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])\nx = np.ones([2, 1], "float32")\n'
RISKS = {
    "set_shape": """
@tf.function
def shade(image):
    image.set_shape([None, 3])
    return image * tf.ones([3])

for rows in range(1, 12):
    shade(tf.ones([rows, 3]))
""",
    "if it is empty": """
USES_MEMORY = True

@tf.function
def recall(memory):
    return tf.concat(memory, axis=0) if USES_MEMORY else tf.zeros([1])

for length in range(1, 12):
    recall([tf.ones([1])] * length)
""",
    "moving average": MODEL + 'model.compile("sgd", "mse")\nfor _ in range(12):\n    model.fit(x, x, verbose=0)\n',
    "splits a large input": MODEL + "for _ in range(12):\n    model.predict(x, verbose=0)\n",
    "resets the optimizer": MODEL
    + 'for _ in range(8):\n    model.compile("adam", "mse")\n    model.test_on_batch(x, x)\n',
    "misses any later change": """
rows = np.ones([4, 2])
for _ in range(12):
    for row in tf.data.Dataset.from_tensor_slices(rows).map(tf.sin):
        pass
""",
}
OBJECTIONS = {
    "would keep the old one's state": MODEL
    + """
for _ in range(8):
    model.compile("adam", "mse")
    if False:
        model.optimizer.apply(gradients, model.trainable_variables)
    model.test_on_batch(x, x)
""",
    "statistics of its batch": """
with tf.device("/CPU:0"):
    inputs = keras.Input([1])
    model = keras.Model(inputs, keras.layers.BatchNormalization()(inputs, training=True))
for _ in range(12):
    model.predict(np.ones([2, 1]), verbose=0)
""",
    "`score = other` .* call another function": """
@tf.function
def score(x, step):
    return x * tf.cast(step, tf.float32)

def other(x, step):
    return x * len(range(step))

if False:
    score = other
for step in range(12):
    score(tf.ones([]), step)
""",
}

REBOUND = """
def score(x, step):
    return x * tf.cast(step, tf.float32)

def other(x, step):
    return x * len(range(step))

COMPILES = True
score = {}
for step in range(12):
    score(tf.ones([]), step)
"""


@pytest.mark.parametrize(
    ("value", "is_refused"),
    [
        ("tf.function(score)", False),
        ("tf.function(score) if COMPILES else score", False),
        ("tf.function(score) if COMPILES else other", True),
    ],
)
def test_a_name_that_may_stand_for_another_function_is_refused(tmp_path, value, is_refused):
    objection = patches.objection(patches.observe(tmp_path / "train.py", REBOUND.format(value)))
    assert ("call another function" in objection) == is_refused


@pytest.mark.parametrize("risk", RISKS)
def test_the_patch_names_its_risk(tmp_path, risk):
    for proposal in patches.proposals(patches.observe(tmp_path / "train.py", RISKS[risk])):
        assert risk in proposal.risk and not proposal.may_be_verified


@pytest.mark.parametrize("reason", OBJECTIONS)
def test_a_line_that_the_trial_did_not_need_is_an_objection(tmp_path, reason):
    assert re.search(reason, patches.objection(patches.observe(tmp_path / "train.py", OBJECTIONS[reason])))
