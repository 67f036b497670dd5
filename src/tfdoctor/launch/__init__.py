"""Starts the user's command as a child, with a bootstrap that observes every Python below it."""

from __future__ import annotations

import dataclasses
import os
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..recording import runs
from ..recording.settings import FOLDER_VARIABLE, SETTINGS_VARIABLE, Settings
from . import child, resident

BOOTSTRAP = Path(__file__).resolve().parent / "bootstrap"


def run_observed(command: Sequence[str], folder: Path, settings: Settings) -> runs.Manifest:
    """Runs `command` to its end, recording into `folder`. Returns the manifest, which the folder may not have taken."""
    shown = command[:1]  # a report names the program if it started no Python
    manifest = runs.Manifest(socket.gethostname(), tuple(shown), time.time())
    manifest = _save(folder, manifest)
    with resident.watching(folder):
        status = child.run(command, observing_environment(os.environ, folder, settings))
    manifest = dataclasses.replace(manifest, ended=time.time(), status=status)
    # The folder itself is no proof, since the next Python to start makes it again.
    if not manifest.lost and not os.path.exists(folder / runs.MANIFEST):
        manifest = dataclasses.replace(manifest, lost=f"{folder} was removed or emptied during the run")
    return _save(folder, manifest)


def observing_environment(base: Mapping[str, str], folder: Path, settings: Settings) -> dict[str, str]:
    """`base`, plus what makes a Python started under it record into `folder`."""
    paths = ["PYTHONPATH", *base.keys() & {"RETICULATE_PYTHONPATH"}]  # where it is set, R's Python reads the second
    return {
        **base,
        **{name: os.pathsep.join(filter(None, [str(BOOTSTRAP), base.get(name)])) for name in paths},
        FOLDER_VARIABLE: str(folder),
        SETTINGS_VARIABLE: settings.to_json(),
    }


def _save(folder: Path, manifest: runs.Manifest) -> runs.Manifest:
    """A full disk, or a program that deletes the folder, must not change how the program runs."""
    try:
        runs.write_manifest(folder, manifest)
    except OSError as error:
        return dataclasses.replace(manifest, lost=manifest.lost or f"cannot write to {folder} ({error.strerror})")
    return manifest
