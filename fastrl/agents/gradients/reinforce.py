"""REINFORCE (Williams): follow the gradient of each action's log probability, weighted by the return after it."""

import copy
import warnings
from typing import Any, ClassVar

import numpy as np

from ... import _checks, kernels
from ..._jit import Index, Ints, Matrix, as_index, call, compiled, inlined, vector_at
from ...envs.interface import NO_LIMIT
from ...envs.run import out_of_time, proceed, step
from ...schedules import Schedule
from ..progress import drive_to_end
from ..setup import Setup
from .approximators import add_gradient, compute_outputs, deltas_of, load_steps, outputs_of, share_inputs
from .base import GradientAgent
from .parts import Parts
from .run import GradientRun, flushed, look_and_choose
from .steps import GrowingSteps, Steps, check_range, shuffle
from .sums import clear, transfer
from .trainees import DIVERGED, OPTIMIZERS, Trainee, estimate_values, learn_from_deltas, step_against, value_errors

LONGEST_PIECE, MOST_PIECE_INPUTS = 512, 2**20
SUSPICIOUS_LENGTH = 10**7
MOST_ESTIMATED_NUMBERS = 2**29
# The default learning rates of the policy and of the baseline, by optimiser and by whether they are networks.
RATES = {
    ("adam", True): (1e-3, 3e-3),
    ("adam", False): (0.02, 0.1),
    ("sgd", True): (1e-5, 1e-5),
    ("sgd", False): (2**-9, 2**-6),
}


class ReinforceRun(GradientRun):
    """Sums the terms of whole episodes, of any length, in constant memory.

    The actor keeps the activations of the latest piece of the episode, so nothing is evaluated twice. A term is linear
    in its return, so a piece can be added with the rewards seen so far, while a trace holds what later ones will add.
    """

    episodes_per_update: int
    episodes_gathered: int
    length: Index  # of the piece
    has_activations: bool  # files leave them out

    changing: ClassVar[tuple[str, ...]] = ("episodes_gathered", "length")
    unsaved = ("has_activations",)

    def cut_episode(self) -> None:
        self.length = 0
        for trainee in self.trainees():
            clear(trainee.trace)

    def trainees(self) -> list[Trainee]:
        return [self.actor, self.critic] if self.has_critic else [self.actor]

    def prepare(self) -> None:
        super().prepare()
        if not self.has_activations and self.length:
            _recall_activations(self)
        self.has_activations = True
        if not self.env.has_time_limit and (self.env.endless or self.env.elapsed > SUSPICIOUS_LENGTH):
            self.complain_of_endless_episodes()

    def complain_of_endless_episodes(self) -> None:
        message = "REINFORCE learns only when episodes end, and these do not: set max_steps, or use ActorCritic"
        warnings.warn(message, RuntimeWarning, stacklevel=5)

    def check(self) -> None:
        super().check()
        check_range("the length of the episode under way", self.length, len(self.taken))


@compiled
def _loop(run: ReinforceRun) -> None:
    while proceed(run):
        if _take_step(run):
            run.episodes_gathered += 1
            if run.episodes_gathered >= run.episodes_per_update:
                run.episodes_gathered = 0
                _update(run, run.actor)
                if run.has_critic:
                    _update(run, run.critic)
        if run.length == 0 and out_of_time(run):
            return


@compiled
def _recall_activations(run: ReinforceRun) -> None:
    load_steps(run.actor.function, run.taken, vector_at(run.taken.order, 0, run.length))
    for t in range(run.length):
        compute_outputs(run.actor.function, t, 1)


@inlined
def _take_step(run: ReinforceRun) -> bool:
    """Returns whether the episode has ended, and all its terms are in the gradient."""
    t = run.length
    run.taken.rewards[t], terminated, truncated = step(run, look_and_choose(run, t, t))
    run.length = t + 1
    if terminated or truncated or run.length == len(run.taken.order):
        run.length = 0
        _add_piece(run, t + 1, terminated or truncated)
    return terminated or truncated


@inlined
def _update(run: ReinforceRun, trainee: Trainee) -> None:
    step_against(trainee, trainee.gradient, 1 / run.episodes_per_update, 0.0, run.steps)


@compiled
def _add_piece(run: ReinforceRun, length: int, ended: bool) -> None:
    actor, taken = run.actor, run.taken
    picks, returns = vector_at(taken.order, 0, length), vector_at(taken.returns, 0, length)
    kernels.discounted_returns(vector_at(taken.rewards, 0, length), run.gamma, out=returns)
    for t in range(length):
        taken.advantages[t] = returns[t]
    if run.has_critic:
        critic = run.critic
        share_inputs(critic.function, actor.function, length)
        value_errors(critic.function, taken, picks, 1.0)
        for t in range(length):
            taken.advantages[t] -= outputs_of(critic.function)[t, 0]
        _add_terms(critic, length, returns[0], run.gamma, ended)
    _policy_deltas(run, picks, 1.0)
    _add_terms(actor, length, returns[0], run.gamma, ended)
    if not ended:
        _extend_traces(run, length)


@inlined
def _policy_deltas(run: GradientRun, picks: Ints, share: float) -> None:
    head, taken, actor = run.head, run.taken, run.actor.function
    call(head.assess, head, outputs_of(actor), taken, picks)
    for row in range(len(picks)):
        t = as_index(picks[row])
        head.weights[row] = share * taken.discounts[t] * taken.advantages[t]
        head.bonuses[row] = share * taken.discounts[t] * head.ent_coef
    call(head.differentiate, head, len(picks), deltas_of(actor))


@compiled
def _add_terms(trainee: Trainee, length: int, first_return: float, gamma: float, ended: bool) -> None:
    """Add the terms of this piece, and what its rewards add to those of earlier pieces."""
    add_gradient(trainee.function, length, trainee.gradient)
    if trainee.trace.n_live:
        keep = 0.0 if ended else flushed(gamma**length)
        if not transfer(trainee.trace, trainee.gradient, first_return, keep):
            raise FloatingPointError(DIVERGED)


@compiled
def _extend_traces(run: ReinforceRun, length: int) -> None:
    """Add what each unit of return after this piece will add to its terms."""
    head, discount = run.head, 1.0
    for t in range(length - 1, -1, -1):
        discount = flushed(discount * run.gamma)
        head.weights[t], head.bonuses[t] = flushed(run.taken.discounts[t] * discount), 0
        if run.has_critic:
            deltas_of(run.critic.function)[t, 0] = -discount
    call(head.differentiate, head, length, deltas_of(run.actor.function))
    add_gradient(run.actor.function, length, run.actor.trace)
    if run.has_critic:
        add_gradient(run.critic.function, length, run.critic.trace)


class MinibatchRun(ReinforceRun):
    """Keeps every step of an update's episodes, then takes a step for each minibatch of them. `length` counts all."""

    episode_start: Index
    batch_size: Index
    terms_due: Index

    changing = ("episode_start", "terms_due")

    def cut_episode(self) -> None:
        self.length = self.episode_start

    def prepare(self) -> None:
        super().prepare()
        if self.length == len(self.taken):
            self.taken.grow()  # type: ignore[attr-defined]

    def check(self) -> None:
        GradientRun.check(self)
        check_range("a count of steps", np.array([self.length, self.terms_due]), len(self.taken) + 1)
        check_range("the start of the episode under way", self.episode_start, self.length + 1)


@compiled
def _minibatch_loop(run: MinibatchRun) -> None:
    taken = run.taken
    while _catch_up(run) and run.length < len(taken.order) and proceed(run):
        t = run.length
        taken.rewards[t], terminated, truncated = step(run, look_and_choose(run, 0, t))
        taken.terminated[t] = terminated or truncated
        run.length += 1
        if terminated or truncated:
            run.episode_start = run.length
            run.episodes_gathered += 1
            if run.episodes_gathered >= run.episodes_per_update:
                _begin_pass(run)


@compiled
def _begin_pass(run: MinibatchRun) -> None:
    taken, count = run.taken, run.length
    rewards, ends = vector_at(taken.rewards, 0, count), vector_at(taken.terminated, 0, count)
    kernels.discounted_returns(rewards, run.gamma, ends, out=vector_at(taken.returns, 0, count))
    shuffle(taken, count, run.rng)
    if run.has_critic:
        estimate_values(run.critic.function, taken, vector_at(taken.order, 0, count), taken.advantages)
    for t in range(count):
        taken.advantages[t] = taken.returns[t] - (taken.advantages[t] if run.has_critic else 0.0)
    run.terms_due = count
    run.length = run.episode_start = run.episodes_gathered = 0


@compiled
def _catch_up(run: MinibatchRun) -> bool:
    """Learn from the terms that are due. Returns False if Python needs a turn first."""
    actor, share = run.actor.function, 1 / run.episodes_per_update
    while run.terms_due:
        rows = min(run.batch_size, run.terms_due)
        run.terms_due -= rows
        picks = vector_at(run.taken.order, run.terms_due, rows)
        load_steps(actor, run.taken, picks)
        compute_outputs(actor, 0, rows)
        _policy_deltas(run, picks, share)
        learn_from_deltas(run.actor, rows, run.steps)
        if run.has_critic:
            share_inputs(run.critic.function, actor, rows)
            value_errors(run.critic.function, run.taken, picks, share)
            learn_from_deltas(run.critic, rows, run.steps)
        if out_of_time(run):
            return False
    return True


class Estimation(ReinforceRun):
    estimates: Matrix

    def complain_of_endless_episodes(self) -> None:
        raise ValueError("an estimate needs a whole episode, and these do not end: give max_steps")


@compiled
def _estimate(run: Estimation) -> None:
    gradient = vector_at(run.actor.gradient.values, 0, run.estimates.shape[1])
    while proceed(run):
        if _take_step(run):
            for i in range(len(gradient)):
                run.estimates[run.episodes - 1, i] -= gradient[i]
            clear(run.actor.gradient)


class REINFORCE(GradientAgent):
    """Learns a policy from the returns of whole episodes. See docs/policy-gradients.md.

    The policy is a table for a Discrete observation, linear in any `features`, and otherwise a network. `estimator` is
    "practical", or "unbiased" to weight the term of step t by gamma^t. With `baseline`, learned state values are
    subtracted from the returns. An update is one step on the mean gradient of `episodes_per_update` episodes, or one
    for each `batch_size` of their terms. Both learning rates may be schedules.
    """

    def __init__(
        self,
        env: Any,
        *,
        gamma: float = 0.99,
        hidden: tuple[int, ...] | None = None,
        activation: str = "relu",
        features: Any = None,
        theta: Any = None,
        temperature: float = 1.0,
        estimator: str = "practical",
        baseline: bool = True,
        episodes_per_update: int = 1,
        batch_size: int | None = None,
        ent_coef: float = 0.0,
        optimizer: str = "adam",
        learning_rate: float | Schedule | None = None,
        critic_learning_rate: float | Schedule | None = None,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, gamma, seed, continuous=True)
        parts = Parts(setup, hidden, activation, features, theta)
        rate, critic_rate = RATES[_checks.choice("optimizer", optimizer, OPTIMIZERS), parts.is_network]
        rows = _piece_length(setup.env, parts.is_network)
        if batch_size is not None:
            rows = _checks.count("batch_size", batch_size, 1, MOST_PIECE_INPUTS)
        fields = parts.fields(
            rows,
            learning_rate=rate if learning_rate is None else learning_rate,
            critic_learning_rate=critic_rate if critic_learning_rate is None else critic_learning_rate,
            temperature=temperature,
            optimizer=optimizer,
            estimator=estimator,
            ent_coef=ent_coef,
            has_critic=_checks.flag("baseline", baseline),
        )
        fields["episodes_per_update"] = _checks.count("episodes_per_update", episodes_per_update)
        if batch_size is None:
            run = ReinforceRun(loop=_loop, taken=Steps(setup.env, rows), **fields)
        else:
            taken = GrowingSteps(setup.env, rows)
            run = MinibatchRun(loop=_minibatch_loop, taken=taken, batch_size=rows, has_activations=True, **fields)
        super().__init__(setup, run)

    def gradient_estimates(self, episodes: int, *, seed: Any = None, max_steps: int | None = None) -> Any:
        """Play `episodes` without learning, and return each one's estimate of the gradient, shaped like `theta`.

        The estimates use the agent's estimator, its baseline as it stands, and any entropy bonus.
        """
        own, shape = self._run, self.theta.shape
        episodes = _checks.count("episodes", episodes, 1, max(MOST_ESTIMATED_NUMBERS // self.theta.size, 1))
        rows = _piece_length(own.env, own.actor.function.is_network)
        # Copies, because a backward pass writes into the weights' `grads`.
        trainees = {
            name: Trainee(copy.deepcopy(trainee.function.with_rows(rows)), trainee.learning_rate, "sgd", None)
            for name, trainee in zip(("actor", "critic"), own.trainees(), strict=False)
        }
        # Unlike in evaluate, no limit stands in for a missing one: it would bias the estimates.
        with self._apart_from_training(None, seed, NO_LIMIT if max_steps is None else max_steps) as fields:
            run = Estimation(
                loop=_estimate,
                head=type(own.head)(own.env, rows, temperature=own.head.temperature, ent_coef=own.head.ent_coef),
                taken=Steps(own.env, rows),
                has_critic=own.has_critic,
                unbiased=own.unbiased,
                estimates=np.zeros((episodes, self.theta.size)),
                **trainees | fields,
            )
            drive_to_end(run, "estimating", episodes=episodes)
        if not np.isfinite(run.estimates).all():
            raise FloatingPointError("a gradient estimate is infinite in float32: scale the rewards down")
        return run.estimates.reshape(episodes, *shape)


def _piece_length(env: Any, is_network: bool) -> int:
    width = env.encoding.n_inputs if is_network else len(env.obs)
    return max(min(LONGEST_PIECE, MOST_PIECE_INPUTS // max(width, env.n_actions)), 1)
