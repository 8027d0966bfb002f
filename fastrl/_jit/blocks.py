"""`BLOCK` float64 numbers as one value in compiled code, for loops too short for LLVM to vectorise.

Arithmetic mixes blocks and plain numbers. The bits of `lanes` say which numbers of a block count.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .exponential import unguarded_exp
from .inlining import inlined
from .intrinsics import INT32
from .simd import RegisterType, emit_intrinsic, emit_reduce, emit_splat
from .structs import WORD

BLOCK, ALL_LANES = 8, 0xFF
VECTOR = ir.VectorType(ir.DoubleType(), BLOCK)
LOWEST_EXPONENT = -200.0  # far from denormal numbers, and from mattering beside 1


class _BlockType(RegisterType):
    number, vector = types.float64, VECTOR


_BLOCK = _BlockType("block")


def emit_bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), WORD)


def emit_load(context: Any, builder: Any, kind: Any, array: Any, start: Any, lanes: Any, fill: Any) -> Any:
    width = fill.type.count
    pointer, mask = _pointer(context, builder, kind, array, start, width), _mask(builder, lanes, width)
    return emit_intrinsic(
        builder, f"masked.load.v{width}f{kind.dtype.bitwidth}.p0", fill.type, pointer, INT32(4), mask, fill
    )


def _pointer(context: Any, builder: Any, kind: Any, array: Any, start: Any, width: int = BLOCK) -> Any:
    data = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return builder.bitcast(data, ir.VectorType(context.get_data_type(kind.dtype), width).as_pointer())


def _mask(builder: Any, lanes: Any, width: int = BLOCK) -> Any:
    return builder.bitcast(builder.trunc(lanes, ir.IntType(width)), ir.VectorType(ir.IntType(1), width))


@inlined
def first_lanes(count: int) -> int:
    return (1 << min(count, BLOCK)) - 1


@intrinsic
def splat(typing_context: Any, number: Any) -> Any:
    return _BLOCK(types.float64), lambda context, builder, _, values: emit_splat(builder, values[0], BLOCK)


@intrinsic
def load(typing_context: Any, array: Any, start: Any, lanes: Any, fill: Any) -> Any:
    """A block of a contiguous float64 array, by flat index. The other lanes get `fill`; their memory is not read."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_load(
            context, builder, array, values[0], values[1], values[2], emit_splat(builder, values[3], BLOCK)
        )

    return _BLOCK(array, types.int64, types.int64, types.float64), emit


@intrinsic
def store(typing_context: Any, array: Any, start: Any, count: Any, block: Any) -> Any:
    """Write up to `count` numbers to a float64 or an int64 array. Only a whole block can be read back at once."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, whole = _pointer(context, builder, array, *values[:2]), array.dtype == types.int64
        numbers = builder.fptosi(values[3], ir.VectorType(WORD, BLOCK)) if whole else values[3]
        with builder.if_else(builder.icmp_signed(">=", values[2], WORD(BLOCK))) as (full, partial):
            with full:
                builder.store(numbers, pointer, align=8)
            with partial:
                mask = _mask(builder, builder.sub(builder.shl(WORD(1), values[2]), WORD(1)))
                name = f"masked.store.v{BLOCK}{'i' if whole else 'f'}64.p0"
                emit_intrinsic(builder, name, ir.VoidType(), numbers, pointer, INT32(8), mask)
        return context.get_dummy_value()

    return types.none(array, types.int64, types.int64, _BLOCK), emit


@intrinsic
def floor(typing_context: Any, block: Any) -> Any:
    return _BLOCK(_BLOCK), lambda context, builder, _, values: emit_intrinsic(
        builder, f"floor.v{BLOCK}f64", VECTOR, *values
    )


@intrinsic
def total(typing_context: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(emit_reduce(builder, builder.fadd, values[0]), INT32(0))

    return types.float64(_BLOCK), emit


@intrinsic
def running_sums(typing_context: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = values[0]
        for distance in (1, 2, 4):
            earlier = ir.VectorType(INT32, BLOCK)([(lane - distance) % (2 * BLOCK) for lane in range(BLOCK)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, VECTOR(None), earlier))
        return sums

    return _BLOCK(_BLOCK), emit


@intrinsic
def above(typing_context: Any, block: Any, bound: Any) -> Any:
    """The lanes that exceed `bound`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_bits(builder, builder.fcmp_ordered(">", values[0], emit_splat(builder, values[1], BLOCK)))

    return types.int64(_BLOCK, types.float64), emit


@intrinsic
def where_above(typing_context: Any, test: Any, bound: Any, if_true: Any, if_false: Any) -> Any:
    """`np.where(test > bound, if_true, if_false)`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, *choices = _BLOCK.emit_operands(context, builder, signature.args, values)
        return builder.select(builder.fcmp_ordered(">", left, right), *choices)

    return _BLOCK(test, bound, if_true, if_false), emit


@inlined
def dot(x: Any, y: Any) -> float:
    """The product of a vector and the start of a contiguous array."""
    sums, start = splat(0.0), 0
    while start + BLOCK <= len(x):
        sums += load(x, start, ALL_LANES, 0.0) * load(y, start, ALL_LANES, 0.0)
        start += BLOCK
    if start < len(x):
        lanes = first_lanes(len(x) - start)
        sums += load(x, start, lanes, 0.0) * load(y, start, lanes, 0.0)
    return total(sums)


@inlined
def add_multiple(y: Any, factor: float, x: Any) -> None:
    """`y += factor * x`."""
    start = 0
    while start + BLOCK <= len(x):
        store(y, start, BLOCK, load(y, start, ALL_LANES, 0.0) + factor * load(x, start, ALL_LANES, 0.0))
        start += BLOCK
    if start < len(x):
        lanes = first_lanes(len(x) - start)
        store(y, start, len(x) - start, load(y, start, lanes, 0.0) + factor * load(x, start, lanes, 0.0))


@inlined
def exp(x: Any) -> Any:
    """For x <= 0, to 12 digits. It is 0 for NaN and below LOWEST_EXPONENT."""
    return where_above(x, LOWEST_EXPONENT, unguarded_exp(where_above(x, LOWEST_EXPONENT, x, 0.0)), 0.0)
