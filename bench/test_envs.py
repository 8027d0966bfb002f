"""Environments: the Gymnasium interfaces, rollouts, and the cost of running a Python environment."""

import collections
import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numba import njit

import fastrl as rl

TWINS = ["CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1", "Pendulum-v1"]


def sampled(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def vector_steps(envs, actions):
    envs.reset(seed=0)

    def run():
        for batch in actions:
            envs.step(batch)

    return run


@pytest.mark.parametrize(("n_envs", "target"), [(1, 2), (8, 2), (1024, 3), (65_536, 2)])
def test_make_vec_cart_pole(race, n_envs, target):
    ours = rl.make_vec("CartPole-v1", n_envs)
    theirs = gym.make_vec("CartPole-v1", n_envs, vectorization_mode="vector_entry_point")
    actions = sampled(ours.action_space, min(1000, max(300_000 // n_envs, 20)))
    baselines = {"Gymnasium's NumPy version": vector_steps(theirs, actions)}
    race(vector_steps(ours, actions), baselines, target=target, per=n_envs * len(actions))


@pytest.mark.parametrize("env_id", [*TWINS[1:], "FrozenLake-v1"])
def test_make_vec_1024(race, env_id):
    ours, theirs = rl.make_vec(env_id, 1024), gym.make_vec(env_id, 1024, vectorization_mode="sync")
    actions = sampled(ours.action_space, 4)
    baselines = {"SyncVectorEnv": vector_steps(theirs, actions)}
    race(vector_steps(ours, actions), baselines, target=2, per=1024 * len(actions), rounds=5)


def single_steps(env, actions):
    env.reset(seed=0)

    def run():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return run


@pytest.mark.parametrize("env_id", [*TWINS, "FrozenLake-v1"])
def test_to_gymnasium(race, env_id):
    ours = rl.to_gymnasium(env_id)
    actions = sampled(ours.action_space, 3000)
    race(
        single_steps(ours, actions),
        {"Gymnasium": single_steps(gym.make(env_id), actions)},
        target=3 if env_id == TWINS[0] else 2,
        per=3000,
    )


@pytest.mark.parametrize("env_id", TWINS)
def test_rollout_of_twin(race, env_id):
    race(lambda: rl.rollout(env_id, steps=100_000, seed=0), per=100_000)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Acrobot-v1", "Taxi-v4"])
def test_make(race, env_id):
    race(lambda: rl.make(env_id), {"Gymnasium": lambda: gym.make(env_id)}, rounds=3)


def reset_drift(state, params, rng):
    state[0] = rng.uniform(-1, 1)


def step_drift(state, action, params, rng):
    state[0] += params.push * (action - 1) + 0.01 * rng.standard_normal()
    return -abs(state[0]), abs(state[0]) > 5


def reset_queues(state, params, rng):
    state[:] = 0


def step_queues(state, action, params, rng):
    for queue in range(len(state)):
        if rng.random() < params.arrival[queue]:
            state[queue] = min(state[queue] + 1, 20)
    if state[action] > 0 and rng.random() < params.service:
        state[action] -= 1
    return -state.sum(), False


def step_counter(state, action, params, rng):
    state[0] += action - params.drift
    return state[0], state[0] > 50


SIMULATORS = {
    "drift": (reset_drift, step_drift, 1, 3, {"push": 0.1}),
    "queues": (reset_queues, step_queues, 4, 4, {"arrival": np.array([0.1, 0.2, 0.2, 0.3]), "service": 0.9}),
    "counter": (reset_queues, step_counter, 2, 2, {"drift": 0.4}),
}


@njit
def threshold(obs):
    return 0 if obs[0] > 0 else 1


def hand_written(reset, step, size, n_actions, params, at_random=True):
    reset, step = njit(reset), njit(step)
    params = collections.namedtuple("Params", params)(**params)

    @njit
    def loop(n, params, rng):
        obs, next_obs, action, reward = np.empty((n, size)), np.empty((n, size)), np.empty(n, np.int64), np.empty(n)
        terminated, truncated = np.empty(n, np.bool_), np.empty(n, np.bool_)
        state, elapsed = np.zeros(size), 0
        reset(state, params, rng)
        for t in range(n):
            for i in range(size):
                obs[t, i] = state[i]
            action[t] = int(rng.random() * n_actions) if at_random else threshold(state)
            reward[t], terminated[t] = step(state, action[t], params, rng)
            for i in range(size):
                next_obs[t, i] = state[i]
            elapsed += 1
            truncated[t] = elapsed == 200 and not terminated[t]
            if terminated[t] or truncated[t]:
                reset(state, params, rng)
                elapsed = 0
        return obs, action, reward, next_obs, terminated, truncated

    return lambda n: loop(n, params, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("policy", "steps"), [("random", 1000), ("random", 50_000), ("random", 1_000_000), ("compiled", 50_000)]
)
@pytest.mark.parametrize("name", SIMULATORS)
def test_rollout_of_simulator(race, name, policy, steps):
    reset, step, size, n_actions, params = SIMULATORS[name]
    env = rl.Simulator(
        reset, step, state_size=size, action_space=spaces.Discrete(n_actions), params=params, max_steps=200
    )
    loop = hand_written(*SIMULATORS[name], at_random=policy == "random")
    ours = functools.partial(rl.rollout, env, None if policy == "random" else threshold, steps=steps, seed=0)
    race(ours, {"@njit loop": lambda: loop(steps)}, target=1 / 1.3, per=steps)


def reset_walk(state, params, rng):
    state[0] = 50


def step_walk(state, action, params, rng):
    state[0] += 2 * action - 1 if rng.random() < params.grip else 1 - 2 * action
    return -1.0, not 0 < state[0] < 99


def test_q_learning_on_a_simulator(race):
    both = {"observation_space": spaces.Discrete(100), "action_space": spaces.Discrete(2)}
    agent = rl.QLearning(rl.Simulator(reset_walk, step_walk, state_size=1, params={"grip": 0.8}, **both), seed=0)
    race(lambda: agent.learn(1_000_000), per=1_000_000)


class Idle(gym.Env):
    """Does next to nothing, so that what a loop adds to a step stands out."""

    def __init__(self, observation_space, action_space, masked=False):
        self.observation_space, self.action_space = observation_space, action_space
        self.obs, self.info = observation_space.sample(), {"action_mask": np.ones(2, np.int8)} if masked else {}

    def reset(self, *, seed=None, options=None):
        return self.obs, self.info

    def step(self, action):
        return self.obs, 1.0, False, False, self.info


TWO, FOUR = spaces.Discrete(2), spaces.Box(-1, 1, (4,))
IDLE = {
    "discrete": (spaces.Discrete(9), TWO),
    "masked": (spaces.Discrete(9), TWO, True),
    "tuple": (spaces.Tuple([TWO] * 3), TWO),
    "box": (FOUR, TWO),
    "dict": (spaces.Dict(a=FOUR, b=FOUR, c=TWO), TWO),
    "continuous": (FOUR, FOUR),
}


@pytest.mark.parametrize("name", IDLE)
def test_python_environment(race, name):
    env, steps = Idle(*IDLE[name]), 50_000
    bare = single_steps(env, [env.action_space.sample()] * steps)
    if name in ("discrete", "masked", "tuple"):
        ours = functools.partial(rl.QLearning(env, seed=0).learn, steps)
    else:  # a network's own work would hide the environment's
        ours = functools.partial(rl.rollout, env, steps=steps, seed=0)
    race(ours, {"bare loop": bare}, limit=1e-6, beyond_baseline=True, per=steps)
