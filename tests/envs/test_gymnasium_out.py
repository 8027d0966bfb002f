"""`to_gymnasium` and `make_vec`, under Gymnasium's own tools."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector
from numpy.testing import assert_array_equal

import fastrl as rl


def counter(allowed=None):
    """Has no randomness, so that copies can be compared however they draw."""

    def step(state, action, params, rng):
        state[:] = state[0] + action, 1 - state[1], action
        return action, state[0] >= 6

    return rl.Simulator(
        lambda state, params, rng: state.__setitem__(2, 1),
        step,
        state_size=3,
        action_space=Discrete(3, start=1),
        observation_space=Dict(a=Box(0, 9), b=MultiBinary(1), c=Discrete(3, start=1)),
        allowed=allowed,
        max_steps=3,
        compiled=False,
    )


def corridor():
    def outcomes(state, action):
        yield 1.0, state + action, action, state + action >= 4

    return rl.MDP.from_function(
        outcomes, actions=lambda state: [1, 2] if state % 2 else [0, 1, 2], start=0, max_steps=3
    )


@pytest.mark.filterwarnings("ignore:.*(infinity|normalized space|having a spec|was replaced)")
@pytest.mark.parametrize(
    "env", ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "FrozenLake-v1", counter, corridor, rl.envs.maximization_bias]
)
def test_check_env(env):
    check_env(rl.to_gymnasium(env))


@pytest.mark.filterwarnings("ignore:.*was replaced")
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("make", [counter, corridor])
def test_make_vec_is_gymnasiums_sync_vector_env(make, mode):
    ours = rl.make_vec(make, 5, autoreset_mode=mode)
    theirs = SyncVectorEnv([lambda: rl.to_gymnasium(make)] * 5, autoreset_mode=mode)
    assert isinstance(ours, gym.vector.VectorEnv) and ours.metadata["autoreset_mode"] is mode
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert data_equivalence(ours.reset(seed=0), theirs.reset(seed=0))
    ours.action_space.seed(0)
    for _ in range(30):
        actions = ours.action_space.sample()
        result = ours.step(actions)
        assert data_equivalence(result, theirs.step(actions))
        if mode is AutoresetMode.DISABLED and (ended := result[2] | result[3]).any():
            assert data_equivalence(*(envs.reset(options={"reset_mask": ended}) for envs in (ours, theirs)))


def test_many_copies_each_follow_gymnasiums_physics():
    envs, reference = rl.make_vec("CartPole-v1", 40), gym.make("CartPole-v1").unwrapped
    obs, _ = envs.reset(seed=0)
    assert len(np.unique(obs[:, 0])) == 40
    ended, restarts = np.zeros(40, bool), 0
    for actions in np.random.default_rng(0).integers(2, size=(25, 40)):
        next_obs, reward, terminated, truncated, _ = envs.step(actions)
        for i in np.flatnonzero(~ended):
            reference.state, reference.steps_beyond_terminated = obs[i].astype(float), None
            expected, _, fallen, _, _ = reference.step(actions[i])
            assert np.allclose(next_obs[i], expected, atol=1e-6) and terminated[i] == fallen
        assert (abs(next_obs[ended]) <= 0.05).all()
        assert_array_equal(reward, ~ended)
        obs, ended, restarts = next_obs, terminated | truncated, restarts + ended.sum()
    assert restarts > 10


def test_vector_wrappers():
    envs = vector.RecordEpisodeStatistics(rl.make_vec(rl.make("Pendulum-v1", max_episode_steps=4), 3))
    envs = vector.NormalizeReward(vector.NormalizeObservation(vector.ClipAction(envs)))
    envs = vector.DictInfoToList(vector.FlattenObservation(envs))
    envs.reset(seed=0)
    infos = [envs.step(envs.action_space.sample())[4] for _ in range(9)]
    assert [[info["episode"]["l"] for info in step if info] for step in infos if any(step)] == [[4, 4, 4]] * 2


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1"])
def test_seeds_copies_and_pickles(env_id):
    def play(env):
        return [
            env.step([1] * 40 if hasattr(env, "num_envs") else 1)[0]
            for _ in range(8 if hasattr(env, "num_envs") else 1)
        ]

    for env in rl.to_gymnasium(env_id), rl.make_vec(env_id, 40):
        env.reset(seed=3)
        copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
        first = play(env)
        env.reset(seed=3)
        for other in env, *copies:
            assert_array_equal(play(other), first)
        for other in copies:
            assert_array_equal(other.reset(seed=4)[0], env.reset(seed=4)[0])


def test_forbidden_actions():
    env = rl.to_gymnasium(corridor())
    env.reset()
    assert env.step(1)[4]["action_mask"].tolist() == [0, 1, 1]
    with pytest.warns(UserWarning, match="replaced by the first allowed"):
        assert env.step(0)[1] == 1
    envs = rl.make_vec(corridor(), 2, forbidden="raise")
    envs.reset()
    envs.step([0, 1])
    with pytest.raises(ValueError, match="action 0 of copy 1 is not allowed"):
        envs.step([0, 0])


def test_bad_calls_lose_nothing():
    env, envs = rl.to_gymnasium("CartPole-v1"), rl.make_vec("CartPole-v1", 2)
    for each, action in (env, 0), (envs, [0, 0]):
        with pytest.raises(gym.error.ResetNeeded):
            each.step(action)
        each.reset(seed=0)
    untouched = copy.deepcopy(envs)
    for action, error in [(2, ValueError), (-1, ValueError), (0.5, ValueError), ("left", TypeError), (None, TypeError)]:
        with pytest.raises(error, match="action"):
            env.step(action)
        with pytest.raises(error, match="action"):
            envs.step([0, action])
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        envs.step([0])
    assert data_equivalence(envs.step(np.array([[1.0], [0.0]])), untouched.step([True, False]))
    pendulum = rl.to_gymnasium("Pendulum-v1")
    pendulum.reset()
    with pytest.raises(ValueError, match="NaN"):
        pendulum.step([np.nan])


def test_gymnasiums_own_environments_pass_through():
    env = gym.make("Blackjack-v1")
    assert rl.to_gymnasium(env) is env
    assert isinstance(rl.make_vec("Blackjack-v1", 2), SyncVectorEnv)
    with pytest.raises(ValueError, match="pass an id, or a function"):
        rl.make_vec(env, 2)
    with pytest.raises(ValueError, match="n_envs must be at least 1"):
        rl.make_vec("CartPole-v1", 0)
