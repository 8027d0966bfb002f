"""`exp` and `log` in float32 as plain arithmetic, so that loops over them vectorise. Errors are about 3e-7."""

import math
from typing import Any

import numpy as np

from ..._jit import inlined
from ..._jit.exponential import unguarded_exp

F = np.float32
# ln 2 in two parts, of which the first times a small whole number is exact.
LN2_HIGH, LN2_LOW = F(0.693359375), F(math.log(2) - 0.693359375)
MANTISSA_BITS = 23
BITS_OF_ROOT_HALF = int(F(math.sqrt(0.5)).view(np.int32))
# A smaller result counts as 0: its products with other small numbers would be denormal, and slow.
LOWEST, HIGHEST = F(-40), F(40)


@inlined
def exp32(x: Any) -> Any:
    """0 below LOWEST, and constant above HIGHEST."""
    clipped = HIGHEST if x > HIGHEST else x
    return F(0) if x < LOWEST else unguarded_exp(F(clipped if clipped > LOWEST else LOWEST))


@inlined
def log32(x: Any) -> Any:
    """For a normal x above 0. With x = 2^n (1 + s) / (1 - s), it is n ln 2 plus the series of 2 atanh(s)."""
    bits = F(x).view(np.int32)
    n = np.int32(np.int32(bits - BITS_OF_ROOT_HALF) >> MANTISSA_BITS)
    mantissa = np.int32(bits - (n << MANTISSA_BITS)).view(np.float32)
    s = (mantissa - F(1)) / (mantissa + F(1))
    square = s * s
    series = s * (F(2) + square * (F(2 / 3) + square * (F(2 / 5) + square * F(2 / 7))))
    return F(n) * LN2_HIGH + (series + F(n) * LN2_LOW)
