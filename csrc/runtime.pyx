"""What the Numba loops need from C: a clock, a way back into Python, and the address of an array."""

from cpython.time cimport monotonic
from libc.stdint cimport intptr_t

cimport numpy as cnp

cnp.import_array()


cdef int call_python(void* function) except -1 with gil:
    # An exception stays set on the thread while the compiled callers unwind, so it arrives with its traceback.
    (<object>function)()
    return 0


SYMBOLS = {"fastrl.clock": <intptr_t>&monotonic, "fastrl.call_python": <intptr_t>&call_python}


def address_of(cnp.ndarray array not None):
    return <intptr_t>cnp.PyArray_DATA(array)
