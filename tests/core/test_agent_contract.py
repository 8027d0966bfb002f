"""What the base class promises for every agent."""

import copy
import pickle
import random
import signal
import threading
import time
import tracemalloc

import gymnasium
import numpy as np
import pytest
from every_agent import AGENTS, Offset, assert_same, small_dqn, small_ppo

import fastrl as rl

every_agent = pytest.mark.parametrize("make", AGENTS.values(), ids=AGENTS)
FAMILIES = {"table": rl.QLearning, "dqn": small_dqn, "reinforce": rl.REINFORCE, "ppo": small_ppo}
every_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def treadmill(reward=1.0, **options):
    return rl.MDP.from_arrays(np.ones((1, 2, 1)), np.full((1, 2), reward), **options)


@every_agent
def test_pauses_evaluations_and_questions_change_nothing(make):
    whole, pieces = make(seed=3), make(seed=3)
    whole.learn(1000)
    for steps in (1, 0, 2, 59, 337, 601):
        pieces.learn(steps, callback=lambda agent: None, callback_every=17)
        pieces.evaluate(1, max_steps=30, seed=0)
    assert pieces.steps == 1000
    assert_same(whole, pieces)


@every_agent
def test_a_seed_fixes_the_run_and_global_generators_are_left_alone(make):
    first, second, other = make(seed=5), make(seed=5), make(seed=6)
    for turn in range(3):
        np.random.seed(turn)
        before = np.random.get_state(), random.getstate()
        first.learn(200)
        np.testing.assert_equal((np.random.get_state(), random.getstate()), before)
        np.random.rand(7)
        other.learn(200)
        second.learn(200)
    assert_same(first, second)
    with pytest.raises(AssertionError):
        assert_same(first, other)


@every_agent
def test_copies_and_pickles_carry_on_apart_from_the_original(make):
    agent = make(seed=0)
    agent.learn(333)
    twins = [copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    agent.learn(300)
    for twin in twins:
        assert twin.steps == 333
        twin.learn(300)
        assert_same(agent, twin)


@every_family
def test_offsets_of_spaces_apply_both_ways_and_survive_saving(family, tmp_path):
    agent = family(Offset, seed=0)
    agent.learn(3000)
    agent.save(tmp_path / "agent.npz")
    for actor in (agent, rl.load(tmp_path / "agent.npz", Offset)):
        assert (actor.act(10), actor.act(11)) == (-1, 1)
        assert actor.act([11, 10]).tolist() == [1, -1]
        assert actor.evaluate(20, sample=False).returns.tolist() == [1] * 20
    with pytest.raises((ValueError, IndexError)):
        agent.act(0)


@every_family
def test_ctrl_c_stops_an_endless_episode_and_leaves_the_agent_usable(family, tmp_path):
    agent = family(treadmill(), gamma=0.9, seed=0)
    agent.learn(20_000)  # so that the signal does not arrive while Numba compiles
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        agent.learn(10**12)
    agent.save(tmp_path / "agent.npz")
    loaded = rl.load(tmp_path / "agent.npz")
    for survivor in (agent, loaded):
        survivor.learn(500)
    assert_same(agent, loaded)


class Fragile(gymnasium.Wrapper):
    def __init__(self, error):
        super().__init__(gymnasium.make("FrozenLake-v1"))
        self.error, self.n_steps = error, 0

    def step(self, action):
        self.n_steps += 1
        if self.n_steps == 150:
            raise self.error
        return super().step(action)


@every_family
@pytest.mark.parametrize("error", [ZeroDivisionError("the belt snapped"), KeyboardInterrupt("the belt snapped")])
def test_an_environments_exception_arrives_whole_and_learning_can_go_on(family, error):
    agent = family(lambda: Fragile(error), seed=0)
    with pytest.raises(type(error), match="the belt snapped"):
        agent.learn(1000)
    before = agent.steps
    agent.learn(1)
    assert agent.steps == before + 1


def test_a_time_limit_is_not_an_ending():
    agent = rl.QLearning(treadmill(max_steps=3), gamma=0.5, learning_rate=0.5, seed=0)
    episodes = agent.learn(3000)
    np.testing.assert_allclose(agent.q, 2)
    assert episodes.truncated.all()
    assert set(episodes.lengths) == {3}
    assert set(episodes.returns) == {3}
    assert set(episodes.discounted_returns) == {1.75}
    assert episodes.steps.tolist() == list(range(3, 3001, 3))


def test_an_ending_on_the_last_allowed_step_is_an_ending():
    episodes = rl.QLearning(rl.envs.maze("SG"), seed=0).evaluate(200, max_steps=1, sample=True)
    assert 0 < episodes.truncated.sum() < 200


def test_learn_counts_episodes_and_returns_only_the_new_ones():
    agent = rl.QLearning("FrozenLake-v1", seed=0)
    first, second = agent.learn(episodes=40), agent.learn(episodes=25)
    assert (len(first), len(second), len(agent.episodes)) == (40, 25, 65)
    assert agent.steps == agent.episodes.lengths.sum()
    assert len(agent.learn(5, episodes=1000)) <= 5


def test_a_long_run_keeps_the_latest_episodes_in_steady_memory(monkeypatch, tmp_path):
    whole, recent = (rl.QLearning("FrozenLake-v1", seed=0) for _ in range(2))
    whole.learn(2_000_000)
    tracemalloc.start()
    recent.learn(2_000_000, keep_episodes=100)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < whole.episodes.rows.nbytes / 5
    recent.save(tmp_path / "agent.npz")
    recent = rl.load(tmp_path / "agent.npz")
    np.testing.assert_equal(recent.episodes.rows, whole.episodes[-100:].rows)
    np.testing.assert_equal(recent.learn(episodes=7).rows, whole.learn(episodes=7).rows)

    monkeypatch.setattr("fastrl.agents.base.KEPT_EPISODES", 200)
    with pytest.warns(RuntimeWarning, match="latest 200 episodes"):
        assert len(recent.learn(100_000)) == 200
    assert len(recent.learn(episodes=300)) == 300


def test_a_looping_policy_cannot_hang_evaluate_or_learn():
    agent = rl.QLearning(treadmill(), seed=0)
    assert agent.evaluate(2).lengths.tolist() == [10_000] * 2
    with pytest.raises(ValueError, match="no episode"):
        agent.learn(episodes=1)


def test_evaluating_on_a_lone_instance_truncates_the_episode_under_way():
    agent = rl.QLearning(gymnasium.make("Taxi-v4"), seed=0)
    agent.learn(7)
    agent.evaluate(1)
    agent.learn(1)
    assert (agent.episodes.lengths.tolist(), agent.episodes.truncated.tolist()) == ([7], [True])


def test_evaluate_closes_the_environments_that_it_makes_and_no_others():
    closed = []

    class Closing(Offset):
        def close(self):
            closed.append(self)

    agent = rl.QLearning(Closing)
    agent.evaluate(1)
    agent.evaluate(1, env=Closing)
    agent.evaluate(1, env=Closing())
    assert len(closed) == 2
    assert agent.env not in closed


def test_only_one_caller_learns_at_a_time():
    agent = rl.QLearning("FrozenLake-v1", seed=0)
    with pytest.raises(RuntimeError, match="already learning"):
        agent.learn(10, callback=lambda agent: agent.learn(1))

    errors = []

    def intrude():
        with pytest.raises(RuntimeError, match="another thread") as caught:
            agent.learn(1)
        errors.append(caught.value)

    def from_a_thread(agent):
        thread = threading.Thread(target=intrude)
        thread.start()
        thread.join()

    agent.learn(10, callback=from_a_thread)
    assert (len(errors), agent.steps) == (1, 20)


def test_the_progress_bar_shows_on_long_runs_or_when_asked(capsys, monkeypatch):
    agent = rl.QLearning("FrozenLake-v1", seed=0)
    agent.learn(1000, progress=False)
    agent.learn(1000)
    assert capsys.readouterr().err == ""
    agent.learn(1000, progress=True)
    assert "QLearning: 100%" in capsys.readouterr().err
    monkeypatch.setattr("fastrl._progress.QUIET_SECONDS", 0.001)
    agent.learn(2000, callback=lambda agent: time.sleep(0.002))
    assert "QLearning: 100%" in capsys.readouterr().err


@pytest.mark.parametrize("family", [rl.QLearning, small_dqn, small_ppo], ids=["table", "dqn", "ppo"])
def test_memory_does_not_grow_with_the_steps(family):
    agent = family(treadmill(), gamma=0.9, seed=0)
    agent.learn(2000)
    tracemalloc.start()
    agent.learn(50_000, progress=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50_000


@every_family
def test_values_that_stop_being_finite_are_an_error_that_names_the_cause(family):
    with pytest.raises((FloatingPointError, ValueError), match=r"learning_rate|reward"):
        family(treadmill(1e308, max_steps=50), gamma=1.0, seed=0).learn(100_000)


@every_family
@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"gamma": 1.5}, ValueError, "gamma"),
        ({"gamma": np.nan}, ValueError, "gamma"),
        ({"gamma": "0.9"}, TypeError, "gamma"),
        ({"learning_rate": -0.1}, ValueError, "learning_rate"),
        ({"learning_rate": lambda step: 0.1}, TypeError, "rl.schedules"),
        ({"seed": -1}, ValueError, "seed"),
        ({"seed": "one"}, TypeError, "seed"),
        ({"env": "NoSuchWorld-v0"}, ValueError, "NoSuchWorld"),
        ({"env": 3}, TypeError, "env must be"),
    ],
)
def test_bad_arguments_are_named(family, arguments, error, words):
    with pytest.raises(error, match=words):
        family(**{"env": "FrozenLake-v1"} | arguments)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda agent: agent.learn(), TypeError, "steps or episodes"),
        (lambda agent: agent.learn(-1), ValueError, "steps"),
        (lambda agent: agent.learn(1.5), ValueError, "whole number"),
        (lambda agent: agent.learn(1, callback=3), TypeError, "callback"),
        (lambda agent: agent.evaluate(0), ValueError, "episodes"),
        (lambda agent: agent.evaluate(env="Acrobot-v1"), ValueError, "learned on observations"),
        (lambda agent: agent.act([0, 0, 0]), ValueError, "shape"),
        (lambda agent: agent.act([0, 0, np.nan, 0]), ValueError, "NaN"),
        (lambda agent: agent.act(np.zeros(4), mask=[0, 0]), ValueError, "at least one"),
        (lambda agent: agent.policy, TypeError, "discrete"),
        (lambda agent: rl.DQN("Pendulum-v1"), TypeError, "Discrete action space"),
    ],
)
def test_bad_calls_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call(small_dqn("CartPole-v1"))


def test_act_takes_observations_as_people_have_them():
    agent = small_dqn("CartPole-v1", seed=0)
    agent.learn(500)
    obs = np.random.default_rng(0).integers(-3, 4, (50, 4))
    expected = agent.network.forward(obs).argmax(axis=1)
    assert len(set(expected)) == 2
    for given in (obs, obs.tolist(), obs.astype(np.float16), np.asfortranarray(obs), obs.repeat(2, axis=0)[::2]):
        assert agent.act(given).tolist() == expected.tolist()
    assert [agent.act(row) for row in obs] == expected.tolist()
    assert agent.act(obs[:0]).shape == (0,)
    assert agent.act(obs, mask=[False, True]).all()


def test_schedules():
    linear, exponential = rl.schedules.linear(1, 0.2, steps=4), rl.schedules.exponential(1, 0.01, steps=2)
    assert [linear(step) for step in (0, 1, 4, 99)] == pytest.approx([1, 0.8, 0.2, 0.2])
    assert [exponential(step) for step in (0, 1, 2, 99)] == pytest.approx([1, 0.1, 0.01, 0.01])
    with pytest.raises(ValueError, match="epsilon"):
        rl.QLearning("FrozenLake-v1", epsilon=rl.schedules.linear(2, 0, steps=5))


def test_stacked_frames_are_in_the_values_of_the_space():
    agent = small_dqn(Offset(), frame_stack=2, seed=0)
    stacks = np.array([[10, 10], [10, 11], [11, 10]])
    assert agent.act(stacks).tolist() == (agent.q_values(stacks).argmax(1) - 1).tolist()


def test_ppo_copies_a_simulator_that_is_not_compiled():
    def reset(state, params, rng):
        pass

    def step(state, action, params, rng):
        return 1.0, True

    env = rl.Simulator(reset, step, state_size=1, action_space=gymnasium.spaces.Discrete(2), compiled=False)
    assert small_ppo(env).n_envs == 3


def test_a_table_of_too_many_states_is_refused():
    env = Offset()
    env.observation_space = gymnasium.spaces.MultiBinary(30)
    with pytest.raises(ValueError, match="too many to list"):
        _ = small_dqn(env).policy
