"""The fixed policies of prediction: the one that is evaluated, and the one that acts."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._jit import (
    Flags,
    FlagTable,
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
from ...envs.interface import Env, Policy, Senses, check_same_spaces
from ...mdp import MDP
from ...mdp.policies import policy_array
from ...mdp.storage import SUM_TOLERANCE, real_array
from ...spaces import Encoding
from ..base import Agent
from ..choices import draw_action, greedy
from ..setup import Setup
from .trail import TrailRun

MOST_TABULATED_STATES = 2**14  # beyond this a function is asked at each step, and not once for every state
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
        self.row = _answer(self.function, self.env, self.obs)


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


def policy_fields(setup: Setup, policy: Any, behavior: Any) -> dict[str, Any]:
    target = _fixed_policy("policy", policy, setup)
    acting = target if behavior is None else _fixed_policy("behavior", behavior, setup)
    tabulated = bool(len(target.probs) and len(acting.probs))
    if behavior is not None and tabulated:
        uncovered = (target.probs > 0) & (acting.probs == 0) & acting.probs.any(1, keepdims=True)
        if uncovered.any():
            state, action = np.argwhere(uncovered)[0]
            raise ValueError(f"{UNCOVERED}, but never takes action number {action} in state number {state}")
    if tabulated and not isinstance(setup.source.env, MDP):  # only the slower path notices a state with no answer
        tabulated = all(policy.probs.any(1).all() for policy in (target, acting))
    return {"target": target, "behavior": acting, "off_policy": behavior is not None, "tabulated": tabulated}


def every_observation(encoding: Encoding) -> Matrix:
    """A row for each state, as `standardise` takes it."""
    return np.stack(np.unravel_index(np.arange(encoding.n_states), encoding.counts), 1) + encoding.firsts.astype(float)


def _fixed_policy(name: str, policy: Any, setup: Setup) -> FixedPolicy:
    env, mdp = setup.env, setup.source.env
    n_states, is_model = env.encoding.n_states, isinstance(mdp, MDP)
    if isinstance(policy, Agent):
        check_same_spaces(policy._run.env, env)
        agent: Any = policy
        policy = agent.policy if n_states else agent.action_probabilities if agent.stochastic else agent.act
    if policy is None or isinstance(policy, str):
        if policy not in (None, "random"):
            raise ValueError(f"the only {name} that has a name is 'random', not {policy!r}")
        if not is_model:
            return FixedPolicy(env, None, None)
        allowed = ~env.masks.forbidden if env.masked else np.ones((n_states, env.n_actions))
        return FixedPolicy(env, _checked_table(name, allowed / allowed.sum(1, keepdims=True), env, mdp), None)
    if is_model:
        table = _asked_twice(name, policy, lambda: policy_array(mdp._storage, _in_labels(policy, mdp)))
    elif callable(policy) or isinstance(policy, Mapping):
        function = policy if callable(policy) else policy.__getitem__
        if not 0 < n_states <= MOST_TABULATED_STATES:
            return FixedPolicy(env, None, function)
        table = _asked_twice(name, policy, lambda: _tabulate(function, env))
    elif n_states:
        table = policy
    else:
        raise TypeError(f"on {env.encoding.space}, {name} must be a function of the observation, an agent or 'random'")
    table = real_array(name, table).copy()
    setup.settle(**{name: table})  # a function, a dict or an agent is saved as its array
    return FixedPolicy(env, _checked_table(name, table, env, mdp), None)


def _in_labels(policy: Any, mdp: MDP) -> Any:
    """A function may list the probabilities of all actions, as in any other environment. No label is a list."""

    def rule(state: Any) -> Any:
        answer = policy(state)
        is_row = isinstance(answer, list | np.ndarray) and np.shape(answer) == (mdp.n_actions,)
        return dict(zip(mdp.actions, answer, strict=True)) if is_row else answer

    return rule if callable(policy) else policy


def _asked_twice(name: str, policy: Any, tabulate: Callable[[], Any]) -> Any:
    """A function that draws its action would be frozen into one arbitrary deterministic policy."""
    table = tabulate()
    if callable(policy) and not np.array_equal(table, tabulate()):
        raise ValueError(f"{name} gives different answers for one state: return the probabilities, and do not draw")
    return table


def _tabulate(function: Any, env: Env) -> Matrix:
    """A space may hold observations that never come up. Where a lookup fails, the row is left at 0."""
    rows = every_observation(env.encoding) - env.encoding.firsts
    table = np.zeros((len(rows), env.n_actions))
    for state, row in enumerate(rows):
        with contextlib.suppress(LookupError):
            table[state] = _answer(function, env, row)
    return table


def _answer(function: Any, env: Env, row: Vector) -> Vector:
    """A function's answer as probabilities. It gives an action, a dict of probabilities by action, or all of them."""
    answer = function(_only(env.encoding.observations(row[None])))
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


def _only(batch: Any) -> Any:
    """The observation in a batch of one."""
    if isinstance(batch, dict):
        return {key: _only(part) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map(_only, batch))
    return batch[0] if batch.ndim > 1 else batch.item()


def _checked_table(name: str, table: Any, env: Env, mdp: Any) -> tuple[Matrix, Matrix]:
    """Probabilities and their running sums, from (states,) action numbers or (states, actions) probabilities."""
    shape = env.encoding.n_states, env.n_actions
    grid = tuple(env.encoding.counts.tolist())  # a Tuple of Discrete parts may have an axis for each
    if table.shape in (shape[:1], grid):
        probs = (table.reshape(-1, 1) == np.arange(env.n_actions)).astype(float)
    elif table.shape in (shape, (*grid, env.n_actions)):
        probs = table.reshape(shape).copy()
    else:
        raise ValueError(
            f"{name} must be ({shape[0]},) action numbers or {shape} probabilities, not of shape {table.shape}"
        )
    cumulative = np.empty((shape[0], shape[1] - 1))
    if isinstance(mdp, MDP):
        state = _normalise(probs, cumulative, env.masks.forbidden, mdp._storage.terminal.copy())
    else:
        unanswered = ~probs.any(1) & (table.size == probs.size and env.n_actions > 1)
        state = _normalise(probs, cumulative, env.masks.forbidden, unanswered)
        probs[unanswered] = 0
    if state >= 0:
        raise ValueError(
            f"in state number {state}, {name} gives {table.reshape(shape[0], -1)[state].squeeze()}: it must be an "
            f"allowed action of 0 to {shape[1] - 1}, or probabilities of the allowed actions that sum to 1"
        )
    return probs, cumulative


@compiled
def _normalise(probs: Matrix, cumulative: Matrix, forbidden: FlagTable, ignored: Flags) -> int:
    """Make each row sum to 1, and fill `cumulative`. Returns the first state whose row is wrong, or -1."""
    for state in range(len(probs)):
        row, total, last = probs[state], 0.0, 0
        for action in range(len(row)):
            if ignored[state]:
                row[action] = 1 / len(row)
            if row[action]:
                if row[action] < 0 or (len(forbidden) and forbidden[state, action]):
                    return state
                total, last = total + row[action], action
        if not abs(total - 1) <= SUM_TOLERANCE:
            return state
        running = 0.0
        for action in range(len(row)):
            row[action] /= total
            running += row[action]
            if action < len(row) - 1:  # rounding must never lead past the last action that has a chance
                cumulative[state, action] = running if action < last else np.inf
    return -1
