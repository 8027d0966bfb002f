"""Whole matrix products and transposes, cut into tiles. Matrices are given by address, with strides in floats."""

from typing import Any

from .._jit import Matrix32, Vector32, as_index, compiled, inlined, matrix_at
from .lanes import load, load_padded, splat, store, total, where_zero
from .tiles import FROM_OUT, LINEAR, WIDEST, WIDEST_ROW, narrow_panel, panel, row_panel, transpose_block
from .vectors import FLOAT_BYTES, LANES

# Longer sums are taken in pieces, so that the part of b that every tile reads stays in the cache.
DEEPEST = 256


@inlined
def address(array: Any) -> int:
    return int(array.ctypes.data) & (2**63 - 1)


@compiled
def product(
    rows: int, columns: int, depth: int, a: int, a_row: int, a_step: int, b: int, b_row: int, out: int, out_row: int,
    start: int, bias: int, finish: int, saved: int, picks: int, sparse: bool,
) -> None:  # fmt: skip
    """out = finish(start + a @ b). Element (i, k) of `a` lies at i * a_row + k * a_step, and `saved` is like `out`.

    Unless `picks` is 0, it lists the rows to compute. With `sparse`, which needs an `a_step` of 1, a tile skips the
    terms that are 0 in all of its rows. A row of the result has the same bits either way, and wherever it stands.
    """
    first, widest = 0, WIDEST_ROW if rows == 1 else WIDEST
    while first < columns:
        # Even shares keep every panel wide, and the last one at least a whole vector.
        vectors = (columns - first + LANES - 1) // LANES
        width = columns - first if vectors <= widest else LANES * (widest if vectors >= 2 * widest else vectors // 2)
        shift = first * FLOAT_BYTES
        k = 0
        while k < depth:
            terms = min(DEEPEST, depth - k)
            piece = (
                width, terms, a + k * a_step * FLOAT_BYTES, a_row, a_step,
                b + k * b_row * FLOAT_BYTES + shift, b_row, out + shift, out_row, FROM_OUT if k else start,
                bias + shift, finish if k + DEEPEST >= depth else LINEAR, saved + shift, picks,
                int(sparse and terms >= LANES),
            )  # fmt: skip
            if rows == 1:
                row_panel(*piece)
            else:
                panel(rows, *piece)
            k += DEEPEST
        first += width


@inlined
def zeros_in(values: Vector32) -> int:
    zeros = splat(0)
    for i in range(0, len(values), LANES):
        zeros += where_zero(load_padded(values, i, 1), 1)
    return int(total(zeros))


@compiled
def looks_sparse(a: Matrix32) -> bool:
    """Whether the first row has enough zeros, such as ReLU leaves, for a product to gain by looking for more."""
    return a.size > 0 and a.shape[1] >= LANES and 8 * zeros_in(a[0]) > a.shape[1]


@compiled
def list_live_columns(a: Matrix32, picks: Vector32) -> int:
    """List the columns that are not all 0, and return how many there are."""
    rows, columns = a.shape
    for first in range(0, columns, LANES):
        dead = splat(1)
        for row in range(rows):
            dead = where_zero(load(a, row * columns + first), dead)
        store(picks, first, dead)
    count = 0
    for column in range(columns):
        live = picks[column] == 0
        picks[as_index(count)] = column
        count += live
    return count


@compiled
def narrow_product(rows: int, columns: int, depth: int, a: int, b: int, bias: int, out: int) -> None:
    """out = a @ b + bias, for the few columns of a typical output layer."""
    narrow_panel(rows, columns, depth, a, b, bias, out)


@compiled
def transpose(source: Matrix32, space: Vector32) -> None:
    """Write the transpose of `source` at the start of `space`."""
    rows, columns = source.shape
    target = matrix_at(space, 0, columns, rows)
    if min(rows, columns) < LANES:
        for row in range(rows):
            for column in range(columns):
                target[column, row] = source[row, column]
        return
    # Blocks at the edges are moved back to fit, and overlap their neighbours.
    for column in range(0, columns, LANES):
        for row in range(0, rows, LANES):
            i, j = min(row, rows - LANES), min(column, columns - LANES)
            transpose_block(
                address(source) + (i * columns + j) * FLOAT_BYTES,
                columns,
                address(target) + (j * rows + i) * FLOAT_BYTES,
                rows,
            )
