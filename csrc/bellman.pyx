"""Bellman sweeps over a Model. Inside planning, a policy is each state's pair, with -1 in terminal states."""

import os

import numpy as np

cimport numpy as cnp
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
    PyThread_start_new_thread,
    PyThread_type_lock,
)
from libc.float cimport DBL_EPSILON, LDBL_EPSILON
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t

from fastrl._core.model cimport Arrays, Model, successor

cnp.import_array()

cdef extern from *:
    """
    /* One dot product, compiled for each vector width and chosen when the module loads. */
    #define FASTRL_DOT(name) double name(const double* x, const double* y, int64_t n) {                   \\
        typedef double lanes __attribute__((vector_size(32), aligned(8), may_alias));                     \\
        lanes a = {0}, b = {0};                                                                           \\
        int64_t k = 0;                                                                                    \\
        for (; k + 8 <= n; k += 8) {                                                                      \\
            a += *(const lanes*)(x + k) * *(const lanes*)(y + k);                                         \\
            b += *(const lanes*)(x + k + 4) * *(const lanes*)(y + k + 4);                                 \\
        }                                                                                                 \\
        a += b;                                                                                           \\
        double total = (a[0] + a[2]) + (a[1] + a[3]);                                                     \\
        for (; k < n; k++) total += x[k] * y[k];                                                          \\
        return total;                                                                                     \\
    }
    static FASTRL_DOT(dot_baseline)
    static double (*dot)(const double*, const double*, int64_t) = dot_baseline;
    #ifdef __x86_64__
    static __attribute__((target("avx2,fma"))) FASTRL_DOT(dot_avx2)
    static void choose_dot(void) { if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) dot = dot_avx2; }
    #else
    static void choose_dot(void) {}
    #endif
    """
    double dot(const double* x, const double* y, int64_t n) noexcept nogil
    void choose_dot()
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil

choose_dot()


cdef inline double expected(const Arrays* m, int64_t pair, const double* values) noexcept nogil:
    """The mean value of the next state, where an ending is worth 0."""
    cdef int64_t k = m.row_start[pair], stop = m.row_start[pair + 1]
    cdef const double* p = m.prob
    cdef const int32_t* to = m.column
    cdef double total = 0
    if m.runs:
        return dot(p + k, values + to[pair], stop - k)
    while k + 4 <= stop:
        total += (p[k] * values[to[k]] + p[k + 1] * values[to[k + 1]]) + (
            p[k + 2] * values[to[k + 2]] + p[k + 3] * values[to[k + 3]]
        )
        k += 4
    if k + 2 <= stop:
        total += p[k] * values[to[k]] + p[k + 1] * values[to[k + 1]]
        k += 2
    if k < stop:
        total += p[k] * values[to[k]]
    return total


cdef inline void prefetch_row(const Arrays* m, int64_t pair) noexcept nogil:
    cdef int64_t k = m.row_start[pair], last = m.row_start[pair + 1] - 1
    prefetch(m.prob + k)
    prefetch(m.prob + last)
    prefetch(m.column + (pair if m.runs else k))
    prefetch(m.column + (pair if m.runs else last))
    prefetch(m.reward + pair)


cdef inline void prefetch_state(const Arrays* m, int64_t s) noexcept nogil:
    cdef int64_t pair = m.pair_start[s], k = m.row_start[pair]
    prefetch(m.reward + pair)
    prefetch(m.prob + k)
    prefetch(m.prob + k + 8)
    prefetch(m.column + (pair if m.runs else k))


cdef inline double best_pair(
    const Arrays* m, int64_t s, const double* values, double gamma, int64_t* best_choice
) noexcept nogil:
    """The greatest Q-value of a live state, and the first pair that has it."""
    cdef int64_t pair, choice = m.pair_start[s]
    cdef double q, best = -INFINITY
    for pair in range(m.pair_start[s], m.pair_start[s + 1]):
        q = m.reward[pair] + gamma * expected(m, pair, values)
        choice += (pair - choice) & -<int64_t>(q > best)  # as a branch, this would often be mispredicted
        best = max(best, q)
    best_choice[0] = choice
    return best


# A sweep is a kernel, run over blocks of states. No state's result depends on another's, so threads change no bit.

cdef struct Change:  # over the states that are not terminal
    double low, high  # the range of new value - old value
    double size  # the largest magnitude of either
    int64_t switched  # how many states changed their pair


cdef struct Sweep:
    Arrays model
    const double* values
    double gamma
    double* new_values
    int64_t* policy
    double* ceilings  # see Sweeper
    double rise


ctypedef void (*Kernel)(const Sweep* sweep, int64_t begin, int64_t end, Change* change) noexcept nogil

cdef Change NO_CHANGE = Change(INFINITY, -INFINITY, 0, 0)
cdef double TIE = 2 * DBL_EPSILON  # a state keeps its pair unless another is better by this share


cdef inline void record(Change* change, double old, double new) noexcept nogil:
    change.low, change.high = min(change.low, new - old), max(change.high, new - old)
    change.size = max(change.size, max(fabs(old), fabs(new)))


cdef void backup_states(const Sweep* sweep, int64_t begin, int64_t end, Change* unused) noexcept nogil:
    """The public sweep, which gives actions."""
    cdef Sweep w = sweep[0]
    cdef int64_t s, pair
    for s in range(begin, end):
        if w.model.pair_start[s] == w.model.pair_start[s + 1]:
            w.new_values[s], w.policy[s] = 0, 0
        else:
            w.new_values[s] = best_pair(&w.model, s, w.values, w.gamma, &pair)
            w.policy[s] = w.model.action[pair]


cdef void improve_states(const Sweep* sweep, int64_t begin, int64_t end, Change* result) noexcept nogil:
    """The same, but it updates pairs, and keeps the one it has in a tie."""
    cdef Sweep w = sweep[0]
    cdef Change change = result[0]
    cdef int64_t s, pair, held
    cdef double best
    for s in range(begin, end):
        held = w.policy[s]
        if held < 0:
            continue
        best = w.new_values[s] = best_pair(&w.model, s, w.values, w.gamma, &pair)
        record(&change, w.values[s], best)
        if pair != held and best - TIE * fabs(best) > w.model.reward[held] + w.gamma * expected(&w.model, held, w.values):
            w.policy[s] = pair
            change.switched += 1
    result[0] = change


cdef void improve_hopeful(const Sweep* sweep, int64_t begin, int64_t end, Change* result) noexcept nogil:
    """The same again, but it skips each pair whose ceiling is below the best Q-value so far."""
    cdef Sweep w = sweep[0]
    cdef Change change = result[0]
    cdef int64_t s, pair, held, choice
    cdef double best, q, held_q
    for s in range(begin, end):
        choice = held = w.policy[s]
        if held < 0:
            continue
        best = held_q = w.model.reward[held] + w.gamma * expected(&w.model, held, w.values)
        w.ceilings[held] = held_q - w.rise
        for pair in range(w.model.pair_start[s], w.model.pair_start[s + 1]):
            if w.ceilings[pair] + w.rise >= best and pair != held:
                q = w.model.reward[pair] + w.gamma * expected(&w.model, pair, w.values)
                w.ceilings[pair] = q - w.rise
                if q > best:
                    best, choice = q, pair
        w.new_values[s] = best
        record(&change, w.values[s], best)
        if best - TIE * fabs(best) > held_q:
            w.policy[s] = choice
            change.switched += 1
    result[0] = change


cdef void improve_from_zero(const Sweep* sweep, int64_t begin, int64_t end, Change* change) noexcept nogil:
    """The same where all values are 0, which reads no transitions."""
    cdef Sweep w = sweep[0]
    cdef int64_t s, pair, choice
    cdef double best
    for s in range(begin, end):
        choice = w.policy[s]
        if choice < 0:
            continue
        best = w.model.reward[choice]
        for pair in range(w.model.pair_start[s], w.model.pair_start[s + 1]):
            choice += (pair - choice) & -<int64_t>(w.model.reward[pair] > best)
            best = max(best, w.model.reward[pair])
        change.switched += choice != w.policy[s]
        w.new_values[s], w.policy[s] = best, choice
        record(change, 0, best)


cdef void follow_states(const Sweep* sweep, int64_t begin, int64_t end, Change* result) noexcept nogil:
    """A backup under the policy as it is. Its rows lie far apart, so they are fetched ahead of time."""
    cdef Sweep w = sweep[0]
    cdef Change change = result[0]
    cdef int64_t s, pair
    for s in range(begin, end):
        if s + 32 < end and w.policy[s + 16] >= 0:
            prefetch(w.model.row_start + w.policy[s + 32])
            prefetch_row(&w.model, w.policy[s + 16])
        pair = w.policy[s]
        if pair >= 0:
            w.new_values[s] = w.model.reward[pair] + w.gamma * expected(&w.model, pair, w.values)
            record(&change, w.values[s], w.new_values[s])
    result[0] = change


cdef struct Team:
    Kernel kernel
    const Sweep* sweep
    int64_t next_state, block, working
    Change change
    PyThread_type_lock guard  # of the fields above
    PyThread_type_lock done  # held until the last worker leaves


cdef void work(void* argument) noexcept nogil:
    cdef Team* team = <Team*>argument
    cdef Change change = NO_CHANGE
    cdef int64_t begin, n = team.sweep.model.n_states
    while True:
        PyThread_acquire_lock(team.guard, WAIT_LOCK)
        begin = team.next_state
        if begin >= n:
            break
        team.next_state += team.block
        PyThread_release_lock(team.guard)
        team.kernel(team.sweep, begin, min(begin + team.block, n), &change)
    team.change.low, team.change.high = min(team.change.low, change.low), max(team.change.high, change.high)
    team.change.size = max(team.change.size, change.size)
    team.change.switched += change.switched
    team.working -= 1
    cdef bint last = team.working == 0
    PyThread_release_lock(team.guard)
    if last:
        PyThread_release_lock(team.done)


cdef int64_t WORK_PER_THREAD = 250_000  # entries: several times the cost of starting a thread


def thread_limit():
    setting = os.environ.get("FASTRL_NUM_THREADS")
    if not setting:
        return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
    if not setting.isdecimal() or not 1 <= int(setting) <= 1024:
        raise ValueError(f"FASTRL_NUM_THREADS must be a whole number from 1 to 1024, not {setting!r}")
    return int(setting)


cdef Change run(Kernel kernel, const Sweep* sweep, int64_t cost) except *:
    """Threads last for one sweep: a pool would not survive a fork."""
    cdef int64_t n = sweep.model.n_states, threads = cost // WORK_PER_THREAD, i
    cdef Team team
    team.change = NO_CHANGE
    if threads > 1:
        threads = min(threads, thread_limit())
    if threads <= 1:
        with nogil:
            kernel(sweep, 0, n, &team.change)
        return team.change
    team.kernel, team.sweep, team.next_state, team.block, team.working = kernel, sweep, 0, n // (16 * threads) + 1, 1
    team.guard, team.done = PyThread_allocate_lock(), PyThread_allocate_lock()
    if not team.guard or not team.done:
        raise MemoryError
    PyThread_acquire_lock(team.done, WAIT_LOCK)
    PyThread_acquire_lock(team.guard, WAIT_LOCK)
    for i in range(threads - 1):
        team.working += PyThread_start_new_thread(work, &team) != -1
    PyThread_release_lock(team.guard)
    with nogil:
        work(&team)
        PyThread_acquire_lock(team.done, WAIT_LOCK)
    PyThread_release_lock(team.done)
    PyThread_free_lock(team.guard)
    PyThread_free_lock(team.done)
    return team.change


cdef int64_t n_states(const void* handle) noexcept nogil:
    return (<const Arrays*>handle).n_states


cdef void bellman_sweep(
    const void* handle, const double* values, double gamma, double* new_values, int64_t* policy
) noexcept nogil:
    cdef Sweep sweep = Sweep((<const Arrays*>handle)[0], values, gamma, new_values, policy, NULL, 0)
    backup_states(&sweep, 0, n_states(handle), NULL)


cdef inline double* doubles(array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef inline int64_t* integers(array) noexcept:
    return <int64_t*>cnp.PyArray_DATA(array)


# The functions below trust their arrays to be contiguous, of 64-bit items, with one entry for each state.

def backup(Model model, values, double gamma, new_values, actions):
    cdef Sweep sweep = Sweep(model.c, doubles(values), gamma, doubles(new_values), integers(actions), NULL, 0)
    run(backup_states, &sweep, model.sweep_cost)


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


def inner(x, y):
    """x @ y. Unlike that of BLAS, its rounding does not depend on the number of threads."""
    return np.float64(dot(doubles(x), doubles(y), len(x)))


cdef class Sweeper:
    """Values and a policy, and the sweeps that update them in place. Terminal states stay at 0.

    After a sweep, `previous` holds the values that it started from. Over the live states, the change ranges from `low`
    to `high`, `size` is the largest magnitude of an old or new value, and `switched` counts the changes of pair.

    Long rows are worth skipping. A pair's Q-value cannot have grown by more than gamma times the largest growth of a
    value since it was last computed. `rise` sums that growth, so ceilings[pair] + rise is an upper bound.
    """

    cdef readonly Model model
    cdef readonly double gamma, low, high, size
    cdef readonly int64_t switched
    cdef readonly object values, previous, pairs
    cdef object ceilings, values_at_ceilings
    cdef double rise

    def __init__(self, Model model, double gamma, values=None, pairs=None):
        self.model, self.gamma = model, gamma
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

    cdef sweep(self, Kernel kernel, int64_t cost):
        self.previous, self.values = self.values, self.previous
        cdef double* ceilings = NULL
        if self.ceilings is not None:
            ceilings = doubles(self.ceilings)
        cdef Sweep sweep = Sweep(
            self.model.c,
            doubles(self.previous),
            self.gamma,
            doubles(self.values),
            integers(self.pairs),
            ceilings,
            self.rise,
        )
        self.report(run(kernel, &sweep, cost))

    cdef void report(self, Change change) noexcept:
        self.low, self.high = (change.low, change.high) if change.low <= change.high else (0.0, 0.0)
        self.size, self.switched = change.size, change.switched

    def improve(self):
        """One Bellman sweep, which also makes the policy greedy."""
        cdef const double* values = doubles(self.values)
        cdef int64_t s = 0
        while s < self.model.n_states and values[s] == 0:
            s += 1
        if s == self.model.n_states:
            self.sweep(improve_from_zero, self.model.n_pairs)
        elif self.model.n_entries < 24 * self.model.n_pairs:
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

    def follow(self):
        """One sweep under the policy as it is."""
        self.sweep(follow_states, self.model.policy_cost)

    def shift(self, double amount):
        """Add to the value of every live state."""
        cdef double* values = doubles(self.values)
        cdef const int64_t* pairs = integers(self.pairs)
        cdef int64_t s
        for s in range(self.model.n_states):
            values[s] += amount if pairs[s] >= 0 else 0

    def gauss_seidel(self, const int32_t[::1] order, bint backwards):
        """A sweep in which each state sees the new values of those before it. It leaves `previous` alone."""
        cdef Arrays m = self.model.c
        cdef double* values = doubles(self.values)
        cdef int64_t* pairs = integers(self.pairs)
        cdef int64_t n = order.shape[0], step = -1 if backwards else 1, i, s, pair, k
        cdef const int32_t* states = &order[n - 1 if backwards else 0]
        cdef double gamma = self.gamma, new, stay
        cdef Change change = NO_CHANGE
        with nogil:
            for i in range(n):
                if i + 24 < n:  # each address is found from the one fetched before it
                    prefetch(m.pair_start + states[step * (i + 24)])
                    prefetch(pairs + states[step * (i + 24)])
                    prefetch(m.row_start + m.pair_start[states[step * (i + 16)]])
                    prefetch_state(&m, states[step * (i + 8)])
                s = states[step * i]
                if pairs[s] < 0:
                    continue
                new = best_pair(&m, s, values, gamma, &pair)
                stay = 0
                for k in range(m.row_start[pair], m.row_start[pair + 1]):
                    stay += m.prob[k] * (successor(&m, pair, k) == s)
                if 0 < gamma * stay < 1 - 1e-12:  # the limit of updating this one state again and again
                    new = values[s] + (new - values[s]) / (1 - gamma * stay)
                record(&change, values[s], new)
                change.switched += pair != pairs[s]
                values[s], pairs[s] = new, pair
        self.report(change)

    def precise_residual(self):
        """The range of (backup of values) - values in extended precision, widened by its rounding. Sets the policy.

        The range covers each row both as stored and as scaled to sum to exactly 1.
        """
        cdef const Arrays* m = &self.model.c
        cdef const double* values = doubles(self.values)
        cdef int64_t* pairs = integers(self.pairs)
        cdef int64_t s, pair, k
        cdef long double mean, total, stored, scaled, best, low = 0, high = 0
        cdef double size = 0
        with nogil:
            for s in range(m.n_states):
                best = -INFINITY if pairs[s] >= 0 else 0
                for pair in range(m.pair_start[s], m.pair_start[s + 1]):
                    mean = total = 0
                    for k in range(m.row_start[pair], m.row_start[pair + 1]):
                        mean += <long double>m.prob[k] * values[successor(m, pair, k)]
                        total += m.prob[k]
                    stored = m.reward[pair] + self.gamma * mean - values[s]
                    scaled = stored if m.ends[pair] else m.reward[pair] + self.gamma * mean / total - values[s]
                    high = max(high, max(stored, scaled))
                    if min(stored, scaled) > best:
                        best, pairs[s] = min(stored, scaled), pair
                low, size = min(low, best), max(size, fabs(values[s]))
        size *= (self.model.longest_row + 4) * LDBL_EPSILON
        return <double>low - size, <double>high + size
