"""Skip the slow tail of an iteration whose error has come down to a few geometric series."""

from typing import Any

import numpy as np

from .._core.bellman import inner
from ..mdp.storage import Floats

LONGEST_JUMP = 1000  # times the last step


class Extrapolation:
    """Anderson's method. Under one policy, the change that a sweep makes is linear in the values.

    Answers are proven afterwards, so a poor jump costs only time.
    """

    def __init__(self) -> None:
        self.last: tuple[Floats, Floats] | None = None
        self.steps: list[tuple[Floats, Floats]] = []  # a move of the values, and its effect on the change: orthonormal

    def __call__(self, values: Floats, change: Floats) -> float:
        """Add to `values` the mix of recent steps that best cancels `change`. Returns the share that is left of it."""
        last, self.last = self.last, (values.copy(), change)
        if last is None:
            return 1.0
        self.steps = self.steps[-2:] if len(values) <= 1_000_000 else []  # each takes two vectors
        with np.errstate(all="ignore"):
            move, effect = values - last[0], change - last[1]
            reach = LONGEST_JUMP**2 * inner(move, move)
            for old_move, old_effect in self.steps:
                overlap = inner(effect, old_effect)
                move -= overlap * old_move
                effect -= overlap * old_effect
            size = inner(effect, effect) ** 0.5
            if 0 < size < np.inf:
                self.steps.append((move / size, effect / size))
            weights = [inner(change, effect) for _, effect in self.steps]
            left = 1 - sum(weight**2 for weight in weights) / inner(change, change)
            if not left < 0.25:
                return 1.0
            jump: Any = sum(weight * move for weight, (move, _) in zip(weights, self.steps, strict=True))
        if not inner(jump, jump) < reach:
            return 1.0
        values -= jump
        return max(left, 1e-12) ** 0.5
