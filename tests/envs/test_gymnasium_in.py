"""Gymnasium environments under fastrl's loops."""

from types import MappingProxyType

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import concatenate, create_empty_array

import fastrl as rl
from fastrl.envs.registry import Source


class Scripted(gym.Env):
    """Shows samples of its space, pays its action, and keeps a log. `change` edits what each step returns."""

    def __init__(self, observation_space, action_space=None, change=lambda result: result):
        self.observation_space, self.action_space = observation_space, action_space or Discrete(3, start=-1)
        self.change, self.shown, self.actions, self.seeds = change, [], [], []
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.actions.append(action)
        self.shown.append(self.observation_space.sample())
        return self.change((self.shown[-1], np.sum(action), len(self.shown) % 4 == 0, False, {}))


def replacing(position, value):
    return lambda result: (*result[:position], value, *result[position + 1 :])


SPACES = [
    Discrete(2, start=10),
    Box(-1, 1, (3,)),
    Box(-1, 1, (), np.float64),
    Box(0, 255, (2, 3, 2), np.uint8),
    Box(-9, 9, (2,), np.int16),
    MultiDiscrete([[2, 3], [4, 5]], start=[[-1, 0], [7, 2]]),
    MultiDiscrete([2, 3], start=[4, 1], dtype=np.uint8),
    MultiBinary((2, 2)),
    Tuple([Discrete(3, start=-5), Box(0, 1, (2,))]),
    Dict(z=Tuple([MultiBinary(2), Discrete(4)]), a=Dict(b=Box(0, 1, (1, 2)))),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_every_space_arrives_unchanged(space):
    env, seen = Scripted(space), []
    steps = rl.rollout(env, lambda obs: seen.append(obs) or -1, steps=9)
    assert data_equivalence(steps.next_obs, concatenate(space, env.shown, create_empty_array(space, 9)), exact=True)
    assert all(obs in space for obs in seen)
    assert env.actions == steps.action.tolist() == [-1] * 9


def test_observations_are_copied_before_the_next_step():
    shared = np.zeros(4)

    def count_in_place(result):
        shared[:] += 1
        return (shared[::2], *result[1:])

    steps = rl.rollout(Scripted(Box(0, 9, (2,)), change=count_in_place), steps=3)
    assert steps.next_obs[:, 0].tolist() == [1, 2, 3]


def test_unusual_results_are_read_like_usual_ones():
    usual = (np.float32([0.5, 1]), 2.0, False, True, {"action_mask": np.int8([0, 1, 1])})
    lists = ([0.5, 1], np.int8(2), np.False_, 1, {"action_mask": [False, True, True]})
    odd = [(0.5, np.float16(1)), np.array([2]), 0, np.True_, MappingProxyType({"action_mask": (0.0, 1.0, 1.0)})]
    for result in usual, lists, odd:
        steps = rl.rollout(Scripted(Box(0, 1, (2,)), change=lambda _, result=result: result), steps=1)
        read = steps.next_obs, steps.reward, steps.terminated, steps.truncated, steps.next_mask
        assert [column[0].tolist() for column in read] == [[0.5, 1], 2, False, True, [False, True, True]]


def test_offsets_apply_both_ways_after_loading_too(tmp_path):
    env = Scripted(Discrete(2, start=10), change=lambda result: [result[0], -result[1], *result[2:]])
    agent = rl.QLearning(env, gamma=0, seed=0)
    agent.learn(500)
    agent.save(tmp_path / "agent.npz")
    assert set(env.actions) == {-1, 0, 1}
    for each in agent, rl.load(tmp_path / "agent.npz", env=env):
        assert (each.q.shape, each.act(11), each.act([10, 11]).tolist()) == ((2, 3), -1, [-1, -1])


@pytest.mark.parametrize("make_agent", [rl.QLearning, lambda env, seed: rl.REINFORCE(env, hidden=(16,), seed=seed)])
def test_blackjacks_tuples_suit_tables_and_networks(make_agent):
    agent = make_agent("Blackjack-v1", seed=0)
    agent.learn(8000)
    assert agent.act((20, 10, 0)) == 0  # stick


def test_masks_are_obeyed():
    steps = rl.rollout(gym.make("Taxi-v4"), steps=300, seed=0)
    taxi = gym.make("Taxi-v4").unwrapped
    assert steps.mask.tolist() == [taxi.action_mask(obs).tolist() for obs in steps.obs]
    assert steps.mask[np.arange(300), steps.action].all()
    assert rl.rollout(Scripted(Discrete(2)), steps=5).mask is None


def test_only_the_first_reset_is_seeded():
    envs = [Scripted(Discrete(2)) for _ in range(3)]
    for env, seed in zip(envs, [1, 1, 2], strict=True):
        rl.rollout(env, episodes=3, seed=seed)
    assert envs[0].seeds == envs[1].seeds != envs[2].seeds
    assert type(envs[0].seeds[0]) is int and envs[0].seeds[1:] == [None, None]


def test_wrappers_run_as_given():
    env = gym.wrappers.TransformReward(gym.make("Pendulum-v1", max_episode_steps=5), lambda reward: 2)
    assert rl.rollout(env, episodes=2).episodes.returns.tolist() == [10, 10]


def test_continuous_actions_are_new_arrays_within_their_space():
    env = Scripted(Discrete(2), Box(np.float32([[0, -np.inf]]), np.float32([[1, 2]])))
    assert np.array_equal(rl.rollout(env, steps=20, seed=0).action, env.actions)
    assert len(np.unique(env.actions)) == 40


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (replacing(0, [0.5, np.nan]), ValueError, "observation at step 1"),
        (replacing(0, [0.5]), ValueError, r"shape \(2,\)"),
        (replacing(0, None), TypeError, "must hold numbers"),
        (replacing(1, np.inf), ValueError, "reward at step 1"),
        (replacing(1, None), TypeError, "reward must be one number"),
        (replacing(1, np.ones(2)), TypeError, "reward must be one number"),
        (replacing(4, {"action_mask": [1, 0]}), ValueError, "each of 3 actions"),
        (replacing(4, {"action_mask": [0, 0, 0]}), ValueError, "allows no action"),
        (replacing(4, {"action_mask": [0, -np.inf, 0]}), ValueError, "1 for an allowed action"),
        (lambda result: result[:4], TypeError, "must return .obs, reward, terminated, truncated, info"),
        (lambda result: {}["missing"], KeyError, "missing"),
    ],
)
def test_faulty_environments(change, error, message):
    with pytest.raises(error, match=message):
        rl.rollout(Scripted(Box(0, 1, (2,)), change=change), steps=3)


def test_unsupported_environments():
    with pytest.raises(TypeError, match="observation space Text"):
        rl.rollout(Scripted(Text(3)), steps=1)
    with pytest.raises(TypeError, match="action space MultiBinary"):
        rl.rollout(Scripted(Discrete(2), MultiBinary(2)), steps=1)
    with pytest.raises(TypeError, match="not a vector"):
        rl.rollout(gym.make_vec("CartPole-v1", 2), steps=1)


@pytest.mark.parametrize("name", ["CliffWalking-v1", "MountainCar-v0"])
def test_playing_with_an_instance_between_runs_truncates_the_episode(name):
    env = gym.make(name)
    agent = rl.QLearning(env, features=rl.features.Grid(), seed=0)
    agent.learn(2)
    assert not len(agent.learn(2))
    env.step(0)
    agent.learn(2)
    assert agent.episodes.lengths.tolist() == [4] and agent.episodes.truncated.all()


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: gym.wrappers.TimeLimit(env, 5)], ids=["bare", "wrapped"])
def test_only_an_instance_that_nobody_else_holds_is_closed(wrap):
    closed = []

    class Closing(Scripted):
        def close(self):
            closed.append(True)

    kept = Closing(Discrete(2))
    for argument in (wrap(kept), lambda: wrap(kept)):
        rl.rollout(argument, steps=2)
        Source(argument).open(0, fresh=True).close()
    assert not closed
    rl.rollout(lambda: wrap(Closing(Discrete(2))), steps=2)
    assert len(closed) == 1
    assert Source(lambda: wrap(gym.make("CartPole-v1"))).open(0).owns_instance


class Corridor(gym.Env):
    """It has no time limit and draws no random numbers."""

    observation_space, action_space = Discrete(100), Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.place, {}

    def step(self, action):
        self.place += 1
        return self.place, 1.0, False, False, {}


def test_playing_with_an_instance_cuts_the_episode_and_changing_a_setting_does_not():
    env = Corridor()
    env.level, agent = 1, rl.QLearning(env)
    agent.learn(3)
    env.level = 2
    agent.learn(4)
    env.reset()
    agent.learn(2)
    assert (agent.episodes.lengths.tolist(), env.place) == ([7], 2)


def test_actions_that_fill_a_small_dtype():
    env = Scripted(Discrete(2), Discrete(100, start=28, dtype=np.int8))
    assert rl.rollout(env, lambda obs: {127: 1.0}, steps=2).action.tolist() == [127, 127]
