"""What the Numba loops need from C: a clock, a way back into Python, and the writing of struct fields."""

from cpython.time cimport monotonic
from libc.stdint cimport int64_t, intptr_t

cimport numpy as cnp

cnp.import_array()


cdef int call_python(void* function) except -1 with gil:
    # An exception stays set on the thread while the compiled callers unwind, so it arrives with its traceback.
    (<object>function)()
    return 0


SYMBOLS = {"fastrl.clock": <intptr_t>&monotonic, "fastrl.call_python": <intptr_t>&call_python}


def address_of(cnp.ndarray array not None):
    return <intptr_t>cnp.PyArray_DATA(array)


def bind(dict owner not None, str name, Py_ssize_t position, value, intptr_t address, tuple shape=()):
    """Point a struct's field at `value` and keep `value` alive, in one step that Ctrl-C cannot split."""
    cdef int64_t* field = <int64_t*>cnp.PyArray_DATA(owner["_words"]) + position
    cdef Py_ssize_t axis
    field[0] = address
    for axis in range(len(shape)):
        field[1 + axis] = shape[axis]
    owner[name] = value
