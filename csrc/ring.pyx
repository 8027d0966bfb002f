"""Write transitions into a replay ring. Nothing raises, or needs the GIL, while it holds the ring's lock."""

from libc.float cimport FLT_MAX
from libc.math cimport fabs, isfinite
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy

from machine cimport acquire, dispatched, prefetch, release
from tiles cimport TILE, convert_numbers, numbers

from fastrl._core cimport handles, sumtree
from fastrl._core.views cimport *

include "ring_columns.pxi"

cdef enum:
    AHEAD = 1024  # how many bytes ahead of the head to prefetch


cdef Ring* ring_at(int64_t handle) except NULL nogil:
    cdef Ring* ring = <Ring*>handles.find(handle, handles.BUFFER)
    if not ring:
        bad_value("this is not the handle of a live replay buffer")
    return ring


cdef inline void set_mass(Ring* ring, int64_t row, double mass) noexcept nogil:
    """The tree's sums follow in batches, and at the latest in `unlock`."""
    if ring.prioritized and ring.tree.sums[0][row] != mass:
        sumtree.assign(&ring.tree, row, mass)


cdef inline void unlock(Ring* ring) noexcept nogil:
    if ring.tree.n_changed:
        sumtree.settle(&ring.tree)
    release(&ring.lock)


cdef void complete(Ring* ring, Episode* episode, int64_t count) noexcept nogil:
    """Make the episode's oldest `count` pending rows into transitions that end with its latest step."""
    cdef Header* last = header(ring, episode.last)
    cdef Header* first
    cdef const Column* column
    cdef int64_t step, c, row = episode.last, ahead = 0, next_obs = ring.next_obs_offset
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
                    copy_bytes(<char*>first + next_obs, <char*>last + next_obs, ring.frame_bytes)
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
    prefetch(<char*>new + AHEAD)
    if ring.frame_stack > 1:
        if ring.spare_frame == NULL:
            ring.spare_frame = <char*>calloc(ring.frame_bytes + 1, 1)  # padding must compare equal
            if ring.spare_frame == NULL:
                return False
        obs = ring.spare_frame
    for c in range(ring.n_columns):
        column = &ring.columns[c]
        if column.role == OBS:
            store(obs + column.offset, column, &values[c], item)
        elif column.role == NEXT_OBS:
            store(<char*>new + ring.next_obs_offset + column.offset, column, &values[c], item)
        elif column.role == REWARD:
            new.reward = <float>number_at(values[c], item)
        elif column.role == TERMINATED:
            new.terminated = number_at(values[c], item) != 0
        elif column.role == TRUNCATED:
            truncated = number_at(values[c], item) != 0
        else:
            store(<char*>new + column.offset, column, &values[c], item)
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
                unlock(ring)
                return out_of_memory()
    unlock(ring)
    return 0


cdef int truncate(int64_t handle) except -1 nogil:
    cdef Ring* ring = ring_at(handle)
    cdef int64_t env
    acquire(&ring.lock)
    for env in range(ring.n_envs):
        end_episode(ring, &ring.episodes[env])
        ring.episodes[env].resetting = False
    unlock(ring)
    return 0


cdef int64_t length(int64_t handle) except -1 nogil:
    cdef Ring* ring = ring_at(handle)
    acquire(&ring.lock)
    cdef int64_t count = stored(ring) - ring.pending
    release(&ring.lock)
    return count
