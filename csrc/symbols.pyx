"""The entry points that Numba code calls by name. Each takes its arguments as an array of Views.

Users' cached machine code holds these names. Change VERSION whenever View or an argument list changes.
"""

import threading

from cpython.exc cimport PyErr_Occurred

from fastrl._core cimport returns, ring, sampling, tabular
from fastrl._core.views cimport *

VERSION = 1

ctypedef int64_t (*Entry)(const View* args, int64_t count) except -1 nogil


cdef inline double real(View view) except? -1 nogil:
    if view.ndim or view.dtype == ABSENT:
        return bad_dtype("gamma, lam, beta and learning_rate", "numbers", view.dtype)
    return number_at(view, 0)


cdef inline int64_t whole(View view) except? -1 nogil:
    if view.ndim or not INT8 <= view.dtype <= UINT64:
        return bad_dtype("a handle or n_step", "one integer", view.dtype)
    return (<int64_t*>view.data)[0] if view.dtype >= INT64 else <int64_t>number_at(view, 0)


cdef int64_t discounted_returns(const View* a, int64_t count) except -1 nogil:
    return returns.discounted_returns(a[0], real(a[1]), a[2], a[3], a[4], a[5])


cdef int64_t gae(const View* a, int64_t count) except -1 nogil:
    return returns.gae(a[0], a[1], a[2], real(a[3]), real(a[4]), a[5], a[6], a[7])


cdef int64_t lambda_returns(const View* a, int64_t count) except -1 nogil:
    return returns.lambda_returns(a[0], a[1], real(a[2]), real(a[3]), a[4], a[5], a[6])


cdef int64_t n_step_returns(const View* a, int64_t count) except -1 nogil:
    return returns.n_step_returns(a[0], a[1], real(a[2]), whole(a[3]), a[4], a[5], a[6])


cdef int64_t td_update(const View* a, int64_t count) except -1 nogil:
    return tabular.td_update(a[0], a[1], a[2], a[3], a[4], real(a[5]), real(a[6]), a[7])


cdef int64_t q_learning_update(const View* a, int64_t count) except -1 nogil:
    return tabular.q_learning_update(a[0], a[1], a[2], a[3], a[4], a[5], real(a[6]), real(a[7]), a[8])


cdef int64_t sarsa_update(const View* a, int64_t count) except -1 nogil:
    return tabular.sarsa_update(a[0], a[1], a[2], a[3], a[4], a[5], a[6], real(a[7]), real(a[8]), a[9])


cdef int64_t bellman_backup(const View* a, int64_t count) except -1 nogil:
    return tabular.bellman_backup(whole(a[0]), a[1], real(a[2]), a[3], a[4])


cdef int64_t add(const View* a, int64_t count) except -1 nogil:
    return ring.add(whole(a[0]), a + 1, count - 1, 1)


cdef int64_t sample(const View* a, int64_t count) except -1 nogil:
    return sampling.sample(whole(a[0]), a + 4, count - 4, a[1], real(a[2]), a[3])


cdef int64_t update_priorities(const View* a, int64_t count) except -1 nogil:
    return sampling.update_priorities(whole(a[0]), a[1], a[2])


cdef int64_t truncate(const View* a, int64_t count) except -1 nogil:
    return ring.truncate(whole(a[0]))


cdef int64_t length(const View* a, int64_t count) except -1 nogil:
    return ring.length(whole(a[0]))


held = threading.local()


cdef int pending_error() except -1:
    return -1 if PyErr_Occurred() else 0


cdef int64_t hold_error(const View* a, int64_t count) except -1 with gil:
    """Set aside the error of the kernel that has just failed: Numba's `except` would leave it pending."""
    try:
        pending_error()
    except Exception as error:
        held.error = error
    return 0


cdef size_t address(Entry entry):
    return <size_t>entry


ADDRESSES = {
    "discounted_returns": address(discounted_returns),
    "gae": address(gae),
    "lambda_returns": address(lambda_returns),
    "n_step_returns": address(n_step_returns),
    "td_update": address(td_update),
    "q_learning_update": address(q_learning_update),
    "sarsa_update": address(sarsa_update),
    "bellman_backup": address(bellman_backup),
    "add": address(add),
    "sample": address(sample),
    "update_priorities": address(update_priorities),
    "truncate": address(truncate),
    "length": address(length),
    "hold_error": address(hold_error),
}
