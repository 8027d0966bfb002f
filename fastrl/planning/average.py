"""Reward per step in the long run. An episode that has ended earns 0 a step from then on."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _checks
from .._core.bellman import Sweeper, advantage_range, q_values
from .._core.graphs import head_for, search_back
from .._core.model import Model
from .._progress import Progress
from ..mdp import MDP
from ..mdp.policies import of_pairs
from ..mdp.storage import Bools, Floats, Ints, owners
from . import methods
from .arguments import model_of
from .chains import RecurrentClasses
from .evaluation import TOO_SLOW, chain_of, is_proven
from .iteration import DEFAULT_MAX_ITER, Solver
from .results import AverageReward, warn_unconverged

SAME_GAIN = 1e-11  # gains count as equal if they differ by less than this share of the rewards behind them
WARM_START_GAMMA = 1 - 1e-5


class Attempt(NamedTuple):
    """Where a run of policy iteration ended. The policy's gain is at least `low`, and the optimum at most `high`."""

    pairs: Ints
    gains: Floats
    bias: Floats
    noise: float
    low: float
    high: float
    iterations: int
    settled: bool

    @property
    def error_bound(self) -> float:
        return self.high - self.low if self.low <= self.high else math.inf  # NaN, after an overflow


@np.errstate(over="ignore", invalid="ignore")
def gain_and_bias(model: Model, pairs: Ints) -> tuple[Floats, Floats, float]:
    """Each state's gain and bias under a policy, and the difference in gain that rounding could explain.

    The bias is not finite if float64 cannot hold it.
    """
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
    if not np.isfinite(rest).all():
        return low, high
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
    if not np.isfinite(bias).all():
        raise ValueError(TOO_SLOW)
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
    iterations, best = 0, None
    with Progress("solving", "iterations", _checks.flag("progress", progress)) as bar:
        for pairs in first_policies(model, bar):
            attempt = howard(model, pairs, tol, range(iterations, max_iter), bar)
            iterations += attempt.iterations
            best = attempt if best is None or attempt.error_bound < best.error_bound else best
            if best.error_bound <= tol or iterations >= max_iter:
                break
    if best is None or best.error_bound == math.inf:
        raise ValueError(TOO_SLOW)
    gain = common_gain(mdp, best.gains, best.noise, "the optimal") if best.settled else float(best.gains.max())
    error_bound = max(best.high, gain) - min(best.low, gain)
    if error_bound > tol:
        cause = "float64 ran out of digits" if best.settled else f"max_iter={max_iter} ended the run"
        warn_unconverged(f"{cause} before tol={tol:g} was proven", error_bound, stacklevel=2)
    policy = model.actions_of(best.pairs)
    return AverageReward(mdp, 1.0, best.bias, error_bound, policy, error_bound <= tol, iterations, gain)


def first_policies(model: Model, progress: Progress) -> Iterator[Ints]:
    """A discounted solution is close, and is found without one improvement for each step to the rewards.

    It may give up on far states, though, and drift away from the rest for longer than float64 can count. A policy that
    heads for the best state from everywhere does not, so it comes next, or first if the discounted one was slow.
    """
    greedy = Sweeper(model, 0.0)
    greedy.improve()
    warm = Solver(model, None, None, WARM_START_GAMMA, 0.01 * greedy.size, max_iter=100, progress=progress)
    warm.iterate(methods.adaptive)
    pairs, finished = warm.sweeper.pairs, warm.iterations < warm.max_iter
    if finished:
        yield pairs
    values = np.where(pairs >= 0, warm.sweeper.values, -np.inf)
    if (heading := heading_for(model, pairs, values == values.max())) is not None:
        yield heading
    if not finished:
        yield pairs


def heading_for(model: Model, pairs: Ints, targets: Bools) -> Ints | None:
    """The policy, with all other states making for the targets. None if some of them cannot."""
    distance = search_back(model, targets, ~model.ends)[1]
    if (distance[pairs >= 0] < 0).any():
        return None
    return np.where(distance > 0, head_for(model, distance, ~model.ends), pairs)


def howard(model: Model, pairs: Ints, tol: float, turns: range, progress: Progress) -> Attempt:
    seen, iterations = set(), 0
    while True:
        gains, bias, noise = gain_and_bias(model, pairs)
        if not np.isfinite(bias).all():
            return Attempt(pairs, gains, bias, noise, -math.inf, math.inf, iterations, False)
        seen.add(hash(pairs.tobytes()))
        # An improvement would spread the best gain by only one step.
        spread = np.ptp(gains[pairs >= 0]) if model.n_pairs else 0
        targets = gains > gains.max(where=pairs >= 0, initial=-np.inf) - spread / 1000
        better = heading_for(model, pairs, targets) if spread > 100 * noise else None
        if better is None or hash(better.tobytes()) in seen:
            better = improved(model, pairs, gains, bias, noise)
        settled = hash(better.tobytes()) in seen  # rounding can make ties go round in circles
        if settled or iterations == len(turns):
            low, high = gain_range(model, pairs, bias, tol, optimal=True)
            return Attempt(pairs, gains, bias, noise, low, high, iterations, settled)
        pairs, iterations = better, iterations + 1
        progress.update(turns.start + iterations)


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
