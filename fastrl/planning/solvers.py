"""The public solvers for discounted and for total reward."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .. import _checks
from .._core.bellman import q_values
from .._core.model import Model
from .._progress import Progress
from ..mdp import MDP
from ..mdp.policies import policy_pairs
from ..mdp.storage import Floats, Ints, owners
from . import methods
from .arguments import model_of, no_finite_value, state_values
from .episodic import Merger, NoFiniteValue, end_components, free_steps
from .iteration import Solver
from .results import Solution, warn_unconverged

Method = Callable[[Solver], Iterator[int]]


def solve(
    mdp: MDP,
    gamma: float,
    *,
    tol: float = 1e-6,
    max_iter: int | None = None,
    initial_values: Any = None,
    progress: bool = True,
) -> Solution:
    """The optimal values and an optimal policy, by whichever methods prove fastest on this model.

    The result's `error_bound` is at most `tol`, and bounds both max |values - V*| and what the policy loses against V*.
    If `max_iter` or the precision of float64 ends the run first, it warns, and gives the bound that does hold.
    """
    return optimise(mdp, gamma, methods.adaptive, tol, max_iter, initial_values, None, progress)


def value_iteration(
    mdp: MDP,
    gamma: float,
    *,
    tol: float = 1e-6,
    max_iter: int | None = None,
    initial_values: Any = None,
    progress: bool = True,
) -> Solution:
    """Like `solve`, by Bellman sweeps alone. `iterations` counts them."""
    return optimise(mdp, gamma, methods.value_iteration, tol, max_iter, initial_values, None, progress)


def policy_iteration(
    mdp: MDP,
    gamma: float,
    *,
    tol: float = 1e-6,
    max_iter: int | None = None,
    initial_values: Any = None,
    initial_policy: Any = None,
    progress: bool = True,
) -> Solution:
    """Like `solve`, by exact evaluation and greedy improvement. `iterations` counts the changes of policy."""
    return optimise(mdp, gamma, methods.policy_iteration, tol, max_iter, initial_values, initial_policy, progress)


def modified_policy_iteration(
    mdp: MDP,
    gamma: float,
    *,
    tol: float = 1e-6,
    max_iter: int | None = None,
    initial_values: Any = None,
    initial_policy: Any = None,
    evaluation_sweeps: int = 20,
    progress: bool = True,
) -> Solution:
    """Like `solve`, with `evaluation_sweeps` under each greedy policy. `iterations` counts the greedy sweeps."""
    evaluation_sweeps = _checks.count("evaluation_sweeps", evaluation_sweeps, 0)
    method = partial(methods.modified_policy_iteration, evaluation_sweeps=evaluation_sweeps)
    return optimise(mdp, gamma, method, tol, max_iter, initial_values, initial_policy, progress)


def optimise(
    mdp: MDP, gamma: float, method: Method, tol: float, max_iter: int | None, values: Any, policy: Any, progress: bool
) -> Solution:
    model, gamma, tol = model_of(mdp), _checks.fraction("gamma", gamma), _checks.positive("tol", tol)
    max_iter = None if max_iter is None else _checks.count("max_iter", max_iter)
    values = None if values is None else state_values("initial_values", mdp, values)
    pairs = None if policy is None else policy_pairs(mdp._storage, policy)
    with Progress("solving", "iterations", _checks.flag("progress", progress)) as bar:
        start = partial(Solver, gamma=gamma, tol=tol, max_iter=max_iter, progress=bar)
        if gamma < 1:
            solver = start(model, values, pairs)
            solver.iterate(method)
            values, pairs = solver.sweeper.values, solver.sweeper.pairs
        else:
            try:
                solver, values, pairs = total_reward(model, values, pairs, start, method)
            except NoFiniteValue as error:
                raise no_finite_value(mdp, *error.args) from None
    converged = solver.error_bound <= tol
    if not converged:
        cause = (
            f"max_iter={solver.max_iter} ended the run"
            if solver.iterations >= solver.max_iter
            else "float64 ran out of digits"
        )
        warn_unconverged(f"{cause} before tol={tol:g} was proven", solver.error_bound, stacklevel=3)
    return Solution(mdp, gamma, values, solver.error_bound, model.actions_of(pairs), converged, solver.iterations)


def total_reward(
    model: Model, values: Floats | None, pairs: Ints | None, start: Callable[..., Solver], method: Method
) -> tuple[Solver, Floats, Ints]:
    """Solve with gamma = 1, after merging the cycles that pay nothing."""
    inside, group = end_components(model, free_steps(model))
    if not inside.any():
        return without_free_cycles(model, values, pairs, start, method)
    merger = Merger(model, inside, group, may_rest=True)
    values = None if values is None else merger.merge_values(values)
    pairs = None if pairs is None else merger.merge_policy(pairs)
    try:
        solver, values, pairs = without_free_cycles(merger.model, values, pairs, start, method)
    except NoFiniteValue as error:
        raise NoFiniteValue(merger.member(error.args[0]), error.args[1]) from None
    return solver, *merger.expand(values, pairs)


def without_free_cycles(
    model: Model, values: Floats | None, pairs: Ints | None, start: Callable[..., Solver], method: Method
) -> tuple[Solver, Floats, Ints]:
    """Solve with gamma = 1. A cycle with a positive reward in it may gain, lose or break even on the whole."""
    paying = (model.reward > 0) & ~model.ends
    if paying.any() and (paying & end_components(model, ~model.ends)[0]).any():
        # Policy iteration enters a cycle only if it gains, and otherwise finds the best of the policies that end.
        probe = start(model, None, None, tol=0.0, max_iter=None)
        probe.may_gain = True
        probe.iterate(methods.policy_iteration)
        best = probe.sweeper.values
        advantage = q_values(model, best, 1.0) - best[owners(model.pair_start)]
        rounding = model.rounding * probe.sweeper.size
        inside, group = end_components(model, advantage >= -16 * (rounding + probe.residual))
        if inside.any():  # these break even: with advantages for rewards, they are cycles that pay nothing
            members = owners(model.pair_start)[inside]
            if best[members].min() < -16 * rounding:
                state = int(members[best[members].argmin()])
                raise NoFiniteValue(state, "it is on a cycle whose rewards cancel out, and ending is worse than that")
            merger = Merger(model.with_rewards(advantage), inside, group, may_rest=False)
            solver = start(merger.model, None, None)
            solver.reward_error = rounding + float(np.abs(advantage[inside]).max())
            solver.iterate(method)
            values, pairs = merger.expand(solver.sweeper.values, solver.sweeper.pairs)
            return solver, best + values, pairs
    solver = best_attempt(model, values, pairs, start, method)
    return solver, solver.sweeper.values, solver.sweeper.pairs


def best_attempt(
    model: Model, values: Floats | None, pairs: Ints | None, start: Callable[..., Solver], method: Method
) -> Solver:
    """Where steps can be free, a run that stalls starts again from below V*: first in a hurry, and then in none.

    Sweeps can find the values and still leave a policy that dawdles, so the last resort is policy iteration.
    """
    best = solver = start(model, values, pairs)
    solver.may_hurry = bool(free_steps(model).any())
    solver.iterate(method)
    retries: list[tuple[Method, bool]] = [(methods.policy_iteration, True), (methods.policy_iteration, False)]
    if method not in (methods.adaptive, methods.policy_iteration):
        retries.insert(0, (method, True))
    for retry, may_hurry in retries if solver.may_hurry else ():
        if best.error_bound <= best.tol or best.iterations >= best.max_iter or not (may_hurry or solver.step_cost):
            break
        solver = start(model, None, None)
        solver.may_hurry, solver.iterations = may_hurry, best.iterations
        solver.evaluate()
        solver.iterate(retry)
        best = solver if solver.error_bound < best.error_bound else best
        best.iterations = solver.iterations
    return best
