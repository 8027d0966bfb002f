# Share a kernel's states among threads. bellman.pyx includes this file.

import os

from cpython.pythread cimport PyThread_start_new_thread
from libc.stdlib cimport calloc, free

from machine cimport acquire, release, sched_yield

cdef enum:  # in entries
    WORK_PER_THREAD = 150_000  # in all rounds together: several times the cost of starting a thread
    WORK_PER_ROUND = 20_000  # of one thread: several times the cost of waiting for the others


cdef struct Team:  # on the heap: on a busy machine, a thread may not start until the work is over
    Kernel kernel
    int64_t block
    int lock  # of the fields below
    Sweep sweep
    int64_t front, back  # the states between are not yet taken in this round
    int64_t finished, members
    Change change


cdef inline void next_round(Sweep* sweep) noexcept nogil:
    sweep.values, sweep.new_values = sweep.new_values, <double*>sweep.values
    sweep.rounds -= 1


cdef void take_blocks(Team* team, bint is_caller) noexcept nogil:
    """The caller works from the front and the others from the back, so that each finds its states in its own cache."""
    cdef Change change
    cdef int64_t begin, count
    acquire(&team.lock)
    while team.front < team.back or team.sweep.rounds > (0 if is_caller else 1):
        count, change = min(team.block, team.back - team.front), NO_CHANGE
        if is_caller:
            begin, team.front = team.front, team.front + count
        else:
            begin = team.back = team.back - count
        release(&team.lock)
        if count:
            team.kernel(&team.sweep, begin, begin + count, &change)
        else:  # another thread has the last block of the round
            sched_yield()
        acquire(&team.lock)
        team.change.low, team.change.high = min(team.change.low, change.low), max(team.change.high, change.high)
        team.change.size = max(team.change.size, change.size)
        team.change.switched += change.switched
        team.finished += count
        if count and team.finished == team.sweep.model.n_states:
            next_round(&team.sweep)
            if team.sweep.rounds:
                team.front, team.back, team.finished, team.change = 0, team.finished, 0, NO_CHANGE
    release(&team.lock)


cdef void leave(Team* team) noexcept nogil:
    acquire(&team.lock)
    team.members -= 1
    cdef bint last = team.members == 0
    release(&team.lock)
    if last:
        free(team)


cdef void assist(void* team) noexcept nogil:
    take_blocks(<Team*>team, False)
    leave(<Team*>team)


def thread_limit():
    setting = os.environ.get("FASTRL_NUM_THREADS")
    if not setting:
        return min(os.process_cpu_count() or 1, 8)
    if not setting.isdecimal() or not 1 <= int(setting) <= 1024:
        raise ValueError(f"FASTRL_NUM_THREADS must be a whole number from 1 to 1024, not {setting!r}")
    return int(setting)


cdef Change run(Kernel kernel, Sweep sweep, int64_t cost) except *:
    """The change of the last round. Threads last for one call: a pool would not survive a fork."""
    cdef int64_t n = sweep.model.n_states, threads = min(cost * sweep.rounds // WORK_PER_THREAD, cost // WORK_PER_ROUND)
    cdef Change change = NO_CHANGE
    if threads > 1:
        threads = min(threads, thread_limit())
    if threads <= 1:
        with nogil:
            while sweep.rounds:
                change = NO_CHANGE
                kernel(&sweep, 0, n, &change)
                next_round(&sweep)
        return change
    cdef Team* team = <Team*>calloc(1, sizeof(Team))
    if not team:
        raise MemoryError
    team.kernel, team.sweep, team.back, team.members, team.change = kernel, sweep, n, threads, change
    team.block = n // (threads * min(cost // threads // (WORK_PER_ROUND // 2), 32)) + 1
    for _ in range(threads - 1):
        if <long>PyThread_start_new_thread(assist, team) + 1 == 0:  # it failed, and the others will do its share
            leave(team)
    with nogil:
        take_blocks(team, True)
        acquire(&team.lock)
        change = team.change
        release(&team.lock)
        leave(team)
    return change
