"""Reward per step in the long run. An episode that has ended earns 0 a step from then on."""

from typing import Any

import numpy as np

from .. import _checks
from .._core.bellman import Sweeper, advantage_range, q_values
from .._core.model import Model
from .._progress import Progress
from ..mdp import MDP
from ..mdp.policies import of_pairs
from ..mdp.storage import Floats, Ints, owners
from . import methods
from .arguments import OVERFLOW, model_of
from .chains import RecurrentClasses
from .evaluation import chain_of, is_proven
from .iteration import DEFAULT_MAX_ITER, Solver
from .results import AverageReward, warn_unconverged

SAME_GAIN = 1e-11  # gains count as equal if they differ by less than this share of the rewards behind them
WARM_START_GAMMA = 1 - 1e-5


def gain_and_bias(model: Model, pairs: Ints) -> tuple[Floats, Floats, float]:
    """Each state's gain and bias under a policy, and the difference in gain that rounding could explain."""
    classes, reward = RecurrentClasses(model, pairs), of_pairs(model.reward, pairs)
    shares = classes.shares
    may_end = of_pairs(model.ends, pairs, True).any()

    def long_run_mean(per_state: Floats) -> Floats:
        means = classes.totals(shares * per_state)
        if classes.count == 1 and not may_end:
            return np.full(model.n_states, means[0])
        at_anchors = np.zeros(model.n_states)
        at_anchors[classes.anchors] = means
        return classes.anchored.solve(at_anchors)

    gain = long_run_mean(reward)
    bias = classes.relative_values(reward - gain)
    bias -= long_run_mean(bias)
    if not np.isfinite(bias).all():
        raise ValueError(OVERFLOW)
    return gain, bias, SAME_GAIN * float(classes.totals(shares * np.abs(reward)).max(initial=0))


def common_gain(mdp: MDP, gain: Floats, noise: float, whose: str) -> float:
    live = np.flatnonzero(~mdp.terminal)
    if not len(live):
        return 0.0
    low, high = live[gain[live].argmin()], live[gain[live].argmax()]
    if gain[high] - gain[low] > 100 * noise:
        raise ValueError(
            f"{whose} gain differs between states: it is {gain[low]:.9g} from state {mdp.states[low]!r} "
            f"and {gain[high]:.9g} from state {mdp.states[high]!r}, so the model is multichain"
        )
    return float(gain[high])


def gain_range(model: Model, pairs: Ints, bias: Floats, tol: float, optimal: bool) -> tuple[float, float]:
    """Odoni's bounds: from a policy's least possible gain to the greatest, of that policy or of any.

    A gain is a mean of q - bias over pairs that are taken for ever, which leaves out those that can end, and of 0.
    """
    followed = pairs[pairs >= 0]
    if not len(followed):
        return 0.0, 0.0

    def extremes(lows: Floats, highs: Floats) -> tuple[float, float]:
        lows[model.ends] = highs[model.ends] = 0
        return float(lows[followed].min()), float((highs if optimal else highs[followed]).max())

    gains = q_values(model, bias, 1.0) - bias[owners(model.pair_start)]
    rounding = model.rounding * (
        np.abs(bias).max() + np.abs(gains[followed]).max(where=~model.ends[followed], initial=0)
    )
    low, high = extremes(gains - rounding, gains + rounding)
    if high - low <= tol:
        return low, high
    # With q - bias for rewards, the gains are the same, and the new bias is only what rounding took from the old one.
    lows, highs = advantage_range(model, bias, 1.0)
    rest = gain_and_bias(model.with_rewards(lows), pairs)[1]
    lows, highs = (
        advantage_range(model.with_rewards(lows), rest, 1.0)[0],
        advantage_range(model.with_rewards(highs), rest, 1.0)[1],
    )
    finer_low, finer_high = extremes(lows, highs)
    return max(low, finer_low), min(high, finer_high)


def evaluate_average_reward(mdp: MDP, policy: Any) -> AverageReward:
    """A policy's reward per step, `gain`, and its bias, `values`, whose long-run mean is 0.

    A policy whose gain depends on where it starts is an error.
    """
    policy, model, pairs = chain_of(mdp, policy)
    gains, bias, noise = gain_and_bias(model, pairs)
    gain = common_gain(mdp, gains, noise, "the policy's")
    low, high = gain_range(model, np.where(mdp.terminal, -1, pairs), bias, 1e-6, optimal=False)
    policy = mdp._model.actions_of(pairs) if policy.ndim == 1 else policy.astype(float)
    error_bound = max(high - gain, gain - low)
    converged = is_proven(error_bound, abs(gain))
    if not converged:
        warn_unconverged("the policy mixes too slowly for float64 to prove its gain", error_bound, stacklevel=2)
    return AverageReward(mdp, 1.0, bias, error_bound, policy, converged, 0, gain)


def solve_average_reward(
    mdp: MDP, *, tol: float = 1e-6, max_iter: int | None = None, progress: bool = True
) -> AverageReward:
    """The greatest reward per step, `gain`, a policy that earns it, and that policy's bias, `values`.

    It runs Howard's policy iteration for multichain models, so periodic chains need no care. `error_bound` bounds the
    error of the gain and what the policy loses. A model whose optimal gain differs between states is an error.
    """
    model, tol = model_of(mdp), _checks.positive("tol", tol)
    max_iter = DEFAULT_MAX_ITER if max_iter is None else _checks.count("max_iter", max_iter)
    with Progress("solving", "iterations", _checks.flag("progress", progress)) as bar:
        # A discounted solution is close, and is found without one improvement for each step to the rewards.
        greedy = Sweeper(model, 0.0)
        greedy.improve()
        roughly = 0.01 * greedy.size
        warm = Solver(model, None, None, WARM_START_GAMMA, roughly, max_iter=500, progress=bar)
        warm.iterate(methods.adaptive)
        pairs, seen, iterations = warm.sweeper.pairs, set(), 0
        while True:
            gains, bias, noise = gain_and_bias(model, pairs)
            seen.add(hash(pairs.tobytes()))
            better = improved(model, pairs, gains, bias, noise)
            settled = hash(better.tobytes()) in seen  # rounding can make ties go round in circles
            if settled or iterations >= max_iter:
                break
            pairs, iterations = better, iterations + 1
            bar.update(iterations)

    gain = common_gain(mdp, gains, noise, "the optimal") if settled else float(gains.max())
    low, high = gain_range(model, pairs, bias, tol, optimal=True)
    error_bound = max(high, gain) - min(low, gain)
    if error_bound > tol:
        cause = "float64 ran out of digits" if settled else f"max_iter={max_iter} ended the run"
        warn_unconverged(f"{cause} before tol={tol:g} was proven", error_bound, stacklevel=2)
    return AverageReward(mdp, 1.0, bias, error_bound, model.actions_of(pairs), error_bound <= tol, iterations, gain)


def improved(model: Model, pairs: Ints, gains: Floats, bias: Floats, noise: float) -> Ints:
    """Among the pairs that lead to the greatest gain, the best by bias. A state keeps its pair in a near tie."""
    owner, live = owners(model.pair_start), pairs >= 0

    def best_of_state(per_pair: Floats) -> Floats:
        best = np.zeros(model.n_states)
        best[live] = np.maximum.reduceat(per_pair, model.pair_start[:-1][live])
        return best

    q = q_values(model, bias, 1.0)
    if model.leaks or np.ptp(gains) > noise:
        next_gain = q_values(model.with_rewards(np.zeros(model.n_pairs)), gains, 1.0)
        q[next_gain < best_of_state(next_gain)[owner] - noise] = -np.inf
    best = best_of_state(q)
    switches = live & (of_pairs(q, pairs) < best - 4 * model.rounding * (np.abs(best) + np.abs(bias)) - noise)
    winners = np.flatnonzero((q == best[owner]) & switches[owner])[::-1]
    pairs = pairs.copy()
    pairs[owner[winners]] = winners
    return pairs
