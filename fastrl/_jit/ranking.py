"""The best of several float32 or float64 scores at once, in vector registers. NaN counts as -inf.

A span is `scores[start : start + SPAN]`, and the bits of `lanes` say which of its scores count. The memory of the
others is not read. Up to `BLOCK` scores have a quicker form, since they fit one register.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .blocks import BLOCK, emit_bits, emit_load
from .intrinsics import INT32
from .simd import emit_reduce, emit_splat
from .structs import WORD

SPAN = 4 * BLOCK


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _load(context: Any, builder: Any, kind: Any, width: int, scores: Any, start: Any, lanes: Any) -> Any:
    number = context.get_data_type(kind.dtype)
    lowest = ir.VectorType(number, width)([number(float("-inf"))] * width)
    return _larger(builder, emit_load(context, builder, kind, scores, start, lanes, lowest), lowest)


def _best_everywhere(builder: Any, vector: Any) -> Any:
    return emit_reduce(builder, functools.partial(_larger, builder), vector)


@intrinsic
def block_max(typing_context: Any, scores: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        block = _load(context, builder, scores, BLOCK, values[0], WORD(0), values[1])
        return builder.extract_element(_best_everywhere(builder, block), INT32(0))

    return scores.dtype(scores, types.int64), emit


@intrinsic
def block_ties(typing_context: Any, scores: Any, lanes: Any) -> Any:
    """The bits of `lanes` that have the best score."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        block = _load(context, builder, scores, BLOCK, values[0], WORD(0), values[1])
        equal = builder.fcmp_ordered("==", block, _best_everywhere(builder, block))
        return builder.and_(emit_bits(builder, equal), values[1])

    return types.int64(scores, types.int64), emit


@intrinsic
def span_max(typing_context: Any, scores: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        span = _load(context, builder, scores, SPAN, *values)
        return builder.extract_element(_best_everywhere(builder, span), INT32(0))

    return scores.dtype(scores, types.int64, types.int64), emit


@intrinsic
def span_ties(typing_context: Any, scores: Any, start: Any, lanes: Any, best: Any) -> Any:
    """The bits of `lanes` whose scores equal `best`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        span, best = _load(context, builder, scores, SPAN, *values[:3]), emit_splat(builder, values[3], SPAN)
        return builder.and_(emit_bits(builder, builder.fcmp_ordered("==", span, best)), values[2])

    return types.int64(scores, types.int64, types.int64, scores.dtype), emit


@intrinsic
def count_bits(typing_context: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, or 64."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(values[0], cgutils.false_bit)
