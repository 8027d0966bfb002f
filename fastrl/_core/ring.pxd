# The replay buffer's storage: a ring of rows, one for each transition, so that a sample costs one cache miss.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from fastrl._core.sumtree cimport SumTree
from fastrl._core.views cimport View

cdef enum:
    MAX_COLUMNS = 1024

cdef enum:  # a column's role, in the order of layout.Role
    OBS, NEXT_OBS, PLAIN, FROM_LAST_STEP, REWARD, TERMINATED, TRUNCATED

cdef struct Header:  # how each row begins
    float reward
    float discount
    uint8_t terminated
    uint8_t pending  # waiting for the rest of its n steps

# Columns are in the order of add's arguments, then the extras. In a sample, discount takes the place of truncated.
cdef struct Column:
    const char* name
    int role
    int dtype
    int64_t offset  # in a row; for OBS and NEXT_OBS, in a frame
    int64_t size
    int64_t nbytes
    const int64_t* bounds  # the lowest and highest value of each element of a discrete space, or NULL
    int64_t low, high  # whole numbers in this range suit every element
    int ndim
    const int64_t* shape

cdef struct Link:  # distances, in rows
    int32_t back  # to the episode's previous step; 0 at its first
    int32_t ahead  # to the last of this transition's n steps

cdef struct Episode:  # under way in one environment
    int64_t last  # the row of its latest step, or -1
    int64_t pending
    int64_t resetting  # the next step only resets the environment

cdef struct Ring:
    int64_t handle  # 0 until the ring is ready
    int lock
    bint skips_resets, linked, prioritized
    int64_t capacity, n_envs, n_step, frame_stack
    double gamma, alpha, min_priority

    int n_columns
    Column* columns
    int64_t n_rows, row_bytes, frame_bytes, obs_offset, next_obs_offset
    char* rows
    Link* links  # only with n-step or stacks
    char** first_frames  # only with stacks, where rows hold no obs: the obs of each row that begins an episode
    char* spare_frame
    Episode* episodes

    int64_t added, head, pending  # head is the row to be written next
    uint64_t random
    double top_mass
    SumTree tree


cdef inline Header* header(const Ring* ring, int64_t row) noexcept nogil:
    return <Header*>(ring.rows + row * ring.row_bytes)


cdef inline int64_t behind(const Ring* ring, int64_t row, int64_t distance) noexcept nogil:
    return row - distance + (ring.n_rows if row < distance else 0)


cdef inline int64_t stored(const Ring* ring) noexcept nogil:
    return min(ring.added, ring.capacity)


cdef Ring* ring_at(int64_t handle) except NULL nogil
cdef int add(int64_t handle, const View* values, int64_t n_values, int64_t steps) except -1 nogil
cdef int truncate(int64_t handle) except -1 nogil
cdef int64_t length(int64_t handle) except -1 nogil
