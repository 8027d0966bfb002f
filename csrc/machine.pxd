from libc.stdint cimport uint64_t

cdef extern from "machine.h" nogil:
    ctypedef void dispatched
    enum:
        LANES "FASTRL_LANES"
    ctypedef double lanes "fastrl_vector"
    lanes load "load_lanes"(const double* address)
    void store "store_lanes"(double* address, lanes value)
    lanes middle "middle_lanes"(lanes a, lanes b)  # the second half of a, then the first half of b
    ctypedef double* unaliased "double* __restrict"  # a parameter that overlaps no other
    bint has_avx512()  # whether dispatched functions use it
    void prefetch(const void* address)
    uint64_t high_product(uint64_t a, uint64_t b)
    void acquire(int* lock)
    void release(int* lock)
    int sched_yield()
