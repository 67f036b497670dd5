"""The rules on a recorded training step, and its stored form. No TensorFlow."""

import json
from pathlib import Path

import pytest
from records import recording, verdicts
from step_records import StepBuilder

from tfdoctor.diagnose import findings_in
from tfdoctor.recording import files
from tfdoctor.recording.common import Gap
from tfdoctor.recording.steps import Numbering, StoredStep

SAMPLE = Path(__file__).parent.parent / "samples" / "format-1-training-steps.tfd.jsonl"


def scores(step, width):
    return step.op("MatMul", step.batch(8, 3), step.weight(3, width), shape=(8, width))


def squared_error(step, predictions, labels):
    shape = (8, 8) if len(labels.shape) == 1 else (8, 1)
    return step.op("Mean", step.op("Square", step.op("Sub", predictions, labels, shape=shape)), shape=())


@pytest.mark.parametrize(("labels", "expected"), [((8,), [("train-broadcast", "warning")]), ((8, 1), [])])
def test_a_column_against_a_vector(labels, expected):
    step = StepBuilder()
    assert verdicts(step.stored(squared_error(step, scores(step, 1), step.batch(*labels)))) == expected


@pytest.mark.parametrize(("label_digests", "expected"), [((7, 7), []), ((7, 8), [("train-broadcast", "warning")])])
def test_an_eager_vector_that_stays_the_same_is_a_constant(label_digests, expected):
    contents, stored = Numbering([0]), []
    for batch_digest, label_digest in zip((1, 2), label_digests, strict=True):
        step = StepBuilder(is_eager=True)
        predictions = step.op("MatMul", step.batch(8, 3, digest=batch_digest), step.weight(3, 1), shape=(8, 1))
        loss = squared_error(step, predictions, step.batch(8, digest=label_digest))
        stored.append(step.stored(loss, contents=contents))
    assert verdicts(*stored) == expected


@pytest.mark.parametrize(("activation", "expected"), [("Softmax", [("train-logits", "error")]), ("Tanh", [])])
def test_a_loss_that_takes_logits(activation, expected):
    step = StepBuilder()
    outputs = step.op(activation, scores(step, 4))
    loss = step.op("SoftmaxCrossEntropyWithLogits", outputs, step.batch(8, 4), shape=(8,))
    assert verdicts(step.stored(loss)) == expected


@pytest.mark.parametrize("had_gradients", [False, True])
def test_a_gradient_of_none_counts_unless_another_loss_gives_one(had_gradients):
    step = StepBuilder()
    rounded = step.op("Round", scores(step, 1))
    stored = step.stored(step.op("Mean", rounded, shape=()), has_gradients=False, had_gradients=had_gradients)
    found = [(finding.rule, finding.location) for finding in findings_in(recording(stored))]
    assert found == ([] if had_gradients else [("train-no-gradient", rounded.origin().location)])


def test_no_checksum_is_stored():
    step = StepBuilder(is_eager=True)
    stored = step.stored(squared_error(step, scores(step, 1), step.batch(8, 1, digest=123456789)))
    assert b"123456789" not in files.encode_records([stored])


def test_the_stored_sample_gives_its_findings():
    rules = sorted(finding.rule for finding in findings_in(files.read(SAMPLE)))
    assert rules == ["train-broadcast", "train-logits", "train-no-gradient"]


@pytest.mark.parametrize(
    "damage", [{"targets": [10**6]}, {"targets": []}, {"value_inputs": []}, {"origins": []}, {"pauses": [[1]]}]
)
def test_a_damaged_step_is_skipped_with_a_note(tmp_path, damage):
    step = StepBuilder()
    header, process, line, end = files.encode(recording(step.stored(scores(step, 1)))).decode().splitlines()
    path = tmp_path / f"damaged{files.SUFFIX}"
    path.write_text("\n".join([header, process, json.dumps(json.loads(line) | damage), end]))
    opened = files.read(path)
    assert not opened.of(StoredStep) and opened.of(Gap)[0].what == "a damaged record"
