"""Draw batches from a replay ring, and update their priorities."""

from libc.math cimport fabs
from libc.string cimport memcpy

from machine cimport acquire, high_product, prefetch, release
from powers cimport raise_to
from tiles cimport convert_numbers

from fastrl._core cimport sumtree
from fastrl._core.ring cimport *
from fastrl._core.sumtree cimport BATCH
from fastrl._core.views cimport *

cdef double LARGEST_PRIORITY = 1e150  # far from where a sum could overflow


cdef inline uint64_t random_bits(uint64_t* state) noexcept nogil:
    """SplitMix64 (Steele, Lea and Flood, 2014)."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline void fetch(const Ring* ring, int64_t row) noexcept nogil:
    cdef const char* start = <char*>header(ring, row)
    cdef int64_t offset = 0
    while offset < min(ring.row_bytes, 256):  # the processor finds the rest of a long row by itself
        prefetch(start + offset)
        offset += 64


cdef inline bint is_complete(const Ring* ring, int64_t row, int64_t age) noexcept nogil:
    """Only the newest rows can be pending, so most answers need not wait for the row to load."""
    return age >= ring.n_step * ring.n_envs or not ring.pending or not header(ring, row).pending


cdef inline void draw_uniform(Ring* ring, int64_t* rows, int64_t count) noexcept nogil:
    cdef uint64_t random = ring.random, size = stored(ring)
    cdef int64_t age, i = 0
    while i < count:
        age = 1 + high_product(random_bits(&random), size)
        rows[i] = behind(ring, ring.head, age)
        fetch(ring, rows[i])
        if is_complete(ring, rows[i], age):
            i += 1
    ring.random = random


cdef inline void draw_by_priority(Ring* ring, int64_t* rows, int64_t count, double beta, float* weight) noexcept nogil:
    cdef double[BATCH] targets, ratios
    cdef double total = ring.tree.sums[ring.tree.depth][0], least = ring.tree.least[ring.tree.depth][0]
    cdef int64_t i
    for i in range(count):
        targets[i] = <int64_t>(random_bits(&ring.random) >> 11) / 9007199254740992.0 * total
    sumtree.find(&ring.tree, targets, rows, count)
    for i in range(count):
        fetch(ring, rows[i])
        ratios[i] = least / ring.tree.sums[0][rows[i]]
    raise_to(ratios, count, beta)
    for i in range(count):
        weight[i] = <float>ratios[i]


cdef inline void copy_items(
    char* out, char** rows, int64_t offset, int64_t nbytes, int64_t count, int64_t stride
) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        memcpy(out + i * stride, rows[i] + offset, nbytes)


cdef inline void copy_ends(
    char* out, char** rows, int64_t offset, int64_t nbytes, int64_t count, int64_t stride, int64_t piece
) noexcept nogil:
    """Copy items of one to two pieces as a first and a last piece, which may overlap."""
    cdef int64_t i
    for i in range(count):
        memcpy(out + i * stride, rows[i] + offset, piece)
        memcpy(out + i * stride + nbytes - piece, rows[i] + offset + nbytes - piece, piece)


cdef inline void gather(
    char* out, char** rows, int64_t offset, int64_t nbytes, int64_t count, int64_t stride
) noexcept nogil:
    """Copy one column. A memcpy of constant size compiles to a move, so small sizes have branches of their own."""
    if nbytes == 1:
        copy_items(out, rows, offset, 1, count, stride)
    elif nbytes == 4:
        copy_items(out, rows, offset, 4, count, stride)
    elif nbytes == 8:
        copy_items(out, rows, offset, 8, count, stride)
    elif nbytes == 16:
        copy_items(out, rows, offset, 16, count, stride)
    elif 8 < nbytes < 16:
        copy_ends(out, rows, offset, nbytes, count, stride, 8)
    elif 16 < nbytes <= 32:
        copy_ends(out, rows, offset, nbytes, count, stride, 16)
    elif 32 < nbytes <= 64:
        copy_ends(out, rows, offset, nbytes, count, stride, 32)
    else:
        copy_items(out, rows, offset, nbytes, count, stride)


cdef void gather_stacks(
    char* out, const Ring* ring, const Column* column, const int64_t* drawn, int64_t count
) noexcept nogil:
    """Copy stacks, from their newest frames back. An episode's first frame fills what is left.

    Each frame is found through the one after it, so the whole batch goes back together and its cache misses overlap.
    """
    cdef int64_t[BATCH] rows
    cdef char* frames[BATCH]
    cdef int64_t i, k, nbytes = column.nbytes, newest = ring.frame_stack - 1
    for k in range(newest, -1, -1):
        for i in range(count):
            if k == newest:
                rows[i] = drawn[i]
            if k == newest and column.role == NEXT_OBS:
                rows[i] = behind(ring, rows[i], ring.n_rows - ring.links[rows[i]].ahead)
            elif ring.links[rows[i]].back:
                rows[i] = behind(ring, rows[i], ring.links[rows[i]].back)
            else:
                frames[i] = <char*>ring.first_frames[rows[i]]
                continue
            frames[i] = <char*>header(ring, rows[i]) + ring.next_obs_offset
            prefetch(frames[i] + column.offset)
        gather(out + k * nbytes, frames, column.offset, nbytes, count, ring.frame_stack * nbytes)


cdef inline void copy_out(
    const Ring* ring, const View* outs, int64_t done, int64_t* rows, int64_t count
) noexcept nogil:
    cdef char* starts[BATCH]
    cdef const Column* column
    cdef int64_t i, c, offset
    for i in range(count):
        starts[i] = <char*>header(ring, rows[i])
    for c in range(ring.n_columns):
        column = &ring.columns[c]
        if column.role <= NEXT_OBS and ring.frame_stack > 1:
            gather_stacks(outs[c].data + done * ring.frame_stack * column.nbytes, ring, column, rows, count)
        else:
            offset = ring.obs_offset if column.role == OBS else ring.next_obs_offset if column.role == NEXT_OBS else 0
            gather(
                outs[c].data + done * column.nbytes, starts, offset + column.offset, column.nbytes, count, column.nbytes
            )


cdef int sample(int64_t handle, const View* outs, int64_t n_outs, View ids, double beta, View weight) except -1 nogil:
    """Fill `ids`, one View for each column and, if the ring is prioritized, `weight`."""
    cdef int64_t[BATCH] rows
    cdef Ring* ring = ring_at(handle)
    cdef int64_t c, i, size, count, done = 0
    cdef const Column* column
    if n_outs != ring.n_columns:
        return bad_value("a batch of this buffer has {1} arrays besides ids, not {2}", "", ring.n_columns, n_outs)
    check_output("ids", ids, INT64, ids.size)
    for c in range(n_outs):
        column = &ring.columns[c]
        size = ids.size * column.size * (ring.frame_stack if column.role <= NEXT_OBS else 1)
        check_output(<const char*>"discount" if column.role == TRUNCATED else column.name, outs[c], column.dtype, size)
    if ring.prioritized != (weight.dtype != ABSENT):
        return bad_value("beta and weight must be given for a prioritized buffer, and only for one")
    if ring.prioritized:
        check_fraction("beta", beta)
        check_output("weight", weight, FLOAT32, ids.size)

    acquire(&ring.lock)
    if stored(ring) == ring.pending:
        release(&ring.lock)
        return bad_value("cannot sample from an empty buffer (with n_step, a step counts once its n steps are in)")
    if ring.prioritized and ring.tree.sums[ring.tree.depth][0] == 0:
        release(&ring.lock)
        return bad_value("cannot sample, since every priority is 0; use a min_priority above 0")
    while done < ids.size:
        count = min(ids.size - done, <int64_t>BATCH)
        if ring.prioritized:
            draw_by_priority(ring, rows, count, beta, <float*>weight.data + done)
        else:
            draw_uniform(ring, rows, count)
        for i in range(count):
            (<int64_t*>ids.data)[done + i] = ring.added - 1 - behind(ring, ring.head, rows[i] + 1)
        copy_out(ring, outs, done, rows, count)
        done += count
    release(&ring.lock)
    return 0


cdef int update_priorities(int64_t handle, View ids, View td_errors) except -1 nogil:
    cdef Ring* ring = ring_at(handle)
    cdef int64_t i, start = 0
    cdef double error
    if not ring.prioritized:
        return bad_value("only a prioritized buffer has priorities")
    if ids.size and not INT8 <= ids.dtype <= UINT64:
        return bad_dtype("ids", "integers", ids.dtype)
    if td_errors.size != ids.size:
        return bad_value("there are {1} ids but {2} td_errors", "", ids.size, td_errors.size)
    for i in range(0 if surely_within(ids, 0, ring.added - 1, True) else ids.size):
        if not 0 <= number_at(ids, i) < ring.added:
            return bad_index("{0} holds {1}, but {2} transitions have been added", "ids", number_at(ids, i), ring.added)
    for i in range(0 if surely_within(td_errors, -LARGEST_PRIORITY, LARGEST_PRIORITY, False) else ids.size):
        error = number_at(td_errors, i)
        if not fabs(error) <= LARGEST_PRIORITY:
            return bad_value("{0} must be finite and at most 1e150 in size, not {1}", "td_errors", error)

    acquire(&ring.lock)
    while start < ids.size:
        set_priorities(ring, ids, td_errors, start, min(ids.size - start, <int64_t>BATCH))
        start += BATCH
    sumtree.settle(&ring.tree)
    release(&ring.lock)
    return 0


cdef inline void set_priorities(Ring* ring, View ids, View td_errors, int64_t start, int64_t count) noexcept nogil:
    cdef int64_t[BATCH] ages
    cdef double[BATCH] masses
    cdef int64_t i, row
    convert_numbers(ids.data, ids.dtype, start, count, &ages[0])
    convert_numbers(td_errors.data, td_errors.dtype, start, count, &masses[0])
    for i in range(count):
        ages[i] = ring.added - ages[i]
        prefetch(ring.tree.sums[0] + behind(ring, ring.head, ages[i]))
        masses[i] = max(fabs(masses[i]), ring.min_priority)
    raise_to(masses, count, ring.alpha)
    for i in range(count):
        row = behind(ring, ring.head, ages[i])
        if 0 < ages[i] <= stored(ring) and is_complete(ring, row, ages[i]):
            ring.top_mass = max(ring.top_mass, masses[i])
            sumtree.assign(&ring.tree, row, masses[i])
