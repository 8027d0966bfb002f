"""Steps that were gathered elsewhere, from a rollout or a replay buffer, into an agent's own replay."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._jit import Ints, Matrix, compiled
from ...envs.interface import Env
from ...replay import ReplayBuffer
from ...spaces import Encoding, standardise
from .memory import Memory
from .stored import stored_steps

COLUMNS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
COMPONENTS_AT_A_TIME = 2**22  # observations pass through float64, which is 8 times the size of bytes


def store_steps(memory: Memory, env: Env, data: Any, singly: bool) -> None:
    """With `singly` no sum of rewards spans two steps, so the policy that took them cannot bias the values."""
    buffer = memory.buffer
    if isinstance(data, ReplayBuffer):
        data = _steps_in(data, buffer.settings.linked and not singly)
    elif isinstance(data, Mapping):
        data = SimpleNamespace(**data)
    if missing := [name for name in COLUMNS if not hasattr(data, name)]:
        raise TypeError(f"data must be a rollout, a ReplayBuffer or a dict of arrays; it has no {', '.join(missing)}")
    count = np.size(data.reward)
    if count > buffer.capacity:
        raise ValueError(f"{count:,} steps do not fit in a buffer_size of {buffer.capacity:,}: make that larger")
    if not count:
        raise ValueError("data holds no steps")

    dtype = buffer.observation_space.dtype
    obs, _ = _rows(env.encoding, "obs", data.obs, count, dtype)
    next_obs, next_states = _rows(env.encoding, "next_obs", data.next_obs, count, dtype)
    next_allowed = getattr(data, "next_mask", None)
    if next_allowed is None:
        known = env.masks.forbidden
        next_allowed = ~known[next_states] if len(known) else np.ones((count, env.n_actions), bool)
    elif np.shape(next_allowed) != (count, env.n_actions):
        raise ValueError(f"next_mask must have shape {count, env.n_actions}, not {np.shape(next_allowed)}")
    else:
        next_allowed = np.where(np.any(next_allowed, axis=1, keepdims=True), next_allowed, True)  # as after an ending
    action = np.asarray(data.action) - env.action_space.start
    truncated = np.ones(np.shape(data.truncated), bool) if singly else data.truncated
    # The first step may not continue the episode that the buffer was in, nor may the next to come continue the last.
    buffer.truncate()
    buffer.extend(obs, action, data.reward, next_obs, data.terminated, truncated, next_allowed=next_allowed)
    buffer.truncate()


def _steps_in(source: ReplayBuffer, needs_order: bool) -> SimpleNamespace:
    if source.settings.n_step > 1:
        raise ValueError("this buffer has already summed its rewards: fill one with n_step=1, and give DQN the n_step")
    if needs_order and (source.settings.n_envs or 1) > 1:
        raise ValueError("with n_step or frame_stack, steps must be in order: store each environment's by itself")
    return stored_steps(source)


def _rows(encoding: Encoding, name: str, obs: Any, count: int, dtype: Any) -> tuple[Any, Any]:
    """A batch of observations as standardised rows of `dtype`, and their state indices."""
    rows, states = np.empty((count, len(encoding.counts)), dtype), np.empty(count, np.int64)
    chunk = max(COMPONENTS_AT_A_TIME // rows.shape[1], 1)
    for start in range(0, count, chunk):
        part = slice(start, start + chunk if start + chunk < count else None)
        wide, batched = encoding.rows(_part_of(obs, part))
        if not batched or len(wide) != len(rows[part]):
            raise ValueError(f"{name} must hold an observation of {encoding.space} for each of the {count:,} rewards")
        _standardise_rows(encoding, wide, states[part])
        rows[part] = wide
        if dtype == np.uint8 and not np.array_equal(rows[part], wide):
            raise ValueError(f"{name} holds a value that is not a byte, as those of {encoding.space} are")
    return rows, states


@compiled
def _standardise_rows(encoding: Encoding, rows: Matrix, states: Ints) -> None:
    for row in range(len(rows)):
        states[row] = standardise(encoding, rows[row])


def _part_of(batch: Any, part: slice) -> Any:
    if isinstance(batch, Mapping):
        return {key: _part_of(value, part) for key, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_part_of(value, part) for value in batch)
    return batch[part] if isinstance(batch, list) or np.ndim(batch) else batch  # a lone number is refused later
