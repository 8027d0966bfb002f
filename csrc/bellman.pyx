"""Bellman sweeps over a Model. Inside planning, a policy is each state's pair, with -1 in terminal states."""

import numpy as np

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON, LDBL_EPSILON
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t

from fastrl._core.model cimport Arrays, Model, successor
from machine cimport prefetch
from simd cimport choose_simd, dot, dot4

cnp.import_array()
choose_simd()

include "bellman_kernels.pxi"
include "bellman_threads.pxi"


cdef int64_t n_states(const void* model) noexcept nogil:
    return (<const Arrays*>model).n_states


cdef inline Sweep plain_sweep(
    const Arrays* m, const double* values, double gamma, double* new_values, int64_t* policy
) noexcept nogil:
    return Sweep(m[0], values, gamma, new_values, policy, NULL, NULL, 0, NO_SLOTS, 1, NOT_SHARED)


cdef void bellman_sweep(
    const void* model, const double* values, double gamma, double* new_values, int64_t* policy
) noexcept nogil:
    cdef Sweep sweep = plain_sweep(<const Arrays*>model, values, gamma, new_values, policy)
    backup_states(&sweep, 0, n_states(model), NULL)


cdef inline double* doubles(array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef inline int64_t* integers(array) noexcept:
    return <int64_t*>cnp.PyArray_DATA(array)


cdef Change run_greedy(Kernel kernel, Sweep sweep, Model model) except *:
    """Where pairs share rows, each distinct row is summed first, once."""
    if model.distinct is None:
        return run(kernel, sweep, model.sweep_cost)
    future = np.empty(len(model.distinct))
    sweep.shared = Shared(len(future), integers(model.distinct), <int32_t*>cnp.PyArray_DATA(model.row_of), doubles(future))
    run(fill_futures, sweep, model.sweep_cost // model.n_pairs * sweep.shared.count)
    return run(kernel, sweep, model.n_pairs)


# The functions below trust their arrays to be contiguous, of 64-bit items, with one entry for each state.

def backup(Model model, values, double gamma, new_values, actions):
    run_greedy(backup_states, plain_sweep(&model.c, doubles(values), gamma, doubles(new_values), integers(actions)), model)


def q_values(Model model, values, double gamma):
    """The Q-value of each pair."""
    q = np.empty(model.n_pairs)
    cdef double* out = doubles(q)
    cdef const double* v = doubles(values)
    cdef int64_t pair
    with nogil:
        for pair in range(model.n_pairs):
            out[pair] = model.c.reward[pair] + gamma * expected(&model.c, pair, v)
    return q


def advantage_range(Model model, values, double gamma):
    """A lower and an upper bound on each pair's Q-value less its state's value, if whole rows sum to exactly 1.

    It sums differences of values, so the rounding follows their spread, and not their size.
    """
    lows, highs = np.empty(model.n_pairs), np.empty(model.n_pairs)
    cdef double* low = doubles(lows)
    cdef double* high = doubles(highs)
    cdef const Arrays* m = &model.c
    cdef const double* v = doubles(values)
    cdef int64_t s, pair, k
    cdef long double change, total, decay
    cdef double advantage, size, spread, error, next_value
    with nogil:
        for s in range(m.n_states):
            decay = (1 - <long double>gamma) * v[s]
            for pair in range(m.pair_start[s], m.pair_start[s + 1]):
                change = total = spread = 0
                for k in range(m.row_start[pair], m.row_start[pair + 1]):
                    next_value = v[successor(m, pair, k)]
                    change += m.prob[k] * (<long double>next_value - v[s])
                    total += m.prob[k]
                    spread += m.prob[k] * fabs(next_value - v[s])
                if m.ends[pair]:  # the chance of ending is known only as what the row lacks
                    change, size = change - (1 - total) * v[s], spread + fabs(v[s])
                    error = model.rounding * size
                else:
                    change, size = change / total, spread
                    error = DBL_EPSILON * size  # from scaling the row
                advantage = m.reward[pair] + gamma * change - decay
                error += (m.row_start[pair + 1] - m.row_start[pair] + 6) * LDBL_EPSILON * (size + fabs(<double>decay))
                error += DBL_EPSILON * fabs(m.reward[pair]) + DBL_EPSILON * fabs(advantage)
                low[pair], high[pair] = advantage - error, advantage + error
    return lows, highs


def inner(x, y):
    """x @ y. Unlike that of BLAS, its rounding does not depend on the number of threads."""
    return np.float64(dot(doubles(x), doubles(y), len(x)))


cdef int64_t SMALL_BYTES = 32 << 20
cdef int64_t WORK_BETWEEN_SIGNALS = 50_000_000  # entries


cdef class Sweeper:
    """Values and a policy, and the sweeps that update them in place. Terminal states stay at 0.

    After a sweep, `previous` holds the values that it started from. Over the live states, the change ranges from `low`
    to `high`, `size` is the largest magnitude of an old or new value, and `switched` counts the changes of pair.
    `rewards`, one for each state, replace the model's in a Sweeper that only follows its policy.

    Long rows, and rows among many, are worth skipping. A pair's Q-value cannot have grown by more than gamma times the
    largest growth of a value since it was last computed. `rise` sums that growth, so ceilings[pair] + rise bounds it.
    """

    cdef readonly Model model
    cdef readonly double gamma, low, high, size
    cdef readonly int64_t switched
    cdef readonly object values, previous, pairs
    cdef object rewards, ceilings, values_at_ceilings, slot_arrays, slot_order
    cdef Slots slots
    cdef double rise

    def __init__(self, Model model, double gamma, values=None, pairs=None, rewards=None):
        self.model, self.gamma, self.rewards = model, gamma, rewards
        self.values, self.previous = np.zeros(model.n_states), np.zeros(model.n_states)
        self.pairs = np.empty(model.n_states, np.int64)
        cdef int64_t* first = integers(self.pairs)
        cdef int64_t s
        for s in range(model.n_states):
            first[s] = model.c.pair_start[s] if model.c.pair_start[s] < model.c.pair_start[s + 1] else -1
        if values is not None:
            np.copyto(self.values, values, where=self.pairs >= 0)
        if pairs is not None:
            self.pairs[:] = pairs

    cdef Sweep writing_to(self, new_values) noexcept:
        cdef Sweep sweep = plain_sweep(
            &self.model.c, doubles(self.values), self.gamma, doubles(new_values), integers(self.pairs)
        )
        sweep.slots = self.slots
        if self.rewards is not None:
            sweep.rewards = doubles(self.rewards)
        if self.ceilings is not None:
            sweep.ceilings, sweep.rise = doubles(self.ceilings), self.rise
        return sweep

    cdef sweep(self, Kernel kernel, int64_t cost, int64_t rounds=1):
        cdef Sweep sweep = self.writing_to(self.previous)
        sweep.rounds = rounds
        self.report(run_greedy(kernel, sweep, self.model) if kernel == improve_states else run(kernel, sweep, cost))
        if rounds % 2:
            self.previous, self.values = self.values, self.previous

    cdef void report(self, Change change) noexcept:
        self.low, self.high = (change.low, change.high) if change.low <= change.high else (0.0, 0.0)
        self.size, self.switched = change.size, change.switched

    def improve(self):
        """One Bellman sweep, which also makes the policy greedy."""
        cdef const double* values = doubles(self.values)
        cdef int64_t s = 0, long_row = 1 if self.model.n_pairs >= 24 * self.model.n_states else 24
        while s < self.model.n_states and values[s] == 0:
            s += 1
        if s == self.model.n_states:
            self.sweep(improve_from_zero, self.model.n_pairs)
        elif self.model.distinct is not None or self.model.n_entries < long_row * self.model.n_pairs:
            self.sweep(improve_states, self.model.sweep_cost)
        else:
            self.raise_ceilings()
            self.sweep(improve_hopeful, self.model.sweep_cost)

    cdef raise_ceilings(self):
        if self.ceilings is None:  # the Q-values of zero values
            self.ceilings, self.values_at_ceilings = self.model.reward.copy(), np.zeros(self.model.n_states)
        cdef const double* now = doubles(self.values)
        cdef double* then = doubles(self.values_at_ceilings)
        cdef Change change = NO_CHANGE
        cdef int64_t s
        for s in range(self.model.n_states):
            record(&change, then[s], now[s])
            then[s] = now[s]
        self.rise += self.gamma * (max(change.high, 0) if self.model.leaks else change.high)
        self.rise += 4 * self.model.rounding * (change.size + fabs(self.rise))

    def follow(self, int64_t sweeps=1):
        """Sweeps under the policy as it is."""
        cdef Kernel kernel = follow_states
        cdef int64_t rounds, cost = self.model.policy_cost
        if (sweeps > 1 or self.slots.width and self.slot_order is None) and self.prepare_slots(None):
            run(fill_slots, self.writing_to(self.values), cost)
            kernel = follow_slots
        while sweeps:
            PyErr_CheckSignals()
            rounds = min(sweeps, WORK_BETWEEN_SIGNALS // cost + 1)
            self.sweep(kernel, cost, rounds)
            sweeps -= rounds

    cdef bint prepare_slots(self, order) except -1:
        """Returns False, and makes none, if slots would be mostly padding or add much to a large model's memory.

        Gauss-Seidel has no other way to follow a policy, so with an `order` they may take half the model's memory.
        """
        cdef Model model = self.model
        cdef int64_t n = model.n_states, width = model.longest_row
        cdef int64_t room = 2 * model.n_entries if order is None else 6 * model.n_entries + 10 * model.n_pairs
        if self.slot_arrays is None or order is not self.slot_order:
            if model.runs or width * <double>model.n_pairs > 2.0 * model.n_entries + model.n_pairs:
                return False
            if <double>n * (16 + 12 * width) > max(SMALL_BYTES, room):
                return False
            self.slot_arrays = np.full(n, -1), np.zeros(n), np.zeros(n * width), np.zeros(n * width, np.int32)
            pair, reward, prob, column = self.slot_arrays
            self.slots = Slots(width, integers(pair), doubles(reward), doubles(prob), <int32_t*>cnp.PyArray_DATA(column))
            self.slot_order = order
        return width > 0

    def shift(self, double amount):
        """Add to the value of every live state."""
        cdef double* values = doubles(self.values)
        cdef const int64_t* pairs = integers(self.pairs)
        cdef int64_t s
        for s in range(self.model.n_states):
            values[s] += amount if pairs[s] >= 0 else 0

    def gauss_seidel(self, order, int64_t follows=0):
        """A greedy sweep in place, over the states in `order` (int32), which leaves `previous` alone.

        Where they are cheap, so many sweeps follow it under its policy. Returns how many did.
        """
        if follows and not self.prepare_slots(order):
            follows = 0
        cdef Sweep sweep = self.writing_to(self.values)
        if not follows:
            sweep.slots = NO_SLOTS
        cdef const int32_t* states = <int32_t*>cnp.PyArray_DATA(order)
        cdef Change change
        with nogil:
            change = improve_in_place(&sweep, states)
            for _ in range(follows):
                follow_in_order(&sweep, 0, sweep.model.n_states, states)
        self.report(change)
        return follows
