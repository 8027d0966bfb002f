"""The table of live handles. A handle is looked up, never followed, so no integer can lead a kernel to stray memory.

Its low bits are a slot of the table, and the rest a serial number that is never used again. Writers hold the GIL.
"""

cdef enum:
    SLOTS = 1 << 20  # pages that are never touched take no memory

cdef struct Slot:
    int64_t handle  # 0 while the slot is free
    void* target  # or the next free slot
    Kind kind

cdef Slot[SLOTS] slots
cdef Slot* first_free = NULL
cdef int64_t used = 0, serial = 1 << 20  # so that no size or index is a handle


cdef int64_t register(void* target, Kind kind) except -1:
    global first_free, used, serial
    cdef Slot* slot = first_free
    if slot:
        first_free = <Slot*>slot.target
    elif used < SLOTS:
        slot, used = &slots[used], used + 1
    else:
        raise ValueError(f"at most {SLOTS:,} buffers and MDPs can have handles at once")
    serial += 1
    slot[0] = Slot(serial * SLOTS + (slot - &slots[0]), target, kind)
    return slot.handle


cdef void forget(int64_t handle) noexcept:
    global first_free
    cdef Slot* slot = &slots[handle & (SLOTS - 1)]
    if handle:
        slot.handle, slot.target, first_free = 0, first_free, slot


cdef void* find(int64_t handle, Kind kind) noexcept nogil:
    cdef const Slot* slot = &slots[handle & (SLOTS - 1)]
    return slot.target if handle and slot.handle == handle and slot.kind == kind else NULL
