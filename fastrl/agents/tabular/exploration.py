"""How the control methods choose: epsilon-greedy, or by a softmax with a temperature."""

from typing import Any

import numpy as np

from ..._jit import Random, Vector, as_index, compiled, inlined, select, uniform, vector_at
from ..._jit.blocks import BLOCK, above, exp, first_lanes, load, running_sums, store, total
from ..._jit.ranking import lowest_bit
from ...envs.interface import Policy, Senses
from ...schedules import Schedule, value_at
from ..choices import allowed_lanes, best_score, epsilon_greedy, greedy
from .trail import TrailRun
from .values import DIVERGED, Scratch, locate, read

LOWEST_TEMPERATURE = 1e-300  # whose reciprocal is still finite


class ControlRun(TrailRun):
    exploration: Schedule  # epsilon, or the temperature
    softmax: bool
    double: bool  # the weights are two sets side by side


@inlined
def _odds(q: Vector, senses: Senses, start: int, best: float, temperature: float) -> Any:
    """The softmax's chances for a block of actions, relative to that of the best action."""
    block = load(q, start, allowed_lanes(len(q), senses.masked, senses.allowed, start, BLOCK), -np.inf)
    return exp((block - best) * (1 / max(temperature, LOWEST_TEMPERATURE)))


@compiled
def _softmax_mean(q: Vector, senses: Senses, temperature: float) -> float:
    best, mass, weighted = best_score(q, senses), 0.0, 0.0
    for start in range(0, len(q), BLOCK):
        odds = _odds(q, senses, start, best, temperature)
        mass += total(odds)
        weighted += total(odds * load(q, start, above(odds, 0.0), 0.0))
    return weighted / mass


@compiled
def _draw_softmax(q: Vector, senses: Senses, temperature: float, rng: Random) -> int:
    best, chosen, mass = best_score(q, senses), 0, 0.0
    if len(q) > BLOCK:  # each block takes over with its share of the odds so far
        for start in range(0, len(q), BLOCK):
            share = total(_odds(q, senses, start, best, temperature))
            mass += share
            chosen = select(uniform(rng) * mass < share, start, chosen)
    odds = _odds(q, senses, chosen, best, temperature)
    possible = above(odds, 0.0)
    if not possible:
        raise FloatingPointError(DIVERGED)
    passed = above(running_sums(odds), uniform(rng) * total(odds)) & possible
    return as_index(chosen + lowest_bit(passed or possible))  # only rounding can leave none passed


@inlined
def explore(run: ControlRun, q: Vector, senses: Senses, rng: Random) -> int:
    level = value_at(run.exploration, run.steps)
    return _draw_softmax(q, senses, level, rng) if run.softmax else epsilon_greedy(q, senses, level, rng)


@inlined
def expected_value(run: ControlRun, q: Vector) -> float:
    """The mean of `q` over the action that `explore` would choose now."""
    env, level = run.env, value_at(run.exploration, run.steps)
    if run.softmax:
        return _softmax_mean(q, env, level)
    summed, n_allowed = 0.0, 0
    for action in range(len(q)):
        if not env.masked or env.allowed[action]:
            summed, n_allowed = summed + q[action], n_allowed + 1
    return (1 - level) * best_score(q, env) + level * summed / n_allowed


@inlined
def mean_of_halves(both: Vector, scratch: Scratch) -> Vector:
    """The action values by which double learning acts."""
    n_actions = len(both) >> 1
    for start in range(0, n_actions, BLOCK):
        lanes = first_lanes(n_actions - start)
        summed = load(both, start, lanes, 0.0) + load(both, n_actions + start, lanes, 0.0)
        store(scratch.mean, start, BLOCK, 0.5 * summed)
    return vector_at(scratch.mean, 0, n_actions)


class ValuePolicy(Policy):
    run: ControlRun
    scratch: Scratch

    def __init__(self, run: ControlRun, sample: bool) -> None:
        choose = _choose_exploring if sample else _choose_greedy
        super().__init__(choose=choose, run=run, scratch=Scratch(run.coder, run.weights.shape[1]))


@inlined
def _action_values(policy: ValuePolicy, senses: Senses) -> Vector:
    run = policy.run
    q = read(run, policy.scratch, locate(run, policy.scratch, senses, 0))
    return mean_of_halves(q, policy.scratch) if run.double else q


@compiled
def _choose_greedy(policy: ValuePolicy, senses: Senses, rng: Random) -> int:
    return greedy(_action_values(policy, senses), senses)


@compiled
def _choose_exploring(policy: ValuePolicy, senses: Senses, rng: Random) -> int:
    return explore(policy.run, _action_values(policy, senses), senses, rng)
