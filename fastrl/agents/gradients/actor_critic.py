"""Actor-critic with eligibility traces (Sutton and Barto, sections 13.5 and 13.6): learn from each step's TD error."""

from typing import Any

import numpy as np

from ... import _checks
from ..._jit import as_index, call, compiled, inlined
from ...envs.run import proceed, step
from ...schedules import Schedule, as_schedule, exponential, value_at
from ..setup import Setup
from .approximators import add_gradient, compute_outputs, load_current, outputs_at
from .base import GradientAgent
from .parts import Parts
from .run import GradientRun, adopt_reward_scale, flushed, look
from .scaling import note_inputs, note_reward, update_input_scale
from .steps import Steps, note_observation
from .sums import fade
from .trainees import OPTIMIZERS, VALUES_DIVERGED, Trainee, learn_from_deltas, prefetch_state, step_against

LARGE_TABLE = 2**16
STEPS_PER_SCALE = 64  # how often normalisation catches up
# The default learning rates of the actor and of the critic, by optimiser and by whether they are networks.
RATES: dict[tuple[str, bool], tuple[Any, Any]] = {
    ("adam", True): (exponential(1e-4, 1e-5, steps=200_000), 5e-4),
    ("adam", False): (0.01, 0.01),
    ("sgd", True): (1e-4, 1e-3),
    ("sgd", False): (0.1, 0.03),
}
# With those, a Gaussian network under Adam keeps losing what it has learned. It gets these, and a longer trace.
GAUSSIAN_RATES = exponential(5e-5, 5e-6, steps=200_000), exponential(1e-3, 1e-4, steps=200_000)
LAM, GAUSSIAN_LAM = 0.8, 0.9


class ActorCriticRun(GradientRun):
    lam: float
    continuing: bool
    is_large: bool  # whether the actor is a table that outgrows the cache
    average_reward: float
    reward_learning_rate: Schedule


@compiled
def _loop(run: ActorCriticRun) -> None:
    env, head, actor, critic = run.env, run.head, run.actor, run.critic
    while proceed(run):
        if run.lam and not env.elapsed:
            fade(actor.trace, 0.0)
            fade(critic.trace, 0.0)
        if run.acting.scaler.active:
            _watch_observation(run)
        look(run, 0)
        action, _ = call(head.draw, head, actor.function, 0, env, run.rng)
        discount = flushed(env.discount) if run.unbiased else 1.0
        load_current(critic.function, 0, env)
        reward, terminated, truncated = step(run, action)
        if run.reward_scaler.active:
            _watch_reward(run, reward, terminated | truncated)
        if run.is_large:
            prefetch_state(actor, env.state)
            prefetch_state(critic, env.state)
        load_current(critic.function, 1, env)
        compute_outputs(critic.function, 0, 2)
        value, next_value = outputs_at(critic.function, 0)[0], outputs_at(critic.function, 1)[0]
        error = reward - run.average_reward + run.value_unit * ((0.0 if terminated else run.gamma * next_value) - value)
        if not abs(error) < np.inf:
            raise FloatingPointError(VALUES_DIVERGED)
        if run.continuing:
            if terminated:
                raise ValueError("gamma=None is for tasks that never end, but an episode has terminated")
            run.average_reward += value_at(run.reward_learning_rate, run.steps) * error

        weight = 1.0 if run.lam else -error  # without traces, the deltas are the whole step
        critic.function.deltas[0, 0] = weight
        call(head.score, head, actor.function, action, weight * discount)
        _ascend(run, critic, error)
        _ascend(run, actor, error)


@inlined
def _ascend(run: ActorCriticRun, trainee: Trainee, error: float) -> None:
    """Add the gradient that the deltas give to the trace, step along error * trace, and fade the trace."""
    if run.lam:
        add_gradient(trainee.function, 1, trainee.trace)
        step_against(trainee, trainee.trace, -error, run.gamma * run.lam, run.steps)
    else:
        learn_from_deltas(trainee, 1, run.steps)


@compiled
def _watch_observation(run: ActorCriticRun) -> None:
    place = as_index(run.steps % STEPS_PER_SCALE)
    note_observation(run.taken, place, run.env)
    if place == STEPS_PER_SCALE - 1:
        note_inputs(run.acting.scaler, run.taken, STEPS_PER_SCALE)
        update_input_scale(run.acting.scaler, run.taken.encoding)


@inlined
def _watch_reward(run: ActorCriticRun, reward: float, ended: bool) -> None:
    note_reward(run.reward_scaler, 0, reward, ended)
    if run.steps % STEPS_PER_SCALE == 0 or abs(reward) > 4 * run.reward_scaler.scale:  # an outsize one cannot wait
        adopt_reward_scale(run)


class ActorCritic(GradientAgent):
    """Learns a policy and its state values at every step. See docs/policy-gradients.md.

    `lam=0` is the one-step method; the default is 0.8, or 0.9 for a Gaussian network under Adam. `gamma=None` maximises
    the reward per step of a task that never ends. The policy, `estimator` and `normalize` are as in `REINFORCE`. The
    optimiser is Adam for networks and SGD otherwise, unless one is named.
    """

    def __init__(
        self,
        env: Any,
        *,
        gamma: float | None = 0.99,
        lam: float | None = None,
        hidden: tuple[int, ...] | None = None,
        activation: str | None = None,
        features: Any = None,
        theta: Any = None,
        temperature: float = 1.0,
        estimator: str = "practical",
        optimizer: str | None = None,
        normalize: bool | str | None = None,
        learning_rate: float | Schedule | None = None,
        critic_learning_rate: float | Schedule | None = None,
        reward_learning_rate: float | Schedule = 0.01,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, 1.0 if gamma is None else gamma, seed, continuous=True)
        parts = Parts(setup, hidden, activation, features, theta)
        if normalize is None and optimizer == "sgd":
            normalize = False
        if optimizer is None:
            optimizer = "adam" if parts.is_network else "sgd"
        rate, critic_rate = RATES[_checks.choice("optimizer", optimizer, OPTIMIZERS), parts.is_network]
        usual_lam = LAM
        if optimizer == "adam" and parts.is_network and len(setup.env.control):
            (rate, critic_rate), usual_lam = GAUSSIAN_RATES, GAUSSIAN_LAM
        lam = usual_lam if lam is None else lam
        setup.settle(optimizer=optimizer, lam=lam)
        run = ActorCriticRun(
            loop=_loop,
            taken=Steps(setup.env, STEPS_PER_SCALE, parts.is_network),
            lam=_checks.fraction("lam", lam),
            continuing=gamma is None,
            is_large=features is None and not parts.is_network and parts.policy.params.size > LARGE_TABLE,
            reward_learning_rate=as_schedule("reward_learning_rate", reward_learning_rate, 1),
            **parts.fields(
                2,
                learning_rate=rate if learning_rate is None else learning_rate,
                critic_learning_rate=critic_rate if critic_learning_rate is None else critic_learning_rate,
                temperature=temperature,
                optimizer=optimizer,
                estimator=estimator,
                normalize=normalize,
            ),
        )
        # A table's values need no unit, so only the actor's steps do, and an error is about as large as one reward.
        run.reward_scaler.gamma = min(setup.gamma, 0.99) if parts.is_network else 0.0
        super().__init__(setup, run)

    @property
    def average_reward(self) -> float:
        """With `gamma=None`, the estimate of the reward per step."""
        if not self._run.continuing:
            raise AttributeError("only an agent with gamma=None estimates the average reward")
        return self._run.average_reward
