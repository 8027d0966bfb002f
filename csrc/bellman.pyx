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


cdef struct Sweep:
    const Arrays* model
    const double* values
    double gamma
    double* new_values
    int64_t* policy
    bint as_actions  # write actions to `policy`, not pairs


ctypedef void (*Kernel)(const Sweep* sweep, int64_t begin, int64_t end) noexcept nogil


cdef void greedy_states(const Sweep* sweep, int64_t begin, int64_t end) noexcept nogil:
    cdef Arrays m = sweep.model[0]
    cdef const double* values = sweep.values
    cdef double gamma = sweep.gamma, q, best
    cdef int64_t s, pair, choice
    for s in range(begin, end):
        choice, best = m.pair_start[s], -INFINITY
        if choice == m.pair_start[s + 1]:
            sweep.new_values[s], sweep.policy[s] = 0, 0 if sweep.as_actions else -1
            continue
        for pair in range(m.pair_start[s], m.pair_start[s + 1]):
            q = m.reward[pair] + gamma * expected(&m, pair, values)
            choice += (pair - choice) & -<int64_t>(q > best)  # as a branch, this would often be mispredicted
            best = max(best, q)
        sweep.new_values[s], sweep.policy[s] = best, m.action[choice] if sweep.as_actions else choice


cdef int64_t n_states(const void* handle) noexcept nogil:
    return (<const Arrays*>handle).n_states


cdef void bellman_sweep(
    const void* handle, const double* values, double gamma, double* new_values, int64_t* policy
) noexcept nogil:
    cdef Sweep sweep
    sweep.model, sweep.values, sweep.gamma = <const Arrays*>handle, values, gamma
    sweep.new_values, sweep.policy, sweep.as_actions = new_values, policy, True
    greedy_states(&sweep, 0, n_states(handle))


def backup(Model model, const double[::1] values, double gamma):
    new_values, policy = np.empty(model.n_states), np.empty(model.n_states, np.int64)
    bellman_sweep(&model.c, &values[0], gamma, <double*>cnp.PyArray_DATA(new_values), <int64_t*>cnp.PyArray_DATA(policy))
    return new_values, policy
