"""Q-learning (Watkins): off-policy control, also with traces, and double (van Hasselt)."""

from typing import Any

from ... import _checks
from ..._jit import as_index, below, compiled, vector_at
from ...envs.run import proceed, step
from ...features import STATES, TILES
from ...schedules import Schedule, value_at, visits
from ..choices import best_score, epsilon_greedy, fair_greedy
from ..setup import Setup
from .agents import Control
from .arguments import TD_RATE, Rate, exploration_fields, refuse_together, value_fields
from .exploration import ControlRun, explore, mean_of_halves
from .values import here, look, look_at_tiles, step_size, tiles_here, update, update_entry, update_tiles, update_traced

# What Q-learning converges to does not depend on exploration, so it can afford more than the on-policy methods. The
# step size ends as 40 / n: with more, noise swaps close actions, and with less, the values lag at gamma 0.99.
DEFAULT_EPSILON, ONE_STEP_RATE = 0.2, visits(0.5, scale=80)


@compiled
def _table_loop(run: ControlRun) -> None:
    """`_loop` for a table of states, epsilon-greedy and without traces, which is spared the tests of those options."""
    env, q = run.env, run.weights
    while proceed(run):
        state = env.state
        action = epsilon_greedy(q[state], env, value_at(run.exploration, run.steps), run.rng)
        reward, terminated, _ = step(run, action)
        target = reward if terminated else reward + run.gamma * best_score(q[env.state], env)
        update_entry(run, state, action, target, step_size(run), 1.0)


@compiled
def _tile_loop(run: ControlRun) -> None:
    """`_table_loop` for tile coding."""
    env = run.env
    while proceed(run):
        place = here(run) if env.elapsed == 0 else run.steps & run.slot_mask
        action = epsilon_greedy(look_at_tiles(run, place), env, value_at(run.exploration, run.steps), run.rng)
        target, terminated, _ = step(run, action)
        if not terminated:
            target += run.gamma * best_score(look_at_tiles(run, tiles_here(run)), env)
        update_tiles(run, place, action, target, step_size(run))


@compiled
def _loop(run: ControlRun) -> None:
    env, place = run.env, -1
    while proceed(run):
        place = here(run) if place < 0 else place
        q = look(run, place)
        action = explore(run, q, env, run.rng)
        # Earlier steps learn about the greedy policy only for as long as it is followed.
        carry = run.lam > 0 and env.elapsed > 0 and q[action] == best_score(q, env)
        reward, terminated, truncated = step(run, action)
        next_place = here(run)
        target = reward if terminated else reward + run.gamma * best_score(look(run, next_place), env)
        if run.lam:
            update_traced(run, place, action, target, 1.0, carry)
        else:
            update(run, place, action, target, step_size(run))
        place = -1 if terminated or truncated else next_place


@compiled
def _double_loop(run: ControlRun) -> None:
    env, place, n_actions = run.env, -1, run.env.n_actions
    while proceed(run):
        place = here(run) if place < 0 else place
        action = explore(run, mean_of_halves(look(run, place), run.scratch), env, run.rng)
        reward, terminated, truncated = step(run, action)
        next_place, own, target = here(run), below(run.rng, 2) * n_actions, reward
        if not terminated:  # the set that learns picks the next action, and the other one values it
            both = look(run, next_place)
            best = fair_greedy(vector_at(both, own, n_actions), env, run.rng)
            target += run.gamma * both[as_index(n_actions - own + best)]
        update(run, place, own + action, target, step_size(run))
        place = -1 if terminated or truncated else next_place


_SIMPLE_LOOPS = {STATES: _table_loop, TILES: _tile_loop}


class QLearning(Control):
    """Learns the optimal action values while it explores. See docs/tabular.md for the options.

    `double` keeps two sets of values, which removes the bias of the maximum. `lam` gives Watkins's Q(lambda).
    """

    def __init__(
        self,
        env: Any,
        *,
        gamma: float = 0.99,
        learning_rate: Rate = None,
        epsilon: float | Schedule | None = None,
        temperature: float | Schedule | None = None,
        double: bool = False,
        lam: float = 0.0,
        trace: str = "accumulating",
        features: Any = None,
        initial_values: Any = None,
        initial_weights: Any = None,
        seed: Any = None,
    ) -> None:
        double, lam = _checks.flag("double", double), _checks.fraction("lam", lam)
        refuse_together(double=double, lam=lam)
        setup = Setup(env, gamma, seed)
        start = initial_values, initial_weights
        options: dict[str, Any] = {"lam": lam, "trace": trace, "table_rate": TD_RATE if lam else ONE_STEP_RATE}
        exploration = exploration_fields(setup, epsilon, temperature, DEFAULT_EPSILON)
        fields = value_fields(setup, setup.env.n_actions, features, learning_rate, *start, double=double, **options)
        loop = _SIMPLE_LOOPS.get(fields["coder"].kind, _loop) if temperature is None and not lam else _loop
        run = ControlRun(loop=_double_loop if double else loop, double=double, **exploration, **fields)
        super().__init__(setup, run)
