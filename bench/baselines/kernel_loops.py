"""Plain Numba loops for the table updates, with no checks, and the least work that any GAE must do."""

import numpy as np
from numba import njit


@njit
def td_update(values, obs, reward, next_obs, terminated, gamma, learning_rate):
    errors = np.empty(len(obs))
    for i in range(len(obs)):
        next_value = 0.0 if terminated[i] else values[next_obs[i]]
        errors[i] = error = reward[i] + gamma * next_value - values[obs[i]]
        values[obs[i]] += learning_rate * error
    return errors


@njit
def q_learning_update(q, obs, action, reward, next_obs, terminated, gamma, learning_rate):
    errors = np.empty(len(obs))
    for i in range(len(obs)):
        next_value = 0.0
        if not terminated[i]:
            next_value = q[next_obs[i], 0]
            for a in range(1, q.shape[1]):
                next_value = max(next_value, q[next_obs[i], a])
        errors[i] = error = reward[i] + gamma * next_value - q[obs[i], action[i]]
        q[obs[i], action[i]] += learning_rate * error
    return errors


@njit
def sarsa_update(q, obs, action, reward, next_obs, next_action, terminated, gamma, learning_rate):
    errors = np.empty(len(obs))
    for i in range(len(obs)):
        next_value = 0.0 if terminated[i] else q[next_obs[i], next_action[i]]
        errors[i] = error = reward[i] + gamma * next_value - q[obs[i], action[i]]
        q[obs[i], action[i]] += learning_rate * error
    return errors


@njit
def bare_pass(rewards, values, next_values, terminated, truncated):
    """Read each flat array once and write one."""
    out = np.empty_like(rewards)
    for i in range(len(rewards)):
        out[i] = rewards[i] + values[i] + next_values[i] + np.float32(terminated[i] | truncated[i])
    return out


@njit
def n_step_returns(rewards, next_values, gamma, n_step, terminated):
    returns = np.empty_like(rewards)
    for t in range(len(rewards)):
        total, weight = 0.0, 1.0
        for last in range(t, min(t + n_step, len(rewards))):
            total += weight * rewards[last]
            weight *= gamma
            if terminated[last]:
                weight = 0.0
                break
        returns[t] = total + weight * next_values[last]
    return returns
