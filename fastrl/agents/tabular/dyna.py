"""Dyna-Q (Sutton): Q-learning that also replays a model of what it has seen."""

from typing import Any

import numpy as np

from ... import _checks
from ..._jit import FlagTable, Index, Ints, Matrix, Struct, Vector, as_index, below, compiled, inlined
from ...envs.run import proceed, step
from ...schedules import Schedule
from ..choices import best_allowed
from ..setup import Setup
from .agents import Control
from .arguments import Rate, exploration_fields, value_fields
from .exploration import ControlRun, explore
from .values import here, step_size, update_entry

MOST_PLANNING_STEPS = 10**6  # a step cannot be interrupted
FIRST_ENTRIES = 256


class Model(Struct):
    """An entry for each outcome that has been seen, in order: a state, an action and where they led."""

    only_latest: bool  # if so, a new outcome of a pair replaces its old one

    size: Index
    states: Ints
    actions: Ints
    next_states: Ints  # -1 if the episode terminated
    rewards: Vector  # the mean
    counts: Vector
    earlier: Ints  # 1 + the entry before it of the same pair, or 0 if there is none

    # For each pair of state and action.
    newest: Ints  # as `earlier`
    top_counts: Matrix  # of its commonest outcome
    allowed: FlagTable

    changing = ("size", "states", "actions", "next_states", "earlier", "newest")
    growing = ("states", "actions", "next_states", "rewards", "counts", "earlier")

    def __init__(self, n_states: int, n_actions: int, only_latest: bool) -> None:
        shape = n_states, n_actions
        super().__init__(
            only_latest=only_latest,
            newest=np.zeros(n_states * n_actions, np.int64),
            top_counts=np.zeros(shape),
            allowed=np.ones(shape, bool),
            **{name: np.zeros(FIRST_ENTRIES, np.int64 if name in self.changing else float) for name in self.growing},
        )

    def grow(self) -> None:
        self.rebind(**{name: np.pad(getattr(self, name), (0, self.size)) for name in self.growing})

    def check(self) -> None:
        (n_states, n_actions), room = self.allowed.shape, len(self.states)
        ranges = [(self.states, 0, n_states), (self.actions, 0, n_actions), (self.next_states, -1, n_states)]
        ranges += [(self.newest, 0, self.size + 1), (self.earlier, 0, np.arange(room) + 1)]
        if not (
            0 <= self.size <= room > 0
            and all(len(getattr(self, name)) == room for name in self.growing)
            and all(((array >= low) & (array < high)).all() for array, low, high in ranges)
        ):
            raise ValueError("the learned model is out of range")


class DynaRun(ControlRun):
    model: Model
    planning_steps: int

    def prepare(self) -> None:
        super().prepare()
        if self.model.size == len(self.model.states):
            self.model.grow()


@inlined
def _remember(model: Model, state: int, action: int, reward: float, next_state: int) -> None:
    pair = as_index(state * model.allowed.shape[1] + action)
    number = model.newest[pair]
    while number and not (model.only_latest or model.next_states[number - 1] == next_state):
        number = model.earlier[number - 1]
    if not number:
        model.earlier[model.size] = model.newest[pair]
        model.size += 1
        number = model.newest[pair] = model.size
    entry = as_index(number - 1)
    model.states[entry], model.actions[entry], model.next_states[entry] = state, action, next_state
    count = model.counts[entry] = 1.0 if model.only_latest else model.counts[entry] + 1
    model.rewards[entry] = reward if count == 1 else model.rewards[entry] + (reward - model.rewards[entry]) / count
    model.top_counts[state, action] = max(model.top_counts[state, action], count)


@compiled
def _loop(run: DynaRun) -> None:
    env, model, q = run.env, run.model, run.weights
    while model.size < len(model.states) and proceed(run):  # if it is full, `prepare` makes room
        state = here(run)
        action = explore(run, q[state], env, run.rng)
        target, terminated, _ = step(run, action)
        next_state = -1 if terminated else here(run)
        _remember(model, state, action, target, next_state)
        if env.masked and not terminated:
            for other in range(env.n_actions):
                model.allowed[next_state, other] = env.allowed[other]
        rate, gamma, masked, weight = step_size(run), run.gamma, env.masked, 1.0
        for _ in range(1 + run.planning_steps):  # the real step, then remembered ones
            if next_state >= 0:
                target += gamma * best_allowed(q[next_state], masked, model.allowed[next_state])
            update_entry(run, state, action, target, weight * rate, weight)
            # Weighting an outcome by its count has the mean effect of drawing it so, and needs no search.
            entry = below(run.rng, model.size)
            state, action = as_index(model.states[entry]), as_index(model.actions[entry])
            target, next_state = model.rewards[entry], model.next_states[entry]
            weight = model.counts[entry] / model.top_counts[state, action]


class DynaQ(Control):
    """Q-learning that follows each real step with `planning_steps` remembered ones. See docs/tabular.md.

    With `model="counts"`, planning weighs the outcomes of a state and action by how often each has been seen. The
    textbook's "latest" keeps only the last, which follows a change at once but is wrong where outcomes are random.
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
        model: str = "counts",
        features: Any = None,
        initial_values: Any = None,
        initial_weights: Any = None,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, gamma, seed)
        fields = value_fields(setup, setup.env.n_actions, features, learning_rate, initial_values, initial_weights)
        if not fields["plain"]:
            raise ValueError("DynaQ's model is a table, so its features must be a Grid or an Aggregation")
        only_latest = _checks.choice("model", model, ("counts", "latest")) == "latest"
        n_states, n_actions = fields["weights"].shape
        run = DynaRun(
            loop=_loop,
            planning_steps=_checks.count("planning_steps", planning_steps, 0, MOST_PLANNING_STEPS),
            model=Model(n_states, n_actions, only_latest),
            **exploration_fields(setup, epsilon, temperature),
            **fields,
        )
        super().__init__(setup, run)
