"""Dyna-Q (Sutton): Q-learning that also replays a model of what it has seen."""

from typing import Any

import numpy as np

from ... import _checks
from ..._jit import FlagTable, Index, Ints, Struct, Vector, as_index, below, compiled, inlined
from ...envs.run import proceed, step
from ...schedules import Schedule
from ..choices import best_allowed
from ..setup import Setup
from .agents import Control
from .arguments import Rate, exploration_fields, value_fields
from .exploration import ControlRun, explore
from .values import here, step_size, update_entry

MOST_PLANNING_STEPS = 10**6  # a step cannot be interrupted


class Model(Struct):
    """The last outcome of each pair of state and action that has been tried, in the order of first trial."""

    size: Index
    states: Ints
    actions: Ints
    rewards: Vector
    next_states: Ints  # -1 if the episode terminated
    numbers: Ints  # for each pair, 1 + its entry, or 0 if it has none
    allowed: FlagTable

    changing = ("size", "states", "actions", "next_states", "numbers")

    def __init__(self, n_states: int, n_actions: int) -> None:
        size = n_states * n_actions
        whole = {name: np.zeros(size, np.int64) for name in ("states", "actions", "next_states", "numbers")}
        super().__init__(rewards=np.zeros(size), allowed=np.ones((n_states, n_actions), bool), **whole)

    def check(self) -> None:
        n_states, n_actions = self.allowed.shape
        ranges = [(self.states, 0, n_states), (self.actions, 0, n_actions), (self.next_states, -1, n_states)]
        if self.size != np.count_nonzero(self.numbers) or not all(
            ((array >= low) & (array < high)).all() for array, low, high in [*ranges, (self.numbers, 0, self.size + 1)]
        ):
            raise ValueError("the learned model is out of range")


class DynaRun(ControlRun):
    model: Model
    planning_steps: int


@inlined
def _remember(model: Model, state: int, action: int, reward: float, next_state: int) -> int:
    pair = as_index(state * model.allowed.shape[1] + action)
    if not model.numbers[pair]:
        model.size += 1
        model.numbers[pair] = model.size
    entry = as_index(model.numbers[pair] - 1)
    model.states[entry], model.actions[entry] = state, action
    model.rewards[entry], model.next_states[entry] = reward, next_state
    return entry


@compiled
def _loop(run: DynaRun) -> None:
    env, model, q = run.env, run.model, run.weights
    while proceed(run):
        state = here(run)
        action = explore(run, q[state], env, run.rng)
        reward, terminated, _ = step(run, action)
        next_state = here(run)
        entry = _remember(model, state, action, reward, -1 if terminated else next_state)
        if env.masked and not terminated:
            for other in range(env.n_actions):
                model.allowed[next_state, other] = env.allowed[other]
        rate, gamma, masked = step_size(run), run.gamma, env.masked
        for _ in range(1 + run.planning_steps):  # the real step, then remembered ones
            target, next_state = model.rewards[entry], model.next_states[entry]
            if next_state >= 0:
                target += gamma * best_allowed(q[next_state], masked, model.allowed[next_state])
            update_entry(run, model.states[entry], model.actions[entry], target, rate, 1.0)
            entry = below(run.rng, model.size)


class DynaQ(Control):
    """Q-learning that follows each real step with `planning_steps` remembered ones. See docs/tabular.md.

    The model keeps the last outcome of each pair, and planning draws evenly from the pairs that have been tried.
    """

    def __init__(
        self,
        env: Any,
        *,
        gamma: float = 0.99,
        learning_rate: Rate = None,
        epsilon: float | Schedule | None = None,
        temperature: float | Schedule | None = None,
        planning_steps: int = 5,
        features: Any = None,
        initial_values: Any = None,
        initial_weights: Any = None,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, gamma, seed)
        fields = value_fields(setup, setup.env.n_actions, features, learning_rate, initial_values, initial_weights)
        if not fields["plain"]:
            raise ValueError("DynaQ's model is a table, so its features must be a Grid or an Aggregation")
        run = DynaRun(
            loop=_loop,
            planning_steps=_checks.count("planning_steps", planning_steps, 0, MOST_PLANNING_STEPS),
            model=Model(*fields["weights"].shape),
            **exploration_fields(setup, epsilon, temperature),
            **fields,
        )
        super().__init__(setup, run)
