"""`tfdoctor replicas`."""

from __future__ import annotations

import dataclasses
import sys
from pathlib import Path

import click

from ..diagnose.replicas import comparison
from ..errors import TfdoctorError
from ..launch.captured import CapturedRun, run_captured
from ..launch.target import command_for
from ..recording import files, runs
from ..recording.settings import Settings
from ..render.text import short_path
from ..wording import count
from .observing import TargetCommand, target_options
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
def replicas(
    target: tuple[str, ...], replica_count: int | None, steps: int, output: Path, reporting: Reporting
) -> None:
    """Does the job compute the same gradients on N replicas as on one?

    This runs the program more than once: its first steps on N replicas, and again on one. Whatever it does before
    and during those steps, it does twice. Where the machine lacks the devices, logical CPUs stand in for them.

    The exit status is 0 if the gradients agree, 1 if there are findings, and 2 if they could not be compared.
    """
    command = command_for(target)
    folder = runs.create(output)
    click.echo(
        f"tfdoctor: running the program more than once: {count(steps, 'step')} on {replica_count or 'several'} "
        "replicas, then on one.",
        err=True,
    )
    settings = reporting.settings(Settings(sampled_steps=steps, replicas=replica_count or 0))
    run = run_captured(command, folder / "several", settings)
    several = _load(run, reporting.no_values)
    if obstacle := comparison.obstacle(several):
        raise TfdoctorError(_failure(run) or obstacle)
    run = run_captured(command, folder / "one", dataclasses.replace(settings, replicas=1))
    report, conclusive = comparison.compare(several, _load(run, reporting.no_values), _failure(run))
    reporting = reporting.for_own_rules()
    reporting.deliver(report, sys.stdout)
    status = reporting.status(report, default="warning")
    sys.exit(status or (0 if conclusive else UNSEEN_STATUS))


def _load(run: CapturedRun, forget: bool) -> runs.Job:
    try:
        return run.job()
    finally:
        if forget:  # the comparison needs losses and sums of weights and data, so they cannot be left out in advance
            for path in run.folder.glob(f"*{files.SUFFIX}*"):
                path.unlink()


def _failure(run: CapturedRun) -> str:
    if not run.status:
        return ""
    return f"the program ended with status {run.status}; its output is in {short_path(str(run.output))}"
