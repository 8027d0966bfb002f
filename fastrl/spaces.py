"""Gymnasium's spaces as the loops see them.

An observation is a flat row of float64 components, each a real number or one of a few categories. Tables read the row
as one state index, and networks read it with each category one-hot.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ._core.reading import Reader
from ._jit import Ints, Matrix, Struct, Vector, Vector32, as_index, compiled, inlined

MOST_COMPONENTS = 2**24
MOST_LISTED_COMPONENTS = 2**30  # of all the states together
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class _Formatted(Exception):
    """An error whose message holds numbers. Compiled code would be slow to compile if it formatted them itself."""

    def __init__(self, message: str, *numbers: float) -> None:
        super().__init__(message.format(*numbers) if numbers else message)


class BadValue(_Formatted, ValueError):
    pass


class BadCategory(_Formatted, IndexError, ValueError):
    pass


def _layout(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _layout(part) for key, part in space.items()}
    return [_layout(part) for part in space] if isinstance(space, spaces.Tuple) else tuple(space.shape)


def leaves(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The simple spaces within a space, each with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(part, (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    else:
        raise TypeError(
            f"the observation space {space} is not supported: use Box, Discrete, MultiDiscrete, MultiBinary, "
            "or a Tuple or Dict of them"
        )


def _as_part(values: Any, space: Any) -> Any:
    """The components of a simple space, for one observation or a batch, in its shape and dtype."""
    if values.ndim == 1 and isinstance(space, spaces.Discrete):
        return int(values[0])
    return np.ascontiguousarray(values, space.dtype).reshape(values.shape[:-1] + space.shape)


def _assemble(space: Any, parts: Iterator[Any]) -> Any:
    """The values of the simple spaces, nested as `space` is."""
    if space.shape is not None:
        return next(parts)
    if isinstance(space, spaces.Dict):
        return {key: _assemble(part, parts) for key, part in space.spaces.items()}
    return tuple([_assemble(part, parts) for part in space.spaces])


def _each(space: Any, batch: Any) -> Any:
    """The observations of a batch that has a leading axis in each simple part."""
    if isinstance(space, spaces.Dict):
        return (dict(zip(batch, parts, strict=True)) for parts in _each(space.spaces.values(), batch.values()))
    if isinstance(space, spaces.Space) and space.shape is not None:
        return batch.tolist() if isinstance(space, spaces.Discrete) else batch
    return zip(*map(_each, space, batch, strict=True), strict=True)


class Encoding(Struct):
    """The components of an observation space."""

    counts: Ints  # the number of categories of each component; 0 for a real number
    firsts: Ints  # the value of its first category
    n_states: int  # 0 if there are real components, or too many states to number
    n_inputs: int
    all_real: bool

    def __init__(self, space: Any) -> None:
        self.space, self._leaves = space, list(leaves(space))
        size = sum(math.prod(leaf.shape) for _, leaf in self._leaves)
        if not 0 < size <= MOST_COMPONENTS:
            raise ValueError(f"an observation must have 1 to {MOST_COMPONENTS:,} components, and {space} has {size:,}")
        counts, firsts = np.zeros((2, size), np.int64)
        self._slices, start = [], 0
        for _, leaf in self._leaves:
            self._slices.append(part := slice(start, start := start + math.prod(leaf.shape)))
            if isinstance(leaf, spaces.MultiBinary):
                counts[part] = 2
            elif not isinstance(leaf, spaces.Box):
                counts[part] = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec.ravel()
                firsts[part] = leaf.start.ravel()
        categories = counts[counts > 0].tolist()
        n_states = math.prod(categories) if len(categories) == size and sum(map(math.log2, categories)) < 62 else 0
        n_inputs = min(size - len(categories) + sum(categories), 2**62)
        self.dtypes = {leaf.dtype for _, leaf in self._leaves}
        self.reader = Reader(_layout(space))  # the quick way for one observation in its usual form
        super().__init__(counts=counts, firsts=firsts, n_states=n_states, n_inputs=n_inputs, all_real=not counts.any())

    def matches(self, other: Encoding) -> bool:
        """Whether what was learned on one space can act on the other. The bounds of a Box may differ."""
        layouts = ([(path, leaf.shape) for path, leaf in encoding._leaves] for encoding in (self, other))
        same_values = np.array_equal(self.counts, other.counts) and np.array_equal(self.firsts, other.firsts)
        return same_values and next(layouts) == next(layouts)

    def rows(self, obs: Any) -> tuple[Any, bool]:
        """One observation or a batch as rows, and whether it was a batch.

        A batch has a leading axis in each simple part, as vector environments give it, or is a list of observations.
        """
        if self.reader.read(obs, row := np.empty((1, len(self.counts)))):
            return row, False
        if self._leaves[0][0] and isinstance(obs, list) and obs and all(self._is_whole(item) for item in obs):
            return np.concatenate([self.rows(item)[0] for item in obs]), True
        parts = [self._part(obs, path) for path, _ in self._leaves]
        batch = parts[0].shape[:1] if parts[0].ndim > len(self._leaves[0][1].shape) else ()
        rows = np.empty((batch[0] if batch else 1, len(self.counts)))
        for part, (_, leaf), columns in zip(parts, self._leaves, self._slices, strict=True):
            if part.shape != batch + leaf.shape:
                raise ValueError(f"an observation of {leaf} has shape {leaf.shape}, not {part.shape}")
            rows[:, columns] = part.reshape(len(rows), columns.stop - columns.start)
        return rows, bool(batch)

    def observations(self, values: Any) -> Any:
        """One row, or a batch of rows, in the space's own form and dtypes. Where it can, it shares their memory.

        Categories must be the space's own values, and not counted from 0.
        """
        if self.space.shape is not None:
            return _as_part(values, self.space)
        return _assemble(
            self.space,
            (_as_part(values[..., part], leaf) for part, (_, leaf) in zip(self._slices, self._leaves, strict=True)),
        )

    def each(self, rows: Any) -> Any:
        """`observations` for each row by itself."""
        return _each(self.space, self.observations(rows))

    def require_states(self, table: str, instead: str) -> None:
        """Raise unless states are numbered. `table` is what a user has asked for, and `instead` what will work."""
        if not self.n_states:
            raise TypeError(f"{table} is a table only for discrete observations, not {self.space}: use {instead}")

    def every_row(self) -> Matrix:
        """The observation of each state in turn, as `rows` would give it."""
        if self.n_states * len(self.counts) > MOST_LISTED_COMPONENTS:
            raise ValueError(f"{self.space} has {self.n_states:,} states, too many to list: ask about some of them")
        return np.stack(np.unravel_index(np.arange(self.n_states), self.counts), 1) + self.firsts.astype(float)

    def _is_whole(self, item: Any) -> bool:
        """Whether a list's item is a whole observation, and not the first part of a Tuple given as a list."""
        if isinstance(self.space, spaces.Dict):
            return isinstance(item, Mapping)
        return isinstance(item, tuple) and len(item) == len(self.space)

    def _part(self, obs: Any, path: tuple[Any, ...]) -> Any:
        space = self.space
        for key in path:
            fits = isinstance(obs, Mapping) and key in obs
            if isinstance(space, spaces.Tuple):
                fits = (isinstance(obs, tuple | list) or np.ndim(obs) == 1) and len(obs) == len(space)
            if not fits:
                raise ValueError(f"{obs!r} does not have the parts of {space}")
            obs, space = obs[key], space[key]
        part = np.asarray(obs)
        if part.dtype.kind not in "biuf":
            raise TypeError(f"an observation of {space} must hold numbers, not {obs!r}")
        return part


@compiled
def _refuse_category(encoding: Encoding, obs: Vector, i: int) -> None:
    first, last = encoding.firsts[i], encoding.firsts[i] + encoding.counts[i] - 1
    message = "an observation is not one of the values of its discrete space: [{}] is {:.15g}, not one of {} to {}"
    raise BadCategory(message, i, obs[i] + first, first, last)


@compiled
def standardise(encoding: Encoding, obs: Vector) -> int:
    """Check a row, count its categories from 0 in place, and return its state index (0 if the space has none)."""
    index = 0
    for i in range(len(obs)):
        if not abs(obs[i]) <= LARGEST_FLOAT32:
            raise ValueError("an observation holds a NaN, or a number that is infinite in float32")
        if encoding.counts[i]:
            obs[i] -= encoding.firsts[i]
            if not (0 <= obs[i] < encoding.counts[i] and obs[i] == int(obs[i])):
                _refuse_category(encoding, obs, i)
            index = index * encoding.counts[i] + int(obs[i])
    return index if encoding.n_states else 0


@inlined
def encode(encoding: Encoding, obs: Vector | Vector32, inputs: Vector32) -> None:
    """Write a standardised row as a network's inputs."""
    if encoding.all_real:
        for i in range(len(obs)):
            inputs[i] = obs[i]
        return
    for i in range(len(inputs)):
        inputs[i] = 0
    place = 0
    for i in range(len(obs)):
        if encoding.counts[i]:
            inputs[as_index(place + int(obs[i]))] = 1
        else:
            inputs[place] = obs[i]
        place += max(encoding.counts[i], 1)


def action_sizes(space: Any) -> tuple[int, int]:
    """The number of discrete actions and the number of continuous controls. A Box counts as one action."""
    if isinstance(space, spaces.Discrete):
        return int(space.n), 0
    if isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.low.size:
        return 1, space.low.size
    raise TypeError(f"the action space {space} is not supported: use Discrete, or a Box of floats")


def first_action_of(space: Any) -> int:
    """The value of the action that loops number 0."""
    return int(space.start) if isinstance(space, spaces.Discrete) else 0
