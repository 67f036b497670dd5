"""`tfdoctor xla`."""

from __future__ import annotations

import click

from ..recording.settings import Settings
from .observing import Target, TargetCommand, live_option, observe_and_report, target_options
from .reporting import Reporting, no_values_option, reporting_options, user_packages_option


@click.command(cls=TargetCommand, short_help="Say which functions XLA would compile, and what blocks the rest.")
@target_options
@click.option(
    "--device",
    type=click.Choice(["cpu", "gpu"], case_sensitive=False),
    default="cpu",
    help="With gpu, also predict what a GPU would refuse. It needs no GPU.",
)
@live_option
@reporting_options
@user_packages_option
@no_values_option
def xla(target: Target, device: str, live: bool, reporting: Reporting) -> None:
    """Say which functions XLA would compile, and what blocks the others.

    Run the program as it is today, with or without jit_compile=True; a few steps are enough. When it ends, a copy of
    each function's graph is compiled in another process. Nothing is run twice.

    TARGET, the report and the exit status are as for `tfdoctor run`.
    """
    observe_and_report(target, Settings(xla_readiness=True, xla_device=device), reporting, live)
