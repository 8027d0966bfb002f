"""A replay buffer as a loop uses it: steps go in from an `Env`, and batches come out into arrays that are reused."""

from collections.abc import Callable
from typing import Annotated, Any

import numba
import numpy as np
from gymnasium import spaces

from ... import kernels
from ..._jit import Flags, FlagTable, Handle, Ints, Matrix32, Struct, Vector, Vector32, call, compiled, inlined
from ...envs.interface import Env
from ...replay import PrioritizedReplayBuffer, ReplayBuffer
from ...schedules import Schedule, value_at
from .frames import Frames
from .stored import stored_rows

ByteMatrix = Annotated[Any, numba.uint8[:, ::1]]


class Memory(Struct):
    """The buffer, and the batch last drawn from it. Observations are stacks of standardised rows."""

    buffer: Handle
    frames: Frames
    sample: Callable[[Memory, float], None]
    prioritized: bool
    beta: Schedule
    before: Vector

    obs: Matrix32
    action: Ints
    reward: Vector32
    next_obs: Matrix32
    terminated: Flags
    discount: Vector32
    ids: Ints
    next_allowed: FlagTable
    weight: Vector32  # each row's share of the loss; they add up to 1
    obs_bytes: ByteMatrix
    next_obs_bytes: ByteMatrix

    unsaved = (
        "before", "obs", "action", "reward", "next_obs", "terminated", "discount", "ids", "next_allowed", "weight",
        "obs_bytes", "next_obs_bytes",
    )  # fmt: skip

    def __init__(
        self, frames: Frames, n_actions: int, batch_size: int, alpha: float | None, beta: Schedule, **options: Any
    ) -> None:
        """`alpha` is None for uniform sampling, and `options` go to the buffer."""
        size, as_bytes = len(frames.encoding.counts), frames.fit_bytes
        options |= {
            "observation_space": spaces.Box(0, 1, (size,), np.uint8 if as_bytes else np.float32),  # bounds are unused
            "action_space": spaces.Discrete(n_actions),
            "frame_stack": frames.depth,
            "extras": {"next_allowed": ((n_actions,), np.bool_)},
        }
        width = frames.depth * size
        super().__init__(
            buffer=ReplayBuffer(**options) if alpha is None else PrioritizedReplayBuffer(alpha=alpha, **options),
            frames=frames,
            sample=_sample_bytes if as_bytes else _sample_floats,
            prioritized=alpha is not None,
            beta=beta,
            before=np.zeros(size),
            obs=np.zeros((batch_size, width), np.float32),
            action=np.zeros(batch_size, np.int64),
            reward=np.zeros(batch_size, np.float32),
            next_obs=np.zeros((batch_size, width), np.float32),
            terminated=np.zeros(batch_size, bool),
            discount=np.zeros(batch_size, np.float32),
            ids=np.zeros(batch_size, np.int64),
            next_allowed=np.zeros((batch_size, n_actions), bool),
            weight=np.full(batch_size, 1 / batch_size, np.float32),
            obs_bytes=np.zeros((batch_size * as_bytes, width), np.uint8),
            next_obs_bytes=np.zeros((batch_size * as_bytes, width), np.uint8),
        )

    def check(self) -> None:
        """The buffer checks its actions itself, but does not know which components are categories."""
        counts = self.frames.encoding.counts
        if counts.any():
            stored = stored_rows(self.buffer)
            for name in ("obs", "next_obs"):
                categories = stored[name][:, counts > 0]
                if not ((categories >= 0) & (categories < counts[counts > 0])).all():
                    raise ValueError(f"the replay buffer's {name} holds a value outside the observation space")


@inlined
def note_observation(memory: Memory, env: Env) -> None:
    """Call before a step, which overwrites the observation."""
    for i in range(len(env.obs)):
        memory.before[i] = env.obs[i]


@compiled
def remember(memory: Memory, env: Env, action: int, reward: float, terminated: bool, truncated: bool) -> None:
    kernels.add(memory.buffer, memory.before, action, reward, env.obs, terminated, truncated, (env.allowed,))


@inlined
def _sample_into(batch: Memory, beta: float, obs: Any, next_obs: Any) -> None:
    kernels.sample(
        batch.buffer, obs, batch.action, batch.reward, next_obs, batch.terminated, batch.discount, batch.ids, beta,
        batch.weight if batch.prioritized else None, (batch.next_allowed,),
    )  # fmt: skip


@compiled
def _sample_floats(batch: Memory, beta: float) -> None:
    _sample_into(batch, beta, batch.obs, batch.next_obs)


@compiled
def _sample_bytes(batch: Memory, beta: float) -> None:
    _sample_into(batch, beta, batch.obs_bytes, batch.next_obs_bytes)
    for row in range(len(batch.obs)):
        for i in range(batch.obs.shape[1]):
            batch.obs[row, i], batch.next_obs[row, i] = batch.obs_bytes[row, i], batch.next_obs_bytes[row, i]


@inlined
def draw_batch(batch: Memory, step: int) -> None:
    """Fill the memory's arrays with a new batch. `step` is the time for `priority_beta`."""
    call(batch.sample, batch, value_at(batch.beta, step))
    if batch.prioritized:
        _share_weights(batch.weight)


@compiled
def _share_weights(weight: Vector32) -> None:
    """The buffer's weights shrink with its least priority, which would make the gradient's size jump about."""
    total = 0.0
    for row in range(len(weight)):
        total += weight[row]
    for row in range(len(weight)):
        weight[row] /= total


@compiled
def reprioritize(batch: Memory, errors: Vector32) -> None:
    kernels.update_priorities(batch.buffer, batch.ids, errors)
