"""Pictures of arrays. Each function takes and returns a Matplotlib `Axes`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _checks
from ._extras import require


def learning_curve(
    steps: ArrayLike, returns: ArrayLike, *, ax: Any = None, window: int | None = None, label: str | None = None
) -> Any:
    """Each episode's return, faintly, under the mean of the last `window` episodes."""
    x, y = np.asarray(steps), np.asarray(returns, float)
    window = max(len(y) // 50, 1) if window is None else _checks.count("window", window)
    if ax is None:
        _, ax = require("matplotlib.pyplot", "drawing").subplots()
    sums, ends = np.concatenate([[0], y.cumsum()]), np.arange(1, len(y) + 1)
    starts = np.maximum(ends - window, 0)
    (line,) = ax.plot(x, (sums[ends] - sums[starts]) / (ends - starts), label=label)
    ax.plot(x, y, color=line.get_color(), alpha=0.2, linewidth=0.5)
    ax.set(xlabel="steps", ylabel="return")
    return ax
