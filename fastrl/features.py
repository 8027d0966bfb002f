"""Features for linear learning. Each is plain data, which an agent fits to its own observation space.

A matrix with a row of features for each state needs no class: pass it as `features=`, dense or sparse.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from gymnasium import spaces

from . import _checks
from ._jit import Ints, Matrix, Struct, Vector, aligned_zeros, inlined, select
from ._jit.blocks import BLOCK, first_lanes, floor, load, store
from .spaces import Encoding, leaves

__all__ = ["Aggregation", "Grid", "TileCoding"]

MOST_FEATURES = 2**28
MOST_TILINGS = 2**12
DENSE_SHARE = 0.25  # with this share of its entries set, a matrix is quicker to read whole
UNBOUNDED = 1e30  # Gymnasium often writes "no bound" as the largest float32

# With the first three kinds an observation has one feature, of value 1, so the weights are a table.
STATES, GROUPS, CELLS, TILES, ROWS = range(5)


@dataclass(frozen=True)
class Aggregation:
    """States share values. `groups` is each state's group number, or a number of equal runs of consecutive states."""

    groups: Any


@dataclass(frozen=True)
class Grid:
    """Equal cells: `bins` along each component, or a number for each. `low` and `high` default to the space's."""

    bins: Any = 10
    low: Any = None
    high: Any = None


@dataclass(frozen=True)
class TileCoding:
    """`tilings` grids, shifted against each other, whose tiles are 1 / `tiles` of the range from `low` to `high`."""

    tilings: int = 8
    tiles: Any = 8
    low: Any = None
    high: Any = None


class Coder(Struct):
    """Features as the loops read them. It never changes."""

    kind: int
    n_features: int

    groups: Ints

    # ROWS: a CSR matrix. For TILES, `value` is a 1 for each tiling.
    first: Ints
    index: Ints
    value: Vector
    dense: bool  # if so every row lists every feature, and `index` is that of one row

    # CELLS and TILES: in a tiling, a component falls in tile (obs - low) * scale + shift, clipped to `top` + shift.
    low: Vector
    scale: Vector
    top: Vector
    strides: Vector
    shifts: Matrix  # by component and tiling
    origins: Vector  # the first feature of each tiling

    @property
    def is_table(self) -> bool:
        return self.kind < TILES

    @property
    def n_tilings(self) -> int:
        return self.shifts.shape[1] if self.kind in (CELLS, TILES) else 0

    def largest_square(self) -> float:
        """The largest squared length of a feature vector, which says how small a stable step is."""
        if self.kind != ROWS:
            return max(self.n_tilings, 1)
        starts = self.first[:-1]
        return float(np.add.reduceat(self.value**2, starts[starts < self.first[1:]]).max())


def with_bounds(features: Grid | TileCoding, space: Any) -> Grid | TileCoding:
    """The same features, with the space's bounds written in where none were given."""
    low, high = _bounds(space)
    low, high = (own if given is None else given for own, given in [(low, features.low), (high, features.high)])
    return replace(features, low=np.array(low), high=np.array(high))


def make_coder(features: Any, encoding: Encoding) -> Coder:
    if isinstance(features, TileCoding):
        tilings = _checks.count("tilings", features.tilings, 1, MOST_TILINGS)
        return _tile_coder(encoding, tilings, "tiles", features.tiles, features.low, features.high)
    if isinstance(features, Grid):
        return _tile_coder(encoding, 1, "bins", features.bins, features.low, features.high)
    if not encoding.n_states:
        needs = "a table" if features is None else "a feature matrix or an Aggregation"
        raise ValueError(
            f"{needs} needs numbered states, which {encoding.space} does not have: "
            "pass features=rl.features.TileCoding() or features=rl.features.Grid()"
        )
    if features is None:
        return Coder(kind=STATES, n_features=encoding.n_states)
    if isinstance(features, Aggregation):
        return _group_coder(features.groups, encoding.n_states)
    return _row_coder(features, encoding.n_states)


def _array(name: str, value: Any) -> Any:
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be an array, with rows of one length") from None


def _group_coder(groups: Any, n_states: int) -> Coder:
    if _array("groups", groups).ndim == 0:
        _checks.count("the number of states", n_states, 1, MOST_FEATURES)
        groups = np.arange(n_states) * _checks.count("groups", groups, 1, n_states) // n_states
    groups = np.asarray(groups)
    if groups.shape != (n_states,):
        raise ValueError(f"groups must have one number for each of {n_states:,} states, not shape {groups.shape}")
    if groups.dtype.kind not in "biuf":
        raise TypeError(f"groups must hold whole numbers, not {groups.dtype}")
    if not ((groups >= 0) & (groups < MOST_FEATURES)).all() or (groups % 1).any():
        raise ValueError(f"groups must hold whole numbers from 0 to {MOST_FEATURES - 1:,}")
    return Coder(kind=GROUPS, n_features=int(groups.max()) + 1, groups=groups.astype(np.int64))


def _row_coder(features: Any, n_states: int) -> Coder:
    matrix = features if _checks.is_sparse(features) else _array("features", features)
    if matrix.dtype.kind not in "biuf":
        raise TypeError(
            f"features must be a matrix of numbers, or a TileCoding, Grid or Aggregation from rl.features, "
            f"not {features!r}"
        )
    if matrix.ndim != 2 or matrix.shape[0] != n_states:
        raise ValueError(f"features must have a row for each state, shape ({n_states}, features), not {matrix.shape}")
    if _checks.is_sparse(matrix):
        matrix = scipy.sparse.csr_array(matrix.astype(float))
        matrix.check_format()
        matrix.sum_duplicates()
    entries, n_features = matrix.data if _checks.is_sparse(matrix) else matrix, matrix.shape[1]
    n_set = np.count_nonzero(entries)
    if not n_set or not np.isfinite(entries).all():
        raise ValueError("features must be finite, and not all 0")
    if dense := n_set >= DENSE_SHARE * n_states * n_features:
        first, index = np.arange(n_states + 1) * n_features, np.arange(n_features)
        value = aligned_zeros(n_states * n_features)
        value.reshape(matrix.shape)[...] = matrix.toarray() if _checks.is_sparse(matrix) else matrix
    else:
        rows = scipy.sparse.csr_array(matrix.astype(float, copy=False))
        first, index, value = rows.indptr.astype(np.int64), rows.indices.astype(np.int64), rows.data
    return Coder(kind=ROWS, n_features=n_features, first=first, index=index, value=value, dense=dense)


def _bounds(space: Any) -> Any:
    """The low and the high of each component. Whole numbers get half a unit on each side, for cells of equal share."""
    return np.hstack([_leaf_bounds(leaf) for _, leaf in leaves(space)])


def _leaf_bounds(space: Any) -> Any:
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        low = np.asarray(space.start, float)
        high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    margin = 0.0 if space.dtype.kind == "f" else 0.5
    return np.array([np.ravel(low), np.ravel(high)], float) + np.array([[-margin], [margin]])


def _per_component(name: str, value: Any, size: int) -> Any:
    array = _array(name, value).ravel()
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must hold numbers, not {value!r}")
    if len(array) not in (1, size):
        raise ValueError(f"{name} must be one number, or one for each of {size} components, not {len(array)}")
    return np.broadcast_to(array, size)


def _tile_coder(encoding: Encoding, tilings: int, name: str, tiles: Any, low: Any, high: Any) -> Coder:
    own_low, own_high = _bounds(encoding.space)
    size = len(own_low)
    low = own_low if low is None else _per_component("low", low, size).astype(float)
    high = own_high if high is None else _per_component("high", high, size).astype(float)
    bad = ~((low > -UNBOUNDED) & (low <= high) & (high < UNBOUNDED))
    if bad.any():
        i = bad.argmax()
        raise ValueError(
            f"component {i} of the observation runs from {low[i]:g} to {high[i]:g}: "
            "give the features a finite low= and high=, with low below high"
        )
    counts = [_checks.count(name, count) for count in _per_component(name, tiles, size)]
    sides = [count + (tilings > 1) for count in counts]  # a shifted tiling needs one more tile to cover the range
    if math.log2(tilings) + sum(map(math.log2, sides)) > math.log2(MOST_FEATURES):
        raise ValueError(f"these {name} over {size} components make more than {MOST_FEATURES:,} features: use fewer")
    return Coder(
        kind=TILES if tilings > 1 else CELLS,
        n_features=tilings * math.prod(sides),
        value=np.ones(tilings),
        low=low - encoding.firsts,
        scale=np.divide(counts, high - low, out=np.zeros(size), where=high > low),
        top=np.array(counts) - 0.5 / tilings,
        strides=math.prod(sides) / np.cumprod(sides),
        # Shifts of 1, 3, 5... units keep the tilings off the diagonal (Sutton and Barto, section 9.5.4).
        shifts=np.outer(2 * np.arange(size) + 1, np.arange(tilings)) % tilings / tilings,
        origins=np.arange(tilings) * float(math.prod(sides)),
    )


@inlined
def find_tiles(coder: Coder, obs: Vector, active: Ints) -> None:
    """Write the feature that is active in each tiling. Beyond the bounds, that is a tile at the edge."""
    start = 0
    while start < len(active):
        lanes = first_lanes(len(active) - start)
        features = load(coder.origins, start, lanes, 0.0)
        for i in range(len(obs)):
            position = (obs[i] - coder.low[i]) * coder.scale[i]
            position = select(position > 0, position, 0.0)
            position = select(position < coder.top[i], position, coder.top[i])
            features += floor(position + load(coder.shifts, i * len(active) + start, lanes, 0.0)) * coder.strides[i]
        store(active, start, len(active) - start, features)
        start += BLOCK
