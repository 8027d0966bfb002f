"""Whatever a user passes as `policy`, as a `Policy` that a loop can follow."""

import weakref
from typing import Any

import numpy as np
from gymnasium import spaces
from numba import types
from numba.extending import is_jitted

from .._checks import SUM_TOLERANCE
from .._core.reading import Reader
from .._jit import (
    Ints,
    Matrix,
    PythonCall,
    Random,
    Vector,
    call_python,
    compiled,
    uniform,
)
from .._jit.generators import GENERATOR, checked
from .._jit.user_code import EntryPoint, jit, refuse_global_generators, result_type, shaped
from ..spaces import first_action_of
from .answers import gives_chances, has_own_labels, in_labels, in_spaces, read_chances, wants_rng
from .faults import read_action, read_control
from .interface import Env, Policy, Senses, check_same_spaces
from .random_actions import any_action, draw_action
from .sights import Sights, put

DRAW = -1  # in place of an action, where a function has given probabilities


def as_policy(policy: Any, model: Any, env: Env, seed: int, sample: bool | None = None) -> Policy:
    """`env` is the opened form of `model`. `sample` is for an agent."""
    if hasattr(policy, "make_policy"):  # an agent, whose class is in a higher layer
        check_same_spaces(policy._run.env, env)
        return policy.make_policy(policy.stochastic if sample is None else sample)
    if sample is not None:
        raise TypeError("sample applies only where the policy is an agent")
    if is_random("policy", policy):
        return RandomControls(env.action_space, seed) if len(env.control) else AnyAction(choose=_choose_any)
    if hasattr(policy, "keys") and getattr(policy, "ndim", 1) == 1:  # a dict, or a pandas Series
        policy = model.policy(policy) if hasattr(model, "policy") else policy.__getitem__
    if not callable(policy):
        return TablePolicy(getattr(policy, "policy", policy), env, getattr(model, "terminal", None))
    firsts = int(env.encoding.firsts[0]), first_action_of(env.action_space)
    if has_own_labels(model, *firsts):  # which compiled code does not know
        if is_jitted(policy) and not wants_rng(policy.py_func):
            refuse_global_generators(policy.py_func)
            return TablePolicy(model.policy(in_labels(policy, model)), env, model.terminal)
        return PythonFunction(in_spaces(policy, model, *firsts), env, seed, wants_rng(policy))
    if is_jitted(policy):
        return CompiledFunction(policy, env, seed)
    return PythonFunction(policy, env, seed, wants_rng(policy))


def is_random(name: str, policy: Any) -> bool:
    """Whether a policy is None or "random", which both stand for an even choice among the allowed actions."""
    if isinstance(policy, str) and policy != "random":
        raise ValueError(f"the only {name} that has a name is 'random', not {policy!r}")
    return policy is None or isinstance(policy, str)


@compiled
def _choose_any(policy: Policy, senses: Senses, rng: Random) -> int:
    return any_action(senses, rng)


class AnyAction(Policy):
    """An even choice among the allowed actions."""


class RandomControls(Policy):
    """As `Box.sample` draws: uniform between two bounds, exponential from one, and normal with none."""

    low: Vector
    high: Vector
    rng: np.random.Generator

    def __init__(self, space: Any, seed: int) -> None:
        low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
        super().__init__(choose=_choose_controls, low=low, high=high, rng=np.random.default_rng(seed))


@compiled
def _choose_controls(policy: RandomControls, senses: Senses, rng: Random) -> int:
    for i in range(len(senses.control)):
        low, high = policy.low[i], policy.high[i]
        if low > -np.inf and high < np.inf:
            share = uniform(rng)
            senses.control[i] = (1 - share) * low + share * high
        elif low > -np.inf or high < np.inf:
            gap = -np.log1p(-uniform(rng))
            senses.control[i] = low + gap if low > -np.inf else high - gap
        else:
            senses.control[i] = policy.rng.standard_normal()
    return 0


def by_state_number(table: Any, env: Env) -> Any:
    """A table for a Tuple or MultiDiscrete space may have an axis for each part. This gives it one for them all."""
    flat, grid = (env.encoding.n_states,), tuple(env.encoding.counts.tolist())
    if table.shape == grid:
        return table.reshape(flat)
    return table.reshape(*flat, -1) if table.shape == (*grid, env.n_actions) else table


class TablePolicy(Policy):
    """An action index, or the probabilities of the actions, for each state. Rows of terminal states are ignored."""

    actions: Ints
    probs: Matrix

    def __init__(self, policy: Any, env: Env, terminal: Any) -> None:
        table, n_states, n_actions = np.asarray(policy), env.encoding.n_states, env.n_actions
        if table.dtype.kind not in "biuf" or table.ndim == 0:
            raise TypeError(f"policy must be None, a table, a solution, an agent or a function, not {policy!r}")
        if not n_states or len(env.control):
            raise TypeError("a table can be a policy only where observations and actions are discrete: use a function")
        table = by_state_number(table, env)
        if table.shape == (n_states,):
            fine, rule = (table >= 0) & (table < n_actions) & (table == table // 1), f"an index below {n_actions}"
        elif table.shape == (n_states, n_actions):
            fine = (table >= 0).all(axis=1) & (abs(table.sum(axis=1, dtype=float) - 1) <= SUM_TOLERANCE)
            rule = "probabilities that sum to 1"
        else:
            raise ValueError(
                f"policy must be ({n_states},) action indices or {(n_states, n_actions)} probabilities, "
                f"not of shape {table.shape}"
            )
        if len(wrong := np.flatnonzero(~fine if terminal is None else ~fine & ~terminal)):
            raise ValueError(f"the policy must give {rule} in state {wrong[0]}, not {table[wrong[0]]}")
        if table.ndim == 1:
            super().__init__(choose=_look_up, actions=np.where(fine, table, 0).astype(np.int64))
        else:
            super().__init__(choose=_draw_from_table, probs=np.array(table, float, order="C"))


@compiled
def _look_up(policy: TablePolicy, senses: Senses, rng: Random) -> int:
    return policy.actions[senses.state]


@compiled
def _draw_from_table(policy: TablePolicy, senses: Senses, rng: Random) -> int:
    return draw_action(policy.probs[senses.state], rng)


class PythonFunction(Policy):
    sights: Sights
    ask: PythonCall
    action: int  # or DRAW
    probs: Vector

    def __init__(self, function: Any, env: Env, seed: int, with_rng: bool) -> None:
        super().__init__(choose=_ask_python, sights=Sights(env, 1, False), probs=np.zeros(env.n_actions))
        observation, space, n_actions = self.sights.copier(0), env.action_space, env.n_actions
        extra = (np.random.default_rng(seed),) if with_rng else ()
        first, control, reader = first_action_of(space), env.control, Reader(space.shape)

        def ask_control() -> None:
            answer = function(observation(), *extra)
            if not reader.read(answer, control):
                control[:] = read_control(answer, space)

        def ask_action() -> None:
            answer = function(observation(), *extra)
            if type(answer) in (int, np.int64) and 0 <= (action := int(answer) - first) < n_actions:
                self.action = action
            elif gives_chances(answer, n_actions):
                self.action, self.probs = DRAW, read_chances(answer, space)
            else:
                self.action = read_action(answer, space) - first

        self.ask = ask_control if len(control) else ask_action


@compiled
def _ask_python(policy: PythonFunction, senses: Senses, rng: Random) -> int:
    put(policy.sights, 0, senses)
    call_python(policy.ask)
    return draw_action(policy.probs, rng) if policy.action == DRAW else policy.action


class CompiledFunction(Policy):
    obs: Vector  # a copy in the space's own values, which the function may change
    rng: np.random.Generator

    def __init__(self, function: Any, env: Env, seed: int) -> None:
        space, actions = env.encoding.space, env.action_space
        obs_shape = None if isinstance(space, spaces.Discrete) else space.shape or (len(env.obs),)
        form = (len(env.obs), obs_shape, len(env.control), first_action_of(actions), env.encoding.all_real)
        known = _COMPILED.setdefault(function, {})
        choose = known.get(form) or known.setdefault(form, _compile_policy(function, *form))
        super().__init__(choose=choose, obs=np.zeros(len(env.obs)), rng=np.random.default_rng(seed))


_COMPILED: weakref.WeakKeyDictionary[Any, dict[Any, EntryPoint]] = weakref.WeakKeyDictionary()


def _compile_policy(
    original: Any, size: int, obs_shape: Any, n_controls: int, first_action: int, all_real: bool
) -> EntryPoint:
    refuse_global_generators(original.py_func)
    function, with_rng = jit(original, check_bounds=True), wants_rng(original.py_func)
    is_number, shape, continuous = obs_shape is None, obs_shape or (1,), n_controls > 0
    obs_type = types.int64 if is_number else types.Array(types.float64, len(shape), "C")
    result = result_type(function, (obs_type, GENERATOR)[: 1 + with_rng])
    is_scalar = isinstance(result, types.Number | types.Boolean)
    is_array = isinstance(result, types.Array)
    if not (is_scalar or (continuous and (is_array or isinstance(result, types.UniTuple | types.List)))):
        raise TypeError(f"a policy must return an action, but {original.__name__} returns {result}")

    def choose(policy: CompiledFunction, senses: Senses, rng: Random) -> int:
        for i in range(size):
            policy.obs[i] = senses.obs[i] if all_real else senses.obs[i] + senses.encoding.firsts[i]
        obs = int(policy.obs[0]) if is_number else shaped(policy.obs, 0, shape)
        action = function(obs, checked(policy.rng)) if with_rng else function(obs)
        if not continuous:
            if action != int(action):
                raise ValueError("the policy chose an action that is not a whole number")
            return int(action) - first_action
        controls = (action,) if is_scalar else action.ravel() if is_array else action
        if len(controls) != n_controls:
            raise ValueError("the policy's action does not have the size of the action space")
        for i in range(n_controls):
            senses.control[i] = controls[i]
        return 0

    return EntryPoint(choose)
