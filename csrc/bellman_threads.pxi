# Share a kernel's states among threads. bellman.pyx includes this file.

import os

from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_start_new_thread,
    PyThread_type_lock,
)
from libc.stdlib cimport free, malloc

cdef extern from "pythread.h":
    void PyThread_free_lock(PyThread_type_lock lock) nogil  # its memory is raw, so it needs no GIL


cdef struct Team:  # on the heap: on a busy machine, a thread may not start until the sweep is over
    Kernel kernel
    const Sweep* sweep
    int64_t n_states, block
    PyThread_type_lock done  # held until the last block is finished
    PyThread_type_lock guard  # of the fields below
    int64_t next_state, finished, members
    Change change


cdef void take_blocks(Team* team) noexcept nogil:
    cdef Change change
    cdef int64_t begin, end
    PyThread_acquire_lock(team.guard, WAIT_LOCK)
    while team.next_state < team.n_states:
        begin, change = team.next_state, NO_CHANGE
        end = team.next_state = min(begin + team.block, team.n_states)
        PyThread_release_lock(team.guard)
        team.kernel(team.sweep, begin, end, &change)
        PyThread_acquire_lock(team.guard, WAIT_LOCK)
        team.change.low, team.change.high = min(team.change.low, change.low), max(team.change.high, change.high)
        team.change.size = max(team.change.size, change.size)
        team.change.switched += change.switched
        team.finished += end - begin
        if team.finished == team.n_states:
            PyThread_release_lock(team.done)
    PyThread_release_lock(team.guard)


cdef void leave(Team* team) noexcept nogil:
    PyThread_acquire_lock(team.guard, WAIT_LOCK)
    team.members -= 1
    cdef bint last = team.members == 0
    PyThread_release_lock(team.guard)
    if last:
        PyThread_free_lock(team.guard)
        PyThread_free_lock(team.done)
        free(team)


cdef void assist(void* team) noexcept nogil:
    take_blocks(<Team*>team)
    leave(<Team*>team)


cdef int64_t WORK_PER_THREAD = 200_000  # entries: several times the cost of starting a thread


def thread_limit():
    setting = os.environ.get("FASTRL_NUM_THREADS")
    if not setting:
        return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
    if not setting.isdecimal() or not 1 <= int(setting) <= 1024:
        raise ValueError(f"FASTRL_NUM_THREADS must be a whole number from 1 to 1024, not {setting!r}")
    return int(setting)


cdef Change run(Kernel kernel, const Sweep* sweep, int64_t cost) except *:
    """Threads last for one sweep: a pool would not survive a fork."""
    cdef int64_t n = sweep.model.n_states, threads = cost // WORK_PER_THREAD, i
    cdef Change change = NO_CHANGE
    if threads > 1:
        threads = min(threads, thread_limit())
    if threads <= 1:
        with nogil:
            kernel(sweep, 0, n, &change)
        return change
    cdef Team* team = <Team*>malloc(sizeof(Team))
    cdef PyThread_type_lock done = PyThread_allocate_lock(), guard = PyThread_allocate_lock()
    if not team or not done or not guard:
        raise MemoryError
    team[0] = Team(kernel, sweep, n, n // (16 * threads) + 1, done, guard, 0, 0, threads, change)
    PyThread_acquire_lock(done, WAIT_LOCK)
    for i in range(threads - 1):
        if <long>PyThread_start_new_thread(assist, team) + 1 == 0:  # it failed, and the others will do its share
            leave(team)
    with nogil:
        take_blocks(team)
        PyThread_acquire_lock(done, WAIT_LOCK)
        change = team.change
        PyThread_release_lock(done)
        leave(team)
    return change
