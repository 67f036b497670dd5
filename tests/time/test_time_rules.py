"""The three rules about time, on small recordings."""

from dataclasses import replace

import pytest
from records import line
from time_records import FUNCTION, LOOP, at, eager, report, scopes, steps, timed

from tfdoctor import policy
from tfdoctor.diagnose.time.shares import shares_of
from tfdoctor.diagnose.time.stalls import stalls_of
from tfdoctor.policy.config import Config
from tfdoctor.recording.evidence import UserFiles
from tfdoctor.recording.profile import Profile, StageTime
from tfdoctor.recording.time import (
    CallbackHook,
    EagerSwitch,
    Fit,
    Loader,
    Obstacle,
    Pipeline,
    SampledTime,
    Scope,
    Stage,
)

IN_STEP = at(12, scopes=(LOOP, FUNCTION))
FIT = line(50, "model.fit(x, y)")
IN_FIT = at(50, phase=FIT, driver=FIT, api="fit")


def found(*records, **options):
    result = report(*records, **options)
    assert not result.not_observed
    return [(finding.rule, finding.severity, finding.line, finding.subject) for finding in result.findings]


def test_an_eager_step_is_named_with_what_would_break():
    obstacle = Obstacle("value", ".numpy()", line(14))
    (finding,) = report(*eager(IN_STEP, 10.0), *scopes(tape=line(11), obstacles=(obstacle,))).findings
    assert (finding.rule, finding.line, finding.subject) == ("eager-hot", FUNCTION.line, "step")
    assert [related.line for related in finding.related] == [11, 14]
    assert "Keep .numpy() outside" in finding.fix
    assert 7.0 < finding.cost.saving_seconds < 9.0


@pytest.mark.parametrize(
    "operations",
    [{"executing": 0.003}, {"per_pass": 3}, {"own": 0.04}, {"executing": 300e-6, "dispatching": 30e-6}],
    ids=["large", "few", "own python", "little overhead"],
)
def test_eager_code_that_would_gain_nothing_is_left_alone(operations):
    assert found(*eager(IN_STEP, 10.0, **operations), *scopes()) == []


def test_a_pause_among_the_timed_operations_takes_away_the_saving_and_not_the_finding():
    sampled, operations = eager(IN_STEP, 10.0)
    (finding,) = report(sampled, replace(operations, elapsed=5.0), *scopes()).findings
    assert finding.cost.saving_seconds == 0 and "save at least" not in finding.cost.text


def test_eager_code_that_runs_once_or_briefly_is_left_alone():
    assert found(*eager(at(12, phase=None, scopes=(FUNCTION,)), 10.0), *scopes()) == []
    assert found(*eager(IN_STEP, 1.5), *steps(8.5), *scopes()) == []


def test_fix_keeps_a_loss_that_is_just_too_small_for_run():
    records = (*eager(at(12, scopes=(LOOP, FUNCTION)), 0.5), *scopes())
    assert not report(*records, seconds=1.0).findings
    (finding,) = report(*records, UserFiles(("train.py",)), seconds=1.0).findings
    assert (finding.rule, finding.severity) == ("eager-hot", "note")


def test_fix_tries_large_operations_that_run_leaves_alone():
    records = (*eager(at(12, scopes=(LOOP, FUNCTION)), 8.0, executing=500e-6), *scopes())
    assert not report(*records).findings
    (finding,) = report(*records, UserFiles(("train.py",))).findings
    assert finding.severity == "note" and "small" not in finding.message


def test_a_loop_with_operations_of_its_own_is_compiled_whole():
    in_loop = eager(at(31, scopes=(LOOP,)), 5.0)
    assert found(*in_loop, *eager(IN_STEP, 5.0), *scopes()) == [("eager-hot", "warning", LOOP.line, "loop")]


@pytest.mark.parametrize(("per_pass", "blamed"), [(3, FUNCTION.line), (40, 13)], ids=["layers", "batches"])
def test_a_function_gives_way_to_its_loop_only_if_a_pass_is_worth_a_call(per_pass, blamed):
    inner = line(13, "for item in items:")
    within = eager(at(14, scopes=(LOOP, FUNCTION, inner)), 9.0, per_pass=per_pass)
    (finding,) = report(*within, *eager(IN_STEP, 1.0), *scopes(), Scope(inner, 14)).findings
    assert finding.line == blamed


@pytest.mark.parametrize("name", ["run_eagerly", "run_functions_eagerly"])
def test_a_switch_is_blamed_in_place_of_the_code(name):
    records = eager(replace(IN_FIT, is_uncompiled=True), 10.0)
    assert found(*records, EagerSwitch(name, line(5))) == [("eager-hot", "warning", 5, name)]


WAITS = Loader("function", "fetch", line(3), calls=500, seconds=9.0, cpu_seconds=0.1)
COMPUTES = replace(WAITS, cpu_seconds=8.0)
BATCH = Stage("batch", size=64)


def mapped(function="load", **fields):
    return Stage("map", line(20), function, **{"operations": 5, **fields})


def stalled(*stages, passes=1, elements=100, seconds=7.0, first=0.0):
    chain = [replace(stage, inputs=(index - 1,) if index else ()) for index, stage in enumerate(stages)]
    pipeline = Pipeline(tuple(chain), at(30), passes, elements, seconds, first)
    return pipeline, SampledTime("next", at(30), seconds), *steps(10.0 - seconds)


@pytest.mark.parametrize(
    ("records", "cure"),
    [
        (stalled(mapped(loader=WAITS), BATCH), "threads"),
        (stalled(mapped(loader=COMPUTES), BATCH), "vectorise"),
        (stalled(mapped(loader=COMPUTES), BATCH, passes=5), "cache"),
        (stalled(Stage("cache"), mapped(loader=WAITS), Stage("repeat")), "move-cache"),
        (stalled(mapped(loader=COMPUTES), Stage("cache"), passes=5), "vectorise"),
        (stalled(Stage("fit", loader=replace(WAITS, source="sequence"))), "workers"),
        (stalled(Stage("from_generator", loader=replace(WAITS, source="generator"))), "split"),
        (stalled(mapped(), BATCH, elements=1000), "batch-first"),
        (stalled(mapped(decodes=True), BATCH, elements=1000), "parallel"),
        (stalled(mapped(decodes=True), BATCH, passes=5), "cache"),
        (stalled(mapped(is_stateful=True), BATCH, passes=5, elements=1000), "parallel"),
        (stalled(mapped(is_stateful=True, is_parallel=True), BATCH, passes=5), None),
        (stalled(Stage("repeat"), mapped(decodes=True, is_parallel=True), BATCH, passes=5), None),
        (stalled(Stage("from_tensor_slices"), BATCH), None),
    ],
)
def test_the_cure_fits_the_stage(records, cure):
    recording = timed(*records)
    assert [stall.cure for stall in stalls_of(recording, shares_of(recording))] == ([cure] if cure else [])
    assert [rule for rule, *_ in found(*records)] == (["input-stall"] if cure else [])


def test_waiting_that_is_small_or_only_for_the_first_element_is_left_alone():
    assert found(*stalled(mapped(loader=WAITS), seconds=1.5)) == []
    assert found(*stalled(mapped(loader=WAITS), first=6.9)) == []


def test_untimed_stages_are_listed_as_candidates():
    (finding,) = report(*stalled(mapped("scale"), mapped("decode", decodes=True), BATCH)).findings
    assert finding.subject == "decode"
    assert "map(scale)" in finding.cause and "tfdoctor profile" in finding.cause


def test_a_profile_overrules_the_guess():
    profile = Profile(1, 0.5, (StageTime("map", "decode", line(20), 0.1), StageTime("map", "scale", line(20), 0.4)))
    (finding,) = report(*stalled(mapped("decode", decodes=True), mapped("scale"), BATCH), profile).findings
    assert finding.subject == "scale" and "tfdoctor profile" not in finding.cause


def test_a_cache_is_kept_before_the_shuffle():
    (finding,) = report(*stalled(Stage("shuffle"), mapped(loader=COMPUTES), passes=3)).findings
    assert "move shuffle() behind" in finding.fix


def test_a_plain_generator_is_a_stall_unless_it_calls_the_model():
    inside = at(4, generator=replace(line(3), function="batches"))
    loading = SampledTime("generator", inside, 5.0)
    assert found(loading, *steps(5.0)) == [("input-stall", "warning", 3, "batches")]
    assert found(loading, *steps(4.0), *steps(1.0, place=inside)) == []
    assert found(replace(loading, seconds=10.0)) == []


def tiny_fit(fastest=0.0008, **fit):
    settings = Fit(FIT, 1, line(49), **{"steps_per_epoch": 1000, **fit})
    return settings, SampledTime("keras", IN_FIT, 4.0), *steps(6.0, 5000, IN_FIT, fastest=fastest)


@pytest.mark.parametrize(("epoch", "advice"), [(1000, "=50 "), (469, "=67 "), (211, "=211 "), (0, "about 50")])
def test_tiny_steps_get_a_stride_that_divides_the_epoch(epoch, advice):
    (finding,) = report(*tiny_fit(steps_per_epoch=epoch)).findings
    assert (finding.rule, finding.severity, finding.line) == ("host-overhead", "warning", 50)
    assert advice in finding.fix


def test_steps_that_are_large_or_already_joined_are_left_alone():
    assert found(*tiny_fit(fastest=0.01)) == found(*tiny_fit(steps_per_execution=50)) == []


def test_what_each_epoch_costs_is_not_put_down_to_its_steps():
    assert found(*tiny_fit(steps_per_epoch=8)) == []


def test_tiny_steps_are_a_note_if_a_callback_would_notice():
    assert found(*tiny_fit(batch_callbacks=("Schedule",))) == [("host-overhead", "note", 50, "fit")]


@pytest.mark.parametrize(
    ("hook", "seconds", "severities"),
    [("on_train_batch_end", 7.0, ["warning"]), ("on_epoch_end", 7.0, ["note"]), ("on_train_batch_end", 4.0, [])],
)
def test_a_callback_is_blamed_if_it_costs_more_than_the_steps(hook, seconds, severities):
    inside = replace(IN_FIT, location=line(8), callback=CallbackHook("Board", hook, line(7)))
    records = Fit(FIT, 1), SampledTime("keras", inside, seconds), *steps(10.0 - seconds, 100, IN_FIT)
    assert found(*records) == [("host-overhead", severity, 7, "Board") for severity in severities]


@pytest.mark.parametrize(
    ("config", "fails"),
    [
        (Config(), False),
        (Config(extend_select=("input-stall",)), False),
        (Config(extend_select=("eager-hot",)), True),
        (Config(select=("eager-hot",)), True),
        (Config(select=("leak",), extend_select=("eager-hot",)), True),
    ],
)
def test_they_fail_a_gate_always_and_a_test_only_when_named(config, fails):
    result = policy.apply(report(*eager(IN_STEP, 10.0), *scopes()), config)
    assert [finding.rule for finding in result.findings] == ["eager-hot"]
    assert result.fails("warning")
    assert policy.for_tests(result, config).fails("warning") == fails
