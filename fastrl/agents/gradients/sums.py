"""Sums of gradients, such as eligibility traces. For a table, their cost follows the states visited, not its size."""

import math
from typing import Any

import numpy as np

from ..._jit import Index, Ints, Struct, Vector, Vector32, aligned_zeros, as_index, compiled, inlined, select, vector_at
from ...nn import Parameters
from ...nn.lanes import load, maximum, splat, store, total, where_positive, where_zero
from ...nn.vectors import LANES
from .steps import check_range

TABLE_BLOCK = 16  # a cache line, and a whole number of vectors on any processor
FADED = 2.0**-20  # so small a share of a step is lost when it is added to a float32 weight
LEAST_SCALE = 2.0**-5
NEGLIGIBLE = 1e-20  # a fading entry is set to 0 at this size, so that it never turns denormal


class Sum(Struct):
    """A flat vector like theta: `scale * values`, so that most fading need not touch the values.

    A table's is cut into short blocks, and any other is one block. Those not in `live` are 0.
    """

    values: Vector32  # padded to whole blocks
    scale: float
    width: Index  # of a block
    live: Ints
    n_live: Index
    freshness: Vector  # the size in `values` of a unit of the latest addition to each block; 0 unless it is live

    changing = ("live", "n_live")

    def __init__(self, shape: tuple[int, ...]) -> None:
        size = math.prod(shape)
        width = TABLE_BLOCK if len(shape) == 2 else -(-size // TABLE_BLOCK) * TABLE_BLOCK
        n_blocks = -(-size // width)
        super().__init__(
            values=aligned_zeros(n_blocks * width, np.float32),
            scale=1.0,
            width=width,
            live=np.zeros(n_blocks + 1, np.int64),  # `_enliven` writes one past those in use
            freshness=np.zeros(n_blocks),
        )

    def check(self) -> None:
        listed = np.sort(self.live[: self.n_live])
        if self.n_live != len(listed) or not np.array_equal(listed, np.flatnonzero(self.freshness)):
            raise ValueError("the list of a gradient's blocks contradicts their freshness")
        if not LEAST_SCALE <= self.scale <= 1:
            raise ValueError("a gradient's scale is impossible")
        check_range("a gradient's block", self.live, len(self.freshness))


@inlined
def lanes_at(flat: Vector32, start: int) -> Vector32:
    """A whole vector of a block. A table owns all of its last cache line, as `aligned_zeros` makes it."""
    return vector_at(flat, start, LANES)


@inlined
def _enliven(terms: Sum, block: int, unit: float) -> None:
    """It has no branch, which could not be predicted."""
    terms.live[terms.n_live] = block
    terms.n_live += terms.freshness[as_index(block)] == 0
    terms.freshness[block] = unit


@inlined
def add_to(terms: Sum, start: int, factor: float, vector: Vector32) -> None:
    """Add `factor * vector` from the entry `start` on."""
    unit, first = 1 / terms.scale, as_index(start) // TABLE_BLOCK
    last = as_index(start + len(vector) - 1) // TABLE_BLOCK if len(terms.freshness) > 1 else 0
    _enliven(terms, first, unit)
    if len(vector) > TABLE_BLOCK:
        for block in range(first + 1, last):
            _enliven(terms, block, unit)
    _enliven(terms, last, unit)
    target = vector_at(terms.values, start, len(vector))
    for i in range(0, len(vector), LANES):
        store(target, i, load(target, i) + factor * unit * load(vector, i))


@inlined
def _add_if_finite(target: Vector32, start: int, change: Any) -> Any:
    """Add lanes to the target, except where it would not stay finite. The result is NaN there, and 0 elsewhere."""
    old = load(target, start)
    fault = 0 * (old + change)
    store(target, start, old + where_zero(fault, change))
    return fault


@compiled
def spend(terms: Sum, weights: Parameters, factor: float) -> bool:
    """`weights += factor * terms`. An entry that would not stay finite is left alone, and the result is False."""
    target, faults, factor = weights.params, splat(0), factor * terms.scale
    if len(terms.freshness) > 1:
        for place in range(terms.n_live):
            for i in range(0, TABLE_BLOCK, LANES):
                start = terms.live[place] * TABLE_BLOCK + i
                faults += _add_if_finite(lanes_at(target, start), 0, factor * load(lanes_at(terms.values, start), 0))
    elif terms.n_live:
        for start in range(0, len(target), LANES):
            faults += _add_if_finite(target, start, factor * load(terms.values, start))
    return total(faults) == 0


@compiled
def fade(terms: Sum, keep: float) -> None:
    """`terms *= keep`."""
    terms.scale *= keep
    if terms.scale >= LEAST_SCALE:
        return
    live, freshness, scale, width, kept = terms.live, terms.freshness, terms.scale, terms.width, 0
    for place in range(terms.n_live):
        block = as_index(live[place])
        stays = freshness[block] * scale > FADED
        share = select(stays, scale, 0.0)
        freshness[block] *= share
        live[as_index(kept)] = block
        kept += stays
        for i in range(0, width, LANES):
            vector = lanes_at(terms.values, block * width + i)
            values = share * load(vector, 0)
            store(vector, 0, where_positive(maximum(values, 0 - values) - NEGLIGIBLE, values))
    terms.n_live, terms.scale = kept, 1.0


@compiled
def transfer(source: Sum, terms: Sum, factor: float) -> None:
    """`terms += factor * source`."""
    for place in range(source.n_live):
        start = source.live[place] * source.width
        add_to(terms, start, factor * source.scale, vector_at(source.values, start, source.width))
