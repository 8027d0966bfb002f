"""The memory of a `Struct`, and the descriptors that write its fields. Each write is one step that Ctrl-C cannot split."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.number cimport PyNumber_Index
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t, intptr_t

cimport cython
cimport numpy as cnp

cnp.import_array()

cdef extern from "Python.h":
    dict PyObject_GenericGetDict(object, void*)

cdef enum:
    MARGIN = 8  # words on each side, so that the structs of two threads never share a cache line


@cython.auto_pickle(False)
cdef class Block:
    """`_n_words` zeroed words, which the class's `_slots` write."""

    cdef int64_t* memory
    cdef int64_t* words

    def __cinit__(self):
        self.memory = <int64_t*>PyMem_Calloc(type(self)._n_words + 2 * MARGIN, sizeof(int64_t))
        if not self.memory:
            raise MemoryError
        self.words = self.memory + MARGIN

    def __dealloc__(self):
        PyMem_Free(self.memory)

    def __init__(self, **fields):
        bind_all(self, fields)

    def rebind(self, **fields):
        """Give fields new values, and array fields new arrays. No compiled code may be running on the struct."""
        bind_all(self, fields)

    @property
    def _address(self):
        return <intptr_t>self.words


cdef bind_all(Block block, dict fields):
    cdef dict slots = type(block)._slots
    for name, value in fields.items():
        if name not in slots:
            raise TypeError(f"{type(block).__name__} has no field {name!r}")
        (<Slot?>slots[name]).bind(block, value)


cdef class Slot:
    """A field that holds an object by the number `locate(object)`. With no __get__, reads come from the owner's dict."""

    cdef str name
    cdef Py_ssize_t position
    cdef object locate

    def __init__(self, str name, Py_ssize_t position, locate=None):
        self.name, self.position, self.locate = name, position, locate

    def __set__(self, Block owner not None, value):
        self.assign(owner, value)

    cdef assign(self, Block owner, value):
        self.bind(owner, value)

    cdef bind(self, Block owner, value):
        self.hold(owner, value, self.locate(value))

    cdef hold(self, Block owner, value, intptr_t address):
        owner.words[self.position] = address
        PyObject_GenericGetDict(owner, NULL)[self.name] = value


cdef class IntSlot(Slot):
    def __get__(self, Block owner, cls):
        return self if owner is None else owner.words[self.position]

    cdef bind(self, Block owner, value):
        owner.words[self.position] = PyNumber_Index(value)


cdef class FlagSlot(Slot):
    def __get__(self, Block owner, cls):
        return self if owner is None else owner.words[self.position] != 0

    cdef bind(self, Block owner, value):
        owner.words[self.position] = bool(value)


cdef class FloatSlot(Slot):
    def __get__(self, Block owner, cls):
        return self if owner is None else (<double*>owner.words)[self.position]

    cdef bind(self, Block owner, value):
        (<double*>owner.words)[self.position] = value


cdef class StructSlot(Slot):
    cdef type expected

    def __init__(self, str name, Py_ssize_t position, type expected):
        self.name, self.position, self.expected = name, position, expected

    cdef intptr_t address(self, value) except -1:
        if not isinstance(value, self.expected):
            raise TypeError(f"{self.name} must be a {self.expected.__name__}, not {type(value).__name__}")
        return <intptr_t>(<Block?>value).words

    cdef bind(self, Block owner, value):
        self.hold(owner, value, self.address(value))


cdef class GeneratorSlot(Slot):
    """The address of a NumPy generator's `bitgen_t`."""

    cdef bind(self, Block owner, value):
        self.hold(owner, value, <intptr_t>PyCapsule_GetPointer(value.bit_generator.capsule, "BitGenerator"))


class Structs(tuple):
    """A tuple that keeps the array of its items' addresses alive."""

    def __reduce__(self):
        return tuple, (tuple(self),)


cdef class StructsSlot(StructSlot):
    """The address of an array of addresses, then its length."""

    cdef bind(self, Block owner, value):
        items = Structs(value)
        items.addresses = cnp.PyArray_FROM_OT([self.address(item) for item in items], cnp.NPY_INTP)
        owner.words[self.position + 1] = len(items)
        self.hold(owner, items, <intptr_t>cnp.PyArray_DATA(items.addresses))


cdef class ArraySlot(Slot):
    """The address of the data, then the shape."""

    cdef object dtype
    cdef int ndim

    def __init__(self, str name, Py_ssize_t position, dtype, int ndim):
        self.name, self.position, self.dtype, self.ndim = name, position, dtype, ndim

    cdef assign(self, Block owner, value):
        array, shape = PyObject_GenericGetDict(owner, NULL)[self.name], cnp.PyArray_FROM_O(value).shape
        if shape != array.shape:
            raise ValueError(f"{self.name} has shape {array.shape}, and cannot be set to shape {shape}")
        array[...] = value

    cdef bind(self, Block owner, value):
        if not (
            cnp.PyArray_Check(value)
            and (value.dtype is self.dtype or value.dtype == self.dtype)
            and cnp.PyArray_NDIM(value) == self.ndim
            and cnp.PyArray_IS_C_CONTIGUOUS(value)
        ):
            raise TypeError(f"{self.name} must be a contiguous {self.ndim}-dimensional array of {self.dtype}")
        for axis in range(self.ndim):
            owner.words[self.position + 1 + axis] = cnp.PyArray_DIM(value, axis)
        self.hold(owner, value, <intptr_t>cnp.PyArray_DATA(value))
