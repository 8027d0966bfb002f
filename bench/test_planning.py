"""Planning, against QuantEcon's and mdpsolver's best methods. Their answers are checked too."""

import functools
import runpy
import time
from pathlib import Path

import mdpsolver
import numpy as np
import pytest
from quantecon.markov import DiscreteDP

import fastrl as rl

problems = runpy.run_path(Path(__file__).parent / "baselines/mdp_problems.py")
TOL = 1e-6

# name: (problem, its arguments, gamma, QuantEcon's methods). One that is left out takes many times as long, or hours.
CASES = {
    "random_sparse": ("random_sparse", (), 0.99, ["mpi"]),
    "slippery_grid": ("slippery_grid", (), 0.999, ["mpi"]),
    "inventory": ("inventory", (), 0.995, ["mpi", "pi"]),
    "dense": ("dense", (), 0.95, ["mpi", "pi"]),
    "queue": ("queue", (), 0.999, ["pi"]),
    "tandem_queues": ("tandem_queues", (), 0.99, ["mpi", "pi"]),
    "three_queues": ("three_queues", (), 0.995, ["mpi"]),
    "growth": ("growth", (), 0.95, ["mpi", "pi"]),
    "job_search": ("job_search", (), 0.98, ["mpi"]),
    "savings": ("savings", (), 0.98, ["mpi", "pi"]),
    "pendulum": ("pendulum", (), 0.99, ["mpi"]),
    "replacement": ("replacement", (), 0.9999, ["pi"]),
    "stopping": ("stopping", (), 0.999, ["mpi", "pi"]),
    "season": ("season", (), 0.99, ["mpi"]),
    "shuffled_queue": ("queue", (), 0.999, ["pi"]),
    "shuffled_inventory": ("inventory", (), 0.995, ["mpi", "pi"]),
    "many_actions": ("random_sparse", (200, 5000, 3), 0.99, ["mpi", "pi"]),
    "deterministic": ("random_sparse", (50_000, 4, 1), 0.99, ["mpi", "pi"]),
    "gamma_near_1": ("random_sparse", (20_000, 5, 5), 0.9999, ["mpi"]),
    "tiny": ("dense", (10, 3), 0.95, ["mpi", "pi"]),
}
MAIN = list(CASES)[:4]
GAUSS_SEIDEL = {"slippery_grid", "tandem_queues"}  # where mdpsolver is quicker with it than with its default update


@functools.cache
def problem(name):
    kind, arguments, gamma, _ = CASES[name]
    P, R = problems[kind](*arguments)
    return (*(problems["shuffled"](P, R) if name.startswith("shuffled") else (P, R)), gamma)


def quantecon_model(P, R, gamma):
    if P.ndim == 3:
        return DiscreteDP(R, P, gamma)
    return DiscreteDP(R.ravel(), P, gamma, *np.divmod(np.arange(R.size), R.shape[1]))


def mdpsolver_model(P, R, gamma):
    model = mdpsolver.model()
    if P.ndim == 3:
        model.mdp(discount=gamma, rewards=R.tolist(), tranMatWithZeros=P.tolist())
        return model

    def nested(entries):
        entries, bounds = entries.tolist(), P.indptr.tolist()
        rows = [entries[bounds[i] : bounds[i + 1]] for i in range(R.size)]
        return [rows[i : i + R.shape[1]] for i in range(0, R.size, R.shape[1])]

    model.mdp(discount=gamma, rewards=R.tolist(), tranMatProbs=nested(P.data), tranMatColumns=nested(P.indices))
    return model


def repeated(function, times):
    def run():
        for _ in range(times):
            function()

    return run


@pytest.mark.parametrize("name", CASES)
def test_solve(race, name):
    P, R, gamma = problem(name)
    mdp, peer, answers = rl.MDP.from_arrays(P, R), quantecon_model(P, R, gamma), {}

    def quantecon(method):
        answers[method] = peer.solve(method, epsilon=TOL, max_iter=10**6).v

    calls = 200 if name == "tiny" else 1
    peers = {f"QuantEcon {method}": repeated(functools.partial(quantecon, method), calls) for method in CASES[name][3]}
    ours = repeated(lambda: rl.solve(mdp, gamma, tol=TOL), calls)
    slow = name == "slippery_grid"
    peer.solve("mpi", max_iter=2)  # compiles its loops
    race(ours, peers, target=2, per=calls, rounds=1 if slow else 3, warm_up=not slow)
    best = rl.solve(mdp, gamma, tol=TOL)
    assert best.converged and all(np.abs(best.values - values).max() < 2 * TOL for values in answers.values())


@pytest.mark.parametrize("name", [*MAIN, "tandem_queues", "savings", "pendulum", "shuffled_inventory"])
def test_solve_against_mdpsolver(benchmark, race, name):
    """A second solve would start from the first one's answer, so it runs once, outside the race."""
    P, R, gamma = problem(name)
    began = time.perf_counter()
    peer = mdpsolver_model(P, R, gamma)
    built = time.perf_counter()
    peer.solve(algorithm="mpi", update="gs" if name in GAUSS_SEIDEL else "standard", tolerance=TOL)
    solved = time.perf_counter()
    mdp = rl.MDP.from_arrays(P, R)
    race(lambda: rl.solve(mdp, gamma, tol=TOL), target=2, rounds=3)
    benchmark.extra_info["baselines"]["mdpsolver"] = solved - built
    benchmark.extra_info["mdpsolver_setup"] = built - began
    error = np.abs(rl.solve(mdp, gamma, tol=TOL).values - peer.getValueVector()).max()
    print(f"\n{name}: mdpsolver's set-up took {built - began:.2f} s, and its values differ by {error:.1e}")
    assert np.abs(rl.evaluate_policy(mdp, peer.getPolicy(), gamma).values - rl.solve(mdp, gamma).values).max() < 1e-3


@pytest.mark.parametrize("name", ["inventory", "dense", "tandem_queues", "savings"])
@pytest.mark.parametrize("method", ["policy_iteration", "modified_policy_iteration"])
def test_named_solver(race, method, name):
    P, R, gamma = problem(name)
    mdp, peer = rl.MDP.from_arrays(P, R), quantecon_model(P, R, gamma)
    peers = {"QuantEcon": lambda: peer.solve(method, epsilon=TOL, max_iter=10**6)}
    race(lambda: getattr(rl, method)(mdp, gamma, tol=TOL), peers, rounds=3)


@pytest.mark.parametrize("name", ["inventory", "dense", "queue", "tandem_queues", "savings", "deterministic"])
def test_evaluate_policy(race, name):
    P, R, gamma = problem(name)
    mdp, peer = rl.MDP.from_arrays(P, R), quantecon_model(P, R, gamma)
    policy = rl.solve(mdp, gamma).policy
    race(lambda: rl.evaluate_policy(mdp, policy, gamma), {"QuantEcon": lambda: peer.evaluate_policy(policy)})
    assert np.allclose(rl.evaluate_policy(mdp, policy, gamma).values, peer.evaluate_policy(policy))


def test_undiscounted_maze(race):
    """Neither peer takes gamma = 1."""
    maze = rl.envs.maze("\n".join(["S" + "." * 199, *["." * 200] * 198, "." * 199 + "G"]), slip=0.2)
    race(lambda: rl.solve(maze, 1, tol=TOL), rounds=3)


@pytest.mark.parametrize("name", [*MAIN, "savings", "pendulum", "tiny"])
def test_bellman_backup(race, name):
    P, R, gamma = problem(name)
    mdp, peer = rl.MDP.from_arrays(P, R), quantecon_model(P, R, gamma)
    values, new_values, policy = np.random.default_rng(0).random(len(R)), np.empty(len(R)), np.empty(len(R), int)
    calls = {"tiny": 1000, "dense": 40}.get(name, 5)  # after a dense product, OpenBLAS keeps a core busy for a while
    peers = {"QuantEcon": repeated(lambda: peer.bellman_operator(values, new_values, policy), calls)}
    target = None if name == "dense" else 2  # there, both run at the speed of memory
    race(repeated(lambda: rl.bellman_backup(mdp, values, gamma), calls), peers, target=target, per=calls)
    assert np.allclose(rl.bellman_backup(mdp, values, gamma)[0], new_values)


@pytest.mark.parametrize("name", MAIN)
def test_from_arrays(race, name):
    """QuantEcon neither checks the probabilities nor copies them."""
    P, R, gamma = problem(name)
    race(lambda: rl.MDP.from_arrays(P, R), {"QuantEcon": lambda: quantecon_model(P, R, gamma), "a copy": P.copy})


def walk(state, action):
    yield 0.7, min(state + action, 49_999), -1.0
    yield 0.2, max(state - 1, 0), -1.0
    yield 0.1, state, 0.0


def grid_walk(state, action):
    row, column = state
    yield 0.8, (min(row + action // 2, 219), min(column + action % 2, 219)), -1.0
    yield 0.1, (max(row - 1, 0), column), -1.0
    yield 0.1, (row, max(column - 1, 0)), -1.0


@pytest.mark.parametrize(("outcomes", "start"), [(walk, 0), (grid_walk, (0, 0))], ids=["numbers", "tuples"])
def test_from_function(race, outcomes, start):
    def build():
        return rl.MDP.from_function(outcomes, actions=range(4), start=start)

    states = build().states

    def only_call():
        for state in states:
            for action in range(4):
                for _ in outcomes(state, action):
                    pass

    race(build, {"the function alone": only_call}, target=0.5)
