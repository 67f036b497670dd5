"""The xla rules, on hand-built recordings."""

import dataclasses
import typing
from pathlib import Path

import pytest

from tfdoctor.diagnose import findings_in
from tfdoctor.diagnose.xla.replacements import fix_for
from tfdoctor.diagnose.xla.verdicts import verdicts
from tfdoctor.recording import files
from tfdoctor.recording.common import Gap, Location, Recording, Site
from tfdoctor.recording.redaction import redacted
from tfdoctor.recording.tracing import Function
from tfdoctor.recording.xla import (
    Blocker,
    CompileStatus,
    IgnoredCheck,
    KeyPart,
    Misplaced,
    Obstacle,
    Origin,
    Readiness,
    Recompiles,
    Variable,
)


def at(line):
    return Location("train.py", line)


STEP, SITE = Function("step", at(3)), Site((at(20),))
SHAPE = KeyPart("tokens", "shape", 19, ("[4, 5]", "[4, 9]"))


def find(*records):
    return findings_in(Recording(records=records))


def recompiles(compiles, calls, last, seconds=1.0, span=2.0, traces=1, counted=True, part=SHAPE):
    return Recompiles(STEP, SITE, calls, traces, compiles, seconds, span, last, counted, (part,))


@pytest.mark.parametrize("standing", typing.get_args(CompileStatus))
@pytest.mark.parametrize("obstacle", typing.get_args(Obstacle))
def test_every_blocker_has_a_place_a_fix_and_a_verdict(obstacle, standing):
    blocker = Blocker(STEP, SITE, standing, obstacle, Origin())
    (finding,) = find(blocker)
    assert finding.location == at(3) and finding.fix and finding.subject is not None
    assert finding.severity == "error" or standing != "failed"
    (verdict,) = verdicts([Recording(records=(blocker, Readiness(STEP, SITE, "compiled")))])
    assert verdict.outcome == "blocked"


@pytest.mark.parametrize(
    ("record", "severity"),
    [
        pytest.param(recompiles(20, 30, 30), "warning", id="nearly every call"),
        pytest.param(recompiles(7, 8, 8), "warning", id="a short run that reuses nothing"),
        pytest.param(recompiles(40, 900, 200), "warning", id="settled, but costly"),
        pytest.param(recompiles(40, 900, 880, span=500), "warning", id="cheap, but growing"),
        pytest.param(recompiles(40, 900, 200, span=500), "note", id="settled and cheap"),
        pytest.param(recompiles(40, 900, 880, span=500, counted=False), "note", id="cheap, and only estimated"),
        pytest.param(recompiles(8, 40, 36), "note", id="buckets"),
        pytest.param(recompiles(3, 4, 4), None, id="a last batch and a validation size"),
        pytest.param(recompiles(31, 31, 31, traces=30), None, id="retraces explain it"),
    ],
)
def test_recompiles_are_judged_by_cost_and_growth(record, severity):
    assert [finding.severity for finding in find(record)] == [severity] * bool(severity)


def test_estimates_are_labelled():
    (counted,), (timed,) = find(recompiles(20, 30, 30)), find(recompiles(20, 30, 30, counted=False))
    assert "20 times" in counted.title and "estimated" not in counted.title and "estimated" in counted.cost.text
    assert "an estimated 20 times" in timed.title


def test_a_value_is_blamed_where_it_is_needed():
    part = KeyPart("cursor", "variable", 19, ("1", "2"), "StridedSlice", Origin(at(7)))
    (finding,) = find(recompiles(20, 20, 20, part=part))
    assert (finding.location, finding.subject) == (at(7), "cursor")
    assert "the variable cursor" in finding.cause and "tf.gather" in finding.fix


def test_each_cure_for_misplaced_variables_is_one_finding():
    buffer = Site((at(9),), "TFUniformReplayBuffer.__init__")
    variables = (
        Variable("buffer/a", "float32", "CPU:0", "device", buffer),
        Variable("buffer/b", "int32", "CPU:0", "device", buffer),
        Variable("steps", "int32", "CPU:0", "dtype", Site((at(1),))),
    )
    stock, counter = find(Misplaced(STEP, SITE, "predicted", "GPU:0", variables))
    assert (stock.location, stock.subject) == (at(9), "buffer/{a and b}")
    assert "tfdoctor.cures.tf_agents.ReplayBuffer" in stock.fix
    assert counter.location == at(1) and "int64" in counter.fix
    assert all(finding.title.startswith("predicted") for finding in (stock, counter))


def test_faults_inside_tf_agents_name_their_cure():
    metric = Origin(at(5), "AverageReturnMetric", package="tf_agents")
    head, own = (Variable("head", "int32", "CPU:0", "dtype", Site((at(1),)), name) for name in ("tf_agents", ""))
    inside = [
        Blocker(STEP, SITE, "failed", "op", Origin(at(5), "TFPyEnvironment", package="tf_agents"), ("PyFunc",)),
        Misplaced(Function("collect", at(9)), SITE, "predicted", "GPU:0", (head,)),
        recompiles(20, 20, 20, part=KeyPart("ticks", "variable", 19, (), "StridedSlice", metric)),
        *(IgnoredCheck(STEP, SITE, "ran", check, metric, own=False) for check in ("numerics", "seed")),
    ]
    assert ["tfdoctor.cures.tf_agents" in finding.fix for finding in find(*inside)] == [True] * 5
    assert "tf.int64" in find(Misplaced(STEP, SITE, "predicted", "GPU:0", (own,)))[0].fix


def test_the_decisive_blocker_is_first_and_each_cause_is_one_finding():
    def blocker(line, library, op):
        return Blocker(STEP, SITE, "uncompiled", "op", Origin(at(line), library, package="tf_agents"), (op,))

    head = Variable("head", "int32", "CPU:0", "dtype", Site((at(1),)), "tf_agents")
    records = (
        *(blocker(line, "TFUniformReplayBuffer", "MutexLock") for line in (4, 8)),
        *(blocker(line, "TFPyEnvironment", "PyFunc") for line in (7, 8)),
        Misplaced(STEP, SITE, "predicted", "GPU:0", (head,)),
        Readiness(STEP, SITE, "blocked"),
    )
    found = [(finding.subject, [each.line for each in finding.locations]) for finding in find(*records)]
    assert found == [("PyFunc", [7, 8]), ("MutexLock", [4, 8])]
    assert verdicts([Recording(records=records)])[0].remarks[0] == "PyFunc"


def test_a_line_gets_a_fix_for_each_operation_and_none_for_their_helpers():
    fix = fix_for(["Lu", "StringFormat", "PrintV2"])
    assert "tf.linalg.solve" in fix and "print it after" in fix and "no strings" not in fix


@pytest.mark.parametrize("ops", [["ResizeBicubic", "ResizeBicubicGrad"], ["CropAndResize", "CropAndResizeGradImage"]])
def test_what_a_gradient_passes_through_is_not_sent_to_the_input_pipeline(ops):
    assert "Dataset.map" in fix_for(ops[:1]) and "Dataset.map" not in fix_for(ops)


def test_a_few_settled_buckets_need_no_fix():
    (settled,), (growing,) = find(recompiles(6, 900, 6)), find(recompiles(6, 8, 8))
    assert settled.fix.startswith("nothing") and growing.fix.startswith("pad")


def test_a_method_that_a_library_decorated_gets_only_a_verdict_until_it_fails():
    mean = Blocker(Function("TFDeque.mean", method=True), SITE, "uncompiled", "op", Origin(at(7)), ("Lu",))
    assert not find(mean) and find(dataclasses.replace(mean, standing="failed"))
    (verdict,) = verdicts([Recording(records=(mean, Readiness(mean.function, SITE, "blocked")))])
    assert verdict.remarks == ("Lu",)


def test_one_cause_is_one_finding_however_many_functions_it_blocks():
    functions, counter = [STEP, Function("evaluate", at(12))], Variable("n", "int32", "CPU:0", "dtype", Site((at(1),)))
    blockers = [Blocker(function, SITE, "uncompiled", "op", Origin(at(7)), ("Lu",)) for function in functions]
    misplaced = [Misplaced(function, SITE, "predicted", "GPU:0", (counter,)) for function in functions]
    findings = find(*blockers, *misplaced)
    assert [finding.location for finding in findings] == [at(7), at(1)]
    assert all("step and evaluate" in finding.title for finding in findings)


@pytest.mark.parametrize(("dtype", "casts"), [("bfloat16", True), ("complex64", False), ("float64", False)])
def test_a_cast_is_advised_only_where_it_loses_nothing(dtype, casts):
    (finding,) = find(Blocker(STEP, SITE, "failed", "dtype", Origin(), ("Svd",), dtype))
    assert ("cast" in finding.fix) == casts


def test_no_values_hides_samples_no_report_has_xlas_words_and_the_findings_stay():
    other = Function("other", at(9))
    records = (
        recompiles(20, 20, 20, part=KeyPart("k", "value", 19, ("7101", "7102"), "TopKV2", Origin(at(7)))),
        recompiles(20, 20, 20),
        Blocker(STEP, SITE, "failed", "refused", Origin(at(5)), ("Slice",), quote="index 7103 is not supported"),
        Readiness(STEP, SITE, "ready", ("fine",)),
        Readiness(other, SITE, "undecided", ("a trial compile failed",), "index 7104 is out of bounds"),
    )
    plain = Recording(records=records)
    shown, hidden = (str([findings_in(each), verdicts([each])]) for each in (plain, redacted(plain, no_values=True)))
    assert all(str(value) in shown and str(value) not in hidden for value in (7101, 7102))
    assert "7103" not in shown and "7104" not in shown
    assert "[4, 9]" in hidden and len(findings_in(redacted(plain, no_values=True))) == 3


def test_only_a_check_that_the_user_wrote_and_lost_is_a_warning():
    own = IgnoredCheck(STEP, SITE, "ran", "assert", Origin(at(5)), own=True)
    others = [{"standing": "uncompiled"}, {"own": False}, {"own": False, "check": "seed"}]
    findings = find(own, *(dataclasses.replace(own, **change) for change in others))
    assert [finding.severity for finding in findings] == ["warning", "note", "note", "note"]


def test_a_function_is_as_ready_as_its_least_ready_trace():
    outcomes = [Readiness(STEP, SITE, "ready", ("fine",)), Readiness(STEP, SITE, "undecided", ("it crashed",))]
    (verdict,) = verdicts([Recording(records=(outcome,)) for outcome in outcomes])
    assert (verdict.outcome, verdict.remarks) == ("undecided", ("it crashed",))


def test_the_stored_sample_still_opens():
    recording = files.read(Path(__file__).with_name("sample" + files.SUFFIX))
    assert not recording.of(Gap)
    assert {type(record) for record in recording.records} == {Blocker, IgnoredCheck, Misplaced, Readiness, Recompiles}
    assert len({finding.rule for finding in findings_in(recording)}) == 4
