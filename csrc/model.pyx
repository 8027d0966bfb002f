"""How a finite MDP is stored for planning, and the one pass that checks and packs it."""

import numpy as np

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

from fastrl._core cimport handles

cnp.import_array()

ctypedef fused index_t:
    int32_t
    int64_t

cdef double SUM_TOLERANCE = 1e-5  # wide enough for float32, and for thirds typed to six places


cdef cnp.ndarray frozen(array, dtype):
    array = np.ascontiguousarray(array, dtype)
    array.flags.writeable = False
    return array


cdef inline uint64_t row_hash(const Arrays* m, int64_t pair) noexcept:
    """Of a few entries, spread over the row."""
    cdef int64_t k = m.row_start[pair], end = m.row_start[pair + 1], step = (end - k) // 32 + 1
    cdef uint64_t total = end - k, bits
    while k < end:
        memcpy(&bits, m.prob + k, 8)
        total = (total << 7 | total >> 57) + (bits ^ bits >> 32) + successor(m, pair, k) * 0xD1B54A32D192ED03ULL
        k += step
    return (total ^ total >> 32) * 0x9E3779B97F4A7C15ULL


cdef inline bint same_row(const Arrays* m, int64_t a, int64_t b) noexcept:
    cdef int64_t i = m.row_start[a], j = m.row_start[b], n = m.row_start[a + 1] - i
    if n != m.row_start[b + 1] - j or memcmp(m.prob + i, m.prob + j, 8 * n):
        return False
    return m.column[a] == m.column[b] if m.runs else not memcmp(m.column + i, m.column + j, 4 * n)


cdef class Model:
    """The allowed state-action pairs of an MDP. It trusts its arrays, and makes them read-only.

    State s has the pairs pair_start[s]:pair_start[s + 1], in order of `action`; a terminal state has none. A pair has
    a mean `reward`, and the entries row_start[pair]:row_start[pair + 1] of `prob`. Outcomes that end the episode have
    no entry, so the row of a pair that `ends` sums to less than 1. `column` holds the next state of each entry. With
    `runs`, each row covers consecutive states (zeros allowed) and `column` holds only the first state of each row.
    """

    def __init__(self, pair_start, action, reward, ends, row_start, column, prob, bint runs=False, bint share=True):
        self.pair_start, self.row_start = frozen(pair_start, np.int64), frozen(row_start, np.int64)
        self.action, self.column = frozen(action, np.int32), frozen(column, np.int32)
        self.reward, self.prob = frozen(reward, np.float64), frozen(prob, np.float64)
        self.ends, self.runs = frozen(ends, np.bool_), runs
        self.n_states, self.n_pairs, self.n_entries = len(pair_start) - 1, len(reward), len(prob)
        self.c = Arrays(
            self.n_states,
            <int64_t*>cnp.PyArray_DATA(self.pair_start),
            <int32_t*>cnp.PyArray_DATA(self.action),
            <double*>cnp.PyArray_DATA(self.reward),
            <uint8_t*>cnp.PyArray_DATA(self.ends),
            <int64_t*>cnp.PyArray_DATA(self.row_start),
            <int32_t*>cnp.PyArray_DATA(self.column),
            <double*>cnp.PyArray_DATA(self.prob),
            runs,
        )
        cdef int64_t i, longest = 0
        cdef uint8_t leaks = False  # whether an episode can be over
        for i in range(self.n_pairs):
            longest = max(longest, self.c.row_start[i + 1] - self.c.row_start[i])
            leaks |= self.c.ends[i]
        for i in range(self.n_states):
            leaks |= self.c.pair_start[i] == self.c.pair_start[i + 1]
        self.longest_row, self.leaks = longest, leaks
        self.sweep_cost = (self.n_entries // 2 if runs else self.n_entries) + 2 * self.n_pairs + self.n_states
        self.policy_cost = <int64_t>(self.sweep_cost * (self.n_states / <double>max(self.n_pairs, self.n_states)))
        self.policy_cost += 2 * self.n_states
        # Rows are summed in groups, so a term meets at most this many roundings in a backup, and as many in the sum by
        # which its row was scaled. The rest is for gamma, the reward, ties and the slack in `pack`.
        self.rounding = (2 * min(longest, longest // 4 + 11) + 14) * DBL_EPSILON / 2
        if share and self.n_pairs >= max(8 * self.n_states, 2000):
            self.share_rows()

    cdef share_rows(self):
        """If many pairs have the same row, note it: that of a pair is the same as that of distinct[row_of[pair]].

        They do wherever an action settles something, such as stock or savings, before chance acts on it.
        """
        cdef int64_t most = min(self.n_pairs // 4, 2 * self.n_states, 1 << 29), count = 0, pair, slot, found
        cdef int64_t last_slot = (<int64_t>1 << (2 * most).bit_length()) - 1
        cdef int64_t[::1] distinct = np.empty(most, np.int64)
        cdef int32_t[::1] row_of = np.empty(self.n_pairs, np.int32)
        cdef uint64_t[::1] table = np.zeros(last_slot + 1, np.uint64)  # the high half of a hash, and 1 + an index
        cdef uint64_t key
        for pair in range(self.n_pairs):
            key = row_hash(&self.c, pair) >> 32
            slot = key & last_slot
            while table[slot] and table[slot] >> 32 != key:
                slot = (slot + 1) & last_slot
            found = <int64_t>(table[slot] & 0xFFFFFFFFU) - 1
            if found < 0 or not same_row(&self.c, pair, distinct[found]):
                if count == most:
                    return
                found, count = count, count + 1
                distinct[found], table[slot] = pair, key << 32 | count
            row_of[pair] = found
        self.distinct, self.row_of = distinct.base[:count], row_of.base

    def __reduce__(self):
        return Model, (
            self.pair_start, self.action, self.reward, self.ends, self.row_start, self.column, self.prob, self.runs
        )

    @property
    def handle(self):
        if not self.own_handle:
            self.own_handle = handles.register(&self.c, handles.MODEL)
        return self.own_handle

    def __dealloc__(self):
        handles.forget(self.own_handle)

    def with_rewards(self, reward):
        cdef Model model = Model(
            self.pair_start, self.action, reward, self.ends, self.row_start, self.column, self.prob, self.runs, False
        )
        model.distinct, model.row_of = self.distinct, self.row_of
        return model

    def rows(self, const int64_t[::1] pairs):
        """A fresh (prob, column, row_start) of these pairs, as SciPy's CSR takes them. Pair -1 has an empty row."""
        cdef const Arrays* m = &self.c
        cdef int64_t i, k, pair, n = 0
        for i in range(pairs.shape[0]):
            if pairs[i] >= 0:
                n += m.row_start[pairs[i] + 1] - m.row_start[pairs[i]]
        arrays = np.empty(n), np.empty(n, np.int32), np.zeros(pairs.shape[0] + 1, np.int64)
        cdef double[::1] prob = arrays[0]
        cdef int32_t[::1] column = arrays[1]
        cdef int64_t[::1] row_start = arrays[2]
        n = 0
        for i in range(pairs.shape[0]):
            pair = pairs[i]
            if pair >= 0:
                for k in range(m.row_start[pair], m.row_start[pair + 1]):
                    prob[n], column[n] = m.prob[k], successor(m, pair, k)
                    n += m.prob[k] != 0
            row_start[i + 1] = n
        return arrays[0][:n], arrays[1][:n], arrays[2]

    def actions_of(self, const int64_t[::1] pairs):
        """The action of each pair, and 0 for pair -1."""
        cdef cnp.ndarray actions = np.empty(pairs.shape[0], np.int64)
        cdef int64_t* out = <int64_t*>cnp.PyArray_DATA(actions)
        cdef int64_t s
        for s in range(pairs.shape[0]):
            out[s] = self.c.action[pairs[s]] if pairs[s] >= 0 else 0
        return actions

    def pairs_of(self, const int64_t[::1] actions):
        """The pair of each state's action: -1 in a terminal state, and -2 where the action is not allowed."""
        cdef int64_t[::1] pairs = np.empty(self.n_states, np.int64)
        cdef int64_t s, low, high, middle
        for s in range(self.n_states):
            low, high = self.c.pair_start[s], self.c.pair_start[s + 1]
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if self.c.action[middle] <= actions[s] else (low, middle)
            pairs[s] = -1 if low == high else low if self.c.action[low] == actions[s] else -2
        return pairs.base


class BadRow(Exception):
    """Its arguments are the pair, and what is wrong with it."""


cdef inline double row_sum(const double* x, int64_t n, double* least) noexcept nogil:
    """Summed in eight lanes, like the sweep's products, so that one allowance for rounding covers both."""
    cdef double[8] lane, low
    cdef double total = 0, smallest = 1
    cdef int64_t k, j, whole = n - n % 8
    if whole:
        for j in range(8):
            lane[j], low[j] = 0, 1
        for k in range(0, whole, 8):
            for j in range(8):
                lane[j] += x[k + j]
                low[j] = min(low[j], x[k + j])
        total = ((lane[0] + lane[4]) + (lane[2] + lane[6])) + ((lane[1] + lane[5]) + (lane[3] + lane[7]))
        for j in range(8):
            smallest = min(smallest, low[j])
    for k in range(whole, n):
        total += x[k]
        smallest = min(smallest, x[k])
    least[0] = smallest
    return total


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
    cdef int64_t n_states = terminal.shape[0], n_pairs = rows.shape[0], n = 0, pair, k, begin, length, to
    cdef bint dense = indices is None, paid = rewards is not None, flagged = terminated is not None
    cdef bint may_end = flagged or np.any(terminal), runs = True, outside, carries_on
    cdef double total, least, p
    cdef long double mean, weight
    cdef const double* row
    for pair in range(n_pairs):
        n += indptr[rows[pair] + 1] - indptr[rows[pair]]
    ends_array, start_array = np.zeros(n_pairs, np.bool_), np.zeros(n_pairs + 1, np.int64)
    prob_array, column_array = np.empty(n), np.zeros(n_pairs if keep_dense else n, np.int32)
    reward_array, mean_array = (np.empty(n), np.empty(n_pairs)) if paid else (None, None)
    cdef uint8_t[::1] ends = ends_array.view(np.uint8)
    cdef int64_t[::1] row_start = start_array
    cdef int32_t[::1] column = column_array
    cdef double[::1] prob = prob_array, reward = reward_array, mean_reward = mean_array

    n = 0
    for pair in range(n_pairs):
        if pair % 1024 == 0:
            PyErr_CheckSignals()
        begin = indptr[rows[pair]]
        length = indptr[rows[pair] + 1] - begin
        row = &data[begin] if length else NULL
        total = row_sum(row, length, &least)
        if least < 0 or not isfinite(total):
            raise BadRow(pair, f"has a probability of {least if least < 0 else total}")
        if fabs(total - 1) > SUM_TOLERANCE:
            raise BadRow(pair, f"has probabilities that sum to {total:.7g}, not 1")
        if fabs(total - 1) <= 2 * DBL_EPSILON:  # scaling would only add rounding of its own
            total = 1
        if not dense:
            outside = False
            for k in range(begin, begin + length):
                outside |= <uint64_t>indices[k] >= <uint64_t>n_states
            if outside:
                to = [j for j in np.asarray(indices[begin:begin + length]) if not 0 <= j < n_states][0]
                raise BadRow(pair, f"leads to state {to}, but the states are 0 to {n_states - 1}")

        if not (may_end or paid) and (keep_dense or least > 0 and not dense):  # the whole row is kept
            for k in range(length):
                prob[n + k] = row[k] if total == 1 else row[k] / total
            if not dense:
                for k in range(length):
                    column[n + k] = indices[begin + k]
            n += length
        else:
            mean = weight = 0
            for k in range(length):
                if row[k] == 0 and not keep_dense:
                    continue
                p, to = row[k] / total, k if dense else indices[begin + k]
                carries_on = not (terminal[to] or flagged and terminated[begin + k])
                ends[pair] |= p > 0 and not carries_on
                if paid and p > 0:
                    mean += <long double>row[k] * rewards[begin + k]
                    weight += row[k]
                    reward[n] = rewards[begin + k]
                prob[n] = p if carries_on else 0
                if not keep_dense:
                    column[n] = to
                n += keep_dense or carries_on
            if paid:
                mean_reward[pair] = mean / weight
        row_start[pair + 1] = n
        if runs and not keep_dense:
            for k in range(row_start[pair] + 1, n):
                runs &= column[k] == column[k - 1] + 1

    prob = column = reward = None  # release the views, so that the arrays can shrink in place
    prob_array.resize(n, refcheck=False)
    if paid:
        reward_array.resize(n, refcheck=False)
    if not keep_dense:
        runs &= n >= 8 * n_pairs > 0  # shorter rows gain nothing from vector instructions
        column_array.resize(n, refcheck=False)
        if runs:
            column_array = np.where(np.diff(start_array), column_array.take(start_array[:n_pairs], mode="clip"), 0)
    return (ends_array, start_array, column_array, prob_array, runs), reward_array, mean_array
