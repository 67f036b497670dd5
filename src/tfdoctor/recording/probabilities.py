"""Tells whether a value of a step is the result of a softmax or a sigmoid."""

from __future__ import annotations

from .step_values import CASTS, PRODUCTS, RESHAPES, StepValue

MOVES = CASTS | RESHAPES | {"StopGradient", "StridedSlice", "Slice", "Transpose", "GatherV2", "Unpack"}
CLIPS = frozenset({"Maximum", "Minimum", "ClipByValue"})
PROBABILITIES = ("Softmax", "Sigmoid")
TFP_CATEGORICAL = "/distributions/categorical.py"  # the file in which TensorFlow Probability takes logits
_KEEP_PROBABILITIES = MOVES | CLIPS | {"Mean"}


def probabilities_behind(value: StepValue) -> tuple[StepValue, bool] | None:
    """The softmax or sigmoid whose result this is, and whether it has been scaled since."""
    source = value.behind(_KEEP_PROBABILITIES)
    is_scaled = False
    if source.kind in ("Pack", "ConcatV2"):
        parts = [given.behind(MOVES) for given in source.inputs if given.is_float]
        if len({part.kind for part in parts}) == 1:
            source = parts[0]
    if source.kind in PRODUCTS:
        tensors = [given for given in source.inputs if not given.is_scalar]
        if len(tensors) == 1 and (source.kind == "Mul" or tensors[0] is source.inputs[0]):
            source = tensors[0].behind(MOVES)
            is_scaled = True
    return (source, is_scaled) if source.kind in PROBABILITIES else None
