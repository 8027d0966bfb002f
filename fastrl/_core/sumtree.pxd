from libc.stdint cimport int64_t

cdef enum:
    FAN_BITS = 3
    FAN_OUT = 1 << FAN_BITS  # the children of a node fill one cache line
    BATCH = 256  # the most leaves that one call takes

cdef struct SumTree:
    int depth  # level 0 holds the leaves and level `depth` the root
    int64_t width[24]  # how many nodes each level has
    double* sums[24]
    double* least[24]  # the smallest positive leaf under each node, or 0 if there is none
    int64_t n_changed
    int64_t changed[BATCH]  # leaves that the nodes above do not reflect yet

cdef object allocate(SumTree* tree, int64_t leaves)
cdef void rebuild(SumTree* tree) noexcept nogil
cdef void settle(SumTree* tree) noexcept nogil
cdef void find(const SumTree* tree, double* targets, int64_t* leaves, int64_t count) noexcept nogil


cdef inline void assign(SumTree* tree, int64_t leaf, double mass) noexcept nogil:
    """Set the mass of a leaf. Call `settle` before the tree is next read."""
    tree.sums[0][leaf], tree.changed[tree.n_changed] = mass, leaf
    tree.n_changed += 1
    if tree.n_changed == BATCH:
        settle(tree)
