"""How the control methods choose: epsilon-greedy, or by a softmax with a temperature."""

import numpy as np

from ..._jit import Random, Vector, compiled, inlined
from ...envs.interface import Policy, Senses
from ...schedules import Schedule, value_at
from ..choices import best_score, draw_action, epsilon_greedy, greedy
from .trail import TrailRun
from .values import DIVERGED, Sight, locate, read


class ControlRun(TrailRun):
    exploration: Schedule  # epsilon, or the temperature
    softmax: bool
    double: bool  # the weights are two sets side by side


@compiled
def _softmax(q: Vector, senses: Senses, temperature: float) -> float:
    """Write the probabilities to the senses, and return the mean of `q` under them."""
    probs, best, total, mean = senses.probs, best_score(q, senses), 0.0, 0.0
    for action in range(len(q)):
        probs[action] = np.exp((q[action] - best) / temperature) if not senses.masked or senses.allowed[action] else 0
        total += probs[action]
        mean += probs[action] * q[action] if probs[action] else 0.0
    if not total >= 1:
        raise FloatingPointError(DIVERGED)
    for action in range(len(q)):
        probs[action] *= 1 / total
    return mean / total


@compiled
def _draw_softmax(q: Vector, senses: Senses, temperature: float, rng: Random) -> int:
    _softmax(q, senses, temperature)
    return draw_action(senses.probs, rng)


@inlined
def explore(run: ControlRun, q: Vector, senses: Senses, rng: Random) -> int:
    level = value_at(run.exploration, run.steps)
    return _draw_softmax(q, senses, level, rng) if run.softmax else epsilon_greedy(q, senses, level, rng)


@inlined
def expected_value(run: ControlRun, q: Vector) -> float:
    """The mean of `q` over the action that `explore` would choose now."""
    env, level = run.env, value_at(run.exploration, run.steps)
    if run.softmax:
        return _softmax(q, env, level)
    total, n_allowed = 0.0, 0
    for action in range(len(q)):
        if not env.masked or env.allowed[action]:
            total, n_allowed = total + q[action], n_allowed + 1
    return (1 - level) * best_score(q, env) + level * total / n_allowed


@inlined
def mean_of_halves(both: Vector, out: Vector) -> Vector:
    """The action values by which double learning acts."""
    for action in range(len(out)):
        out[action] = 0.5 * (both[action] + both[len(out) + action])
    return out


class ValuePolicy(Policy):
    run: ControlRun
    sight: Sight
    sample: bool

    def __init__(self, run: ControlRun, sample: bool) -> None:
        super().__init__(choose=_choose, run=run, sight=Sight(run.coder, run.weights.shape[1]), sample=sample)


@compiled
def _choose(policy: ValuePolicy, senses: Senses, rng: Random) -> int:
    run = policy.run
    q = read(run, policy.sight, locate(run, policy.sight, senses, 0))
    if run.double:
        q = mean_of_halves(q, senses.probs)
    return explore(run, q, senses, rng) if policy.sample else greedy(q, senses)
