"""Hooks into `tf.GradientTape`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from ...core import values
from ...core.own_files import is_own_file
from ...core.patching import AnyFunction, Patches

_TAPE_FILE = os.path.join("tensorflow", "python", "eager", "backprop.py")
_INNER_USERS = (_TAPE_FILE, os.path.join("eager", "forwardprop.py"), os.path.join("ops", "custom_gradient.py"))


def on_recording(patches: Patches, started: Callable[[Any], None], stopped: Callable[[Any], None]) -> None:
    """Each listener gets the tape. `stop_recording` stops a tape and starts it again."""
    from tensorflow.python.eager import backprop

    patches.before(backprop.GradientTape, "_push_tape", started)
    patches.before(backprop.GradientTape, "_pop_tape", stopped)


def on_gradient(patches: Patches, listener: AnyFunction) -> None:
    """Calls `listener(gradients, tape, target, sources, ...)`."""
    from tensorflow.python.eager import backprop

    patches.after(backprop.GradientTape, "gradient", listener)


def is_fresh(tape: Any) -> bool:
    return values.instance_dict(tape).get("_tape") is None


def opening_place() -> tuple[str, int, int]:
    """Stands for the `with` statement that is starting a tape. It is read at every eager step, and must be cheap."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_name not in ("__enter__", "reset"):
        frame = frame.f_back
    frame = frame.f_back or frame
    return frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_lasti


def gradient_place() -> tuple[str, int, int]:
    """Stands for the call of `gradient` that is under way. It too is read at every eager step."""
    frame = _caller()
    return frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_lasti


def is_called_by_tensorflow() -> bool:
    """Jacobians, forward-mode derivatives and `recompute_grad` take gradients of things that are no loss."""
    return _caller().f_code.co_filename.endswith(_INNER_USERS)


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back is not None and is_own_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def current_graph() -> Any:
    """None in eager code."""
    tf = sys.modules["tensorflow"]
    return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()


def flatten(structure: Any) -> list[Any]:
    """The leaves of built-in containers. `tf.nest` would run the methods of the program's own."""
    structure = values.untracked(structure)
    if not values.is_a(structure, (list, tuple, dict)):
        return [structure]
    entries = values.entries(structure, sys.maxsize)
    if values.is_a(structure, dict) and all(type(key) is str for key, _ in entries):
        entries.sort(key=lambda entry: entry[0])
    return [leaf for _, item in entries for leaf in flatten(item)]


def first_leaf(structure: Any) -> Any:
    """Unlike `flatten`, it costs no more for a model with a thousand variables."""
    structure = values.untracked(structure)
    while values.is_a(structure, (list, tuple, dict)) and (entries := values.entries(structure, 1)):
        structure = entries[0][1]
    return structure


def dense_tensors(leaves: Sequence[Any]) -> list[Any]:
    return [leaf for leaf in leaves if values.is_named(leaf, "EagerTensor", "SymbolicTensor")]
