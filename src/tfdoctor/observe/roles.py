"""What a process is called within its job, which tells a reader more than its id."""

from __future__ import annotations

import contextlib
import json
import os
import sys

RANK_VARIABLES = ("HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
TASK_TYPES = ("chief", "master", "worker", "ps", "evaluator")  # TensorFlow's own; any other is the program's string
RAY_PREFIX = "ray::"
LONGEST_ROLE = 60

_open, _read, _close = os.open, os.read, os.close  # bound now, because the program may mock them


def current_role() -> str:
    """`worker 1`, `rank 3` or `ray::Learner`; empty if nothing says. It may be known only some time after the start."""
    ranks = (f"rank {os.environ[name]}" for name in RANK_VARIABLES if os.environ.get(name, "").isdigit())
    return (_cluster_task() or _ray_title() or next(ranks, ""))[:LONGEST_ROLE]


def _cluster_task() -> str:
    try:
        task = json.loads(os.environ["TF_CONFIG"])["task"]
        return f"{task['type']} {int(task.get('index', 0))}" if task["type"] in TASK_TYPES else ""
    except (KeyError, TypeError, ValueError, OverflowError, AttributeError):
        return ""


def _ray_title() -> str:
    """Ray names each worker process after its actor, followed by the method that is running."""
    if "ray" in sys.modules:
        with contextlib.suppress(OSError):
            descriptor = _open("/proc/self/cmdline", os.O_RDONLY)
            try:
                title = _read(descriptor, 200).partition(b"\0")[0].decode(errors="replace").strip()
            finally:
                _close(descriptor)
            if title.startswith(RAY_PREFIX) and not title.startswith(RAY_PREFIX + "IDLE"):
                return title.partition(".")[0].removesuffix("()")
    return ""
