"""REINFORCE (Williams): follow the gradient of each action's log probability, weighted by the return after it."""

from typing import Any

import numpy as np

from ... import _checks, kernels
from ..._jit import Index, Ints, Random, Struct, Vector, Vector32, as_index, compiled, inlined, vector_at
from ...envs.interface import Policy, Senses
from ...envs.run import Run, out_of_time, proceed, step
from ...nn import MLP, Adam, Tape, adam_step, backward, forward, tape_deltas, tape_inputs, tape_outputs
from ...schedules import Schedule, as_schedule, value_at
from ..base import Agent
from ..choices import draw_action, greedy, softmax
from ..networks import network_for, outputs_for
from ..setup import Setup

LONGEST_EPISODE = 10_000


class Learner(Struct):
    """A network whose gradients are added up over several episodes."""

    network: MLP
    adam: Adam
    tape: Tape
    total: Vector32

    def __init__(self, network: MLP, rows: int) -> None:
        total = np.zeros_like(network.grads)
        super().__init__(network=network, adam=Adam(network), tape=Tape(network, rows), total=total)


class ReinforceRun(Run):
    actor: Learner  # its tape keeps the episode's activations, so the update needs no second forward pass
    critic: Learner
    has_baseline: bool
    learning_rate: Schedule
    episodes_per_update: int
    episodes_gathered: int
    length: Index
    actions: Ints
    rewards: Vector
    returns: Vector

    def cut_episode(self) -> None:
        self.length = 0


@compiled
def _loop(run: ReinforceRun) -> None:
    env, network, tape = run.env, run.actor.network, run.actor.tape
    while proceed(run):
        t = run.length
        probs = tape_deltas(network, tape)[t]
        softmax(outputs_for(network, tape, t, env), env, probs)
        run.actions[t] = draw_action(probs, run.rng)
        run.rewards[t], terminated, truncated = step(run, run.actions[t])
        run.length += 1
        if terminated or truncated or run.length == tape.rows:
            _learn_from_episode(run)
            run.length = 0
            if out_of_time(run):
                return


@compiled
def _learn_from_episode(run: ReinforceRun) -> None:
    returns = vector_at(run.returns, 0, run.length)
    kernels.discounted_returns(vector_at(run.rewards, 0, run.length), run.gamma, out=returns)
    if run.has_baseline:
        _subtract_baseline(run.critic, run.actor, returns)
    # The gradient of -return * log(probs[action]) with respect to the preferences.
    deltas = tape_deltas(run.actor.network, run.actor.tape)
    for t in range(run.length):
        deltas[t, as_index(run.actions[t])] -= 1
        for action in range(deltas.shape[1]):
            deltas[t, action] *= returns[t]
    _gather(run.actor, run.length)

    run.episodes_gathered += 1
    if run.episodes_gathered >= run.episodes_per_update:
        run.episodes_gathered = 0
        learning_rate = value_at(run.learning_rate, run.steps)
        _descend(run.actor, run.episodes_per_update, learning_rate)
        if run.has_baseline:
            _descend(run.critic, run.episodes_per_update, learning_rate)


@compiled
def _subtract_baseline(critic: Learner, actor: Learner, returns: Vector) -> None:
    """Turn returns into advantages, and gather the gradient of the critic's squared error."""
    seen, inputs = tape_inputs(actor.network, actor.tape), tape_inputs(critic.network, critic.tape)
    for t in range(len(returns)):
        for i in range(inputs.shape[1]):
            inputs[t, i] = seen[t, i]
    forward(critic.network, critic.tape, 0, len(returns))
    values, deltas = tape_outputs(critic.network, critic.tape), tape_deltas(critic.network, critic.tape)
    for t in range(len(returns)):
        returns[t] -= values[t, 0]
        deltas[t, 0] = -returns[t]
    _gather(critic, len(returns))


@inlined
def _gather(learner: Learner, rows: int) -> None:
    backward(learner.network, learner.tape, rows)
    for i in range(len(learner.total)):
        learner.total[i] += learner.network.grads[i]


@compiled
def _descend(learner: Learner, n_episodes: int, learning_rate: float) -> None:
    share = np.float32(1 / n_episodes)
    for i in range(len(learner.total)):
        learner.network.grads[i], learner.total[i] = share * learner.total[i], 0
    adam_step(learner.adam, learning_rate)


class SoftmaxPolicy(Policy):
    network: MLP
    tape: Tape
    sample: bool


@compiled
def _choose(policy: SoftmaxPolicy, senses: Senses, rng: Random) -> int:
    preferences = outputs_for(policy.network, policy.tape, 0, senses)
    if not policy.sample:
        return greedy(preferences, senses)
    softmax(preferences, senses, senses.probs)
    return draw_action(senses.probs, rng)


class REINFORCE(Agent):
    """Learns a softmax policy from whole episodes, with Adam. `learning_rate` may be a schedule.

    With `baseline`, a second network learns the state values, which are subtracted from the returns. A return counts
    the rewards up to the episode's end or its time limit; an episode is learned from in pieces of 10,000 steps.
    """

    stochastic = True

    def __init__(
        self,
        env: Any,
        *,
        gamma: float = 0.99,
        hidden: tuple[int, ...] = (64, 64),
        activation: str = "relu",
        learning_rate: float | Schedule = 1e-3,
        baseline: bool = True,
        episodes_per_update: int = 1,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, gamma, seed)
        rng, opened = setup.rng, setup.env
        rows, baseline = min(opened.max_steps, LONGEST_EPISODE), _checks.flag("baseline", baseline)
        network = network_for(opened, hidden, opened.n_actions, activation, rng)
        run = ReinforceRun(
            loop=_loop,
            actor=Learner(network, rows),
            has_baseline=baseline,
            learning_rate=as_schedule("learning_rate", learning_rate),
            episodes_per_update=_checks.count("episodes_per_update", episodes_per_update),
            actions=np.zeros(rows, np.int64),
            rewards=np.zeros(rows),
            returns=np.zeros(rows),
            **setup.fields,
        )
        super().__init__(setup, run)
        if baseline:
            self._run.critic = Learner(network_for(opened, network.sizes[1:-1], 1, activation, rng), rows)

    def make_policy(self, sample: bool) -> Policy:
        return SoftmaxPolicy(choose=_choose, network=self.network, tape=Tape(self.network, 1), sample=sample)

    @property
    def network(self) -> MLP:
        """Maps an observation, with its discrete parts one-hot, to a preference for each action."""
        return self._run.actor.network
