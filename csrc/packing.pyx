"""The one pass that checks the rows of a finite MDP and packs them for a Model."""

import numpy as np

from fastrl import _checks

from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from machine cimport dispatched

ctypedef fused index_t:
    int32_t
    int64_t

cdef double SUM_TOLERANCE = _checks.SUM_TOLERANCE
cdef int64_t BLOCK = 1024  # entries


class BadRow(Exception):
    """Its arguments are the pair, and what is wrong with it."""


cdef inline double row_sum(const double* x, int64_t n) noexcept nogil:
    """Summed in eight lanes, like the sweep's products, so that one allowance for rounding covers both.

    A sum that is all but 1 counts as 1, since to scale the row would only add rounding of its own.
    """
    cdef double[8] lane
    cdef double total = 0
    cdef int64_t k, j, whole = n - n % 8
    if whole:
        for j in range(8):
            lane[j] = x[j]
        for k in range(1, whole // 8):
            for j in range(8):
                lane[j] += x[8 * k + j]
        total = ((lane[0] + lane[4]) + (lane[2] + lane[6])) + ((lane[1] + lane[5]) + (lane[3] + lane[7]))
    for k in range(whole, n):
        total += x[k]
    return 1 if fabs(total - 1) <= 2 * DBL_EPSILON else total


cdef struct Packed:  # a Model's arrays, as they are filled
    int64_t* row_start
    int32_t* column
    double* prob


cdef dispatched copy_whole(
    Packed out,
    const index_t* indptr,
    const index_t* indices,
    const double* data,
    int64_t n_rows,
    int64_t n_states,
    const uint8_t* terminal,
    bint* plain,
) noexcept nogil:
    """Copy consecutive rows, in loops over all their entries. It counts only if they are `plain`: sound and kept whole."""
    cdef int64_t begin = indptr[0], n = indptr[n_rows] - begin, at = out.row_start[0], odd = 0, i, k
    cdef double total
    plain[0] = False
    for k in range(n):
        out.prob[at + k] = data[begin + k]
        odd |= data[begin + k] <= 0 if indices else data[begin + k] < 0
    for k in range(n if indices else 0):
        out.column[at + k] = indices[begin + k]
        odd |= <uint64_t>indices[begin + k] >= <uint64_t>n_states
    for k in range(n if terminal and not odd else 0):
        odd |= terminal[indices[begin + k]]
    if odd:
        return
    for i in range(n_rows):
        total = row_sum(data + indptr[i], indptr[i + 1] - indptr[i])
        out.row_start[i + 1] = at + indptr[i + 1] - begin
        if total != 1:
            if not fabs(total - 1) <= SUM_TOLERANCE:
                return
            for k in range(out.row_start[i], out.row_start[i + 1]):
                out.prob[k] /= total
    plain[0] = True


cdef inline bint are_runs(const int64_t* row_start, const int32_t* column, int64_t n_rows) noexcept nogil:
    """Whether each row covers consecutive states."""
    cdef int64_t i, k
    cdef int32_t gaps = 0
    for i in range(n_rows):
        for k in range(row_start[i] + 1, row_start[i + 1]):
            gaps |= column[k] - column[k - 1] - 1
    return not gaps


def pack(
    const int64_t[::1] rows,
    const index_t[::1] indptr,
    const index_t[::1] indices,
    const double[::1] data,
    const double[::1] rewards,
    const uint8_t[::1] terminated,
    const uint8_t[::1] terminal,
    bint keep_dense,
):
    """Check the given rows of a CSR matrix, scale each to sum to 1, and copy out the outcomes that carry on.

    `indices` is None for a dense matrix. `rewards` and `terminated` are None, or lie beside `data`. Returns the model's
    (ends, row_start, column, prob, runs), and then each entry's reward and each row's mean reward, or None twice.
    """
    cdef int64_t n_states = terminal.shape[0], n_pairs = rows.shape[0], n = 0, first, last = 0, pair, k, begin, length, to
    cdef bint dense = indices is None, paid = rewards is not None, flagged = terminated is not None
    cdef bint any_terminal = np.any(terminal), runs = not keep_dense, plain, carries_on
    cdef bint may_be_plain = not (paid or flagged) and (not dense or keep_dense and not any_terminal)
    cdef double total, p
    cdef long double mean, weight
    cdef const double* row
    for pair in range(n_pairs):
        n += indptr[rows[pair] + 1] - indptr[rows[pair]]
    ends_array, start_array = np.zeros(n_pairs, np.bool_), np.zeros(n_pairs + 1, np.int64)
    prob_array, column_array = np.empty(n + 1), np.zeros(n_pairs if keep_dense else n + 1, np.int32)
    reward_array, mean_array = (np.empty(n), np.empty(n_pairs)) if paid else (None, None)
    cdef uint8_t[::1] ends = ends_array.view(np.uint8)
    cdef int64_t[::1] row_start = start_array
    cdef int32_t[::1] column = column_array
    cdef double[::1] prob = prob_array, reward = reward_array, mean_reward = mean_array

    while last < n_pairs:  # a block of rows that lie end to end, and fit in the cache
        PyErr_CheckSignals()
        first, last, begin = last, last + 1, indptr[rows[last]]
        while last < n_pairs and rows[last] == rows[last - 1] + 1 and indptr[rows[last]] - begin < BLOCK:
            last += 1
        plain = may_be_plain and indptr[rows[last - 1] + 1] > begin
        if plain:
            copy_whole(
                Packed(&row_start[first], &column[0], &prob[0]),
                &indptr[rows[first]],
                <const index_t*>NULL if dense else &indices[0],
                &data[0],
                last - first,
                n_states,
                &terminal[0] if any_terminal else NULL,
                &plain,
            )
        for pair in range(last if plain else first, last):
            begin, n, mean, weight = indptr[rows[pair]], row_start[pair], 0, 0
            length = indptr[rows[pair] + 1] - begin
            row = &data[begin] if length else NULL
            total = row_sum(row, length)
            for k in range(length):
                if row[k] == 0 and dense and not keep_dense:
                    continue
                to = k if dense else indices[begin + k]
                if not 0 <= row[k] < INFINITY:
                    raise BadRow(pair, f"has a probability of {row[k]}")
                if not 0 <= to < n_states:
                    raise BadRow(pair, f"leads to state {to}, but the states are 0 to {n_states - 1}")
                p = row[k] if total == 1 else row[k] / total
                carries_on = p > 0 and not (terminal[to] or flagged and terminated[begin + k])
                if p > 0 and not carries_on:
                    ends[pair] = True
                if paid and p > 0:
                    mean += <long double>row[k] * rewards[begin + k]
                    weight += row[k]
                    reward[n] = rewards[begin + k]
                prob[n] = p if carries_on else 0
                if not keep_dense:
                    column[n] = to
                n += keep_dense or carries_on
            if not fabs(total - 1) <= SUM_TOLERANCE:
                raise BadRow(pair, f"has probabilities that sum to {total:.7g}, not 1")
            if paid:
                mean_reward[pair] = mean / weight
            row_start[pair + 1] = n
        runs = runs and are_runs(&row_start[first], &column[0], last - first)

    n = row_start[n_pairs]
    prob = column = reward = None  # release the views, so that the arrays can shrink in place
    prob_array.resize(n, refcheck=False)
    if paid:
        reward_array.resize(n, refcheck=False)
    if not keep_dense:
        runs &= n >= 8 * n_pairs > 0  # shorter rows gain nothing from vector instructions
        column_array.resize(n, refcheck=False)
        if runs:
            column_array = np.where(np.diff(start_array), column_array.take(start_array[:n_pairs], mode="clip"), 0)
    return (ends_array, start_array, column_array, prob_array, runs or keep_dense), reward_array, mean_array
