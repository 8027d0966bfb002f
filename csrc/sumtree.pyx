"""A tree of sums, for drawing leaves in proportion to their masses.

A node is always recomputed from its children, never adjusted by a difference, so rounding errors cannot build up.
Batches move through the tree a level at a time, which lets their cache misses overlap.
"""

from libc.math cimport INFINITY

from machine cimport prefetch

import numpy as np


cdef inline int64_t parents(int64_t nodes) noexcept nogil:
    return (nodes + FAN_OUT - 1) // FAN_OUT


cdef object allocate(SumTree* tree, int64_t leaves):
    """Set up an empty tree, and return the object that owns its memory."""
    widths = [parents(leaves) * FAN_OUT]
    while leaves > 1 or len(widths) == 1:
        leaves = parents(leaves)
        widths.append(parents(leaves) * FAN_OUT)
    memory = np.zeros(sum(widths) + sum(widths[1:]) + FAN_OUT)
    memory = memory[-memory.ctypes.data % 64 // 8:]
    memory[sum(widths):] = np.inf
    cdef double* nodes = <double*><size_t>memory.ctypes.data
    tree.depth = len(widths) - 1
    for level in range(len(widths)):
        tree.sums[level] = nodes + <int64_t>sum(widths[:level])
        tree.least[level] = nodes + <int64_t>(sum(widths) + sum(widths[1:level]))
    return memory


cdef inline double total(const double* x) noexcept nogil:
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))


cdef inline double least_under(const SumTree* tree, int level, int64_t node) noexcept nogil:
    cdef const double* children = (tree.sums[0] if level == 1 else tree.least[level - 1]) + node * FAN_OUT
    cdef double least = INFINITY
    cdef int k
    for k in range(FAN_OUT):
        least = min(least, children[k] if children[k] > 0 else INFINITY)
    return least


cdef void rebuild(SumTree* tree, int64_t leaves) noexcept nogil:
    """Recompute every node from the leaves."""
    cdef int64_t node, nodes = leaves
    cdef int level
    for level in range(1, tree.depth + 1):
        nodes = parents(nodes)
        for node in range(nodes):
            tree.sums[level][node] = total(tree.sums[level - 1] + node * FAN_OUT)
            tree.least[level][node] = least_under(tree, level, node)


cdef void assign(SumTree* tree, const int64_t* leaves, const double* masses, int64_t count) noexcept nogil:
    """Set the masses of some leaves. Of repeated leaves, the last counts."""
    cdef int64_t i, node
    cdef int level
    cdef double least
    for i in range(count):
        tree.sums[0][leaves[i]] = masses[i]
    for level in range(1, tree.depth + 1):
        for i in range(count):
            node = leaves[i] >> FAN_BITS * level
            tree.sums[level][node] = total(tree.sums[level - 1] + node * FAN_OUT)
    for i in range(count):
        for level in range(1, tree.depth + 1):
            node = leaves[i] >> FAN_BITS * level
            least = least_under(tree, level, node)
            if least == tree.least[level][node]:
                break
            tree.least[level][node] = least


cdef void find(const SumTree* tree, double* targets, int64_t* leaves, int64_t count) noexcept nogil:
    """Find the leaf at which the running sum of masses passes each target. It never has mass 0."""
    cdef double[FAN_OUT] before
    cdef const double* children
    cdef int64_t i, child
    cdef int level, k
    before[0] = 0
    for i in range(count):
        leaves[i] = 0
    for level in range(tree.depth - 1, -1, -1):
        for i in range(count):
            children = tree.sums[level] + leaves[i] * FAN_OUT
            child = 0
            for k in range(1, FAN_OUT):
                before[k] = before[k - 1] + children[k - 1]
                child += before[k] <= targets[i]
            while children[child] == 0:  # rounding took the target past the last child that has mass
                child -= 1
            targets[i] -= before[child]
            leaves[i] = leaves[i] * FAN_OUT + child
            if level:
                prefetch(tree.sums[level - 1] + leaves[i] * FAN_OUT)
