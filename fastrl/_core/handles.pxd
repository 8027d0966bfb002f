# Handles: integers that name an MDP or a replay buffer to compiled code.

from libc.stdint cimport int64_t

cdef enum Kind:
    MODEL, BUFFER

cdef int64_t register(void* target, Kind kind) except -1
cdef void forget(int64_t handle) noexcept  # 0, which is no handle, is ignored
cdef void* find(int64_t handle, Kind kind) noexcept nogil  # NULL unless it names a live object of this kind
