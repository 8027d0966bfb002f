"""An exported model gives what `act` gives."""

import gymnasium
import numpy as np
import onnx
import pytest
from every_agent import AGENTS, Offset, small_dqn, small_ppo
from gymnasium import spaces

import fastrl as rl


@pytest.fixture
def exported(tmp_path):
    def export(agent, **options):
        path = tmp_path / "policy é.onnx"
        agent.export_onnx(path, **options)
        onnx.checker.check_model(onnx.load(path), full_check=True)
        session = pytest.importorskip("onnxruntime").InferenceSession(path.read_bytes())
        return lambda **inputs: session.run(["action"], inputs)[0]

    return export


@pytest.mark.parametrize("name", [name for name in AGENTS if "prediction" not in name])
def test_every_agent_at_any_batch_size(name, exported):
    agent = AGENTS[name](seed=0)
    agent.learn(1500)
    obs = rl.rollout(agent.env, steps=600, seed=0).obs
    if depth := AGENTS[name].keywords.get("frame_stack"):
        obs = obs.reshape(-1, depth, *obs.shape[1:])
    run = exported(agent)
    for batch in (obs, obs[:1], obs[:7]):
        expected = agent.act(batch)
        assert run(obs=batch).dtype == expected.dtype
        np.testing.assert_allclose(run(obs=batch), expected, atol=1e-5)


def test_continuous_actions_are_normalised_and_bounded(exported):
    agent = small_ppo("Pendulum-v1", normalize=True, seed=0)
    agent.learn(600)
    agent.network.params += np.random.default_rng(1).normal(size=len(agent.network.params))  # far enough to be clipped
    obs = np.random.default_rng(0).normal(0, 3, (300, 3)).astype(np.float32)
    actions = exported(agent)(obs=obs)
    assert (actions.min(), actions.max()) == (-2, 2)
    np.testing.assert_allclose(actions, agent.act(obs), atol=1e-3)


@pytest.mark.parametrize("family", [rl.QLearning, small_dqn, rl.REINFORCE], ids=["table", "dqn", "reinforce"])
def test_offsets_tuples_and_masks(family, exported):
    agent = family(Offset, seed=0)
    agent.learn(3000)
    assert exported(agent)(obs=np.array([10, 11])).tolist() == [-1, 1]
    masks = np.array([[False, True, False], [True, False, True]])
    assert exported(agent, mask=True)(obs=np.array([10, 11]), mask=masks).tolist() == [0, 1]

    agent = family("Blackjack-v1", seed=0)
    agent.learn(2000)
    hands = np.random.default_rng(0).integers([4, 1, 0], [22, 11, 2], (100, 3))
    actions = exported(agent)(**{f"obs.{part}": hands[:, part].copy() for part in range(3)})
    assert actions.tolist() == [agent.act(tuple(hand)) for hand in hands]

    agent = family(rl.envs.gambler(), seed=0)
    states = np.arange(1, 100)
    actions = exported(agent)(obs=states)
    assert agent.env.mask[states, actions].all()
    assert actions.tolist() == agent.act(states).tolist()


def test_a_dict_of_mixed_parts(exported):
    space = spaces.Dict({"place": spaces.Box(-5, 5, (2, 2)), "gear": spaces.Discrete(3, start=1)})

    def observe(obs):
        return {"place": obs.reshape(2, 2), "gear": 1 + int(obs[0] > 0)}

    agent = small_dqn(gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), observe, space), seed=0)
    rng = np.random.default_rng(0)
    obs = {"place": rng.normal(size=(60, 2, 2)).astype(np.float32), "gear": rng.integers(1, 4, 60)}
    actions = exported(agent)(**{f"obs.{key}": part for key, part in obs.items()})
    assert actions.tolist() == agent.act(obs).tolist()
