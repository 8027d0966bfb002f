from libc.stdint cimport int64_t

from fastrl._core.views cimport View

cdef int discounted_returns(
    View rewards, double gamma, View terminated, View truncated, View next_values, View out
) except -1 nogil
cdef int gae(
    View rewards, View values, View next_values, double gamma, double lam, View terminated, View truncated, View out
) except -1 nogil
cdef int lambda_returns(
    View rewards, View next_values, double gamma, double lam, View terminated, View truncated, View out
) except -1 nogil
cdef int n_step_returns(
    View rewards, View next_values, double gamma, int64_t n_step, View terminated, View truncated, View out
) except -1 nogil
