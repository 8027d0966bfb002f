"""Proofs of how far a Sweeper's values and policy can be from optimal, just after a call of `improve`.

Each rests on one fact: if a backup lowers every entry of u, then V* <= u, and if a policy's backup raises every entry
of l, then its values are at least l. Every comparison allows for rounding.
"""

import math

import numpy as np

from .._core.bellman import Sweeper
from .._core.model import Model
from ..mdp.policies import of_pairs
from ..mdp.storage import Floats, Ints
from .chains import never_ends
from .linear import EPSILON, LinearSystem

MAX_STEP_ROUNDS = 200


def change_range(sweeper: Sweeper) -> tuple[float, float]:
    """The least and the greatest change of the last sweep. The value after an ending is one that never changes."""
    low, high = sweeper.low, sweeper.high
    return (min(low, 0.0), max(high, 0.0)) if sweeper.model.leaks else (low, high)


def horizon(model: Model, gamma: float) -> float:
    """1 / (1 - gamma), for rows whose sums may be a rounding error above 1."""
    gap = 1 - gamma - model.rounding
    return 1 / gap if gap > 0 else math.inf


def span_bound(sweeper: Sweeper, shifted: bool = True) -> tuple[float, float]:
    """MacQueen's bound, for gamma < 1, and the shift to add to the values. Unless `shifted`, the shift is 0."""
    gamma, (low, high) = sweeper.gamma, change_range(sweeper)
    steps = horizon(sweeper.model, gamma)
    if steps == math.inf:
        return math.inf, 0.0
    if not shifted:
        low, high = min(low, 0.0), max(high, 0.0)
    shift = 0.0 if low <= 0 <= high else gamma * (low + high) / 2 / (1 - gamma)
    size = sweeper.size + gamma * max(-low, high) * steps
    return (gamma * (high - low) + 2 * sweeper.model.rounding * size) * steps, shift


def precise_bound(sweeper: Sweeper) -> float:
    """A bound from the rounding that did occur, not the worst that could. It makes the policy greedy afresh."""
    low, high = sweeper.precise_residual()
    steps = horizon(sweeper.model, sweeper.gamma)
    reward_rounding = EPSILON * float(np.abs(of_pairs(sweeper.model.reward, sweeper.pairs)).max())  # of a mean reward
    return (high - low + reward_rounding) * steps * (1 + 4 * EPSILON) if steps < math.inf else math.inf


def steps_bound(sweeper: Sweeper, tol: float, reward_error: float = 0.0) -> float:
    """A bound from the length of episodes, for any gamma; infinite if none is found.

    If each step can hide an error of `slack`, then u and l lie within slack * steps of the values. For l, the steps are
    the policy's. For u they are those of the slowest policy among the pairs that are nearly tied for best.
    """
    model, gamma, values = sweeper.model, sweeper.gamma, sweeper.previous
    rounding = model.rounding * sweeper.size + reward_error
    slack = 2 * (max(-sweeper.low, sweeper.high) + 2 * rounding)
    if slack == 0:  # all values are 0, and so are the best rewards
        return math.inf if gamma == 1 and never_ends(model, sweeper.pairs).any() else 0.0

    def is_below(steps: Floats) -> bool:
        trial = Sweeper(model, gamma, values - slack * steps, sweeper.pairs)
        trial.follow()
        return trial.low > model.rounding * trial.size + reward_error

    def rising_pairs(steps: Floats) -> Ints:
        """The pairs that show values + slack * steps not to be an upper bound, and -1 elsewhere."""
        trial = Sweeper(model, gamma, values + slack * steps)
        trial.improve()
        falls = trial.values - trial.previous < -(model.rounding * trial.size + reward_error)
        return np.where(falls, -1, trial.pairs)

    # Where every step has a cost, the values themselves count the steps, and no equations need solving.
    cost = -float(model.reward.max(where=~model.ends, initial=-math.inf))
    if 0 < cost < math.inf:
        steps = (2 * max(float(values.max()), 0) - values) / cost + 1
        longest = float(steps.max())
        if 32 * rounding * longest < tol and is_below(steps) and rising_pairs(steps).max() < 0:
            return 2 * slack * longest + 2 * rounding

    pairs, own_steps, direct = sweeper.pairs, None, False
    for _ in range(MAX_STEP_ROUNDS):
        if gamma == 1 and never_ends(model, pairs).any():
            break
        system = LinearSystem(model, pairs, gamma, direct)
        steps, direct = system.solve((pairs >= 0).astype(float), tol=0.01), system.direct
        if not 0 <= steps[pairs >= 0].min() <= steps.max() < 0.1 / model.rounding:
            break
        if own_steps is None:
            if not is_below(steps):
                break
            own_steps = float(steps.max())
        rising = rising_pairs(steps)
        if rising.max() < 0:
            return slack * (own_steps + float(steps.max())) + 2 * rounding
        if ((rising < 0) | (rising == pairs)).all():
            break
        pairs = np.where(rising < 0, pairs, rising)
    return math.inf
