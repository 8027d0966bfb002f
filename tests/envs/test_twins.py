"""What `rl.make` gives for an id, against Gymnasium's own version."""

import dataclasses
import math
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastrl as rl
from fastrl.envs.trigonometry import sin_cos, small_sin_cos


def pump(obs):
    return int(obs[-1] > 0)


# Each with a policy that reaches its goal, its walls or its time limit. A balanced pole is unstable: given the
# other's actions, rounding errors grow tenfold every 30 steps.
TWINS = [
    ("CartPole-v1", {"max_episode_steps": 200}, lambda obs: int(obs[2] + 0.3 * obs[3] > 0)),
    ("CartPole-v1", {"sutton_barto_reward": True, "max_episode_steps": 12}, pump),
    ("MountainCar-v0", {}, lambda obs: 2 * pump(obs)),
    ("MountainCar-v0", {"goal_velocity": 0.045}, lambda obs: 2 * pump(obs)),
    ("MountainCarContinuous-v0", {}, lambda obs: np.float32([1.8 * pump(obs) - 0.9])),
    ("Acrobot-v1", {}, lambda obs: 2 * pump(obs)),
    ("Pendulum-v1", {}, lambda obs: np.float32([6 * pump(obs) - 3])),
    ("Pendulum-v1", {"g": 2.0}, lambda obs: np.float32([pump(obs)])),
]


@pytest.mark.parametrize(("env_id", "options", "policy"), TWINS)
def test_twin_matches_gymnasium_step_for_step(env_id, options, policy):
    twin, theirs = rl.make(env_id, **options), gym.make(env_id, **options)
    assert isinstance(twin, rl.Simulator)
    ours = rl.to_gymnasium(twin)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    theirs.action_space.seed(0)
    for episode, seed in enumerate([0, None, 5, None]):
        (obs, _), (expected, _), ended = ours.reset(seed=seed), theirs.reset(seed=seed), False
        assert_allclose(obs, expected, atol=2e-7)
        while not ended:
            action = policy(expected) if episode % 2 else theirs.action_space.sample()
            (obs, reward, *flags), (expected, their_reward, *their_flags) = ours.step(action), theirs.step(action)
            assert obs.dtype == expected.dtype
            assert_allclose(
                [*obs, reward], [*expected, their_reward], atol=1e-3 if "Box" in repr(ours.action_space) else 1e-5
            )
            assert flags[:2] == their_flags[:2]
            ended = any(flags[:2])


def test_sine_and_cosine():
    rng = np.random.default_rng(0)
    for angle in [0.0, math.pi / 4, -math.pi, 1e9, *rng.uniform(-1, 1, 300), *rng.uniform(-1e5, 1e5, 300)]:
        assert_allclose([sin_cos(angle), small_sin_cos(angle)], [(math.sin(angle), math.cos(angle))] * 2, 0, 5e-16)


@pytest.mark.parametrize(
    ("env_id", "options"),
    [("FrozenLake-v1", {}), ("FrozenLake8x8-v1", {"is_slippery": False}), ("CliffWalking-v1", {}), ("Taxi-v4", {})],
)
def test_toy_text_runs_as_its_table(env_id, options):
    mdp, theirs = rl.make(env_id, **options), gym.make(env_id, **options)
    assert isinstance(mdp, rl.MDP)
    assert mdp.max_steps == theirs.spec.max_episode_steps
    steps = rl.rollout(mdp, steps=1000, seed=0)
    for obs, action, *outcome in zip(
        steps.obs, steps.action, steps.next_obs, steps.reward, steps.terminated, strict=True
    ):
        assert tuple(outcome) in [listed[1:] for listed in theirs.unwrapped.P[obs][action]]


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("CartPole-v1", {"render_mode": "rgb_array"}),
        ("Taxi-v4", {"fickle_passenger": True}),
        ("FrozenLake-v1", {"map_name": None}),
        ("Blackjack-v1", {}),
    ],
)
def test_other_options_run_in_gymnasium(env_id, options):
    env = rl.make(env_id, **options)
    assert isinstance(env, gym.Env)
    assert options.items() <= env.spec.kwargs.items()


def test_a_table_that_does_not_describe_the_environment_is_refused():
    with pytest.raises(ValueError, match="fickle_passenger"):
        rl.MDP.from_gymnasium(gym.make("Taxi-v4", fickle_passenger=True))
    wrapped = gym.wrappers.TransformReward(gym.make("CliffWalking-v1"), lambda reward: 7.0)
    with pytest.raises(ValueError, match="TransformReward"):
        rl.MDP.from_gymnasium(wrapped)
    assert (rl.rollout(wrapped, steps=20).reward == 7).all()


def test_bad_ids_and_options():
    with pytest.raises(ValueError, match="Did you mean: `CartPole`"):
        rl.make("Cartpole-v1")
    with pytest.raises(TypeError, match="colour"):
        rl.make("CartPole-v1", colour="red")
    with pytest.raises(TypeError, match="must be a string"):
        rl.make(3)
    with pytest.raises(TypeError, match="must be an id, an MDP"):
        rl.rollout(3, steps=1)


def test_a_twin_does_not_import_scipy_or_the_planners():
    code = "import sys, fastrl as rl; rl.make('CartPole-v1'); print({'scipy.sparse', 'fastrl.mdp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_an_id_that_is_registered_again_gets_a_new_model(monkeypatch):
    assert rl.make("FrozenLake-v1") is rl.make("FrozenLake-v1")
    monkeypatch.setitem(
        gym.registry, "FrozenLake-v1", dataclasses.replace(gym.spec("FrozenLake-v1"), max_episode_steps=7)
    )
    assert rl.make("FrozenLake-v1").max_steps == 7
