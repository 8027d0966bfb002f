"""The Python functions for returns and table updates. They are in Cython to keep each call under a microsecond."""

cimport numpy as cnp

from fastrl._core cimport returns, tabular
from fastrl._core.views cimport *

import numpy as np

from fastrl import _checks

cnp.import_array()


cdef object optional(value, str name):
    return None if value is None else as_array(value, name)


cdef cnp.ndarray writable(array, str name):
    """A float array that shares the memory of an array or tensor."""
    if not isinstance(array, cnp.ndarray):
        if not hasattr(array, "__dlpack__"):
            raise TypeError(f"{name} is written in place, so it must be an array, not {type(array).__name__}")
        array = np.from_dlpack(array.detach() if getattr(array, "requires_grad", False) else array)
    if cnp.PyArray_TYPE(array) not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64) or cnp.PyArray_ISBYTESWAPPED(array):
        raise TypeError(f"{name} must be float32 or float64, not {array.dtype}")
    if not cnp.PyArray_ISBEHAVED(array):
        raise ValueError(f"{name} is written in place, but it is read-only or misaligned")
    return array


cdef object result_for(out, rewards, values, next_values):
    """The array for a kernel to fill. A new one is float32 if some input array is and none is float64."""
    if out is None:
        return new_array((<cnp.ndarray>rewards).ndim, <int64_t*>(<cnp.ndarray>rewards).shape, (
            FLOAT32 if max(float_width(rewards), float_width(values), float_width(next_values)) == 4 else FLOAT64
        ))
    out = writable(out, "out")
    if cnp.PyArray_ISCARRAY(out):
        return out
    return new_array((<cnp.ndarray>out).ndim, <int64_t*>(<cnp.ndarray>out).shape, view_of(out).dtype)


cdef inline int float_width(array) noexcept:
    cdef View view = view_of(array)
    return itemsize(view.dtype) if view.ndim and view.dtype >= FLOAT32 else 0


cdef object deliver(result, out):
    if out is None or out is result:
        return result
    writable(out, "out")[...] = result
    return out


def discounted_returns(rewards, gamma, *, terminated=None, truncated=None, next_values=None, out=None):
    """G[t] = rewards[t] + gamma * G[t + 1], within each episode.

    Arrays have shape (T,) or (T, N), and entry t belongs to step t. In place of G[t + 1] stands 0 if step t terminated,
    or else next_values[t] if it was truncated or is the last. next_values is 0 if left out. It may be just the value
    after the last step, if no earlier step was truncated.
    """
    rewards, next_values = as_array(rewards, "rewards"), optional(next_values, "next_values")
    terminated, truncated = optional(terminated, "terminated"), optional(truncated, "truncated")
    result = result_for(out, rewards, None, next_values)
    returns.discounted_returns(
        view_of(rewards), read_number(gamma, "gamma"),
        view_of(terminated), view_of(truncated), view_of(next_values), view_of(result),
    )
    return deliver(result, out)


def gae(rewards, values, next_values, gamma, lam, *, terminated=None, truncated=None, out=None):
    """Advantages: A[t] = rewards[t] + gamma * next_values[t] - values[t] + gamma * lam * A[t + 1].

    Arrays have shape (T,) or (T, N). values[t] is the value of the observation before step t, and next_values[t] that
    of the observation it really led to, which counts as 0 if it terminated. A[t + 1] counts as 0 if step t ended an
    episode or is the last. next_values may be just the value after the last step, if no earlier step was truncated.
    """
    rewards, values = as_array(rewards, "rewards"), as_array(values, "values")
    next_values = as_array(next_values, "next_values")
    terminated, truncated = optional(terminated, "terminated"), optional(truncated, "truncated")
    result = result_for(out, rewards, values, next_values)
    returns.gae(
        view_of(rewards), view_of(values), view_of(next_values), read_number(gamma, "gamma"), read_number(lam, "lam"),
        view_of(terminated), view_of(truncated), view_of(result),
    )
    return deliver(result, out)


def lambda_returns(rewards, next_values, gamma, lam, *, terminated=None, truncated=None, out=None):
    """G[t] = rewards[t] + gamma * ((1 - lam) * next_values[t] + lam * G[t + 1]), within each episode.

    Arrays have shape (T,) or (T, N). next_values[t] is the value of the observation that step t really led to. The
    bracket is 0 if step t terminated, or else next_values[t] if it was truncated or is the last.
    """
    rewards, next_values = as_array(rewards, "rewards"), as_array(next_values, "next_values")
    terminated, truncated = optional(terminated, "terminated"), optional(truncated, "truncated")
    result = result_for(out, rewards, None, next_values)
    returns.lambda_returns(
        view_of(rewards), view_of(next_values), read_number(gamma, "gamma"), read_number(lam, "lam"),
        view_of(terminated), view_of(truncated), view_of(result),
    )
    return deliver(result, out)


def n_step_returns(rewards, next_values, gamma, n_step, *, terminated=None, truncated=None, out=None):
    """G[t] = sum(gamma**k * rewards[t + k] for k in range(m)) + gamma**m * next_values[t + m - 1].

    Arrays have shape (T,) or (T, N). m is n_step, or fewer where the episode or the array ends sooner. next_values[t]
    is the value of the observation that step t really led to, which counts as 0 if it terminated.
    """
    rewards, next_values = as_array(rewards, "rewards"), as_array(next_values, "next_values")
    terminated, truncated = optional(terminated, "terminated"), optional(truncated, "truncated")
    if type(n_step) is not int or not 0 < n_step < 1 << 30:
        n_step = _checks.count("n_step", n_step)
    result = result_for(out, rewards, None, next_values)
    returns.n_step_returns(
        view_of(rewards), view_of(next_values), read_number(gamma, "gamma"), n_step,
        view_of(terminated), view_of(truncated), view_of(result),
    )
    return deliver(result, out)


cdef object NOT_USED = object()
cdef tuple STEP_NAMES = ("obs", "action", "reward", "next_obs", "next_action", "terminated")


cdef object update(int rule, table, tuple values, gamma, learning_rate):
    cdef str name = "values" if rule == tabular.TD else "q"
    cdef cnp.ndarray array = writable(table, name)
    cdef View[6] views
    cdef int64_t[6] scratch
    cdef double error
    cdef list arrays = []
    cdef int i
    for i in range(6):
        if values[i] is NOT_USED:
            views[i] = absent()
        else:
            views[i] = read(values[i], <str>STEP_NAMES[i], &scratch[i], arrays)
    cdef View target = view_of(array), out = vector(&error, 1)
    target.writable, out.dtype, errors = True, target.dtype, None
    if views[0].ndim:
        first = <cnp.ndarray>arrays[0]
        for other in arrays:
            if first.ndim > 2 and not cnp.PyArray_SAMESHAPE(first, other):  # Views tell only two axes apart
                raise ValueError(f"every argument must have the shape of obs, {np.shape(first)}, not {other.shape}")
        errors = new_array(first.ndim, <int64_t*>first.shape, target.dtype)
        out = view_of(errors)
    tabular.update(
        rule, &target, <int64_t*>array.strides, views, read_number(gamma, "gamma"),
        read_number(learning_rate, "learning_rate"), &out,
    )
    return number_at(out, 0) if errors is None else errors


def td_update(values, obs, reward, next_obs, terminated, *, gamma, learning_rate):
    """TD(0): move values[obs] towards reward + gamma * values[next_obs], in place. Returns the TD errors.

    Takes one step, or arrays of steps, which are applied in order. A terminated step's target is its reward.
    """
    return update(tabular.TD, values, (obs, NOT_USED, reward, next_obs, NOT_USED, terminated), gamma, learning_rate)


def q_learning_update(q, obs, action, reward, next_obs, terminated, *, gamma, learning_rate):
    """Move q[obs, action] towards reward + gamma * max(q[next_obs]), in place. Returns the TD errors.

    Takes one step, or arrays of steps, which are applied in order. A terminated step's target is its reward.
    """
    return update(tabular.Q_LEARNING, q, (obs, action, reward, next_obs, NOT_USED, terminated), gamma, learning_rate)


def sarsa_update(q, obs, action, reward, next_obs, next_action, terminated, *, gamma, learning_rate):
    """Move q[obs, action] towards reward + gamma * q[next_obs, next_action], in place. Returns the TD errors.

    Takes one step, or arrays of steps, which are applied in order. A terminated step's target is its reward.
    """
    return update(tabular.SARSA, q, (obs, action, reward, next_obs, next_action, terminated), gamma, learning_rate)
