"""`tfdoctor profile`."""

from __future__ import annotations

import click

from ..recording.settings import Settings
from .observing import Target, TargetCommand, live_option, observe_and_report, target_options
from .reporting import Reporting, no_values_option, reporting_options, user_packages_option


@click.command(cls=TargetCommand, short_help="Show the time in each input stage, and in compiled steps by line.")
@target_options
@live_option
@reporting_options
@user_packages_option
@no_values_option
def profile(target: Target, live: bool, reporting: Reporting) -> None:
    """Show the time in each stage of the input, and within compiled steps by line and by Keras layer.

    It does all that `tfdoctor run` does. Once the loop is steady it also opens TensorFlow's profiler for a few short
    windows, which slows the program meanwhile and makes TensorFlow log some lines. A few seconds are enough.

    TARGET, the report and the exit status are as for `tfdoctor run`.
    """
    observe_and_report(target, Settings(profiling=True), reporting, live)
