"""Register tiles: the inner loops of the matrix products and of the transpose, emitted for the host processor.

Matrices are given by address, with strides in floats. No tile touches memory outside its matrices.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from .vectors import FLOAT_BYTES, LANES, REGISTERS, Emitter, Integer

# What is done to a product before it is stored. A slope multiplies it by the activation's derivative.
LINEAR, RELU, TANH, RELU_SLOPE, TANH_SLOPE = range(5)
# What a product is added to.
FROM_ZERO, FROM_BIAS, FROM_OUT = range(3)

# For each width in vectors, the heights of its tiles. The tallest spills no register, and the rest finish the rows.
HEIGHTS: dict[int, tuple[int, ...]] = (
    {1: (8, 4, 1), 2: (8, 4, 1), 3: (6, 2, 1), 4: (4, 2, 1)}
    if REGISTERS == 32
    else {1: (8, 4, 1), 2: (6, 2, 1), 3: (4, 2, 1)}
)
WIDEST = max(HEIGHTS)
# A lone row needs more sums in flight than that, to hide the latency of each addition.
WIDEST_ROW = 8
# Up to this many columns, vectors are better spent along the sum than across the columns.
NARROW = min(4, LANES // 2)
WORD_BITS = 64


def _tile_code(emit: Callable[..., None]) -> Any:
    """Make `emit(emitter, *integers)` callable from compiled code."""

    def typer(typing_context: Any, *arguments: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emitter = Emitter(builder)
            emit(emitter, *(emitter.integer(builder.extract_value(values[0], i)) for i in range(len(arguments))))
            return context.get_dummy_value()

        return types.none(types.StarArgTuple.from_types([types.int64] * len(arguments))), lower

    typer.__name__ = emit.__name__
    return intrinsic(typer)


def _finished(code: Emitter, total: Any, finish: int, load_saved: Callable[[], Any]) -> Any:
    zero = code.constant(0)
    if finish == RELU:
        return code.where(total, "<", 0, zero, total)
    if finish == TANH:
        return code.tanh(total)
    saved = load_saved()
    if finish == RELU_SLOPE:
        return code.where(saved, ">", 0, total, zero)
    return code.builder.fmul(total, code.multiply_add(code.builder.fneg(saved), saved, code.constant(1)))


def _for_each_tile(
    code: Emitter, rows: Integer, heights: tuple[int, ...], tile: Callable[[Integer, int], None]
) -> None:
    done = code.integer(0)
    for height in heights:
        stop = done + (rows - done) // height * height
        with code.loop(done, stop, height) as row:
            tile(row, height)
        done = stop


def _needed_terms(code: Emitter, lines: list[Integer], first: Integer, depth: Integer, sparse: Integer) -> Integer:
    """A bit for each term of a sum from `first` on. If `sparse`, terms at which all of `lines` hold 0 are left out."""
    builder, stop = code.builder, (first + WORD_BITS).at_most(depth)
    bits = code.variable((code.integer(-1) >> (first + WORD_BITS - stop)).value)
    with builder.if_then(sparse.is_nonzero()):
        builder.store(code.integer(0).value, bits)
        with code.loop(first, stop, LANES) as k:
            place = k.at_most(depth - LANES)  # the last vector is moved back to end at the edge
            found = code.nonzero_lanes([code.load(line, place) for line in lines])
            builder.store((found >> (k - place) << (k - first) | builder.load(bits)).value, bits)
    return code.integer(builder.load(bits))


def _panel(
    heights: dict[int, tuple[int, ...]], code: Emitter, rows: Integer, columns: Integer, depth: Integer, a: Integer,
    a_row: Integer, a_step: Integer, b: Integer, b_row: Integer, out: Integer, out_row: Integer, start: Integer,
    bias: Integer, finish: Integer, saved: Integer, picks: Integer, sparse: Integer,
) -> None:  # fmt: skip
    """`product`, for one tile's width of columns. `sparse` needs an `a_step` of 1 and a `depth` of at least LANES."""
    builder = code.builder

    def tile(row: Integer, height: int, offsets: list[Any], mask: Any) -> None:
        cells = [code.variable((row + i).value) for i in range(height)]
        with builder.if_then(picks.is_nonzero()):
            for i, cell in enumerate(cells):
                builder.store(code.whole_number(picks, row + i).value, cell)
        numbers = [code.integer(builder.load(cell)) for cell in cells]
        lines = [a + number * a_row * FLOAT_BYTES for number in numbers]
        places = {(i, j): numbers[i] * out_row + offset for i in range(height) for j, offset in enumerate(offsets)}
        sums = {cell: code.variable(code.constant(0)) for cell in places}
        for source in code.cases(start, [FROM_BIAS, FROM_OUT]):
            for (i, j), place in places.items():
                first = code.load(bias, offsets[j], mask) if source == FROM_BIAS else code.load(out, place, mask)
                builder.store(first, sums[i, j])
        with (
            code.loop(0, depth, WORD_BITS) as base,
            code.set_bits(_needed_terms(code, lines, base, depth, sparse)) as bit,
        ):
            k = base + bit
            weights = [code.load(b + k * b_row * FLOAT_BYTES, offset, mask) for offset in offsets]
            for i, line in enumerate(lines):
                x = code.broadcast(line, k * a_step)
                for j, weight in enumerate(weights):
                    builder.store(code.multiply_add(x, weight, builder.load(sums[i, j])), sums[i, j])
        for kind in code.cases(finish, [RELU, TANH, RELU_SLOPE, TANH_SLOPE]):
            for cell, place in places.items():
                total = _finished(code, builder.load(sums[cell]), kind, lambda at=place: code.load(saved, at, mask))  # type: ignore[misc]
                builder.store(total, sums[cell])
        for cell, place in places.items():
            code.store(builder.load(sums[cell]), out, place, mask)

    def tiles(offsets: list[Any], mask: Any = None) -> None:
        _for_each_tile(code, rows, heights[len(offsets)], lambda row, height: tile(row, height, offsets, mask))

    with builder.if_else(columns < LANES) as (part_of_a_vector, whole_vectors):
        with part_of_a_vector:
            tiles([0], code.first_lanes(columns))
        with whole_vectors:
            # The last vector is moved back to end at the edge. It repeats a few columns, and needs no mask.
            for width in code.cases((columns + (LANES - 1)) // LANES, heights):
                tiles([*range(0, (width - 1) * LANES, LANES), columns - LANES])


@_tile_code
def panel(code: Emitter, *arguments: Integer) -> None:
    _panel(HEIGHTS, code, *arguments)


@_tile_code
def row_panel(code: Emitter, *arguments: Integer) -> None:
    _panel(dict.fromkeys(range(1, WIDEST_ROW + 1), (1,)), code, code.integer(1), *arguments)


def _lane_sums(code: Emitter, vectors: list[Any]) -> Any:
    """One vector whose lane i is the sum of vectors[i], added in an order that does not depend on their number."""
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], code.constant(0)], strict=False)
        vectors = [
            code.builder.fadd(*(code.shuffle(first, second, range(parity, 2 * LANES, 2)) for parity in (0, 1)))
            for first, second in pairs
        ]
    return vectors[0]


def _column(code: Emitter, interleaved: list[Any], column: int) -> Any:
    """One column of a matrix of LANES rows that lies, row after row, in a few vectors."""
    places = range(column, len(interleaved) * LANES, len(interleaved))
    result = interleaved[0]
    for number, vector in enumerate(interleaved):
        lanes = [LANES + place % LANES if place // LANES == number else lane for lane, place in enumerate(places)]
        result = code.shuffle(result, vector, lanes)
    return result


@_tile_code
def narrow_panel(
    code: Emitter, rows: Integer, columns: Integer, depth: Integer, a: Integer, b: Integer, bias: Integer, out: Integer
) -> None:
    """out = a @ b + bias, for at most NARROW columns. All are contiguous."""
    builder = code.builder
    whole = depth // LANES * LANES

    def tile(row: Integer, height: int, width: int) -> None:
        sums = [[code.variable(code.constant(0)) for _ in range(width)] for _ in range(height)]

        def accumulate(k: Integer, masks: Callable[[Integer], Any]) -> None:
            left = depth - k
            block = [code.load(b, k * width + j * LANES, masks(left * width - j * LANES)) for j in range(width)]
            weights = [_column(code, block, j) for j in range(width)]
            for i in range(height):
                x = code.load(a, (row + i) * depth + k, masks(left))
                for weight, total in zip(weights, sums[i], strict=True):
                    builder.store(code.multiply_add(x, weight, builder.load(total)), total)

        with code.loop(0, whole, LANES) as k:
            accumulate(k, lambda count: None)
        with builder.if_then(whole < depth):
            accumulate(whole, code.first_lanes)
        biases = code.load(bias, 0, code.first_lanes(width))
        biases = code.shuffle(biases, biases, [lane % width for lane in range(LANES)])
        totals = _lane_sums(code, [builder.load(total) for line in sums for total in line])
        code.store(builder.fadd(totals, biases), out, row * width, code.first_lanes(height * width))

    for width in code.cases(columns, range(1, NARROW + 1)):
        heights = (min(8, LANES // width), 1)
        _for_each_tile(code, rows, heights, lambda row, height, width=width: tile(row, height, width))  # type: ignore[misc]


@_tile_code
def transpose_block(code: Emitter, source: Integer, source_row: Integer, target: Integer, target_row: Integer) -> None:
    """Transpose a square of LANES by LANES: each round zips the top half of the rows with the bottom half."""
    half = LANES // 2
    lines = [code.load(source, source_row * i) for i in range(LANES)]
    zips = [[first + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for first in (0, half)]
    for _ in range(LANES.bit_length() - 1):
        lines = [code.shuffle(lines[i], lines[i + half], lanes) for i in range(half) for lanes in zips]
    for i, line in enumerate(lines):
        code.store(line, target, target_row * i)
