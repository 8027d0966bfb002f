"""Actor-critic with eligibility traces (Sutton and Barto, sections 13.5 and 13.6): learn from each step's TD error."""

from typing import Any

import numpy as np

from ... import _checks
from ..._jit import call, compiled
from ...envs.run import proceed, step
from ...schedules import Schedule, as_schedule, value_at
from ..setup import Setup
from .approximators import add_gradient, compute_outputs, deltas_of, load_current, outputs_of
from .base import GradientAgent
from .parts import Parts
from .run import GradientRun, look_and_choose
from .steps import Steps
from .sums import clear
from .trainees import OPTIMIZERS, VALUES_DIVERGED, Trainee, learn_from_deltas, step_against

# The default learning rates of the actor and of the critic, by optimiser and by whether they are networks.
RATES = {
    ("adam", True): (1e-4, 1e-3),
    ("adam", False): (0.003, 0.03),
    ("sgd", True): (1e-4, 1e-3),
    ("sgd", False): (0.02, 0.1),
}


class ActorCriticRun(GradientRun):
    lam: float
    continuing: bool
    average_reward: float
    reward_learning_rate: Schedule


@compiled
def _loop(run: ActorCriticRun) -> None:
    env, head, actor, critic = run.env, run.head, run.actor, run.critic
    values = outputs_of(critic.function)
    while proceed(run):
        if not env.elapsed:
            clear(actor.trace)
            clear(critic.trace)
        action = look_and_choose(run, 0, 0)
        call(head.score, head, outputs_of(actor.function)[0], env, action, deltas_of(actor.function)[0])
        load_current(critic.function, 0, env)
        reward, terminated, _ = step(run, action)
        load_current(critic.function, 1, env)
        compute_outputs(critic.function, 0, 2)
        error = reward - run.average_reward + (0.0 if terminated else run.gamma * values[1, 0]) - values[0, 0]
        if not abs(error) < np.inf:
            raise FloatingPointError(VALUES_DIVERGED)
        if run.continuing:
            if terminated:
                raise ValueError("gamma=None is for tasks that never end, but an episode has terminated")
            run.average_reward += value_at(run.reward_learning_rate, run.steps) * error

        deltas_of(critic.function)[0, 0] = 1
        _ascend(run, critic, 1.0, error)
        _ascend(run, actor, run.taken.discounts[0], error)


@compiled
def _ascend(run: ActorCriticRun, trainee: Trainee, weight: float, error: float) -> None:
    """Add `weight` times the gradient that the deltas give to the trace, step along error * trace, and fade it."""
    deltas = deltas_of(trainee.function)[0]
    for i in range(len(deltas)):
        deltas[i] *= weight if run.lam else -error * weight
    if run.lam:
        add_gradient(trainee.function, 1, trainee.trace)
        step_against(trainee, trainee.trace, -error, run.gamma * run.lam, run.steps)
    else:
        learn_from_deltas(trainee, 1, run.steps)


class ActorCritic(GradientAgent):
    """Learns a policy and its state values at every step. See docs/policy-gradients.md.

    `lam=0` is the one-step method. `gamma=None` maximises the reward per step of a task that never ends. The policy
    and `estimator` are as in `REINFORCE`. The optimiser is Adam for networks and SGD otherwise, unless one is named.
    """

    def __init__(
        self,
        env: Any,
        *,
        gamma: float | None = 0.99,
        lam: float = 0.8,
        hidden: tuple[int, ...] | None = None,
        activation: str = "relu",
        features: Any = None,
        theta: Any = None,
        temperature: float = 1.0,
        estimator: str = "practical",
        optimizer: str | None = None,
        learning_rate: float | Schedule | None = None,
        critic_learning_rate: float | Schedule | None = None,
        reward_learning_rate: float | Schedule = 0.01,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, 1.0 if gamma is None else gamma, seed, continuous=True)
        parts = Parts(setup, hidden, activation, features, theta)
        if optimizer is None:
            optimizer = "adam" if parts.is_network else "sgd"
        setup.settle(optimizer=optimizer)
        rate, critic_rate = RATES[_checks.choice("optimizer", optimizer, OPTIMIZERS), parts.is_network]
        run = ActorCriticRun(
            loop=_loop,
            taken=Steps(setup.env, 1),
            lam=_checks.fraction("lam", lam),
            continuing=gamma is None,
            reward_learning_rate=as_schedule("reward_learning_rate", reward_learning_rate, 1),
            **parts.fields(
                2,
                learning_rate=rate if learning_rate is None else learning_rate,
                critic_learning_rate=critic_rate if critic_learning_rate is None else critic_learning_rate,
                temperature=temperature,
                optimizer=optimizer,
                estimator=estimator,
            ),
        )
        super().__init__(setup, run)

    @property
    def average_reward(self) -> float:
        """With `gamma=None`, the estimate of the reward per step."""
        if not self._run.continuing:
            raise AttributeError("only an agent with gamma=None estimates the average reward")
        return self._run.average_reward
