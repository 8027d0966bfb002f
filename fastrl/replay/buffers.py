"""The public buffers. Adding and sampling are inherited from Cython; what is here runs once, or for rarer options."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode

from fastrl import _checks
from fastrl._core.buffer import Batch, Storage
from fastrl.replay import state as saved
from fastrl.replay.autoreset import mode_named, with_final_obs
from fastrl.replay.layout import Layout, Settings


def _require_memory(what: str, needed: int) -> None:
    """The system grants more memory than it has, and kills the process that uses it."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        raise ValueError(f"{what} needs {needed / 1e9:,.1f} GB of memory, but this machine has {memory / 1e9:,.1f} GB")


class ReplayBuffer(Storage):
    """The latest `capacity` transitions, of all environments together, sampled uniformly.

    The target of a sampled transition is always `batch.reward + batch.discount * value(batch.next_obs)`.

    Args:
        gamma: The discount, for `batch.discount` and n-step rewards.
        n_step: How many steps a transition spans, unless its episode ends sooner.
        frame_stack: How many frames a sampled observation has. `add` takes single frames, and stores each once.
        n_envs: The size of a vector environment.
        autoreset: With `n_envs`, the environment's `metadata["autoreset_mode"]`.
        extras: More to store with each step, as {name: space, dtype or (shape, dtype)}. Pass each to `add` by name.
            With `n_step`, an extra comes from the first step, or from the last if its name begins with "next_".
    """

    _priorities: tuple[float | None, float] = (None, 0.0)

    def __init__(
        self,
        capacity: int,
        observation_space: Space,
        action_space: Space,
        *,
        gamma: float,
        n_step: int = 1,
        frame_stack: int = 1,
        n_envs: int | None = None,
        autoreset: AutoresetMode | str | None = None,
        extras: Mapping[str, Any] | None = None,
        seed: Any = None,
    ) -> None:
        if extras is not None and not isinstance(extras, Mapping):
            raise TypeError(f"extras must be a dict of name: space, dtype or (shape, dtype), not {extras!r}")
        settings = Settings(
            _checks.count("capacity", capacity),
            _checks.fraction("gamma", gamma),
            _checks.count("n_step", n_step, high=2**30),
            _checks.count("frame_stack", frame_stack, high=2**30),
            None if n_envs is None else _checks.count("n_envs", n_envs, high=2**30),
            mode_named(autoreset, n_envs),
            *self._priorities,
        )
        self._build(Layout(observation_space, action_space, extras or {}, settings.frame_stack > 1), settings, seed)
        self.observation_space, self.action_space = observation_space, action_space

    def _build(self, layout: Layout, settings: Settings, seed: Any) -> None:
        span = settings.n_step * (settings.n_envs or 1)
        if not span <= min(settings.capacity, 2**31 - 1):
            raise ValueError(f"capacity must be at least n_step * n_envs = {span:,}, and that below 2**31")
        per_row = layout.row_bytes + 8 * settings.linked + 8 * (settings.frame_stack > 1)
        needed = settings.n_rows * (per_row + (0 if settings.alpha is None else 11))
        _require_memory(f"a capacity of {settings.capacity:,}", needed)
        self._allocate(layout, settings, int(_checks.generator(seed).integers(2**64, dtype=np.uint64)))
        self._layout, self._settings = layout, settings

    @property
    def capacity(self) -> int:
        return self._settings.capacity

    @property
    def settings(self) -> Settings:
        """The options that the buffer was made with."""
        return self._settings

    def state(self, *, copy: bool = True) -> dict[str, Any]:
        """The contents and the random stream, as a flat dict of arrays and numbers.

        With `copy=False` the largest array is a view, which is good only until the buffer next changes.
        """
        return self._read_state(copy) | {"signature": saved.signature(self._layout, self._settings)}

    def restore(self, state: Mapping[str, Any], *, copy: bool = True) -> None:
        """Take over the `state()` of a buffer with the same settings. A bad state is refused and changes nothing.

        With `copy=False` the buffer may keep the largest array and write into it, so give that array up.
        """
        self._write_state(copy=copy, **saved.checked(state, self._layout, self._settings))

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return vars(self), self.state(copy=False)

    def __setstate__(self, pickled: tuple[dict[str, Any], dict[str, Any]]) -> None:
        attributes, state = pickled
        self._build(attributes["_layout"], attributes["_settings"], 0)
        vars(self).update(attributes)
        self.restore(state, copy=False)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} of {self.capacity:,} transitions>"

    def _checked_batch_size(self, batch_size: Any) -> int:
        size = _checks.count("batch_size", batch_size)
        _require_memory(f"a batch_size of {size:,}", size * self._layout.sample_bytes(self._settings.frame_stack))
        return size

    def _with_final_obs(self, leaves: tuple[Any, ...], info: Any, many: bool) -> tuple[Any, ...]:
        return with_final_obs(self._layout, leaves, info, many)


class PrioritizedReplayBuffer(ReplayBuffer):
    """A `ReplayBuffer` that samples in proportion to `max(|td_error|, min_priority) ** alpha`.

    A new transition has the highest priority given so far, and at least 1.
    """

    def __init__(
        self,
        capacity: int,
        observation_space: Space,
        action_space: Space,
        *,
        alpha: float = 0.6,
        min_priority: float = 1e-6,
        **options: Any,
    ) -> None:
        self._priorities = _checks.fraction("alpha", alpha), _checks.number("min_priority", min_priority, 0, 1e150)
        super().__init__(capacity, observation_space, action_space, **options)

    def sample(self, batch_size: int, *, beta: float = 0.4) -> Batch:
        """Draw with replacement. `batch.weight` is `(p_least / p) ** beta`, with the whole buffer's least p above 0."""
        return self._sample(batch_size, beta)

    def update_priorities(self, ids: Any, td_errors: Any) -> None:
        """Set priorities from signed errors. Ids that have been overwritten are ignored."""
        self._update_priorities(ids, td_errors)
