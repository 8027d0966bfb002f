"""Sweeps over settings and seeds, and their results."""

from .results import Results
from .sweeps import sweep
from .trials import Trial

__all__ = ["Results", "Trial", "sweep"]
