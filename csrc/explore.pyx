"""Call a user's function for every state and action, and collect what it yields."""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t

cnp.import_array()

cdef int64_t ENDLESS = 10_000_000  # actions of one state, or outcomes of one pair
cdef int64_t LONG_LABEL = 10_000  # characters


@cython.final
cdef class Column:
    """An array that grows at its end. Its spare part is never touched, and so takes no memory."""

    cdef cnp.ndarray array
    cdef char* data
    cdef int64_t size, capacity

    def __init__(self, dtype):
        self.array = np.empty(0, dtype)

    cdef int grow(self) except -1:
        larger = np.empty(self.size * (8 if self.size < 1 << 22 else 2) or 1024, self.array.dtype)
        larger[:self.size] = self.array
        self.array, self.data, self.capacity = larger, <char*>cnp.PyArray_DATA(larger), len(larger)
        return 0

    cdef inline void* append(self, size_t item_size) except NULL:
        if self.size == self.capacity:
            self.grow()
        self.size += 1
        return self.data + (self.size - 1) * item_size

    cdef inline int add_integer(self, int64_t value) except -1:
        (<int64_t*>self.append(8))[0] = value
        return 0

    cdef inline int add_real(self, double value) except -1:
        (<double*>self.append(8))[0] = value
        return 0

    cdef inline int add_flag(self, bint value) except -1:
        (<uint8_t*>self.append(1))[0] = value
        return 0

    cdef finish(self):
        return self.array[:self.size]


@cython.final
cdef class Explorer:
    """Numbers states and actions as it meets them. `states` are those to start from; with `closed`, there are no more."""

    cdef readonly list states, actions
    cdef dict state_index, action_index
    cdef object outcomes, actions_of, is_terminal
    cdef bint closed
    cdef int64_t max_states
    cdef Column queue, queued  # the states to visit, and a flag for each state
    cdef Column pair_state, pair_action, indptr, next_state, prob, reward, terminated

    def __init__(self, outcomes, actions, states, bint closed, is_terminal, int64_t max_states):
        self.outcomes, self.is_terminal, self.closed, self.max_states = outcomes, is_terminal, closed, max_states
        self.actions_of, self.actions = (actions, []) if callable(actions) else (None, list(actions))
        self.states = list(states)
        self.state_index = {state: s for s, state in enumerate(self.states)}
        self.action_index = {action: a for a, action in enumerate(self.actions)}
        self.queue, self.pair_state, self.pair_action, self.indptr, self.next_state = [Column(np.int64) for _ in range(5)]
        self.prob, self.reward, self.queued, self.terminated = Column(float), Column(float), Column(bool), Column(bool)
        self.indptr.add_integer(0)
        for s in range(len(self.states)):
            self.queue.add_integer(s)
            self.queued.add_flag(True)

    def run(self, progress):
        """Returns the terminal states; each pair's state and action; and the pairs' outcomes, in CSR form."""
        cdef int64_t visited = 0, s, a
        terminal = []
        while visited < self.queue.size:
            s = (<int64_t*>self.queue.data)[visited]
            state = self.states[s]
            visited += 1
            if self.is_terminal is not None and self.is_terminal(state):
                terminal.append(s)
            elif self.actions_of is None:
                for a in range(len(self.actions)):
                    self.add_pair(s, state, a, self.actions[a])
            else:
                for a, action in self.allowed(state):
                    self.add_pair(s, state, a, action)
            if visited < 256 or visited % 32 == 0:
                progress.update(visited)
        columns = self.pair_state, self.pair_action, self.indptr, self.next_state, self.prob, self.reward, self.terminated
        return terminal, *[(<Column>column).finish() for column in columns]

    cdef list allowed(self, state):
        """The index and the label of each of a state's actions."""
        cdef list found = []
        try:
            for action in self.actions_of(state):
                a = self.action_index.setdefault(action, len(self.actions))
                if a == len(self.actions):
                    self.actions.append(action)
                found.append((a, action))
                if len(found) > ENDLESS:
                    raise ValueError(f"state {state!r} has more than {ENDLESS:,} actions")
        except Exception as error:
            error.add_note(f"while listing the actions of state {state!r}")
            raise
        return found

    cdef int add_pair(self, int64_t s, state, int64_t a, action) except -1:
        PyErr_CheckSignals()
        try:
            self.add_outcomes(s, state, action)
        except Exception as error:
            error.add_note(f"while listing the outcomes of {describe(state, action)}")
            raise
        self.pair_state.add_integer(s)
        self.pair_action.add_integer(a)
        return self.indptr.add_integer(self.prob.size)

    cdef inline int add_outcomes(self, int64_t s, state, action) except -1:
        cdef int64_t count = 0
        cdef tuple outcome
        cdef double prob, reward
        cdef bint ends, stays
        cdef PyObject* known
        for item in self.outcomes(state, action):
            try:
                outcome = <tuple>item if type(item) is tuple else tuple(item)
                if not 3 <= len(outcome) <= 4:
                    raise ValueError(f"it has {len(outcome)} items")
                prob, reward, ends = outcome[0], outcome[2], len(outcome) == 4 and outcome[3]
                stays = outcome[1] is state
                known = NULL if stays else PyDict_GetItemWithError(self.state_index, outcome[1])
            except (TypeError, ValueError) as error:
                raise (TypeError if isinstance(error, TypeError) else ValueError)(
                    f"{describe(state, action)} gave {item!r}, not (prob, next_state, reward[, terminated]): {error}"
                ) from None
            count += 1
            if count > ENDLESS:
                raise ValueError(f"{describe(state, action)} has more than {ENDLESS:,} outcomes")
            if prob == 0:
                continue
            if known:
                self.add_successor(<object>known, ends)
            elif stays or ends and (self.closed or outcome[1] is None):  # an ending may lead nowhere in particular
                self.add_successor(s, ends)
            else:
                self.add_successor(self.add_state(outcome[1], state, action), ends)
            self.prob.add_real(prob)
            self.reward.add_real(reward)
        return 0

    cdef inline int add_successor(self, int64_t t, bint ends) except -1:
        if not ends and not self.queued.data[t]:
            self.queued.data[t] = True
            self.queue.add_integer(t)
        self.next_state.add_integer(t)
        return self.terminated.add_flag(ends)

    cdef int64_t add_state(self, new, state, action) except -1:
        if self.closed:
            raise ValueError(f"{describe(state, action)} leads to {new!r}, which is not in states")
        if len(self.states) >= self.max_states:
            raise ValueError(
                f"more than max_states={self.max_states:,} states can be reached, the latest by "
                f"{describe(state, action)}; bound the state, or raise max_states"
            )
        if len(self.states) % 256 == 0 and label_size(new) > 10 * label_size(self.states[0]) + LONG_LABEL:
            raise ValueError(
                f"the labels of the states keep growing, as they do where a state records its whole past, and "
                f"{len(self.states):,} states were found so far; bound the state, or give states"
            )
        self.state_index[new] = len(self.states)
        self.states.append(new)
        self.queued.add_flag(False)
        return len(self.states) - 1


cdef label_size(label):
    """Labels that grow with each step would fill the memory long before max_states is reached."""
    try:
        return len(ascii(label))
    except (RecursionError, ValueError):  # nested too deeply, or an integer of thousands of digits
        return float("inf")


cdef describe(state, action):
    return f"state {repr(state) if label_size(state) < LONG_LABEL else '...'}, action {action!r}"
