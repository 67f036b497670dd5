"""What the launcher tells the processes that it observes."""

from __future__ import annotations

import json
from dataclasses import dataclass

from . import codec

# The bootstrap cannot import this module, and repeats these names.
FOLDER_VARIABLE = "TFDOCTOR_FOLDER"
SETTINGS_VARIABLE = "TFDOCTOR_SETTINGS"
PYTHON_STARTED = "python-started"  # a file in the run's folder: some interpreter ran the bootstrap
STOPPING = "stopping"  # a file in the run's folder: a process has stopped the program, and is taking its last look
SAMPLED = "sampled"  # a file in the run's folder: all that was asked for is saved, and the program waits to be ended
SERVED = "served"  # a folder in the run's folder, with source to run in place of the user's files
OBSERVER_FAILED = "observer-failed"  # a file in the run's folder, holding the reason


@dataclass(frozen=True)
class Settings:
    user_packages: tuple[str, ...] = ()  # installed packages that count as the user's own code
    no_values: bool = False  # keep the program's values out of the recording
    xla_readiness: bool = False  # also examine the functions that run without XLA
    xla_device: str = "cpu"  # "gpu" adds predictions for one
    sampled_steps: int = 0  # for `tfdoctor replicas`: resize the strategy, sample this many steps, and stop
    replicas: int = 0  # the size to give it; 0 keeps its own, if it has several
    seeking_nan: bool = False  # for `tfdoctor nan`: check every training step, and stop at the first bad one
    fixing: bool = False  # for `tfdoctor fix`: gather evidence for rewrites, and write a transcript of the results
    proving: bool = False  # a later run of `tfdoctor fix`, which is timed, and skips the costly evidence
    seeded: bool = False  # every run of `tfdoctor fix` but the first, whose report and files must be the program's own
    profiling: bool = False  # for `tfdoctor profile`: open TensorFlow's profiler for short windows
    timing: bool = False  # one of its last runs, which observes nothing but the time
    watched: tuple[str, ...] = ()  # the labels of the optional results that its transcript is to have
    whole_loops: tuple[str, ...] = ()  # the functions whose first call is a steady loop, and no start-up
    on_trial: str = ""  # a function that a patch has compiled: stop if it keeps retracing
    is_trial: bool = False  # the program may not write the user's files
    most_calls: int = 0  # stop after this many calls; 0 for no limit
    most_seconds: float = 0.0  # or this long after TensorFlow was imported

    @property
    def is_limited(self) -> bool:
        return bool(self.most_calls or self.most_seconds)

    def to_json(self) -> str:
        return json.dumps(self, default=codec.fields_of)

    @classmethod
    def from_json(cls, text: str) -> Settings:
        return codec.decode(cls, json.loads(text))
