# Kernels read arrays of any dtype a tile at a time. Each reader returns the tile where it lies, if it has the dtype
# that is wanted, or else converts it into `spare`.

from libc.string cimport memcpy

from machine cimport dispatched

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
    if view.dtype == dtype_of(spare):
        return <wanted*>view.data + start
    convert_numbers(view.data, view.dtype, start, count, spare)
    return spare


# Being dispatched keeps each conversion out of its many callers, which would take minutes to compile with it inside.
# It takes no View, whose copy on the stack would stall the callers' loops even when nothing is converted.
cdef inline dispatched convert_numbers(
    char* data, int16_t dtype, int64_t start, int64_t count, wanted* spare
) noexcept nogil:
    cdef int64_t i
    cdef View view
    if dtype == FLOAT32:
        convert(<float*>data + start, spare, count)
    elif dtype == FLOAT64:
        convert(<double*>data + start, spare, count)
    elif dtype == INT64 or dtype == UINT64 and <wanted>0.5 == 0:  # too large an index becomes negative
        convert(<int64_t*>data + start, spare, count)
    elif dtype == INT32:
        convert(<int32_t*>data + start, spare, count)
    elif dtype == UINT8:
        convert(<uint8_t*>data + start, spare, count)
    elif dtype == BOOL:
        for i in range(count):
            spare[i] = data[start + i] != 0
    else:
        view.data, view.dtype = data, dtype
        for i in range(count):
            spare[i] = <wanted>number_at(view, start + i)


cdef inline void nonzero(const number* source, uint8_t* target, int64_t count) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        target[i] = source[i] != 0


cdef inline const uint8_t* flags(View view, int64_t start, int64_t count, uint8_t* spare) noexcept nogil:
    if view.dtype <= UINT8:
        return <uint8_t*>view.data + start
    convert_flags(view.data, view.dtype, start, count, spare)
    return spare


cdef inline dispatched convert_flags(
    char* data, int16_t dtype, int64_t start, int64_t count, uint8_t* spare
) noexcept nogil:
    if dtype == FLOAT32:
        nonzero(<float*>data + start, spare, count)
    elif dtype == FLOAT64:
        nonzero(<double*>data + start, spare, count)
    elif dtype <= UINT16:
        nonzero(<uint16_t*>data + start, spare, count)
    elif dtype <= UINT32:
        nonzero(<uint32_t*>data + start, spare, count)
    else:
        nonzero(<uint64_t*>data + start, spare, count)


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
