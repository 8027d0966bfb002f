# Check the values of a column, and convert them to its dtype. Part of ring.pyx.

cdef double EXACT = 2.0**53 - 1  # up to here, a double tells all whole numbers apart


cdef inline bint whole_at(View value, int64_t i, int64_t* whole) noexcept nogil:
    """Read a number exactly. False if it is not one that int64 holds."""
    cdef double x
    if value.dtype == INT64 or value.dtype == UINT64:
        whole[0] = (<int64_t*>value.data)[i]
        return value.dtype == INT64 or whole[0] >= 0
    x = number_at(value, i)
    whole[0] = <int64_t>x if -2.0**63 <= x < 2.0**63 else 0
    return whole[0] == x


cdef inline int check_wholes(const Column* column, View value) except -1 nogil:
    cdef int64_t i, k = 0, whole
    if value.size > FEW and surely_within(value, max(<double>column.low, -EXACT), min(<double>column.high, EXACT), True):
        return 0
    for i in range(value.size):
        if not whole_at(value, i, &whole):
            return does_not_fit(column, number_at(value, i))
        if not column.bounds:
            if not column.low <= whole <= column.high:
                return does_not_fit(column, number_at(value, i))
        elif not column.bounds[2 * k] <= whole <= column.bounds[2 * k + 1]:
            return bad_value("{0} holds {1}, which is outside its space", column.name, number_at(value, i))
        k = k + 1 if k + 1 < column.size else 0
    return 0


cdef inline int check_float32(const Column* column, View value) except -1 nogil:
    cdef int64_t i
    cdef double x
    if value.size > FEW and surely_within(value, -FLT_MAX, FLT_MAX, False):
        return 0
    for i in range(value.size):
        x = number_at(value, i)
        if not fabs(x) <= FLT_MAX:
            if column.role == REWARD:
                return bad_value("{0} must be finite and fit float32, not {1}", column.name, x)
            if isfinite(x):
                return does_not_fit(column, x)
    return 0


cdef int does_not_fit(const Column* column, double x) except -1 nogil:
    return bad_value("{0} holds {1}, which does not fit its dtype", column.name, x)


cdef inline int check(const Column* column, View value, int64_t count) except -1 nogil:
    """Refuse `value` unless it is `count` items that the column can hold."""
    if value.size != count * column.size or value.dtype == ABSENT:
        return bad_value("{0} must have {1} elements, not {2}", column.name, count * column.size, value.size)
    if column.role >= TERMINATED:
        return check_flags(column.name, value)
    if value.dtype == column.dtype and column.role != REWARD and not column.bounds:
        return 0
    if column.dtype == FLOAT16:
        return bad_dtype(column.name, "float16", value.dtype)
    if column.dtype == FLOAT32:
        return check_float32(column, value)
    return 0 if column.dtype == FLOAT64 else check_wholes(column, value)


cdef inline void copy_bytes(char* target, const char* source, int64_t nbytes) noexcept nogil:
    """A memcpy of constant size needs no call, so a short one goes as two pieces, which may overlap."""
    if 8 <= nbytes <= 16:
        memcpy(target, source, 8)
        memcpy(target + nbytes - 8, source + nbytes - 8, 8)
    elif 16 < nbytes <= 32:
        memcpy(target, source, 16)
        memcpy(target + nbytes - 16, source + nbytes - 16, 16)
    else:
        memcpy(target, source, nbytes)


cdef inline void store(char* place, const Column* column, const View* value, int64_t item) noexcept nogil:
    cdef int64_t k, first = item * column.size
    if value.dtype == column.dtype:
        copy_bytes(place, value.data + item * column.nbytes, column.nbytes)
    elif column.dtype == FLOAT32 and column.size <= FEW:
        for k in range(column.size):
            (<float*>place)[k] = <float>number_at(value[0], first + k)
    elif column.dtype == FLOAT32:
        convert_numbers(value.data, value.dtype, first, column.size, <float*>place)
    elif column.dtype == FLOAT64:
        convert_numbers(value.data, value.dtype, first, column.size, <double*>place)
    else:
        store_wholes(place, itemsize(column.dtype), value, first, column.size)


cdef dispatched store_wholes(char* place, int64_t width, const View* value, int64_t first, int64_t size) noexcept nogil:
    """Keep the low `width` bytes of each number, which is right for signed and unsigned dtypes alike."""
    cdef int64_t[TILE] spare
    cdef const int64_t* wholes
    cdef int64_t count, done = 0
    while done < size:
        count = min(size - done, <int64_t>TILE)
        wholes = numbers(value[0], first + done, count, &spare[0])
        if width == 1:
            narrow(wholes, <uint8_t*>place + done, count)
        elif width == 2:
            narrow(wholes, <uint16_t*>place + done, count)
        elif width == 4:
            narrow(wholes, <uint32_t*>place + done, count)
        else:
            narrow(wholes, <uint64_t*>place + done, count)
        done += count


cdef inline void narrow(const int64_t* source, number* target, int64_t count) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        target[i] = <number>source[i]
