"""Deep Q-learning (Mnih and others, 2015): replay, and a target network."""

import copy
from typing import Any

import numpy as np

from ... import _checks
from ..._jit import Ints, Random, Struct, Vector32, as_index, compiled, inlined, uniform
from ...envs.interface import Policy, Senses
from ...envs.run import Run, out_of_time, proceed, step
from ...nn import MLP, Adam, Tape, adam_step, backward, forward, tape_deltas, tape_inputs, tape_outputs
from ...schedules import Schedule, as_schedule, linear, value_at
from ...spaces import encode
from ..base import Agent
from ..choices import any_action, epsilon_greedy, fair_greedy, greedy
from ..networks import network_for, outputs_for
from ..setup import Setup
from .memory import Memory, draw_batch, note_observation, remember

LOSSES = {"huber": 1.0, "squared": np.inf}  # the error beyond which each grows only linearly
MOST_KEPT_VALUES = 2**17
DEFAULT_EPSILON = linear(1.0, 0.05, steps=10_000)


class Target(Struct):
    """The target network. While it stays the same so does its value of a transition, so values are kept by id."""

    network: MLP
    tape: Tape
    kept_ids: Ints  # -1 where empty; an id's place is its low bits
    kept_values: Vector32
    missing: Ints  # rows of the batch whose value is not kept
    values: Vector32  # the best next value for each row of the batch


class DQNRun(Run):
    network: MLP
    adam: Adam
    tape: Tape
    target: Target
    memory: Memory
    learning_rate: Schedule
    epsilon: Schedule
    huber_limit: float
    learning_starts: int
    train_freq: int
    gradient_steps: int
    target_update_interval: int
    updates_due: int

    def cut_episode(self) -> None:
        self.memory.buffer.truncate()


@compiled
def _loop(run: DQNRun) -> None:
    env = run.env
    while _catch_up(run) and proceed(run):
        if uniform(run.rng) < value_at(run.epsilon, run.steps):
            action = any_action(env, run.rng)
        else:
            action = fair_greedy(outputs_for(run.network, run.tape, 0, env), env, run.rng)
        note_observation(run.memory, env)
        reward, terminated, truncated = step(run, action)
        remember(run.memory, env, action, reward, terminated, truncated)
        if run.steps > run.learning_starts:
            if run.steps % run.target_update_interval == 0:
                _refresh(run.target, run.network)
            if run.steps % run.train_freq == 0:
                run.updates_due = run.gradient_steps


@inlined
def _catch_up(run: DQNRun) -> bool:
    """Make the updates that are due. Returns False if Python needs a turn first."""
    while run.updates_due:
        _update(run)
        run.updates_due -= 1
        if out_of_time(run):
            return False
    return True


@compiled
def _update(run: DQNRun) -> None:
    network, tape, batch = run.network, run.tape, run.memory
    draw_batch(batch)
    _evaluate(run.target, batch, run.env)
    inputs, q, deltas = tape_inputs(network, tape), tape_outputs(network, tape), tape_deltas(network, tape)
    for row in range(tape.rows):
        encode(run.env.encoding, batch.obs[row], inputs[row])
    forward(network, tape, 0, tape.rows)
    deltas.fill(0)
    for row in range(tape.rows):
        action = as_index(batch.action[row])
        error = q[row, action] - (batch.reward[row] + batch.discount[row] * run.target.values[row])
        if not abs(error) < np.inf:
            raise FloatingPointError("the action values are no longer finite: try a lower learning_rate")
        deltas[row, action] = min(max(error, -run.huber_limit), run.huber_limit) / tape.rows
    backward(network, tape, tape.rows)
    adam_step(run.adam, value_at(run.learning_rate, run.steps))


@compiled
def _refresh(target: Target, network: MLP) -> None:
    for i in range(len(network.params)):
        target.network.params[i] = network.params[i]
    target.kept_ids.fill(-1)


@compiled
def _evaluate(target: Target, batch: Memory, senses: Senses) -> None:
    """Set `target.values`, running the network only on the rows that need it."""
    inputs, q = tape_inputs(target.network, target.tape), tape_outputs(target.network, target.tape)
    low_bits, n_missing = len(target.kept_ids) - 1, 0
    for row in range(len(batch.ids)):
        place = as_index(batch.ids[row] & low_bits)
        target.values[row] = 0 if batch.terminated[row] else target.kept_values[place]
        target.missing[as_index(n_missing)] = row
        n_missing += (target.kept_ids[place] != batch.ids[row]) & (not batch.terminated[row])
    for i in range(n_missing):
        encode(senses.encoding, batch.next_obs[as_index(target.missing[i])], inputs[i])
    forward(target.network, target.tape, 0, n_missing)
    for i in range(n_missing):
        row, best = as_index(target.missing[i]), np.float32(-np.inf)
        for action in range(q.shape[1]):
            best = max(best, q[i, action]) if batch.next_allowed[row, action] else best
        place = as_index(batch.ids[row] & low_bits)
        target.values[row], target.kept_values[place], target.kept_ids[place] = best, best, batch.ids[row]


class DQNPolicy(Policy):
    run: DQNRun
    tape: Tape
    sample: bool


@compiled
def _choose(policy: DQNPolicy, senses: Senses, rng: Random) -> int:
    run = policy.run
    q = outputs_for(run.network, policy.tape, 0, senses)
    return epsilon_greedy(q, senses, value_at(run.epsilon, run.steps), rng) if policy.sample else greedy(q, senses)


class DQN(Agent):
    """Learns action values with a network. `learning_rate` and `epsilon` may be schedules.

    After `learning_starts` steps it makes `gradient_steps` updates every `train_freq` steps, and copies the network to
    the target network every `target_update_interval` steps. `loss` is "huber" or "squared" (half the squared error).
    """

    def __init__(
        self,
        env: Any,
        *,
        gamma: float = 0.99,
        hidden: tuple[int, ...] = (64, 64),
        activation: str = "relu",
        learning_rate: float | Schedule = 5e-4,
        epsilon: float | Schedule = DEFAULT_EPSILON,
        batch_size: int = 64,
        buffer_size: int = 100_000,
        learning_starts: int = 1000,
        train_freq: int = 1,
        gradient_steps: int = 1,
        target_update_interval: int = 250,
        loss: str = "squared",
        max_grad_norm: float | None = 10.0,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, gamma, seed)
        rng, opened = setup.rng, setup.env
        batch_size, buffer_size = _checks.count("batch_size", batch_size), _checks.count("buffer_size", buffer_size)
        network = network_for(opened, hidden, opened.n_actions, activation, rng)
        n_kept = min(1 << (buffer_size - 1).bit_length(), MOST_KEPT_VALUES)
        target = Target(
            network=copy.copy(network),
            tape=Tape(network, batch_size),
            kept_ids=np.full(n_kept, -1),
            kept_values=np.zeros(n_kept, np.float32),
            missing=np.zeros(batch_size, np.int64),
            values=np.zeros(batch_size, np.float32),
        )
        run = DQNRun(
            loop=_loop,
            network=network,
            adam=Adam(network, max_grad_norm=max_grad_norm),
            tape=Tape(network, batch_size),
            target=target,
            memory=Memory(opened, buffer_size, batch_size, setup.gamma, rng),
            learning_rate=as_schedule("learning_rate", learning_rate),
            epsilon=as_schedule("epsilon", epsilon, 1),
            huber_limit=LOSSES[_checks.choice("loss", loss, LOSSES)],
            learning_starts=_checks.count("learning_starts", learning_starts, 0),
            train_freq=_checks.count("train_freq", train_freq),
            gradient_steps=_checks.count("gradient_steps", gradient_steps),
            target_update_interval=_checks.count("target_update_interval", target_update_interval),
            **setup.fields,
        )
        super().__init__(setup, run)

    def make_policy(self, sample: bool) -> Policy:
        return DQNPolicy(choose=_choose, run=self._run, tape=Tape(self.network, 1), sample=sample)

    @property
    def network(self) -> MLP:
        """Maps an observation, with its discrete parts one-hot, to a value for each action."""
        return self._run.network
