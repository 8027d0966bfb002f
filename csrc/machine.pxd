from libc.stdint cimport uint64_t

cdef extern from "machine.h" nogil:
    ctypedef void dispatched
    void prefetch(const void* address)
    uint64_t high_product(uint64_t a, uint64_t b)
    void acquire(int* lock)
    void release(int* lock)
    int sched_yield()
