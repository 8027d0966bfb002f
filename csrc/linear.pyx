"""Kernels for (I - gamma P) x = b, where P holds the rows of a policy."""

import numpy as np

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

from fastrl._core.model cimport Arrays, Model, successor
from machine cimport prefetch
from simd cimport choose_simd, subtract

cnp.import_array()
choose_simd()


cdef struct Row:
    int32_t first, last  # its columns, fill-in included
    int64_t origin  # column j is at entries[origin + j]
    double leak  # the sum of its part of U: the discount and the chance of ending, once earlier states are eliminated


cdef inline int64_t column(const Arrays* m, int64_t pair, int64_t entry, const int32_t* position) noexcept nogil:
    return position[successor(m, pair, entry)] if position else successor(m, pair, entry)


cdef inline void prefetch_rows(const Arrays* m, const int64_t* pairs, int64_t i) noexcept nogil:
    """Of the states that follow the i-th, whose rows may lie anywhere."""
    if i + 16 < m.n_states and pairs[i + 8] >= 0:
        prefetch(m.row_start + pairs[i + 16])
        prefetch(m.prob + m.row_start[pairs[i + 8]])
        prefetch(m.column + (pairs[i + 8] if m.runs else m.row_start[pairs[i + 8]]))


def solve_paths(Model model, const int64_t[::1] pairs, double gamma, const double[::1] b):
    """For rows of at most one entry. Each path runs into an ending, a solved state or itself, and is solved backwards."""
    cdef const Arrays* m = &model.c
    cdef int64_t n = m.n_states, root, s, t, depth, k
    cdef double[::1] x = np.zeros(n + 1), weight = np.zeros(n)  # state n stands for an ending
    cdef int32_t[::1] onward = np.empty(n, np.int32), path = np.empty(n, np.int32)
    cdef int32_t[::1] seen_from = np.full(n + 1, -1, np.int32)
    cdef double total, discount
    with nogil:
        seen_from[n] = n
        for s in range(n):
            prefetch_rows(m, &pairs[0], s)
            onward[s] = n
            if pairs[s] >= 0:
                for k in range(m.row_start[pairs[s]], m.row_start[pairs[s] + 1]):
                    onward[s], weight[s] = successor(m, pairs[s], k), gamma * m.prob[k]
        for root in range(n):
            s, depth = root, 0
            while seen_from[s] < 0:
                seen_from[s], path[depth] = root, s
                s, depth = onward[s], depth + 1
            if seen_from[s] == root:  # a new cycle
                t, total, discount = onward[s], b[s], weight[s]
                while t != s:
                    t, total, discount = onward[t], total + discount * b[t], discount * weight[t]
                x[s] = total / (1 - discount)
            for k in reversed(range(depth)):
                t = path[k]
                x[t] = b[t] + weight[t] * x[onward[t]]
    return x.base[:n]


cdef inline void scatter(double* y, double mass, const double* p, const int32_t* to, int64_t n) noexcept nogil:
    cdef int64_t k
    while n >= 4:
        for k in range(4):
            y[to[k]] += mass * p[k]
        p, to, n = p + 4, to + 4, n - 4
    for k in range(n):
        y[to[k]] += mass * p[k]


def arrivals(Model model, const int64_t[::1] pairs, double gamma, const double[::1] x):
    """gamma P' x: where the mass x is, one step later."""
    cdef const Arrays* m = &model.c
    result = np.zeros(m.n_states)
    cdef double* y = <double*>cnp.PyArray_DATA(result)
    cdef int64_t s, pair, k, n
    cdef double mass
    with nogil:
        for s in range(m.n_states):
            prefetch_rows(m, &pairs[0], s)
            pair, mass = pairs[s], gamma * x[s]
            if pair < 0 or mass == 0:
                continue
            k, n = m.row_start[pair], m.row_start[pair + 1] - m.row_start[pair]
            if m.runs:
                subtract(y + m.column[pair], -mass, m.prob + k, n)
            else:
                scatter(y, mass, m.prob + k, m.column + k, n)
    return result


cdef class Band:
    """The LU factors, for a matrix whose rows stay near the diagonal. Diagonal dominance makes pivoting needless.

    As Grassmann, Taksar and Heyman do, it finds each pivot as the chance of leaving a state, and not as 1 less that of
    staying. So nothing cancels, however long the episodes are.
    """

    cdef int64_t n
    cdef Row* rows
    cdef double* entries  # L below the diagonal, U above it, and the reciprocal of U's diagonal on it
    cdef object memory, order, position
    cdef readonly double cost  # in multiplications

    def __dealloc__(self):
        PyMem_Free(self.rows)

    @staticmethod
    def factor(Model model, const int64_t[::1] pairs, double gamma, double max_cost, order=None):
        """The factors, with the states in `order` if given; None if they would cost too much time or memory."""
        cdef const Arrays* m = &model.c
        cdef Band band = Band.__new__(Band)
        cdef int64_t n = m.n_states, size = 0, last = 0, first, i, j, k, pair
        cdef int64_t max_size = max(20_000_000, 8 * n)
        band.n, band.rows = n, <Row*>PyMem_Calloc(n, sizeof(Row))
        if not band.rows:
            raise MemoryError
        cdef const int32_t* position = NULL
        if order is not None:
            band.order, band.position, pairs = order, np.empty(n, np.int32), np.asarray(pairs)[order]
            band.position[order] = np.arange(n)
            position = <int32_t*>cnp.PyArray_DATA(band.position)
        for i in range(n):
            prefetch_rows(m, &pairs[0], i)
            first, last, pair = i, max(last, i), pairs[i]
            if pair >= 0:
                for k in range(m.row_start[pair], m.row_start[pair + 1]):
                    j = column(m, pair, k, position)
                    first, last = min(first, j), max(last, j)
            band.rows[i] = Row(first, last, size - first, 1)
            size += last - first + 1
            band.cost += (i - first + 8.0) * (last - i + 8.0) - 64
            if band.cost > max_cost or size > max_size:
                return None
        band.memory = np.zeros(size)
        band.entries = <double*>cnp.PyArray_DATA(band.memory)
        with nogil:
            band.eliminate(m, &pairs[0], gamma, position)
        return band

    cdef void eliminate(self, const Arrays* m, const int64_t* pairs, double gamma, const int32_t* position) noexcept nogil:
        cdef int64_t i, j, k
        cdef double* row
        cdef const double* above
        cdef double leak, total
        for i in range(self.n):
            row, leak, total = self.entries + self.rows[i].origin, 1, 0
            prefetch_rows(m, pairs, i)
            if pairs[i] >= 0:
                for k in range(m.row_start[pairs[i]], m.row_start[pairs[i] + 1]):
                    row[column(m, pairs[i], k, position)] -= gamma * m.prob[k]
                    total += m.prob[k]
                leak = 1 - gamma * (min(total, 1) if m.ends[pairs[i]] else 1)
            for j in range(self.rows[i].first, i):
                above = self.entries + self.rows[j].origin
                row[j] = row[j] * above[j] if fabs(row[j]) > 1e-150 else 0  # denormal numbers are slow
                if row[j] != 0:
                    subtract(row + j + 1, row[j], above + j + 1, self.rows[j].last - j)
                    leak -= row[j] * self.rows[j].leak
            self.rows[i].leak = leak = leak if leak > 1e-300 else 0
            for j in range(i + 1, self.rows[i].last + 1):
                leak -= row[j]
            row[i] = 1 / leak
            while self.rows[i].last > i and row[self.rows[i].last] == 0:
                self.rows[i].last -= 1

    def solve(self, b, bint transposed=False):
        result = np.array(b if self.order is None else b[self.order], np.float64)
        cdef double* x = <double*>cnp.PyArray_DATA(result)
        cdef const double* row
        cdef double total
        cdef int64_t i, j
        if transposed:
            for i in range(self.n):
                row = self.entries + self.rows[i].origin
                x[i] *= row[i]
                subtract(x + i + 1, x[i], row + i + 1, self.rows[i].last - i)
            for i in reversed(range(self.n)):
                j = self.rows[i].first
                subtract(x + j, x[i], self.entries + self.rows[i].origin + j, i - j)
            return result if self.order is None else result[self.position]
        for i in range(self.n):
            row, total = self.entries + self.rows[i].origin, 0
            for j in range(self.rows[i].first, i):
                total += row[j] * x[j]
            x[i] -= total
        for i in reversed(range(self.n)):
            row, total = self.entries + self.rows[i].origin, 0
            for j in range(self.rows[i].last, i, -1):
                total += row[j] * x[j]
            x[i] = (x[i] - total) * row[i]
        return result if self.order is None else result[self.position]


cdef class Split:
    """A sparse matrix as D (I - L - U), for symmetric Gauss-Seidel. It takes the CSR arrays of gamma P, in any order."""

    cdef int64_t[::1] lower_start, upper_start
    cdef int32_t[::1] lower_column, upper_column
    cdef double[::1] lower, upper
    cdef readonly object diagonal

    def __init__(self, const double[::1] prob, const int32_t[::1] column, const int64_t[::1] row_start):
        cdef int64_t n = row_start.shape[0] - 1, i, k, below = 0, above = 0
        self.diagonal = np.ones(n)
        cdef double[::1] diagonal = self.diagonal
        self.lower_start, self.upper_start = np.zeros(n + 1, np.int64), np.zeros(n + 1, np.int64)
        for i in range(n):
            for k in range(row_start[i], row_start[i + 1]):
                below += column[k] < i
                above += column[k] > i
                diagonal[i] -= prob[k] * (column[k] == i)
            self.lower_start[i + 1], self.upper_start[i + 1] = below, above
        self.lower, self.lower_column = np.empty(below), np.empty(below, np.int32)
        self.upper, self.upper_column = np.empty(above), np.empty(above, np.int32)
        below = above = 0
        for i in range(n):
            for k in range(row_start[i], row_start[i + 1]):
                if column[k] < i:
                    self.lower[below], self.lower_column[below] = prob[k] / diagonal[i], column[k]
                    below += 1
                elif column[k] > i:
                    self.upper[above], self.upper_column[above] = prob[k] / diagonal[i], column[k]
                    above += 1

    def forward(self, const double[::1] b):
        """(I - L)^-1 b"""
        cdef double[::1] x = np.empty(b.shape[0])
        cdef int64_t i, k
        cdef double total
        with nogil:
            for i in range(b.shape[0]):
                total = b[i]
                for k in range(self.lower_start[i], self.lower_start[i + 1]):
                    total += self.lower[k] * x[self.lower_column[k]]
                x[i] = total
        return x.base

    def backward(self, const double[::1] b):
        """(I - U)^-1 b"""
        cdef double[::1] x = np.empty(b.shape[0])
        cdef int64_t i, k
        cdef double total
        with nogil:
            for i in reversed(range(b.shape[0])):
                total = b[i]
                for k in range(self.upper_start[i], self.upper_start[i + 1]):
                    total += self.upper[k] * x[self.upper_column[k]]
                x[i] = total
        return x.base
