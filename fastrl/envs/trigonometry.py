"""Sine and cosine together, inline. Calls to the C library would be most of the cost of a classic-control step."""

import math

import numpy as np
from numba.extending import register_jitable

from .._jit.inlining import INLINED

# Taylor's series. Within an eighth of a turn of 0, the first terms left out are below 1e-16.
SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(8))
COSINE = tuple((-1) ** (n + 1) / math.factorial(2 * n + 2) for n in range(8))
# Pi / 2 in two parts (Cody and Waite). The first has 33 bits, so its product with up to a million quarters is exact.
QUARTER, QUARTER_REST = 1.5707963267341256, 6.077100506506192e-11
LARGEST_ANGLE = 1e6

_fused = register_jitable(**INLINED, fastmath={"contract"})


@_fused
def _series(c: tuple[float, ...], z: float) -> float:
    """A polynomial of degree 7, in Estrin's order, which shortens the chain of dependent operations."""
    z2 = z * z
    low, high = c[0] + c[1] * z + z2 * (c[2] + c[3] * z), c[4] + c[5] * z + z2 * (c[6] + c[7] * z)
    return low + z2 * z2 * high


@_fused
def _near_zero(angle: float) -> tuple[float, float]:
    z = angle * angle
    return angle * _series(SINE, z), 1.0 + z * _series(COSINE, z)


@_fused
def sin_cos(angle: float) -> tuple[float, float]:
    """Both to within 5e-16."""
    if not abs(angle) < LARGEST_ANGLE:
        return math.sin(angle), math.cos(angle)
    quarters = np.rint(angle * (2 / math.pi))
    sin, cos = _near_zero(angle - quarters * QUARTER - quarters * QUARTER_REST)
    # Turn by that many quarters, without a branch.
    quadrant = int(quarters) & 3
    along, across = ALONG[quadrant], ALONG[(quadrant + 3) & 3]
    return sin * along + cos * across, cos * along - sin * across


ALONG = np.array([1.0, 0.0, -1.0, 0.0])


@_fused
def small_sin_cos(angle: float) -> tuple[float, float]:
    """`sin_cos`, quicker for an angle that is nearly always small."""
    return _near_zero(angle) if abs(angle) < math.pi / 4 else (math.sin(angle), math.cos(angle))
