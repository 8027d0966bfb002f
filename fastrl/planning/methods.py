"""The algorithms. Each is a generator that `Run.iterate` drives: a yield is one Bellman sweep, and says what to count."""

import math
from collections.abc import Iterator

import numpy as np

from .._core.linear import Band
from ..mdp.policies import of_pairs
from .bounds import change_range
from .iteration import Run


def value_iteration(run: Run) -> Iterator[int]:
    return modified_policy_iteration(run, evaluation_sweeps=0)


def modified_policy_iteration(run: Run, evaluation_sweeps: int) -> Iterator[int]:
    sweeper = run.sweeper
    if run.given_policy:
        for _ in range(evaluation_sweeps):
            sweeper.follow()
    # Values that are far too high fall only by a cycle's cost each sweep. Once news of the endings has had time to
    # reach every state, a greedy policy that still cycles shows that, and any policy that ends gives better values.
    patience = 2 * run.model.n_states + 1000 if run.gamma == 1 else math.inf
    while True:
        yield 1
        if run.iterations >= patience:
            patience *= 2
            if run.make_policy_end():
                run.evaluate()
        for _ in range(evaluation_sweeps):
            sweeper.follow()


def policy_iteration(run: Run) -> Iterator[int]:
    sweeper = run.sweeper
    if not run.given_policy:
        yield 0
        if not run.given_values:  # a start that knows where the rewards are saves an improvement for each step to them
            start_below(run)
            gauss_seidel(run, 2)
    while True:
        run.evaluate()
        held = sweeper.pairs.copy()
        yield 0
        if run.gamma == 1:
            run.make_policy_end()
        if np.array_equal(held, sweeper.pairs):
            return
        run.iterations += 1


def adaptive(run: Run) -> Iterator[int]:
    """Evaluate each greedy policy in the cheapest way that works, and turn to Gauss-Seidel if improvement crawls."""
    sweeper, model = run.sweeper, run.model
    yield 1
    if run.gamma < 1:
        switched = math.inf
        while evaluate_cheaply(run):
            yield 1
            if run.iterations > 5 and sweeper.switched > 0.7 * switched:
                break
            switched = sweeper.switched

    start_below(run)
    # What sparse LU costs on a grid. Until Gauss-Seidel has spent that much, hard systems are left alone.
    allowance = 6 * math.sqrt(model.n_states) * model.policy_cost / model.sweep_cost
    sweeps, spent, easy = 2, 0.0, True
    while True:
        if gauss_seidel(run, sweeps):
            yield 1
            spent += sweeps
            if spent < allowance:
                continue
        spent += sweeps
        if easy or spent >= allowance:
            system = run.evaluate(quick=spent < allowance, tol=run.tol / run.steps / 8 if run.gamma < 1 else 0)
            easy = system.converged
            sweeps = max(2, int(system.cost / model.sweep_cost / 2)) if easy else int(allowance) + 2
            if not easy:
                continue
        yield 1


def evaluate_cheaply(run: Run) -> bool:
    """Bring the values near to the policy's, by a narrow band or a few sweeps. Returns whether that worked."""
    sweeper, model = run.sweeper, run.model
    band = Band.factor(model, sweeper.pairs, run.gamma, 20 * model.policy_cost + 4 * model.sweep_cost + 1e5)
    if band:
        sweeper.values[:] = band.solve(of_pairs(model.reward, sweeper.pairs))
        return True
    # While many states still switch, an exact evaluation would be wasted.
    start = run.residual
    goal = max(start * min(0.03, (sweeper.switched / model.n_states) ** 2), run.tol / run.steps / 4)
    budget = 8 + 2 * model.sweep_cost // model.policy_cost
    while True:
        for _ in range(budget):
            sweeper.follow()
            low, high = change_range(sweeper)
            if high - low <= max(goal, model.rounding * sweeper.size):
                return True
        if not high - low < start / 2:
            return False
        start = high - low
        run.progress.update(run.iterations, residual=start)


def start_below(run: Run) -> None:
    """Lower the values to beneath V*. Rising from there, a state takes good news at once and ignores stale values."""
    sweeper = run.sweeper
    low = min(change_range(sweeper)[0], 0.0)
    run.order  # noqa: B018 (found while the values still tell the states apart)
    sweeper.shift(low * (run.gamma * run.steps if run.gamma < 1 else 4 * run.model.n_states))


def gauss_seidel(run: Run, sweeps: int) -> bool:
    """Sweep in place, up to so many times. Returns whether the values have settled."""
    sweeper = run.sweeper
    for sweep in range(sweeps):
        sweeper.gauss_seidel(run.order, sweep % 2 == 1)
        change = max(-sweeper.low, sweeper.high)
        if change <= max(run.tol / run.steps / 2, run.model.rounding * sweeper.size):
            return True
        run.progress.update(run.iterations, residual=change)
    return False
