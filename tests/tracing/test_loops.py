"""Python loops around compiled calls, and inside traces, against real TensorFlow."""

import textwrap

import pytest

pytestmark = pytest.mark.tensorflow

POLICY = """
w = tf.Variable(tf.ones([4, 4]) / 4)
@tf.function
def policy(obs):
    return tf.tanh(obs @ w)
@tf.function
def learn(obs):
    w.assign_sub(1e-3 * tf.reduce_mean(obs) * w)
rows = np.ones((120, 4), "float32")
"""

BATCHABLE = {
    "while with an index": """
        i, out = 0, []
        while i < len(rows):  # here
            out.append(policy(rows[i][None]))
            i += 1
    """,
    "a helper that looks up the element": """
        def act(agent):
            return policy(rows[agent][None])
        actions = [act(agent) for agent in range(120)]  # here
    """,
    "map_structure in an outer loop": """
        seen = {agent: rows[:1] for agent in "abcdef"}
        for _ in range(20):
            tf.nest.map_structure(lambda obs: policy(obs), seen)  # here
    """,
    "words of a text": """
        text = "a bb ccc " * 40
        scores = [policy(rows[:1] * len(word)) for word in text.split()]  # here
    """,
    "state that each element has for itself": """
        def advance(agent):
            agent["h"] = policy(agent["h"])
        agents = [{"h": rows[:1]} for _ in rows]
        for agent in agents:  # here
            advance(agent)
    """,
    "rows of an array": """
        scores = []
        for row in rows:  # here
            batch = row.reshape(1, -1)
            scores.append(float(policy(batch)[0, 0]))
    """,
    "indexed by a range": """
        out = np.zeros_like(rows)
        for i in range(len(rows)):  # here
            out[i] = policy(rows[i : i + 1])
    """,
    "a list that a function returns": """
        def load():
            return list(rows)
        best = max(float(policy(row[None])[0, 0]) for row in load())  # here
    """,
    "map": """
        def score(row):
            return policy(row[None])
        scores = list(map(score, rows))  # here
    """,
    "elements of a dataset": """
        data = tf.data.Dataset.from_tensor_slices(rows)
        total = 0.0
        for row in data:  # here
            total += float(tf.reduce_sum(policy(tf.expand_dims(row, 0))))
    """,
    "a batch axis added inside": """
        @tf.function
        def classify(image):
            return tf.reduce_sum(image[None] @ w)
        images = [np.ones((3, 4), "float32")] * 120
        labels = [classify(image) for image in images]  # here
    """,
    "agents with their own recurrent state, learning once per step": """
        class Team:
            def __init__(self):
                self.agents = ["a", "b", "c"]
                self.state = {agent: tf.ones([1, 4]) for agent in self.agents}
            def act(self, observations):
                actions = {}
                for agent in self.agents:  # here
                    self.state[agent] = policy(observations[agent] + self.state[agent])
                    actions[agent] = self.state[agent].numpy()
                return actions
        team, observations = Team(), dict.fromkeys("abc", rows[:1])
        for _ in range(40):
            observations = team.act(observations)
            learn(rows)
    """,
    "a trace for each agent's name": """
        nets = {f"agent_{i}": tf.Variable(tf.eye(4)) for i in range(10)}
        @tf.function
        def act(agent, obs):
            return obs[None] @ nets[agent]
        for _ in range(12):
            actions = {agent: act(agent, rows[0]) for agent in nets}  # here
    """,
    "environments stepped one by one": """
        class Env:
            def step(self, action):
                return action.numpy()[0]
        envs, seen = [Env() for _ in range(6)], list(rows[:6])
        for _ in range(20):
            for i, env in enumerate(envs):  # here
                action = policy(seen[i][None])
                seen[i] = env.step(action)
    """,
    "Keras": """
        model = keras.Sequential([keras.Input([4]), keras.layers.Dense(2)])
        for row in rows:  # here
            model.predict_on_batch(row[None])
    """,
}

NOT_BATCHABLE = {
    "state in an object that a helper is given": """
        def feed(row, state):
            state["h"] = policy(state["h"] + row)
        state = {"h": rows[:1]}
        for row in rows:
            feed(row, state)
    """,
    "state on a method's first parameter, whatever its name": """
        class Filter:
            h = rows[:1]
            def feed(this, row):
                this.h = policy(this.h + row)
        smooth = Filter()
        for row in rows:
            smooth.feed(row)
    """,
    "while with a step that the result decides": """
        i = 0
        while i < len(rows):
            i += int(policy(rows[i][None])[0, 0] + 1)
    """,
    "training on single examples": "for row in rows: learn(row[None])",
    "evaluation over batches": "for batch in [rows[:16]] * 120: policy(batch)",
    "a closed loop": """
        obs = rows[:1]
        for noise in rows:
            action = policy(obs + noise)
            obs = action.numpy()
    """,
    "a closed loop through an environment": """
        class Env:
            state = rows[0]
            def observe(self, agent): return self.state
            def step(self, action): self.state = action.numpy()[0]
        env = Env()
        for agent in list("abc") * 40:
            env.step(policy(env.observe(agent)[None]))
    """,
    "state kept by a helper": """
        class Filter:
            h = rows[:1]
            def feed(self, row):
                self.h = policy(self.h + row)
        f = Filter()
        for row in rows:
            f.feed(row)
    """,
    "each result feeds the next index": """
        path = np.ones((121, 1, 4), "float32")
        for t in range(120):
            path[t + 1] = policy(path[t])
    """,
    "a search that stops early": """
        for row in rows:
            if policy(row[None])[0, 0] > 5:
                break
    """,
    "predict, then learn from it": """
        for row in rows:
            policy(row[None])
            learn(row)
    """,
    "predict, then learn eagerly": """
        def update(row):
            w.assign(w * 0.99)
        for row in rows:
            policy(row[None])
            update(row)
    """,
    "requests as they arrive": """
        def requests():
            yield from rows
        for row in requests():
            policy(row[None])
    """,
    "inputs made inside the loop": "for step in range(120): policy(np.full((1, 4), step, 'float32'))",
    "a single agent": """
        for _ in range(120):
            actions = [policy(obs) for obs in [rows[:1]]]
    """,
    "Keras's own loop": """
        model = keras.Sequential([keras.Input([4]), keras.layers.Dense(2)])
        model.predict(rows, batch_size=1, verbose=0)
    """,
    "Keras training on single examples": """
        model = keras.Sequential([keras.Input([4]), keras.layers.Dense(4)])
        model.compile("sgd", "mse")
        for row in rows:
            model.train_on_batch(row[None], row[None])
    """,
}


@pytest.mark.parametrize("name", BATCHABLE)
def test_calls_that_could_be_one(observe, name):
    finding = observe(POLICY + textwrap.dedent(BATCHABLE[name])).only("dispatch-loop")
    assert finding.severity == "warning"
    assert finding.cost.figures["calls"] == 120


def test_the_time_that_keras_takes_before_a_call_counts(observe):
    program = """
        import time
        model = keras.Sequential([keras.Input([4]), keras.layers.Dense(2)])
        make = model.make_predict_function
        def make_slowly(*args):
            time.sleep(0.02)
            return make(*args)
        object.__setattr__(model, "make_predict_function", make_slowly)
        for row in rows[:50]:  # here
            model.predict_on_batch(row[None])
    """
    assert observe(POLICY + textwrap.dedent(program)).only("dispatch-loop").cost.seconds >= 50 * 0.02


@pytest.mark.parametrize("name", NOT_BATCHABLE)
def test_calls_that_could_not(observe, name):
    assert observe(POLICY + textwrap.dedent(NOT_BATCHABLE[name])).report.findings == ()


UNROLLED = {
    "in a helper, around a short loop over layers": """
        layers = [tf.Variable(tf.eye(2)) for _ in range(3)]
        def simulate(x, steps):
            for _ in range(steps):  # here
                for layer in layers:
                    x = tf.tanh(x @ layer) + x
            return x
        tf.function(lambda x: simulate(x, 100))(tf.ones([1, 2]))
    """,
    "while, without autograph": """
        @tf.function(autograph=False)
        def relax(x):
            n = 0
            while n < 100:  # here
                x = tf.sin(x) * 0.5 + tf.cos(x) * 0.25 + tf.tanh(x) * 0.125
                n += 1
            return x
        relax(tf.ones(2))
    """,
    "a comprehension over the rows of a batch": """
        @tf.function
        def norms(batch):
            return [tf.sqrt(tf.reduce_sum(row * row + 1.0) + 2.0) * 3.0 for row in tf.unstack(batch)]  # here
        norms(tf.ones([100, 2]))
    """,
}

NOT_UNROLLED = {
    "a deep stack of layers": """
        layers = [tf.Variable(tf.eye(2)) for _ in range(100)]
        @tf.function
        def network(x):
            for i in range(len(layers)):
                x = tf.tanh(x @ layers[i] + 1.0) * 0.5 + x * 0.5
            return x
        network(tf.ones([1, 2]))
    """,
    "gradients of many shapes": """
        @tf.function
        def clip(gradients):
            return [tf.clip_by_norm(gradient, 1.0) for gradient in gradients]
        clip([tf.ones(size % 40 + 1) for size in range(80)])
    """,
    "a graph loop": """
        @tf.function
        def relax(x):
            for _ in tf.range(1000):
                for _ in range(4):
                    x = tf.sin(x) * 0.5
            return x
        relax(tf.ones(2))
    """,
}


@pytest.mark.parametrize("name", UNROLLED)
def test_loop_that_blew_up_the_graph(observe, name):
    finding = observe(UNROLLED[name]).only("unrolled-loop")
    assert (finding.severity, finding.cost.figures["iterations"]) == ("warning", 100)
    assert ("tf.range" in finding.fix) == name.startswith("in a helper")


def test_loops_within_loops_in_a_keras_layer(observe):
    finding = observe("""
        class Pairs(keras.layers.Layer):
            def call(self, x):
                for i in range(16):
                    for j in range(17):  # here
                        x = tf.sin(x) * 0.5 + x
                return x
            def compute_output_shape(self, shape):
                return shape
        model = keras.Sequential([keras.Input([2]), Pairs()])
        model.predict_on_batch(np.ones((1, 2)))
    """).only("unrolled-loop")
    assert (finding.severity, finding.subject) == ("warning", "call")
    assert "272 times" in finding.title


@pytest.mark.parametrize("name", NOT_UNROLLED)
def test_loop_that_has_to_be_unrolled_or_was_not(observe, name):
    assert observe(NOT_UNROLLED[name]).report.findings == ()
