from libc.stdint cimport int64_t

from fastrl._core.views cimport View

cdef enum:  # rules
    TD, Q_LEARNING, SARSA

# `steps` is obs, action, reward, next_obs, next_action and terminated. `strides` is NULL for a C-contiguous table.
cdef int update(
    int rule, View table, const int64_t* strides, const View* steps, double gamma, double learning_rate, View errors
) except -1 nogil

cdef int td_update(
    View values, View obs, View reward, View next_obs, View terminated, double gamma, double learning_rate, View errors
) except -1 nogil
cdef int q_learning_update(
    View q, View obs, View action, View reward, View next_obs, View terminated,
    double gamma, double learning_rate, View errors,
) except -1 nogil
cdef int sarsa_update(
    View q, View obs, View action, View reward, View next_obs, View next_action, View terminated,
    double gamma, double learning_rate, View errors,
) except -1 nogil
cdef int bellman_backup(int64_t handle, View values, double gamma, View new_values, View policy) except -1 nogil
