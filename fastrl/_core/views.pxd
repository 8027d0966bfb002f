# A View describes a number or a C-contiguous array. Kernels take Views and check them, so that one set of checks
# serves callers in Python, Numba and Cython.

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:  # in the order of views.DTYPES
    BOOL, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64, FLOAT32, FLOAT64, FLOAT16
    ABSENT = -1

cdef enum:
    FEW = 8  # up to this many numbers, a plain loop beats a call of a vectorised one

ctypedef fused number:
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t
    uint64_t
    float
    double

cdef struct View:  # fastrl/kernels/_calls.py builds the same struct
    char* data
    int64_t length  # of axis 0; 1 for a number
    int64_t size
    int16_t ndim
    int16_t dtype
    int16_t writable


cdef inline View absent() noexcept nogil:
    """An optional argument that is left out."""
    return View(NULL, 0, 0, 0, ABSENT, False)


cdef inline int16_t dtype_of(const number* data) noexcept nogil:
    cdef int size = sizeof(number)
    if number is float or number is double:
        return FLOAT32 if size == 4 else FLOAT64
    else:
        return (INT8 if size == 1 else INT16 if size == 2 else INT32 if size == 4 else INT64) + (<number>-1 > 0)


cdef inline View vector(const number* data, int64_t length) noexcept nogil:
    return View(<char*>data, length, length, 1, dtype_of(data), True)


cdef inline View matrix(const number* data, int64_t rows, int64_t columns) noexcept nogil:
    return View(<char*>data, rows, rows * columns, 2, dtype_of(data), True)


cdef inline View scalar(const number* data) noexcept nogil:
    return View(<char*>data, 1, 1, 0, dtype_of(data), False)


cdef inline int64_t itemsize(int dtype) noexcept nogil:
    return (0x284884422111LL >> 4 * dtype) & 15  # one hexadecimal digit for each dtype, last to first


cdef inline double number_at(View view, int64_t i) noexcept nogil:
    if view.dtype == FLOAT64:
        return (<double*>view.data)[i]
    if view.dtype == BOOL:
        return view.data[i] != 0
    if view.dtype == INT64:
        return (<int64_t*>view.data)[i]
    if view.dtype == FLOAT32:
        return (<float*>view.data)[i]
    if view.dtype == INT32:
        return (<int32_t*>view.data)[i]
    if view.dtype == UINT8:
        return (<uint8_t*>view.data)[i]
    if view.dtype == INT8:
        return (<int8_t*>view.data)[i]
    if view.dtype == INT16:
        return (<int16_t*>view.data)[i]
    if view.dtype == UINT16:
        return (<uint16_t*>view.data)[i]
    if view.dtype == UINT32:
        return (<uint32_t*>view.data)[i]
    return (<uint64_t*>view.data)[i]


cdef inline bint overlap(View a, View b) noexcept nogil:
    if a.size == 0 or b.size == 0:
        return False
    return a.data < b.data + b.size * itemsize(b.dtype) and b.data < a.data + a.size * itemsize(a.dtype)


# Each raises an error that names the argument. In a template, {0} is the name, {1} is a and {2} is b.
cdef int bad_value(const char* template, const char* name=*, double a=*, double b=*) except -1 nogil
cdef int bad_index(const char* template, const char* name, double a, double b) except -1 nogil
cdef int bad_dtype(const char* name, const char* wanted, int found) except -1 nogil
cdef int bad_shape(const char* name, const char* wanted, View model, View found) except -1 nogil
cdef int out_of_memory() except -1 nogil
cdef int bad_output(const char* name, View out, int dtype, int64_t size) except -1 nogil

cdef int check_numeric_flags(const char* name, View flags) except -1 nogil
cdef bint surely_within(View view, double low, double high, bint whole) noexcept nogil

# The Python edge
cdef object as_array(object value, str name)
cdef View view_of(object array) noexcept
cdef View read(object value, str name, int64_t* scratch, list keep) except *
cdef double read_number(object value, str name) except? -1
cdef object new_array(int ndim, const int64_t* shape, int dtype)


cdef inline int check_fraction(const char* name, double value) except -1 nogil:
    return 0 if 0 <= value <= 1 else bad_value("{0} must be in [0, 1], not {1}", name, value, 0)


cdef inline int check_flags(const char* name, View flags) except -1 nogil:
    return 0 if flags.dtype == BOOL or flags.dtype == ABSENT else check_numeric_flags(name, flags)


cdef inline int check_output(const char* name, View out, int dtype, int64_t size) except -1 nogil:
    cdef bint same = out.dtype == dtype or dtype == BOOL and out.dtype == UINT8  # C has no arrays of NumPy's bool
    return 0 if same and out.writable and out.size == size else bad_output(name, out, dtype, size)
