from libc.stdint cimport int64_t

cdef enum:
    FAN_BITS = 3
    FAN_OUT = 1 << FAN_BITS  # the children of a node fill one cache line
    BATCH = 256  # the most leaves that one call takes

cdef struct SumTree:
    int depth  # level 0 holds the leaves and level `depth` the root
    double* sums[24]
    double* least[24]  # the smallest positive leaf under each node above the leaves; infinity if there is none

cdef object allocate(SumTree* tree, int64_t leaves)
cdef void rebuild(SumTree* tree, int64_t leaves) noexcept nogil
cdef void assign(SumTree* tree, const int64_t* leaves, const double* masses, int64_t count) noexcept nogil
cdef void find(const SumTree* tree, double* targets, int64_t* leaves, int64_t count) noexcept nogil
