"""Whole matrix products and transposes, cut into tiles. Matrices are given by address, with strides in floats."""

from typing import Any

from .._jit import Matrix32, Vector32, as_index, compiled, inlined, matrix_at
from .lanes import load, load_padded, splat, store, total, where_zero
from .tiles import LINEAR, WIDEST, WIDEST_ROW, narrow_panel, panel, row_panel, transpose_block
from .vectors import FLOAT_BYTES, LANES

# Large products are taken in blocks of this many rows and terms, which stay in the second-level cache. Copying them
# into packed panels first gains nothing. Every tile's height divides TALLEST.
TALLEST, DEEPEST = 264, 256


@inlined
def address(array: Any) -> int:
    return int(array.ctypes.data) & (2**63 - 1)


@compiled
def product(
    rows: int, columns: int, depth: int, a: int, a_row: int, a_step: int, b: int, out: int, bias: int, finish: int,
    saved: int, picks: int, sparse: bool,
) -> None:  # fmt: skip
    """out = finish(bias + a @ b). Element (i, k) of `a` lies at i * a_row + k * a_step, and the rest are contiguous.

    `saved` is what a slope reads, and is like `out`. A `bias` of 0 is none. Unless `picks` is 0, it lists the rows to
    compute. With `sparse`, which needs an `a_step` of 1, a tile skips the terms that are 0 in all of its rows. A row
    of the result has the same bits either way, and wherever it stands.
    """
    widest = WIDEST_ROW if rows == 1 else WIDEST
    top = 0
    while top < rows:
        k = 0
        while k < depth:
            terms, left = min(DEEPEST, depth - k), 0
            while left < columns:
                width, shift = _panel_width(columns - left, widest), left * FLOAT_BYTES
                piece = (
                    width, terms, a + k * a_step * FLOAT_BYTES, a_row, a_step, b + k * columns * FLOAT_BYTES + shift,
                    out + shift, columns, out + shift if k else bias + shift if bias else 0,
                    columns if k else 0, finish if k + terms == depth else LINEAR, saved + shift, picks,
                    int(sparse and terms >= LANES),
                )  # fmt: skip
                if rows == 1:
                    row_panel(*piece)
                else:
                    panel(top, min(top + TALLEST, rows), *piece)
                left += width
            k += terms
        top += TALLEST


@inlined
def _panel_width(columns_left: int, widest: int) -> int:
    """Even shares keep every panel wide, and the last one at least a whole vector."""
    vectors = (columns_left + LANES - 1) // LANES
    return columns_left if vectors <= widest else LANES * (widest if vectors >= 2 * widest else vectors // 2)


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
