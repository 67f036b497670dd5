"""A made-up secret flows through many rules and the command line, and no piece of it may come out anywhere."""

import os
from types import SimpleNamespace

import pytest
from support import PRELUDE

import tfdoctor
from tfdoctor.fix.proof.program_run import ProgramRun
from tfdoctor.launch.captured import OUTPUT
from tfdoctor.observe.roles import current_role

SECRET = "zqXwv7Kjq9ZxQv"
PIECES = [SECRET[start : start + 5].encode() for start in range(len(SECRET) - 4)]
START = PRELUDE + "import os\nsecret = os.environ['CANARY']\n"
FORMS = ["--html", "page.html", "--json", "report.json", "--output-format", "sarif", "--report-file", "out.sarif"]

MANY_FAULTS = """
by_text = tf.function(lambda url: tf.strings.to_hash_bucket_fast(url, 8))
by_bytes = tf.function(lambda blob: tf.strings.length(blob))
by_field = tf.function(lambda login: tf.ones(2))
by_keys = tf.function(lambda table: tf.add_n(list(table.values())))
by_entry = tf.function(lambda batch: tf.add_n([tf.reduce_sum(rows) for rows in batch.values()]))
for step in range(10, 40):
    by_text(f"postgres://app:{secret}@db/t{step}")
    by_bytes(f"{secret}{step}".encode())
    by_keys({f"{secret}'\\"]{step}": tf.ones(2)})
    by_entry({secret: tf.ones(step), secret * 9: tf.ones(step)})


class Login:
    def __init__(self, step):
        self.tokens = [secret * 9, np.str_(f"{secret}{step}")]


for step in range(10, 40):
    by_field(Login(step))

token = secret + "a"
sign = tf.function(lambda x: tf.strings.join([x, token]))
for _ in range(3):
    sign(tf.constant(secret))
    token = secret + "b"

compiled = tf.function(lambda batch: tf.add_n([tf.reduce_sum(x) for x in batch.values()]), jit_compile=True,
                       input_signature=[{secret: tf.TensorSpec([None])}])
for size in range(1, 20):
    compiled({secret: tf.ones(size)})


@tf.function
def crash(x):
    if x > 0:
        result = {secret: x}
    else:
        result = {secret + "other": x}
    return result


crash(tf.constant(1))
"""

GROWING = """
import time

sessions = {secret: []}
square = tf.function(tf.square)
end = time.monotonic() + 6
while time.monotonic() < end:
    square(tf.ones(2))
    sessions[secret].append(np.ones(10_000))
    time.sleep(0.003)
"""

BAD_INPUT = """
weight = tf.Variable(1.0)
optimizer = keras.optimizers.SGD()


@tf.function
def train(batch):
    with tf.GradientTape() as tape:
        loss = tf.add_n([tf.reduce_sum(weight * rows) for rows in batch.values()])
    optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])


for value in (1.0, 2.0, np.nan, 3.0):
    train({secret: tf.constant([value])})
"""

FIXABLE = """
@tf.function
def scale(batch):
    return {secret: tf.ones(2) * batch["rate"]}


@tf.function
def total(table):
    return tf.add_n([tf.ones(2) * rate for rate in table.values()])


for step in range(20):
    scale({"rate": step + 0.5, secret: 1})
    total({secret: step + 0.5})
    print(secret, step)
"""


def run_with_canary(project, command, source):
    """Returns the findings, once every file and every form has been searched."""
    project.write("main.py", START + source)
    done = project.tfdoctor(command, *FORMS, "main.py", "--api-token", SECRET, env={"CANARY": SECRET})
    # `run` passes on the program's own traceback, and `fix` saves what the program prints.
    shown = done.stderr.rpartition("Traceback (most recent call last)")[2].partition("\nerror[")[2]
    texts = {"the terminal": (shown if done.returncode and command == "run" else done.stdout + done.stderr).encode()}
    for form in ("full", "concise", "github") if command == "run" else ():
        texts[form] = project.tfdoctor("report", "--output-format", form).stdout.encode()
    for path in project.folder.rglob("*"):
        if path.is_file() and path.name != OUTPUT:
            texts[str(path)] = os.fsencode(path) + path.read_bytes()
    assert all(texts.values())
    assert [name for name, text in texts.items() if any(piece in text for piece in PIECES)] == []
    return project.json()["findings"]


@pytest.mark.tensorflow
def test_a_program_with_many_faults(project):
    findings = run_with_canary(project, "run", MANY_FAULTS)
    retracing = {"retrace-python-value", "retrace-object", "retrace-structure", "retrace-shape"}
    assert {finding["rule"] for finding in findings} >= {*retracing, "frozen-value", "xla-recompile", "trace-error"}
    messages = {finding["subject"]: finding["message"] for finding in findings}
    assert messages["url"].count("<str of length 36>") == 4
    assert "it was <str of length 15> when traced, and has since changed" in messages["token"]


@pytest.mark.tensorflow
def test_a_container_that_grows_under_a_secret_key(project):
    findings = run_with_canary(project, "run", GROWING)
    assert 'sessions["<str of length 14>"]' in [finding["subject"] for finding in findings]


@pytest.mark.tensorflow
def test_the_search_for_a_nan(project):
    assert "train-nan" in [finding["rule"] for finding in run_with_canary(project, "nan", BAD_INPUT)]


@pytest.mark.tensorflow
def test_fix_patches_a_key_of_the_source_and_never_spells_another(project):
    patches = {finding["subject"]: finding["patch"] for finding in run_with_canary(project, "fix", FIXABLE)}
    assert patches['batch["rate"]']["verdict"] == "verified"
    assert "may be data" in patches['table["<str of length 14>"]']["reason"]


@pytest.mark.tensorflow
def test_the_error_of_a_trace_limit():
    import tensorflow as tf

    step = tf.function(lambda table: tf.ones(1))
    step({SECRET: SECRET + "a"})
    with pytest.raises(tfdoctor.TraceLimitError) as raised, tfdoctor.limit_traces(0):
        step({SECRET: SECRET + "b"})
    cause = 'table["<str of length 14>"] is a Python str that changes: <str of length 15>, <str of length 15>'
    assert cause in str(raised.value)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("errors", "ending"),
    [
        (f'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nKeyError: {SECRET}\n', ": KeyError"),
        (f"{SECRET}Error: no traceback\n", ""),
    ],
)
def test_of_a_failing_program_fix_gives_only_the_exceptions_class(tmp_path, errors, ending):
    (tmp_path / "errors").write_text(errors)
    captured = SimpleNamespace(
        is_overdue=False, was_hindered=False, status=1, folder=tmp_path, errors=tmp_path / "errors"
    )
    assert ProgramRun(captured, None, None).failure == "ended with status 1" + ending


@pytest.mark.parametrize(("task", "role"), [("worker", "worker 1"), (SECRET, "")])
def test_only_a_known_task_names_a_process(monkeypatch, task, role):
    monkeypatch.setenv("TF_CONFIG", f'{{"task": {{"type": "{task}", "index": 1}}}}')
    assert current_role() == role
