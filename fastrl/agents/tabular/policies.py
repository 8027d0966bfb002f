"""The fixed policies of prediction: the one that is evaluated, and the one that acts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._checks import SUM_TOLERANCE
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
from ...envs.interface import Env, Policy, Senses
from ...envs.random_actions import draw_action
from ...mdp.storage import real_array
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
        super().__init__(choose=_draw if sample else _likeliest, row=np.zeros(env.n_actions))
        self.env, self.function = env, function
        probs, cumulative = table or np.zeros((2, 0, 0))
        self.rebind(probs=probs, cumulative=cumulative)
        if function is not None:
            self.rebind(asks=True, ask=self._ask, obs=np.zeros(len(env.obs)))

    def as_policy(self, sample: bool) -> Policy:
        """A twin with working arrays of its own."""
        return FixedPolicy(self.env, (self.probs, self.cumulative), self.function, sample)

    def _ask(self) -> None:
        self.row = ask_function(self.function, self.env, self.obs)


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


def ask_function(function: Any, env: Env, row: Vector) -> Vector:
    """The probabilities at a standardised row. The function gives an action, a dict of them by action, or them all."""
    answer = function(env.encoding.observations(row + env.encoding.firsts))
    if isinstance(answer, Mapping) or np.ndim(answer) == 0:
        probs = np.zeros(env.n_actions)
        for action, prob in answer.items() if isinstance(answer, Mapping) else [(np.asarray(answer).item(), 1.0)]:
            if action not in (actions := range(start := int(env.action_space.start), start + env.n_actions)):
                raise ValueError(f"the policy chose {action!r}, which is not an action of {env.action_space}")
            probs[actions.index(action)] = prob
    else:
        probs = real_array("the policy's answer", answer)
    if probs.shape != (env.n_actions,) or not (probs.min() >= 0 and abs(probs.sum() - 1) <= SUM_TOLERANCE):
        raise ValueError(f"the policy must give an action, or {env.n_actions} probabilities that sum to 1: {answer!r}")
    return probs
