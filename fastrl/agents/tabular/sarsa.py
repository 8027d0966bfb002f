"""Sarsa: on-policy control, also expected, n-step and with traces."""

from typing import Any

from ... import _checks
from ..._jit import as_index, compiled
from ...envs.run import proceed, step
from ...features import STATES, TILES
from ...schedules import Schedule, value_at
from ..choices import epsilon_greedy
from ..setup import Setup
from .agents import Control
from .arguments import Rate, checked_n_step, exploration_fields, value_fields
from .exploration import ControlRun, expected_value, explore
from .trail import td_learn
from .values import here, look, look_at_tiles, step_size, tiles_here, update_entry, update_tiles


class SarsaRun(ControlRun):
    expected: bool
    next_action: int  # chosen before the last update

    changing = ("next_action",)

    def check(self) -> None:
        super().check()
        if not 0 <= self.next_action < self.env.n_actions:
            raise ValueError("the next action is out of range")


@compiled
def _table_loop(run: SarsaRun) -> None:
    """`_loop` for one-step Sarsa on a table of states, epsilon-greedy, which is spared the tests of other options."""
    env, q = run.env, run.weights
    while proceed(run):
        if env.elapsed == 0:
            run.next_action = explore(run, q[env.state], env, run.rng)
        state, action = env.state, run.next_action
        target, terminated, _ = step(run, action)
        if not terminated:
            run.next_action = epsilon_greedy(q[env.state], env, value_at(run.exploration, run.steps), run.rng)
            target += run.gamma * q[env.state, as_index(run.next_action)]
        update_entry(run, state, action, target, step_size(run), 1.0)


@compiled
def _tile_loop(run: SarsaRun) -> None:
    """`_table_loop` for tile coding. Each step waits for the last one's action, so every call would add to the wait."""
    env = run.env
    while proceed(run):
        if env.elapsed == 0:
            run.next_action = explore(run, look(run, here(run)), env, run.rng)
        place, action = run.steps & run.slot_mask, run.next_action
        target, terminated, _ = step(run, action)
        if not terminated:
            q = look_at_tiles(run, tiles_here(run))
            run.next_action = epsilon_greedy(q, env, value_at(run.exploration, run.steps), run.rng)
            target += run.gamma * q[as_index(run.next_action)]
        update_tiles(run, place, action, target, step_size(run))


@compiled
def _loop(run: SarsaRun) -> None:
    env, place = run.env, -1
    while proceed(run):
        place = here(run) if place < 0 else place
        if env.elapsed == 0:
            run.next_action = explore(run, look(run, place), env, run.rng)
        action = run.next_action
        reward, terminated, truncated = step(run, action)
        next_place, future = here(run), 0.0
        if not terminated:
            q = look(run, next_place)
            run.next_action = next_action = explore(run, q, env, run.rng)
            future = expected_value(run, q) if run.expected else q[next_action]
        td_learn(run, place, action, reward, future, 1.0)
        place = -1 if terminated or truncated else next_place


_SIMPLE_LOOPS = {STATES: _table_loop, TILES: _tile_loop}


class Sarsa(Control):
    """Learns the action values of the policy that it follows, exploration included. See docs/tabular.md.

    `expected` bootstraps from the mean over the next action, and not from the one drawn.
    """

    def __init__(
        self,
        env: Any,
        *,
        gamma: float = 0.99,
        learning_rate: Rate = None,
        epsilon: float | Schedule | None = None,
        temperature: float | Schedule | None = None,
        expected: bool = False,
        n_step: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        features: Any = None,
        initial_values: Any = None,
        initial_weights: Any = None,
        seed: Any = None,
    ) -> None:
        setup, n_step = Setup(env, gamma, seed), checked_n_step(n_step)
        start = initial_values, initial_weights
        expected, lam = _checks.flag("expected", expected), _checks.fraction("lam", lam)
        exploration = exploration_fields(setup, epsilon, temperature)
        fields = value_fields(
            setup, setup.env.n_actions, features, learning_rate, *start, n_step=n_step, lam=lam, trace=trace
        )
        simple = temperature is None and n_step == 1 and not (lam or expected)
        loop = _SIMPLE_LOOPS.get(fields["coder"].kind, _loop) if simple else _loop
        run = SarsaRun(loop=loop, expected=expected, **exploration, **fields)
        super().__init__(setup, run)
