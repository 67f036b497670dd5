"""`tfdoctor nan`: the search in this process, and the command once from end to end."""

import functools

import pytest
from support import rule_example
from training_programs import programs

from tfdoctor.observe.commands.nan.search import NanProbe
from tfdoctor.observe.internals.training import weights
from tfdoctor.observe.probe_table import TRAINING
from tfdoctor.recording.nan import NanOrigin
from tfdoctor.recording.training import NonFiniteWeights

pytestmark = pytest.mark.tensorflow
PROBES = [functools.partial(NanProbe, stop=lambda: None)]


@pytest.mark.parametrize("program", programs("train-nan"))
def test_program(observe, program):
    observed = observe(program.source, probes=PROBES)
    if program.outcome == "healthy":
        assert observed.report.findings == ()
        assert "No NaN or infinity reached" in observed.report.remarks[0]
    else:
        program.check(observed.only("train-nan"))
        assert [origin.cause for origin in observed.recording.of(NanOrigin)] == [program.outcome]


def test_the_fixed_example_is_finite(observe):
    assert observe(rule_example("train-nan", "Fixed"), probes=PROBES).report.findings == ()


def test_xla_is_turned_off_and_the_report_says_so(observe):
    source = rule_example("train-nan", "Broken").replace("@tf.function", "@tf.function(jit_compile=True)")
    report = observe(source, probes=PROBES).report
    assert [finding.subject for finding in report.findings] == ["sqrt"]
    assert report.remarks[-1].startswith("XLA was turned off for step,")


@pytest.mark.parametrize("rows", ["tf.gather(table, [1, 299_999])", "table[299_999]"])
def test_a_large_variable_is_judged_without_being_fetched(observe, monkeypatch, rows):
    monkeypatch.setattr(weights, "contents", None)
    source = f"""
        table = tf.Variable(tf.zeros([300_000, 2]), name="table")
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.math.log({rows}))
        keras.optimizers.SGD().apply_gradients([(tape.gradient(loss, table), table)])
    """
    (record,) = observe(source, probes=TRAINING).recording.of(NonFiniteWeights)
    assert (record.variables, record.count) == (("table",), 1)


def test_the_command_stops_the_program_and_tells_why_whatever_is_configured(project):
    project.write("pyproject.toml", '[tool.tfdoctor]\nselect = ["leak"]\nignore = ["train"]\nfail-on = "never"')
    project.write("train.py", 'print("begun")\n' + rule_example("train-nan", "Broken"))
    result = project.tfdoctor("nan", "--json", "report.json", "train.py")
    assert (result.returncode, result.stdout) == (1, "begun\n")
    assert [(each["rule"], each["line"]) for each in project.json()["findings"]] == [("train-nan", 9)]
    assert "tfdoctor stopped the program there" in result.stderr


def test_the_command_gives_no_clean_bill_without_a_step(project):
    project.write("train.py", "print('no training here')")
    assert project.tfdoctor("nan", "train.py").returncode == 2
