"""A training loop of your own in Numba: Q-learning with prioritized replay, in a corridor whose right end pays 1."""

import numpy as np
from gymnasium.spaces import Discrete
from numba import njit

import fastrl as rl
from fastrl import kernels

GAMMA = 0.9


@njit(cache=True, nogil=True)
def train(handle, q, steps, rng):
    obs, action, next_obs, ids = np.empty((4, 16), np.int64)
    reward, discount, weight = np.empty((3, 16), np.float32)
    terminated, errors = np.empty(16, np.bool_), np.empty(16)
    state = 0
    for _ in range(steps):
        move = rng.integers(0, 2)
        next_state = state + 1 if move else max(state - 1, 0)
        done = next_state == len(q) - 1
        kernels.add(handle, state, move, 1.0 if done else 0.0, next_state, done, False)
        state = 0 if done else next_state

        # The corridor is deterministic, so there is no bias for the weights to correct.
        kernels.sample(handle, obs, action, reward, next_obs, terminated, discount, ids, beta=0.4, weight=weight)
        kernels.q_learning_update(q, obs, action, reward, next_obs, terminated, GAMMA, 0.5, out=errors)
        kernels.update_priorities(handle, ids, errors)


if __name__ == "__main__":
    buffer = rl.PrioritizedReplayBuffer(1000, Discrete(5), Discrete(2), gamma=GAMMA, seed=0)
    q = np.zeros((5, 2))
    train(buffer.handle, q, 2000, np.random.default_rng(0))
    print("values:", q.max(axis=1).round(3).tolist())
