# The inner loops of bellman.pyx, which includes this file.

cdef inline double gather(const double* p, const int32_t* to, int64_t n, const double* values) noexcept nogil:
    """The sum of p[k] * values[to[k]], in groups that do not wait for each other."""
    cdef double total = -0.0  # which the compiler need not add
    while n >= 4:
        total += (p[0] * values[to[0]] + p[1] * values[to[1]]) + (p[2] * values[to[2]] + p[3] * values[to[3]])
        p, to, n = p + 4, to + 4, n - 4
    if n & 2:
        total += p[0] * values[to[0]] + p[1] * values[to[1]]
        p, to = p + 2, to + 2
    if n & 1:
        total += p[0] * values[to[0]]
    return total


cdef inline double expected(const Arrays* m, int64_t pair, const double* values) noexcept nogil:
    """The mean value of the next state, where an ending is worth 0."""
    cdef int64_t k = m.row_start[pair], n = m.row_start[pair + 1] - k
    return dot(m.prob + k, values + m.column[pair], n) if m.runs else gather(m.prob + k, m.column + k, n, values)


cdef inline void prefetch_row(const Arrays* m, int64_t pair) noexcept nogil:
    cdef int64_t k = m.row_start[pair], last = m.row_start[pair + 1] - 1
    prefetch(m.prob + k)
    prefetch(m.prob + last)
    prefetch(m.column + (pair if m.runs else k))
    prefetch(m.column + (pair if m.runs else last))
    prefetch(m.reward + pair)


cdef inline void prefetch_state(const Arrays* m, int64_t s) noexcept nogil:
    cdef int64_t pair = m.pair_start[s], k = m.row_start[pair]
    prefetch(m.reward + pair)
    prefetch(m.prob + k)
    prefetch(m.prob + k + 8)
    prefetch(m.column + (pair if m.runs else k))


cdef inline void prefetch_values(const Arrays* m, int64_t begin, int64_t end, const double* values) noexcept nogil:
    cdef int64_t k
    for k in range(begin, min(end, m.row_start[m.pair_start[m.n_states]])):
        prefetch(values + m.column[k])


cdef inline double best_pair(
    const Arrays* m, int64_t s, const double* values, double gamma, int64_t* best_choice, bint in_order
) noexcept nogil:
    """The greatest Q-value of a live state, and the first pair that has it."""
    cdef int64_t pair, choice = m.pair_start[s]
    cdef double q, best = -INFINITY
    if in_order and m.scattered:
        prefetch_values(m, m.row_start[choice] + 96, m.row_start[m.pair_start[s + 1]] + 96, values)
    for pair in range(m.pair_start[s], m.pair_start[s + 1]):
        if in_order:  # among the scattered reads of values, the processor falls behind on these streams
            prefetch(m.prob + m.row_start[pair] + 384)
            prefetch(m.prob + m.row_start[pair] + 392)
            prefetch(m.column + (pair if m.runs else m.row_start[pair]) + 384)
        q = m.reward[pair] + gamma * expected(m, pair, values)
        choice += (pair - choice) & -<int64_t>(q > best)  # as a branch, this would often be mispredicted
        best = max(best, q)
    best_choice[0] = choice
    return best


# A sweep is a kernel, run over blocks of states. No state's result depends on another's, so threads change no bit.

cdef struct Change:  # over the states that are not terminal
    double low, high  # the range of new value - old value
    double size  # the largest magnitude of either
    int64_t switched  # how many states changed their pair


cdef struct Slots:  # a copy of each state's current row, padded to one width, for sweeps that read memory in order
    int64_t width
    int64_t* pair
    double* reward
    double* prob
    int32_t* column


cdef struct Shared:  # see Model.share_rows
    int64_t count
    const int64_t* distinct
    const int32_t* row_of
    double* future  # gamma times the mean next value, for each distinct row


cdef struct Sweep:
    Arrays model
    const double* values
    double gamma
    double* new_values
    int64_t* policy
    const double* rewards  # this and the next two: see Sweeper
    double* ceilings
    double rise
    Slots slots
    int64_t rounds  # sweeps to go; after each, values and new_values change places
    Shared shared


ctypedef void (*Kernel)(const Sweep* sweep, int64_t begin, int64_t end, Change* change) noexcept nogil

cdef Change NO_CHANGE = Change(INFINITY, -INFINITY, 0, 0)
cdef Slots NO_SLOTS = Slots(0, NULL, NULL, NULL, NULL)
cdef Shared NOT_SHARED = Shared(0, NULL, NULL, NULL)
cdef double TIE = 2 * DBL_EPSILON  # a state keeps its pair unless another is better by this share


cdef inline void record(Change* change, double old, double new) noexcept nogil:
    change.low, change.high = min(change.low, new - old), max(change.high, new - old)
    change.size = max(change.size, max(fabs(old), fabs(new)))


cdef void fill_futures(const Sweep* sweep, int64_t begin, int64_t end, Change* unused) noexcept nogil:
    """These states' share of the distinct rows."""
    cdef Sweep w = sweep[0]
    cdef int64_t i
    for i in range(begin * w.shared.count // w.model.n_states, end * w.shared.count // w.model.n_states):
        w.shared.future[i] = w.gamma * expected(&w.model, w.shared.distinct[i], w.values)


cdef inline double q_value(const Sweep* w, int64_t pair, bint shared) noexcept nogil:
    if shared:
        return w.model.reward[pair] + w.shared.future[w.shared.row_of[pair]]
    return w.model.reward[pair] + w.gamma * expected(&w.model, pair, w.values)


cdef inline double best_shared(const Sweep* w, int64_t s, int64_t* best_choice) noexcept nogil:
    """Like `best_pair`."""
    cdef int64_t pair, choice = w.model.pair_start[s]
    cdef double q, best = -INFINITY
    for pair in range(w.model.pair_start[s], w.model.pair_start[s + 1]):
        q = q_value(w, pair, True)
        choice = pair if q > best else choice
        best = max(best, q)
    best_choice[0] = choice
    return best


cdef double best_dense(const Sweep* w, int64_t s, int64_t* best_choice) noexcept nogil:
    """Like `best_pair`, where every row covers all the states."""
    cdef int64_t pair, n = w.model.n_states, first = w.model.pair_start[s], end = w.model.pair_start[s + 1]
    cdef double q, best = -INFINITY
    cdef double[4] means
    best_choice[0] = first
    for pair in range(first, end):
        if pair >= end - (end - first) % 4:
            means[(pair - first) % 4] = expected(&w.model, pair, w.values)
        elif (pair - first) % 4 == 0:
            dot4(w.model.prob + pair * n, w.values, n, means)
        q = w.model.reward[pair] + w.gamma * means[(pair - first) % 4]
        if q > best:
            best, best_choice[0] = q, pair
    return best


cdef inline double best_q(const Sweep* w, int64_t s, int64_t* pair) noexcept nogil:
    if w.shared.count:
        return best_shared(w, s, pair)
    if w.model.dense:
        return best_dense(w, s, pair)
    return best_pair(&w.model, s, w.values, w.gamma, pair, True)


cdef void backup_states(const Sweep* sweep, int64_t begin, int64_t end, Change* unused) noexcept nogil:
    """The public sweep, which gives actions."""
    cdef Sweep w = sweep[0]
    cdef int64_t s, pair
    for s in range(begin, end):
        if w.model.pair_start[s] == w.model.pair_start[s + 1]:
            w.new_values[s], w.policy[s] = 0, 0
        else:
            w.new_values[s] = best_q(&w, s, &pair)
            w.policy[s] = w.model.action[pair]


cdef void improve_states(const Sweep* sweep, int64_t begin, int64_t end, Change* result) noexcept nogil:
    """The same, but it updates pairs, and keeps the one it has in a tie."""
    cdef Sweep w = sweep[0]
    cdef Change change = result[0]
    cdef int64_t s, pair, held
    cdef double best
    for s in range(begin, end):
        held = w.policy[s]
        if held < 0:
            continue
        best = w.new_values[s] = best_q(&w, s, &pair)
        record(&change, w.values[s], best)
        if pair != held and best - TIE * fabs(best) > q_value(&w, held, w.shared.count):
            w.policy[s] = pair
            change.switched += 1
    result[0] = change


cdef inline int64_t first_at_least(const double* x, int64_t i, int64_t end, double floor) noexcept nogil:
    while i + 4 <= end and max(max(x[i], x[i + 1]), max(x[i + 2], x[i + 3])) < floor:
        prefetch(x + i + 256)
        i += 4
    while i < end and x[i] < floor:
        i += 1
    return i


cdef void improve_hopeful(const Sweep* sweep, int64_t begin, int64_t end, Change* result) noexcept nogil:
    """The same again, but it skips each pair whose ceiling is below the best Q-value so far."""
    cdef Sweep w = sweep[0]
    cdef Change change = result[0]
    cdef int64_t s, pair, last, held, choice
    cdef double best, q, held_q
    for s in range(begin, end):
        if s + 8 < end and w.policy[s + 8] >= 0 and w.policy[s + 4] >= 0:
            prefetch(w.model.row_start + w.policy[s + 8])
            prefetch_row(&w.model, w.policy[s + 4])
        choice = held = w.policy[s]
        if held < 0:
            continue
        best = held_q = q_value(&w, held, False)
        w.ceilings[held] = held_q - w.rise
        pair, last = w.model.pair_start[s], w.model.pair_start[s + 1]
        while True:
            pair = first_at_least(w.ceilings, pair, last, best - w.rise)
            if pair == last:
                break
            if pair != held:
                q = q_value(&w, pair, False)
                w.ceilings[pair] = q - w.rise
                if q > best:
                    best, choice = q, pair
            pair += 1
        w.new_values[s] = best
        record(&change, w.values[s], best)
        if best - TIE * fabs(best) > held_q:
            w.policy[s] = choice
            change.switched += 1
    result[0] = change


cdef void improve_from_zero(const Sweep* sweep, int64_t begin, int64_t end, Change* change) noexcept nogil:
    """The same where all values are 0, which reads no transitions."""
    cdef Sweep w = sweep[0]
    cdef int64_t s, pair, choice
    cdef double best
    for s in range(begin, end):
        choice = w.policy[s]
        if choice < 0:
            continue
        best = w.model.reward[choice]
        for pair in range(w.model.pair_start[s], w.model.pair_start[s + 1]):
            choice += (pair - choice) & -<int64_t>(w.model.reward[pair] > best)
            best = max(best, w.model.reward[pair])
        change.switched += choice != w.policy[s]
        w.new_values[s], w.policy[s] = best, choice
        record(change, 0, best)


cdef inline double reward_of(const Sweep* w, int64_t s, int64_t pair) noexcept nogil:
    return w.rewards[s] if w.rewards else w.model.reward[pair]


cdef void follow_states(const Sweep* sweep, int64_t begin, int64_t end, Change* result) noexcept nogil:
    """A backup under the policy as it is. Its rows lie far apart, so they are fetched ahead of time."""
    cdef Sweep w = sweep[0]
    cdef Change change = result[0]
    cdef int64_t s, pair
    for s in range(begin, end):
        if s + 64 < end:  # each address is found from the one fetched before it
            prefetch(w.model.row_start + w.policy[s + 64])
            if w.policy[s + 40] >= 0:
                prefetch_row(&w.model, w.policy[s + 40])
            pair = w.policy[s + 16]
            if w.model.scattered and pair >= 0:
                prefetch_values(&w.model, w.model.row_start[pair], w.model.row_start[pair + 1], w.values)
        pair = w.policy[s]
        if pair >= 0:
            w.new_values[s] = reward_of(&w, s, pair) + w.gamma * expected(&w.model, pair, w.values)
            record(&change, w.values[s], w.new_values[s])
    result[0] = change


cdef inline void fill_slot(const Arrays* m, Slots slots, int64_t i, int64_t s, int64_t pair, double reward) noexcept nogil:
    cdef int64_t j, k = m.row_start[pair], length = m.row_start[pair + 1] - k
    slots.pair[i], slots.reward[i] = pair, reward
    for j in range(slots.width):
        slots.prob[i * slots.width + j] = m.prob[k + j] if j < length else 0
        slots.column[i * slots.width + j] = m.column[k + j] if j < length else s


cdef void fill_slots(const Sweep* sweep, int64_t begin, int64_t end, Change* unused) noexcept nogil:
    cdef Arrays m = sweep.model
    cdef Slots slots = sweep.slots
    cdef const int64_t* policy = sweep.policy
    cdef int64_t s
    for s in range(begin, end):
        if s + 32 < end:
            if policy[s + 32] != slots.pair[s + 32]:
                prefetch(m.row_start + policy[s + 32])
            if policy[s + 16] != slots.pair[s + 16]:
                prefetch_row(&m, policy[s + 16])
        if policy[s] != slots.pair[s]:
            fill_slot(&m, slots, s, s, policy[s], reward_of(sweep, s, policy[s]))


cdef inline void follow_width(
    const Sweep* sweep, int64_t begin, int64_t end, const int32_t* order, int64_t width
) noexcept nogil:
    cdef Sweep w = sweep[0]
    cdef int64_t i, k
    for i in range(begin, end):
        if w.model.scattered and i + 32 < end:
            for k in range((i + 32) * width, (i + 33) * width):
                prefetch(w.values + w.slots.column[k])
        if width > 2:
            prefetch(w.slots.prob + i * width + 384)
            prefetch(w.slots.column + i * width + 384)
        w.new_values[order[i] if order else i] = w.slots.reward[i] + w.gamma * gather(
            w.slots.prob + i * width, w.slots.column + i * width, width, w.values
        )


cdef inline void follow_in_order(const Sweep* sweep, int64_t begin, int64_t end, const int32_t* order) noexcept nogil:
    """Slot i is that of state order[i], or of state i if there is no order."""
    cdef int64_t width = sweep.slots.width
    if width == 1:  # a constant width unrolls
        follow_width(sweep, begin, end, order, 1)
    elif width == 2:
        follow_width(sweep, begin, end, order, 2)
    elif width == 3:
        follow_width(sweep, begin, end, order, 3)
    elif width == 4:
        follow_width(sweep, begin, end, order, 4)
    else:
        follow_width(sweep, begin, end, order, width)


cdef void follow_slots(const Sweep* sweep, int64_t begin, int64_t end, Change* result) noexcept nogil:
    follow_in_order(sweep, begin, end, NULL)
    cdef int64_t s
    cdef Change change = result[0]
    for s in range(begin, end if sweep.rounds == 1 else begin):
        if sweep.slots.pair[s] >= 0:
            record(&change, sweep.values[s], sweep.new_values[s])
    result[0] = change


# Gauss-Seidel: each state sees the new values of those before it, so one thread does it all.

cdef inline double repeats(const Arrays* m, int64_t s, int64_t pair, double gamma) noexcept nogil:
    """How many times its first change a state's value moves, if it alone is updated again and again."""
    cdef double stay = 0
    cdef int64_t k
    for k in range(m.row_start[pair], m.row_start[pair + 1]):
        stay += m.prob[k] * (successor(m, pair, k) == s)
    return 1 / (1 - gamma * stay) if 0 < gamma * stay < 1 - 1e-12 else 1


cdef Change improve_in_place(const Sweep* sweep, const int32_t* order) noexcept nogil:
    """If there are slots, it leaves the row of state order[i] in slot i, with its self-loop solved."""
    cdef Arrays m = sweep.model
    cdef Slots slots = sweep.slots
    cdef double* values = sweep.new_values
    cdef int64_t* pairs = sweep.policy
    cdef int64_t i, s, pair, j
    cdef double new, scale, gamma = sweep.gamma
    cdef Change change = NO_CHANGE
    for i in range(m.n_states):
        if i + 24 < m.n_states:  # each address is found from the one fetched before it
            prefetch(m.pair_start + order[i + 24])
            prefetch(pairs + order[i + 24])
            prefetch(m.row_start + m.pair_start[order[i + 16]])
            prefetch_state(&m, order[i + 8])
        s = order[i]
        if pairs[s] < 0:
            continue
        new = best_pair(&m, s, values, gamma, &pair, False)
        scale = repeats(&m, s, pair, gamma)
        if scale != 1:
            new = values[s] + (new - values[s]) * scale
        record(&change, values[s], new)
        change.switched += pair != pairs[s]
        values[s], pairs[s] = new, pair
        if slots.width and slots.pair[i] != pair:
            fill_slot(&m, slots, i, s, pair, m.reward[pair])
            if scale != 1:
                slots.reward[i] *= scale
                for j in range(i * slots.width, (i + 1) * slots.width):
                    slots.prob[j] *= scale * (slots.column[j] != s)
    return change
