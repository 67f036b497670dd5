"""train-nan on records that are built by hand, and the statuses that it leads to."""

import dataclasses

import pytest
from click.testing import CliRunner
from records import line, recording

from tfdoctor.cli import main
from tfdoctor.diagnose import diagnose, findings_in
from tfdoctor.recording import files
from tfdoctor.recording.nan import NanOrigin, NanSearch
from tfdoctor.recording.runs import Job, Manifest
from tfdoctor.recording.training import NonFiniteLoss, NonFiniteWeights

WEIGHTS = NonFiniteWeights(("dense/kernel",), 2, line(8))
LOSS = NonFiniteLoss(line(9), readings=100, bad_readings=20)


def found(*records):
    return [(finding.subject, finding.line) for finding in findings_in(recording(*records))]


def test_one_cause_gives_one_finding():
    assert found(WEIGHTS, LOSS) == [("weights", 8)]
    assert found(LOSS, LOSS) == [("loss", 9)]
    assert found(WEIGHTS, LOSS, NanOrigin("operation", line(3), 4, "loss", True, "Log")) == [("log", 3)]


@pytest.mark.parametrize(
    ("changes", "is_found"),
    [
        ({"bad_readings": 2}, False),
        ({"bad_readings": 2, "readings": 2}, True),
        ({"bad_readings": 1, "is_stock_step": True}, True),
        ({"longest_recovered": 9}, True),
        ({"longest_recovered": 10}, False),
        ({"averaged_readings": 20}, True),
        ({"averaged_readings": 21}, False),
        ({"is_stock_step": True, "was_restored": True}, False),
    ],
)
def test_a_loss_must_have_stayed_bad(changes, is_found):
    assert bool(found(dataclasses.replace(LOSS, **changes))) == is_found


@pytest.mark.parametrize("form", ["full", "concise", "github", "sarif"])
@pytest.mark.parametrize("record", [WEIGHTS, LOSS, NonFiniteWeights(("dense/kernel",), 2)])
def test_every_form_has_the_error_and_the_gate_fails(tmp_path, monkeypatch, form, record):
    monkeypatch.chdir(tmp_path)
    (tmp_path / f"a{files.SUFFIX}").write_bytes(files.encode(recording(record)))
    result = CliRunner().invoke(main, ["report", "--fail-on", "error", "--output-format", form, "--json", "out", "."])
    assert result.exit_code == 1
    assert "not finite" in result.output
    assert "not finite" in (tmp_path / "out").read_text()


@pytest.mark.parametrize(("status", "finished"), [(0, True), (1, True), (-9, False), (0, False)])
def test_only_a_program_that_ended_well_is_called_finite(status, finished):
    manifest = Manifest(status=status)
    remarks = diagnose(Job((recording(NanSearch(5), finished=finished),), manifests=(manifest,))).remarks
    assert any("No NaN or infinity" in remark for remark in remarks) == (status == 0 and finished)
