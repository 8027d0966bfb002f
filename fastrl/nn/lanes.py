"""One vector register of float32 as a value in compiled code, for short loops that LLVM would leave scalar.

    for i in range(0, len(x), LANES):
        store(y, i, exp(load(x, i) - 1))

Arithmetic mixes lanes and plain numbers. `load` and `store` stop at the end of their array.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from .._jit.exponential import emit_exp
from .._jit.intrinsics import INT32
from .._jit.simd import RegisterType, emit_intrinsic, emit_reduce, emit_splat
from .vectors import LANES, VECTOR, Emitter

LOWEST_EXPONENT = -40.0  # far from denormal numbers, and from mattering beside 1


class _LanesType(RegisterType):
    number, vector = types.float32, VECTOR


_LANES = _LanesType("lanes")


def _operation(result: Any) -> Callable[[Any], Any]:
    """Make `emit(emitter, *vectors)` callable from compiled code, on lanes or on numbers."""

    def define(emit: Any) -> Any:
        def typer(typing_context: Any, *kinds: Any) -> Any:
            def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                code, unpacked = Emitter(builder), [builder.extract_value(values[0], i) for i in range(len(kinds))]
                return emit(code, *_LANES.emit_operands(context, builder, kinds, unpacked))

            return result(types.StarArgTuple.from_types(kinds)), lower

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return define


def _larger(code: Emitter, a: Any, b: Any) -> Any:
    return code.builder.select(code.builder.fcmp_ordered("<", a, b), b, a)


def _smaller(code: Emitter, a: Any, b: Any) -> Any:
    return code.builder.select(code.builder.fcmp_ordered(">", a, b), b, a)


def _reduce(code: Emitter, x: Any, combine: Callable[[Any, Any], Any]) -> Any:
    return code.builder.extract_element(emit_reduce(code.builder, combine, x), INT32(0))


@_operation(_LANES)
def splat(code: Emitter, x: Any) -> Any:
    return x


@_operation(_LANES)
def divide(code: Emitter, a: Any, b: Any) -> Any:
    return code.builder.fdiv(a, b)


@_operation(_LANES)
def sqrt(code: Emitter, x: Any) -> Any:
    return emit_intrinsic(code.builder, f"sqrt.v{LANES}f32", VECTOR, x)


@_operation(_LANES)
def maximum(code: Emitter, a: Any, b: Any) -> Any:
    """A NaN in `a` is kept, here and in `minimum`."""
    return _larger(code, a, b)


@_operation(_LANES)
def minimum(code: Emitter, a: Any, b: Any) -> Any:
    return _smaller(code, a, b)


@_operation(_LANES)
def where_positive(code: Emitter, test: Any, x: Any) -> Any:
    """`x` where `test` is above 0, and 0 elsewhere."""
    return code.where(test, ">", 0, x, code.constant(0))


@_operation(_LANES)
def where_zero(code: Emitter, test: Any, x: Any) -> Any:
    """`x` where `test` is 0, and 0 elsewhere."""
    return code.where(test, "==", 0, x, code.constant(0))


@_operation(types.float32)
def total(code: Emitter, x: Any) -> Any:
    return _reduce(code, x, code.builder.fadd)


@_operation(types.float32)
def largest(code: Emitter, x: Any) -> Any:
    return _reduce(code, x, lambda a, b: _larger(code, a, b))


@_operation(_LANES)
def tanh(code: Emitter, x: Any) -> Any:
    """A minimax fit of x P(x^2) / Q(x^2) on [-8, 8], beyond which tanh is nearly 1. Its error is under 5e-7."""
    x = _larger(code, _smaller(code, x, code.constant(8)), code.constant(-8))
    square = code.builder.fmul(x, x)

    def polynomial(*coefficients: float) -> Any:
        return functools.reduce(
            lambda sum_, next_: code.multiply_add(sum_, square, next_), map(code.constant, coefficients)
        )

    numerator = polynomial(1.14205571e-05, 0.00295026449, 0.129249604, 1.0)
    denominator = polynomial(2.45678606e-07, 0.000238563478, 0.0238124392, 0.462581897, 1.0)
    return code.builder.fdiv(code.builder.fmul(x, numerator), denominator)


@_operation(_LANES)
def exp(code: Emitter, x: Any) -> Any:
    """For x up to 88. It is 0 below LOWEST_EXPONENT, and good to 3e-7 of itself near 0."""
    return code.where(x, "<", LOWEST_EXPONENT, code.constant(0), emit_exp(code.builder, x))


def _place(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> tuple[Emitter, Any, Any]:
    """An emitter, the address of array[start], and how many floats there are from there on."""
    code, fields = Emitter(builder), context.make_array(kind)(context, builder, array)
    address = builder.ptrtoint(builder.gep(fields.data, [start]), start.type)
    return code, code.integer(address), code.integer(fields.nitems) - start


@intrinsic
def load_padded(typing_context: Any, array: Any, start: Any, padding: Any) -> Any:
    """The floats of a contiguous array from `start` on, with `padding` in the lanes past its end."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code, address, left = _place(context, builder, array, *values[:2])
        mask = code.first_lanes(left)
        return builder.select(mask, code.load(address, 0, mask), emit_splat(builder, values[2], LANES))

    return _LANES(array, types.int64, types.float32), emit


@intrinsic
def load(typing_context: Any, array: Any, start: Any) -> Any:
    """`load_padded` with zeros."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code, address, left = _place(context, builder, array, *values)
        result = code.variable(code.constant(0))
        with builder.if_else(left < LANES, likely=False) as (part, whole):
            with part:
                builder.store(code.load(address, 0, code.first_lanes(left)), result)
            with whole:
                builder.store(code.load(address, 0), result)
        return builder.load(result)

    return _LANES(array, types.int64), emit


@intrinsic
def store(typing_context: Any, array: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code, address, left = _place(context, builder, array, *values[:2])
        with builder.if_else(left < LANES, likely=False) as (part, whole):
            with part:
                code.store(values[2], address, 0, code.first_lanes(left))
            with whole:
                code.store(values[2], address, 0)
        return context.get_dummy_value()

    return types.none(array, types.int64, _LANES), emit
