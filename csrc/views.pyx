"""Turn Python objects into Views, and raise the kernels' errors."""

cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow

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


cdef int out_of_memory() except -1 nogil:
    with gil:
        raise MemoryError


cdef int check_fraction(const char* name, double value) except -1 nogil:
    return 0 if 0 <= value <= 1 else bad_value("{0} must be in [0, 1], not {1}", name, value)


cdef inline bint all_flags(const number* flags, int64_t size) noexcept nogil:
    cdef int64_t i
    cdef number wrong = 0
    cdef int any_wrong = 0
    for i in range(size):
        if number is float or number is double:
            any_wrong |= (flags[i] != 0) & (flags[i] != 1)
        else:
            wrong |= flags[i] >> 1
    return not (wrong or any_wrong)


cdef int check_flags(const char* name, View flags) except -1 nogil:
    cdef int64_t i
    if (
        flags.dtype == BOOL
        or flags.dtype == FLOAT32 and all_flags(<float*>flags.data, flags.size)
        or flags.dtype == FLOAT64 and all_flags(<double*>flags.data, flags.size)
        or flags.dtype == INT64 and all_flags(<uint64_t*>flags.data, flags.size)
        or flags.dtype == INT32 and all_flags(<uint32_t*>flags.data, flags.size)
        or INT8 <= flags.dtype <= UINT8 and all_flags(<uint8_t*>flags.data, flags.size)
    ):
        return 0
    for i in range(flags.size):
        if number_at(flags, i) != 0 and number_at(flags, i) != 1:
            return bad_value("{0} must be True, False, 0 or 1, not {1}", name, number_at(flags, i))
    return 0


cdef int bad_output(const char* name, int dtype, int found) except -1 with gil:
    return bad_dtype(name, DTYPES[dtype].name.encode(), found)


cdef int check_output(const char* name, View out, int dtype, int64_t size) except -1 nogil:
    if out.dtype != dtype and not (dtype == BOOL and out.dtype == UINT8):  # C has no arrays of NumPy's bool
        return bad_output(name, dtype, out.dtype)
    if not out.writable:
        return bad_value("{0} must be a writable, C-contiguous array", name)
    if out.size != size:
        return bad_value("{0} must have {1} elements, not {2}", name, size, out.size)
    return 0


cdef inline int dtype_code(cnp.ndarray array) noexcept:
    return DTYPE_CODES[cnp.PyArray_TYPE(array)] if cnp.PyArray_TYPE(array) < 24 else ABSENT


cdef object as_array(object value, str name):
    """`value` as an array that a View can describe, copied only if it must be. float16 is widened."""
    if type(value) is not cnp.ndarray:
        if isinstance(value, cnp.ndarray) and np.ma.is_masked(value):
            raise ValueError(f"{name} has masked entries; fill them first")
        try:
            value = np.asarray(value.detach() if getattr(value, "requires_grad", False) else value)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if cnp.PyArray_ISCARRAY_RO(value) and ABSENT < dtype_code(value) < FLOAT16:
        return value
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
    return value if isinstance(value, float) else _checks.number(name, value)


cdef object new_array(int ndim, const int64_t* shape, int dtype):
    return cnp.PyArray_SimpleNew(ndim, <cnp.npy_intp*>shape, TYPE_NUMBERS[dtype])
