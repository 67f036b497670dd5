"""In a trial that runs in a mirror, the program sees each file under another path. Records name the real one."""

from __future__ import annotations

import json
import os

from ...recording.trials import ROOT_VARIABLE

_ENCODED_ROOT = json.dumps(os.environ.get(ROOT_VARIABLE, ""))[1:-1].encode()


def restored(encoded: bytes) -> bytes:
    """Takes records as JSON, in which the mirror's root is spelt the same wherever it stands."""
    return encoded.replace(_ENCODED_ROOT, b"") if _ENCODED_ROOT else encoded
