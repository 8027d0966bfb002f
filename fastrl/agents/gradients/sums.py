"""Sums of gradients, such as eligibility traces. For a table, their cost follows the states visited, not its size."""

import math

import numpy as np

from ..._jit import Index, Ints, Struct, Vector, Vector32, aligned_zeros, as_index, compiled, inlined, vector_at
from ...nn.lanes import load, maximum, splat, store, total, where_positive
from ...nn.vectors import LANES
from .steps import check_range

TABLE_BLOCK = 16  # a cache line, and a whole number of vectors on any processor
FADED = 2.0**-20  # so small a share of a step is lost when it is added to a float32 weight
NEGLIGIBLE = 1e-20  # a fading entry is set to 0 at this size, so that it never turns denormal


class Sum(Struct):
    """A flat vector like theta. A table's is cut into short blocks, any other is one. Those not in `live` are 0."""

    values: Vector32  # padded to whole blocks
    width: Index  # of a block
    live: Ints
    n_live: Index
    freshness: Vector  # what fading has left of the latest addition to each block; 0 unless it is live

    changing = ("live", "n_live")

    def __init__(self, shape: tuple[int, ...]) -> None:
        size = math.prod(shape)
        width = TABLE_BLOCK if len(shape) == 2 else -(-size // TABLE_BLOCK) * TABLE_BLOCK
        n_blocks = -(-size // width)
        super().__init__(
            values=aligned_zeros(n_blocks * width, np.float32),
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
def make_live(terms: Sum, block: int) -> None:
    """Call this for a block that is added to."""
    if not terms.freshness[block]:
        terms.live[terms.n_live] = block
        terms.n_live += 1
    terms.freshness[block] = 1


@inlined
def _pass_over(terms: Sum, width: int, target: Vector32, factor: float, keep: float) -> bool:
    """`spend`, for blocks of `width`. An empty target is left out."""
    live, freshness, kept, faults = terms.live, terms.freshness, 0, splat(0)
    for place in range(terms.n_live):
        block = as_index(live[place])
        stays = freshness[block] * keep > FADED
        share = keep if stays else 0.0
        freshness[block] *= share
        live[as_index(kept)] = block
        kept += stays
        for i in range(0, width, LANES):
            start = block * width + i
            vector = vector_at(terms.values, start, LANES)
            values = load(vector, 0)
            if len(target):
                old, change = load(target, start), factor * values
                fault = 0 * (old + change)  # NaN unless the sum is finite
                store(target, start, old + where_positive(fault + 1, change))
                faults += fault
            values *= share
            store(vector, 0, where_positive(maximum(values, 0 - values) - NEGLIGIBLE, values))
    terms.n_live = kept
    return total(faults) == 0


@compiled
def spend(terms: Sum, target: Vector32, factor: float, keep: float) -> bool:
    """In one pass, `target += factor * terms` and then `terms *= keep`.

    An entry of the target that would not stay finite is left alone, and the result is False.
    """
    if terms.width == TABLE_BLOCK:  # as a constant, it leaves no inner loop
        return _pass_over(terms, TABLE_BLOCK, target, factor, keep)
    return _pass_over(terms, terms.width, target, factor, keep)


@inlined
def fade(terms: Sum, keep: float) -> None:
    spend(terms, vector_at(terms.values, 0, 0), 0.0, keep)


@inlined
def clear(terms: Sum) -> None:
    fade(terms, 0.0)


@compiled
def transfer(source: Sum, terms: Sum, factor: float, keep: float) -> bool:
    """`spend` into another sum."""
    for place in range(source.n_live):
        make_live(terms, as_index(source.live[place]))
    return spend(source, terms.values, factor, keep)
