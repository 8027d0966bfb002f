"""Returns and advantages.

All but n-step returns are one recurrence, run backwards in time: y[t] = term[t] + decay[t] * y[t + 1], where decay is
0 at an episode's end. It runs a tile at a time, and sums in float64, unless rounding has no time to build up.
"""

from cython cimport floating
from libc.math cimport isnan
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove, memset

from machine cimport LANES, dispatched, has_avx512, lanes, load, middle, prefetch, store, unaliased
from tiles cimport *

from fastrl._core.views cimport *

cdef enum:
    FEW_STEPS = 8  # up to this n_step, each window is summed directly
    FEW_STEPS_IF_NARROW = 48  # or this, with too few columns for the other method to use vectors
    NARROW = 7
    BLOCK = 64  # as many elements as the widest vector holds flags
    DISTANCE = 2048  # how many bytes ahead to prefetch
    CACHED_STEPS = 1 << 15  # a column of so many stays in a core's own cache
    SHORT_HORIZON = 128  # over this many steps, rounding in float32 stays in the last digit or two

cdef enum:
    BACKWARDS = -1
    FORWARDS = 1

cdef struct Steps:
    View rewards, values, next_values, terminated, truncated, out
    int64_t length, width
    bint only_last  # next_values is just the value after the last step
    double gamma, lam
    int64_t n_step  # 0 for the recurrence
    bint all_finite  # of the results so far

cdef struct Tile:
    const void* rewards  # these three have the dtype of out
    const void* values
    const void* next_values
    const uint8_t* terminated
    const uint8_t* truncated
    double gamma, share, decay  # share is the weight of next_values within an episode

cdef double[TILE] ZEROS

include "returns_recurrence.pxi"
include "returns_windows.pxi"


cdef inline void fill(Steps* steps, floating* out) noexcept nogil:
    cdef double[TILE] totals, weights
    cdef double total, weight
    cdef int64_t strip, width
    cdef bint brief
    if steps.n_step == 0 or steps.n_step >= steps.length:
        brief = steps.length <= SHORT_HORIZON or (1 - steps.gamma * steps.lam) * SHORT_HORIZON >= 1
        if not (steps.width >= BLOCK and (brief or sizeof(floating) == 8) and recur_wide(steps, out)):
            recur(steps, out)
        return
    if steps.n_step <= (FEW_STEPS_IF_NARROW if steps.width <= NARROW else FEW_STEPS):
        sum_short_windows(steps, out)
        return
    if steps.width == 1:  # as a constant, it removes the inner loops
        sum_long_windows(steps, out, 0, 1, &total, &weight)
    else:
        for strip in range((steps.width + TILE - 1) // TILE):
            width = min(steps.width - strip * TILE, <int64_t>TILE)
            sum_long_windows(steps, out, strip * TILE, width, totals, weights)
    steps.all_finite = all_finite(out, steps.out.size)


cdef dispatched compute(Steps* steps) noexcept nogil:
    if steps.out.dtype == FLOAT32:
        fill(steps, <float*>steps.out.data)
    else:
        fill(steps, <double*>steps.out.data)


# ---- Checks

cdef inline bint same_shape(View a, View b) noexcept nogil:
    return a.ndim == b.ndim and a.length == b.length and a.size == b.size


cdef int check_shape(const char* name, View view, View rewards) except -1 nogil:
    if view.dtype == ABSENT or same_shape(view, rewards):
        return 0
    return bad_shape(name, "the shape of rewards", rewards, view)


cdef int run(
    View rewards, View values, View next_values, View terminated, View truncated, View out,
    bint only_last, double gamma, double lam, int64_t n_step,
) except -1 nogil:
    cdef Steps steps
    steps.rewards, steps.values, steps.next_values, steps.out = rewards, values, next_values, out
    steps.terminated, steps.truncated, steps.only_last = terminated, truncated, only_last
    steps.gamma, steps.lam, steps.n_step, steps.all_finite = gamma, lam, n_step, True
    cdef int64_t i
    if not 1 <= rewards.ndim <= 2:
        return bad_value("rewards must have shape (T,) or (T, N), not {1} axes", "", rewards.ndim)
    steps.length, steps.width = rewards.length, rewards.size // max(rewards.length, 1)
    check_fraction("gamma", steps.gamma)
    check_fraction("lam", steps.lam)
    check_shape("values", steps.values, rewards)
    check_shape("terminated", steps.terminated, rewards)
    check_shape("truncated", steps.truncated, rewards)
    check_shape("out", out, rewards)
    check_flags("terminated", steps.terminated)
    check_flags("truncated", steps.truncated)
    if out.dtype != FLOAT32 and out.dtype != FLOAT64:
        return bad_dtype("out", "float32 or float64", out.dtype)
    check_output("out", out, out.dtype, rewards.size)
    steps.only_last = steps.only_last and steps.next_values.ndim == rewards.ndim - 1
    if not steps.only_last:
        check_shape("next_values", steps.next_values, rewards)
    elif rewards.size and steps.next_values.size != steps.width:
        return bad_shape("next_values", "the shape of one step, or of rewards", rewards, next_values)
    else:
        for i in range(steps.truncated.size - steps.width if any_set(steps.truncated, steps.width) else 0):
            if number_at(steps.truncated, i) and not (steps.terminated.size and number_at(steps.terminated, i)):
                return bad_value(
                    "step {1} is truncated, so it needs the value of its final observation: "
                    "give next_values for every step", "", i // steps.width
                )
    if rewards.size == 0:
        return 0

    if (
        overlap(out, rewards) or overlap(out, steps.values) or overlap(out, steps.next_values)
        or overlap(out, steps.terminated) or overlap(out, steps.truncated)
    ):
        steps.out.data = <char*>malloc(out.size * itemsize(out.dtype))
        if steps.out.data == NULL:
            return out_of_memory()
    compute(&steps)
    if steps.out.data == out.data:
        return 0 if steps.all_finite else refuse_nan(&steps)
    try:
        if not steps.all_finite:
            refuse_nan(&steps)
        memcpy(out.data, steps.out.data, out.size * itemsize(out.dtype))
    finally:
        free(steps.out.data)
    return 0


cdef int refuse_nan(const Steps* steps) except -1 nogil:
    """Name the latest NaN that was used. There is none if the results are infinite, or NaN from such infinities."""
    cdef const char* message = "{0} holds NaN at step {1}"
    cdef int64_t i, skipped = steps.out.size - steps.next_values.size  # the elements that have no next value
    cdef bint gave_nan = False, used
    for i in range(steps.out.size):
        gave_nan |= isnan(number_at(steps.out, i))
    for i in range(steps.out.size - 1 if gave_nan else -1, -1, -1):
        if isnan(number_at(steps.rewards, i)):
            return bad_value(message, "rewards", i // steps.width)
        if steps.values.size and isnan(number_at(steps.values, i)):
            return bad_value(message, "values", i // steps.width)
        used = (steps.n_step or isnan(number_at(steps.out, i))) and i >= skipped
        if used and not (steps.terminated.size and number_at(steps.terminated, i)):
            if isnan(number_at(steps.next_values, i - skipped)):
                return bad_value(message, "next_values", i // steps.width)
    return 0


cdef inline bint any_set(View view, int64_t skipped) noexcept nogil:
    """Whether any bit is set before the last `skipped` elements."""
    cdef int64_t i
    cdef char bits = 0
    for i in range((view.size - skipped) * itemsize(view.dtype) if view.size else 0):
        bits |= view.data[i]
    return bits != 0


cdef int discounted_returns(
    View rewards, double gamma, View terminated, View truncated, View next_values, View out
) except -1 nogil:
    cdef bint only_last = next_values.dtype != ABSENT
    return run(rewards, absent(), next_values, terminated, truncated, out, only_last, gamma, 1, 0)


cdef int gae(
    View rewards, View values, View next_values, double gamma, double lam, View terminated, View truncated, View out
) except -1 nogil:
    if values.dtype == ABSENT or next_values.dtype == ABSENT:
        return bad_dtype("values and next_values", "arrays", ABSENT)
    return run(rewards, values, next_values, terminated, truncated, out, True, gamma, lam, 0)


cdef int lambda_returns(
    View rewards, View next_values, double gamma, double lam, View terminated, View truncated, View out
) except -1 nogil:
    if next_values.dtype == ABSENT:
        return bad_dtype("next_values", "an array", ABSENT)
    return run(rewards, absent(), next_values, terminated, truncated, out, False, gamma, lam, 0)


cdef int n_step_returns(
    View rewards, View next_values, double gamma, int64_t n_step, View terminated, View truncated, View out
) except -1 nogil:
    if next_values.dtype == ABSENT:
        return bad_dtype("next_values", "an array", ABSENT)
    if n_step < 1:
        return bad_value("{0} must be at least 1, not {1}", "n_step", n_step)
    return run(rewards, absent(), next_values, terminated, truncated, out, False, gamma, 1, n_step)
