# fastrl's kernels for Cython code. None needs the GIL. See docs/kernels.md.

from libc.stdint cimport int64_t

from fastrl._core.returns cimport discounted_returns, gae, lambda_returns, n_step_returns
from fastrl._core.ring cimport add as add_columns, length, truncate
from fastrl._core.sampling cimport sample as sample_columns, update_priorities
from fastrl._core.tabular cimport bellman_backup, q_learning_update, sarsa_update, td_update
from fastrl._core.views cimport View, absent, matrix, scalar, vector


cdef inline int add(
    int64_t handle, View obs, View action, View reward, View next_obs, View terminated, View truncated
) except -1 nogil:
    cdef View* columns = [obs, action, reward, next_obs, terminated, truncated]
    return add_columns(handle, columns, 6, 1)


cdef inline int sample(
    int64_t handle, View obs, View action, View reward, View next_obs, View terminated, View discount, View ids,
    double beta, View weight,
) except -1 nogil:
    cdef View* columns = [obs, action, reward, next_obs, terminated, discount]
    return sample_columns(handle, columns, 6, ids, beta, weight)
