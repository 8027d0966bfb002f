"""Monte Carlo prediction and control: learning from the returns of whole episodes."""

from typing import Any

import numpy as np

from ... import _checks
from ..._jit import Matrix, Struct, as_index, compiled, inlined
from ...envs.finite import FiniteEnv
from ...envs.random_actions import any_action
from ...envs.run import proceed, step
from ...schedules import Schedule
from ..setup import Setup
from .agents import Control, Prediction
from .arguments import DEFAULT_EPSILON, SAMPLE_AVERAGE, Rate, exploration_fields, value_fields
from .exploration import ControlRun, expected_value, explore
from .policies import PredictionRun, behave
from .policy_arguments import policy_fields
from .trail import TrailRun, accumulate, position, record, reopen_last
from .values import locate, look, step_size, update, update_entry

# A longer episode is learned in pieces of this length, each like one that a time limit cut off, which bounds memory.
LONGEST_PIECE, ENDLESS_PIECE = 2**17 - 1, 1000
# A greedy policy may never end an episode, and exploring starts explore only when one begins.
EXPLORING_LIMIT = 1000
SMALLEST_RATIO = 1e-300  # dividing by a smaller sum of weights would overflow


class Returns(Struct):
    """How returns are used."""

    piece: int
    last_seen: Matrix  # for first visits, the step at which each entry last learned; else empty
    weighted: bool


def _make_returns(setup: Setup, fields: dict[str, Any], features: Any, first_visit: Any, weighted: bool) -> Returns:
    first_visit = features is None if first_visit is None else _checks.flag("first_visit", first_visit)
    if first_visit and features is not None:
        raise ValueError("first_visit and features cannot be combined: with features every visit counts")
    setup.settle(first_visit=first_visit)
    return Returns(
        piece=ENDLESS_PIECE if setup.env.endless else LONGEST_PIECE,
        last_seen=np.zeros(fields["weights"].shape if first_visit else (0, 0)),
        weighted=weighted,
    )


@compiled
def _learn_episode(run: TrailRun, returns: Returns, future: float) -> None:
    trail, rate = run.trail, step_size(run)
    accumulate(trail, run.gamma, future)
    length, trail.length = trail.length, 0
    if len(returns.last_seen):  # keep only first visits, without a branch
        n_kept, now = 0, float(run.steps)
        for i in range(length):
            at, to = position(trail, i), position(trail, n_kept)
            place, column = as_index(trail.places[at]), as_index(trail.columns[at])
            trail.places[to], trail.columns[to] = place, column
            trail.rewards[to], trail.ratios[to] = trail.rewards[at], trail.ratios[at]
            n_kept += returns.last_seen[place, column] != now
            returns.last_seen[place, column] = now
        length = n_kept
    for i in range(length):
        at = position(trail, i)
        place, column, value, ratio = trail.places[at], trail.columns[at], trail.rewards[at], trail.ratios[at]
        if not returns.weighted:
            update(run, place, column, ratio * value, rate)
        elif ratio > SMALLEST_RATIO:
            update_entry(run, place, column, value, ratio, ratio)


@inlined
def _has_room(run: TrailRun) -> bool:
    """Whether the trail can take another step. If not, the loop returns, and `prepare` makes room."""
    return run.trail.length < len(run.trail.places) - 1


@inlined
def _here(run: TrailRun) -> int:
    return locate(run, run.scratch, run.env, position(run.trail, run.trail.length))


class _MonteCarlo:
    """What the runs of prediction and of control do between calls of their loops."""

    def prepare(self: Any) -> None:
        TrailRun.prepare(self)
        if not _has_room(self):
            self.trail.grow()

    def cut_episode(self: Any) -> None:
        _learn_episode(self, self.returns, reopen_last(self))


class MCPredictionRun(_MonteCarlo, PredictionRun):
    returns: Returns


class MCControlRun(_MonteCarlo, ControlRun):
    returns: Returns
    exploring_starts: bool


@compiled
def _prediction_loop(run: MCPredictionRun) -> None:
    while _has_room(run) and proceed(run):
        place = _here(run)
        action, ratio = behave(run)
        reward, terminated, truncated = step(run, action)
        record(run.trail, place, 0, reward, ratio)
        if terminated or truncated or run.trail.length >= run.returns.piece:
            _learn_episode(run, run.returns, 0.0 if terminated else look(run, _here(run))[0])


@compiled
def _control_loop(run: MCControlRun) -> None:
    env = run.env
    while _has_room(run) and proceed(run):
        place = _here(run)
        if run.exploring_starts and env.elapsed == 0:
            action = any_action(env, run.rng)
        else:
            action = explore(run, look(run, place), env, run.rng)
        reward, terminated, truncated = step(run, action)
        record(run.trail, place, action, reward, 1.0)
        if terminated or truncated or run.trail.length >= run.returns.piece:
            _learn_episode(run, run.returns, 0.0 if terminated else expected_value(run, look(run, _here(run))))


class MCPrediction(Prediction):
    """Learns the values of `policy` as the means of its returns. See docs/tabular.md for the options.

    With `behavior`, that policy acts, and `importance` sampling, "weighted" or "ordinary", corrects for it. An episode
    that is cut off gets the current estimate of its last state in place of the rewards that it never saw.
    """

    def __init__(
        self,
        env: Any,
        policy: Any,
        *,
        gamma: float = 0.99,
        learning_rate: Rate = None,
        first_visit: bool | None = None,
        behavior: Any = None,
        importance: str | None = None,
        features: Any = None,
        initial_values: Any = None,
        initial_weights: Any = None,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, gamma, seed)
        start = initial_values, initial_weights
        fields = value_fields(setup, 0, features, learning_rate, *start, table_rate=SAMPLE_AVERAGE, n_step=0)
        averages = fields["plain"] and learning_rate in (None, SAMPLE_AVERAGE)
        if _checks.choice("importance", importance, (None, "weighted", "ordinary")) == "weighted" and not averages:
            raise ValueError(
                "importance='weighted' is a weighted mean, so it cannot be combined with a learning_rate, "
                "or with features other than a Grid or an Aggregation"
            )
        weighted = averages and importance != "ordinary" and behavior is not None
        setup.settle(importance="weighted" if weighted else "ordinary")
        run = MCPredictionRun(
            loop=_prediction_loop,
            returns=_make_returns(setup, fields, features, first_visit, weighted),
            **policy_fields(setup, policy, behavior),
            **fields,
        )
        super().__init__(setup, run)


class MCControl(Control):
    """Learns action values as the means of returns, and improves its policy after each episode. See docs/tabular.md.

    With `exploring_starts`, which needs an MDP, each episode begins with a random state and action, and `epsilon`
    defaults to 0.
    """

    def __init__(
        self,
        env: Any,
        *,
        gamma: float = 0.99,
        learning_rate: Rate = None,
        epsilon: float | Schedule | None = None,
        temperature: float | Schedule | None = None,
        first_visit: bool | None = None,
        exploring_starts: bool = False,
        features: Any = None,
        initial_values: Any = None,
        initial_weights: Any = None,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, gamma, seed)
        opened, start = setup.env, (initial_values, initial_weights)
        if exploring_starts := _checks.flag("exploring_starts", exploring_starts):
            if not isinstance(opened, FiniteEnv):
                raise ValueError("exploring_starts needs an MDP, which can start anywhere: see rl.MDP.from_gymnasium")
            opened.start_anywhere()
            if not opened.has_time_limit:
                opened.max_steps, opened.endless = max(EXPLORING_LIMIT, opened.encoding.n_states), False
        fields = value_fields(
            setup, opened.n_actions, features, learning_rate, *start, table_rate=SAMPLE_AVERAGE, n_step=0
        )
        run = MCControlRun(
            loop=_control_loop,
            returns=_make_returns(setup, fields, features, first_visit, False),
            exploring_starts=exploring_starts,
            **exploration_fields(setup, epsilon, temperature, 0.0 if exploring_starts else DEFAULT_EPSILON),
            **fields,
        )
        super().__init__(setup, run)
