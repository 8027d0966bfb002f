"""Saving and loading agents."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from every_agent import AGENTS, Offset, assert_same, small_dqn, small_ppo
from gymnasium.spaces import Discrete

import fastrl as rl

every_agent = pytest.mark.parametrize("make", AGENTS.values(), ids=AGENTS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "étude 学習 1.npz"


def test_training_resumes_bit_for_bit_in_a_new_process(python, tmp_path):
    for name, make in AGENTS.items():
        agent = make(seed=1)
        agent.learn(777)
        agent.save(tmp_path / f"{name}.npz")
    python("""
        from pathlib import Path
        import fastrl as rl

        for path in Path().glob("*.npz"):
            agent = rl.load(path)
            agent.learn(1223)
            agent.save(path)
    """)
    for name, make in AGENTS.items():
        whole = make(seed=1)
        whole.learn(2000)
        assert_same(rl.load(tmp_path / f"{name}.npz"), whole)


@every_agent
def test_a_new_agent_and_its_evaluations_resume_too(make, path):
    agent = make()
    agent.evaluate(1, max_steps=20)
    agent.save(path)
    loaded = rl.load(path)
    assert type(loaded) is type(agent)
    for twin in (agent, loaded):
        twin.learn(300)
    assert_same(agent, loaded)
    np.testing.assert_equal(*(twin.evaluate(3, max_steps=50, sample=True).rows for twin in (agent, loaded)))


@every_agent
def test_a_file_for_acting_acts_the_same_and_cannot_learn(make, path):
    agent = make(seed=0)
    agent.learn(600)
    agent.save(path)
    full_size = path.stat().st_size
    agent.save(path, acting_only=True)
    assert path.stat().st_size < full_size
    rl.load(path).save(path)
    loaded = rl.load(path)
    for sample in (False, True):
        np.testing.assert_equal(*(a.evaluate(3, seed=1, max_steps=60, sample=sample).rows for a in (agent, loaded)))
    with pytest.raises(ValueError, match="acting_only"):
        loaded.learn(1)


def test_a_file_for_acting_is_little_more_than_the_weights(path):
    agent = rl.DQN("CartPole-v1", seed=0)
    agent.learn(1500)
    agent.save(path, acting_only=True)
    assert path.stat().st_size < 1.5 * agent.network.params.nbytes


def drift_reset(state, params, rng):
    state[0] = rng.uniform(-1, 1)


def drift_step(state, action, params, rng):
    state[0] += params.push * (action - 1) + 0.01 * rng.standard_normal()
    return -abs(state[0]), abs(state[0]) > 5


def test_a_users_simulator_must_be_given_and_then_resumes_exactly(path):
    env = rl.Simulator(drift_reset, drift_step, state_size=1, action_space=Discrete(3), params={"push": 0.1})
    agent = small_dqn(env, seed=0)
    agent.learn(123)
    agent.save(path)
    with pytest.raises(ValueError, match=r"étude.*pass it as env"):
        rl.load(path)
    loaded = rl.load(path, env)
    for twin in (agent, loaded):
        twin.learn(200)
    assert_same(agent, loaded)

    agent.save(path, acting_only=True)
    assert rl.load(path).act([0.5]) == agent.act([0.5])
    with pytest.raises(ValueError, match="pass env"):
        rl.load(path).evaluate(1)


@pytest.mark.parametrize("family", [rl.Sarsa, small_dqn, rl.REINFORCE], ids=["table", "dqn", "reinforce"])
def test_a_python_environment_is_rebuilt_and_its_episode_truncated(family, path):
    agent = family(gymnasium.make("Taxi-v4", max_episode_steps=30), seed=0)
    agent.learn(40)
    agent.save(path)
    loaded = rl.load(path)
    loaded.learn(30)
    assert isinstance(loaded.env, gymnasium.Env)
    assert loaded.episodes.lengths.tolist() == [30, 10, 30]
    assert loaded.episodes.truncated.all()
    np.testing.assert_equal(loaded.episodes.rows[0], agent.episodes.rows[0])


def test_options_and_changed_parameters_of_a_twin_are_rebuilt(path):
    agent = small_ppo(rl.make("Pendulum-v1", g=3.0, max_episode_steps=25).with_params(mass=0.5), seed=0)
    agent.learn(100)
    agent.save(path)
    np.testing.assert_equal(*(twin.evaluate(2, seed=0).rows for twin in (agent, rl.load(path))))


def test_a_changed_or_random_instance_is_not_rebuilt_as_another(path):
    longer = gymnasium.make("CartPole-v1")
    longer.unwrapped.length = 2.0
    for env in (longer, gymnasium.make("FrozenLake-v1", map_name=None), rl.make("FrozenLake-v1", map_name=None)):
        small_dqn(env).save(path)
        with pytest.raises(ValueError, match="pass it as env"):
            rl.load(path)


def test_defaults_that_depend_on_the_environment_are_kept(path):
    rl.PPO(gymnasium.make("CartPole-v1"), seed=0).save(path)
    assert rl.load(path).learn(100).lengths.sum() > 0

    agent = rl.Sarsa("MountainCar-v0", features=rl.features.TileCoding(), seed=0)
    agent.learn(2000)
    agent.save(path)
    wider = gymnasium.make("MountainCar-v0")
    wider.observation_space = gymnasium.spaces.Box(-3, 3, (2,))
    np.testing.assert_equal(rl.load(path, wider).predict([-0.5, 0]), agent.predict([-0.5, 0]))


def test_a_policy_that_is_a_function_is_given_again(path):
    def push(obs):
        return 2 * int(obs[1] > 0)

    agent = rl.TDPrediction("MountainCar-v0", push, features=rl.features.TileCoding(), seed=0)
    agent.learn(150)
    agent.save(path)
    with pytest.raises(ValueError, match="policy"):
        rl.load(path)
    loaded = rl.load(path, policy=push)
    for twin in (agent, loaded):
        twin.learn(150)
    assert_same(agent, loaded)


def test_a_file_for_acting_keeps_the_masks_that_were_seen(path):
    class Masked(Offset):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": np.array([0, 1, 1], np.int8)}

        def step(self, action):
            return *super().step(action)[:4], {"action_mask": np.array([0, 1, 1], np.int8)}

    agent = rl.QLearning(Masked, seed=0)
    agent.learn(50)
    agent.save(path, acting_only=True)
    assert rl.load(path).act(10) == 0


def test_a_bad_env_is_not_blamed_on_the_file(path):
    rl.QLearning("FrozenLake-v1").save(path)
    with pytest.raises(TypeError, match="env must be"):
        rl.load(path, 3)


def test_a_wrapper_is_not_dropped_in_silence(path):
    small_dqn(gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), abs)).save(path)
    with pytest.raises(ValueError, match="pass it as env"):
        rl.load(path)


def test_a_module_that_a_file_names_is_never_imported(path, python):
    path.with_name("own_worlds.py").write_text(
        "import gymnasium\ngymnasium.register('Own-v0', 'every_agent:Offset')\nprint('imported')\n"
    )
    python(f"import fastrl as rl; rl.QLearning('own_worlds:Own-v0').save({str(path)!r})")
    code = f"""
        import fastrl as rl
        try:
            rl.load({str(path)!r})
        except ValueError as error:
            print("env" in str(error))
    """
    assert python(code) == "True"
    assert rl.load(path, Offset).steps == 0


@pytest.mark.parametrize(
    ("saved_on", "given"),
    [
        ("FrozenLake-v1", "FrozenLake8x8-v1"),
        ("CartPole-v1", "Acrobot-v1"),
        ("MountainCar-v0", "MountainCarContinuous-v0"),
    ],
)
def test_a_mismatched_environment_is_refused(saved_on, given, path):
    rl.REINFORCE(saved_on).save(path)
    with pytest.raises(ValueError, match=r"étude.*learned"):
        rl.load(path, given)


def test_an_agent_moves_to_another_environment_with_the_same_spaces(path):
    agent = rl.QLearning(rl.envs.maze("S...\n...G"), seed=0)
    agent.learn(1001)
    agent.save(path)
    for other in (rl.envs.maze("G...\n...S", slip=0.2), partial(rl.to_gymnasium, agent.env)):
        loaded = rl.load(path, other)
        np.testing.assert_equal(loaded.q, agent.q)
        assert len(loaded.learn(episodes=5)) == 5


class Curious(rl.QLearning):
    def __init__(self, env, curiosity=0.5):
        super().__init__(env, epsilon=curiosity)


def test_a_users_class_must_be_given(path):
    Curious("FrozenLake-v1").save(path)
    with pytest.raises(ValueError, match="agent_class"):
        rl.load(path)
    with pytest.raises(ValueError, match="not a Sarsa"):
        rl.load(path, agent_class=rl.Sarsa)
    assert type(rl.load(path, agent_class=Curious)) is Curious


def test_changing_an_argument_afterwards_does_not_change_the_file(path):
    policy = np.zeros(16, int)
    agent = rl.TDPrediction("FrozenLake-v1", policy, seed=0)
    policy[:] = 2
    agent.save(path)
    assert rl.load(path).act(5) == 0


def test_a_file_is_plain_arrays_and_json(path):
    small_dqn("CartPole-v1").save(path)
    assert os.listdir(path.parent) == [path.name]
    with np.load(path, allow_pickle=False) as arrays:
        assert all(array.dtype.kind in "biuf" for array in arrays.values())
        header = json.loads(arrays["header"].tobytes())
    assert (header["fastrl_format"], header["kind"], header["class"]) == (1, "agent", "DQN")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("on_overflow", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "kill"])
def test_a_failed_save_leaves_the_old_file_whole(on_overflow, path, python):
    rl.envs.maze("SG").save(path)
    before = path.read_bytes()
    code = f"""
        import os, resource, signal
        import fastrl as rl

        large = rl.envs.maze("S" + "." * 3000 + "G")
        large.save("trial.npz")
        if not os.fork():
            signal.signal(signal.SIGXFSZ, signal.{on_overflow})
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
            try:
                large.save({str(path)!r})
            except OSError:
                os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]) in (7, -signal.SIGXFSZ))
    """
    assert python(code) == "True"
    assert path.read_bytes() == before
    assert on_overflow == "SIG_DFL" or not list(path.parent.glob("*.partial"))


def test_saving_names_a_bad_place(tmp_path):
    agent = rl.QLearning("FrozenLake-v1")
    with pytest.raises(IsADirectoryError):
        agent.save(tmp_path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        agent.save(tmp_path / "absent" / "agent.npz")
    with pytest.raises(FileNotFoundError):
        rl.load(Path(tmp_path, "absent.npz"))
