"""`exp` as plain arithmetic, for a float or a register of them. Loops over it vectorise."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from .simd import emit_intrinsic

# For each size of float, the order at which the series stops: 7 digits for float32, and 12 for float64.
ORDERS = {32: 6, 64: 10}


def emit_exp(builder: Any, x: Any) -> Any:
    """With x = n ln 2 + r, exp(x) is 2^n times the series of exp(r). The result is garbage unless 2^n is normal."""
    kind, is_vector = x.type, isinstance(x.type, ir.VectorType)
    bits = 32 if (kind.element if is_vector else kind) == ir.FloatType() else 64
    integers = ir.VectorType(ir.IntType(bits), kind.count) if is_vector else ir.IntType(bits)
    layout = np.finfo(f"float{bits}")

    def constant(value: float, of: Any = kind) -> Any:
        return of([value] * of.count if is_vector else value)

    def multiply_add(*operands: Any) -> Any:
        return emit_intrinsic(builder, f"fmuladd.{f'v{kind.count}' if is_vector else ''}f{bits}", kind, *operands)

    # Adding this rounds x / ln 2 to n, and leaves the exponent's bits at the low end.
    rounder = constant(1.5 * 2.0**layout.nmant + layout.maxexp - 1)
    rounded = multiply_add(x, constant(1 / math.log(2)), rounder)
    power = builder.bitcast(builder.shl(builder.bitcast(rounded, integers), constant(layout.nmant, integers)), kind)
    r = multiply_add(builder.fsub(rounded, rounder), constant(-math.log(2)), x)
    # Estrin's scheme: the terms are joined in pairs, which do not wait for each other.
    terms = [constant(1 / math.factorial(order)) for order in range(ORDERS[bits] + 1)]
    while len(terms) > 1:
        odd_one = terms[-1:] if len(terms) % 2 else []
        terms = [multiply_add(high, r, low) for low, high in zip(terms[::2], terms[1::2], strict=False)] + odd_one
        r = builder.fmul(r, r)
    return builder.fmul(terms[0], power)


@intrinsic
def unguarded_exp(typing_context: Any, x: Any) -> Any:
    """For |x| up to 87 in float32, and 708 in float64. It keeps a NaN."""
    return x(x), lambda context, builder, signature, values: emit_exp(builder, *values)
