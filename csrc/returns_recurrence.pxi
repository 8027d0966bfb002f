# The backward recurrence behind returns and advantages. Part of returns.pyx.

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
