"""Proofs of how far a Sweeper's values and policy can be from optimal, just after a call of `improve`.

Each rests on one fact: if a backup lowers every entry of u, then V* <= u, and if a policy's backup raises every entry
of l, then its values are at least l. Every comparison allows for rounding.
"""

import math
from dataclasses import dataclass

import numpy as np

from .._core.bellman import Sweeper, advantage_range
from .._core.model import Model
from ..mdp.policies import of_pairs, to_matrix
from ..mdp.storage import Floats, Ints
from .chains import never_ends
from .episodic import Merger, plateaus, way_out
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


def error_range(
    sweeper: Sweeper, reward_error: float, tol: float, noise_gain: float, useless: float
) -> tuple[Floats, Floats] | None:
    """Arrays with values + low <= the policy's values <= V* <= values + high, for any gamma; None if none are found.

    With advantages for rewards, a policy's values are its true ones less `values`. They are small, and so is their
    rounding. `low` is then the policy's values, and `high` the optimum, each with a margin on every reward that turns
    the Bellman equation into the strict inequality that is the proof. The margin is magnified by about
    `noise_gain`. An error above `useless` is not worth proving.
    """
    model, gamma, values, pairs = sweeper.model, sweeper.gamma, sweeper.values, sweeper.pairs
    lows, highs = advantage_range(model, values, gamma)
    lows -= reward_error
    highs += reward_error
    least, most = float(of_pairs(lows, pairs).min(initial=0)), float(highs.max(initial=0))
    steps, live = horizon(model, gamma) if least or most else 0.0, pairs >= 0
    even = (live * least * steps, live * most * steps) if steps < math.inf else None
    if (most - least) * steps <= tol or (gamma == 1 and never_ends(model, pairs).any()):
        return even

    proof = Proof(gamma, math.inf if reward_error else greatest_prize(model), tol, useless)
    wanted = min(1e-3 * (most - least), 0.01 * tol / noise_gain)
    for margin in sorted({max(wanted, share * (most - least)) for share in (1e-10, 1e-7)}):  # rounding may drown one
        below = proof.trial(model.with_rewards(lows), pairs, -margin)
        below.follow()
        if below.low > model.rounding * below.size:
            break
    else:
        return even
    low, high = below.previous, np.where(live, proof.prize - values, 0)
    if (high - low).max() > tol and gamma == 1 and not reward_error and -low.min() < useless:
        high = np.minimum(high, proof.merged_ceiling(sweeper))
    if (high - low).max() > tol and -low.min() < useless:
        high = np.minimum(high, proof.ceiling(model.with_rewards(highs), values, pairs, margin))
    return low, high if even is None else np.minimum(high, even[1])


@dataclass
class Proof:
    """The search for the errors of `error_range`. `prize` is an upper bound on V* that needs no search."""

    gamma: float
    prize: float
    tol: float
    useless: float
    direct: bool = False

    def trial(self, model: Model, pairs: Ints, margin: float, fixed: Floats | float = 0.0) -> Sweeper:
        """A Sweeper at the policy's values with `margin` added to each reward, and at `fixed` where it has no pair."""
        system = LinearSystem(model, pairs, self.gamma, self.direct)
        quick = self.gamma < 1 and model.n_states > MANY_STATES
        b = np.where(pairs >= 0, of_pairs(model.reward, pairs) + margin, fixed)
        errors, self.direct = system.solve(b, tol=abs(margin) / 4, quick=quick), system.direct
        return Sweeper(model, self.gamma, np.where(pairs >= 0, np.nan_to_num(errors, posinf=0, neginf=0), fixed), pairs)

    def ceiling(self, advantages: Model, values: Floats, pairs: Ints, margin: float) -> Floats | float:
        """An upper bound on V* - values, by policy iteration on a model whose rewards are the advantages."""
        # A state that is all but sure of the greatest prize can dawdle for ages at no loss, and needs no other proof.
        headroom = np.where(pairs >= 0, self.prize - values, 0)
        pairs = np.where(headroom < self.tol / 4, -1, pairs)
        for _ in range(MAX_IMPROVEMENTS):
            if self.gamma == 1 and never_ends(advantages, pairs).any():
                break
            above = self.trial(advantages, pairs, margin, headroom)
            above.improve()
            rising = (pairs >= 0) & ~(above.values - above.previous < -advantages.rounding * above.size)
            if not rising.any():
                return above.previous
            if (above.pairs == pairs)[rising].any() or above.previous.max() > self.useless:
                break
            pairs = np.where(rising, above.pairs, pairs)
        return math.inf

    def merged_ceiling(self, sweeper: Sweeper) -> Floats | float:
        """The same for gamma = 1, with each plateau of the values merged into one state.

        A policy may dawdle on a plateau for so long that any margin adds up. To move across it at will is worth at
        least as much, and takes no steps.
        """
        model, values = sweeper.model, sweeper.values
        flatness = max(1e-4 * self.tol, 1000 * model.rounding * sweeper.size)
        inside, group = plateaus(model, values, flatness)
        if not inside.any():
            return math.inf
        merger = Merger(model, inside, group, may_rest=False)
        merged, tops = merger.model, merger.merge_values(values)
        greedy = Sweeper(merged, 1.0, tops, merger.merge_policy(sweeper.pairs))
        greedy.improve()
        pairs = np.where(never_ends(merged, greedy.pairs), way_out(merged)[2], greedy.pairs)
        advantages = merged.with_rewards(advantage_range(merged, tops, 1.0)[1])
        errors = np.broadcast_to(self.ceiling(advantages, tops, pairs, 1e-6 * flatness), tops.shape)
        return tops[group] - values + errors[group]


def greatest_prize(model: Model) -> float:
    """An upper bound on V*, which is finite if only the pairs that can end an episode have positive rewards."""
    paying = np.flatnonzero(model.reward > 0)
    if not model.ends[paying].all():
        return math.inf
    chance_of_ending = 1 - to_matrix(model, paying).sum(axis=1) - model.rounding
    if not (chance_of_ending > 0).all():
        return math.inf
    return float((model.reward[paying] / chance_of_ending).max(initial=0)) * (1 + 4 * EPSILON)
