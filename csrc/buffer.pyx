"""The Python edge of a replay ring: it owns the memory, and turns arguments into Views."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject_GenericGetDict
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy

from machine cimport acquire, release

from fastrl._core cimport handles, sampling, sumtree
from fastrl._core.nesting cimport flatten, nest
from fastrl._core.ring cimport *
from fastrl._core.views cimport *

from types import SimpleNamespace

import numpy as np

from fastrl._core.views import DTYPES

cnp.import_array()

cdef object CACHE_LINE = 64


class Batch(SimpleNamespace):
    """Sampled transitions: obs, action, reward, next_obs, terminated, discount, ids, and any weight and extras."""


cdef char* address(array):
    return cnp.PyArray_BYTES(<cnp.ndarray?>array)


@cython.auto_pickle(False)
cdef class Storage:
    cdef Ring ring
    cdef list memory
    cdef tuple names, fields, plans
    cdef dict extra_plans
    cdef list nested_plans
    cdef object rows, links, episodes, masses
    cdef bint vectorized, needs_final_obs
    cdef object small_batch  # up to this size, a batch surely fits in memory

    def _allocate(self, layout, settings, uint64_t random):
        cdef Ring* ring = &self.ring
        if self.memory is not None:
            raise RuntimeError("a buffer can be initialised only once")
        if len(layout.columns) > MAX_COLUMNS:
            raise ValueError(f"a transition may have at most {MAX_COLUMNS} arrays, not {len(layout.columns)}")
        self.memory = []
        self.plans, self.extra_plans = layout.plans, layout.extra_plans
        self.nested_plans = [plan for plan in (*self.plans, *self.extra_plans.values()) if type(plan) is not str]
        self.vectorized = settings.n_envs is not None
        self.needs_final_obs, ring.skips_resets = settings.autoreset == "SameStep", settings.autoreset == "NextStep"
        ring.capacity, ring.n_envs, ring.gamma = settings.capacity, settings.n_envs or 1, settings.gamma
        ring.n_step, ring.frame_stack, ring.linked = settings.n_step, settings.frame_stack, settings.linked
        ring.n_rows, ring.row_bytes, ring.frame_bytes = settings.n_rows, layout.row_bytes, layout.frame_bytes
        ring.obs_offset, ring.next_obs_offset = layout.obs_offset, layout.next_obs_offset
        ring.random, ring.top_mass = random, 1
        self.small_batch = 2**28 // layout.sample_bytes(settings.frame_stack)

        self.names = tuple(column.name for column in layout.columns)
        self.fields = tuple(column.field for column in layout.columns)
        ring.n_columns = len(layout.columns)
        ring.columns = <Column*>self.hold(np.zeros(ring.n_columns * sizeof(Column), np.uint8))
        for c, column in enumerate(layout.columns):
            low, high = column.common_range
            ring.columns[c] = Column(
                name=self.hold(np.frombuffer(column.name.encode() + b"\0", np.uint8)),
                role=column.role,
                dtype=DTYPES.index(column.dtype),
                offset=column.offset,
                size=column.nbytes // column.dtype.itemsize,
                nbytes=column.nbytes,
                bounds=NULL,
                low=low,
                high=high,
                ndim=len(column.shape),
                shape=<int64_t*>self.hold(np.array(column.shape, np.int64)),
            )
            if column.bounds is not None:
                ring.columns[c].bounds = <int64_t*>self.hold(column.bounds)

        rows = np.zeros(ring.n_rows * ring.row_bytes + CACHE_LINE, np.uint8)
        self.rows = rows[-rows.ctypes.data % CACHE_LINE:][:ring.n_rows * ring.row_bytes].reshape(ring.n_rows, -1)
        self.links = np.zeros((ring.n_rows if ring.linked else 0, 2), np.int32)
        self.episodes = np.tile(np.array([-1, 0, 0], np.int64), (ring.n_envs, 1))
        ring.rows, ring.links = address(self.rows), <Link*>address(self.links)
        ring.episodes = <Episode*>address(self.episodes)
        if ring.frame_stack > 1:
            ring.first_frames = <char**>calloc(ring.n_rows, sizeof(char*))
            if ring.first_frames == NULL:
                raise MemoryError
        ring.prioritized = settings.alpha is not None
        self.masses = np.zeros(0)
        if ring.prioritized:
            ring.alpha, ring.min_priority = settings.alpha, settings.min_priority
            self.masses = sumtree.allocate(&ring.tree, ring.n_rows)[:ring.n_rows]
        ring.handle = handles.register(ring, handles.BUFFER)

    cdef char* hold(self, array) except NULL:
        self.memory.append(array)
        return address(array)

    def __dealloc__(self):
        handles.forget(self.ring.handle)
        free_frames(self.ring.first_frames, min(self.ring.added, self.ring.n_rows))
        free(self.ring.spare_frame)

    @property
    def handle(self):
        """Names this buffer to fastrl.kernels, for as long as the buffer lives."""
        return self.ring.handle

    @property
    def added(self):
        """How many transitions have ever been stored, which is the id of the next."""
        return self.ring.added

    def __len__(self):
        """How many transitions can be sampled."""
        return length(self.ring.handle)

    def truncate(self):
        """End every episode under way, as if its latest step had been truncated. Call it when you reset early."""
        truncate(self.ring.handle)

    def add(self, obs, action, reward, next_obs, terminated, truncated, *, info=None, **extras):
        """Store one step, as `env.step` gave it. With `n_envs`, each argument has one entry for each environment."""
        self.write(self.leaves((obs, action, reward, next_obs, terminated, truncated), extras), False, info, False)

    def extend(self, obs, action, reward, next_obs, terminated, truncated, *, info=None, **extras):
        """Store many steps, with time on axis 0. `info` is a list with one entry for each step."""
        self.write(self.leaves((obs, action, reward, next_obs, terminated, truncated), extras), True, info, False)

    cdef tuple leaves(self, tuple arguments, dict extras):
        """One value for each column."""
        ring_at(self.ring.handle)
        if not (extras or self.extra_plans or self.nested_plans):
            return arguments
        cdef list leaves = []
        for i in range(len(arguments)):
            flatten(self.plans[i], arguments[i], leaves)
        for name, plan in self.extra_plans.items():
            if name not in extras:
                raise TypeError(f"the extra {name} is missing")
            flatten(plan, extras.pop(name), leaves)
        if extras:
            raise TypeError(f"this buffer has no extra named {', '.join(extras)}")
        return tuple(leaves)

    cdef int write(self, tuple values, bint many, info, bint has_final_obs) except -1:
        cdef Ring* ring = ring_at(self.ring.handle)
        cdef View[MAX_COLUMNS] views
        cdef int64_t[MAX_COLUMNS] scratch
        cdef int64_t[2] leading
        cdef const Column* column
        cdef int c, axis, n_leading = many + self.vectorized
        cdef bint right
        cdef list keep = []
        leading[0], leading[many] = 1, ring.n_envs
        for c in range(min(ring.n_columns, len(values))):
            column = &ring.columns[c]
            if column.dtype == FLOAT16:
                keep.append(to_float16(values[c], self.names[c]))
                views[c] = view_of(keep[len(keep) - 1])
            else:
                views[c] = read(values[c], <str>self.names[c], &scratch[c], keep)
            if many and c == 0:
                leading[0] = views[0].length
            right = views[c].ndim == n_leading + column.ndim
            for axis in range(views[c].ndim if right else 0):
                right &= (<cnp.ndarray>keep[len(keep) - 1]).shape[axis] == (
                    leading[axis] if axis < n_leading else column.shape[axis - n_leading]
                )
            if not right and not (many and leading[0] == 0 and views[c].length == 0):
                shape = [leading[axis] for axis in range(n_leading)]
                shape += [column.shape[axis] for axis in range(column.ndim)]
                found = keep[len(keep) - 1].shape if views[c].ndim else ()
                raise ValueError(f"{self.names[c]} must have shape {tuple(shape)}, not {found}")
        if self.needs_final_obs and not has_final_obs and any_ended(ring, views):
            return self.write(self._with_final_obs(values, info, many), many, info, True)
        return add(ring.handle, views, len(values), leading[0] if many else 1)

    def sample(self, batch_size):
        """Draw `batch_size` transitions uniformly, with replacement."""
        return self.draw(batch_size, 0)

    def _sample(self, batch_size, beta):
        return self.draw(batch_size, read_number(beta, "beta"))

    cdef object draw(self, batch_size, double beta):
        cdef Ring* ring = ring_at(self.ring.handle)
        cdef View[MAX_COLUMNS] views
        cdef int64_t[66] shape
        cdef const Column* column
        cdef int c, stacked
        if type(batch_size) is not int or not 0 < batch_size <= self.small_batch:
            batch_size = self._checked_batch_size(batch_size)
        shape[0] = batch_size
        batch = Batch.__new__(Batch)
        cdef dict arrays = PyObject_GenericGetDict(batch, NULL)
        for c in range(ring.n_columns):
            column = &ring.columns[c]
            stacked = column.role <= NEXT_OBS and ring.frame_stack > 1
            shape[1] = ring.frame_stack
            memcpy(&shape[1 + stacked], column.shape, column.ndim * sizeof(int64_t))
            arrays[self.fields[c]] = array = new_array(1 + stacked + column.ndim, shape, column.dtype)
            views[c] = view_of(array)
        arrays["ids"] = ids = new_array(1, shape, INT64)
        weight = None
        if ring.prioritized:
            arrays["weight"] = weight = new_array(1, shape, FLOAT32)
        sampling.sample(ring.handle, views, ring.n_columns, view_of(ids), beta, view_of(weight))
        for plan in self.nested_plans:
            arrays[plan[0]] = nest(plan, arrays)
        return batch

    def _update_priorities(self, ids, td_errors):
        ids, td_errors = as_array(ids, "ids"), as_array(td_errors, "td_errors")
        if not cnp.PyArray_SAMESHAPE(ids, td_errors):
            raise ValueError(f"td_errors must have the shape of ids, {ids.shape}, not {td_errors.shape}")
        sampling.update_priorities(self.ring.handle, view_of(ids), view_of(td_errors))

    def _read_state(self, bint copy):
        """The contents at one moment. Without `copy`, the rows are a read-only view of the live ones."""
        cdef Ring* ring = ring_at(self.ring.handle)
        cdef int64_t row, used, added, starts
        cdef char* frame
        while True:  # arrays cannot be made under the lock, so start again if a thread changed their sizes meanwhile
            used = min(ring.added, ring.n_rows)
            starts = count_frames(ring, used)
            live = {"rows": self.rows[:used], "links": self.links[:used], "masses": self.masses[:used]}
            live["episodes"] = self.episodes
            state = {name: np.empty_like(array) if copy or name != "rows" else array for name, array in live.items()}
            pairs = [(state[name], array) for name, array in live.items() if state[name] is not array]
            state["first_frames"] = np.empty((starts, ring.frame_bytes), np.uint8)
            frame = address(state["first_frames"])
            acquire(&ring.lock)
            if used == min(ring.added, ring.n_rows) and starts == count_frames(ring, used):
                break
            release(&ring.lock)
        for target, source in pairs:
            memcpy(address(target), address(source), cnp.PyArray_NBYTES(source))
        for row in range(used if starts else 0):
            if ring.first_frames[row]:
                memcpy(frame, ring.first_frames[row], ring.frame_bytes)
                frame += ring.frame_bytes
        cdef uint64_t random = ring.random
        cdef double top_mass = ring.top_mass
        added = ring.added
        release(&ring.lock)
        state["rows"].flags.writeable = copy
        return state | {"added": added, "random": np.array([random], np.uint64), "top_mass": top_mass}

    def _write_state(
        self, rows, links, masses, episodes, first_frames, int64_t added, random, double top_mass, bint copy
    ):
        """Take over contents that replay.state.checked has passed."""
        cdef Ring* ring = ring_at(self.ring.handle)
        cdef int64_t row, pending = episodes[:, 1].sum()
        cdef uint64_t random_word = random[0]
        cdef char** frames = NULL
        if ring.frame_stack > 1:
            frames = <char**>calloc(ring.n_rows, sizeof(char*))
            if frames == NULL:
                raise MemoryError
            for row, frame in zip(np.flatnonzero(links[:, 0] == 0), first_frames):
                frames[row] = <char*>malloc(ring.frame_bytes + 1)
                if frames[row] == NULL:
                    free_frames(frames, ring.n_rows)
                    raise MemoryError
                memcpy(frames[row], address(frame), ring.frame_bytes)
        if ring.prioritized:
            masses = np.pad(masses, (0, ring.n_rows - len(masses)))
        old_rows = self.rows  # not to be freed under the lock
        alignment = CACHE_LINE if ring.row_bytes <= 2 * CACHE_LINE else 8  # long rows straddle lines anyway
        suitable = len(rows) == ring.n_rows and rows.flags.writeable and rows.ctypes.data % alignment == 0
        new_rows = rows if suitable and not copy else old_rows
        pairs = [(new_rows, rows), (self.links, links), (self.masses, masses), (self.episodes, episodes)]
        acquire(&ring.lock)
        self.rows, ring.rows = new_rows, address(new_rows)
        for target, source in pairs:
            if address(target) != address(source):
                memcpy(address(target), address(source), cnp.PyArray_NBYTES(source))
        free_frames(ring.first_frames, min(ring.added, ring.n_rows))
        ring.first_frames, ring.added, ring.head, ring.pending = frames, added, added % ring.n_rows, pending
        ring.random, ring.top_mass = random_word, top_mass
        if ring.prioritized:
            sumtree.rebuild(&ring.tree)
        release(&ring.lock)


cdef bint any_ended(const Ring* ring, const View* values) noexcept:
    cdef int64_t c, i
    for c in range(ring.n_columns):
        for i in range(values[c].size if ring.columns[c].role >= TERMINATED else 0):
            if number_at(values[c], i):
                return True
    return False


cdef int64_t count_frames(const Ring* ring, int64_t used) noexcept:
    cdef int64_t row, count = 0
    for row in range(used if ring.frame_stack > 1 else 0):
        count += ring.links[row].back == 0
    return count


cdef void free_frames(char** frames, int64_t count) noexcept:
    cdef int64_t row
    for row in range(count if frames else 0):
        free(frames[row])
    free(frames)


cdef object to_float16(value, name):
    if type(value) is cnp.ndarray and cnp.PyArray_TYPE(value) == cnp.NPY_FLOAT16 and cnp.PyArray_ISCARRAY_RO(value):
        return value
    array = as_array(value, name)
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float16)
    if (np.isinf(narrow) != np.isinf(array)).any():
        raise ValueError(f"{name} holds a value that does not fit its dtype, float16")
    return narrow
