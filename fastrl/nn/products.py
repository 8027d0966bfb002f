"""Whole matrix products and transposes, cut into tiles. Matrices are given by address, with strides in floats."""

from .._jit import Matrix32, Vector32, compiled, inlined, matrix_at
from .tiles import FROM_OUT, LINEAR, WIDEST, WIDEST_ROW, narrow_panel, panel, row_panel, transpose_block
from .vectors import LANES

FLOAT_BYTES = 4
# Longer sums are taken in pieces, so that the part of b that every tile reads stays in the cache.
DEEPEST = 256


@inlined
def address(array: Matrix32 | Vector32) -> int:
    return int(array.ctypes.data) & (2**63 - 1)


@compiled
def product(
    rows: int, columns: int, depth: int, a: int, a_row: int, a_step: int, b: int, b_row: int, out: int, out_row: int,
    start: int, bias: int, finish: int, saved: int,
) -> None:  # fmt: skip
    """out = finish(start + a @ b). Element (i, k) of `a` lies at i * a_row + k * a_step.

    A row of the result has the same bits wherever it stands in the batch.
    """
    first, widest = 0, WIDEST_ROW if rows == 1 else WIDEST
    while first < columns:
        # Even shares keep every panel wide, and the last one at least a whole vector.
        vectors = (columns - first + LANES - 1) // LANES
        width = columns - first if vectors <= widest else LANES * (widest if vectors >= 2 * widest else vectors // 2)
        shift = first * FLOAT_BYTES
        k = 0
        while k < depth:
            piece = (
                width, min(DEEPEST, depth - k), a + k * a_step * FLOAT_BYTES, a_row, a_step,
                b + k * b_row * FLOAT_BYTES + shift, b_row, out + shift, out_row, FROM_OUT if k else start,
                bias + shift, finish if k + DEEPEST >= depth else LINEAR, saved + shift,
            )  # fmt: skip
            if rows == 1:
                row_panel(*piece)
            else:
                panel(rows, *piece)
            k += DEEPEST
        first += width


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
