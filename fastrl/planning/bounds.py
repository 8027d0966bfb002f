"""Proofs of how far a Sweeper's values and policy can be from optimal, just after a call of `improve`.

Each rests on one fact: if a backup lowers every entry of u, then V* <= u, and if a policy's backup raises every entry
of l, then its values are at least l. Every comparison allows for rounding.
"""

import math

import numpy as np

from .._core.bellman import Sweeper, advantage_range
from .._core.model import Model
from ..mdp.policies import of_pairs, to_matrix
from ..mdp.storage import Floats, Ints
from .chains import never_ends
from .linear import EPSILON, MANY_STATES, LinearSystem

MAX_IMPROVEMENTS = 200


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


def cost_bound(sweeper: Sweeper, tol: float) -> float:
    """For gamma = 1, where every step that carries on has a cost, so that the values themselves count the steps left.

    If each step can hide an error of `slack`, then u and l are within slack * steps of the values. The bound is
    infinite where that fails, or could never reach `tol`.
    """
    model, values = sweeper.model, sweeper.previous
    cost = -float(model.reward.max(where=~model.ends, initial=-math.inf))
    if not 0 < cost < math.inf:
        return math.inf
    steps = (2 * max(float(values.max()), 0) - values) / cost + 1
    rounding = model.rounding * sweeper.size
    slack = 2 * (max(-sweeper.low, sweeper.high) + 2 * rounding)
    if 32 * rounding * steps.max() > tol:
        return math.inf
    trial = Sweeper(model, 1.0, values - slack * steps, sweeper.pairs)
    trial.follow()
    if not trial.low > model.rounding * trial.size:
        return math.inf
    np.add(values, slack * steps, out=trial.values)
    trial.improve()
    return 2 * (slack * float(steps.max()) + rounding) if trial.high < -model.rounding * trial.size else math.inf


def error_range(sweeper: Sweeper, reward_error: float, tol: float) -> tuple[Floats, Floats] | None:
    """Arrays with values + low <= the policy's values <= V* <= values + high, for any gamma; None if none are found.

    With advantages for rewards, a policy's values are its true ones less `values`. They are small, and so is their
    rounding. `low` is then the policy's values, and `high` the optimum, each with a margin on every reward that turns
    the Bellman equation into the strict inequality that is the proof.
    """
    model, gamma, live = sweeper.model, sweeper.gamma, sweeper.pairs >= 0
    lows, highs = advantage_range(model, sweeper.values, gamma)
    lows -= reward_error
    highs += reward_error
    least, most = float(of_pairs(lows, sweeper.pairs).min(initial=0)), float(highs.max(initial=0))
    steps = horizon(model, gamma) if least or most else 0.0
    even = (live * least * steps, live * most * steps) if steps < math.inf else None
    if (most - least) * steps <= tol:
        return even
    margin, direct = 1e-3 * (most - least), False

    def trial_of(rewards: Floats, pairs: Ints, margin: float, fixed: Floats | float = 0.0) -> Sweeper:
        nonlocal direct
        system = LinearSystem(model, pairs, gamma, direct)
        quick = gamma < 1 and model.n_states > MANY_STATES
        b = np.where(pairs >= 0, of_pairs(rewards, pairs) + margin, fixed)
        errors, direct = system.solve(b, tol=abs(margin) / 4, quick=quick), system.direct
        errors = np.where(pairs >= 0, np.nan_to_num(errors, posinf=0, neginf=0), fixed)
        return Sweeper(model.with_rewards(rewards), gamma, errors, pairs)

    if gamma == 1 and never_ends(model, sweeper.pairs).any():
        return even
    below = trial_of(lows, sweeper.pairs, -margin)
    below.follow()
    if not below.low > model.rounding * below.size:
        return even

    # A state that is all but sure of the greatest prize can dawdle for ages at no loss, and needs no other proof.
    headroom = np.where(live, math.inf if reward_error else greatest_prize(model) - sweeper.values, 0)
    pairs = np.where(headroom < tol / 4, -1, sweeper.pairs)
    for _ in range(MAX_IMPROVEMENTS):
        above = trial_of(highs, pairs, margin, headroom)
        above.improve()
        rising = (pairs >= 0) & ~(above.values - above.previous < -model.rounding * above.size)
        if not rising.any():
            return below.previous, np.minimum(above.previous, headroom)
        if (above.pairs == pairs)[rising].any():
            break
        pairs = np.where(rising, above.pairs, pairs)
        if gamma == 1 and never_ends(model, pairs).any():
            break
    return even or (below.previous, headroom)


def greatest_prize(model: Model) -> float:
    """An upper bound on V*, which is finite if only the pairs that can end an episode have positive rewards."""
    paying = np.flatnonzero(model.reward > 0)
    if not model.ends[paying].all():
        return math.inf
    chance_of_ending = 1 - to_matrix(model, paying).sum(axis=1) - model.rounding
    if not (chance_of_ending > 0).all():
        return math.inf
    return float((model.reward[paying] / chance_of_ending).max(initial=0)) * (1 + 4 * EPSILON)
