"""The algorithms. Each is a generator that `Solver.iterate` drives: each yield asks for one Bellman sweep."""

import math
from collections.abc import Iterator

import numpy as np

from .._core.graphs import acyclic_order
from .._core.linear import Band
from ..mdp.policies import of_pairs
from ..mdp.storage import Floats
from .bounds import change_range
from .extrapolation import Extrapolation
from .iteration import Solver
from .linear import MANY_STATES, LinearSystem

FEW_STATES = 1500  # with fewer, to order them costs more than it saves
SHALLOW, DEEP = 20, 100  # steps across the graph
SHORT_HORIZON = 300  # steps
FOLLOWS = 12  # sweeps under the policy after each greedy one, in Gauss-Seidel


def value_iteration(solver: Solver) -> Iterator[int]:
    return modified_policy_iteration(solver, evaluation_sweeps=0)


def modified_policy_iteration(solver: Solver, evaluation_sweeps: int) -> Iterator[int]:
    sweeper = solver.sweeper
    if solver.given_policy:
        sweeper.follow(evaluation_sweeps)
    # Values that are far too high fall only by a cycle's cost each sweep. Once news of the endings has had time to
    # reach every state, a greedy policy that still cycles shows that, and any policy that ends gives better values.
    patience, earlier = 2 * solver.model.n_states + 1000 if solver.gamma == 1 else math.inf, math.inf
    while True:
        yield 1
        if solver.iterations >= patience:
            if solver.make_policy_end():
                solver.evaluate()
            elif solver.may_hurry and -sweeper.low > max(sweeper.high, earlier / 8):
                return  # a cycle that is all but free holds the values up, so they must come from below
            patience, earlier = 2 * solver.iterations, solver.residual
        sweeper.follow(evaluation_sweeps)


def policy_iteration(solver: Solver) -> Iterator[int]:
    sweeper = solver.sweeper
    if not solver.given_policy:
        yield 0
    # A first policy that knows where the rewards are saves an improvement for each step of the way to them.
    if not solver.given_policy and not solver.given_values:
        if solver.gamma == 1:
            sweeper.pairs[:] = solver.ending_pairs
        elif solver.model.sweep_cost < 40 * solver.model.n_states or mostly_level(sweeper.values):
            solver.find_order()
            start_below(solver)
            gauss_seidel(solver, sweeps=2)
    corrections = 0
    while True:
        solver.evaluate()
        held = sweeper.pairs.copy()
        yield 0
        if solver.gamma == 1:
            solver.make_policy_end()
        if not np.array_equal(held, sweeper.pairs):
            solver.iterations += 1
        elif solver.exact or corrections == 5:
            return
        else:
            corrections += 1


def mostly_level(values: Floats) -> bool:
    return 2 * int(np.count_nonzero(values == np.median(values))) > len(values)


def adaptive(solver: Solver) -> Iterator[int]:
    """Stages, each taken up only when the one before is seen to be slow on this model."""
    yield 1
    yield from backward_passes(solver)
    if solver.gamma < 1 and not solver.all_but_undiscounted:
        yield from cheap_evaluations(solver)
    elif solver.gamma == 1:
        if ends_are_near(solver):
            yield from long_evaluations(solver, patience=2)
        if not solver.given_values:  # greed for the first reward may take ages to end an episode
            solver.sweeper.pairs[:] = solver.ending_pairs
    yield from middle_ways(solver)
    yield from exact_evaluations(solver, quick=False)


def ends_are_near(solver: Solver) -> bool:
    """Whether sweeps may do, with gamma = 1: the graph is shallow, and no step is free, so none dawdles."""
    model = solver.model
    return model.n_states >= FEW_STATES and model.longest_row > 1 and solver.depth < SHALLOW and not solver.may_hurry


def backward_passes(solver: Solver) -> Iterator[int]:
    """If no state can be returned to, one sweep from the last to the first solves the model. Self-loops take a few."""
    if solver.model.n_states > 50 and (order := acyclic_order(solver.model)) is not None:
        for _ in range(4):
            solver.sweeper.gauss_seidel(order)
            yield 1


def cheap_evaluations(solver: Solver) -> Iterator[int]:
    """Policy iteration while a policy is a narrow band, and otherwise its modified form while the chain mixes fast."""
    sweeper, model = solver.sweeper, solver.model
    dense, mixes_fast = model.runs and model.longest_row == model.n_states > 30, True
    narrow_band_cost = 20 * model.policy_cost + 4 * model.sweep_cost + 1e5
    while True:
        sweeps_first = dense and mixes_fast and solver.iterations < 5  # dense models tend to mix within a few steps
        band = None if sweeps_first else Band.factor(model, sweeper.pairs, solver.gamma, narrow_band_cost)
        if band:
            sweeper.values[:] = band.solve(of_pairs(model.reward, sweeper.pairs))
        mixes_fast = not band and follow_policy(solver)
        yield 1
        lagging = not mixes_fast or (solver.iterations > 2 and solver.residual * solver.steps > 1e5 * solver.tol)
        if not band and lagging and (model.longest_row <= 1 or heads_for_goal(solver)):
            return
        # Early policies often mix worse than the best one, so they get some patience.
        if not mixes_fast and (solver.iterations > 16 or not (band or switching_share(solver) > 0.01)):
            return


def switching_share(solver: Solver) -> float:
    """Of the states, in the last sweep. The first sees only rewards, and where they tie it has yet to choose."""
    return 1.0 if solver.iterations == 1 else solver.sweeper.switched / solver.model.n_states


def heads_for_goal(solver: Solver) -> bool:
    """Whether the best state is at a sink, far from the others. Then value flows one way, which suits Gauss-Seidel."""
    sweeper = solver.sweeper
    if solver.model.n_states < FEW_STATES or not solver.sinks.any():
        return False
    best = np.where(sweeper.pairs >= 0, sweeper.values, -np.inf).argmax(0, keepdims=True)
    if solver.gamma < 1 and not solver.sinks[np.append(solver.model.rows(sweeper.pairs[best])[1], best)].any():
        return False
    solver.find_order()
    return solver.depth >= SHALLOW


def follow_policy(solver: Solver, patience: int = 1) -> bool:
    """Sweep under the policy for as long as that pays. Returns whether a few hundred sweeps would evaluate it fully."""
    sweeper, model = solver.sweeper, solver.model
    final = max(solver.tol / solver.steps / 3, model.rounding * sweeper.size / 2)
    share = switching_share(solver)  # while many states still switch, precision would be wasted
    span, goal = solver.residual, max(solver.residual * min(0.1, 3 * share**2), final)
    budget = patience * (12 + model.sweep_cost // model.policy_cost // 3)
    long_rows = model.policy_cost > 50 * model.n_states + 200_000  # then to extrapolate costs less than a sweep
    sweeps, most, extrapolate = 1 if long_rows else 3 * patience, 1 if long_rows else 10 * patience, Extrapolation()
    while True:
        sweeper.follow(sweeps)
        budget -= sweeps
        low, high = change_range(sweeper)
        span, before = high - low, span
        if not goal < span < math.inf:
            return True
        rate = max(math.log(before / span) / sweeps, 1 - solver.gamma, 1e-9)  # the discount alone gives some
        mixes_fast = math.log(span / final) < 400 * rate
        long_tail = 100 if model.n_states > MANY_STATES else 20  # sweeps; to skip them takes memory
        if long_rows or ((share < 0.001 or patience > 1) and math.log(span / goal) > long_tail * rate):
            change = sweeper.values - sweeper.previous
            span *= extrapolate(sweeper.values, change if model.leaks else change - change.mean())
        if budget <= 0 and not (mixes_fast and share < 0.001):
            return mixes_fast
        sweeps = min(max(math.ceil(math.log(span / goal) / rate), 1), most, 4 * sweeps)
        solver.progress.update(solver.iterations, residual=span)


def middle_ways(solver: Solver) -> Iterator[int]:
    """Solve each policy's equations if that is easy. If not, try many sweeps, plain or by Gauss-Seidel."""
    model, pairs = solver.model, solver.sweeper.pairs
    if model.longest_row <= 1:  # every system is easy
        return
    if heads_for_goal(solver):
        if not LinearSystem(model, pairs, solver.gamma, band_order=solver.order).narrow_band:
            yield from sweeps_in_order(solver)
        return
    large, discounted = model.n_states > MANY_STATES, solver.gamma < 1 and not solver.all_but_undiscounted
    if large:
        solver.find_order()
    if not large or not (discounted or solver.depth >= DEEP):  # Krylov iteration takes memory, and is slow if deep
        yield from exact_evaluations(solver, quick=True)
        solver.find_order()
    if LinearSystem(model, pairs, solver.gamma, band_order=solver.order).band:
        return
    if discounted and (solver.depth < DEEP or (solver.steps <= SHORT_HORIZON and not large)):
        yield from long_evaluations(solver)
    else:
        yield from sweeps_in_order(solver)


def long_evaluations(solver: Solver, patience: int = 8) -> Iterator[int]:
    """Modified policy iteration with many sweeps, which are cheap and use every core, while the residual falls."""
    earlier = math.inf
    while solver.residual < earlier / 4:
        earlier = solver.residual
        for _ in range(12):
            follow_policy(solver, patience)
            yield 1


def sweeps_in_order(solver: Solver) -> Iterator[int]:
    """Modified policy iteration by Gauss-Seidel, until it has cost as much as LU would on a grid, or is seen to."""
    model, sweeper = solver.model, solver.sweeper
    start_below(solver)
    allowance, changes = 8 * math.sqrt(model.n_states) * model.policy_cost, [math.inf] * 12
    extrapolate = Extrapolation()
    while allowance > 0:
        if solver.iterations + 1 >= solver.max_iter:
            yield 1
        solver.iterations += 1
        before = sweeper.values.copy() if sweeper.switched < model.n_states / 1000 else None
        cost = model.sweep_cost + sweeper.gauss_seidel(solver.order, FOLLOWS) * model.policy_cost / 4
        allowance -= cost
        change, goal = max(-sweeper.low, sweeper.high), settled_change(solver)
        earlier, changes = changes[0], [*changes[1:], change]
        if change <= goal:
            yield 1
        elif before is not None and extrapolate(sweeper.values, sweeper.values - before) < 1:
            changes = [math.inf] * len(changes)
        elif sweeper.switched < model.n_states / 100 and change < earlier < math.inf:
            rate = math.log(earlier / change) / len(changes)
            patience = 4 if sweeper.switched else 0.5  # a settled policy needs only one exact evaluation
            if math.log(change / goal) * cost > patience * rate * allowance:
                return
        solver.progress.update(solver.iterations, residual=change)


def exact_evaluations(solver: Solver, quick: bool) -> Iterator[int]:
    """Policy iteration. An improvement may reach only one step further, so Gauss-Seidel joins in while it helps."""
    sweeper, due, gap = solver.sweeper, 4, 1
    while True:
        system = solver.evaluate(quick, tol=solver.tol / solver.steps / 8 if solver.gamma < 1 else 0)
        if quick and not system.converged:
            return
        sweeps = max(1, int(system.cost / solver.model.sweep_cost / 4))
        del system  # and its memory
        yield 1
        due -= 1
        if due <= 0:
            improved, held = sweeper.switched, sweeper.pairs.copy()
            gauss_seidel(solver, sweeps)
            due = gap = 1 if np.count_nonzero(sweeper.pairs != held) > 3 * improved else 2 * gap


def start_below(solver: Solver) -> None:
    """Lower the values to beneath V*. Rising from there, a state takes good news at once and ignores stale values."""
    low = min(solver.sweeper.low, 0.0)
    solver.sweeper.shift(low * (solver.gamma * solver.steps if solver.gamma < 1 else 4 * solver.model.n_states))


def settled_change(solver: Solver) -> float:
    return max(solver.tol / solver.steps / 2, solver.model.rounding * solver.sweeper.size)


def gauss_seidel(solver: Solver, sweeps: int) -> None:
    """Greedy sweeps in place, up to so many."""
    sweeper = solver.sweeper
    solver.find_order()
    for _ in range(sweeps):
        sweeper.gauss_seidel(solver.order)
        change = max(-sweeper.low, sweeper.high)
        if change <= settled_change(solver):
            return
        solver.progress.update(solver.iterations, residual=change)
