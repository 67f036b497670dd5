"""Which eager code is compiled, and how the patch reads. No TensorFlow."""

import patches
import pytest
import slow_programs

from tfdoctor.fix import edits
from tfdoctor.fix.refusal import Refusal

CASES = {
    "a step": """
          # One update.
        + @tf.function
          def train_step(x):  # slow
              with tf.GradientTape() as tape:
                  loss = model(x) * np.sqrt(2.0)
              optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
              return loss
    """,
    "a loop that trains and logs": """
          total = 0.0
        +
        +
        + @tf.function
        + def train_step(x, rate):
        +     # Forward.
        +     with tf.GradientTape() as tape:
        +         loss = tf.reduce_mean(
        +             x @ w  # no bias
        +         )
        +
        +     w.assign_sub(rate * tape.gradient(loss, w))
        +     return loss
        +
        +
          for epoch in range(3):
              rate = 0.1 / (1 + epoch)
              for start in range(0, 640, 32):  # slow
                  x = tf.constant(data[start : start + 32])

        -         # Forward.
        -         with tf.GradientTape() as tape:
        -             loss = tf.reduce_mean(
        -                 x @ w  # no bias
        -             )
        -
        -         w.assign_sub(rate * tape.gradient(loss, w))
        +         loss = train_step(x, rate)
                  total += loss
                  history.append(loss.numpy())
                  if start % 100 == 0:
                      print(total)
          with tf.GradientTape() as tape:
              y = w * w
          print(tape.gradient(y, w))
    """,
    "a simulation that carries its state": """
          def main():
              position, velocity, mass = start()
        +
        +     @tf.function
        +     def compiled_loop(position, velocity):
        +         for _ in tf.range(3000):  # slow
        +             force = -tf.sin(position) / mass
        +             velocity += 0.01 * force
        +             position = position + 0.01 * velocity
        +         return velocity, position
        +
        -     for _ in range(3000):  # slow
        -         force = -tf.sin(position) / mass
        -         velocity += 0.01 * force
        -         position = position + 0.01 * velocity
        +     velocity, position = compiled_loop(position, velocity)
              return position, velocity
    """,
    "a simulation that reads its counter": """
          position = start()
        +
        +
        + @tf.function
        + def compiled_step(position, tick):
        +     position = tf.sin(position) * tick
        +     return position
        +
        +
          for tick in range(3000):  # slow
        -     position = tf.sin(position) * tick
        +     position = compiled_step(position, tick)
    """,
    "a method that counts and returns a number": """
          class Agent:
        +     @tf.function
        +     def _compiled_learn(self, x):
        +         with tf.GradientTape() as tape:
        +             loss = self.model(x)
        +         self.optimizer.minimize(loss, self.weights, tape=tape)
        +         return loss
        +
              def learn(self, batch):  # slow
                  x = np.stack(batch)
        -         with tf.GradientTape() as tape:
        -             loss = self.model(x)
        -         self.optimizer.minimize(loss, self.weights, tape=tape)
        +         loss = self._compiled_learn(x)
                  self.steps += 1
                  return float(loss)
    """,
    "a loop in a function that runs for each epoch": """
          steps = 0


        + @tf.function
        + def train_step(model, x):
        +     with tf.GradientTape() as tape:
        +         loss = model(x)
        +     update(tape.gradient(loss, model.weights))
        +
        +
          def train_epoch(model):
              for x in batches:  # slow
        -         with tf.GradientTape() as tape:
        -             loss = model(x)
        -         update(tape.gradient(loss, model.weights))
        +         train_step(model, x)

          for epoch in range(3):
              train_epoch(net)
    """,
    "a new model for each fold": """
          for fold in range(5):
              model = build()
        +
        +     @tf.function
        +     def train_step(x):
        +         with tf.GradientTape() as tape:
        +             loss = model(x)
        +         update(tape.gradient(loss, model.weights))
        +
              for x in batches:  # slow
        -         with tf.GradientTape() as tape:
        -             loss = model(x)
        -         update(tape.gradient(loss, model.weights))
        +         train_step(x)
    """,
    "run_eagerly": """
        - model.compile("adam", run_eagerly=True, loss="mse")  # slow
        + model.compile("adam", loss="mse")  # slow
    """,
    "run_functions_eagerly": """
          seed()
        - tf.config.run_functions_eagerly(True)  # slow
          model = build()
    """,
}
REFUSED = {
    r"`print\(loss\)` \(train.py:6\) cannot run in a graph": """
        for x in batches:  # slow
            with tf.GradientTape() as tape:
                loss = model(x)
                print(loss)
                loss = loss + penalty()
            update(tape.gradient(loss, weights))
    """,
    r"`loss.numpy\(\)` \(train.py:6\) cannot run in a graph": """
        for x in batches:  # slow
            with tf.GradientTape() as tape:
                loss = model(x)
            scale = 1 / loss.numpy()
            update(tape.gradient(loss, weights), scale)
    """,
    r"`print\(error\)` \(train.py:5\) cannot run in a graph": """
        def objective(x):
            error = model(x)
            print(error)
            return tf.square(error)

        for x in batches:  # slow
            with tf.GradientTape() as tape:
                loss = objective(x)
            update(tape.gradient(loss, weights))
    """,
    "for you to turn off": "\nmodel.compile(run_eagerly=args.debug)  # slow",
}


def proposal_for(folder, source):
    path = slow_programs.write(folder, source)
    return slow_programs.plan(path, slow_programs.eager_records(path))[2][0]


@pytest.mark.parametrize("name", CASES)
def test_rewrite(tmp_path, name):
    assert patches.patched(proposal_for(tmp_path, patches.before(CASES[name]))) == patches.after(CASES[name])


@pytest.mark.parametrize("reason", REFUSED)
def test_refusal(tmp_path, reason):
    with pytest.raises(Refusal, match=reason):
        proposal_for(tmp_path, patches.before(REFUSED[reason]))


@pytest.mark.parametrize(
    ("use", "is_returned"),
    [
        ("print(gain)", True),
        ("def report(): return gain", True),
        ("gain += 1", True),
        ("del gain", True),
        ("if flag: gain = 0\nprint(gain)", True),
        ("for gain in []: pass\nprint(gain)", True),
        ("gain = 0\nprint(gain)", False),
        ("for gain in [1]: print(gain)", False),
        ("print([gain for gain in [1]])", False),
    ],
)
def test_a_variable_is_returned_if_other_code_may_read_it(tmp_path, use, is_returned):
    source = f"for x in xs:  # slow\n    gain = tf.sin(x)\n    w.assign(gain)\n{use}\n"
    assert ("return gain\n\n" in patches.patched(proposal_for(tmp_path, source))) == is_returned


def test_tabs_and_line_endings_are_kept(tmp_path):
    path = tmp_path / "train.py"
    path.write_bytes(b"import tensorflow as tf\r\nfor x in xs:  # slow\r\n\ty = tf.sin(x)\r\n\tw.assign(y)\r\n")
    _, _, (proposal,) = slow_programs.plan(path, slow_programs.eager_records(path))
    (content,) = edits.apply(proposal.edits).values()
    assert b"def compiled_step(x):\r\n\ty = tf.sin(x)\r\n\tw.assign(y)\r\n" in content
    assert b"\n" not in content.replace(b"\r\n", b"")


def test_an_amendment_is_replayed_beside_other_patches():
    assert edits.replay(b"a\nb\nc\n", b"a\nB\nc\n", onto=b"new\na\nb\nC\n") == b"new\na\nB\nC\n"
    with pytest.raises(Refusal, match="same line"):
        edits.replay(b"a\nb\n", b"a\nB\n", onto=b"a\nother\n")
