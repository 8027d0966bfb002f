"""Users annotate with names that only a type checker imports, so nothing may evaluate their annotations."""

import pickle
from typing import TYPE_CHECKING

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import fastrl as rl
from fastrl.experiments.fingerprints import fingerprint

if TYPE_CHECKING:
    from numpy.typing import NDArray


def reset(state: NDArray, params, rng):
    state[0] = 0


def step(state: NDArray, action, params, rng):
    return action, True


def always_one(obs: NDArray):
    return 1


class Mine(rl.QLearning):
    table: NDArray

    def __init__(self, env, start: NDArray = 0.0, seed=None):
        super().__init__(env, initial_values=start, seed=seed)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_simulator_and_a_policy(compiled):
    env = rl.Simulator(reset, step, state_size=1, action_space=Discrete(2), compiled=compiled)
    pickled = pickle.dumps(env)
    assert fingerprint(pickle.loads(pickled)) == fingerprint(env)
    assert rl.rollout(env, always_one, steps=3).reward.tolist() == [1, 1, 1]


def test_an_agent_of_ones_own(tmp_path):
    Mine("FrozenLake-v1", 2.0).save(tmp_path / "agent.npz")
    assert np.max(rl.load(tmp_path / "agent.npz", agent_class=Mine).q) == 2


def test_reading_annotations_does_not_change_a_fingerprint():
    class Settings:
        rate: float = 0.5

    before = fingerprint(Settings)
    assert Settings.__annotations__ == {"rate": float}
    assert fingerprint(Settings) == before
