"""Updates of tables: TD(0), Q-learning and Sarsa, and a checked entry to the Bellman sweep."""

from cython cimport floating
from libc.float cimport DBL_MAX
from libc.math cimport fabs, isfinite
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from machine cimport dispatched, prefetch
from tiles cimport *

from fastrl._core cimport bellman
from fastrl._core.views cimport *

cdef enum:  # the parts of a step
    OBS, ACTION, REWARD, NEXT_OBS, NEXT_ACTION, TERMINATED

cdef enum:
    AHEAD = 24  # how many steps ahead a large table is prefetched
    LARGE = 1 << 20  # bytes

cdef const char** NAMES = ["obs", "action", "reward", "next_obs", "next_action", "terminated"]

cdef struct Job:
    int rule
    View table, errors
    const View* steps
    uint64_t n_states, n_actions
    int64_t state_stride, action_stride  # in elements
    double gamma, learning_rate
    bint dry_run, refused


cdef inline double best(const floating* row, int64_t n_actions, int64_t stride) noexcept nogil:
    cdef floating even = row[0], odd = row[(n_actions - 1) * stride]  # two chains halve the wait
    cdef int64_t a = 1
    while a < n_actions - 1:
        even, odd = max(even, row[a * stride]), max(odd, row[(a + 1) * stride])
        a += 2
    return max(even, odd)


cdef inline bint learn(Job job, int rule, floating* table, int64_t start, int64_t count) noexcept nogil:
    """Apply one tile of steps. False, at the first step that is not valid."""
    cdef int64_t[4 * TILE] spare
    cdef double[TILE] spare_rewards
    cdef uint8_t[TILE] spare_flags
    cdef const int64_t* obs = numbers(job.steps[OBS], start, count, &spare[0])
    cdef const int64_t* next_obs = numbers(job.steps[NEXT_OBS], start, count, &spare[TILE])
    cdef const int64_t* action = NULL
    cdef const int64_t* next_action = NULL
    if rule != TD:
        action = numbers(job.steps[ACTION], start, count, &spare[2 * TILE])
    if rule == SARSA:
        next_action = numbers(job.steps[NEXT_ACTION], start, count, &spare[3 * TILE])
    cdef const double* reward = numbers(job.steps[REWARD], start, count, &spare_rewards[0])
    cdef const uint8_t* terminated = flags(job.steps[TERMINATED], start, count, spare_flags)
    cdef bint large = job.table.size * sizeof(floating) > LARGE
    cdef floating zero = 0
    cdef floating* entry
    cdef const floating* later
    cdef double error, next_value
    cdef int64_t i, s, a, next_s, next_a
    for i in range(count):
        s, next_s = obs[i], next_obs[i]
        a, next_a = 0 if rule == TD else action[i], next_action[i] if rule == SARSA else 0
        if <uint64_t>s >= job.n_states or <uint64_t>next_s >= job.n_states or not fabs(reward[i]) <= DBL_MAX:
            return False
        if rule != TD and (<uint64_t>a >= job.n_actions or <uint64_t>next_a >= job.n_actions):
            return False
        if job.dry_run:
            continue
        if large and i + AHEAD < count:
            prefetch(table + obs[i + AHEAD] * job.state_stride)
            prefetch(table + next_obs[i + AHEAD] * job.state_stride)
        later = table + next_s * job.state_stride + next_a * job.action_stride
        next_value = best(later, job.n_actions, job.action_stride) if rule == Q_LEARNING else later[0]
        entry = table + s * job.state_stride + a * job.action_stride
        error = reward[i] + job.gamma * unless(terminated[i], next_value) - entry[0]
        entry[0] += job.learning_rate * error
        if job.errors.dtype == FLOAT64:
            (<double*>job.errors.data)[start + i] = error
        else:
            (<float*>job.errors.data)[start + i] = <float>error
    return True


cdef inline double unless(bint terminated, double value) noexcept nogil:
    """`value` or 0. A branch would be mispredicted, and a product would let an infinity through."""
    cdef uint64_t bits
    memcpy(&bits, &value, 8)
    bits &= <uint64_t>(terminated != 0) - 1
    memcpy(&value, &bits, 8)
    return value


cdef inline bint learn_all(const Job* job, floating* table) noexcept nogil:
    cdef int64_t count, start = 0
    cdef bint valid = True
    while valid and start < job.errors.size:
        count = min(job.errors.size - start, <int64_t>TILE)
        if job.rule == TD:  # a constant rule compiles to a loop of its own
            valid = learn(job[0], TD, table, start, count)
        elif job.rule == SARSA:
            valid = learn(job[0], SARSA, table, start, count)
        else:
            valid = learn(job[0], Q_LEARNING, table, start, count)
        start += count
    return valid


cdef dispatched run(Job* job) noexcept nogil:
    if job.table.dtype == FLOAT32:
        job.refused = not learn_all(job, <float*>job.table.data)
    else:
        job.refused = not learn_all(job, <double*>job.table.data)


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
    int rule, View table, const int64_t* strides, const View* steps, double gamma, double learning_rate, View errors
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
    if not (0 <= gamma <= 1 and 0 <= learning_rate <= 1):
        check_fraction("gamma", gamma)
        check_fraction("learning_rate", learning_rate)
    for part in range(TERMINATED + 1):
        if part == ACTION and rule == TD or part == NEXT_ACTION and rule != SARSA:
            continue
        if steps[part].size != count or steps[part].ndim != steps[OBS].ndim or steps[part].length != steps[OBS].length:
            return bad_value("{0} must have the shape of obs", NAMES[part])
        if count and part != REWARD and part != TERMINATED and not INT8 <= steps[part].dtype <= UINT64:
            return bad_dtype(NAMES[part], "integers", steps[part].dtype)
    if steps[TERMINATED].dtype != BOOL:
        check_flags("terminated", steps[TERMINATED])
    if errors.dtype < FLOAT32 or errors.size != count or not errors.writable:
        check_output("out", errors, errors.dtype if errors.dtype == FLOAT32 else FLOAT64, count)

    cdef Job job = Job(rule, table, errors, steps, table.length, n_actions, n_actions, 1, gamma, learning_rate, False, False)
    cdef int64_t size = itemsize(table.dtype)
    if strides:
        job.state_stride, job.action_stride = strides[0] // size, 1 if rule == TD else strides[1] // size

    # A refused batch must leave the table as it was. Keep a copy if that is cheaper than checking every step first.
    cdef void* copy = NULL
    if count > max(table.size, <int64_t>TILE) and job.state_stride == n_actions and job.action_stride == 1:
        copy = malloc(table.size * size)
    if copy:
        memcpy(copy, table.data, table.size * size)
    elif count > 1:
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


cdef int td_update(
    View values, View obs, View reward, View next_obs, View terminated, double gamma, double learning_rate, View errors
) except -1 nogil:
    cdef View* steps = [obs, absent(), reward, next_obs, absent(), terminated]
    return update(TD, values, NULL, steps, gamma, learning_rate, errors)


cdef int q_learning_update(
    View q, View obs, View action, View reward, View next_obs, View terminated,
    double gamma, double learning_rate, View errors,
) except -1 nogil:
    cdef View* steps = [obs, action, reward, next_obs, absent(), terminated]
    return update(Q_LEARNING, q, NULL, steps, gamma, learning_rate, errors)


cdef int sarsa_update(
    View q, View obs, View action, View reward, View next_obs, View next_action, View terminated,
    double gamma, double learning_rate, View errors,
) except -1 nogil:
    cdef View* steps = [obs, action, reward, next_obs, next_action, terminated]
    return update(SARSA, q, NULL, steps, gamma, learning_rate, errors)


cdef int bellman_backup(int64_t handle, View values, double gamma, View new_values, View policy) except -1 nogil:
    if not could_be_handle(handle):
        return bad_value("this is not the handle of an MDP")
    cdef int64_t n_states = bellman.n_states(<void*>handle)
    if values.dtype != FLOAT64:
        return bad_dtype("values", "float64", values.dtype)
    if values.ndim != 1 or values.size != n_states:
        return bad_value("values must have one entry for each of the {1} states", "", n_states)
    check_fraction("gamma", gamma)
    check_output("new_values", new_values, FLOAT64, n_states)
    check_output("policy", policy, INT64, n_states)
    if overlap(values, new_values) or overlap(values, policy) or overlap(new_values, policy):
        return bad_value("values and the two results must not share memory")
    bellman.bellman_sweep(<void*>handle, <double*>values.data, gamma, <double*>new_values.data, <int64_t*>policy.data)
    return 0
