"""REINFORCE (Williams): follow the gradient of each action's log probability, weighted by the return after it."""

import math
import warnings
from typing import Any, ClassVar

from ... import kernels
from ..._jit import Index, Ints, as_index, call, compiled, inlined, vector_at
from ...envs.run import out_of_time, proceed, step
from .approximators import add_gradient, compute_outputs, load_steps, outputs_at, share_inputs
from .run import GradientRun, adopt_reward_scale, choose, flushed, look
from .scaling import note_inputs, note_reward, update_input_scale
from .steps import check_range
from .sums import fade, transfer
from .trainees import Trainee, step_against, value_errors

LONGEST_PIECE, MOST_PIECE_INPUTS = 512, 2**20
SUSPICIOUS_LENGTH = 10**7
SHORT_EPISODE, MOST_PACE = 50, 4.0


def piece_length(env: Any, is_network: bool) -> int:
    width = env.encoding.n_inputs if is_network else len(env.obs)
    return max(min(LONGEST_PIECE, MOST_PIECE_INPUTS // max(width, env.n_actions)), 1)


class EpisodicRun(GradientRun):
    """A run that learns from whole episodes."""

    episodes_per_update: int
    episodes_gathered: int
    length: Index  # how many rows of `taken` are in use
    horizon: int  # the time limit, as earlier episodes have shown it; 0 until one is truncated

    changing: ClassVar[tuple[str, ...]] = ("episodes_gathered", "length", "horizon")

    def trainees(self) -> list[Trainee]:
        return [self.actor, self.critic] if self.has_critic else [self.actor]

    def prepare(self) -> None:
        super().prepare()
        if not self.env.has_time_limit and (self.env.endless or self.env.elapsed > SUSPICIOUS_LENGTH):
            self.complain_of_endless_episodes()

    def complain_of_endless_episodes(self) -> None:
        message = "REINFORCE learns only when episodes end, and these do not: set max_steps, or use ActorCritic"
        warnings.warn(message, RuntimeWarning, stacklevel=6)


class ReinforceRun(EpisodicRun):
    """Sums the terms of whole episodes, of any length, in constant memory.

    The actor keeps the activations of the latest piece of the episode, so nothing is evaluated twice. A term is linear
    in its return, so a piece can be added with the rewards seen so far, while a trace holds what later ones will add.
    """

    has_activations: bool  # files leave them out
    recent_length: float  # of episodes: a moving average

    unsaved = ("has_activations",)

    def __init__(self, **fields: Any) -> None:
        super().__init__(**{"loop": _loop} | fields)

    def cut_episode(self) -> None:
        super().cut_episode()
        self.length = 0
        for trainee in self.trainees():
            fade(trainee.trace, 0.0)

    def prepare(self) -> None:
        super().prepare()
        if not self.has_activations and self.length:
            _recall_activations(self)
        self.has_activations = True

    def check(self) -> None:
        super().check()
        check_range("the length of the episode under way", self.length, len(self.taken))


@compiled
def _loop(run: ReinforceRun) -> None:
    while proceed(run):
        terminated, truncated = take_step(run)
        if (terminated or truncated) and count_episode(run, truncated):
            _update(run)
        if run.length == 0 and out_of_time(run):
            return


@compiled
def _recall_activations(run: ReinforceRun) -> None:
    load_steps(run.actor.function, run.taken, vector_at(run.taken.order, 0, run.length))
    for t in range(run.length):
        compute_outputs(run.actor.function, t, 1)


@inlined
def take_step(run: ReinforceRun) -> tuple[bool, bool]:
    """Returns terminated and truncated. After either, all of the episode's terms are in the gradient."""
    t = run.length
    look(run, t)
    reward, terminated, truncated = step(run, choose(run, run.env, t, t))
    note_reward(run.reward_scaler, 0, reward, terminated | truncated)
    run.taken.rewards[t], run.length = reward, t + 1
    if terminated or truncated or run.length == len(run.taken.order):
        run.length = 0
        _add_piece(run, t + 1, terminated or truncated)
    return terminated, truncated


@compiled
def count_episode(run: EpisodicRun, truncated: bool) -> bool:
    """Returns whether an update is due."""
    if truncated or run.horizon:
        run.horizon = max(run.horizon, run.env.elapsed)
    run.episodes_gathered += 1
    if run.episodes_gathered < run.episodes_per_update:
        return False
    run.episodes_gathered = 0
    return True


@compiled
def _update(run: ReinforceRun) -> None:
    if run.reward_scaler.active:
        adopt_reward_scale(run)
        if run.actor.uses_adam and run.acting.is_table:
            _pace_by_length(run)
    step_against(run.actor, run.actor.gradient, 1 / run.episodes_per_update, 0.0, run.steps)
    if run.has_critic:
        step_against(run.critic, run.critic.gradient, 1 / run.episodes_per_update, 0.0, run.steps)
    if run.acting.scaler.active:
        update_input_scale(run.acting.scaler, run.taken.encoding)


@compiled
def _pace_by_length(run: ReinforceRun) -> None:
    """A long episode visits a state many times, so its gradient there deserves a longer step than Adam would take."""
    run.recent_length += max(1 / run.episodes, 0.1) * (run.env.elapsed - run.recent_length)
    run.actor.pace = min(max(math.sqrt(run.recent_length / SHORT_EPISODE), 1.0), MOST_PACE)


@compiled
def _add_piece(run: ReinforceRun, length: int, ended: bool) -> None:
    actor, taken = run.actor, run.taken
    picks, returns = vector_at(taken.order, 0, length), vector_at(taken.returns, 0, length)
    kernels.discounted_returns(vector_at(taken.rewards, 0, length), run.gamma, out=returns)
    if run.has_critic:
        critic, unit = run.critic, run.value_unit
        if run.horizon:
            note_spans(run, 0, length)
        share_inputs(critic.function, actor.function, length)
        value_errors(critic.function, taken, picks, unit, 1.0)
        for t in range(length):
            taken.advantages[t] = returns[t] - unit * taken.spans[t] * outputs_at(critic.function, t)[0]
        _add_terms(critic, length, returns[0], run.gamma, ended)
    else:
        for t in range(length):
            taken.advantages[t] = returns[t]
    set_policy_deltas(run, picks, 1.0)
    _add_terms(actor, length, returns[0], run.gamma, ended)
    if not ended:
        _extend_traces(run, length)
    if run.acting.scaler.active:
        note_inputs(run.acting.scaler, taken, length)


@compiled
def note_spans(run: EpisodicRun, first: int, stop: int) -> None:
    """Set the spans of the latest steps, which are in these rows.

    Returns shrink as the time limit nears, which a baseline cannot tell from the state. Left in the advantages, that
    would drown the actions' effects. A span depends on no later action, so it adds no bias.
    """
    gamma, left = run.gamma, run.horizon - run.env.elapsed  # after the last of the steps
    whole, length = _discounted_length(gamma, run.horizon), _discounted_length(gamma, max(left, 0))
    for t in range(stop - 1, first - 1, -1):
        left += 1
        length = 1 + gamma * length if left > 0 else 0.0
        run.taken.spans[as_index(t)] = length * (1 / whole)


@inlined
def _discounted_length(gamma: float, steps: int) -> float:
    return (1 - gamma ** float(steps)) / (1 - gamma) if gamma < 1 else float(steps)


@compiled
def set_policy_deltas(run: GradientRun, picks: Ints, share: float) -> None:
    head, taken, actor = run.head, run.taken, run.actor.function
    call(head.assess, head, actor, taken, picks)
    for row in range(len(picks)):
        t = as_index(picks[row])
        head.weights[row] = share * taken.discounts[t] * taken.advantages[t]
        head.bonuses[row] = share * taken.discounts[t] * head.ent_coef
    call(head.differentiate, head, actor, len(picks))


@compiled
def _add_terms(trainee: Trainee, length: int, first_return: float, gamma: float, ended: bool) -> None:
    """Add the terms of this piece, and what its rewards add to those of earlier pieces."""
    add_gradient(trainee.function, length, trainee.gradient)
    if trainee.trace.n_live:
        transfer(trainee.trace, trainee.gradient, first_return)
        fade(trainee.trace, 0.0 if ended else flushed(gamma ** float(length)))


@compiled
def _extend_traces(run: ReinforceRun, length: int) -> None:
    """Add what each unit of return after this piece will add to its terms."""
    head, discount = run.head, 1.0
    for t in range(length - 1, -1, -1):
        discount = flushed(discount * run.gamma)
        head.weights[t], head.bonuses[t] = flushed(run.taken.discounts[t] * discount), 0
        if run.has_critic:
            run.critic.function.deltas[t, 0] = -discount * run.taken.spans[t]
    call(head.differentiate, head, run.actor.function, length)
    add_gradient(run.actor.function, length, run.actor.trace)
    if run.has_critic:
        add_gradient(run.critic.function, length, run.critic.trace)
