"""Register tiles: the inner loops of the matrix products and of the transpose, emitted for the host processor.

Matrices are given by address, with strides in floats. No tile touches memory outside its matrices.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numba import types
from numba.extending import intrinsic

from .vectors import FLOAT_BYTES, LANES, REGISTERS, Emitter, Integer

# The activations. A tile applies RELU itself, or multiplies by a slope: the derivative, given the activation's result.
LINEAR, RELU, TANH, RELU_SLOPE, TANH_SLOPE = range(5)

# For each width in vectors, the heights of its tiles. The tallest spills no register, and the rest finish the rows.
HEIGHTS: dict[int, tuple[int, ...]] = (
    {1: (8,), 2: (8, 4), 3: (6, 2), 4: (4, 2)} if REGISTERS == 32 else {1: (8,), 2: (6, 2), 3: (4, 2)}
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


def _finished(code: Emitter, total: Any, finish: int, saved: Any) -> Any:
    zero = code.constant(0)
    if finish == RELU:
        return code.where(total, "<", 0, zero, total)
    if finish == RELU_SLOPE:
        return code.where(saved, ">", 0, total, zero)
    return code.builder.fmul(total, code.multiply_add(code.builder.fneg(saved), saved, code.constant(1)))


def _tile_rows(code: Emitter, done: Integer, stop: Integer, heights: tuple[int, ...]) -> Iterator[list[Integer]]:
    """A loop for each height, which yields the rows of a tile. The last tile repeats the last row to fill itself."""
    for height in heights[:-1]:
        whole = done + (stop - done) // height * height
        with code.loop(done, whole, height) as row:
            yield [row + i for i in range(height)]
        done = whole
    with code.loop(done, stop, heights[-1]) as row:
        yield [row, *((row + i).at_most(stop - 1) for i in range(1, heights[-1]))]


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


class _Panel(NamedTuple):
    """The arguments of `product`, for one tile's width of columns."""

    columns: Integer
    depth: Integer
    a: Integer
    a_row: Integer
    a_step: Integer
    b: Integer
    out: Integer
    stride: Integer  # between the rows of `b`, `out` and `saved`
    start: Integer  # 0, or the address of what the product is added to
    start_row: Integer
    finish: Integer
    saved: Integer
    picks: Integer
    sparse: Integer  # needs an `a_step` of 1 and a `depth` of at least LANES


def _tile(code: Emitter, p: _Panel, rows: list[Integer], offsets: list[Any], mask: Any) -> None:
    """Compute the vectors that lie at `offsets` in `rows` of the result."""
    builder = code.builder
    cells = [code.variable(row.value) for row in rows]
    with builder.if_then(p.picks.is_nonzero()):
        for row, cell in zip(rows, cells, strict=True):
            builder.store(code.whole_number(p.picks, row).value, cell)
    numbers = [code.integer(builder.load(cell)) for cell in cells]

    def lines_of(matrix: Integer, stride: Integer) -> list[Integer]:
        return [matrix + number * stride * FLOAT_BYTES for number in numbers]

    def each_sum(matrix: Integer, stride: Integer) -> Iterator[tuple[Any, Integer, Any]]:
        """Each sum, with the line and the offset of its place in `matrix`."""
        for own, line in zip(sums, lines_of(matrix, stride), strict=True):
            yield from ((total, line, offset) for total, offset in zip(own, offsets, strict=True))

    sums = [[code.variable(code.constant(0)) for _ in offsets] for _ in numbers]
    with builder.if_then(p.start.is_nonzero()):
        for total, line, offset in each_sum(p.start, p.start_row):
            builder.store(code.load(line, offset, mask), total)
    lines = lines_of(p.a, p.a_row)
    with (
        code.loop(0, p.depth, WORD_BITS) as base,
        code.set_bits(_needed_terms(code, lines, base, p.depth, p.sparse)) as bit,
    ):
        k = base + bit
        b_line, a_offset = p.b + k * p.stride * FLOAT_BYTES, k * p.a_step
        weights = [code.load(b_line, offset, mask) for offset in offsets]
        for own, line in zip(sums, lines, strict=True):
            x = code.broadcast(line, a_offset)
            for total, weight in zip(own, weights, strict=True):
                builder.store(code.multiply_add(x, weight, builder.load(total)), total)
            code.finish_first([builder.load(total) for total in own])
    for finish in code.cases(p.finish, [RELU, RELU_SLOPE, TANH_SLOPE]):
        for total, line, offset in each_sum(p.saved, p.stride):
            saved = None if finish == RELU else code.load(line, offset, mask)
            builder.store(_finished(code, builder.load(total), finish, saved), total)
    for total, line, offset in each_sum(p.out, p.stride):
        code.store(builder.load(total), line, offset, mask)


@_tile_code
def panel(code: Emitter, first: Integer, stop: Integer, *arguments: Integer) -> None:
    """The rows from `first` to `stop` of a `_Panel`."""
    p = _Panel(*arguments)
    for width in code.cases(_vectors_in(p.columns), [0, *HEIGHTS]):
        # The last vector is moved back to end at the edge. It repeats a few columns, and needs no mask.
        offsets = [*range(0, (width - 1) * LANES, LANES), p.columns - LANES] if width else [0]
        for rows in _tile_rows(code, first, stop, HEIGHTS[len(offsets)]):
            _tile(code, p, rows, offsets, None if width else code.first_lanes(p.columns))


@_tile_code
def row_panel(code: Emitter, *arguments: Integer) -> None:
    """A `_Panel` of one row. It waits on its additions, so to repeat a vector costs less than to compile each width."""
    p, half = _Panel(*arguments), WIDEST_ROW // 2
    for halves in code.cases((_vectors_in(p.columns) + (half - 1)) // half, range(3)):
        offsets = [(p.columns - LANES).at_most(j * LANES) for j in range(halves * half)] if halves else [0]
        _tile(code, p, [code.integer(0)], offsets, None if halves else code.first_lanes(p.columns))


def _vectors_in(columns: Integer) -> Integer:
    """How many vectors cover the columns, or 0 if they do not fill one."""
    return (columns // LANES).choose((columns + (LANES - 1)) // LANES, 0)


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
        for numbers in _tile_rows(code, code.integer(0), rows, (min(8, LANES // width), 1)):
            tile(numbers[0], len(numbers), width)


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
