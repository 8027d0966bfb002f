"""fastrl's kernels in Cython code, without the GIL."""

from libc.stdint cimport int64_t, uint8_t

from fastrl.kernels cimport absent, add, discounted_returns, matrix, q_learning_update, sample, scalar, vector

cdef enum:
    BATCH = 16


def returns(const double[::1] rewards, double gamma, double[::1] out):
    cdef int64_t length = min(len(rewards), len(out))
    with nogil:
        discounted_returns(vector(&rewards[0], length), gamma, absent(), absent(), absent(), vector(&out[0], length))


def learn_corridor(buffer, double[:, ::1] q, double gamma, int sweeps):
    """Store every move in a corridor whose right end pays 1, then Q-learn from replayed batches."""
    cdef int64_t handle = buffer.handle, goal = q.shape[0] - 1, state, move, next_state
    cdef double pay
    cdef uint8_t done, never = False
    cdef int64_t[BATCH] obs, action, next_obs, ids
    cdef float[BATCH] reward, discount
    cdef uint8_t[BATCH] terminated
    cdef double[BATCH] errors
    with nogil:
        for state in range(goal):
            for move in range(2):
                next_state = state + 1 if move else max(state - 1, 0)
                done = next_state == goal
                pay = done
                add(
                    handle, scalar(&state), scalar(&move), scalar(&pay), scalar(&next_state),
                    scalar(&done), scalar(&never),
                )
        for _ in range(sweeps):
            sample(
                handle, vector(&obs[0], BATCH), vector(&action[0], BATCH), vector(&reward[0], BATCH),
                vector(&next_obs[0], BATCH), vector(&terminated[0], BATCH), vector(&discount[0], BATCH),
                vector(&ids[0], BATCH), 0, absent(),
            )
            q_learning_update(
                matrix(&q[0, 0], q.shape[0], q.shape[1]), vector(&obs[0], BATCH), vector(&action[0], BATCH),
                vector(&reward[0], BATCH), vector(&next_obs[0], BATCH), vector(&terminated[0], BATCH),
                gamma, 0.5, vector(&errors[0], BATCH),
            )
