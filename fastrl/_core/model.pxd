from libc.stdint cimport int32_t, int64_t, uint8_t


cdef struct Arrays:  # see Model
    int64_t n_states
    const int64_t* pair_start
    const int32_t* action
    const double* reward
    const uint8_t* ends
    const int64_t* row_start
    const int32_t* column
    const double* prob
    bint runs
    bint dense  # whether rows are long, and each covers all the states
    bint scattered  # whether a sweep's reads of values are likely to miss the cache


cdef class Model:
    cdef Arrays c
    cdef int64_t own_handle  # 0 until it is asked for
    cdef readonly object pair_start, action, reward, ends, row_start, column, prob
    cdef readonly bint runs, leaks
    cdef readonly int64_t n_states, n_pairs, n_entries, longest_row
    cdef readonly int64_t sweep_cost, policy_cost  # of a sweep over all pairs or over a policy's, counted in entries
    cdef readonly double rounding  # bounds the error of one backup, as a share of the largest value
    cdef readonly object distinct, row_of  # see share_rows

    cdef share_rows(self)


cdef inline int64_t successor(const Arrays* m, int64_t pair, int64_t entry) noexcept nogil:
    return m.column[pair] + entry - m.row_start[pair] if m.runs else m.column[entry]
