import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from numba import njit
from numpy.testing import assert_array_equal, assert_equal

import fastrl as rl
from fastrl import kernels

ROOT = Path(__file__).parents[2]
CORRIDOR = "values: [0.729, 0.81, 0.9, 1.0, 0.0]"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(rl.__file__).parents[1]), prepend=":")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CFLAGS", "-O0")

    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_numba_example(run):
    assert CORRIDOR in run(ROOT / "examples/numba_kernels.py")


def test_the_gymnasium_example(run):
    assert "value of the start: -13.0" in run(ROOT / "examples/replay_loop.py")


def test_the_cython_example_builds_and_needs_no_numba(run, tmp_path):
    shutil.copytree(ROOT / "examples/cython_kernels", tmp_path, dirs_exist_ok=True)
    run("setup.py", "build_ext", "--inplace")
    output = run("-c", "import sys; sys.path.append('.'); import main; assert 'numba' not in sys.modules")
    assert output.splitlines() == ["returns: [1.75, 1.5, 1.0]", CORRIDOR]


def test_a_cached_caller_loads_before_the_kernels_are_imported(run, tmp_path):
    (tmp_path / "cached.py").write_text("""
import numba, numpy as np, fastrl as rl

@numba.njit(cache=True)
def first(rewards):
    return rl.kernels.discounted_returns(rewards, 0.5)[0]

print(first(np.ones(3)), sum(first.stats.cache_hits.values()))
""")
    assert [run("cached.py"), run("cached.py")] == ["1.75 0\n", "1.75 1\n"]


def calls_to(k):
    def everything(rewards, values, ends, q, index):
        out = np.empty(rewards.shape)
        k.discounted_returns(rewards, 0.9, terminated=ends, out=out)
        return (
            out,
            k.gae(rewards, values, values[-1], 0.9, 1, terminated=ends),
            k.lambda_returns(rewards, values, 0.9, 0.8, truncated=ends),
            k.n_step_returns(rewards, values, 0.9, 3),
            k.td_update(q[0], index, rewards[0], index[::-1], ends[0], gamma=0.9, learning_rate=0.5),
            k.q_learning_update(q, 0, 1, 2.0, 2, False, gamma=0.9, learning_rate=0.5),
            k.sarsa_update(q, index, index, rewards[1], index, index, ends[1], gamma=0.9, learning_rate=0.5),
            q,
        )

    return everything


def test_returns_and_updates_equal_the_python_calls():
    rng = np.random.default_rng(0)
    rewards, values = rng.random((2, 20, 3), np.float32)
    arguments = np.asfortranarray(rewards), values, rng.random((20, 3)) < 0.2, rng.random((3, 3)), np.arange(3)
    expected = calls_to(rl)(*pickle.loads(pickle.dumps(arguments)))
    found = njit(calls_to(kernels))(*arguments)
    assert_equal(found, expected)
    assert found[1].dtype == np.float32


def test_compiled_code_can_catch_an_error():
    @njit(nogil=True)
    def first_return(gamma, fallback):
        try:
            return kernels.discounted_returns(np.ones(2), gamma)[0]
        except Exception:
            pass
        return kernels.discounted_returns(np.ones(2), fallback)[0]

    assert first_return(2.0, 0.5) == 1.5
    for fallback in (3.0, 4.0):
        with pytest.raises(ValueError, match=f"gamma .* not {fallback:.0f}"):
            first_return(2.0, fallback)


def test_bellman_backup():
    rng = np.random.default_rng(0)
    mdp, values = rl.MDP.from_arrays(rng.dirichlet(np.ones(5), (5, 2)), rng.random((5, 2))), rng.random(5)
    assert_equal(kernels.bellman_backup(mdp.handle, values, 0.9), rl.bellman_backup(mdp, values, 0.9))
    with pytest.raises(ValueError, match="each of the 5 states"):
        kernels.bellman_backup(mdp.handle, values[:4], 0.9)
    with pytest.raises(ValueError, match="share memory"):
        kernels.bellman_backup(mdp.handle, values, 0.9, (values, np.empty(5, np.int64)))
    buffer, dead = rl.ReplayBuffer(4, Discrete(2), Discrete(2), gamma=1), rl.envs.maze("S...G").handle
    for handle in [0, -1, 1 << 40, mdp.handle + 8, buffer.handle, dead, id(mdp)]:
        with pytest.raises(ValueError, match="not the handle of a live MDP"):
            kernels.bellman_backup(handle, values, 0.9)


def test_replay_equals_the_python_calls():
    space = Tuple((Box(0, 9, (2,)), Discrete(9)))
    ours, theirs = (
        rl.ReplayBuffer(5, space, Discrete(2), gamma=0.5, n_step=2, extras={"age": int}, seed=0) for _ in range(2)
    )
    for t in range(7):
        step = (np.full(2, t, np.float32), t), t % 2, 1.0, (np.full(2, t + 1, np.float32), t + 1), t == 3, False
        kernels.add(ours.handle, *step, (t,))
        theirs.add(*step, age=t)
    assert kernels.length(ours.handle) == 4
    kernels.truncate(ours.handle)
    theirs.truncate()
    expected = vars(theirs.sample(30))
    found = vars(pickle.loads(pickle.dumps(theirs)).sample(30))
    names = "obs", "action", "reward", "next_obs", "terminated", "discount", "ids"
    kernels.sample(ours.handle, *map(found.get, names), extras=(found["age"],))
    assert_equal(found, expected)


def test_wrong_arrays_and_handles_are_errors():
    buffer = rl.ReplayBuffer(5, Box(0, 1, (2,)), Discrete(2), gamma=0.5)
    buffer.add([0, 0], 0, 0, [1, 1], False, False)
    obs, *rest = vars(buffer.sample(4)).values()
    for handle, out, error, message in [
        (buffer.handle, obs[:3], ValueError, "obs must have 8 elements, not 6"),
        (buffer.handle, obs.astype(float), TypeError, "obs must be float32, not float64"),
        (buffer.handle, np.zeros((4, 4), np.float32)[:, ::2], ValueError, "obs must be a writable, C-contiguous"),
        (5, obs, ValueError, "handle"),
        (rl.envs.maze("SG").handle, obs, ValueError, "handle"),
    ]:
        with pytest.raises(error, match=message):
            kernels.sample(handle, out, *rest)
    with pytest.raises(ValueError, match="next_obs must have 2 elements, not 8"):
        kernels.add(buffer.handle, obs[0], 0, 0.0, obs, False, False)
    assert len(buffer) == 1


def test_two_threads_share_a_buffer():
    @njit(nogil=True)
    def hammer(handle, base, obs, action, reward, next_obs, terminated, discount, ids, weight):
        torn = 0
        for t in range(base, base + 10_000):
            kernels.add(handle, t, 0, 1.0, t + 1, False, t % 7 == 0 or t == base)
            kernels.sample(handle, obs, action, reward, next_obs, terminated, discount, ids, 0.5, weight)
            kernels.update_priorities(handle, ids, reward)
            torn += next_obs[0, 1] - obs[0, 1] != reward[0]
        return torn

    buffer = rl.PrioritizedReplayBuffer(16, Discrete(10**6), Discrete(2), gamma=1, n_step=3, frame_stack=2)
    buffer.add(0, 0, 1, 1, True, False)
    batches = [vars(buffer.sample(4)).values() for _ in range(2)]
    with ThreadPoolExecutor(2) as threads:
        jobs = [threads.submit(hammer, buffer.handle, 10**5 * (i + 1), *batch) for i, batch in enumerate(batches)]
        while not jobs[0].done():
            buffer.state()
        assert_array_equal([job.result() for job in jobs], 0)
    assert buffer.added == 20_001
