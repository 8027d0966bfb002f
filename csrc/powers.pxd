# x ** exponent for many x at once. The C library's pow takes one at a time, and took most of a priority update.

from libc.float cimport DBL_MIN
from libc.math cimport pow
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from machine cimport dispatched


cdef inline uint64_t bits_of(double x) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return bits


cdef inline double from_bits(uint64_t bits) noexcept nogil:
    cdef double x
    memcpy(&x, &bits, 8)
    return x


cdef inline double log2_of(double x) noexcept nogil:
    """Write x as m * 2**e, with m within a factor of sqrt(2) of 1. Then log(m) is 2 * atanh((m - 1) / (m + 1))."""
    cdef uint64_t biased = (bits_of(x) + bits_of(1) - bits_of(0.7071067811865476)) >> 52  # e + 1023
    cdef double m = from_bits(bits_of(x) + bits_of(1) - (biased << 52)), s = (m - 1) / (m + 1), series = 0
    cdef int k
    for k in range(9):
        series = series * (s * s) + 1.0 / (17 - 2 * k)
    return (from_bits(bits_of(2.0**52) | biased) - (2.0**52 + 1023)) + 2.8853900817779268 * s * series  # 2 / log(2)


cdef inline double exp2_of(double y) noexcept nogil:
    """Write y as a whole number and a rest within 1/2 of 0, for which Taylor's series is short."""
    cdef double shifted = y + 1.5 * 2.0**52  # rounds y, and leaves it in the low bits
    cdef double rest = (y - (shifted - 1.5 * 2.0**52)) * 0.6931471805599453, series = 1
    cdef int k
    for k in range(12):
        series = 1 + series * (rest * (1.0 / (12 - k)))
    return series * from_bits(bits_of(1) + (bits_of(shifted) << 52))


cdef inline dispatched raise_to(double* x, int64_t count, double exponent) noexcept nogil:
    """In place, for x in [0, 1e300] and an exponent in [0, 1]. The relative error is below 1e-12."""
    cdef int64_t i, tiny = 0
    if exponent == 1:
        return
    for i in range(count):
        tiny |= x[i] < DBL_MIN
    if tiny:  # 0 and subnormal numbers have no exponent to read
        for i in range(count):
            x[i] = pow(x[i], exponent)
    else:
        for i in range(count):
            x[i] = exp2_of(exponent * log2_of(x[i]))
