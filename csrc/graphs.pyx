"""Walks over the graph of a Model, whose edges are the outcomes that can happen."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t

from fastrl._core.model cimport Arrays, Model, successor


cdef enum:
    UNSEEN = -1
    FINISHED = 0x7FFFFFFF


cdef predecessors(const Arrays* m, const uint8_t[::1] usable):
    """The states with an edge to state t, each once, are state[first[t]:first[t + 1]]."""
    cdef int64_t[::1] first = np.zeros(m.n_states + 2, np.int64)
    cdef int32_t[::1] state = None, last_seen_from
    cdef int64_t s, pair, k, t
    cdef bint filling, all_usable = usable is None
    for filling in range(2):  # count, then fill
        last_seen_from = np.full(m.n_states, -1, np.int32)
        with nogil:
            for s in range(m.n_states):
                for pair in range(m.pair_start[s], m.pair_start[s + 1]):
                    if not (all_usable or usable[pair]):
                        continue
                    for k in range(m.row_start[pair], m.row_start[pair + 1]):
                        t = successor(m, pair, k)
                        if last_seen_from[t] != s and m.prob[k] > 0:
                            last_seen_from[t] = s
                            if filling:
                                state[first[t + 1]] = s
                            first[t + 2 - filling] += 1
        if not filling:
            np.cumsum(first.base, out=first.base)
            state = np.empty(first[m.n_states + 1], np.int32)
    return first, state


def search_back(Model model, targets, usable=None):
    """Breadth first, against the edges of the usable pairs, from the states flagged in `targets`.

    Returns the states that can reach a target, nearest first, and each state's distance in steps, or -1.
    """
    cdef int64_t[::1] first
    cdef int32_t[::1] state
    first, state = predecessors(&model.c, None if usable is None else usable.view(np.uint8))
    cdef int32_t[::1] queue = np.empty(model.n_states, np.int32), distance = targets.astype(np.int32) - 1
    cdef int64_t head = 0, tail = np.count_nonzero(targets), t, k
    queue.base[:tail] = np.flatnonzero(targets)
    with nogil:
        while head < tail:
            t = queue[head]
            head += 1
            for k in range(first[t], first[t + 1]):
                if distance[state[k]] < 0:
                    distance[state[k]] = distance[t] + 1
                    queue[tail] = state[k]
                    tail += 1
    return queue.base[:tail], distance.base


def head_for(Model model, const int32_t[::1] distance, usable=None):
    """Each state's usable pair that can end or shorten the distance, and does so most on average; -1 if none."""
    cdef const Arrays* m = &model.c
    cdef const uint8_t[::1] may_use = None if usable is None else usable.view(np.uint8)
    cdef int64_t[::1] pairs = np.full(m.n_states, -1)
    cdef int64_t s, pair, k
    cdef double mean, least
    cdef bint nearer
    for s in range(m.n_states):
        least = INFINITY
        for pair in range(m.pair_start[s], m.pair_start[s + 1]):
            if may_use is None or may_use[pair]:
                mean, nearer = 0, m.ends[pair]
                for k in range(m.row_start[pair], m.row_start[pair + 1]):
                    mean += m.prob[k] * (distance[successor(m, pair, k)] + 1)
                    nearer |= m.prob[k] > 0 and distance[successor(m, pair, k)] < distance[s]
                if nearer and mean < least:
                    least, pairs[s] = mean, pair
    return pairs.base


def absorbing(Model model):
    """Flags the states that no action leaves for another."""
    cdef const Arrays* m = &model.c
    cdef uint8_t[::1] flags = np.zeros(m.n_states, np.uint8)
    cdef int64_t s
    for s in range(m.n_states):
        flags[s] = never_leaves(m, s)
    return flags.base.view(np.bool_)


cdef inline bint never_leaves(const Arrays* m, int64_t s) noexcept:
    cdef int64_t pair, k
    for pair in range(m.pair_start[s], m.pair_start[s + 1]):
        for k in range(m.row_start[pair], m.row_start[pair + 1]):
            if successor(m, pair, k) != s and m.prob[k] > 0:
                return False
    return True


def search_forward(Model model, const int64_t[::1] pairs, sources=None):
    """Depth first under a policy, from the states flagged in `sources` or from all, by Tarjan's method.

    Returns the states that it reaches, in postorder: but for cycles, each comes after those that it leads to. Then each
    state's recurrent class, counted from 0, or -1 if the chain leaves it for good or does not reach it.
    """
    cdef const Arrays* m = &model.c
    cdef const uint8_t[::1] is_source = None if sources is None else sources.view(np.uint8)
    cdef int32_t[::1] order = np.empty(m.n_states, np.int32), label = np.full(m.n_states, -1, np.int32)
    cdef int32_t[::1] path = np.empty(m.n_states, np.int32), stack = np.empty(m.n_states, np.int32)
    cdef int32_t[::1] low = np.full(m.n_states, UNSEEN, np.int32)  # the lowest place on the stack that a state leads to
    cdef int64_t[::1] entry = np.empty(m.n_states, np.int64)  # the next to try, at each depth of the path
    cdef uint8_t[::1] leaves = np.zeros(m.n_states, np.uint8)  # whether a state has a way out of its component
    cdef int64_t root, s, t, pair, k, end, depth = 0, top = 0, reached = 0, classes = 0
    cdef bint closed, from_all = sources is None
    with nogil:
        for root in range(m.n_states):
            t = root if low[root] == UNSEEN and (from_all or is_source[root]) else -1
            while t >= 0 or depth:
                if t >= 0:  # enter it
                    path[depth], entry[depth] = t, m.row_start[max(pairs[t], 0)]
                    stack[top], low[t], leaves[t] = t, top, pairs[t] < 0 or m.ends[pairs[t]]
                    depth, top = depth + 1, top + 1
                s, k = path[depth - 1], entry[depth - 1]
                pair = pairs[s]
                end = m.row_start[pair + 1] if pair >= 0 else k
                while k < end:
                    t = successor(m, pair, k)
                    if not m.runs or m.prob[k] > 0:
                        if low[t] == UNSEEN:
                            break
                        leaves[s] |= low[t] == FINISHED
                        low[s] = min(low[s], low[t])
                    k += 1
                entry[depth - 1] = k
                if k < end:
                    continue
                order[reached] = s
                t, reached, depth = -1, reached + 1, depth - 1
                if stack[low[s]] == s:  # with the states above it on the stack, it makes a component
                    end, top, closed = top, low[s], True
                    for k in range(top, end):
                        closed &= not leaves[stack[k]]
                    for k in range(top, end):
                        low[stack[k]], label[stack[k]] = FINISHED, classes if closed else -1
                    classes += closed
    return order.base[:reached], label.base


def acyclic_order(Model model):
    """The states, each after all others that any of its pairs leads to. None, and usually at once, if there is a cycle."""
    cdef const Arrays* m = &model.c
    cdef int32_t[::1] order = np.empty(m.n_states, np.int32), path = np.empty(m.n_states, np.int32)
    cdef int64_t[:, ::1] resume = np.empty((m.n_states, 2), np.int64)  # the pair and entry, at each depth of the path
    cdef uint8_t[::1] entered = np.zeros(m.n_states, np.uint8), finished = np.zeros(m.n_states, np.uint8)
    cdef int64_t root, s, t, pair, k, depth = 0, count = 0
    for root in range(m.n_states):
        s, pair, k = root, m.pair_start[root], m.row_start[m.pair_start[root]]
        while not finished[root]:
            entered[s] = True
            if pair == m.pair_start[s + 1]:
                order[count], finished[s] = s, True
                count += 1
                if depth:
                    depth -= 1
                    s, pair, k = path[depth], resume[depth, 0], resume[depth, 1]
                continue
            for k in range(k, m.row_start[pair + 1]):
                t = successor(m, pair, k)
                if not finished[t] and t != s and m.prob[k] > 0:
                    if entered[t]:
                        return None
                    path[depth], resume[depth, 0], resume[depth, 1] = s, pair, k
                    s, pair, depth = t, m.pair_start[t], depth + 1
                    break
            else:
                pair += 1
            k = m.row_start[pair]
    return order.base


def drop_dead_ends(kept_flags, const int64_t[::1] owner, const int64_t[::1] first, const int64_t[::1] entering):
    """Drop each pair that can enter a state with no kept pair, until none is left. Updates `kept_flags`.

    Pair i belongs to state owner[i]. The pairs that can enter state t are entering[first[t]:first[t + 1]].
    """
    cdef uint8_t[::1] kept = kept_flags.view(np.uint8)
    cdef int64_t[::1] left = np.bincount(np.asarray(owner)[kept_flags], minlength=first.shape[0] - 1)
    cdef int64_t[::1] dead = np.argsort(left.base != 0, kind="stable")  # a stack, which starts with those that have none
    cdef int64_t n = np.count_nonzero(left.base == 0), t, k, pair
    with nogil:
        while n:
            n -= 1
            t = dead[n]
            for k in range(first[t], first[t + 1]):
                pair = entering[k]
                if kept[pair]:
                    kept[pair] = False
                    left[owner[pair]] -= 1
                    if left[owner[pair]] == 0:
                        dead[n] = owner[pair]
                        n += 1
