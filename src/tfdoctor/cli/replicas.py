"""`tfdoctor replicas`."""

from __future__ import annotations

import dataclasses
import sys
from pathlib import Path

import click

from ..diagnose import diagnose
from ..diagnose.replicas import comparison
from ..errors import TfdoctorError
from ..launch.captured import CapturedRun, interrupted_job, run_captured
from ..launch.family import Interrupted
from ..recording import files, runs
from ..recording.settings import Settings
from ..render.text import short_path
from ..wording import count
from .observing import Target, TargetCommand, target_options, tell, tell_of_trial
from .reporting import UNSEEN_STATUS, Reporting, no_values_option, reporting_options, user_packages_option

DEFAULT_STEPS = 8  # enough to see an update that accumulates over four or eight batches


@click.command(cls=TargetCommand, short_help="Compare gradients on N replicas and on one, in two short runs.")
@click.option(
    "--replicas",
    "replica_count",
    type=click.IntRange(min=2),
    metavar="N",
    help="How many replicas to compare with one. The default is the program's own number here, or else 2.",
)
@click.option(
    "--steps", type=click.IntRange(min=1), default=DEFAULT_STEPS, show_default=True, metavar="N", help="Steps to run."
)
@target_options
@reporting_options
@user_packages_option
@no_values_option
def replicas(target: Target, replica_count: int | None, steps: int, reporting: Reporting) -> None:
    """Does the job compute the same gradients on N replicas as on one?

    This runs the program more than once: its first steps on N replicas, and again on one. Neither run can change
    your files, but whatever the program sends, it sends twice. Where the machine lacks the devices, logical CPUs stand
    in for them.

    The exit status is 0 if the gradients agree, 1 if there are findings, and 2 if they could not be compared.
    """
    reporting = reporting.for_own_rules()
    folder = runs.create(target.output)
    size = replica_count or "several"
    tell(f"running the program more than once: {count(steps, 'step')} on {size} replicas, then on one.")
    trials = target.trials(folder)
    settings = reporting.settings(target.settings(Settings(sampled_steps=steps, replicas=replica_count or 0)))
    try:
        first = run_captured(target.command, folder / "several", settings, trials)
        several = first.job()
        if obstacle := comparison.obstacle(several):
            tell_of_trial(trials, has_failed=bool(first.status))
            raise TfdoctorError(_failure(first) or obstacle)
        first.outcome.discard()
        second = run_captured(target.command, folder / "one", dataclasses.replace(settings, replicas=1), trials)
        one = second.job()
    except Interrupted:
        tell("interrupted before the gradients could be compared. This is what the run on several replicas showed.")
        reporting.deliver(diagnose(interrupted_job(folder / "several")), sys.stdout)
        raise
    finally:
        if reporting.no_values:
            _forget(folder)
    report, conclusive = comparison.compare(several, one, _failure(second))
    reporting.deliver(report, sys.stdout)
    tell_of_trial(trials, has_failed=bool(second.status))
    status = reporting.status(report, default="warning")
    sys.exit(status or (0 if conclusive else UNSEEN_STATUS))


def _forget(folder: Path) -> None:
    """The comparison needs losses and sums of weights and data, so --no-values cannot leave them out in advance."""
    for path in folder.glob(f"*/*{files.SUFFIX}*"):
        path.unlink()


def _failure(run: CapturedRun) -> str:
    if run.was_hindered:
        return "the program could not go on, since tfdoctor had refused a write"
    if not run.status:
        return ""
    return f"the program ended with status {run.status}; its output is in {short_path(str(run.output))}"
