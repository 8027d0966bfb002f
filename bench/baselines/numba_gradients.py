"""Tabular policy gradients as plain Numba loops, on the models of `numba_loops`."""

import math

import numpy as np
from numba import njit

from .numba_loops import SMALLEST_TRACE, move


@njit(inline="always")
def softmax(preferences, probs):
    best, total = preferences.max(), 0.0
    for action in range(len(probs)):
        probs[action] = math.exp(preferences[action] - best)
        total += probs[action]
    for action in range(len(probs)):
        probs[action] /= total


@njit(inline="always")
def draw(probs):
    rest, action = np.random.random() - probs[0], 0
    while rest > 0 and action < len(probs) - 1:
        action += 1
        rest -= probs[action]
    return action


@njit
def actor_critic(successors, cumulative_probs, rewards, steps, lam, gamma=0.99, actor_rate=0.02, critic_rate=0.1):
    """Its traces are sparse."""
    n_states, n_actions = rewards.shape
    theta, values, probs = np.zeros(rewards.shape), np.zeros(n_states), np.zeros(n_actions)
    theta_traces, value_traces, active = np.zeros(rewards.shape), np.zeros(n_states), np.zeros(n_states, np.int64)
    state, n_active = 0, 0
    for _ in range(steps):
        softmax(theta[state], probs)
        action = draw(probs)
        next_state = move(successors, cumulative_probs, state, action)
        error = rewards[state, action] + gamma * values[next_state] - values[state]
        if lam == 0:
            values[state] += critic_rate * error
            for other in range(n_actions):
                theta[state, other] += actor_rate * error * ((other == action) - probs[other])
        else:
            if value_traces[state] == 0:
                active[n_active] = state
                n_active += 1
            value_traces[state] += 1
            for other in range(n_actions):
                theta_traces[state, other] += (other == action) - probs[other]
            kept = 0
            for seen in active[:n_active]:
                decay = gamma * lam if value_traces[seen] > SMALLEST_TRACE else 0.0
                values[seen] += critic_rate * error * value_traces[seen]
                value_traces[seen] *= decay
                for other in range(n_actions):
                    theta[seen, other] += actor_rate * error * theta_traces[seen, other]
                    theta_traces[seen, other] *= decay
                active[kept] = seen
                kept += decay > 0
            n_active = kept
        state = next_state
    return theta


@njit
def reinforce(successors, cumulative_probs, rewards, steps, horizon, gamma=0.99, learning_rate=2**-9):
    """With no baseline, and a step of SGD after each episode."""
    theta, probs = np.zeros(rewards.shape), np.zeros((horizon, rewards.shape[1]))
    states, actions = np.zeros(horizon + 1, np.int64), np.zeros(horizon, np.int64)
    for _ in range(steps // horizon):
        for t in range(horizon):
            softmax(theta[states[t]], probs[t])
            actions[t] = draw(probs[t])
            states[t + 1] = move(successors, cumulative_probs, states[t], actions[t])
        total = 0.0
        for t in range(horizon - 1, -1, -1):
            total = rewards[states[t], actions[t]] + gamma * total
            for action in range(rewards.shape[1]):
                theta[states[t], action] += learning_rate * total * ((action == actions[t]) - probs[t, action])
    return theta
