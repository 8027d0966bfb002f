"""Write transitions into a replay ring. Nothing raises, or needs the GIL, while it holds the ring's lock."""

from libc.float cimport FLT_MAX
from libc.math cimport fabs, isinf
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy

from machine cimport acquire, release

from fastrl._core cimport handles, sumtree
from fastrl._core.views cimport *


cdef Ring* ring_at(int64_t handle) except NULL nogil:
    cdef Ring* ring = <Ring*>handles.find(handle, handles.BUFFER)
    if not ring:
        bad_value("this is not the handle of a live replay buffer")
    return ring


cdef inline bint fits(double x, int dtype) noexcept nogil:
    if dtype >= FLOAT32:
        return dtype == FLOAT64 or not fabs(x) > FLT_MAX or isinf(x)
    if dtype == BOOL:
        return x == 0 or x == 1
    cdef bint is_signed = (dtype - INT8) % 2 == 0
    cdef double limit = 1LL << min(8 * itemsize(dtype) - is_signed, 53)  # a double is exact up to 2^53
    return (-limit if is_signed else 0) <= x < limit and x == <int64_t>x


cdef inline int check(const Column* column, View value, int64_t count) except -1 nogil:
    """Refuse `value` unless it is `count` items that the column can hold."""
    cdef int64_t i, k
    cdef double x
    if value.size != count * column.size or value.dtype == ABSENT:
        return bad_value("{0} must have {1} elements, not {2}", column.name, count * column.size, value.size)
    if value.dtype != column.dtype and column.dtype == FLOAT16:
        return bad_dtype(column.name, "float16", value.dtype)
    if column.role >= TERMINATED:
        return 0 if value.dtype == BOOL else check_flags(column.name, value)
    if column.role == REWARD:
        for i in range(count):
            if not fabs(number_at(value, i)) <= FLT_MAX:
                return bad_value("{0} must be finite and fit float32, not {1}", column.name, number_at(value, i))
        return 0
    if value.dtype != column.dtype:
        for i in range(value.size):
            if not fits(number_at(value, i), column.dtype):
                return bad_value("{0} holds {1}, which does not fit its dtype", column.name, number_at(value, i))
    if column.bounds:
        for i in range(count):
            for k in range(column.size):
                x = number_at(value, i * column.size + k)
                if not column.bounds[2 * k] <= x <= column.bounds[2 * k + 1]:
                    return bad_value("{0} holds {1}, which is outside its space", column.name, x)
    return 0


cdef inline void store(char* place, const Column* column, View value, int64_t item) noexcept nogil:
    cdef int64_t k
    cdef double x
    if value.dtype == column.dtype:
        if column.nbytes == 8:  # a constant size needs no call
            memcpy(place, value.data + item * 8, 8)
        else:
            memcpy(place, value.data + item * column.nbytes, column.nbytes)
        return
    for k in range(column.size):
        x = number_at(value, item * column.size + k)
        if column.dtype == FLOAT32:
            (<float*>place)[k] = <float>x
        elif column.dtype == FLOAT64:
            (<double*>place)[k] = x
        elif column.dtype <= UINT8:
            (<uint8_t*>place)[k] = <uint8_t><int64_t>x
        elif column.dtype <= UINT16:
            (<uint16_t*>place)[k] = <uint16_t><int64_t>x
        elif column.dtype <= UINT32:
            (<uint32_t*>place)[k] = <uint32_t><int64_t>x
        else:
            (<int64_t*>place)[k] = <int64_t>x


cdef inline void set_mass(Ring* ring, int64_t row, double mass) noexcept nogil:
    if ring.prioritized and ring.tree.sums[0][row] != mass:
        sumtree.assign(&ring.tree, &row, &mass, 1)


cdef void complete(Ring* ring, Episode* episode, int64_t count) noexcept nogil:
    """Make the episode's oldest `count` pending rows into transitions that end with its latest step."""
    cdef Header* last = header(ring, episode.last)
    cdef Header* first
    cdef const Column* column
    cdef int64_t step, c, row = episode.last, ahead = 0
    cdef double reward = 0, discount = not last.terminated
    for step in range(episode.pending):
        first = header(ring, row)
        reward = first.reward + ring.gamma * reward
        discount *= ring.gamma
        if step >= episode.pending - count:
            first.reward, first.discount = <float>reward, <float>discount
            first.terminated, first.pending = last.terminated, False
            ring.links[row].ahead = <int32_t>ahead
            set_mass(ring, row, ring.top_mass)
            if first != last:
                if ring.frame_stack == 1:
                    memcpy(<char*>first + ring.next_obs_offset, <char*>last + ring.next_obs_offset, ring.frame_bytes)
                for c in range(ring.n_columns):
                    column = &ring.columns[c]
                    if column.role == FROM_LAST_STEP:
                        memcpy(<char*>first + column.offset, <char*>last + column.offset, column.nbytes)
        ahead += ring.links[row].back
        row = behind(ring, row, ring.links[row].back)
    episode.pending -= count
    ring.pending -= count


cdef inline void end_episode(Ring* ring, Episode* episode) noexcept nogil:
    if episode.pending:
        complete(ring, episode, episode.pending)
    episode.last = -1


cdef void link(Ring* ring, Episode* episode, int64_t row, const char* obs, bint ended) noexcept nogil:
    """Join a new row to its episode. An obs that is not the previous next_obs begins a new episode."""
    if episode.last >= 0 and memcmp(obs, <char*>header(ring, episode.last) + ring.next_obs_offset, ring.frame_bytes):
        end_episode(ring, episode)
    ring.links[row] = Link(0 if episode.last < 0 else <int32_t>behind(ring, row, episode.last), 0)
    if ring.frame_stack > 1:
        free(ring.first_frames[row])
        ring.first_frames[row] = NULL
        if episode.last < 0:
            ring.first_frames[row], ring.spare_frame = ring.spare_frame, NULL
    header(ring, row).pending = True
    episode.last = row
    episode.pending += 1
    ring.pending += 1
    if ended:
        end_episode(ring, episode)
    elif episode.pending == ring.n_step:
        complete(ring, episode, 1)


cdef inline bint insert(Ring* ring, Episode* episode, const View* values, int64_t item) noexcept nogil:
    """Store one transition. False if memory ran out."""
    cdef int64_t c, row = ring.head
    cdef Header* new = header(ring, row)
    cdef char* obs = <char*>new + ring.obs_offset
    cdef const Column* column
    cdef bint truncated = False
    if ring.frame_stack > 1:
        if ring.spare_frame == NULL:
            ring.spare_frame = <char*>calloc(ring.frame_bytes + 1, 1)  # padding must compare equal
            if ring.spare_frame == NULL:
                return False
        obs = ring.spare_frame
    for c in range(ring.n_columns):
        column = &ring.columns[c]
        if column.role == OBS:
            store(obs + column.offset, column, values[c], item)
        elif column.role == NEXT_OBS:
            store(<char*>new + ring.next_obs_offset + column.offset, column, values[c], item)
        elif column.role == REWARD:
            new.reward = <float>number_at(values[c], item)
        elif column.role == TERMINATED:
            new.terminated = number_at(values[c], item) != 0
        elif column.role == TRUNCATED:
            truncated = number_at(values[c], item) != 0
        else:
            store(<char*>new + column.offset, column, values[c], item)
    episode.resetting = ring.skips_resets and (new.terminated or truncated)
    if ring.linked:
        set_mass(ring, behind(ring, row, ring.capacity), 0)  # the transition that this one displaces
        link(ring, episode, row, obs, new.terminated or truncated)
    else:
        new.discount = 0 if new.terminated else <float>ring.gamma
        set_mass(ring, row, ring.top_mass)
    ring.added += 1
    ring.head = row + 1 if row + 1 < ring.n_rows else 0
    return True


cdef int add(int64_t handle, const View* values, int64_t n_values, int64_t steps) except -1 nogil:
    """Store `steps` steps of every environment, given one View for each column."""
    cdef Ring* ring = ring_at(handle)
    cdef int64_t c, step, env
    if n_values != ring.n_columns:
        return bad_value("a step of this buffer has {1} arrays, not {2}", "", ring.n_columns, n_values)
    for c in range(n_values):
        check(&ring.columns[c], values[c], steps * ring.n_envs)
    acquire(&ring.lock)
    for step in range(steps):
        for env in range(ring.n_envs):
            if ring.episodes[env].resetting:
                ring.episodes[env].resetting = False
            elif not insert(ring, &ring.episodes[env], values, step * ring.n_envs + env):
                release(&ring.lock)
                return out_of_memory()
    release(&ring.lock)
    return 0


cdef int truncate(int64_t handle) except -1 nogil:
    cdef Ring* ring = ring_at(handle)
    cdef int64_t env
    acquire(&ring.lock)
    for env in range(ring.n_envs):
        end_episode(ring, &ring.episodes[env])
        ring.episodes[env].resetting = False
    release(&ring.lock)
    return 0


cdef int64_t length(int64_t handle) except -1 nogil:
    cdef Ring* ring = ring_at(handle)
    acquire(&ring.lock)
    cdef int64_t count = stored(ring) - ring.pending
    release(&ring.lock)
    return count
