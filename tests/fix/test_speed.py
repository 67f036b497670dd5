"""How the steady loop is told from start-up. No TensorFlow, and no clock."""

import itertools

import pytest

from tfdoctor.observe.commands.fix.pace import Pace


def loop_seconds(intervals, traced=()):
    pace = Pace()
    for number, now in enumerate(itertools.accumulate(intervals)):
        pace.add_step("step", now, has_traced=number in traced)
    return pace.loop_seconds


def test_start_up_and_the_first_traces_are_left_out():
    assert loop_seconds([9.0, 2.0, *[0.1] * 8], traced=(0, 1)) == pytest.approx(1.0)


def test_traces_that_go_on_are_part_of_the_loop():
    assert loop_seconds([9.0, *[1.0] * 9], traced=range(10)) == pytest.approx(10.0)


def test_a_few_calls_are_no_loop():
    assert loop_seconds([9.0, 0.1, 0.1]) == 0


def test_a_call_that_runs_a_whole_loop_counts_for_what_it_took():
    pace = Pace()
    pace.add_whole_loop("simulate", 2.0)
    pace.add_step("simulate", now=9.0, has_traced=True)
    assert pace.loop_seconds == 2.0
