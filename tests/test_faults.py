"""A probe that fails turns itself off, the report says so, and the program goes on."""

import re

import pytest

from tfdoctor.observe.core.probe import Probe
from tfdoctor.observe.probe_table import PROBES

pytestmark = pytest.mark.tensorflow

PROGRAM = """
    @tf.function
    def scale(x, step):
        return x * step
    total = sum(float(scale(tf.ones([]), step)) for step in range(12)) + len(list(tf.data.Dataset.range(3)))
"""


def explode(*_args, **_kwargs):
    raise RuntimeError("injected\nfault")


@pytest.mark.parametrize("method", ["install", "on_trace", "on_call", "on_iteration", "finish", "records"])
def test_a_failing_probe_costs_only_its_own_findings(observe, method):
    faulty = type("Faulty", (Probe,), {"OBSERVES": "the weather", method: explode})
    observed = observe(PROGRAM, probes=(faulty, *PROBES), allow_gaps=True)
    assert observed.namespace["total"] == 69
    (gap,) = observed.report.not_observed
    place = r"tfdoctor/observe/[\w/]+\.py:\d+"
    assert re.fullmatch(f"the weather: the probe turned itself off after RuntimeError at {place}", gap)
    assert [finding.rule for finding in observed.report.findings] == ["retrace-python-value"]


@pytest.mark.parametrize("debug", ["", "0", "1"])
def test_the_debug_switch_keeps_a_probes_traceback(observe, monkeypatch, tmp_path, debug):
    monkeypatch.setenv("TFDOCTOR_DEBUG", debug)
    faulty = type("Faulty", (Probe,), {"OBSERVES": "the weather", "install": explode})
    observe("pass", probes=[faulty], folder=str(tmp_path), allow_gaps=True)
    kept = tmp_path / "tracebacks.txt"
    assert kept.exists() == (debug == "1")
    if debug == "1":
        assert re.search("failed on the weather.*in explode.*injected", kept.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "target",
    [
        "tfdoctor.observe.core.stack.Stacks.site",
        "tfdoctor.observe.core.stack.Stacks.user_frames",
        "tfdoctor.observe.core.stack.Stacks.add_rewritten",
        "tfdoctor.observe.internals.functions.Functions.instance",
        "tfdoctor.observe.internals.datasets.concrete_functions",
    ],
)
def test_a_fault_in_the_hooks_themselves(observe, monkeypatch, target):
    monkeypatch.setattr(target, explode)
    observed = observe(PROGRAM, allow_gaps=True)
    assert observed.namespace["total"] == 69
    assert any(gap.startswith("tf.function traces and calls") for gap in observed.report.not_observed)


def test_unknown_internals(observe, monkeypatch):
    from tensorflow.python.eager.polymorphic_function import tracing_compilation

    original = tracing_compilation._create_concrete_function
    monkeypatch.setattr(tracing_compilation, "_create_concrete_function", lambda *changed: original(*changed))
    observed = observe(PROGRAM, allow_gaps=True)
    assert observed.namespace["total"] == 69
    assert "which tfdoctor does not know" in observed.report.not_observed[0]


def test_stopping_restores_every_hook(observe):
    import keras
    import tensorflow as tf
    from tensorflow.python.eager.polymorphic_function import concrete_function, tracing_compilation
    from tensorflow.python.framework import func_graph

    owners = [type(tf.function(abs)), concrete_function.ConcreteFunction, tracing_compilation, func_graph.FuncGraph]
    before = [dict(vars(owner)) for owner in owners], keras.Model.compile
    observe(PROGRAM)
    assert ([dict(vars(owner)) for owner in owners], keras.Model.compile) == before
