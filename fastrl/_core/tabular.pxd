from libc.stdint cimport int64_t

from fastrl._core.views cimport View, absent

cdef enum:  # rules
    TD, Q_LEARNING, SARSA

cdef enum:  # the parts of a step
    OBS, ACTION, REWARD, NEXT_OBS, NEXT_ACTION, TERMINATED

# `steps` has a View for each part. `strides` is NULL for a C-contiguous table.
cdef int update(
    int rule, const View* table, const int64_t* strides, const View* steps, double gamma, double learning_rate,
    const View* errors,
) except -1 nogil
cdef int bellman_backup(int64_t handle, View values, double gamma, View new_values, View policy) except -1 nogil


# These are inline, since passing Views by value would take longer than one update does.

cdef inline int update_packed(
    int rule, View table, View obs, View action, View reward, View next_obs, View next_action, View terminated,
    double gamma, double learning_rate, View errors,
) except -1 nogil:
    cdef View[6] steps
    steps[OBS], steps[ACTION], steps[REWARD] = obs, action, reward
    steps[NEXT_OBS], steps[NEXT_ACTION], steps[TERMINATED] = next_obs, next_action, terminated
    return update(rule, &table, NULL, steps, gamma, learning_rate, &errors)


cdef inline int td_update(
    View values, View obs, View reward, View next_obs, View terminated, double gamma, double learning_rate, View errors
) except -1 nogil:
    return update_packed(TD, values, obs, absent(), reward, next_obs, absent(), terminated, gamma, learning_rate, errors)


cdef inline int q_learning_update(
    View q, View obs, View action, View reward, View next_obs, View terminated,
    double gamma, double learning_rate, View errors,
) except -1 nogil:
    return update_packed(Q_LEARNING, q, obs, action, reward, next_obs, absent(), terminated, gamma, learning_rate, errors)


cdef inline int sarsa_update(
    View q, View obs, View action, View reward, View next_obs, View next_action, View terminated,
    double gamma, double learning_rate, View errors,
) except -1 nogil:
    return update_packed(SARSA, q, obs, action, reward, next_obs, next_action, terminated, gamma, learning_rate, errors)
