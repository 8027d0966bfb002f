# The Bellman sweep, for other compiled code. `model` is what `handles.find` gives for `mdp.handle`.

from libc.stdint cimport int64_t


cdef int64_t n_states(const void* model) noexcept nogil

# new_values[s] = max over a of r(s, a) + gamma * E[values[next state]], and policy[s] = the first such a; both are 0 in
# terminal states. Each array has n_states(model) entries, and they must not overlap. Runs on the calling thread.
cdef void bellman_sweep(
    const void* model, const double* values, double gamma, double* new_values, int64_t* policy
) noexcept nogil
