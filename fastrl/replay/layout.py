"""Where each part of a transition lies in a row of the ring (see _core/ring.pxd)."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from gymnasium import spaces

from fastrl._core.views import DTYPES

HEADER = np.dtype([("reward", "f4"), ("discount", "f4"), ("terminated", "u1"), ("pending", "u1")])
ARGUMENTS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
RESERVED = (*ARGUMENTS, "discount", "ids", "weight", "info", "self")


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
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Layout:
    """A row is a header, the action and extras, next_obs and, unless frames are stacked, obs."""

    def __init__(self, observation_space: Any, action_space: Any, extras: Mapping[str, Any], stacked: bool) -> None:
        self.extras = {name: _extra_space(name, spec) for name, spec in extras.items()}
        self.spaces = {"obs": observation_space, "action": action_space, "next_obs": observation_space} | self.extras
        self.plain = not extras and not any(_parts(space) for space in self.spaces.values())
        obs, next_obs = self._columns("obs", Role.OBS), self._columns("next_obs", Role.NEXT_OBS)
        action = self._columns("action", Role.PLAIN)
        extra = [
            column
            for name in self.extras
            for column in self._columns(name, Role.FROM_LAST_STEP if name.startswith("next_") else Role.PLAIN)
        ]
        reward = Column("reward", Role.REWARD, np.dtype("f4"), offset=0)
        truncated = Column("truncated", Role.TRUNCATED, np.dtype("f4"), offset=4)  # sampled as the discount
        terminated = Column("terminated", Role.TERMINATED, np.dtype(bool), offset=8)
        self.columns = [*obs, *action, reward, *next_obs, terminated, truncated, *extra]

        self.frame_bytes = _place(obs, 0)
        _place(next_obs, 0)
        self.next_obs_offset = _round_up(_place(action + extra, HEADER.itemsize), 8)
        self.obs_offset = _round_up(self.next_obs_offset + self.frame_bytes, 8)
        end = self.obs_offset + (0 if stacked else self.frame_bytes)
        self.row_bytes = _round_up(end, 32 if end <= 128 else 8)  # short rows touch as few cache lines as they can

    def _columns(self, field: str, role: Role) -> list[Column]:
        columns = [_column(name, role, space) for name, space in _leaf_spaces(field, self.spaces[field])]
        if not columns:
            raise ValueError(f"the space of {field} is empty")
        return columns

    def leaves(self, values: tuple[Any, ...], extras: dict[str, Any]) -> tuple[Any, ...]:
        """One value for each column, from add's arguments."""
        if extras.keys() != self.extras.keys():
            raise TypeError(f"this buffer takes the extras {list(self.extras)}, not {list(extras)}")
        leaves: list[Any] = []
        for name, value in zip((*ARGUMENTS, *self.extras), (*values, *map(extras.get, self.extras)), strict=True):
            split(name, self.spaces.get(name), value, leaves)
        return tuple(leaves)

    def nest(self, arrays: dict[str, Any]) -> None:
        """Regroup a batch's columns into the dicts and tuples of its spaces."""
        for name, space in self.spaces.items():
            arrays[name] = _join(name, space, arrays)


def _parts(space: Any) -> dict[Any, Any] | None:
    kind = type(space).__mro__  # isinstance is slow on these abstract collections
    return space.spaces if spaces.Dict in kind else dict(enumerate(space.spaces)) if spaces.Tuple in kind else None


def _leaf_spaces(name: str, space: Any) -> Iterator[tuple[str, Any]]:
    if (parts := _parts(space)) is None:
        yield name, space
    else:
        for key, part in parts.items():
            yield from _leaf_spaces(f"{name}[{key!r}]", part)


def split(name: str, space: Any, value: Any, leaves: list[Any]) -> None:
    """Append the leaves of `value`, which belongs to `space`, to `leaves`."""
    if (parts := _parts(space)) is None:
        leaves.append(value)
        return
    if type(space.spaces) is tuple:
        if not isinstance(value, tuple | list) or len(value) != len(parts):
            raise ValueError(f"{name} must be a tuple of {len(parts)} parts, as its space is")
    elif not hasattr(value, "keys") or set(value.keys()) != parts.keys():
        raise ValueError(f"{name} must be a dict with the keys {list(parts)}, as its space is")
    for key, part in parts.items():
        split(f"{name}[{key!r}]", part, value[key], leaves)


def _join(name: str, space: Any, arrays: dict[str, Any]) -> Any:
    if (parts := _parts(space)) is None:
        return arrays.pop(name)
    joined = {key: _join(f"{name}[{key!r}]", part, arrays) for key, part in parts.items()}
    return tuple(joined.values()) if type(space.spaces) is tuple else joined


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
    except (TypeError, ValueError):
        raise TypeError(f"the extra {name} must be a space, a dtype or (shape, dtype), not {spec!r}") from None


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _place(columns: list[Column], offset: int) -> int:
    """Give the columns aligned offsets from `offset` on, and return where they end."""
    for column in columns:
        column.offset = _round_up(offset, column.dtype.itemsize)
        offset = column.offset + column.nbytes
    return offset
