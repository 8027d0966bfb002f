"""Sweeps, their back ends and their results."""

import functools
import os
import shutil
import signal
import threading
import weakref
from functools import partial

import gymnasium
import joblib
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster
from every_agent import Offset, assert_same
from pandas.testing import assert_frame_equal
from scipy import stats

import fastrl as rl

RATES = {"learning_rate": [0.1, 0.5]}
cliff_sweep = partial(rl.sweep, rl.Sarsa, "CliffWalking-v1", grid=RATES, seeds=5, episodes=30, eval_episodes=2)


@pytest.fixture(scope="module")
def results():
    return cliff_sweep(n_jobs=1, keep="all")


def assert_same_results(results, other):
    for episodes in (False, True):
        assert_frame_equal(results.to_frame(episodes=episodes), other.to_frame(episodes=episodes))
    assert_same(results.best_agent, other.best_agent)


def test_each_run_is_the_agent_that_its_settings_and_seed_give(results):
    assert [(trial.settings["learning_rate"], trial.seed) for trial in results] == [
        (rate, seed) for rate in (0.1, 0.5) for seed in range(5)
    ]
    agent = rl.Sarsa("CliffWalking-v1", learning_rate=0.5, seed=3)
    np.testing.assert_equal(results[8].episodes.rows, agent.learn(episodes=30).rows)
    assert results[8].score == agent.evaluate(2).returns.mean()
    assert_same(results[8].agent, agent)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_results_do_not_depend_on_the_back_end(results, backend):
    with joblib.parallel_config(backend):
        assert_same_results(results, cliff_sweep(n_jobs=2))


def test_a_dask_cluster_gives_the_same_results(results):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster), joblib.parallel_config("dask"):
        assert_same_results(results, cliff_sweep())


def test_python_environments_run_in_processes_and_compiled_ones_on_threads():
    def workers(env, n_jobs):
        results = rl.sweep(rl.QLearning, env, seeds=4, steps=300, n_jobs=n_jobs, measure=lambda _: {"pid": os.getpid()})
        frame = results.to_frame()
        results.best_agent.learn(300)
        return set(frame.pop("pid")), frame, results.best_agent.q

    alone, together = workers("Blackjack-v1", 1), workers("Blackjack-v1", 2)
    assert os.getpid() not in together[0]
    assert_frame_equal(alone[1], together[1])
    np.testing.assert_equal(alone[2], together[2])
    assert workers("FrozenLake-v1", 2)[0] == {os.getpid()}


def test_the_best_agent_is_chosen_on_evaluation_episodes():
    # Acting at random trains worse and learns more.
    results = rl.sweep(rl.QLearning, "CliffWalking-v1", grid={"epsilon": [0.0, 1.0]}, seeds=1, steps=30_000)
    lazy, curious = results
    assert lazy.episodes.returns.mean() > curious.episodes.returns.mean()
    assert results.best is max(results, key=lambda trial: trial.score)
    assert results.best_agent.evaluate(1).returns[0] == results.best.score


def test_only_the_agents_that_are_asked_for_stay_in_memory():
    alive = weakref.WeakSet()
    for keep, expected in [("none", 0), ("best", 1), ("all", 10)]:
        kept = cliff_sweep(keep=keep, measure=lambda agent: alive.add(agent) or {}, n_jobs=1)
        assert len(alive) == expected, kept
        del kept


def test_one_failed_run_is_reported_and_loses_no_other(results):
    with pytest.warns(RuntimeWarning, match=r"(?s)5 of 15 runs failed.*learning_rate=-1, seed=0"):
        mixed = cliff_sweep(grid={"learning_rate": [0.1, -1, 0.5]})
    assert [trial.settings for trial in mixed.failures] == [{"learning_rate": -1}] * 5
    assert "learning_rate" in mixed.failures[0].traceback
    assert mixed.summary() == results.summary()
    assert mixed.to_frame()["error"].notna().sum() == 5
    with pytest.raises(TypeError, match="learning_rte"):
        cliff_sweep(learning_rte=0.1)


def test_a_run_that_kills_its_process_loses_no_other():
    def die_if_eager(agent):
        return os._exit(1) if agent.gamma == 0.5 else {}

    with joblib.parallel_config("loky"), pytest.warns(RuntimeWarning, match="gamma=0.5, seed=0: its process crashed"):
        results = cliff_sweep(grid={"gamma": [0.9, 0.5]}, seeds=1, measure=die_if_eager, n_jobs=2)
    assert [len(trial.episodes) for trial in results] == [30, 0]


def test_a_folder_that_cannot_be_written_to_loses_no_result(results, tmp_path):
    def remove_folder(agent):
        shutil.rmtree(tmp_path / "runs", ignore_errors=True)
        return {}

    with pytest.warns(RuntimeWarning, match="10 finished runs are not in the folder"):
        assert_same_results(results, cliff_sweep(folder=tmp_path / "runs", measure=remove_folder, n_jobs=1))


class Counting(rl.QLearning):
    """Counts its runs on a library's object, since a changing count in its own code would make it a new class."""

    def learn(self, *arguments, **options):
        with threading.counted:
            threading.count += 1
            if threading.count == threading.fatal_count:
                raise KeyboardInterrupt
        return super().learn(*arguments, **options)


@pytest.fixture
def runs_made(monkeypatch, tmp_path):
    for name, value in {"counted": threading.Lock(), "count": 0, "fatal_count": 0}.items():
        monkeypatch.setattr(threading, name, value, raising=False)

    def run(env="FrozenLake-v1", **changes):
        threading.count = 0
        options = {"grid": RATES, "seeds": 3, "steps": 200, "n_jobs": 1, "folder": tmp_path / "résultats 1"} | changes
        return rl.sweep(Counting, env, **options), threading.count

    return run


def test_a_killed_sweep_resumes_where_it_stopped(runs_made, tmp_path):
    threading.fatal_count = 5
    with pytest.raises(KeyboardInterrupt):
        runs_made()
    threading.fatal_count = 0
    resumed, n_runs = runs_made()
    assert n_runs == 2
    assert_same_results(resumed, runs_made(folder=None)[0])
    next(tmp_path.rglob("*.npz")).write_bytes(b"damaged")
    assert runs_made()[1] == 1
    assert runs_made(seeds=4, grid={"learning_rate": [0.5, 0.1, 0.2]})[1] == 6


def paying(reward):
    @functools.cache
    def pay(_):
        return reward

    def make():
        env = gymnasium.wrappers.TransformReward(Offset(), pay)
        env.noise = np.random.default_rng()
        return env

    return make


def test_a_folder_never_gives_a_result_of_other_settings_or_another_environment(runs_made):
    changes = [
        {},
        {"steps": 201},
        {"gamma": 0.5},
        {"eval_episodes": 3},
        {"eval_env": rl.make("FrozenLake-v1", is_slippery=False)},
        {"epsilon": rl.schedules.linear(1, 0.1, steps=10)},
        {"epsilon": rl.schedules.linear(1, 0.1, steps=11)},
        {"initial_values": np.zeros((16, 4))},
        {"initial_values": np.eye(16, 4)},
        {"env": rl.make("FrozenLake-v1", success_rate=0.9)},
        {"env": rl.make("FrozenLake-v1", max_episode_steps=7)},
        {"env": paying(1.0)},
        {"env": paying(2.0)},
        {"env": "CartPole-v1", "features": rl.features.Grid(2, -9, 9)},
        {"env": rl.make("CartPole-v1").with_params(gravity=3.0), "features": rl.features.Grid(2, -9, 9)},
    ]
    assert [runs_made(**change)[1] for change in changes] == [6] * len(changes)
    assert [runs_made(**change)[1] for change in changes] == [0] * len(changes)


def test_a_folder_follows_a_users_code_from_process_to_process(python, tmp_path):
    code = """
        from pathlib import Path
        from gymnasium.spaces import Discrete
        import fastrl as rl

        PAY = {}

        def reset(state, params, rng):
            state[0] = 0

        def step(state, action, params, rng):
            return PAY, True

        env = rl.Simulator(
            reset, step, state_size=1, action_space=Discrete(2), observation_space=Discrete(1), compiled=False
        )
        print(rl.sweep(rl.QLearning, env, seeds=1, steps=5, folder="runs", n_jobs=1).best.score)
        print(len(list(Path("runs").iterdir())))
    """
    assert [python(code.format(pay)).split() for pay in (1.0, 1.0, 2.0)] == [["1.0", "1"], ["1.0", "1"], ["2.0", "2"]]


def test_ctrl_c_stops_the_threads_of_a_sweep(results):
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    before = set(threading.enumerate())
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        rl.sweep(rl.Sarsa, "CliffWalking-v1", seeds=4, steps=10**12, n_jobs=2)
    for thread in set(threading.enumerate()) - before:
        if "worker" in thread.name:
            thread.join(30)
            assert not thread.is_alive()


def test_summaries_are_the_mean_and_the_interquartile_mean_with_intervals():
    results = cliff_sweep(seeds=40, eval_episodes=0, keep="none")
    samples = results.to_frame().query("learning_rate == 0.5")["mean_return"].to_numpy()
    mean, iqm = (results.summary("mean_return", statistic=statistic)[1] for statistic in ("mean", "iqm"))
    assert (mean.settings, mean.seeds) == ({"learning_rate": 0.5}, 40)
    assert mean.value == pytest.approx(samples.mean())
    assert iqm.value == pytest.approx(np.sort(samples)[10:30].mean())
    assert iqm.low < iqm.value < iqm.high
    assert mean.high - mean.low == pytest.approx(2 * 1.96 * stats.sem(samples), rel=0.15)
    with pytest.raises(ValueError, match="eval_episodes"):
        results.best_agent  # noqa: B018


def test_curves_average_the_seeds(results):
    curve = results.curves()[0]
    assert curve.x.tolist() == list(range(1, 31))
    np.testing.assert_allclose(curve.value, np.mean([trial.episodes.returns for trial in results[:5]], axis=0))
    assert (curve.low <= curve.value).all()
    assert (curve.value <= curve.high).all()
    by_steps = results.curves(x="steps", points=10)[0]
    assert (len(by_steps.x), by_steps.x[-1]) == (10, min(trial.steps for trial in results[:5]))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"episodes": None}, TypeError, "steps or episodes"),
        ({"grid": {"learning_rate": 0.1}}, TypeError, "list of values"),
        ({"grid": {"learning_rate": []}}, ValueError, "runs"),
        ({"learning_rate": 0.1}, ValueError, "both"),
        ({"seed": 0}, ValueError, "seeds"),
        ({"seeds": [1, 1]}, ValueError, "twice"),
        ({"seeds": 10**12}, ValueError, "at most"),
        ({"keep": "some"}, ValueError, "keep"),
        ({"eval_env": gymnasium.make("CliffWalking-v1")}, TypeError, "an id, or a function"),
    ],
)
def test_bad_arguments_are_named(change, error, words):
    with pytest.raises(error, match=words):
        cliff_sweep(**change)


def test_reprs_are_short_and_useful(results):
    assert repr(results).startswith("<sweep of 2 settings x 5 seeds, best <run with learning_rate=")
    assert repr(results[0].agent) == f"<Sarsa after {results[0].steps:,} steps and 30 episodes>"
    assert repr(results[0].episodes).startswith("<30 episodes, mean return -")
    assert "48 states" in repr(results[0].agent.env)
