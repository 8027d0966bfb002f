"""A tree of sums, for drawing leaves in proportion to their masses.

A node is always recomputed from its children, never adjusted by a difference, so rounding errors cannot build up.
Batches move through the tree a level at a time, which lets their cache misses overlap.
"""

from libc.stdint cimport UINT64_MAX, uint64_t
from libc.string cimport memcpy

from machine cimport dispatched, prefetch

import numpy as np


cdef inline int64_t parents(int64_t nodes) noexcept nogil:
    return (nodes + FAN_OUT - 1) // FAN_OUT


cdef object allocate(SumTree* tree, int64_t leaves):
    """Set up an empty tree, and return the object that owns its memory."""
    widths = [leaves]
    while widths[len(widths) - 1] > 1 or len(widths) == 1:
        widths.append(parents(widths[len(widths) - 1]))
    sizes = [parents(width) * FAN_OUT for width in widths]
    memory = np.zeros(sum(sizes) + sum(sizes[1:]) + FAN_OUT)
    memory = memory[-memory.ctypes.data % 64 // 8:]
    cdef double* nodes = <double*><size_t>memory.ctypes.data
    tree.depth = len(widths) - 1
    for level in range(len(widths)):
        tree.width[level] = widths[level]
        tree.sums[level] = nodes + <int64_t>sum(sizes[:level])
        tree.least[level] = nodes + <int64_t>(sum(sizes) + sum(sizes[1:level]) if level else 0)
    return memory


cdef inline double total(const double* x) noexcept nogil:
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))


cdef inline double least_of(const double* x) noexcept nogil:
    """The least positive number, or 0. Less 1, the bits of such numbers sort as integers, with those of 0 last."""
    cdef uint64_t[FAN_OUT] bits
    cdef uint64_t least = UINT64_MAX
    cdef double result
    cdef int k
    memcpy(bits, x, sizeof(bits))
    for k in range(FAN_OUT):
        least = min(least, bits[k] - 1)
    least += 1
    memcpy(&result, &least, sizeof(result))
    return result


cdef inline void recompute(SumTree* tree, int level, int64_t node) noexcept nogil:
    tree.sums[level][node] = total(tree.sums[level - 1] + node * FAN_OUT)
    tree.least[level][node] = least_of(tree.least[level - 1] + node * FAN_OUT)


cdef void rebuild(SumTree* tree) noexcept nogil:
    """Recompute every node from the leaves."""
    cdef int64_t node
    cdef int level
    for level in range(1, tree.depth + 1):
        for node in range(tree.width[level]):
            recompute(tree, level, node)


cdef void settle(SumTree* tree) noexcept nogil:
    """Bring the nodes above the changed leaves up to date."""
    climb(tree)
    tree.n_changed = 0


cdef dispatched climb(SumTree* tree) noexcept nogil:
    cdef int64_t* nodes = tree.changed
    cdef int64_t i, kept, node, previous, count = tree.n_changed
    cdef int level
    for level in range(1, tree.depth + 1):
        if tree.width[level] <= count:  # near the root, there are fewer nodes than changes
            for node in range(tree.width[level]):
                recompute(tree, level, node)
            continue
        kept, previous = 0, -1
        for i in range(count):  # neighbours share a parent
            nodes[kept] = node = nodes[i] >> FAN_BITS
            kept += node != previous
            previous = node
        count = kept
        for i in range(count):
            recompute(tree, level, nodes[i])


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
