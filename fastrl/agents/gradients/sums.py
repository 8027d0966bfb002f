"""Sums of gradients, such as eligibility traces. For a table, their cost follows the states visited, not its size."""

import numpy as np

from ..._jit import Flags, Index, Ints, Matrix32, Struct, Vector32, aligned_zeros, as_index, compiled, inlined
from .steps import check_range

# A fading entry is set to 0 at this size, so that it never turns denormal and its state can leave the list.
NEGLIGIBLE, ZERO = np.float32(1e-12), np.float32(0)


class Sum(Struct):
    """A vector like theta, in blocks: one for each row of a table, else just one. Those not in `live` are 0."""

    blocks: Matrix32
    live: Ints
    n_live: Index
    is_live: Flags

    changing = ("live", "n_live")

    def __init__(self, shape: tuple[int, ...]) -> None:
        n_blocks = shape[0] if len(shape) == 2 else 1
        super().__init__(
            blocks=aligned_zeros((n_blocks, shape[-1]), np.float32),
            live=np.zeros(n_blocks, np.int64),
            is_live=np.zeros(n_blocks, bool),
        )

    def check(self) -> None:
        listed = np.sort(self.live[: self.n_live])
        if self.n_live != len(listed) or not np.array_equal(listed, np.flatnonzero(self.is_live)):
            raise ValueError("the list of a gradient's rows contradicts their flags")
        check_range("a gradient's row", self.live, len(self.live))


@inlined
def block_of(total: Sum, number: int) -> Vector32:
    """A block to add to."""
    if not total.is_live[number]:
        total.is_live[number] = True
        total.live[total.n_live] = number
        total.n_live += 1
    return total.blocks[number]


@compiled
def clear(total: Sum) -> None:
    for place in range(total.n_live):
        number = as_index(total.live[place])
        total.is_live[number] = False
        for i in range(total.blocks.shape[1]):
            total.blocks[number, i] = 0
    total.n_live = 0


@compiled
def fade(total: Sum, factor: float) -> None:
    kept, factor32 = 0, np.float32(factor)
    for place in range(total.n_live):
        number = as_index(total.live[place])
        block, n_left = total.blocks[number], 0
        for i in range(len(block)):
            value = block[i] * factor32
            block[i] = ZERO if abs(value) < NEGLIGIBLE else value
            n_left |= block[i] != ZERO
        total.is_live[number], total.live[kept] = n_left, number
        kept += n_left
    total.n_live = kept


@compiled
def add_multiple(total: Sum, other: Sum, factor: float) -> None:
    factor32 = np.float32(factor)
    for place in range(other.n_live):
        number = as_index(other.live[place])
        block, addend = block_of(total, number), other.blocks[number]
        for i in range(len(block)):
            block[i] += factor32 * addend[i]
