"""What a given policy earns, and where it spends its time."""

import math
from typing import Any

import numpy as np

from .. import _checks
from .._core.bellman import Sweeper
from .._core.linear import arrivals
from .._core.model import Model
from ..mdp import MDP
from ..mdp.policies import by_pair, of_pairs, policy_array, policy_rows
from ..mdp.storage import Floats, Ints
from .arguments import MAX_STEPS_TIMES_STATES, OVERFLOW, model_of, no_finite_value
from .bounds import horizon
from .chains import RecurrentClasses
from .linear import EPSILON, LinearSystem
from .results import Evaluation, warn_unconverged

TOO_LONG = "the policy's episodes are too long for float64 to count their steps; lower gamma"
TOO_SLOW = "the policy mixes too slowly, or its rewards are too large, for float64 to find its long run"


def chain_of(mdp: MDP, policy: Any) -> tuple[Any, Model, Ints]:
    """The policy as an array, and the rows that it follows."""
    model_of(mdp)
    policy = policy_array(mdp._storage, policy)
    return policy, *policy_rows(mdp._storage, policy)


def evaluate_policy(mdp: MDP, policy: Any, gamma: float) -> Evaluation:
    """The expected discounted return of a policy from each state, to the precision of float64.

    `policy` is (S,) action indices, (S, A) probabilities, or anything that `mdp.policy` takes. Its entries for terminal
    states are ignored, whatever they are. With gamma = 1, a state that goes on collecting rewards for ever is an error.
    """
    policy, model, pairs = chain_of(mdp, policy)
    return evaluation_of(mdp, policy, equations_of(mdp, model, pairs, _checks.fraction("gamma", gamma)))


def equations_of(mdp: MDP, model: Model, pairs: Ints, gamma: float) -> LinearSystem:
    """Those of a policy's values. With gamma = 1, the chain stops where it would stay for ever and earn nothing."""
    if gamma < 1:
        return LinearSystem(model, pairs, gamma)
    classes = RecurrentClasses(model, pairs)
    for state in classes.states[model.reward[pairs[classes.states]] != 0][:1]:
        raise no_finite_value(mdp, state, "the policy returns to it for ever, and its reward is not 0")
    return classes.stopped_at(classes.states)


def evaluation_of(mdp: MDP, policy: Any, system: LinearSystem) -> Evaluation:
    model, pairs, gamma = system.model, system.pairs, system.gamma
    values = system.solve(of_pairs(model.reward, pairs))
    values[pairs < 0] = 0
    solved = system.converged

    steps = horizon(model, gamma)
    if steps > 1e6:  # episodes may well be shorter than that
        steps = min(steps, longest_episode(system))
    if not np.isfinite(values).all():
        raise ValueError(OVERFLOW if steps < math.inf else TOO_LONG)
    check = Sweeper(model, gamma, values, pairs)
    check.follow()
    rounding = model.rounding * check.size
    if policy.ndim == 2:  # the actions were mixed, with rounding of its own
        used = by_pair(mdp._model, policy) != 0
        largest_reward = (np.abs(mdp._model.reward) * used).max(initial=0)
        rounding += mdp._model.rounding * check.size + mdp.n_actions * EPSILON * (check.size + largest_reward)
    residual = max(-check.low, check.high) + rounding
    error_bound = float(residual * steps) if residual else 0.0
    if not solved or not is_proven(error_bound, check.size):
        warn_unconverged(
            "the policy's episodes are too long for float64 to prove its values", error_bound, stacklevel=3
        )
    return Evaluation(mdp, gamma, values, error_bound)


def is_proven(error_bound: float, size: float) -> bool:
    """An evaluation has no `tol`, and warns only if not even its first digits are sure."""
    return error_bound <= 1e-3 * max(size, 1)


def longest_episode(system: LinearSystem) -> float:
    """An upper bound on the expected discounted number of steps from any state."""
    model, live = system.model, system.pairs >= 0
    if not live.any():
        return 0.0
    steps = system.solve(live.astype(float), tol=0.01) * live
    check = Sweeper(model, system.gamma, steps, system.pairs, rewards=np.zeros(model.n_states))
    check.follow()
    least_drop = -check.high - model.rounding * check.size
    return check.size / least_drop if least_drop > 0 and steps.min() >= 0 else math.inf


def visits_from(system: LinearSystem, start: Floats) -> Floats:
    visits = system.solve(start, transposed=True)
    if not system.converged or not np.abs(visits).max() < 1e15 or visits.min() < -1e-6 * visits.max():
        raise ValueError(TOO_LONG)
    return visits.clip(0)


def visitation(mdp: MDP, policy: Any, gamma: float = 1.0, *, steps: int | None = None) -> Floats:
    """The expected discounted number of steps taken from each state, in an episode from the start.

    Terminal states have 0. The visits times the policy's mean rewards sum to its value at the start.

    With `steps`, the result is the first terms of that sum, (steps, S): row t is gamma^t times the chance that step t
    is taken from each state. So with gamma = 1, a row sums to the chance that the episode is still going.
    """
    policy, model, pairs = chain_of(mdp, policy)
    gamma = _checks.fraction("gamma", gamma)
    if steps is not None:
        visits = np.empty((_checks.count("steps", steps, 0, MAX_STEPS_TIMES_STATES // mdp.n_states), mdp.n_states))
        for t in range(len(visits)):
            visits[t] = arrivals(model, pairs, gamma, visits[t - 1]) if t else mdp.start_probs * ~mdp.terminal
        return visits
    return visits_of(mdp, model, pairs, gamma)


def visits_of(mdp: MDP, model: Model, pairs: Ints, gamma: float) -> Floats:
    if gamma == 1:
        classes = RecurrentClasses(model, pairs, mdp.start_probs)
        for state in classes.states[:1]:
            raise ValueError(f"with gamma = 1, the visits to state {mdp.states[state]!r} are unbounded: it never ends")
        pairs = classes.pairs
    return visits_from(LinearSystem(model, pairs, gamma), mdp.start_probs) * ~mdp.terminal


def stationary_distribution(mdp: MDP, policy: Any) -> Floats:
    """The long-run share of steps taken from each state, beginning at the start. An episode that ends starts again."""
    classes = RecurrentClasses(*chain_of(mdp, policy)[1:], mdp.start_probs)
    shares = classes.shares if classes.count else np.zeros(0)
    if not classes.converged:
        raise ValueError(TOO_SLOW)
    if classes.count == 1:
        return shares
    visits = visits_from(classes.stopped_at(classes.states), mdp.start_probs)
    if classes.count:  # sooner or later, an episode enters one of the classes and stays
        shares[classes.states] *= classes.totals(visits)[classes.label]
    else:
        shares = visits * ~mdp.terminal
    if not shares.sum() > 0:
        raise ValueError("the policy takes no steps that float64 can count: every episode starts in a terminal state")
    return shares / shares.sum()
