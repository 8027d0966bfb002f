"""From the `policy` and `behavior` arguments of prediction to the fields of its run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._checks import SUM_TOLERANCE
from ..._jit import (
    Flags,
    FlagTable,
    Matrix,
    compiled,
)
from ...envs.answers import in_labels, read_chances
from ...envs.interface import Env, check_same_spaces
from ...envs.policies import by_state_number, is_random
from ...mdp import MDP
from ...mdp.labels import is_by_label
from ...mdp.policies import policy_array
from ...mdp.storage import real_array
from ..base import Agent
from ..setup import Setup
from .policies import UNCOVERED, FixedPolicy

MOST_TABULATED_STATES = 2**14  # beyond this a function is asked at each step, and not once for every state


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


def _fixed_policy(name: str, policy: Any, setup: Setup) -> FixedPolicy:
    env, mdp = setup.env, setup.source.env
    n_states, is_model = env.encoding.n_states, isinstance(mdp, MDP)
    if isinstance(policy, Agent):
        check_same_spaces(policy._run.env, env)
        agent: Any = policy
        policy = agent.policy if n_states else agent.action_probabilities if agent.stochastic else agent.act
    if is_random(name, policy):
        if not is_model:
            return FixedPolicy(env, None, None)
        allowed = ~env.masks.forbidden if env.masked else np.ones((n_states, env.n_actions))
        return FixedPolicy(env, _checked_table(name, allowed / allowed.sum(1, keepdims=True), env, mdp), None)
    if is_model:
        rule = in_labels(policy, mdp) if callable(policy) else getattr(policy, "policy", policy)
        table = _asked_twice(name, policy, lambda: policy_array(mdp._storage, rule))
    elif callable(policy) or is_by_label(policy):
        function = policy if callable(policy) else policy.__getitem__
        if not 0 < n_states <= MOST_TABULATED_STATES:
            return FixedPolicy(env, None, function)
        table = _asked_twice(name, policy, lambda: _tabulate(function, env))
    elif n_states:
        table = getattr(policy, "policy", policy)
    else:
        raise TypeError(f"on {env.encoding.space}, {name} must be a function of the observation, an agent or 'random'")
    table = real_array(name, table).copy()
    setup.settle(**{name: table})  # a function, a dict or an agent is saved as its array
    return FixedPolicy(env, _checked_table(name, table, env, mdp), None)


def _asked_twice(name: str, policy: Any, tabulate: Callable[[], Any]) -> Any:
    """A function that draws its action would be frozen into one arbitrary deterministic policy."""
    table = tabulate()
    if callable(policy) and not np.array_equal(table, tabulate()):
        raise ValueError(f"{name} gives different answers for one state: return the probabilities, and do not draw")
    return table


def _tabulate(function: Any, env: Env) -> Matrix:
    """A space may hold observations that never come up. Where a lookup fails, the row is left at 0."""
    table = np.zeros((env.encoding.n_states, env.n_actions))
    for state, obs in enumerate(env.encoding.each(env.encoding.every_row())):
        try:
            answer = function(obs)
        except LookupError:
            continue
        table[state] = read_chances(answer, env.action_space)
    return table


def _checked_table(name: str, table: Any, env: Env, mdp: Any) -> tuple[Matrix, Matrix]:
    """Probabilities and their running sums, from (states,) action numbers or (states, actions) probabilities."""
    shape = env.encoding.n_states, env.n_actions
    table = by_state_number(table, env)
    if table.shape == shape[:1]:
        probs = (table[:, None] == np.arange(env.n_actions)).astype(float)
    elif table.shape == shape:
        probs = table.copy()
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
