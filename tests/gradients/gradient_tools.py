"""Small problems, and slow but plain references in float64."""

import itertools

import gymnasium
import numpy as np

import fastrl as rl


def finite_differences(function, x, step=1e-5):
    x = np.asarray(x, float)
    nudges = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + nudge) - function(x - nudge)) / (2 * step) for nudge in nudges], x.shape)


def log_softmax(preferences):
    gaps = preferences - preferences.max(axis=-1, keepdims=True)
    return gaps - np.log(np.exp(gaps).sum(axis=-1, keepdims=True))


def masked_mdp(*, ends=True, max_steps=None):
    """Five states and three actions, of which two pairs are forbidden. With `ends`, the last state is terminal."""
    rng = np.random.default_rng(0)
    mask = np.ones((5, 3), bool)
    mask[0, 1] = mask[2, 0] = False
    P, R = rng.dirichlet(np.ones(5), (5, 3)), rng.normal(2, 1, (5, 3))
    start = [0.6, 0.3, 0.1, 0, 0]
    return rl.MDP.from_arrays(P, R, mask=mask, terminal=[4] if ends else None, start_probs=start, max_steps=max_steps)


def tanh_network(sizes, params, x):
    for n_in, n_out in itertools.pairwise(sizes):
        weight, bias, params = np.split(params, [n_in * n_out, (n_in + 1) * n_out])
        outputs = x @ weight.reshape(n_in, n_out) + bias
        x = np.tanh(outputs)
    return outputs


class Recorder(gymnasium.Env):
    """Random observations and rewards. Its episodes take turns to terminate and to be truncated, after `length` steps.

    `log` gets (obs, action, reward, next_obs, terminated, truncated) for each step.
    """

    def __init__(self, length, log, *, observation_space=None, action_space=None):
        self.observation_space = observation_space or gymnasium.spaces.Discrete(4)
        self.action_space = action_space or gymnasium.spaces.Discrete(3)
        self.length, self.log, self.episodes = length, log, 0

    def _observe(self):
        space = self.observation_space
        discrete = isinstance(space, gymnasium.spaces.Discrete)
        self.obs = self.np_random.integers(space.n) if discrete else self.np_random.uniform(space.low, space.high)
        self.obs = self.obs.astype(space.dtype)
        return self.obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.elapsed, self.episodes = 0, self.episodes + 1
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.elapsed += 1
        obs, reward, ended = self.obs, self.np_random.normal(0.5), self.elapsed == self.length
        flags = ended and self.episodes % 2 == 1, ended and self.episodes % 2 == 0
        self.log.append((obs, np.copy(action), reward, self._observe(), *flags))
        return self.obs, reward, *flags, {}


class Aim(gymnasium.Env):
    """One step, whose best action is 3 plus the observation. The reward is minus the squared miss."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Box(0, 5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.float32([2 * self.np_random.random() - 1])
        return self.obs, {}

    def step(self, action):
        return self.obs, -(float(action[0] - 3 - self.obs[0]) ** 2), True, False, {}


def columns(log):
    return [np.array(column) for column in zip(*log, strict=True)]
