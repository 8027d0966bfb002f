"""Q-learning (Watkins): off-policy control with a table of action values."""

from typing import Any

import numpy as np

from ..._jit import Matrix, Random, aligned_zeros, compiled
from ...envs.interface import Policy, Senses
from ...envs.run import Run, proceed, step
from ...schedules import Schedule, as_schedule, value_at
from ..base import Agent
from ..choices import best_score, epsilon_greedy, greedy
from ..setup import Setup

MOST_CELLS = 2**31


class QLearningRun(Run):
    q: Matrix
    learning_rate: Schedule
    epsilon: Schedule


@compiled
def _loop(run: QLearningRun) -> None:
    env, q = run.env, run.q
    while proceed(run):
        state, learning_rate = env.state, value_at(run.learning_rate, run.steps)
        action = epsilon_greedy(q[state], env, value_at(run.epsilon, run.steps), run.rng)
        reward, terminated, _ = step(run, action)
        target = reward if terminated else reward + run.gamma * best_score(q[env.state], env)
        value = q[state, action] + learning_rate * (target - q[state, action])
        if not abs(value) < np.inf:
            raise FloatingPointError("an action value is no longer finite: scale the rewards down, or lower gamma")
        q[state, action] = value


class TablePolicy(Policy):
    run: QLearningRun
    sample: bool


@compiled
def _choose(policy: TablePolicy, senses: Senses, rng: Random) -> int:
    run = policy.run
    if policy.sample:
        return epsilon_greedy(run.q[senses.state], senses, value_at(run.epsilon, run.steps), rng)
    return greedy(run.q[senses.state], senses)


class QLearning(Agent):
    """Learns a table of action values, exploring epsilon-greedily. `learning_rate` and `epsilon` may be schedules."""

    def __init__(
        self,
        env: Any,
        *,
        gamma: float = 0.99,
        learning_rate: float | Schedule = 0.1,
        epsilon: float | Schedule = 0.1,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, gamma, seed)
        opened = setup.env
        shape = opened.encoding.n_states, opened.n_actions
        if not 0 < shape[0] * shape[1] <= MOST_CELLS:
            raise ValueError(
                f"a table needs discrete observations and at most {MOST_CELLS:,} entries, "
                f"which {opened.encoding.space} does not give"
            )
        q = aligned_zeros(shape)
        if opened.masked:
            q[opened.masks.forbidden] = -np.inf
        run = QLearningRun(
            loop=_loop,
            q=q,
            learning_rate=as_schedule("learning_rate", learning_rate, 1),
            epsilon=as_schedule("epsilon", epsilon, 1),
            **setup.fields,
        )
        super().__init__(setup, run)

    def make_policy(self, sample: bool) -> Policy:
        return TablePolicy(choose=_choose, run=self._run, sample=sample)

    @property
    def q(self) -> Matrix:
        """The live (states, actions) table. An action that the MDP does not allow has -inf."""
        return self._run.q

    @q.setter
    def q(self, values: Any) -> None:
        self._run.q = values
