"""How a finite MDP is stored for planning."""

import math

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

from fastrl._core cimport handles
from simd cimport choose_simd, subtract

cnp.import_array()
choose_simd()

cdef int64_t CACHED_STATES = 150_000  # the values of so many fit in a core's own cache


cdef cnp.ndarray frozen(array, dtype):
    array = np.ascontiguousarray(array, dtype)
    array.flags.writeable = False
    return array


cdef inline uint64_t row_hash(const Arrays* m, int64_t pair) noexcept:
    """Of a few entries, spread over the row."""
    cdef int64_t k = m.row_start[pair], end = m.row_start[pair + 1], step = (end - k) // 8 + 1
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


cdef bint is_scattered(const Arrays* m) noexcept:
    """Whether, in a sample of states, the next states often lie far from all those of the state before."""
    cdef int64_t s, k, j, nearest, far = 0, total = 0
    if m.runs or m.n_states <= CACHED_STATES:
        return False
    cdef const int64_t* first = m.pair_start
    for s in range(1, m.n_states, 4099):
        for k in range(m.row_start[first[s]], min(m.row_start[first[s + 1]], m.row_start[first[s]] + 32)):
            nearest = m.n_states
            for j in range(m.row_start[first[s - 1]], min(m.row_start[first[s]], m.row_start[first[s - 1]] + 32)):
                nearest = min(nearest, abs(m.column[k] - m.column[j]))
            far, total = far + (nearest > 64), total + 1
    return 8 * far > total


cdef class Model:
    """The allowed state-action pairs of an MDP. It trusts its arrays, and makes them read-only.

    State s has the pairs pair_start[s]:pair_start[s + 1], in order of `action`; a terminal state has none. A pair has
    a mean `reward`, and the entries row_start[pair]:row_start[pair + 1] of `prob`. Outcomes that end the episode have
    no entry, so the row of a pair that `ends` sums to less than 1. `column` holds the next state of each entry. With
    `runs`, each row covers consecutive states (zeros allowed) and `column` holds only the first state of each row.
    """

    def __init__(self, pair_start, action, reward, ends, row_start, column, prob, bint runs=False):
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
            runs and self.n_states >= 32 and self.n_entries == self.n_pairs * self.n_states,
            False,
        )
        self.c.scattered = is_scattered(&self.c)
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
        if self.n_pairs >= max(8 * self.n_states, 2000):
            self.share_rows()

    cdef share_rows(self):
        """If many pairs have the same row, note it: that of a pair is the same as that of distinct[row_of[pair]].

        They do wherever an action settles something, such as stock or savings, before chance acts on it.
        """
        cdef int64_t most = min(self.n_pairs // 4, 2 * self.n_states, 1 << 29), count = 0, found = -1, pair, slot
        if most > 10_000:  # as with birthdays, a small sample would hold dozens of repeats
            sample = np.unique(np.random.default_rng(0).integers(self.n_pairs, size=8 * math.isqrt(most)))
            if len({row_hash(&self.c, pair) for pair in sample.tolist()}) == len(sample):
                return
        cdef int64_t last_slot = (<int64_t>1 << (2 * most).bit_length()) - 1
        cdef int64_t[::1] distinct = np.empty(most, np.int64)
        cdef int32_t[::1] row_of = np.empty(self.n_pairs, np.int32)
        cdef uint64_t[::1] table = np.zeros(last_slot + 1, np.uint64)  # the high half of a hash, and 1 + an index
        cdef uint64_t key
        for pair in range(self.n_pairs):
            found += 1
            if found < count and same_row(&self.c, pair, distinct[found]):  # rows tend to come again in the same order
                row_of[pair] = found
                continue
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
        cdef Model model = Model.__new__(Model)
        model.pair_start, model.action, model.ends = self.pair_start, self.action, self.ends
        model.row_start, model.column, model.prob = self.row_start, self.column, self.prob
        model.n_states, model.n_pairs, model.n_entries = self.n_states, self.n_pairs, self.n_entries
        model.runs, model.leaks, model.longest_row = self.runs, self.leaks, self.longest_row
        model.sweep_cost, model.policy_cost, model.rounding = self.sweep_cost, self.policy_cost, self.rounding
        model.distinct, model.row_of = self.distinct, self.row_of
        model.c, model.reward = self.c, frozen(reward, np.float64)
        model.c.reward = <double*>cnp.PyArray_DATA(model.reward)
        return model

    def mixed(self, const double[::1] weights):
        """A model with one pair in each state: the mix of the state's pairs with these weights."""
        cdef const Arrays* m = &self.c
        cdef int64_t n = m.n_states, size = 0, s, pair, k, t, length
        cdef bint dense = m.runs and self.n_entries == self.n_pairs * n
        for s in range(n):
            length = 0
            for pair in range(m.pair_start[s], m.pair_start[s + 1]):
                length += (m.row_start[pair + 1] - m.row_start[pair]) * (weights[pair] != 0)
            size += n if dense else min(length, n)
        cdef double[::1] reward = np.zeros(n), prob = np.zeros(size + 1)
        cdef uint8_t[::1] ends = np.zeros(n, np.uint8)
        cdef int32_t[::1] column = np.zeros(n if dense else size + 1, np.int32)
        cdef int64_t[::1] row_start = np.zeros(n + 1, np.int64), place = np.full(n, -1)  # of a state's latest entry
        cdef double weight
        size = 0
        with nogil:
            for s in range(n):
                ends[s] = m.pair_start[s] == m.pair_start[s + 1]
                for pair in range(m.pair_start[s], m.pair_start[s + 1]):
                    weight, k = weights[pair], m.row_start[pair]
                    if weight == 0:
                        continue
                    reward[s] += weight * m.reward[pair]
                    ends[s] |= m.ends[pair]
                    if dense:
                        subtract(&prob[size], -weight, m.prob + k, n)
                        continue
                    for k in range(k, m.row_start[pair + 1]):
                        t = successor(m, pair, k)
                        if weight * m.prob[k] == 0:
                            continue
                        if place[t] < row_start[s]:
                            place[t], column[size] = size, t
                            size += 1
                        prob[place[t]] += weight * m.prob[k]
                size += n * dense
                row_start[s + 1] = size
        rows = row_start.base, column.base[: n if dense else size], prob.base[:size]
        return Model(np.arange(n + 1), np.zeros(n, np.int32), reward.base, ends.base.view(np.bool_), *rows, dense)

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
            if 0 <= actions[s] < high - low and self.c.action[low + actions[s]] == actions[s]:  # none is missing
                low, high = low + actions[s], low + actions[s] + 1
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if self.c.action[middle] <= actions[s] else (low, middle)
            pairs[s] = -1 if low == high else low if self.c.action[low] == actions[s] else -2
        return pairs.base
