"""Updates of tables: TD(0), Q-learning and Sarsa, and a checked entry to the Bellman sweep."""

from cython cimport floating
from libc.math cimport isfinite
from libc.stdint cimport INT64_MAX
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from machine cimport dispatched, prefetch
from tiles cimport *

from fastrl._core cimport bellman, handles
from fastrl._core.views cimport *

cdef enum:
    GROUP = 8  # steps in a cache line
    AHEAD = 32  # how many steps ahead a large table is prefetched
    LARGE = 1 << 22  # bytes

cdef double ZERO = 0  # what a terminated step bootstraps from, in either dtype
cdef const char** NAMES = ["obs", "action", "reward", "next_obs", "next_action", "terminated"]

cdef struct Job:
    int rule
    const View* table
    const View* errors
    const View* steps
    size_t entries  # the address of the table
    bint large
    uint64_t n_states, n_actions
    int64_t state_stride, action_stride  # in bytes
    double gamma, learning_rate
    bint dry_run, refused

cdef struct Tile:
    const int64_t* obs
    const int64_t* action
    const double* reward
    const int64_t* next_obs
    const int64_t* next_action
    const uint8_t* terminated

cdef struct Spare:
    int64_t[TILE] obs, action, next_obs, next_action
    double[TILE] reward
    uint8_t[TILE] terminated


cdef inline double best(const floating* row, int64_t n_actions, int64_t stride) noexcept nogil:
    cdef const char* entry = <char*>row
    cdef floating even = row[0], odd = (<floating*>(entry + (n_actions - 1) * stride))[0]  # two chains halve the wait
    cdef int64_t pair
    for pair in range((n_actions - 1) // 2):
        even, odd = max(even, (<floating*>(entry + stride))[0]), max(odd, (<floating*>(entry + 2 * stride))[0])
        entry += 2 * stride
    return max(even, odd)


cdef inline Tile read_tile(const Job* job, int64_t start, int64_t count, Spare* spare) noexcept nogil:
    cdef Tile tile
    tile.obs = numbers(job.steps[OBS], start, count, &spare.obs[0])
    tile.next_obs = numbers(job.steps[NEXT_OBS], start, count, &spare.next_obs[0])
    tile.action = tile.next_action = NULL
    if job.rule != TD:
        tile.action = numbers(job.steps[ACTION], start, count, &spare.action[0])
    if job.rule == SARSA:
        tile.next_action = numbers(job.steps[NEXT_ACTION], start, count, &spare.next_action[0])
    tile.reward = numbers(job.steps[REWARD], start, count, &spare.reward[0])
    tile.terminated = flags(job.steps[TERMINATED], start, count, spare.terminated)
    return tile


# These two answer in the top bit. AVX2 takes several instructions to compare unsigned numbers.

cdef inline uint64_t beyond(uint64_t index, uint64_t size) noexcept nogil:
    return index | (size - 1 - index)


cdef inline uint64_t not_finite(double x) noexcept nogil:
    """An exponent of all ones carries into the sign."""
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return (bits & INT64_MAX) + (1ULL << 52)


cdef inline bint locate(Job job, int rule, Tile tile, int64_t count, size_t* entries, size_t* laters) noexcept nogil:
    """Find the address of each step's entry, and of what it bootstraps from. False if some step is not valid."""
    cdef size_t table = job.entries, later, ended
    cdef uint64_t s, a, next_s, next_a, invalid = 0
    cdef int64_t i
    for i in range(count):
        s, a = tile.obs[i], 0 if rule == TD else tile.action[i]
        next_s, next_a = tile.next_obs[i], tile.next_action[i] if rule == SARSA else 0
        invalid |= beyond(s, job.n_states) | beyond(next_s, job.n_states) | not_finite(tile.reward[i])
        if rule != TD:
            invalid |= beyond(a, job.n_actions) | beyond(next_a, job.n_actions)
        entries[i] = table + s * job.state_stride + a * job.action_stride
        later = table + next_s * job.state_stride + next_a * job.action_stride
        ended = <int64_t>mask(tile.terminated[i])
        laters[i] = later & ~ended | <size_t>&ZERO & ended
    return not invalid >> 63


cdef inline bint learn(Job job, int rule, Tile tile, int64_t count, floating* errors) noexcept nogil:
    """Apply one tile of steps, if all are valid."""
    cdef size_t[TILE] entries, laters
    if job.dry_run:  # a call of its own, from which the compiler drops the unused addresses
        return locate(job, rule, tile, count, entries, laters)
    if not locate(job, rule, tile, count, entries, laters):
        return False
    cdef int64_t i, k, group
    for group in range(count // GROUP):
        fetch_steps(rule, tile, group * GROUP + TILE)
        prefetch(errors + group * GROUP + TILE)
        if job.large:
            for i in range(group * GROUP + AHEAD, min(group * GROUP + AHEAD + GROUP, count)):
                prefetch(<void*>entries[i])
                prefetch(<void*>laters[i])
        for k in range(<int64_t>GROUP):  # constant bounds let it unroll
            i = group * GROUP + k
            errors[i] = step(job, rule, <floating*>entries[i], <floating*>laters[i], tile.reward[i])
    for i in range(count - count % GROUP, count):
        errors[i] = step(job, rule, <floating*>entries[i], <floating*>laters[i], tile.reward[i])
    return True


cdef inline floating step(Job job, int rule, floating* entry, const floating* later, double reward) noexcept nogil:
    cdef double next_value = later[0]
    if rule == Q_LEARNING:
        next_value = best(later, job.n_actions, job.action_stride * (<void*>later != &ZERO))
    cdef double error = reward + job.gamma * next_value - entry[0]
    entry[0] += job.learning_rate * error
    return <floating>error


cdef inline void fetch_steps(int rule, Tile tile, int64_t i) noexcept nogil:
    prefetch(tile.obs + i)
    prefetch(tile.next_obs + i)
    prefetch(tile.reward + i)
    prefetch(tile.terminated + i)
    if rule != TD:
        prefetch(tile.action + i)
    if rule == SARSA:
        prefetch(tile.next_action + i)


cdef inline bint learn_all(const Job* job, floating* errors) noexcept nogil:
    cdef Spare spare
    cdef Tile tile
    cdef int64_t count, start = 0
    cdef bint valid = True
    cdef Job packed = job[0]
    packed.state_stride = sizeof(floating)
    while valid and start < job.errors.size:
        count = min(job.errors.size - start, <int64_t>TILE)
        tile = read_tile(job, start, count, &spare)
        if job.rule == TD and job.state_stride == sizeof(floating):  # constants compile to a loop of their own
            valid = learn(packed, TD, tile, count, errors + start)
        elif job.rule == TD:
            valid = learn(job[0], TD, tile, count, errors + start)
        elif job.rule == SARSA:
            valid = learn(job[0], SARSA, tile, count, errors + start)
        else:
            valid = learn(job[0], Q_LEARNING, tile, count, errors + start)
        start += count
    return valid


cdef dispatched run(Job* job) noexcept nogil:
    if job.table.dtype == FLOAT32:
        job.refused = not learn_all(job, <float*>job.errors.data)
    else:
        job.refused = not learn_all(job, <double*>job.errors.data)


cdef int explain(const Job* job) except -1 nogil:
    cdef int64_t part, i, limit
    cdef double x
    for part in range(TERMINATED):
        limit = job.n_states if part == OBS or part == NEXT_OBS else job.n_actions
        for i in range(job.steps[part].size):
            x = number_at(job.steps[part], i)
            if part == REWARD and not isfinite(x):
                return bad_value("{0} must be finite, not {1}", "reward", x)
            if part != REWARD and not 0 <= x < limit:
                return bad_index("{0} holds {1}, but the table has the indices 0 to {2}", NAMES[part], x, limit - 1)
    return bad_value("the steps changed during the update")


cdef int update(
    int rule, const View* table, const int64_t* strides, const View* steps, double gamma, double learning_rate,
    const View* errors,
) except -1 nogil:
    cdef const char* name = "q"
    cdef int64_t part, count = steps[OBS].size, n_actions = table.size // max(table.length, 1)
    if rule == TD:
        name = "values"
    if table.dtype != FLOAT32 and table.dtype != FLOAT64:
        return bad_dtype(name, "float32 or float64", table.dtype)
    if table.ndim != 1 + (rule != TD):
        return bad_value("{0} must be {1}-dimensional, not {2}-dimensional", name, 1 + (rule != TD), table.ndim)
    if not table.writable:
        return bad_value("{0} must be a writable, C-contiguous array", name)
    check_fraction("gamma", gamma)
    check_fraction("learning_rate", learning_rate)
    for part in range(TERMINATED + 1):
        if part == ACTION and rule == TD or part == NEXT_ACTION and rule != SARSA:
            continue
        if steps[part].dtype == ABSENT:
            return bad_dtype(NAMES[part], "a number or an array", ABSENT)
        if steps[part].size != count or steps[part].ndim != steps[OBS].ndim or steps[part].length != steps[OBS].length:
            return bad_shape(NAMES[part], "the shape of obs", steps[OBS], steps[part])
        if count and part != REWARD and part != TERMINATED and not INT8 <= steps[part].dtype <= UINT64:
            return bad_dtype(NAMES[part], "integers", steps[part].dtype)
    check_flags("terminated", steps[TERMINATED])
    check_output("out", errors[0], table.dtype, count)

    cdef int64_t size = itemsize(table.dtype)
    cdef Job job
    job.rule, job.table, job.errors, job.steps = rule, table, errors, steps
    job.entries, job.large = <size_t>table.data, table.size * size > LARGE
    job.n_states, job.n_actions, job.state_stride, job.action_stride = table.length, n_actions, n_actions * size, size
    job.gamma, job.learning_rate, job.dry_run, job.refused = gamma, learning_rate, False, False
    if strides:
        job.state_stride, job.action_stride = strides[0], size if rule == TD else strides[1]

    # A refused batch must leave the table as it was. Keep a copy if that is cheaper than checking every step first.
    cdef void* copy = NULL
    cdef int64_t copy_cost = table.size * (8 if job.large else 1)  # in steps; a large one meets page faults
    if count > max(copy_cost, <int64_t>TILE) and job.state_stride == n_actions * size and job.action_stride == size:
        copy = malloc(table.size * size)
    if copy:
        memcpy(copy, table.data, table.size * size)
    elif count > TILE:
        job.dry_run = True
        run(&job)
        job.dry_run = False
    if not job.refused:
        run(&job)
    if copy:
        if job.refused:
            memcpy(table.data, copy, table.size * size)
        free(copy)
    return explain(&job) if job.refused else 0


cdef int bellman_backup(int64_t handle, View values, double gamma, View new_values, View policy) except -1 nogil:
    cdef const void* model = handles.find(handle, handles.MODEL)
    if not model:
        return bad_value("this is not the handle of a live MDP")
    cdef int64_t n_states = bellman.n_states(model)
    if values.dtype != FLOAT64:
        return bad_dtype("values", "float64", values.dtype)
    if values.ndim != 1 or values.size != n_states:
        return bad_value("values must have one entry for each of the {1} states", "", n_states)
    check_fraction("gamma", gamma)
    check_output("new_values", new_values, FLOAT64, n_states)
    check_output("policy", policy, INT64, n_states)
    if overlap(values, new_values) or overlap(values, policy) or overlap(new_values, policy):
        return bad_value("values and the two results must not share memory")
    bellman.bellman_sweep(model, <double*>values.data, gamma, <double*>new_values.data, <int64_t*>policy.data)
    return 0
