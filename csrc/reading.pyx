"""Copy what a Python environment returns into rows of float64, without the cost of NumPy calls."""

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

cimport numpy as cnp

cnp.import_array()

ctypedef fused number:
    float
    double
    int8_t
    uint8_t
    int32_t
    int64_t


cdef inline bint widen(const number* source, double* row, Py_ssize_t size) noexcept:
    cdef Py_ssize_t i
    for i in range(size):
        row[i] = source[i]
    return True


cdef inline double* data_of(cnp.ndarray row, Py_ssize_t size) except NULL:
    if not (cnp.PyArray_TYPE(row) == cnp.NPY_DOUBLE and cnp.PyArray_ISCARRAY(row)):
        raise TypeError("row must be a contiguous array of float64")
    if (cnp.PyArray_DIM(row, 0) if cnp.PyArray_NDIM(row) == 1 else cnp.PyArray_SIZE(row)) != size:
        raise ValueError(f"row must have {size} entries")
    return <double*>cnp.PyArray_DATA(row)


cdef class Reader:
    """Reads values of one layout: a shape as a tuple, or a list or dict of the layouts of the parts."""

    cdef object layout
    cdef list parts, keys
    cdef Py_ssize_t size
    cdef int ndim
    cdef cnp.npy_intp[64] shape

    def __cinit__(self, layout):
        self.layout = layout
        if isinstance(layout, tuple):
            if len(layout) > 64:
                raise ValueError("an array has at most 64 axes")
            self.ndim, self.size = len(layout), 1
            for axis, length in enumerate(layout):
                self.shape[<int>axis] = length
                self.size *= length
        else:
            self.keys = list(layout) if isinstance(layout, dict) else None
            self.parts = [Reader(part) for part in (layout.values() if self.keys is not None else layout)]
            for part in self.parts:
                self.size += (<Reader>part).size

    def __reduce__(self):
        return Reader, (self.layout,)

    def read(self, value, cnp.ndarray row not None, /):
        """Fill `row`, or return False if `value` is not plainly of this layout."""
        return self.fill(value, data_of(row, self.size))

    cdef bint fill(self, value, double* row) except -1:
        cdef Py_ssize_t i
        cdef Reader reader
        if self.parts is None:
            return self.fill_leaf(value, row)
        if not (isinstance(value, dict) if self.keys else type(value) is tuple and len(value) == len(self.parts)):
            return False
        for i in range(len(self.parts)):
            reader = <Reader>self.parts[i]
            if self.keys is None:
                part = (<tuple>value)[i]
            else:  # a subclass may have a get of its own, and looking that up is slow
                part = (<dict>value).get(self.keys[i]) if type(value) is dict else value.get(self.keys[i])
            if not reader.fill(part, row):
                return False
            row += reader.size
        return True

    cdef bint fill_list(self, list items, double* row) except -1:
        cdef Py_ssize_t i
        if self.ndim != 1 or len(items) != self.size:
            return False
        for i in range(self.size):
            item = items[i]
            if type(item) not in (float, int, bool):
                return False
            row[i] = item
        return True

    cdef bint fill_leaf(self, value, double* row) except -1:
        if not cnp.PyArray_CheckExact(value):
            if self.ndim and type(value) is list:
                return self.fill_list(<list>value, row)
            if self.ndim or not isinstance(value, (int, float, cnp.integer, cnp.floating)):
                return False
            row[0] = value
            return True
        cdef cnp.ndarray array = <cnp.ndarray>value
        if cnp.PyArray_NDIM(array) != self.ndim or not cnp.PyArray_CompareLists(array.shape, self.shape, self.ndim):
            return False
        cdef int kind = cnp.PyArray_TYPE(array)
        cdef void* data = cnp.PyArray_DATA(array)
        if cnp.PyArray_ISCARRAY_RO(array):  # contiguous, aligned and in the machine's byte order
            if kind == cnp.NPY_FLOAT32:
                return widen(<float*>data, row, self.size)
            if kind == cnp.NPY_FLOAT64:
                return widen(<double*>data, row, self.size)
            if kind == cnp.NPY_INT64:
                return widen(<int64_t*>data, row, self.size)
            if kind == cnp.NPY_INT32:
                return widen(<int32_t*>data, row, self.size)
            if kind == cnp.NPY_INT8:
                return widen(<int8_t*>data, row, self.size)
            if kind == cnp.NPY_UINT8 or kind == cnp.NPY_BOOL:
                return widen(<uint8_t*>data, row, self.size)
        if not cnp.PyArray_CanCastSafely(kind, cnp.NPY_DOUBLE):
            return False
        array = cnp.PyArray_FROM_OTF(array, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_CARRAY_RO)
        return widen(<double*>cnp.PyArray_DATA(array), row, self.size)


cdef class StepReader:
    """Reads the result of a Gymnasium `step` in its usual form."""

    cdef Reader obs, mask

    def __cinit__(self, Reader obs not None, Reader mask not None):
        self.obs, self.mask = obs, mask

    def __reduce__(self):
        return StepReader, (self.obs, self.mask)

    def read(self, result, cnp.ndarray obs not None, cnp.ndarray outcome not None, /):
        """Fill `obs`, and `outcome` with reward, terminated, truncated, whether there is a mask, and the mask.

        Return False if any part is unusual.
        """
        cdef double* out = data_of(outcome, 4 + self.mask.size)
        if type(result) is not tuple or len(<tuple>result) != 5:
            return False
        seen, reward, terminated, truncated, info = <tuple>result
        if type(info) is not dict or not isinstance(reward, (float, int, cnp.floating, cnp.integer)):
            return False
        mask = (<dict>info).get("action_mask")
        out[0], out[1], out[2], out[3] = reward, <bint>terminated, <bint>truncated, mask is not None
        return self.obs.fill(seen, data_of(obs, self.obs.size)) and (mask is None or self.mask.fill(mask, out + 4))
