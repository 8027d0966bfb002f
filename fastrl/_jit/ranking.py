"""The best of up to `BLOCK` scores at once, in vector registers.

A block is `scores[start : start + BLOCK]`, and the bits of `lanes` say which of its scores count. The memory of the
others is not read. NaN counts as -inf.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK = 8
INT32, WORD = ir.IntType(32), ir.IntType(64)


def _splat(builder: Any, scalar: Any) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, BLOCK)(None), scalar, INT32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(INT32, BLOCK)(None))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _load(context: Any, builder: Any, kind: Any, scores: Any, start: Any, lanes: Any) -> Any:
    number = context.get_data_type(kind.dtype)
    vector = ir.VectorType(number, BLOCK)
    lane_bits = ir.VectorType(WORD, BLOCK)([1 << lane for lane in range(BLOCK)])
    mask = builder.icmp_unsigned("==", builder.and_(_splat(builder, lanes), lane_bits), lane_bits)
    data = builder.gep(context.make_array(kind)(context, builder, scores).data, [start])
    lowest = vector([number(float("-inf"))] * BLOCK)
    arguments = [builder.bitcast(data, vector.as_pointer()), INT32(4), mask, lowest]
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(vector, [argument.type for argument in arguments]),
        f"llvm.masked.load.v{BLOCK}f{kind.dtype.bitwidth}.p0",
    )
    return _larger(builder, builder.call(function, arguments), lowest)


@intrinsic
def block_max(typing_context: Any, scores: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        best = _load(context, builder, scores, *values)
        for distance in (4, 2, 1):
            partners = ir.VectorType(INT32, BLOCK)([lane ^ distance for lane in range(BLOCK)])
            best = _larger(builder, best, builder.shuffle_vector(best, best, partners))
        return builder.extract_element(best, INT32(0))

    return scores.dtype(scores, types.int64, types.int64), emit


@intrinsic
def block_ties(typing_context: Any, scores: Any, start: Any, lanes: Any, best: Any) -> Any:
    """The bits of `lanes` whose scores equal `best`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        equal = builder.fcmp_ordered("==", _load(context, builder, scores, *values[:3]), _splat(builder, values[3]))
        return builder.and_(builder.zext(builder.bitcast(equal, ir.IntType(BLOCK)), WORD), values[2])

    return types.int64(scores, types.int64, types.int64, scores.dtype), emit


@intrinsic
def count_bits(typing_context: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, or 64."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(values[0], cgutils.false_bit)
