# Kernels read arrays of any dtype a tile at a time. Each reader returns the tile where it lies, if it has the dtype
# that is wanted, or else converts it into `spare`.

from fastrl._core.views cimport *

cdef enum:
    TILE = 512  # elements; a few tiles fit in the first-level cache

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
    if view.dtype == vector(spare, 0).dtype:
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
