"""Deep Q-learning (Mnih and others, 2015) and its family, as options of one agent."""

import copy
import math
from typing import Any

import numpy as np

from ... import _checks
from ..._jit import Matrix, Matrix32
from ...envs.interface import Policy
from ...nn import MLP, Adam, EncodedMLP
from ...nn.mlp import layer_sizes
from ...schedules import Schedule, as_schedule, exponential, linear
from ..base import Agent
from ..onnx_graph import Graph
from ..progress import drive_to_end
from ..setup import Setup
from .categorical import Categorical
from .export import add_action_values
from .frames import Frames
from .heads import Fit, Head, quantile_head, value_head
from .learner import Learner, dqn_update
from .loop import DQNPolicy, DQNRun, OfflineRun, ScoredPolicy, choose, choose_scored, learn_online
from .memory import Memory
from .offline import store_steps
from .q_function import QFunction, score_rows
from .target import Target

# For each value of `distributional`: its losses, the default first, and its default number of atoms.
LOSSES = {None: ("squared", "huber"), "categorical": ("cross_entropy",), "quantile": ("quantile", "huber")}
ATOMS = {None: 1, "categorical": 51, "quantile": 32}
WORTH_BATCHING = 32  # `act` takes fewer observations than this one at a time
_NO_OUTPUTS = np.empty((0, 0), np.float32)
MOST_ATOMS, MOST_ROWS = 4096, 2**24
# An agent that forgets its early failures repeats them, so by default replay holds as much as it reasonably can.
DEFAULT_BUFFER_SIZE, DEFAULT_BUFFER_BYTES = 1_000_000, 2**31

DEFAULT_LEARNING_RATE = exponential(3e-3, 1e-4, steps=150_000)
# The failures of a long first exploration are what later holds a good policy in place.
DEFAULT_EPSILON = linear(1.0, 0.05, steps=40_000)
DEFAULT_BETA = linear(0.4, 1.0, steps=100_000)


class DQN(Agent):
    """Learns action values with a network. All the options combine; docs/dqn.md describes each.

    After `learning_starts` steps it makes `gradient_steps` updates every `train_freq` steps, and moves the target
    network a share `tau` of the way to the network every `target_update_interval` steps. `learning_rate`, `epsilon`,
    `optimism` and `priority_beta` may be schedules. By default `n_step` is 3, but 1 for discrete observations, with
    `frame_stack`, and for the steps given to `store`.
    """

    def __init__(
        self,
        env: Any,
        *,
        gamma: float = 0.99,
        hidden: tuple[int, ...] = (64, 64),
        activation: str = "relu",
        learning_rate: float | Schedule = DEFAULT_LEARNING_RATE,
        epsilon: float | Schedule = DEFAULT_EPSILON,
        batch_size: int = 128,
        buffer_size: int | None = None,
        learning_starts: int = 1000,
        train_freq: int = 2,
        gradient_steps: int = 1,
        target_update_interval: int = 200,
        tau: float = 1.0,
        loss: str | None = None,
        max_grad_norm: float | None = None,
        double: bool = False,
        dueling: bool = False,
        n_step: int | None = None,
        prioritized: bool = False,
        priority_alpha: float = 0.6,
        priority_beta: float | Schedule = DEFAULT_BETA,
        distributional: str | None = None,
        n_atoms: int | None = None,
        support: tuple[float, float] | None = None,
        optimism: float | Schedule = 0.0,
        frame_stack: int = 1,
        encoder: Any = None,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, gamma, seed)
        n_actions, frames = setup.env.n_actions, Frames(setup.env.encoding, frame_stack)
        batch_size = _checks.count("batch_size", batch_size, high=MOST_ROWS)
        buffer_size = _checks.count("buffer_size", _default_buffer_size(frames) if buffer_size is None else buffer_size)
        train_freq = _checks.count("train_freq", train_freq)
        gradient_steps = _checks.count("gradient_steps", gradient_steps)
        interval = _checks.count("target_update_interval", target_update_interval)
        stores_singly = n_step is None
        n_step = _default_n_step(frames, buffer_size) if n_step is None else n_step
        n_step, optimism = _checks.count("n_step", n_step, high=buffer_size), as_schedule("optimism", optimism)
        alpha = _checks.fraction("priority_alpha", priority_alpha)
        kind = _checks.choice("distributional", distributional or None, LOSSES)
        if kind is None and (n_atoms is not None or optimism.start or optimism.end):
            raise ValueError("n_atoms and optimism need distributional='categorical' or 'quantile'")
        if kind != "categorical" and support is not None:
            raise ValueError("support needs distributional='categorical'")
        width = ATOMS[kind] if n_atoms is None else _checks.count("n_atoms", n_atoms, 2, MOST_ATOMS)
        loss = LOSSES[kind][0] if loss is None else _checks.choice(f"with {distributional=}, loss", loss, LOSSES[kind])

        n_outputs = (n_actions + _checks.flag("dueling", dueling)) * width
        network = _network(frames, encoder, hidden, n_outputs, activation, setup.rng)
        setup.settle(buffer_size=buffer_size, n_step=n_step, loss=loss, n_atoms=width if kind else None)
        if isinstance(network, EncodedMLP):
            setup.settle(encoder=tuple(stage.kind for stage in network.stages))
        target_network, adam = copy.copy(network), Adam(network, max_grad_norm=max_grad_norm)
        head: Head
        if kind == "categorical":
            head = Categorical(width, support, network, target_network, adam)
        else:
            head = quantile_head(width, loss) if kind else value_head(loss)
        online = QFunction(network, frames, head, n_actions, batch_size)
        draws_per_target = batch_size * gradient_steps * math.ceil(interval / train_freq)
        target = Target(
            online.twin(batch_size, target_network),
            _checks.fraction("tau", _checks.positive("tau", tau)),
            _checks.flag("double", double),
            worth_keeping=min(buffer_size, 4 * draws_per_target),
        )
        memory = Memory(
            frames,
            n_actions,
            batch_size,
            alpha if _checks.flag("prioritized", prioritized) else None,
            as_schedule("priority_beta", priority_beta, 1),
            capacity=buffer_size,
            gamma=setup.gamma,
            n_step=n_step,
            seed=setup.rng,
        )
        learner = self.make_learner(
            memory=memory,
            online=online,
            target=target,
            fit=Fit(batch_size, width),
            adam=adam,
            learning_rate=as_schedule("learning_rate", learning_rate),
            gamma=setup.gamma,
        )
        run = DQNRun(
            loop=learn_online,
            learner=learner,
            recent=np.zeros(math.prod(frames.shape), np.float32),
            epsilon=as_schedule("epsilon", epsilon, 1),
            optimism=optimism,
            # The first transition is whole after n_step steps.
            learning_starts=max(_checks.count("learning_starts", learning_starts, 0), n_step - 1),
            train_freq=train_freq,
            gradient_steps=gradient_steps,
            target_update_interval=interval,
            stores_singly=stores_singly and n_step > 1,
            asked=online.twin(batch_size),
            **setup.fields,
        )
        super().__init__(setup, run)

    def make_learner(self, **fields: Any) -> Learner:
        """A variant of DQN overrides this, to give the learner an `update` of its own."""
        return Learner(update=dqn_update, **fields)

    def make_policy(self, sample: bool) -> Policy:
        run = self._run
        return DQNPolicy(
            choose=choose, run=run, function=run.asked.twin(1), recent=np.zeros_like(run.recent), sample=sample
        )

    def add_scores(self, graph: Graph) -> str:
        return add_action_values(graph, self._run.asked)

    @property
    def network(self) -> MLP:
        """Maps an observation, with its discrete parts one-hot, to the head's outputs: by default the action values."""
        return self._run.asked.network

    @property
    def updates(self) -> int:
        """How many gradient steps the agent has made."""
        return self._run.learner.updates

    @property
    def q(self) -> Any:
        """For discrete observations, the (states, actions) values, with -inf where an action is known to be masked."""
        env, depth = self._run.env, self._run.asked.frames.depth
        env.encoding.require_states("q", "q_values")
        q = self._scores(np.repeat(env.encoding.every_row(), depth, axis=0)).astype(np.float64)
        return np.where(env.masks.forbidden, -np.inf, q) if len(env.masks.forbidden) else q

    def q_values(self, obs: Any) -> Any:
        """The value of each action, for one observation or a batch. With `frame_stack`, an observation is a stack."""
        rows, batched = self._run.asked.frames.rows(obs)
        return self._scores(rows) if batched else self._scores(rows)[0]

    def return_distribution(self, obs: Any) -> tuple[Any, Any]:
        """The returns that may follow each action, lowest first, and their probabilities: (..., actions, n_atoms)."""
        function = self._run.asked
        if function.head.width == 1:
            raise TypeError("only an agent with distributional='categorical' or 'quantile' learns a distribution")
        rows, batched = function.frames.rows(obs)
        outputs = np.empty((len(rows) // function.frames.depth, function.n_actions * function.head.width), np.float32)
        self._scores(rows, outputs=outputs)
        outputs = outputs.reshape(-1, function.n_actions, function.head.width)
        return function.head.distribution(outputs if batched else outputs[0])

    def _scores(self, rows: Matrix, optimism: float = 0.0, outputs: Matrix32 = _NO_OUTPUTS) -> Matrix32:
        function = self._run.asked
        scores = np.empty((len(rows) // function.frames.depth, function.n_actions), np.float32)
        with self._asking_lock:
            score_rows(function, rows, optimism, scores, outputs)
        return scores

    def act(self, obs: Any, *, sample: bool = False, mask: Any = None) -> Any:
        """As `Agent.act`. With `frame_stack`, an observation is the last frames, oldest first, on a leading axis."""
        run = self._run
        frames = run.asked.frames
        if frames.depth == 1 and getattr(obs, "size", 0) < WORTH_BATCHING * len(frames.encoding.counts):
            return super().act(obs, sample=sample, mask=mask)
        sample, (rows, batched) = _checks.flag("sample", sample), frames.rows(obs)
        scores = self._scores(rows, run.optimism(run.steps) if sample else 0.0)
        newest = frames.encoding.observations(rows[frames.depth - 1 :: frames.depth] + frames.encoding.firsts)
        policy = ScoredPolicy(choose=choose_scored, run=run, scores=scores, sample=sample)
        with self._asking_lock:
            actions = self._asker.act(policy, newest, mask)
        return actions if batched else int(actions[0])

    def store(self, data: Any) -> None:
        """Copy steps into the agent's replay, from a `rollout`, a `ReplayBuffer` or a dict of a rollout's arrays."""
        with self._turn_to_learn():
            store_steps(self._run.learner.memory, self._run.env, data, self._run.stores_singly)

    def learn_offline(self, updates: int, *, progress: bool | None = None) -> None:
        """Make `updates` more updates from what is in replay, and take no step in the environment.

        Schedules and `target_update_interval` count each as a step.
        """
        updates = _checks.count("updates", updates, 0)
        show = None if progress is None else _checks.flag("progress", progress)
        if not len(self._run.learner.memory.buffer):
            raise ValueError("there is nothing to learn from: call store(data) first")
        with self._turn_to_learn():
            drive_to_end(OfflineRun(self._run), type(self).__name__, steps=updates, show=show)


def _default_buffer_size(frames: Frames) -> int:
    frame_bytes = len(frames.encoding.counts) * (1 if frames.fit_bytes else 4)
    return min(DEFAULT_BUFFER_SIZE, DEFAULT_BUFFER_BYTES // (frame_bytes * (1 if frames.depth > 1 else 2)))


def _default_n_step(frames: Frames, buffer_size: int) -> int:
    """Longer targets compound less of the fit's error, which otherwise unsettles a good policy.

    They also count the cost of exploring. Discrete states can be fitted exactly, so there that bias would buy nothing.
    Stored steps must be cut apart to escape it, and those of a stack cannot be.
    """
    return 1 if frames.encoding.counts.all() or frames.depth > 1 else min(3, buffer_size)


def _network(frames: Frames, encoder: Any, hidden: Any, n_outputs: int, activation: str, seed: Any) -> MLP:
    hidden = layer_sizes("hidden", hidden)
    if encoder is None:
        return MLP((math.prod(frames.shape), *hidden, n_outputs), activation=activation, seed=seed)
    return EncodedMLP(frames.shape, encoder, (*hidden, n_outputs), activation=activation, seed=seed)
