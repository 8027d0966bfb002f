# The backward recurrence behind returns and advantages. Part of returns.pyx.
#
# The fast sweeps multiply by a decay of 0 at an episode's end, so an infinity crosses it as NaN. Whatever is not finite
# then reaches the first step, where it is cheap to notice, and `scan_rows` does the work again with care.

# ---- The terms and decays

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


cdef inline void fetch_block(Tile tile, int64_t first, const floating* out) noexcept nogil:
    """From the top down, as blocks follow each other. On AMD's Zen 3, a zigzag halves the speed of memory."""
    cdef int64_t line, i
    prefetch(tile.terminated + first)
    prefetch(tile.truncated + first)
    for line in range(<int64_t>(BLOCK * sizeof(floating) // 64)):
        i = first + BLOCK - (line + 1) * 64 // <int64_t>sizeof(floating)
        prefetch(<floating*>tile.rewards + i)
        prefetch(<floating*>tile.values + i)
        prefetch(<floating*>tile.next_values + i)
        prefetch(out + i)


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


cdef inline void tile_terms(
    Tile tile, int64_t count, double* term, double* decay, floating* out, int64_t ahead
) noexcept nogil:
    cdef int64_t first = count
    if count < BLOCK:
        terms(tile, 0, count, term, decay, out)
        return
    while first:
        first = max(first - BLOCK, 0)  # two blocks that overlap cost less than a remainder
        fetch_block(tile, first + ahead, out)
        terms(tile, first, BLOCK, term + first, decay + first, out)


cdef inline dispatched fill_terms(
    const Steps* steps, int64_t start, int64_t count, unaliased term, unaliased decay, floating* out, int direction
) noexcept nogil:
    """At most a tile of terms and decays. What lies ahead, in the caller's `direction`, is prefetched."""
    cdef floating[4 * TILE] spare
    cdef int64_t part, inner = steps.rewards.size - steps.width
    while count:
        part = min(count, inner - start) if start < inner else count
        tile_terms(
            read_tile(steps, start, part, start >= inner, &spare[0]), part, term, decay, out + start, direction * TILE
        )
        start, count, term, decay = start + part, count - part, term + part, decay + part


cdef inline bint all_finite(const floating* results, int64_t count) noexcept nogil:
    cdef int32_t narrow = 0  # as wide as the numbers, so that the loop vectorises without shuffles
    cdef int64_t i, wide = 0
    for i in range(count):
        if floating is float:
            narrow |= -<int32_t>(results[i] - results[i] != 0)
        else:
            wide |= -<int64_t>(results[i] - results[i] != 0)
    return not (narrow | wide)


# ---- The recurrence. In a scan, each array runs on past `count` into the steps after the tile: y for a row and a
# vector, the others for a vector.

cdef inline void scan_rows(
    const double* term, const double* decay, double* y, int64_t count, int64_t width
) noexcept nogil:
    cdef int64_t i
    while count:
        count -= width
        for i in range(count, count + width):
            y[i] = term[i] + times(decay[i], y[i + width])


cdef inline bint scan_lanes(const double* term, const double* decay, double* y, int64_t count, int64_t w) noexcept nogil:
    """Go up each vector of the w columns, four steps at a time, so that only one product in four waits for another.

    Lanes past the end of a row lie in the rows after it, where the same recurrence holds. False if a result is not
    finite.
    """
    cdef int64_t i, column = 0
    cdef lanes later, partial, factor, d
    while column < w:
        i = count + column
        later = load(y + i)
        while i >= 4 * w:
            i -= 4 * w
            partial, factor = load(term + i + 3 * w), load(decay + i + 3 * w)
            store(y + i + 3 * w, partial + factor * later)
            d = load(decay + i + 2 * w)
            partial, factor = load(term + i + 2 * w) + d * partial, d * factor
            store(y + i + 2 * w, partial + factor * later)
            d = load(decay + i + w)
            partial, factor = load(term + i + w) + d * partial, d * factor
            store(y + i + w, partial + factor * later)
            d = load(decay + i)
            later = (load(term + i) + d * partial) + (d * factor) * later
            store(y + i, later)
        while i >= w:
            i -= w
            later = load(term + i) + load(decay + i) * later
            store(y + i, later)
        column += LANES
    return all_finite(y, column)


cdef inline bint scan_column(
    const double* term, const double* decay, double* y, int64_t count, const floating* rewards, const floating* out
) noexcept nogil:
    """The same for one column, whose lanes are successive steps. Two steps make a pair, and two pairs reach `later`.

    Unless `rewards` is NULL, it fetches the next tile of that and of `out`, since memory is otherwise idle meanwhile.
    """
    cdef lanes later = load(y + count), pair, factor
    cdef lanes next_pair = load(term + count) + load(decay + count) * load(term + count + 1)
    cdef lanes next_factor = load(decay + count) * load(decay + count + 1)
    while count >= LANES:
        count -= LANES
        if rewards:
            prefetch(rewards + count - TILE)
            prefetch(out + count - TILE)
        pair = load(term + count) + load(decay + count) * load(term + count + 1)
        factor = load(decay + count) * load(decay + count + 1)
        later = (pair + factor * middle(pair, next_pair)) + (factor * middle(factor, next_factor)) * later
        store(y + count, later)
        next_pair, next_factor = pair, factor
    scan_rows(term, decay, y, count, 1)
    return all_finite(y, count + LANES)


cdef inline void recur(Steps* steps, floating* out) noexcept nogil:
    """Sum in float64, a tile of whole rows at a time, or in strips if a row is longer than a tile."""
    cdef double[TILE + 2 * LANES] term, decay
    cdef double[2 * TILE + LANES] y
    cdef int64_t i, t, rows, start, count, width, column = 0
    cdef bint done, only_rewards = steps.lam == 1 and (
        steps.values.dtype == steps.next_values.dtype == steps.terminated.dtype == steps.truncated.dtype == ABSENT
    )
    cdef bint long_column = only_rewards and steps.length > CACHED_STEPS
    for i in range(min(steps.rewards.size, <int64_t>TILE) if only_rewards else 0):
        decay[i] = steps.gamma
    while column < steps.width:
        width = min(steps.width - column, <int64_t>TILE)
        t = steps.length
        while t:
            rows = min(t, max(TILE // steps.width, 1))
            start, count = (t - rows) * steps.width + column, rows * width
            if t == steps.length:
                memset(&term[count], 0, 2 * sizeof(lanes))
                memset(&decay[count], 0, 2 * sizeof(lanes))
                memset(&y[count], 0, (width + LANES) * sizeof(double))
            else:
                memmove(&y[count], y, (width + LANES) * sizeof(double))
                store(&term[count], load(term))
                store(&decay[count], load(decay))
            t -= rows
            if only_rewards:
                copy_rewards(steps, start, count, term, out)
            else:
                fill_terms(steps, start, count, term, decay, out, BACKWARDS)
            if width == 1 and long_column:
                done = scan_column(term, decay, y, count, <floating*>steps.rewards.data + start, out + start)
            elif width == 1:
                done = scan_column(term, decay, y, count, <floating*>NULL, out)
            else:
                done = width < BLOCK and scan_lanes(term, decay, y, count, width)
            if not done:
                scan_rows(term, decay, y, count, width)
                steps.all_finite &= all_finite(&y[0], count)
            convert(&y[0], out + start, count)
        column += width


cdef inline void copy_rewards(
    const Steps* steps, int64_t start, int64_t count, double* term, const floating* out
) noexcept nogil:
    cdef const floating* rewards = <floating*>steps.rewards.data + start
    cdef int64_t i, line = 64 // sizeof(floating)
    if steps.width == 1 or steps.rewards.dtype != dtype_of(out):
        convert_numbers(steps.rewards.data, steps.rewards.dtype, start, count, term)
        return
    for i in reversed(range(count // line)):
        prefetch(rewards + i * line - TILE)
        prefetch(out + start + i * line - TILE)
        convert(rewards + i * line, term + i * line, line)
    convert(rewards + count - count % line, term + count - count % line, count % line)


cdef inline bint recur_wide(const Steps* steps, floating* out) noexcept nogil:
    """With BLOCK columns or more, any BLOCK neighbours are independent, so one pass back through memory does it all.

    It sums in the dtype of `out`. False if a result is not finite.
    """
    # A block is one vector of flags. The processor follows short blocks back by itself, but long ones need prefetches.
    return recur_by_blocks(steps, out, BLOCK) if has_avx512() else recur_by_blocks(steps, out, BLOCK // 2)


cdef inline bint recur_by_blocks(const Steps* steps, floating* out, int64_t block) noexcept nogil:
    cdef floating[4 * TILE] spare
    cdef floating term, decay
    cdef const floating* later
    cdef Tile tile
    cdef int64_t k, first, count, start = steps.rewards.size, inner = start - steps.width
    cdef bint last
    while start:
        last = start > inner
        count = start - inner if last else start
        count = count if count <= TILE else min(count - BLOCK, <int64_t>TILE)  # leaves a block or more
        start -= count
        tile = read_tile(steps, start, count, last, &spare[0])
        later = <floating*>ZEROS if last else out + start + steps.width
        first = count
        while first:
            first = max(first - block, 0)
            if block == BLOCK:
                fetch_block(tile, first - DISTANCE // <int64_t>sizeof(floating), out + start)
            for k in range(block):
                terms(tile, first + k, 1, &term, &decay, out)
                out[start + first + k] = term + decay * later[first + k]
    return all_finite(out, steps.width)
