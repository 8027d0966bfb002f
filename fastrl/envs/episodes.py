"""The record of finished episodes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..plot import learning_curve

RETURN, DISCOUNTED_RETURN, LENGTH, TRUNCATED, END_STEP = COLUMNS = range(5)


class Episodes:
    """Finished episodes, in order. Each attribute is a new array with one entry for each."""

    def __init__(self, rows: NDArray[np.float64]) -> None:
        self.rows = rows

    @property
    def returns(self) -> NDArray[np.float64]:
        return self.rows[:, RETURN].copy()

    @property
    def discounted_returns(self) -> NDArray[np.float64]:
        return self.rows[:, DISCOUNTED_RETURN].copy()

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.rows[:, LENGTH].astype(np.int64)

    @property
    def truncated(self) -> NDArray[np.bool_]:
        """Whether the episode was cut off before it terminated."""
        return self.rows[:, TRUNCATED].astype(bool)

    @property
    def steps(self) -> NDArray[np.int64]:
        """How many steps the agent had taken in all when the episode ended."""
        return self.rows[:, END_STEP].astype(np.int64)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Episodes:
        """Some of the episodes, as in `episodes[-100:]`."""
        return Episodes(self.rows[which, :].reshape(-1, len(COLUMNS)))

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes" + (f", mean return {self.returns.mean():.6g}>" if len(self) else ">")

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the returns against the steps, and return the Matplotlib `Axes`."""
        return learning_curve(self.steps, self.returns, ax=ax, **options)
