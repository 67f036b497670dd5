"""When a loss of time is worth a finding. The three rules about time share these thresholds."""

from __future__ import annotations

from ...findings import Severity
from ...recording.common import Recording
from ...recording.evidence import UserFiles

MATERIAL_SHARE = 0.2  # of the loop; TensorFlow's own profiler calls that much waiting "highly input-bound"
WARNING_SECONDS = 1.0  # a healthy loop loses up to 0.3 s to its first steps and to a busy machine
NOTE_SECONDS = 0.5
SHORTEST_PHASE = 0.05  # of the run; nobody would notice the cure of a smaller loss
# A loss near these limits is found in one run and not in the next. `fix` must find what `run` has found, and it
# measures the gain itself, so there a smaller loss is a note.
MARGIN_UNDER_FIX = 0.6


def severity_of(lost: float, loop_seconds: float, recording: Recording) -> Severity | None:
    least = max(NOTE_SECONDS, MATERIAL_SHARE * loop_seconds, SHORTEST_PHASE * recording.process.seconds)
    if lost >= least:
        return "warning" if lost >= WARNING_SECONDS else "note"
    return "note" if is_under_fix(recording) and lost >= MARGIN_UNDER_FIX * least else None


def is_under_fix(recording: Recording) -> bool:
    """Only that command asks which files are the user's."""
    return bool(recording.of(UserFiles))
