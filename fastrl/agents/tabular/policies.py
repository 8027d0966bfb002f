"""The fixed policies of prediction: the one that is evaluated, and the one that acts."""

from typing import Any

import numpy as np

from ..._jit import (
    Matrix,
    PythonCall,
    Random,
    Vector,
    as_index,
    call_python,
    compiled,
    inlined,
    uniform,
)
from ..._jit.blocks import BLOCK, above, first_lanes, load
from ..._jit.ranking import count_bits
from ...envs.answers import read_chances
from ...envs.interface import Env, Policy, Senses
from ...envs.random_actions import draw_action
from ..choices import greedy
from .trail import TrailRun

UNCOVERED = "behavior must give a chance to every action that policy may take"


class FixedPolicy(Policy):
    """A table of probabilities, a Python function, or with neither an even choice among the allowed actions."""

    probs: Matrix
    cumulative: Matrix
    asks: bool
    ask: PythonCall  # from `obs` to `row`
    obs: Vector
    row: Vector  # the probabilities for the latest observation

    def __init__(self, env: Env, table: tuple[Matrix, Matrix] | None, function: Any, sample: bool = True) -> None:
        probs, cumulative = table or np.zeros((2, 0, 0))
        choose = _draw if sample else _likeliest
        super().__init__(choose=choose, row=np.zeros(env.n_actions), probs=probs, cumulative=cumulative)
        self.env, self.function = env, function
        if function is not None:
            self.rebind(asks=True, ask=self._ask, obs=np.zeros(len(env.obs)))

    def as_policy(self, sample: bool) -> Policy:
        """A twin with working arrays of its own."""
        return FixedPolicy(self.env, (self.probs, self.cumulative), self.function, sample)

    def _ask(self) -> None:
        encoding = self.env.encoding
        answer = self.function(encoding.observations(self.obs + encoding.firsts))
        self.row = read_chances(answer, self.env.action_space)


class PredictionRun(TrailRun):
    target: FixedPolicy
    behavior: FixedPolicy
    off_policy: bool
    tabulated: bool  # both policies are tables

    unsaved = ("target", "behavior")


@compiled
def _fill_row(policy: FixedPolicy, senses: Senses) -> None:
    row, total = policy.row, 0.0
    if policy.asks:
        for i in range(len(policy.obs)):
            policy.obs[i] = senses.obs[i]
        call_python(policy.ask)
    for action in range(len(row)):
        allowed = not senses.masked or senses.allowed[action]
        if len(policy.probs):
            row[action] = policy.probs[senses.state, action]
        elif not policy.asks:
            row[action] = allowed
        if row[action] and not allowed:
            raise ValueError("the policy gives a chance to an action that is not allowed")
        total += row[action]
    if not total:
        raise ValueError("the policy gives no action for an observation that has come up")
    for action in range(len(row)):
        senses.probs[action] = row[action] = row[action] / total


@compiled
def _draw(policy: FixedPolicy, senses: Senses, rng: Random) -> int:
    _fill_row(policy, senses)
    return draw_action(policy.row, rng)


@compiled
def _likeliest(policy: FixedPolicy, senses: Senses, rng: Random) -> int:
    _fill_row(policy, senses)
    return greedy(policy.row, senses)


@compiled
def _behave(run: PredictionRun) -> tuple[int, float]:
    action, target, behavior = _draw(run.behavior, run.env, run.rng), run.target.row, run.behavior.row
    if not run.off_policy:
        return action, 1.0
    _fill_row(run.target, run.env)
    for other in range(len(target)):
        if target[other] and not behavior[other]:
            raise ValueError(UNCOVERED)
    return action, target[action] / behavior[action]


@inlined
def behave(run: PredictionRun) -> tuple[int, float]:
    """Draw an action, and give its ratio of importance sampling."""
    if not run.tabulated:
        return _behave(run)
    state, draw, cumulative = run.env.state, uniform(run.rng), run.behavior.cumulative
    action = size = cumulative.shape[1]
    start = 0
    while start < size:
        action -= count_bits(above(load(cumulative, state * size + start, first_lanes(size - start), 0.0), draw))
        start += BLOCK
    action = as_index(action)
    return action, run.target.probs[state, action] / run.behavior.probs[state, action] if run.off_policy else 1.0
