"""The planners on larger models, at their limits, and inside someone else's program."""

import mmap
import multiprocessing
import runpy
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import scipy.sparse as sp
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import spsolve

import fastrl as rl
from fastrl import MDP
from fastrl.planning.linear import LinearSystem
from fastrl.planning.sparse_lu import SparseLU

pytestmark = pytest.mark.filterwarnings("error")
ROOT = Path(__file__).parents[2]
problems = runpy.run_path(ROOT / "bench/baselines/mdp_problems.py")


def corridor(n, slip):
    """Left or right along a line."""
    left, right = np.maximum(np.arange(n) - 1, 0), np.minimum(np.arange(n) + 1, n - 1)
    return problems["from_successors"](np.array([[left, right], [right, left]]).transpose(2, 0, 1), [1 - slip, slip])


@pytest.mark.parametrize("solver", [rl.solve, rl.policy_iteration])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("name", "sizes", "gamma"),
    [
        ("random_sparse", (20_000, 3, 5), 0.99),
        ("random_sparse", (3000, 3, 1), 0.99),
        ("random_sparse", (50, 400, 4), 0.9),
        ("slippery_grid", (70,), 0.999),
        ("inventory", (200, 30), 0.995),
        ("queue", (3000,), 0.999),
        ("tandem_queues", (50,), 0.99),
        ("three_queues", (22,), 0.995),
        ("savings", (60,), 0.98),
        ("pendulum", (40,), 0.99),
        ("replacement", (3000,), 0.9999),
        ("stopping", (3000,), 0.999),
        ("season", (40, 30), 0.99),
    ],
)
def test_models_of_many_kinds_satisfy_the_bellman_equation(solver, shuffle, name, sizes, gamma):
    P, R = problems[name](*sizes)
    P, R = problems["shuffled"](P, R) if shuffle else (P, R)
    mdp = MDP.from_arrays(P, R)
    best = solver(mdp, gamma)
    earned = rl.evaluate_policy(mdp, best.policy, gamma).values
    q = R + gamma * (P @ earned).reshape(R.shape)
    assert_allclose(q[np.arange(len(R)), best.policy], earned, rtol=1e-12, atol=1e-10)
    assert (q.max(axis=1) - earned).max() <= best.error_bound + 1e-10
    assert np.abs(best.values - earned).max() <= best.error_bound + 1e-8 < 1.01e-6
    assert best.iterations < 100


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_are_almost_shared(seed):
    """Each action has a row of its own, but a few pairs differ from it, in entries that a hash may skip."""
    rng = np.random.default_rng(seed)
    P, R = np.tile(rng.dirichlet(np.ones(100), 30), (100, 1, 1)), rng.random((100, 30))
    for s, a, t in rng.integers(0, (100, 30, 99), (40, 3)):
        P[s, a, [t, t + 1]], R[s, a] = P[s, a, [t + 1, t]], 1
    mdp, values = MDP.from_arrays(sp.csr_array(P.reshape(-1, 100)) if seed % 2 else P, R), rng.random(100)
    assert len(mdp._model.distinct) < 200
    assert_allclose(rl.bellman_backup(mdp, values, 0.9)[0], (R + 0.9 * P @ values).max(axis=1), rtol=1e-13)
    values = rl.solve(mdp, 0.9, tol=1e-10).values
    assert_allclose(values, (R + 0.9 * P @ values).max(axis=1), rtol=0, atol=2e-10)


@pytest.mark.parametrize("terminal", [None, range(0, 400, 9)])
@pytest.mark.parametrize("gamma", [0, 0.5, 0.9999])
@pytest.mark.parametrize("branching", [1, 6, None])
def test_evaluation_matches_dense_algebra(branching, gamma, terminal):
    P, R = problems["random_sparse"](400, 2, branching) if branching else problems["dense"](400, 2)
    mdp = MDP.from_arrays(P, R, terminal=terminal)
    P, live = P.toarray().reshape(400, 2, 400) if branching else P, ~mdp.terminal
    for policy in (np.ones(400, int), np.full((400, 2), 0.5)):
        weights = (np.eye(2)[policy] if policy.ndim == 1 else policy) * live[:, None]
        expected = np.linalg.solve(np.eye(400) - gamma * np.einsum("sa,sat->st", weights, P), (weights * R).sum(1))
        assert_allclose(rl.evaluate_policy(mdp, policy, gamma).values, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("gamma", [0.999, 1])
@pytest.mark.parametrize("dense", [False, True])
def test_a_model_without_cycles_takes_one_pass(dense, gamma):
    rng, n = np.random.default_rng(0), 120
    P = np.triu(rng.random((3, n, n)) ** 20, 1).transpose(1, 0, 2)
    P[-1, :, -1] = 1
    P, R = problems["shuffled"](sp.csr_array((P / P.sum(2, keepdims=True)).reshape(-1, n)), rng.normal(size=(n, 3)))
    last = np.flatnonzero(P[::3].diagonal())
    mdp = MDP.from_arrays(P.toarray().reshape(n, 3, n) if dense else P, R, terminal=last)
    best = rl.solve(mdp, gamma)
    assert_allclose(best.values, rl.backward_induction(mdp, n, gamma).values[0], rtol=0, atol=1e-12)
    assert best.iterations == 2  # one sweep before it, and one to prove it


@pytest.mark.parametrize(("gamma", "terminal"), [(0.999, None), (0.999, [70, 1999]), (1, [70, 1999])])
@pytest.mark.parametrize("hubs", [[1000], [0, 1, 900, 1998]])
def test_a_walk_with_jumps_to_a_few_states(hubs, gamma, terminal):
    rng, n = np.random.default_rng(0), 2000
    jumps = problems["from_successors"](rng.choice(hubs, (n, 1, 1)), 1.0)
    mdp = MDP.from_arrays(0.999 * corridor(n, 0.4)[::2] + 0.001 * jumps, rng.random(n), terminal=terminal)
    policy = np.zeros(n, int)
    P, rewards = mdp.chain(policy)
    equations = (sp.eye_array(n) - gamma * P).tocsc()
    assert LinearSystem(mdp._model, mdp._model.pairs_of(policy), gamma).narrow_band.hubs.tolist() == hubs
    assert_allclose(rl.evaluate_policy(mdp, policy, gamma).values, spsolve(equations, rewards), rtol=1e-9)
    assert_allclose(rl.visitation(mdp, policy, gamma), spsolve(equations.T, mdp.start_probs), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("solver", [rl.solve, rl.policy_iteration])
def test_a_long_chain_does_not_crawl(solver):
    n = 20_000
    best = solver(MDP.from_arrays(corridor(n, 0), np.arange(n) == n - 1), 0.9999)
    assert_allclose(best.values, 0.9999 ** np.arange(n)[::-1] / (1 - 0.9999), rtol=0, atol=1e-6)
    assert best.iterations < 50
    best = solver(MDP.from_arrays(corridor(n, 0.2), -np.ones(n), terminal=[n - 1]), 1)
    assert best.values[0] == pytest.approx(-(n - 1) / 0.6 + 5 / 9, abs=1e-5) and best.iterations < 50


@pytest.mark.parametrize("ends", [1, 100])
@pytest.mark.parametrize("start", [None, 1e3, -1e3])
def test_shortest_paths_in_a_shallow_graph(ends, start):
    P, R = problems["random_sparse"](2000, 3, 3)
    mdp = MDP.from_arrays(P, -R, terminal=range(ends))
    best, exact = rl.solve(mdp, 1, initial_values=start and np.full(2000, start)), rl.policy_iteration(mdp, 1)
    for values in best.values, rl.evaluate_policy(mdp, best.policy, 1).values:
        assert np.abs(values - exact.values).max() <= best.error_bound + exact.error_bound + 1e-10


def test_a_start_policy_that_takes_ages_to_end():
    n = 300
    mdp = MDP.from_arrays(corridor(n, 0.2), -np.ones(n), terminal=[n - 1])
    best = rl.policy_iteration(mdp, 1, initial_policy=np.zeros(n, int))
    assert best.values[0] == pytest.approx(-(n - 1) / 0.6 + 5 / 9, abs=1e-6)


def lake(size, frozen, seed):
    return MDP.from_gymnasium(gym.make("FrozenLake-v1", desc=generate_random_map(size, frozen, seed)))


@pytest.mark.parametrize("seed", range(4))
def test_lakes_on_which_a_policy_can_dawdle_for_ages(seed):
    mdp = lake(50, 0.9, seed)
    best, impatient = rl.solve(mdp, 1), rl.solve(mdp, 1 - 1e-11)
    assert (impatient.values - 2e-6 <= best.values).all() and (best.values <= impatient.values + 3e-6).all()
    assert np.abs(rl.evaluate_policy(mdp, best.policy, 1).values - best.values).max() <= 2 * best.error_bound


@pytest.mark.parametrize(("size", "frozen", "seed"), [(50, 0.95, 102), (70, 0.92, 109), (70, 0.94, 110)])
def test_lakes_on_which_sweeps_find_the_values_but_a_policy_that_never_arrives(size, frozen, seed):
    mdp = lake(size, frozen, seed)
    best = rl.solve(mdp, 1)
    assert np.abs(rl.evaluate_policy(mdp, best.policy, 1).values - best.values).max() <= best.error_bound + 1e-9 < 2e-6


@pytest.mark.parametrize("solver", [rl.solve, rl.value_iteration, rl.policy_iteration, rl.modified_policy_iteration])
def test_a_trap_that_holds_up_values_which_start_too_high(solver):
    """To go left is to dawdle for 4^60 steps and end with nothing. Any state may instead stop, for a prize."""
    n, prize = 61, np.linspace(0.5, 0.1, 61)
    P = np.zeros((n, 2, n))
    P[:, 0], P[:, 1, -1] = corridor(n, 0.2)[::2].toarray(), 1
    mdp = MDP.from_arrays(P, np.stack([np.zeros(n), prize], axis=1), terminal=[n - 1])
    best = solver(mdp, 1, initial_values=np.ones(n))
    assert np.abs(best.values[:45] - 0.5).max() <= best.error_bound + 1e-9 and best.iterations < 20_000
    assert_allclose(rl.evaluate_policy(mdp, best.policy, 1).values, best.values, rtol=0, atol=2e-6)


@pytest.mark.parametrize("solver", [rl.solve, rl.value_iteration, rl.policy_iteration, rl.modified_policy_iteration])
def test_rewards_in_the_millions_are_proven(solver):
    P, R = problems["random_sparse"](200, 3, 3)
    best, small = solver(MDP.from_arrays(P, R * 2**20), 0.99), rl.solve(MDP.from_arrays(P, R), 0.99, tol=1e-12)
    assert np.abs(best.values - small.values * 2**20).max() <= best.error_bound + small.error_bound * 2**20


@pytest.mark.parametrize("n_states", [3, 10, 30])
def test_a_horizon_of_a_billion_steps_is_proven_although_episodes_could_end(n_states):
    P, R = problems["random_sparse"](n_states, 2, 2)
    unreachable_end = MDP.from_arrays(sp.block_diag([P, [[1.0], [1.0]]]), np.r_[R, [[0, 0]]], terminal=[n_states])
    best, endless = rl.solve(unreachable_end, 1 - 1e-9), rl.solve(MDP.from_arrays(P, R), 1 - 1e-9)
    assert np.abs(best.values[:-1] - endless.values).max() <= best.error_bound + endless.error_bound


def test_a_gain_is_proven_although_the_bias_is_huge():
    P, R = problems["queue"](300, cap=300)
    best = rl.solve_average_reward(MDP.from_arrays(P, R * 2**20))
    assert best.gain / 2**20 == pytest.approx(rl.solve_average_reward(MDP.from_arrays(P, R)).gain, rel=1e-12)
    assert np.abs(best.values).max() > 1e9


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_long_queue_that_a_discounted_policy_gives_up_on(shuffle):
    """Waiting costs are capped, so far states drift away. They do not matter to the gain."""
    P, R = problems["queue"](20_000)
    best = rl.solve_average_reward(MDP.from_arrays(*(problems["shuffled"](P, R) if shuffle else (P, R))))
    assert best.gain == pytest.approx(rl.solve_average_reward(MDP.from_arrays(*problems["queue"](400))).gain, abs=1e-9)


def test_the_best_gain_spreads_round_a_ring_at_once():
    n = 60_000
    state = np.arange(n)[:, None]
    P = problems["from_successors"]((state + np.array([-1, 0, 1]))[..., None] % n, 1.0)
    reward = np.cos(state[:, 0] * 40 * np.pi / n) + 1e-3 * (state[:, 0] == 0)
    best = rl.solve_average_reward(MDP.from_arrays(P, reward))
    assert best.gain == pytest.approx(1.001) and best.iterations < 10


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_sparse_lu_gives_its_memory_back():
    steps, resident = problems["tandem_queues"](100)[0][::2], []
    matrix = 0.2 * (steps + steps.T)
    for _ in range(25):
        x = SparseLU(matrix).solve(np.ones(10_000), transposed=False)
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
    assert_allclose(x - matrix @ x, 1)
    assert resident[-1] - resident[4] < 30e6  # each set of factors takes 5 MB


def test_two_wells_that_the_chain_all_but_never_crosses_between():
    mdp, apart = MDP.from_arrays(corridor(200, 0.2), np.arange(200)), (np.arange(200) >= 100).astype(int)
    shares = rl.stationary_distribution(mdp, apart)
    assert_allclose(shares[:100], 0.375 * 0.25 ** np.arange(100))
    assert_allclose(shares, shares[::-1])
    with pytest.warns(rl.ConvergenceWarning, match="mixes too slowly"):
        assert rl.evaluate_average_reward(mdp, apart).gain == pytest.approx(99.5)


@pytest.mark.parametrize(
    ("name", "sizes"), [("random_sparse", (700, 2, 4)), ("tandem_queues", (26,)), ("dense", (300, 2))]
)
def test_the_long_run_matches_its_equations(name, sizes):
    mdp = MDP.from_arrays(*problems[name](*sizes))
    policy = np.random.default_rng(0).dirichlet(np.ones(2), mdp.n_states)
    (chain, rewards), shares = mdp.chain(policy), rl.stationary_distribution(mdp, policy)
    assert_allclose(shares @ chain, shares, rtol=0, atol=1e-14)
    result = rl.evaluate_average_reward(mdp, policy)
    assert result.gain == pytest.approx(shares @ rewards) and abs(shares @ result.values) < 1e-8
    assert_allclose(result.gain + result.values, rewards + chain @ result.values, rtol=0, atol=1e-9)
    visits = rl.visitation(mdp, policy, 0.99)
    assert_allclose(visits - 0.99 * visits @ chain, mdp.start_probs, rtol=0, atol=1e-13)


def test_named_solvers_count_their_own_steps():
    mdp = MDP.from_arrays([[[1, 0]], [[0, 1]]], [0, 1])
    with pytest.warns(rl.ConvergenceWarning, match="max_iter=3") as caught:
        best = rl.value_iteration(mdp, 0.999, max_iter=3)
    assert caught[0].filename == __file__
    assert (best.converged, best.iterations, best.values[1]) == (False, 3, pytest.approx(1 + 0.999 + 0.999**2))
    assert 1000 - best.values[1] <= best.error_bound < 1000
    with pytest.warns(rl.ConvergenceWarning):
        best = rl.modified_policy_iteration(mdp, 0.5, max_iter=2, evaluation_sweeps=3)
    assert best.values[1] == 2 - 0.5**4


@pytest.mark.parametrize("solver", [rl.solve, rl.value_iteration, rl.policy_iteration, rl.modified_policy_iteration])
def test_extreme_numbers_that_do_not_matter(solver):
    forbidden = np.finfo(float).min
    mdp = MDP.from_arrays(np.full((2, 2, 2), 0.5), [[0, forbidden], [forbidden, 2]])
    assert_allclose(solver(mdp, 0.99, initial_values=[1e15, 1e15]).values, [99, 101], rtol=0, atol=1e-6)
    assert rl.solve_average_reward(mdp).gain == pytest.approx(1)
    mdp = MDP.from_arrays(corridor(300, 0), [[forbidden, -1]] * 300, terminal=[299])
    for gamma in (1 - 1e-15, 1):
        assert solver(mdp, gamma).values[0] == pytest.approx(-299)


def test_high_discounts():
    shop = MDP.from_arrays(*problems["inventory"](100, 30))
    assert rl.solve(shop, 0.9999).converged
    assert rl.solve(rl.envs.small_grid(), 1 - 1e-15).values.min() == pytest.approx(-3)
    with pytest.warns(rl.ConvergenceWarning, match="float64"):
        assert not rl.solve(shop, 1 - 1e-12).converged
    with pytest.raises(ValueError, match="too large for float64"):
        rl.solve(MDP.from_arrays([[[1]]], [1e308]), 0.9)


@pytest.mark.parametrize("solver", [rl.solve, rl.value_iteration, rl.policy_iteration, rl.modified_policy_iteration])
@pytest.mark.parametrize("gamma", [0.9, 1])
def test_only_terminal_states(solver, gamma):
    mdp = MDP.from_arrays([[[1]]], [5], terminal=[0])
    assert solver(mdp, gamma).values == rl.evaluate_policy(mdp, [99], gamma).values == 0


def test_a_mix_of_actions_whose_rewards_cancel():
    result = rl.evaluate_policy(MDP.from_arrays([[[1], [1]]], [[1, -1]]), [[0.5, 0.5]], 1)
    assert result.values[0] == result.error_bound == 0


def test_backward_induction():
    mdp = MDP.from_transitions([0, 0], ["wait", "sell"], [0, None], [1, 1], [1, 2.5], [False, True])
    plan = rl.backward_induction(mdp, 3)
    assert plan.values[:, 0].tolist() == [4.5, 3.5, 2.5, 0] and plan.q.shape == (3, 1, 2)
    assert [plan.action(0, t) for t in range(3)] == ["wait", "wait", "sell"]
    assert rl.backward_induction(mdp, 1, 0.5, terminal_values=[10]).table() == [(0, "wait", 6)]
    assert rl.backward_induction(mdp, 0).policy.shape == (0, 1)


@pytest.mark.parametrize("size", [10, 1500])
def test_visitation_and_chain_match_dense_algebra(size):
    P, R = problems["random_sparse"](size, 3, 4)
    mdp = MDP.from_arrays(P, R, start=1, terminal=range(0, size, 7))
    policy = np.random.default_rng(0).dirichlet(np.ones(3), size)
    policy[mdp.terminal] = np.nan
    chain, rewards = mdp.chain(policy)
    live = ~mdp.terminal
    expected = np.einsum("sa,sat->st", np.nan_to_num(policy), P.toarray().reshape(size, 3, size)) * live
    assert_allclose(chain.toarray(), expected, atol=1e-15)
    for gamma in (0.9, 1):
        visits = rl.visitation(mdp, policy, gamma)
        assert_allclose(visits - gamma * visits @ expected, mdp.start_probs, atol=1e-12)
        by_step = rl.visitation(mdp, policy, gamma, steps=400)
        assert_allclose(by_step[2], gamma**2 * mdp.start_probs @ expected @ expected, atol=1e-15)
        assert_allclose(by_step.sum(axis=0), visits, atol=1e-9)
        assert visits @ rewards == pytest.approx(rl.evaluate_policy(mdp, policy, gamma).values[1])
    assert_allclose(rl.stationary_distribution(mdp, policy), visits / visits.sum())


def test_periodic_and_multichain():
    # From state 0, the chain enters the cycle 1, 2 with probability 1/4, and otherwise stays in state 3.
    P = np.array([[0, 0.25, 0, 0.75], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])[:, None]
    mdp, stay = MDP.from_arrays(P, [0, 0, 2, 1], start=0), [0] * 4
    assert_allclose(rl.stationary_distribution(mdp, stay), [0, 1 / 8, 1 / 8, 3 / 4])
    best = rl.solve_average_reward(mdp)
    assert_allclose([best.gain, *best.values], [1, -1.125, -0.5, 0.5, 0], atol=1e-12)
    with pytest.raises(ValueError, match="1 from state 1 and 5 from state 3"):
        rl.solve_average_reward(MDP.from_arrays(P, [0, 0, 2, 5]))
    with pytest.raises(ValueError, match="visits to state 1 are unbounded"):
        rl.visitation(mdp, stay, 1)


def test_stationary_distribution_whose_first_state_is_all_but_never_seen():
    shares = rl.stationary_distribution(MDP.from_arrays(corridor(2000, 0.2), np.zeros(2000)), np.ones(2000, int))
    assert_allclose(shares[::-1][:20], 0.75 * 0.25 ** np.arange(20))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: rl.solve(m, 1.1), ValueError, "gamma"),
        (lambda m: rl.solve(m, 0.9, tol=0), ValueError, "tol"),
        (lambda m: rl.solve("FrozenLake-v1", 0.9), TypeError, "expected an MDP"),
        (lambda m: rl.solve(m, 0.9, initial_values=[0, np.nan, 0]), ValueError, "nan in state 1"),
        (lambda m: rl.bellman_backup(m, [0, 0], 0.9), ValueError, "shape"),
        (lambda m: rl.evaluate_policy(m, [0, 2, 0], 0.9), IndexError, "action 2 in state 1"),
        (lambda m: rl.evaluate_policy(m, [0, -1, 0], 0.9), IndexError, "action -1 in state 1"),
        (lambda m: rl.evaluate_policy(m, [0, 0.5, 0], 0.9), ValueError, "whole numbers"),
        (lambda m: rl.evaluate_policy(m, np.full((3, 2), 0.4), 0.9), ValueError, "state 0 sum to 0.8"),
        (lambda m: rl.evaluate_policy(m, [[2, -1]] * 3, 0.9), ValueError, "probability -1"),
        (lambda m: rl.evaluate_policy(m, [[1, 0], [1]], 0.9), ValueError, "policy must be a rectangular"),
        (lambda m: MDP.from_arrays([[[1]]], [0], mask=[[1, 0], [1]]), ValueError, "mask must be a rectangular"),
        (lambda m: MDP.from_arrays([[[1]]], [0], start=[]), TypeError, "start must be one"),
        (lambda m: MDP.from_transitions([0], [0], [0], [1], [0], states=3.0), TypeError, "states must be"),
        (lambda m: MDP.from_transitions([0], [0], [0], [1], [0], actions=[[0]]), TypeError, "actions must be"),
        (lambda m: rl.backward_induction(m, 10**12), ValueError, "horizon"),
        (lambda m: rl.backward_induction(m, 3).action(0, 3), IndexError, "less than 3"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(rl.envs.forest())


def large_solution(_=None):
    mdp = MDP.from_arrays(*problems["random_sparse"](20_000, 4, 6))
    best = rl.solve(mdp, 0.95)
    return np.concatenate([best.values, best.policy, rl.evaluate_policy(mdp, best.policy, 0.95).values])


def test_threads_and_forks_change_no_bit(monkeypatch):
    monkeypatch.setenv("FASTRL_NUM_THREADS", "1")
    serial = large_solution()
    monkeypatch.setenv("FASTRL_NUM_THREADS", "3")
    with ThreadPoolExecutor(2) as threads:
        assert_array_equal(list(threads.map(large_solution, range(2))), [serial] * 2)
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # a mark would lose to the module's
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(large_solution).get(60), serial)


@pytest.mark.parametrize(
    ("job", "shown"),
    [
        (lambda: rl.value_iteration(MDP.from_arrays(sp.eye_array(9999), np.arange(9999)), 1 - 1e-9), "solving"),
        (lambda: MDP.from_function(lambda s, a: [(1, s + 1, 0)], actions=range(99), start=0), "building"),
    ],
)
def test_long_jobs_show_progress_and_stop_on_ctrl_c(job, shown, monkeypatch, capsys):
    monkeypatch.setattr("fastrl._progress.QUIET_SECONDS", 0.01)
    previous, began = signal.signal(signal.SIGALRM, signal.default_int_handler), time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    with pytest.raises(KeyboardInterrupt):
        job()
    signal.signal(signal.SIGALRM, previous)
    assert time.monotonic() - began < 5 and shown in capsys.readouterr().err


def test_the_inventory_example_runs_without_numba():
    script = (
        "import runpy, sys, fastrl as rl; example = runpy.run_path('examples/inventory.py'); "
        "assert example['best'].converged and example['forever'].converged; "
        "rl.solve(rl.envs.maze('S.G'), 1); rl.solve(rl.MDP.from_gymnasium('FrozenLake-v1'), 1); "
        "assert 'numba' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "items or fewer, order up to" in result.stdout


@pytest.mark.parametrize("n_states", [32, 43])
def test_a_dense_backup_matches_numpy_for_any_number_of_actions(n_states):
    rng = np.random.default_rng(0)
    P, R, values = rng.dirichlet(np.ones(n_states), (n_states, 11)), rng.random((n_states, 11)), rng.random(n_states)
    mask = np.arange(11) <= np.arange(n_states)[:, None] % 11
    q = np.where(mask, R + 0.9 * P @ values, -np.inf)
    new_values, policy = rl.bellman_backup(rl.MDP.from_arrays(P, R, mask=mask), values, 0.9)
    np.testing.assert_allclose(new_values, q.max(axis=1), rtol=1e-14)
    assert policy.tolist() == q.argmax(axis=1).tolist()
