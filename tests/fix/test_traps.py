"""Programs in which the obvious rewrite changes behaviour. Each is refused or doubted before a run, with its reason.

The diff is the obvious rewrite. `later()`, if there is one, is an input that the observed run never had.
"""

import re
import textwrap

import patches
import pytest

pytestmark = pytest.mark.tensorflow

TRAPS = {
    "a slice that is later given None": (
        "also takes None",
        """
          @tf.function
          def head(x, limit):
              return tf.reduce_sum(x[:limit])

          def run(limit):
        -     return float(head(tf.ones([20]), limit))
        +     return float(head(tf.ones([20]), tf.constant(limit)))

          result = [run(limit) for limit in range(12)]
          later = lambda: run(None)
        """,
    ),
    "a softmax across the rows that predict splits": (
        "may work across rows",
        """
          model = keras.Sequential([keras.Input([1]), keras.layers.Lambda(lambda scores: tf.nn.softmax(scores, 0))])

          def run(rows):
        -     return round(float(model.predict(np.ones([rows, 1]), verbose=0).sum()))
        +     return round(float(model.predict_on_batch(np.ones([rows, 1])).sum()))

          result = [run(4) for _ in range(40)]
          later = lambda: run(96)
        """,
    ),
    "a branch that this run never took": (
        "branches on step",
        """
          @tf.function
          def scale(x, step):
              if step > 1000:
                  x = x * np.random.default_rng(1).random() + len(str(step))
              return x + tf.cast(step, tf.float32)

          def run(step):
        -     return scale(tf.ones([]), step)
        +     return scale(tf.ones([]), tf.constant(step))

          result = [run(step) for step in range(12)]
          later = lambda: run(2000)
        """,
    ),
    "a branch in a helper": (
        "branches on step",
        """
          def gain(n):
              return 2.0 if n is not None and isinstance(n, int) else 1.0

          @tf.function
          def scale(x, step):
              return x * gain(step) + tf.cast(step, tf.float32)

        - result = [scale(tf.ones([]), step) for step in range(12)]
        + result = [scale(tf.ones([]), tf.constant(step)) for step in range(12)]
        """,
    ),
    "a value that is formatted": (
        "as a Python value",
        """
          @tf.function
          def label(x, step):
              return tf.strings.join([x, f"{step}"])

        - result = [label(tf.constant("a"), step) for step in range(12)]
        + result = [label(tf.constant("a"), tf.constant(step)) for step in range(12)]
        """,
    ),
    "an index into a Python list": (
        "as a Python value",
        """
          GAINS = [n / 2 for n in range(12)]

          @tf.function
          def scale(x, stage):
              return x * GAINS[stage]

        - result = [scale(tf.ones([]), stage) for stage in range(12)]
        + result = [scale(tf.ones([]), tf.constant(stage)) for stage in range(12)]
        """,
    ),
    "an integer that would overflow": (
        "would overflow or round",
        """
          @tf.function
          def scale(x, n):
              return x * tf.cast(n * n * n, tf.float32)

          def run(n):
        -     return scale(tf.ones([]), n)
        +     return scale(tf.ones([]), tf.constant(n))

          result = [run(n) for n in range(12)]
          later = lambda: run(2000)
        """,
    ),
    "a summary writer that differs": (
        "different variables, tables or summary writers",
        """
          import glob, tempfile
          folder = tempfile.TemporaryDirectory()
          writers = [tf.summary.create_file_writer(f"{folder.name}/{split}") for split in (0, 1)]

          @tf.function
          def log(step):
              tf.summary.write("loss", 1.0, step=tf.cast(step, tf.int64))

          for step in range(12):
              with writers[step % 2].as_default():
        -         log(step)
        +         log(tf.constant(step))
          for writer in writers:
              writer.close()
          result = len(list(tf.data.TFRecordDataset(glob.glob(f"{folder.name}/1/*"))))
          folder.cleanup()
        """,
    ),
    "an operation's seed": (
        "as a Python value",
        """
          @tf.function
          def noise(seed):
              return tf.random.uniform([], seed=seed)

          tf.random.set_seed(1)
        - result = [noise(seed) for seed in range(12)]
        + result = [noise(tf.constant(seed)) for seed in range(12)]
        """,
    ),
    "state that each retrace reads afresh": (
        "would be frozen",
        """
          class Trainer:
              rate = 1.0

              @tf.function
              def step(self, x, epoch):
                  return x * self.rate + tf.cast(epoch, tf.float32)

          trainer, result = Trainer(), []
          for epoch in range(12):
              trainer.rate *= 0.5
        -     result.append(trainer.step(tf.ones([]), epoch))
        +     result.append(trainer.step(tf.ones([]), tf.constant(epoch)))
        """,
    ),
    "state that changes only after this run": (
        "would be frozen",
        """
          settings = {"gain": 1.0}

          @tf.function
          def scale(x, epoch):
              return x * settings["gain"] + tf.cast(epoch, tf.float32)

          def run(epoch):
              if epoch == 500:
                  settings["gain"] = 0.1
        -     return scale(tf.ones([]), epoch)
        +     return scale(tf.ones([]), tf.constant(epoch))

          result = [run(epoch) for epoch in range(12)]
          later = lambda: run(500)
        """,
    ),
    "NumPy's randomness": (
        "an effect of its own",
        """
          generator = np.random.default_rng(0)

          @tf.function
          def jitter(x, step):
              return x * generator.random() + tf.cast(step, tf.float32)

        - result = [jitter(tf.ones([]), step) for step in range(12)]
        + result = [jitter(tf.ones([]), tf.constant(step)) for step in range(12)]
        """,
    ),
    "a log that the function appends to": (
        "an effect of its own",
        """
          result = []

        - @tf.function
        + @tf.function(reduce_retracing=True)
          def total(x):
              result.append("seen")
              return tf.reduce_sum(x)

          for size in range(1, 13):
              total(tf.ones([size]))
        """,
    ),
    "a static size": (
        "reads a size while tracing",
        """
        - @tf.function
        + @tf.function(reduce_retracing=True)
          def mean(x):
              return tf.reduce_sum(x) / (x.shape[0] or 1)

          result = [mean(tf.ones([size])) for size in range(1, 13)]
        """,
    ),
    "a static size on a branch never taken": (
        "reads a size while tracing",
        """
        - @tf.function
        + @tf.function(reduce_retracing=True)
          def total(x, average=False):
              return tf.reduce_sum(x) / ((x.shape[0] or 1) if average else 1)

          result = [total(tf.ones([size])) for size in range(1, 13)]
          later = lambda: [total(tf.ones([size]), True) for size in range(1, 5)]
        """,
    ),
    "a rank that changes": (
        "changes its rank",
        """
        - @tf.function
        + @tf.function(input_signature=[tf.TensorSpec(None)])
          def total(x):
              return tf.reduce_sum(x) * (2 if x.shape.rank == 1 else 1)

          result = [total(tf.ones([2] * rank)) for rank in range(1, 11)]
        """,
    ),
    "arithmetic before the cast": (
        "in the dtype that it came in",
        """
          @tf.function
          def total(x):
              return tf.cast(x * x, tf.float32)

          kinds = "uint8 int8 int16 uint16 int32 int64 uint32 float16 float32 float64".split()
        - result = [total(np.array(20, kind)) for kind in kinds]
        + result = [total(tf.cast(np.array(20, kind), tf.float32)) for kind in kinds]
        """,
    ),
    "a list whose length matters": (
        "as a Python list",
        """
          @tf.function(reduce_retracing=True)
          def pool(items):
              return tf.reduce_max(tf.stack(items + items))

        - result = [pool([tf.ones(2)] * size) for size in range(1, 13)]
        + result = [pool(tf.stack([tf.ones(2)] * size)) for size in range(1, 13)]
        """,
    ),
    "a captured object that differs": (
        "cannot be a tensor",
        """
          class Gain:
              def __init__(self, value):
                  self.value = value

        + cache = {}
          def step(gain):
              @tf.function
              def scale(x):
                  return x * gain.value

        -     return scale(tf.ones([]))
        +     return cache.setdefault("scale", scale)(tf.ones([]))

          result = [step(Gain(n + 0.5)) for n in range(12)]
        """,
    ),
    "a wrapped function that reads a changing global": (
        "would be frozen",
        """
          def scale(x):
              return x * gain

          result = []
        + compiled = tf.function(scale)
          for gain in range(12):
        -     result.append(tf.function(scale)(tf.ones([])))
        +     result.append(compiled(tf.ones([])))
        """,
    ),
    "settings that are changed after they are made": (
        "`limits.high = 50`",
        """
          class Limits:
              def __init__(self, high):
                  self.high = high

          @tf.function
          def clip(x, limits):
              return tf.minimum(x, limits.high)

        + shared = Limits(5)
          def run(n):
        -     limits = Limits(5)
        +     limits = shared
              if n > 100:
                  limits.high = 50
              return clip(tf.constant(n), limits)

          result = [run(n) for n in range(12)]
          later = lambda: run(200)
        """,
    ),
    "a size that varies only after this run": (
        "reads a size while tracing",
        """
        - @tf.function
        + @tf.function(reduce_retracing=True)
          def total(x):
              return tf.reduce_sum(tf.range(10)[: x.shape[1]]) + tf.size(x)

          result = [total(tf.ones([size, 4])) for size in range(1, 13)]
          later = lambda: total(tf.ones([5, 3]))
        """,
    ),
    "a main that is called twice": (
        "would be frozen",
        """
          class Config:
              gain = 1.0

          @tf.function
          def scale(step):
              return Config.gain * tf.cast(step, tf.float32)

          def main(gain, steps):
              Config.gain = gain
        -     return [scale(step) for step in steps]
        +     return [scale(tf.constant(step)) for step in steps]

          result = main(1.0, range(12))
          later = lambda: main(2.0, [20])
        """,
    ),
    "settings whose constructor reads state": (
        "reads `LIMITS`",
        """
          LIMITS = [5]

          class Limits:
              def __init__(self):
                  self.high = LIMITS[-1]

          @tf.function
          def clip(x, limits):
              return tf.minimum(x, limits.high)

        + shared = Limits()
          def run(n):
        -     return clip(tf.constant(n), Limits())
        +     return clip(tf.constant(n), shared)

          result = [run(n) for n in range(12)]
          later = lambda: (LIMITS.append(50), run(200))
        """,
    ),
    "an attribute that a subclass replaces": (
        "is given anew",
        """
          class Base:
              def __init__(self):
                  self.activation = lambda x: x * 2
        +         self.compiled = tf.function(self.activation)

              def step(self, x):
        -         return tf.function(self.activation)(x)
        +         return self.compiled(x)

          class Child(Base):
              def __init__(self):
                  super().__init__()
                  self.activation = lambda x: x * 3

          base = Base()
          result = [base.step(tf.ones([])) for n in range(12)]
          later = lambda: Child().step(tf.ones([]))
        """,
    ),
    "a list that another caller still passes": (
        "would still hand pool a list",
        """
          @tf.function
          def pool(chunks):
        -     return tf.shape(tf.concat(chunks, 0))
        +     return tf.shape(chunks)

        - result = [pool([tf.ones(2)] * size) for size in range(1, 13)]
        + result = [pool(tf.concat([tf.ones(2)] * size, 0)) for size in range(1, 13)]
          later = lambda: pool([tf.ones(2)] * 3)
        """,
    ),
    "a model that works across rows": (
        "works across rows",
        """
          model = keras.Sequential([keras.Input([1]), keras.layers.Lambda(lambda x: x - tf.reduce_mean(x, 0))])

          def run(rows):
        -     return model.predict(np.arange(rows)[:, None] * 1.0, verbose=0)[0]
        +     return model.predict_on_batch(np.arange(rows)[:, None] * 1.0)[0]

          result = [run(8) for n in range(8)]
          later = lambda: run(64)
        """,
    ),
    "a compile under another name": (
        "in another way",
        """
          model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1, kernel_initializer="ones")])

        + model.compile(loss="mse")
          def score():
        -     model.compile(loss="mse")
              return model.test_on_batch(np.ones([1, 2]), np.zeros([1, 1]))

          def later():
              same = model
              same.compile(loss="mae")
              return score()

          result = [score() for n in range(6)]
        """,
    ),
    "a compile that resets the optimizer": (
        "fresh optimizer",
        """
          model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1, kernel_initializer="ones")])
        + model.compile("adam", "mse")
          for n in range(5):
        -     model.compile("adam", "mse")
              model.train_on_batch(np.full([1, 2], n + 1.0), np.zeros([1, 1]))
          result = model.get_weights()
        """,
    ),
    "a jacobian by a variable that is both passed and captured": (
        "is handed the variable w",
        """
          weights = [tf.Variable([1.0]), tf.Variable([2.0])]

        + @tf.function
          def slope(w):
              with tf.GradientTape(False) as tape:
                  y = weights[0] * 3 + weights[1] ** 2
              return tape.jacobian(y, w)

          result = [slope(weights[0]) for n in range(8)]
          later = lambda: slope(weights[1])
        """,
    ),
    "a vectorized_map behind a branch on Python state": (
        "a graph would decide it once",
        """
          flags = []

        + @tf.function
          def scale(rows):
              gain = 3.0 if flags else 1.0
              return tf.vectorized_map(lambda row: row * gain, rows)

          result = [scale(tf.ones([2])) for n in range(8)]
          later = lambda: (flags.append(1), scale(tf.ones([2])))
        """,
    ),
}

# Each is what comes first, what the traced function reads, and a change that is made only after this run.
TRAPS["a learning rate that becomes a schedule"] = (
    "may be changed by `optimizer.learning_rate",
    """
      weight = tf.Variable(1.0)
      optimizer = keras.optimizers.SGD(0.1)
      optimizer.build([weight])

      @tf.function
      def train(gradient):
          optimizer.apply_gradients([(tf.cast(gradient, tf.float32), weight)])

      def run(step):
          if step > 100:
              optimizer.learning_rate = keras.optimizers.schedules.ExponentialDecay(0.5, 10, 0.5)
              optimizer.apply_gradients([(tf.zeros([]), weight)])  # Keras 2 makes a variable for it here
    -     train(step)
    +     train(tf.constant(step))
          return float(weight.numpy())

      result = [run(step) for step in range(12)]
      later = lambda: run(500)
    """,
)
# The start of the program, the pipeline, what a longer run does, and the objection.
REBUILT_PIPELINES = {
    "an array that is refilled": ("x = np.ones(2)", "x).map(tf.abs", "x[:] = 5", "can change that"),
    "an array that a library changes": ("x = np.ones(2)", "x).map(tf.abs", "np.add.at(x, 0, 5)", "shared with"),
    "a variable": ("x = tf.Variable([1.0, 2.0])", "x).map(tf.abs", "x.assign([5.0, 5.0])", "reads a variable"),
    "what a stage reads": ("gain = [1.0]", "[1.0]).map(lambda v: v * gain[0]", "gain[0] = 5.0", "would be frozen"),
    "a loader": ("x = [1.0]\nload = lambda: x + []", "load()).map(tf.abs", "x.append(5.0)", "something else"),
}
REBUILT_PIPELINE = """
  def run(epochs):
      totals = []
+     data = tf.data.Dataset.from_tensor_slices({stages})
      for epoch in range(epochs):
          if epoch == 12:
              {change}
-         data = tf.data.Dataset.from_tensor_slices({stages})
          totals.append(float(sum(data)))
      return totals

  result = run(12)
  later = lambda: run(13)
"""
for what, (start, stages, change, reason) in REBUILT_PIPELINES.items():
    program = textwrap.indent(start, "  ") + REBUILT_PIPELINE.format(stages=stages, change=change)
    TRAPS[f"a rebuilt pipeline with {what}"] = (reason, program)

LATE_CHANGES = {
    "through a parameter": (
        "settings = {'gain': 1.0}\ndef decay(options): options['gain'] = 0.1",
        "settings['gain']",
        "decay(settings)",
    ),
    "through a getter": (
        "settings = {'gain': 1.0}\ndef current(): return settings",
        "settings['gain']",
        "mine = current(); mine['gain'] = 0.1",
    ),
    "by setattr": ("class Config: gain = 1.0", "Config.gain", "setattr(Config, 'GAIN'.lower(), 3.0)"),
    "by vars": ("class Config: gain = 1.0\nconfig = Config()", "config.gain", "vars(config).update(gain=3.0)"),
    "behind getattr": ("class Config: pass", "getattr(Config, 'gain', 1.0)", "Config.gain = 3.0"),
    "of a Keras layer": ("layer = keras.layers.Rescaling(2.0)", "layer(x)", "layer.offset = 3.0"),
    "by a shuffle": ("gains = np.arange(9.0, dtype='f')", "gains", "np.random.default_rng(0).shuffle(gains)"),
    "in place, through a parameter": ("gains = np.ones(1, 'f')\ndef prune(mask): mask *= 0", "gains", "prune(gains)"),
    "by a constructor": (
        "class Shared: gain = 1.0\nclass Stage:\n def __init__(self): Shared.gain = 4.0",
        "Shared.gain",
        "Stage()",
    ),
    "by a second build": (
        "class Net:\n def build(self, gain): self.gain = gain\nnet = Net()\nnet.build(1.0)",
        "net.gain",
        "net.build(3.0)",
    ),
    "on first use": (
        "class Net:\n gain = None\n def warm(self):\n  if self.gain is None: self.gain = 5.0\nnet = Net()",
        "(net.gain or 1.0)",
        "net.warm()",
    ),
    "behind a callable object": (
        "class Schedule:\n value = 1.0\n def __call__(self): return self.value\nschedule = Schedule()",
        "schedule()",
        "schedule.value = 3.0",
    ),
    "behind a callback": (
        "class Net:\n def __init__(self, hook): self.hook = hook\ngains = [1.0]\nnet = Net(lambda: gains[0])",
        "net.hook()",
        "gains[0] = 3.0",
    ),
}
LATE_CHANGE = """
  @tf.function
  def scale(x, epoch):
      return x * {read} + tf.cast(epoch, tf.float32)

  def run(epoch):
      if epoch > 100:
          {change}
-     return scale(tf.ones([1]), epoch)
+     return scale(tf.ones([1]), tf.constant(epoch))

  result = [run(epoch) for epoch in range(12)]
  later = lambda: run(500)
"""
for how, (start, read, change) in LATE_CHANGES.items():
    program = textwrap.indent(start, "  ") + LATE_CHANGE.format(read=read, change=change)
    TRAPS[f"state that changes later, {how}"] = (
        "would be frozen|only a new trace would see|may be changed by",
        program,
    )


def behaviour(observed):
    return repr([observed.namespace["result"], observed.namespace.get("later", str)()])


@pytest.mark.parametrize("name", TRAPS)
def test_trap(tmp_path, name):
    reason, diff = TRAPS[name]
    original = patches.observe(tmp_path / "original.py", patches.before(diff))
    assert re.search(reason, patches.objection(original))

    expected = behaviour(original)
    try:
        rewritten = behaviour(patches.observe(tmp_path / "rewritten.py", patches.after(diff)))
    except (TypeError, ValueError) as error:
        rewritten = repr(error)
    assert rewritten != expected
