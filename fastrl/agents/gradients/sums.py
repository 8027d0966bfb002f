"""Sums of gradients, such as eligibility traces. For a table, their cost follows the states visited, not its size."""

import math
from typing import Any

import numpy as np

from ..._jit import Index, Ints, Struct, Vector, Vector32, aligned_zeros, as_index, compiled, inlined
from ...nn.lanes import load, maximum, splat, store, total, where_positive
from ...nn.vectors import LANES
from .steps import check_range

TABLE_BLOCK = 16  # a cache line, and a whole number of vectors on any processor
FADED = 2.0**-24  # float32 could not tell so small a share of a gradient from nothing
NEGLIGIBLE = 1e-20  # a fading entry is set to 0 at this size, so that it never turns denormal


class Sum(Struct):
    """A flat vector like theta. A table's is cut into short blocks, any other is one. Those not in `live` are 0."""

    values: Vector32
    width: Index  # of a block
    live: Ints
    n_live: Index
    freshness: Vector  # what fading has left of the latest addition to each block; 0 unless it is live

    changing = ("live", "n_live")

    def __init__(self, shape: tuple[int, ...]) -> None:
        size = math.prod(shape)
        width = TABLE_BLOCK if len(shape) == 2 else size
        n_blocks = -(-size // width)
        super().__init__(
            values=aligned_zeros(size, np.float32),
            width=width,
            live=np.zeros(n_blocks, np.int64),
            freshness=np.zeros(n_blocks),
        )

    def check(self) -> None:
        listed = np.sort(self.live[: self.n_live])
        if self.n_live != len(listed) or not np.array_equal(listed, np.flatnonzero(self.freshness)):
            raise ValueError("the list of a gradient's blocks contradicts their freshness")
        check_range("a gradient's block", self.live, len(self.live))


@inlined
def refresh(terms: Sum, block: int) -> None:
    """Call this for a block that is added to."""
    if not terms.freshness[block]:
        terms.live[terms.n_live] = block
        terms.n_live += 1
    terms.freshness[block] = 1


@inlined
def _vectors_of(terms: Sum, place: int) -> Any:
    """Where each vector of a live block starts."""
    start = terms.live[place] * terms.width
    return range(start, start + terms.width, LANES)


@inlined
def _size(x: Any) -> Any:
    return maximum(x, 0 - x)


@compiled
def clear(terms: Sum) -> None:
    for place in range(terms.n_live):
        terms.freshness[as_index(terms.live[place])] = 0
        for i in _vectors_of(terms, place):
            store(terms.values, i, splat(0))
    terms.n_live = 0


@compiled
def fade(terms: Sum, factor: float) -> None:
    kept = 0
    for place in range(terms.n_live):
        block = as_index(terms.live[place])
        stays = terms.freshness[block] * factor > FADED
        share = factor if stays else 0.0
        terms.freshness[block] *= share
        for i in _vectors_of(terms, place):
            faded = load(terms.values, i) * share
            store(terms.values, i, where_positive(_size(faded) - NEGLIGIBLE, faded))
        terms.live[as_index(kept)] = block
        kept += stays
    terms.n_live = kept


@compiled
def add_multiple(terms: Sum, other: Sum, factor: float) -> None:
    for place in range(other.n_live):
        refresh(terms, as_index(other.live[place]))
        for i in _vectors_of(other, place):
            store(terms.values, i, load(terms.values, i) + factor * load(other.values, i))


@compiled
def move(theta: Vector32, terms: Sum, factor: float) -> bool:
    """Add `factor * terms` to theta. An entry that would not stay finite is left alone, and the result is False."""
    faults = splat(0)
    for place in range(terms.n_live):
        for i in _vectors_of(terms, place):
            old, change = load(theta, i), factor * load(terms.values, i)
            fault = 0 * (old + change)  # NaN unless the sum is finite
            store(theta, i, old + where_positive(fault + 1, change))
            faults += fault
    return total(faults) == 0
