from libc.stdint cimport int64_t

from fastrl._core.views cimport View

cdef int sample(int64_t handle, const View* outs, int64_t n_outs, View ids, double beta, View weight) except -1 nogil
cdef int update_priorities(int64_t handle, View ids, View td_errors) except -1 nogil
