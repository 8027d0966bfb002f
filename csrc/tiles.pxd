# Kernels read arrays of any dtype a tile at a time. Each reader returns the tile where it lies, if it has the dtype
# that is wanted, or else converts it into `spare`.

from libc.string cimport memcpy

from fastrl._core.views cimport *

cdef enum:
    TILE = 512  # elements; a few tiles fit in the first-level cache

ctypedef fused real:
    float
    double

ctypedef fused wanted:
    float
    double
    int64_t


cdef inline void convert(const number* source, wanted* target, int64_t count) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        target[i] = <wanted>source[i]


cdef inline const wanted* numbers(View view, int64_t start, int64_t count, wanted* spare) noexcept nogil:
    cdef int64_t i
    if view.dtype == dtype_of(spare):
        return <wanted*>view.data + start
    if view.dtype == FLOAT32:
        convert(<float*>view.data + start, spare, count)
    elif view.dtype == FLOAT64:
        convert(<double*>view.data + start, spare, count)
    elif view.dtype == INT64 or view.dtype == UINT64 and <wanted>0.5 == 0:  # too large an index becomes negative
        convert(<int64_t*>view.data + start, spare, count)
    elif view.dtype == INT32:
        convert(<int32_t*>view.data + start, spare, count)
    else:
        for i in range(count):
            spare[i] = <wanted>number_at(view, start + i)
    return spare


cdef inline void nonzero(const number* source, uint8_t* target, int64_t count) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        target[i] = source[i] != 0


cdef inline const uint8_t* flags(View view, int64_t start, int64_t count, uint8_t* spare) noexcept nogil:
    if view.dtype <= UINT8:
        return <uint8_t*>view.data + start
    if view.dtype == FLOAT32:
        nonzero(<float*>view.data + start, spare, count)
    elif view.dtype == FLOAT64:
        nonzero(<double*>view.data + start, spare, count)
    elif view.dtype <= UINT16:
        nonzero(<uint16_t*>view.data + start, spare, count)
    elif view.dtype <= UINT32:
        nonzero(<uint32_t*>view.data + start, spare, count)
    else:
        nonzero(<uint64_t*>view.data + start, spare, count)
    return spare


cdef inline int8_t mask(uint8_t flag) noexcept nogil:
    """All ones if the flag is set. Written as a comparison, it would vectorise poorly beside wider types."""
    return <int8_t>(flag | -flag) >> 7


cdef inline real masked(real x, int64_t mask) noexcept nogil:
    """x, or 0 if the mask is 0. A branch would be mispredicted, and a product would let an infinity through."""
    cdef int32_t narrow
    cdef int64_t wide
    if real is float:
        memcpy(&narrow, &x, 4)
        narrow &= <int32_t>mask
        memcpy(&x, &narrow, 4)
    else:
        memcpy(&wide, &x, 8)
        wide &= mask
        memcpy(&x, &wide, 8)
    return x
