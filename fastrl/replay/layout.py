"""Where each part of a transition lies in a row of the ring (see _core/ring.pxd)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from gymnasium import spaces

from fastrl._core.views import DTYPES

HEADER = np.dtype([("reward", "f4"), ("discount", "f4"), ("terminated", "u1"), ("pending", "u1")])
RESERVED = "obs", "action", "reward", "next_obs", "terminated", "truncated", "discount", "ids", "weight", "info", "self"


class Role(IntEnum):
    OBS = 0
    NEXT_OBS = 1
    PLAIN = 2
    FROM_LAST_STEP = 3
    REWARD = 4
    TERMINATED = 5
    TRUNCATED = 6


@dataclass(frozen=True)
class Settings:
    """A buffer's checked options. `alpha` is None if it samples uniformly."""

    capacity: int
    gamma: float
    n_step: int
    frame_stack: int
    n_envs: int | None
    autoreset: str | None
    alpha: float | None
    min_priority: float

    @property
    def linked(self) -> bool:
        return self.n_step > 1 or self.frame_stack > 1

    @property
    def n_rows(self) -> int:
        """The stacks of the oldest transitions reach back into a few more rows."""
        return self.capacity + (self.frame_stack * (self.n_envs or 1) if self.frame_stack > 1 else 0)


@dataclass
class Column:
    """One array of a transition."""

    name: str
    role: Role
    dtype: np.dtype
    shape: tuple[int, ...] = ()
    bounds: np.ndarray | None = None  # (size, 2): the lowest and highest values of a discrete space
    offset: int = 0

    @property
    def field(self) -> str:
        """Its name in a batch."""
        return "discount" if self.role == Role.TRUNCATED else self.name

    @property
    def common_range(self) -> tuple[int, int]:
        """The whole numbers, within int64, that suit every element."""
        if self.bounds is not None and self.bounds.size:
            return int(self.bounds[:, 0].max()), int(self.bounds[:, 1].min())
        if self.dtype.kind in "iu":
            return np.iinfo(self.dtype).min, min(np.iinfo(self.dtype).max, 2**63 - 1)
        return 0, 1

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def within(self, block: np.ndarray) -> np.ndarray:
        """Its flattened values in a matrix of bytes that has a row or a frame in each row."""
        return block[:, self.offset : self.offset + self.nbytes].view(self.dtype)


class Layout:
    """A row is a header, the action and extras, next_obs and, unless frames are stacked, obs."""

    def __init__(self, observation_space: Any, action_space: Any, extras: Mapping[str, Any], stacked: bool) -> None:
        obs_plan, obs = _describe("obs", observation_space, Role.OBS)
        next_obs_plan, next_obs = _describe("next_obs", observation_space, Role.NEXT_OBS)
        action_plan, action = _describe("action", action_space, Role.PLAIN)
        # How each argument of `add` is nested; see csrc/nesting.pyx
        self.plans = (obs_plan, action_plan, "reward", next_obs_plan, "terminated", "truncated")
        self.extra_plans, extra = {}, []
        for name, spec in extras.items():
            space = _extra_space(name, spec)
            role = Role.FROM_LAST_STEP if name.startswith("next_") else Role.PLAIN
            self.extra_plans[name], columns = _describe(name, space, role)
            extra += columns
        reward = Column("reward", Role.REWARD, np.dtype("f4"), offset=0)
        truncated = Column("truncated", Role.TRUNCATED, np.dtype("f4"), offset=4)  # sampled as the discount
        terminated = Column("terminated", Role.TERMINATED, np.dtype(bool), offset=8)
        self.columns = [*obs, *action, reward, *next_obs, terminated, truncated, *extra]
        self.next_obs_columns = slice(len(obs) + len(action) + 1, 2 * len(obs) + len(action) + 1)

        self.frame_bytes = _place(obs, 0)
        _place(next_obs, 0)
        self.next_obs_offset = _round_up(_place(action + extra, HEADER.itemsize), 8)
        self.obs_offset = _round_up(self.next_obs_offset + self.frame_bytes, 8)
        end = self.obs_offset + (0 if stacked else self.frame_bytes)
        self.row_bytes = _round_up(end, 32 if end <= 128 else 8)  # short rows touch as few cache lines as they can

    def sample_bytes(self, frame_stack: int) -> int:
        """The size of one transition in a batch, with its id and weight."""
        return 12 + sum(column.nbytes * (frame_stack if column.role <= Role.NEXT_OBS else 1) for column in self.columns)


def _describe(name: str, space: Any, role: Role) -> tuple[Any, list[Column]]:
    """The plan of a space's nesting, and a column for each leaf."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return name, [_column(name, role, space)]
    parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    plans, columns = {}, []
    for key, part in parts:
        plans[key], more = _describe(f"{name}[{key!r}]", part, role)
        columns += more
    if not plans:
        raise ValueError(f"the space of {name} is empty")
    return (name, plans if isinstance(space, spaces.Dict) else tuple(plans.values())), columns


def _column(name: str, role: Role, space: Any) -> Column:
    if isinstance(space, spaces.Discrete):
        low, count = space.start, space.n
    elif isinstance(space, spaces.MultiDiscrete):
        low, count = space.start, space.nvec
    elif isinstance(space, spaces.MultiBinary):
        low, count = np.zeros(space.shape), 2
    elif isinstance(space, spaces.Box):
        low = count = None
    else:
        raise TypeError(f"{name} needs a Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple space, not {space!r}")
    if space.dtype not in DTYPES:
        raise TypeError(f"the space of {name} has the dtype {space.dtype}, which a buffer cannot store")
    column = Column(name, role, np.dtype(space.dtype), tuple(map(int, space.shape or ())))
    if low is not None:
        low = np.ravel(low).astype(np.int64)
        column.bounds = np.stack([low, low + np.ravel(count).astype(np.int64) - 1], axis=1)
    return column


def _extra_space(name: str, spec: Any) -> Any:
    """The space of an extra, which is given as a space, a dtype or (shape, dtype)."""
    if not isinstance(name, str) or not name.isidentifier() or name in RESERVED:
        raise ValueError(f"an extra needs a Python name other than {', '.join(RESERVED)}; not {name!r}")
    if isinstance(spec, spaces.Space):
        return spec
    try:
        shape, dtype = spec if isinstance(spec, tuple) else ((), spec)
        return spaces.Box(0, 1, np.broadcast_shapes(shape), np.dtype(dtype).type)  # a Box's bounds are not enforced
    except TypeError, ValueError:
        raise TypeError(f"the extra {name} must be a space, a dtype or (shape, dtype), not {spec!r}") from None


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _place(columns: list[Column], offset: int) -> int:
    """Give the columns aligned offsets from `offset` on, and return where they end."""
    for column in columns:
        column.offset = _round_up(offset, column.dtype.itemsize)
        offset = column.offset + column.nbytes
    return offset
