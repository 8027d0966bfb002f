# n-step returns: n steps of the recurrence, begun from a next value. Part of returns.pyx.

cdef inline void sum_short_windows(Steps* steps, floating* out) noexcept nogil:
    """Half a tile of windows at a time. The other half of the terms serves their later steps, as far as it goes."""
    cdef double[TILE] term, decay, y
    cdef int64_t k, i, later, filled, count = 0, size = steps.rewards.size, start = 0
    while start < size:
        memset(y, 0, min(size - start, <int64_t>TILE // 2) * sizeof(double))
        filled = size  # where the terms begin
        for k in range(steps.n_step - 1, -1, -1):
            later = start + k * steps.width
            count = min(size - later, <int64_t>TILE // 2)
            if count <= 0:
                continue
            if k == steps.n_step - 1:
                convert_numbers(steps.next_values.data, steps.next_values.dtype, later, count, &y[0])
            if later < filled:
                filled = later - min(k, TILE // 2 // steps.width) * steps.width
                fill_terms(steps, filled, later + count - filled, term, decay, out, FORWARDS)
            for i in range(count):
                y[i] = term[later - filled + i] + times(decay[later - filled + i], y[i])
        convert(&y[0], out + start, count)
        steps.all_finite &= all_finite(&y[0], count)
        start += count


cdef inline void sum_long_windows(
    const Steps* steps, floating* out, int64_t column, int64_t width, double* total, double* weight
) noexcept nogil:
    """Some columns, in a time that does not depend on n.

    Cut time into blocks of n steps, counted from the end. A window is the tail of one block and the head of the next.
    A pass forwards leaves the worth of each head in `out`, and a pass backwards puts each tail before it.
    """
    cdef double[TILE] term, decay
    cdef floating[TILE] spare
    cdef const floating* next_values
    cdef int64_t n = steps.n_step, most_rows = max(TILE // steps.width, 1), rows, row, i, j, t = 0
    cdef int64_t left = (steps.length - 1) % n + 1  # steps to the edge of the block
    clear(total, weight, width)
    while t < steps.length:
        rows = min(steps.length - t, most_rows)
        fill_terms(steps, t * steps.width + column, rows * width, term, decay, out, FORWARDS)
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
        fill_terms(steps, t * steps.width + column, rows * width, term, decay, out, BACKWARDS)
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
