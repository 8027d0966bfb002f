"""Statistics over seeds, with percentile bootstrap intervals."""

import warnings
from typing import Any

import numpy as np

from .. import _checks

RESAMPLES = 2000
MOST_FLOATS_AT_ONCE = 2**22


def estimate(samples: np.ndarray, statistic: str, confidence: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The "mean" or the interquartile mean ("iqm") along axis 0, and its interval, which is NaN for one sample."""
    from scipy import stats  # takes most of a second

    functions: dict[str, Any] = {"mean": np.mean, "iqm": _interquartile_mean}
    function = functions[_checks.choice("statistic", statistic, functions)]
    confidence = _checks.number("confidence", confidence, 1e-3, 1 - 1e-3)
    value = np.where(np.isnan(samples).any(axis=0), np.nan, function(samples, axis=0))
    if len(samples) < 2:
        return value, value * np.nan, value * np.nan
    with warnings.catch_warnings(action="ignore", category=stats.DegenerateDataWarning):
        low, high = stats.bootstrap(
            (samples,),
            function,
            vectorized=True,
            n_resamples=RESAMPLES,
            batch=max(MOST_FLOATS_AT_ONCE // samples.size, 1),
            confidence_level=confidence,
            method="percentile",
            rng=0,  # equal results give equal intervals
        ).confidence_interval
    return value, low + 0 * value, high + 0 * value


def _interquartile_mean(samples: np.ndarray, axis: int) -> np.ndarray:
    """`scipy.stats.trim_mean` of a quarter at each end. NumPy's vectorised sort is quicker than its two partitions."""
    ordered = np.array(np.moveaxis(samples, axis, -1), order="C")
    ordered.sort()
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)
