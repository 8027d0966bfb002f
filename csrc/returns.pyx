"""Returns and advantages.

All but n-step returns are one recurrence, run backwards in time: y[t] = term[t] + decay[t] * y[t + 1], where decay is
0 at an episode's end. It runs a tile at a time, and sums in float64, unless rounding has no time to build up.
"""

from cython cimport floating
from libc.math cimport isfinite, isnan
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from machine cimport dispatched, prefetch
from tiles cimport *

from fastrl._core.views cimport *

cdef enum:
    FEW_STEPS = 8  # up to this n_step, each window is summed directly
    NARROW = 7  # up to this many columns, vectors across a row do not pay
    BLOCK = 64  # as many elements as the widest vector holds flags
    DISTANCE = 2048  # how many bytes ahead to prefetch
    SHORT_HORIZON = 128  # over this many steps, rounding in float32 stays in the last digit or two

cdef struct Steps:
    View rewards, values, next_values, terminated, truncated, out
    int64_t length, width
    bint only_last  # next_values is just the value after the last step
    double gamma, lam
    int64_t n_step  # 0 for the recurrence
    bint gave_nan

cdef struct Tile:
    const void* rewards  # these three have the dtype of out
    const void* values
    const void* next_values
    const uint8_t* terminated
    const uint8_t* truncated
    double gamma, share, decay  # share is the weight of next_values within an episode

cdef double[TILE] ZEROS


# ---- One step of the recurrence

cdef inline const floating* numbers_or_0(View view, int64_t start, int64_t count, floating* spare) noexcept nogil:
    if view.dtype == ABSENT:
        return <floating*>ZEROS
    return numbers(view, start, count, spare)


cdef inline const uint8_t* flags_or_0(View view, int64_t start, int64_t count, uint8_t* spare) noexcept nogil:
    if view.dtype == ABSENT:
        return <uint8_t*>ZEROS
    return flags(view, start, count, spare)


cdef inline Tile read_tile(const Steps* steps, int64_t start, int64_t count, bint last, floating* spare) noexcept nogil:
    """`count` elements from `start`. Either all belong to the last step or none does."""
    cdef Tile tile
    tile.rewards = numbers(steps.rewards, start, count, spare)
    tile.values = numbers_or_0(steps.values, start, count, spare + TILE)
    if not steps.only_last:
        tile.next_values = numbers_or_0(steps.next_values, start, count, spare + 2 * TILE)
    elif last:
        tile.next_values = numbers(steps.next_values, start % steps.width, count, spare + 2 * TILE)
    else:
        tile.next_values = numbers_or_0(steps.values, start + steps.width, count, spare + 2 * TILE)
    tile.terminated = flags_or_0(steps.terminated, start, count, <uint8_t*>(spare + 3 * TILE))
    tile.truncated = flags_or_0(steps.truncated, start, count, <uint8_t*>(spare + 3 * TILE) + TILE)
    tile.gamma, tile.decay = steps.gamma, 0 if last else steps.gamma * steps.lam
    # An advantage always bootstraps in full. Within an episode, a return takes the share lam from the next return.
    tile.share = steps.gamma if steps.values.dtype != ABSENT else steps.gamma - tile.decay
    return tile


cdef inline real times(real factor, real x) noexcept nogil:
    """A product in which 0 silences even an infinity."""
    return factor * (x if factor != 0 else <real>0)


cdef inline void terms(Tile tile, int64_t first, int64_t count, real* term, real* decay, floating* kind) noexcept nogil:
    """The terms and decays of part of a tile, whose arrays have the type of `kind`."""
    cdef real gamma = <real>tile.gamma, share = <real>tile.share, carried = <real>tile.decay
    cdef real reward, value, next_value
    cdef int8_t goes_on, is_cut
    cdef int64_t i, k
    for k in range(count):
        i = first + k
        reward, value = (<floating*>tile.rewards)[i], (<floating*>tile.values)[i]
        next_value = (<floating*>tile.next_values)[i]
        goes_on = ~mask(tile.terminated[i] | tile.truncated[i])
        is_cut = ~(mask(tile.terminated[i]) | goes_on)
        term[k] = reward - value + times(masked(gamma, is_cut) + masked(share, goes_on), next_value)
        decay[k] = masked(carried, goes_on)


cdef inline void fill_terms(
    const Steps* steps, int64_t start, int64_t count, double* term, double* decay, floating* spare
) noexcept nogil:
    cdef int64_t inner = min(max(steps.rewards.size - steps.width - start, 0), count)
    if inner:
        terms(read_tile(steps, start, inner, False, spare), 0, inner, term, decay, spare)
    if inner < count:
        count -= inner
        terms(read_tile(steps, start + inner, count, True, spare), 0, count, term + inner, decay + inner, spare)


cdef inline void look_for_nan(Steps* steps, const floating* results, int64_t count) noexcept nogil:
    """Called on each tile while it is still in the cache."""
    cdef int32_t narrow = 0  # as wide as the numbers, so that the loop vectorises without shuffles
    cdef int64_t i, wide = 0
    for i in range(count):
        if floating is float:
            narrow |= -<int32_t>(results[i] != results[i])
        else:
            wide |= -<int64_t>(results[i] != results[i])
    steps.gave_nan |= (narrow | wide) != 0


# ---- The whole recurrence

cdef inline void scan_rows(
    const double* term, const double* decay, double* y, int64_t rows, int64_t width
) noexcept nogil:
    """Run the recurrence a row at a time. Row `rows` of y holds the results of the step after."""
    cdef int64_t t, i
    for t in range(rows - 1, -1, -1):
        for i in range(t * width, (t + 1) * width):
            y[i] = term[i] + times(decay[i], y[i + width])


cdef inline bint scan_columns(
    const double* term, const double* decay, bint varies, double* y, int64_t rows, int64_t w
) noexcept nogil:
    """The same, down each of w columns in blocks of four steps, so that only one product a block waits for the last.

    Unless it `varies`, decay is one number. 0 * inf crosses an episode's end here; it then reaches row 0 as well, and
    the result is False.
    """
    cdef int64_t column, i
    cdef double later, pair, d0 = decay[0], d1 = d0, d2 = d0, d3 = d0
    for column in range(w):
        i = rows * w + column
        later = y[i]
        while i >= 4 * w:
            i -= 4 * w
            if varies:
                d0, d1, d2, d3 = decay[i], decay[i + w], decay[i + 2 * w], decay[i + 3 * w]
            pair = term[i + 2 * w] + d2 * term[i + 3 * w]
            y[i + 3 * w] = term[i + 3 * w] + d3 * later
            y[i + 2 * w] = pair + d2 * d3 * later
            pair = term[i + w] + d1 * pair
            y[i + w] = pair + d1 * (d2 * d3) * later
            y[i] = later = term[i] + d0 * pair + d0 * (d1 * (d2 * d3)) * later
        while i >= w:
            i -= w
            y[i] = later = term[i] + decay[i * varies] * later
        if not isfinite(later):
            return False
    return True


cdef inline void recur(Steps* steps, floating* out) noexcept nogil:
    cdef double[TILE] term, decay
    cdef double[2 * TILE] y
    cdef floating[4 * TILE] spare
    cdef int64_t t, rows, start, width, column = 0
    cdef bint done, only_rewards = steps.width == 1 and steps.lam == 1 and (
        steps.values.dtype == steps.next_values.dtype == steps.terminated.dtype == steps.truncated.dtype == ABSENT
    )
    while column < steps.width:
        width = min(steps.width - column, <int64_t>TILE)
        t = steps.length
        memset(y, 0, width * sizeof(double))
        while t:
            rows = min(t, max(TILE // steps.width, 1))
            t -= rows
            start = t * steps.width + column
            memcpy(&y[rows * width], y, width * sizeof(double))
            done = False
            if only_rewards:  # they are the terms, as they lie
                done = scan_columns(numbers(steps.rewards, t, rows, &term[0]), &steps.gamma, False, y, rows, 1)
            if not done:
                fill_terms(steps, start, rows * width, term, decay, &spare[0])
                if width == 1:  # a constant width simplifies every index
                    done = scan_columns(term, decay, True, y, rows, 1)
                elif width <= NARROW:
                    done = scan_columns(term, decay, True, y, rows, width)
            if not done:
                scan_rows(term, decay, y, rows, width)
            convert(&y[0], out + start, rows * width)
            look_for_nan(steps, &y[0], rows * width)
        column += width


cdef inline void recur_wide(Steps* steps, floating* out) noexcept nogil:
    """With BLOCK columns or more, any BLOCK neighbours are independent. Sweep back through memory in one pass."""
    cdef floating[4 * TILE] spare
    cdef Tile tile
    cdef int64_t i, count, end = steps.rewards.size, inner = end - steps.width
    cdef floating* later
    cdef floating[BLOCK] sums  # of all results, so a NaN stays in them; cheaper here than to look at each tile again
    memset(sums, 0, sizeof(sums))
    while end:
        count = min(end - inner if end > inner else end, <int64_t>TILE)
        tile = read_tile(steps, end - count, count, end > inner, &spare[0])
        later = <floating*>ZEROS if end > inner else out + end - count + steps.width
        end -= count
        i = count
        while i >= BLOCK:
            i -= BLOCK
            fetch_block(tile, i - DISTANCE // <int64_t>sizeof(floating), out)
            step_block(tile, i, BLOCK, later + i, out + end + i, &sums[0])
        step_block(tile, 0, i, later, out + end, &sums[0])
    look_for_nan(steps, &sums[0], BLOCK)


cdef inline void fetch_block(Tile tile, int64_t first, floating* kind) noexcept nogil:
    cdef int64_t line, i
    prefetch(tile.terminated + first)
    prefetch(tile.truncated + first)
    for line in range(<int64_t>(BLOCK * sizeof(floating) // 64)):
        i = first + line * 64 // <int64_t>sizeof(floating)
        prefetch(<floating*>tile.rewards + i)
        prefetch(<floating*>tile.values + i)
        prefetch(<floating*>tile.next_values + i)


cdef inline void step_block(
    Tile tile, int64_t first, int64_t count, const floating* later, floating* out, floating* sums
) noexcept nogil:
    cdef floating[BLOCK] term, decay
    cdef int64_t k
    terms(tile, first, count, &term[0], &decay[0], out)
    for k in range(count):
        term[k] += times(decay[k], <floating>later[k])
        sums[k] += term[k]
    memcpy(out, term, count * sizeof(floating))


# ---- n-step returns: n steps of the recurrence, begun from a next value

cdef inline void sum_short_windows(Steps* steps, floating* out) noexcept nogil:
    cdef double[TILE] term, decay, y
    cdef floating[4 * TILE] spare
    cdef int64_t k, i, later, count = 0, size = steps.rewards.size, start = 0
    while start < size:
        memset(y, 0, sizeof(y))
        for k in range(steps.n_step - 1, -1, -1):
            later = start + k * steps.width
            count = min(size - later, <int64_t>TILE)
            if count > 0:
                if k == steps.n_step - 1:
                    convert(numbers(steps.next_values, later, count, &spare[0]), &y[0], count)
                fill_terms(steps, later, count, term, decay, &spare[0])
                for i in range(count):
                    y[i] = term[i] + times(decay[i], y[i])
        convert(&y[0], out + start, count)
        look_for_nan(steps, &y[0], count)
        start += count


cdef inline void sum_long_windows(
    const Steps* steps, floating* out, int64_t column, int64_t width, double* total, double* weight
) noexcept nogil:
    """Some columns, in a time that does not depend on n.

    Cut time into blocks of n steps, counted from the end. A window is the tail of one block and the head of the next.
    A pass forwards leaves the worth of each head in `out`, and a pass backwards puts each tail before it.
    """
    cdef double[TILE] term, decay
    cdef floating[4 * TILE] spare
    cdef const floating* next_values
    cdef int64_t n = steps.n_step, most_rows = max(TILE // steps.width, 1), rows, row, i, j, t = 0
    cdef int64_t left = (steps.length - 1) % n + 1  # steps to the edge of the block
    clear(total, weight, width)
    while t < steps.length:
        rows = min(steps.length - t, most_rows)
        fill_terms(steps, t * steps.width + column, rows * width, term, decay, &spare[0])
        next_values = numbers(steps.next_values, t * steps.width + column, rows * width, &spare[0])
        for row in range(rows):
            for j in range(width):
                total[j] += times(weight[j], term[row * width + j])
                weight[j] *= decay[row * width + j]
            left -= 1
            if left == 0:
                clear(total, weight, width)
                left = n
            i = (t + row - n + 1) * steps.width + column
            for j in range(width if i >= 0 else 0):
                out[i + j] = <floating>(total[j] + times(weight[j], <double>next_values[row * width + j]))
        t += rows
    while t:
        rows = min(t, most_rows)
        t -= rows
        fill_terms(steps, t * steps.width + column, rows * width, term, decay, &spare[0])
        for row in range(rows - 1, -1, -1):
            i = (t + row) * steps.width + column
            for j in range(width):
                total[j] = term[row * width + j] + times(decay[row * width + j], total[j])
                weight[j] *= decay[row * width + j]
                out[i + j] = <floating>(total[j] + times(weight[j], <double>out[i + j]))
            left -= 1
            if left == 0:
                clear(total, weight, width)
                left = n


cdef inline void clear(double* total, double* weight, int64_t width) noexcept nogil:
    cdef int64_t j
    for j in range(width):
        total[j], weight[j] = 0, 1


cdef inline void fill(Steps* steps, floating* out) noexcept nogil:
    cdef double[TILE] totals, weights
    cdef double total, weight
    cdef int64_t strip, width
    cdef bint brief
    if steps.n_step == 0 or steps.n_step >= steps.length:
        brief = steps.length <= SHORT_HORIZON or (1 - steps.gamma * steps.lam) * SHORT_HORIZON >= 1
        if steps.width >= BLOCK and (brief or sizeof(floating) == 8):
            recur_wide(steps, out)
        else:
            recur(steps, out)
    elif steps.n_step <= FEW_STEPS:
        sum_short_windows(steps, out)
    elif steps.width == 1:  # as a constant, it removes the inner loops
        sum_long_windows(steps, out, 0, 1, &total, &weight)
    else:
        for strip in range((steps.width + TILE - 1) // TILE):
            width = min(steps.width - strip * TILE, <int64_t>TILE)
            sum_long_windows(steps, out, strip * TILE, width, totals, weights)
    if FEW_STEPS < steps.n_step < steps.length:
        look_for_nan(steps, out, steps.out.size)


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
    return bad_value("{0} must have the shape of rewards", name)


cdef int run(
    View rewards, View values, View next_values, View terminated, View truncated, View out,
    bint only_last, double gamma, double lam, int64_t n_step,
) except -1 nogil:
    cdef Steps steps
    steps.rewards, steps.values, steps.next_values, steps.out = rewards, values, next_values, out
    steps.terminated, steps.truncated, steps.only_last = terminated, truncated, only_last
    steps.gamma, steps.lam, steps.n_step, steps.gave_nan = gamma, lam, n_step, False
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
        return bad_value("next_values must have the shape of rewards, or of one step of rewards")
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
        overlap(out, rewards) and (out.data != rewards.data or out.dtype != rewards.dtype or steps.n_step)
        or overlap(out, steps.values) or overlap(out, steps.next_values)
        or overlap(out, steps.terminated) or overlap(out, steps.truncated)
    ):
        steps.out.data = <char*>malloc(out.size * itemsize(out.dtype))
        if steps.out.data == NULL:
            return out_of_memory()
    compute(&steps)
    if steps.out.data == out.data:
        return refuse_nan(&steps) if steps.gave_nan else 0
    try:
        if steps.gave_nan:
            refuse_nan(&steps)
        memcpy(out.data, steps.out.data, out.size * itemsize(out.dtype))
    finally:
        free(steps.out.data)
    return 0


cdef int refuse_nan(const Steps* steps) except -1 nogil:
    """Name the latest NaN that was used. There is none if the result's came from infinities of both signs."""
    cdef const char* message = "{0} holds NaN at step {1}"
    cdef int64_t i, skipped = steps.out.size - steps.next_values.size  # the elements that have no next value
    cdef bint used
    for i in range(steps.out.size - 1, -1, -1):
        used = (steps.n_step or isnan(number_at(steps.out, i))) and i >= skipped
        if used and not (steps.terminated.size and number_at(steps.terminated, i)):
            if isnan(number_at(steps.next_values, i - skipped)):
                return bad_value(message, "next_values", i // steps.width)
        if steps.values.size and isnan(number_at(steps.values, i)):
            return bad_value(message, "values", i // steps.width)
        if isnan(number_at(steps.rewards, i)):
            return bad_value(message, "rewards", i // steps.width)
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
