"""Every kind of record that a recording can hold. A record registers itself when its module is imported."""

from . import crashes, evidence, memory, moments, nan, profile, replicas, steps, time, tracing, training, xla  # noqa: F401
from .common import KINDS

__all__ = ["KINDS"]
