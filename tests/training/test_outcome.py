"""Weights or a loss that end up not finite, as a plain run sees them."""

import itertools

import pytest
from training_programs import programs

from tfdoctor.diagnose import findings_in
from tfdoctor.observe.probe_table import TRAINING
from tfdoctor.observe.session import Session
from tfdoctor.recording.settings import Settings

pytestmark = pytest.mark.tensorflow
SECONDS_PER_READING = 1e-5  # so that no pause of the machine decides which steps are looked at


@pytest.mark.parametrize("program", programs("train-nan-outcome"))
def test_program(observe, program):
    readings = itertools.count()
    observed = observe(program.source, probes=TRAINING, clock=lambda: next(readings) * SECONDS_PER_READING)
    if program.outcome == "healthy":
        assert observed.report.findings == ()
    else:
        finding = observed.only("train-nan")
        assert (finding.severity, finding.subject) == ("error", program.outcome)
        program.check(finding)


def test_a_fit_that_is_cut_short_is_judged_as_far_as_it_got():
    import keras
    import numpy as np

    session = Session(Settings(), TRAINING)
    snapshots = []

    def cut_short(batch, logs):
        if batch == 2:
            session.finish()
            snapshots.append(session.snapshot())

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", lambda y, predicted: (y - predicted) ** 2 + np.inf)
    callback = keras.callbacks.LambdaCallback(on_batch_begin=cut_short)
    session.start()
    try:
        model.fit(np.ones((4, 1)), np.ones((4, 1)), batch_size=1, verbose=0, callbacks=[callback])
    finally:
        session.stop()
    assert [(finding.rule, finding.subject) for finding in findings_in(snapshots[0])] == [("train-nan", "loss")]
