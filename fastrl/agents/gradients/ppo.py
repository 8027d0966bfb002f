"""Proximal policy optimisation (Schulman and others, 2017): several passes over a rollout, with a clipped objective."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _checks, kernels
from ..._jit import Index, Ints, Vector, as_index, call, compiled, draw_seeds, inlined, matrix_at, vector_at
from ...envs.interface import Env
from ...envs.python import PythonEnv
from ...envs.run import ensure_episode, out_of_time, proceed_in, step_in
from ...schedules import Schedule, as_schedule, exponential, value_at
from ..setup import Setup
from .approximators import compute_outputs, load_current, load_steps, share_inputs
from .base import GradientAgent
from .elementary import F, exp32
from .parts import Parts
from .run import GradientRun, choose
from .scaling import note_inputs, note_reward, update_input_scale, update_reward_scale
from .steps import Steps, check_range, note_observation, shuffle
from .trainees import estimate_values, learn_from_deltas, value_errors

DEFAULT_ENVS, DEFAULT_ROLLOUT = 8, 2048
MOST_ENVS = 2**16


class PPORun(GradientRun):
    """The environments take turns. The first half of `taken` is the rollout, and the second where each step led."""

    envs: tuple[Env, ...]
    length: Index  # how much of the rollout has been collected
    values: Vector  # of both halves
    lam: float
    normalize_advantage: bool
    clip_range: Schedule
    batch_size: Index
    n_epochs: int
    epochs_due: int
    position: Index  # within the epoch

    changing = ("length", "epochs_due", "position")
    unsaved = ("values",)

    def environments(self) -> Sequence[Env]:
        return self.envs

    def cut_episode(self) -> None:
        self.taken.truncated[max(self.length - len(self.envs), 0) : self.length] = True
        self.reward_scaler.sums[self.length :] = 0

    def check(self) -> None:
        super().check()
        check_range("the place in the rollout", np.array([self.length, self.position]), len(self.taken) // 2)
        check_range("the number of epochs due", self.epochs_due, self.n_epochs + 1)


@inlined
def _rollout_size(run: PPORun) -> int:
    return len(run.values) // 2


@compiled
def _loop(run: PPORun) -> None:
    envs, taken, size = run.envs, run.taken, _rollout_size(run)
    turn, ready = as_index(run.length % len(envs)), False
    while (not run.epochs_due or _catch_up(run)) and proceed_in(run, envs[turn]):
        if turn == 0 or not ready:
            _run_actor(run, turn)
            ready = True
        env, t = envs[turn], run.length
        taken.rewards[t], taken.terminated[t], taken.truncated[t] = step_in(run, env, choose(run, env, turn, t))
        note_observation(taken, size + t, env)
        turn = 0 if turn + 1 == len(envs) else turn + 1
        run.length = t + 1
        if run.length == size:
            run.length = 0
            _estimate_advantages(run)
            run.epochs_due = run.n_epochs


@compiled
def _run_actor(run: PPORun, turn: int) -> None:
    """Run the actor, in one batch, for the environments that have yet to move in this round."""
    for row in range(turn, len(run.envs)):
        ensure_episode(run.envs[row])
        load_current(run.actor.function, row, run.envs[row])
    compute_outputs(run.actor.function, 0, len(run.envs))


@compiled
def _estimate_advantages(run: PPORun) -> None:
    taken, values, size, n_envs = run.taken, run.values, _rollout_size(run), len(run.envs)
    if run.reward_scaler.active:
        _scale_rewards(run)
    # Where a step led is where the same environment's next step began, unless the episode or the rollout was cut off.
    count = size
    for t in range(size):
        taken.order[t], taken.order[as_index(count)] = t, size + t
        count += taken.truncated[t] or t + n_envs >= size
    estimate_values(run.critic.function, taken, vector_at(taken.order, 0, count), values)
    for t in range(size - n_envs):
        values[size + t] = values[size + t] if taken.truncated[t] else values[t + n_envs]

    shape = size // n_envs, n_envs
    kernels.gae(
        matrix_at(taken.rewards, 0, *shape),
        matrix_at(values, 0, *shape),
        matrix_at(values, size, *shape),
        run.gamma,
        run.lam,
        matrix_at(taken.terminated, 0, *shape),
        matrix_at(taken.truncated, 0, *shape),
        matrix_at(taken.advantages, 0, *shape),
    )
    for t in range(size):
        taken.returns[t] = taken.advantages[t] + values[t]
    if run.normalize_advantage and size > 1:
        _standardise(vector_at(taken.advantages, 0, size))
    # Before the epochs, so that the policy that acts next has been trained on the scale that it will see.
    if run.acting.scaler.active:
        note_inputs(run.acting.scaler, taken, size)
        update_input_scale(run.acting.scaler, taken.encoding)


@compiled
def _scale_rewards(run: PPORun) -> None:
    taken, size, n_envs = run.taken, _rollout_size(run), len(run.envs)
    for first in range(0, size, n_envs):
        for env in range(n_envs):
            t = as_index(first + env)
            note_reward(run.reward_scaler, env, taken.rewards[t], taken.terminated[t] | taken.truncated[t])
    factor = update_reward_scale(run.reward_scaler)
    for t in range(size):
        taken.rewards[t] *= factor


@compiled
def _standardise(values: Vector) -> None:
    total = squares = 0.0
    for i in range(len(values)):
        total += values[i]
    mean = total / len(values)
    for i in range(len(values)):
        squares += (values[i] - mean) ** 2
    scale = 1 / (math.sqrt(squares / len(values)) + 1e-8)
    for i in range(len(values)):
        values[i] = (values[i] - mean) * scale


@compiled
def _catch_up(run: PPORun) -> bool:
    """Make the passes that are due. Returns False if Python needs a turn first."""
    size = _rollout_size(run)
    while run.epochs_due > 0:
        if run.position == 0:
            shuffle(run.taken, size, run.rng)
        rows = min(run.batch_size, size - run.position)
        _learn_from(run, vector_at(run.taken.order, run.position, rows))
        run.position = (run.position + rows) % size
        run.epochs_due -= run.position == 0
        if out_of_time(run):
            return False
    return True


@compiled
def _learn_from(run: PPORun, picks: Ints) -> None:
    actor, critic, head, taken, rows = run.actor.function, run.critic.function, run.head, run.taken, len(picks)
    load_steps(actor, taken, picks)
    compute_outputs(actor, 0, rows)
    call(head.assess, head, actor, taken, picks)
    for row in range(rows):
        t = as_index(picks[row])
        head.log_probs[row] -= taken.log_probs[t]
        head.weights[row] = taken.advantages[t]
    # min(ratio * advantage, clip(ratio) * advantage) is flat once the ratio has left the range on the better side.
    clip_range, share = F(value_at(run.clip_range, run.steps)), F(1 / rows)
    bonus = F(head.ent_coef / rows)
    for row in range(rows):
        ratio, advantage = exp32(head.log_probs[row]), head.weights[row]
        gain = ratio - F(1) if advantage > 0 else F(1) - ratio
        head.weights[row] = F(0) if gain > clip_range else share * ratio * advantage
        head.bonuses[row] = bonus
    call(head.differentiate, head, actor, rows)
    learn_from_deltas(run.actor, rows, run.steps)

    share_inputs(critic, actor, rows)
    value_errors(critic, taken, picks, 1.0, 1 / rows)
    learn_from_deltas(run.critic, rows, run.steps)


class PPO(GradientAgent):
    """Learns from `rollout_steps` steps in each of `n_envs` environments at a time. See docs/policy-gradients.md.

    By default there are 8 environments, or one if it cannot be copied, and 2,048 steps in all. The policy and
    `normalize` are as in `REINFORCE`. The learning rates and `clip_range` may be schedules.
    """

    def __init__(
        self,
        env: Any,
        *,
        gamma: float = 0.99,
        lam: float = 0.95,
        hidden: tuple[int, ...] | None = None,
        activation: str = "tanh",
        features: Any = None,
        theta: Any = None,
        temperature: float = 1.0,
        n_envs: int | None = None,
        rollout_steps: int | None = None,
        batch_size: int = 128,
        n_epochs: int = 8,
        clip_range: float | Schedule = 0.2,
        ent_coef: float = 0.0,
        learning_rate: float | Schedule | None = None,
        critic_learning_rate: float | Schedule | None = None,
        max_grad_norm: float | None = 0.5,
        normalize: bool | str | None = None,
        normalize_advantage: bool = True,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, gamma, seed, continuous=True)
        parts = Parts(setup, hidden, activation, features, theta)
        envs = _open_copies(setup, None if n_envs is None else _checks.count("n_envs", n_envs, 1, MOST_ENVS))
        if rollout_steps is None:
            rollout_steps = max(DEFAULT_ROLLOUT // len(envs), 16)
        size = len(envs) * _checks.count("rollout_steps", rollout_steps)
        setup.settle(n_envs=len(envs), rollout_steps=rollout_steps)
        batch_size = min(_checks.count("batch_size", batch_size), size)
        rate, critic_rate = _default_rates(parts) if learning_rate is None else (learning_rate, learning_rate)
        run = PPORun(
            loop=_loop,
            envs=envs,
            taken=Steps(setup.env, 2 * size, parts.is_network),
            values=np.zeros(2 * size),
            lam=_checks.fraction("lam", lam),
            normalize_advantage=_checks.flag("normalize_advantage", normalize_advantage),
            clip_range=as_schedule("clip_range", clip_range),
            batch_size=batch_size,
            n_epochs=_checks.count("n_epochs", n_epochs),
            **parts.fields(
                max(batch_size, len(envs)),
                learning_rate=rate,
                critic_learning_rate=critic_rate if critic_learning_rate is None else critic_learning_rate,
                temperature=temperature,
                ent_coef=ent_coef,
                max_grad_norm=max_grad_norm,
                normalize=normalize,
                n_envs=len(envs),
            ),
        )
        super().__init__(setup, run)

    @property
    def n_envs(self) -> int:
        return len(self._run.envs)


def _default_rates(parts: Parts) -> tuple[float | Schedule, float | Schedule]:
    """Of the actor and of the critic."""
    if not parts.is_network:
        # Values that start at 0 and move slowly keep seldom seen states attractive, where steps cost something.
        return 0.01, 1e-3
    if len(parts.setup.env.control):
        # Where force costs something, the full rate teaches a policy to keep still before it has found a reward.
        return exponential(1e-4, 1e-3, steps=100_000), 1e-3
    return 1e-3, 1e-3


def _open_copies(setup: Setup, n_envs: int | None) -> list[Env]:
    first = setup.env
    copies = [first]
    for seed in draw_seeds(setup.rng, (n_envs or DEFAULT_ENVS) - 1):
        copy = setup.source.open(seed, fresh=True)
        if isinstance(copy, PythonEnv) and copy.instance.unwrapped is setup.source.env.unwrapped:
            if n_envs is None:
                return [first]
            raise ValueError(
                f"n_envs={n_envs} needs copies of the environment: give an id, or a function that makes a new one"
            )
        copy.masks = first.masks
        copies.append(copy)
    return copies
