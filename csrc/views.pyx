"""Turn Python objects into Views, and raise the kernels' errors."""

cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.float cimport FLT_MAX
from libc.math cimport rint, rintf

from machine cimport dispatched

import numpy as np

from fastrl import _checks

cnp.import_array()

cdef extern from "numpy/arrayscalars.h":
    """
    #define scalar_address(scalar) ((char*)&PyArrayScalar_VAL(scalar, Int64))
    """
    char* scalar_address(object scalar)

DTYPES = tuple(map(np.dtype, "? i1 u1 i2 u2 i4 u4 i8 u8 f4 f8 f2".split()))

cdef int[12] TYPE_NUMBERS = [dtype.num for dtype in DTYPES]
cdef int[24] DTYPE_CODES = [ABSENT] * 24  # by NumPy's type number
for letter in "?bBhHiIlLqQfde":
    DTYPE_CODES[np.dtype(letter).num] = DTYPES.index(np.dtype(letter))
cdef object FLOAT32_TYPE = np.float32
cdef dict SCALAR_CODES = {dtype.type: code for code, dtype in enumerate(DTYPES[:FLOAT16])}


cdef str fill(const char* template, const char* name, double a, double b):
    a_and_b = [int(x) if abs(x) < 1e18 and x == int(x) else x for x in (a, b)]
    return template.decode().format(name.decode(), *a_and_b)


cdef int bad_value(const char* template, const char* name="", double a=0, double b=0) except -1 nogil:
    with gil:
        raise ValueError(fill(template, name, a, b))


cdef int bad_index(const char* template, const char* name, double a, double b) except -1 nogil:
    with gil:
        raise IndexError(fill(template, name, a, b))


cdef int bad_dtype(const char* name, const char* wanted, int found) except -1 nogil:
    with gil:
        raise TypeError(f"{name.decode()} must be {wanted.decode()}, not {DTYPES[found] if found >= 0 else None}")


cdef str shape_of(View view):
    if view.ndim > 2 or view.ndim == 2 and view.length == 0:  # a View knows only the length and the size
        return f"({view.length}{', _' * (view.ndim - 1)})"
    return str((view.length, view.size // max(view.length, 1))[:view.ndim])


cdef int bad_shape(const char* name, const char* wanted, View model, View found) except -1 nogil:
    with gil:
        raise ValueError(f"{name.decode()} must have {wanted.decode()}, {shape_of(model)}, not {shape_of(found)}")


cdef int out_of_memory() except -1 nogil:
    with gil:
        raise MemoryError


cdef inline bint numbers_within(const number* x, int64_t size, double low, double high, bint whole) noexcept nogil:
    cdef int64_t i
    cdef int32_t narrow = 0  # flags as wide as the numbers let the loop vectorise without shuffles
    cdef int64_t wide = 0
    cdef number least = x[0], most = x[0]
    if number is float:
        for i in range(size):
            narrow |= ~((x[i] >= <float>low) & (x[i] <= <float>high) & ((rintf(x[i]) == x[i]) | (not whole))) & 1
        return not narrow
    elif number is double:
        for i in range(size):
            wide |= ~((x[i] >= low) & (x[i] <= high) & ((rint(x[i]) == x[i]) | (not whole))) & 1
        return not wide
    else:
        for i in range(size):
            least, most = min(least, x[i]), max(most, x[i])
        return low <= least and most <= high


cdef dispatched test_range(const View* view, double low, double high, bint whole, bint* within) noexcept nogil:
    cdef const char* data = view.data
    cdef double limit
    if view.dtype == FLOAT64:
        within[0] = numbers_within(<double*>data, view.size, low, high, whole)
    elif view.dtype == FLOAT32:  # keep to bounds that are exact in float32
        limit = 2.0**24 if whole else FLT_MAX
        low, high = max(low, -limit), min(high, limit)
        within[0] = low <= high and numbers_within(<float*>data, view.size, low, high, whole)
    elif view.dtype == INT64:
        within[0] = numbers_within(<int64_t*>data, view.size, low, high, whole)
    elif view.dtype == INT32:
        within[0] = numbers_within(<int32_t*>data, view.size, low, high, whole)
    elif view.dtype == INT8:
        within[0] = numbers_within(<int8_t*>data, view.size, low, high, whole)
    elif view.dtype == UINT8:
        within[0] = numbers_within(<uint8_t*>data, view.size, low, high, whole)
    else:
        within[0] = view.dtype == BOOL and low <= 0 and high >= 1


cdef bint surely_within(View view, double low, double high, bint whole) noexcept nogil:
    """A quick test that all numbers lie in a range, and are whole if asked. False leaves it to the caller to look.

    The bounds of whole numbers must be below 2**53 in size.
    """
    cdef bint within = False
    if view.size:
        test_range(&view, low, high, whole, &within)
    return within


cdef int check_numeric_flags(const char* name, View flags) except -1 nogil:
    cdef int64_t i
    if flags.size > FEW and surely_within(flags, 0, 1, True):
        return 0
    for i in range(flags.size):
        if number_at(flags, i) != 0 and number_at(flags, i) != 1:
            return bad_value("{0} must be True, False, 0 or 1, not {1}", name, number_at(flags, i))
    return 0


cdef int bad_output(const char* name, View out, int dtype, int64_t size) except -1 nogil:
    if not out.writable and out.dtype != ABSENT:
        return bad_value("{0} must be a writable, C-contiguous array", name)
    if out.size != size:
        return bad_value("{0} must have {1} elements, not {2}", name, size, out.size)
    with gil:
        return bad_dtype(name, DTYPES[dtype].name.encode(), out.dtype)


cdef inline int dtype_code(cnp.ndarray array) noexcept:
    return DTYPE_CODES[cnp.PyArray_TYPE(array)] if cnp.PyArray_TYPE(array) < 24 else ABSENT


cdef inline void transpose(const number* source, int64_t stride, number* target, int64_t rows, int64_t columns) noexcept:
    """Copy from columns that are `stride` elements apart, a few at a time, so that both sides use whole cache lines."""
    cdef int64_t row, k, left, top = 0
    while top < rows:
        left = 0
        while left + 8 <= columns:
            for row in range(top, min(top + 256, rows)):
                for k in range(8):
                    target[row * columns + left + k] = source[(left + k) * stride + row]
            left += 8
        for k in range(left, columns):
            for row in range(top, min(top + 256, rows)):
                target[row * columns + k] = source[k * stride + row]
        top += 256


cdef object packed(cnp.ndarray array):
    """A C-contiguous copy. NumPy is slow at the usual case, the transpose of a matrix with time on its last axis."""
    cdef int64_t size = cnp.PyArray_ITEMSIZE(array)
    if array.ndim != 2 or array.strides[0] != size or array.strides[1] % size or size == 2:
        return cnp.PyArray_NewCopy(array, cnp.NPY_CORDER)
    cdef cnp.ndarray copy = new_array(2, <int64_t*>array.shape, dtype_code(array))
    cdef int64_t stride = array.strides[1] // size, rows = array.shape[0], columns = array.shape[1]
    if size == 1:
        transpose(<uint8_t*>array.data, stride, <uint8_t*>copy.data, rows, columns)
    elif size == 4:
        transpose(<uint32_t*>array.data, stride, <uint32_t*>copy.data, rows, columns)
    else:
        transpose(<uint64_t*>array.data, stride, <uint64_t*>copy.data, rows, columns)
    return copy


cdef object read_by_numpy(value, int depth=0):
    """NumPy cannot read a tensor of PyTorch that needs a gradient or is bfloat16, nor a list of such."""
    if hasattr(value, "requires_grad"):
        value = value.detach() if value.requires_grad else value
        return np.asarray(value.float() if value.element_size() == 2 and value.is_floating_point() else value)
    try:
        return np.asarray(value)
    except (RuntimeError, TypeError):
        if not isinstance(value, (list, tuple)) or depth == 8:  # a list may hold itself
            raise
    return np.asarray([read_by_numpy(item, depth + 1) for item in value])


cdef object as_array(object value, str name):
    """`value` as an array that a View can describe, copied only if it must be. float16 is widened."""
    if type(value) is not cnp.ndarray:
        if isinstance(value, cnp.ndarray) and np.ma.is_masked(value):
            raise ValueError(f"{name} has masked entries; fill them first")
        try:
            value = read_by_numpy(value)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if cnp.PyArray_ISBEHAVED_RO(value) and ABSENT < dtype_code(value) < FLOAT16:
        return value if cnp.PyArray_IS_C_CONTIGUOUS(value) else packed(value)
    dtype = value.dtype
    if dtype == object:  # as from a pandas column of mixed types
        value = np.array(value.tolist())
        dtype = value.dtype
        if dtype == object and all(isinstance(item, int) for item in value.flat):
            raise ValueError(f"{name} holds an integer that does not fit in 64 bits")
    if dtype.kind in "biuf" and dtype.newbyteorder("=") in DTYPES[:FLOAT16]:
        return np.require(value, dtype.newbyteorder("="), "CA")
    if dtype.kind == "f" or dtype.name == "bfloat16":
        return value.astype(np.float32 if dtype.itemsize < 4 else np.float64, order="C")
    raise TypeError(f"{name} must hold real numbers, not {repr(value.item()) if value.ndim == 0 else dtype}")


cdef View view_of(object array) noexcept:
    """Describe None, or an array from as_array or new_array."""
    if array is None:
        return absent()
    cdef cnp.ndarray a = <cnp.ndarray>array
    cdef int64_t size = 1
    cdef int axis
    for axis in range(a.ndim):
        size *= a.shape[axis]
    return View(a.data, a.shape[0] if a.ndim else 1, size, a.ndim, dtype_code(a), cnp.PyArray_ISCARRAY(a))


cdef View read(object value, str name, int64_t* scratch, list keep) except *:
    """Describe anything. A Python number is stored in `scratch`; an array is appended to `keep`, to stay alive."""
    cdef int overflow
    if type(value) is float:
        (<double*>scratch)[0] = value
        return scalar(<double*>scratch)
    if type(value) is bool:
        (<char*>scratch)[0] = value is True
        return View(<char*>scratch, 1, 1, 0, BOOL, False)
    if type(value) is int:
        scratch[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
        if not overflow:
            return scalar(scratch)
    elif type(value) is not cnp.ndarray:
        code = SCALAR_CODES.get(type(value))
        if code is not None:
            return View(scalar_address(value), 1, 1, 0, code, False)
    value = as_array(value, name)
    keep.append(value)
    return view_of(value)


cdef double read_number(object value, str name) except? -1:
    if isinstance(value, float) or type(value) is FLOAT32_TYPE or type(value) is int and -1 <= value <= 1:
        return value
    return _checks.number(name, value)


cdef object new_array(int ndim, const int64_t* shape, int dtype):
    return cnp.PyArray_SimpleNew(ndim, <cnp.npy_intp*>shape, TYPE_NUMBERS[dtype])
