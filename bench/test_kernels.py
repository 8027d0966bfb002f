"""Returns, table updates and replay, through their public Python calls."""

import numpy as np
import pytest
from baselines import kernel_loops, numba_loops
from gymnasium.spaces import Box, Discrete

import fastrl as rl

MILLION = 1_000_000


def repeated(calls, function, *args, **options):
    def run():
        for _ in range(calls):
            function(*args, **options)

    return run


def calls_for(size):
    return max(3, min(2000, 3 * MILLION // size))


@pytest.mark.parametrize(("length", "target"), [(200, 1), (10_000, 2), (MILLION, 2)])
def test_discounted_returns(race, length, target):
    rewards, calls = np.random.default_rng(0).random(length), calls_for(length)
    baselines = {"Numba loop": repeated(calls, numba_loops.discounted_returns, rewards, 0.99)}
    race(repeated(calls, rl.discounted_returns, rewards, 0.99), baselines, target=target, per=calls)


def rollout(shape, dtype):
    rng = np.random.default_rng(0)
    values = rng.random((shape[0] + 1, *shape[1:])).astype(dtype)
    return rng.random(shape).astype(dtype), values, rng.random(shape) < 0.01, rng.random(shape) < 0.002


def our_gae(calls, rewards, values, terminated, truncated):
    arguments = rewards, values[:-1], values[1:].copy(), 0.99, 0.95
    return repeated(calls, rl.gae, *arguments, terminated=terminated, truncated=truncated)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", ["128x8", "2048x1", "2048x2", "1000x5", "300x21", "2048x64", "1024x1024"])
def test_gae(race, shape, dtype):
    """Each peer gets its inputs ready made, in the layout that it likes best."""
    jax, rlax = pytest.importorskip("jax"), pytest.importorskip("rlax")
    tianshou_gae = pytest.importorskip("tianshou.algorithm.algorithm_base")._gae
    rewards, values, terminated, truncated = data = rollout(tuple(map(int, shape.split("x"))), dtype)
    calls = calls_for(10 * rewards.size)
    by_env = [array.T.ravel() for array in (values[:-1], values[1:] * ~terminated, rewards, terminated | truncated)]
    jitted = jax.jit(jax.vmap(lambda r, d, v: rlax.truncated_generalized_advantage_estimation(r, d, 0.95, v), 1, 1))
    with jax.enable_x64(dtype == "float64"):
        on_device = [jax.numpy.asarray(array, dtype) for array in (rewards, 0.99 * ~terminated, values)]
        baselines = {
            "Tianshou": repeated(calls, tianshou_gae, *by_env, 0.99, 0.95),
            "rlax": repeated(calls, lambda: jitted(*on_device).block_until_ready()),
        }
        race(our_gae(calls, *data), baselines, target=2 if rewards.size <= 100_000 else 1, per=calls)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", ["2048x64", "1024x1024"])
def test_gae_beside_a_bare_pass(race, shape, dtype):
    rewards, values, terminated, truncated = data = rollout(tuple(map(int, shape.split("x"))), dtype)
    calls = calls_for(rewards.size)
    flat = [array.ravel() for array in (rewards, values[:-1], values[1:].copy(), terminated, truncated)]
    race(
        our_gae(calls, *data), {"bare pass": repeated(calls, kernel_loops.bare_pass, *flat)}, target=1 / 1.3, per=calls
    )


@pytest.mark.parametrize("n_step", [3, 20])
def test_n_step_returns(race, n_step):
    rewards, values, terminated, _ = rollout((10_000,), "float64")
    arguments = rewards, values[1:], 0.99, n_step
    baselines = {"Numba loop": repeated(100, kernel_loops.n_step_returns, *arguments, terminated)}
    race(repeated(100, rl.n_step_returns, *arguments, terminated=terminated), baselines, per=100)


def table_steps(rule, n_states, size):
    rng = np.random.default_rng(0)
    obs, next_obs = rng.integers(n_states, size=(2, size))
    action, next_action = rng.integers(6, size=(2, size))
    reward, terminated = rng.random(size), rng.random(size) < 0.02
    return {
        "td_update": (np.zeros(n_states), obs, reward, next_obs, terminated),
        "q_learning_update": (np.zeros((n_states, 6)), obs, action, reward, next_obs, terminated),
        "sarsa_update": (np.zeros((n_states, 6)), obs, action, reward, next_obs, next_action, terminated),
    }[rule]


@pytest.mark.parametrize(("n_states", "size"), [(500, MILLION), (500, 50_000), (MILLION, MILLION)])
@pytest.mark.parametrize("rule", ["td_update", "q_learning_update", "sarsa_update"])
def test_table_batch(race, rule, n_states, size):
    steps, calls = table_steps(rule, n_states, size), MILLION // size
    ours = repeated(calls, getattr(rl, rule), *steps, gamma=0.99, learning_rate=0.1)
    baselines = {"Numba loop": repeated(calls, getattr(kernel_loops, rule), *steps, 0.99, 0.1)}
    race(ours, baselines, target=1, per=MILLION)


def test_one_table_update(race):
    """The target is a microsecond."""
    arguments = np.zeros((500, 6)), 3, np.int64(2), 1.0, 4, False
    race(repeated(10_000, rl.q_learning_update, *arguments, gamma=0.99, learning_rate=0.1), per=10_000)


@pytest.mark.parametrize("obs_size", [4, 17])
def test_add(race, obs_size):
    peer = pytest.importorskip("stable_baselines3.common.buffers").ReplayBuffer
    spaces = Box(-1, 1, (obs_size,)), Discrete(2)
    ours, theirs = rl.ReplayBuffer(100_000, *spaces, gamma=0.99), peer(100_000, *spaces, device="cpu")
    obs, batched = np.zeros(obs_size, np.float32), np.zeros((1, obs_size), np.float32)
    baseline = repeated(10_000, theirs.add, batched, batched, np.array([1]), np.ones(1), np.array([False]), [{}])
    race(repeated(10_000, ours.add, obs, np.int64(1), 1.0, obs, False, False), {"SB3": baseline}, target=8, per=10_000)


def filled(kind, obs_size):
    rng = np.random.default_rng(0)
    obs, next_obs = rng.random((2, MILLION, obs_size), np.float32)
    columns = obs, rng.integers(2, size=MILLION), rng.random(MILLION, np.float32), next_obs, rng.random(MILLION) < 0.01
    buffer = kind(MILLION, Box(0, 1, (obs_size,)), Discrete(2), gamma=0.99, seed=0)
    buffer.extend(*columns, np.zeros(MILLION, bool))
    return buffer, columns, rng


@pytest.mark.parametrize("obs_size", [4, 17])
def test_sample(race, obs_size):
    buffer, columns, rng = filled(rl.ReplayBuffer, obs_size)

    def take():
        ids = rng.integers(MILLION, size=256)
        return [column.take(ids, axis=0) for column in columns]

    race(repeated(2000, buffer.sample, 256), {"NumPy take": repeated(2000, take)}, target=2, per=2000)


def test_prioritized_sample_and_update(race):
    tree = pytest.importorskip("tianshou.data").SegmentTree(MILLION)
    buffer, columns, rng = filled(rl.PrioritizedReplayBuffer, 4)
    priorities, errors = rng.random(MILLION), rng.standard_normal(256)
    buffer.update_priorities(np.arange(MILLION), priorities)
    tree[np.arange(MILLION)] = priorities**0.6

    def ours():
        buffer.update_priorities(buffer.sample(256, beta=0.4).ids, errors)

    def theirs():
        ids = tree.get_prefix_sum_idx(rng.random(256) * tree.reduce())
        batch = [column.take(ids, axis=0) for column in columns], (tree[ids] / 1e-6) ** -0.4
        tree[ids] = (np.abs(errors) + 1e-6) ** 0.6
        return batch

    race(repeated(500, ours), {"Tianshou's tree": repeated(500, theirs)}, target=3, per=500)
