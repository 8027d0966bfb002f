"""The best of up to `BLOCK` scores at once, in vector registers.

A block is `scores[start : start + BLOCK]`, and the bits of `lanes` say which of its scores count. The memory of the
others is not read. NaN counts as -inf.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .blocks import BLOCK, emit_bits, emit_load, emit_reduce, emit_splat


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _load(context: Any, builder: Any, kind: Any, scores: Any, start: Any, lanes: Any) -> Any:
    number = context.get_data_type(kind.dtype)
    lowest = ir.VectorType(number, BLOCK)([number(float("-inf"))] * BLOCK)
    return _larger(builder, emit_load(context, builder, kind, scores, start, lanes, lowest), lowest)


@intrinsic
def block_max(typing_context: Any, scores: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_reduce(builder, functools.partial(_larger, builder), _load(context, builder, scores, *values))

    return scores.dtype(scores, types.int64, types.int64), emit


@intrinsic
def block_ties(typing_context: Any, scores: Any, start: Any, lanes: Any, best: Any) -> Any:
    """The bits of `lanes` whose scores equal `best`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        block, best = _load(context, builder, scores, *values[:3]), emit_splat(builder, values[3])
        return builder.and_(emit_bits(builder, builder.fcmp_ordered("==", block, best)), values[2])

    return types.int64(scores, types.int64, types.int64, scores.dtype), emit


@intrinsic
def count_bits(typing_context: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, or 64."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(values[0], cgutils.false_bit)
