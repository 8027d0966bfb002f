"""A replay buffer as a loop uses it: steps go in from an `Env`, and batches come out into arrays that are reused."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ... import kernels
from ..._jit import Flags, FlagTable, Handle, Ints, Matrix32, Struct, Vector32, compiled, inlined
from ...envs.interface import Env
from ...replay import ReplayBuffer


class Memory(Struct):
    buffer: Handle
    before: Vector32
    after: Vector32

    # The batch last drawn. Observations are standardised rows.
    obs: Matrix32
    action: Ints
    reward: Vector32
    next_obs: Matrix32
    terminated: Flags
    discount: Vector32
    ids: Ints
    next_allowed: FlagTable

    def __init__(self, env: Env, capacity: int, batch_size: int, gamma: float, seed: Any) -> None:
        size = len(env.obs)
        buffer = ReplayBuffer(
            capacity,
            spaces.Box(-np.inf, np.inf, (size,), np.float32),
            spaces.Discrete(env.n_actions),
            gamma=gamma,
            extras={"next_allowed": ((env.n_actions,), np.bool_)},
            seed=seed,
        )
        super().__init__(
            buffer=buffer,
            before=np.zeros(size, np.float32),
            after=np.zeros(size, np.float32),
            obs=np.zeros((batch_size, size), np.float32),
            action=np.zeros(batch_size, np.int64),
            reward=np.zeros(batch_size, np.float32),
            next_obs=np.zeros((batch_size, size), np.float32),
            terminated=np.zeros(batch_size, bool),
            discount=np.zeros(batch_size, np.float32),
            ids=np.zeros(batch_size, np.int64),
            next_allowed=np.zeros((batch_size, env.n_actions), bool),
        )


@inlined
def note_observation(memory: Memory, env: Env) -> None:
    """Call before a step, which overwrites the observation."""
    for i in range(len(env.obs)):
        memory.before[i] = env.obs[i]


@compiled
def remember(memory: Memory, env: Env, action: int, reward: float, terminated: bool, truncated: bool) -> None:
    for i in range(len(env.obs)):
        memory.after[i] = env.obs[i]
    kernels.add(memory.buffer, memory.before, action, reward, memory.after, terminated, truncated, (env.allowed,))


@compiled
def draw_batch(batch: Memory) -> None:
    kernels.sample(
        batch.buffer, batch.obs, batch.action, batch.reward, batch.next_obs, batch.terminated, batch.discount,
        batch.ids, extras=(batch.next_allowed,),
    )  # fmt: skip
