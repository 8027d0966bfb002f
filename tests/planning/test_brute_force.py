"""Every answer and bound, against all the deterministic policies of small models in exact arithmetic."""

import warnings
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import fastrl as rl

SOLVERS = ["solve", "value_iteration", "policy_iteration", "modified_policy_iteration"]
NEARLY_ONE = 1 - Fraction(1, 2**100)  # total and average reward are limits of the discounted value
SEEDS = range(60)


def random_model(seed, rewards, may_end):
    """P has a last column for ending. Its entries are quarters, so cycles, ties and several chains are common."""
    rng = np.random.default_rng(seed)
    S, A = rng.integers(1, 5), rng.integers(1, 4)
    P = np.zeros((S, A, S + 1))
    for s, a in np.ndindex(S, A):
        parts = rng.choice([1, 1, 2, 4])
        np.add.at(P[s, a], rng.integers(0, S + may_end, parts), 1 / parts)
    R = rng.choice(rewards, (S, A)).astype(float)
    mask = rng.random((S, A)) < 0.8
    mask[np.arange(S), rng.integers(0, A, S)] = True
    s, a, t = np.nonzero(P * mask[..., None])
    mdp = rl.MDP.from_transitions(s, a, t % S, P[s, a, t], R[s, a], t == S, actions=range(A))
    return mdp, P[..., :S], R, rng


def exact_values(P, R, gamma):
    gamma, n = Fraction(gamma), len(R)
    rows = [[(i == j) - gamma * Fraction(P[i, j]) for j in range(n)] + [Fraction(R[i])] for i in range(n)]
    for i in range(n):
        rows[i] = [x / rows[i][i] for x in rows[i]]
        rows = [row if row is rows[i] else [x - row[i] * y for x, y in zip(row, rows[i], strict=True)] for row in rows]
    return np.array([row[-1] for row in rows])


def all_values(mdp, P, R, gamma):
    states = np.arange(mdp.n_states)
    policies = product(*[np.flatnonzero(allowed).tolist() for allowed in mdp.mask])
    values = {policy: exact_values(P[states, policy], R[states, policy], gamma) for policy in policies}
    return values, np.max(list(values.values()), axis=0)


def distance(floats, exact):
    return max(abs(Fraction(x) - y) for x, y in zip(floats, exact, strict=True))


def check(best, values, optimum):
    bound = best.error_bound + 1e-20
    assert distance(best.values, optimum) <= bound
    assert (optimum - values[tuple(best.policy)]).max() <= bound


@pytest.mark.parametrize("seed", SEEDS)
def test_discounted(seed):
    mdp, P, R, rng = random_model(seed, np.random.default_rng(seed).normal(size=9) * 10.0 ** (seed % 3), seed % 2)
    gamma = rng.choice([0, 0.5, 0.9, 0.99])
    values, optimum = all_values(mdp, P, R, gamma)
    for solver, (tol, max_iter) in product(SOLVERS, [(1e-6, None), (1.0, None), (1e-6, 1), (1e-6, 3), (1e-18, None)]):
        start = rng.normal(size=mdp.n_states) * 100 if rng.random() < 0.5 else None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            best = getattr(rl, solver)(mdp, gamma, tol=tol, max_iter=max_iter, initial_values=start)
        check(best, values, optimum)
        assert best.converged == (best.error_bound <= tol) == (not caught)
        assert best.iterations <= max_iter if max_iter else best.error_bound <= max(tol, 1e-7)
    for policy in list(values)[:3]:
        result = rl.evaluate_policy(mdp, policy, gamma)
        assert distance(result.values, values[policy]) <= result.error_bound <= 1e-7


@pytest.mark.parametrize("rewards", [(0, 0, -1, -2), (0, 0, 0, 1), (0, 0, 1, -1, -2, -3)])
@pytest.mark.parametrize("seed", SEEDS)
def test_undiscounted(seed, rewards):
    mdp, P, R, rng = random_model(seed, rewards, may_end=True)
    values, optimum = all_values(mdp, P, R, NEARLY_ONE)
    for solver in SOLVERS:
        options = {"initial_values": rng.normal(size=mdp.n_states) * 20} if rng.random() < 0.5 else {}
        if "policy" in solver and rng.random() < 0.5:
            options["initial_policy"] = list(values)[rng.integers(len(values))]
        try:
            best = getattr(rl, solver)(mdp, 1, **options)
        except ValueError as error:
            assert "unbounded or undefined" in str(error)
            assert np.abs(optimum).max() > 1e9 or has_cancelling_cycle(P, R, values)
            continue
        assert best.converged
        check(best, values, optimum)
        with warnings.catch_warnings(action="ignore"):
            check(getattr(rl, solver)(mdp, 1, max_iter=2, **options), values, optimum)
        earned = rl.evaluate_policy(mdp, best.policy, 1)
        assert distance(earned.values, values[tuple(best.policy)]) <= earned.error_bound + 1e-20


def has_cancelling_cycle(P, R, values):
    """Whether some policy has a finite limit, although it collects rewards for ever."""
    states = np.arange(len(R))
    for policy, limit in values.items():
        collected = exact_values(P[states, policy], np.abs(R[states, policy]), NEARLY_ONE)
        if ((collected > 1e9) & (np.abs(limit) < 1e9)).any():
            return True
    return False


@pytest.mark.parametrize("seed", SEEDS)
def test_average_reward(seed):
    mdp, P, R, _ = random_model(seed, (0, 1, 2, -3), may_end=seed % 4 == 0)
    values, optimum = all_values(mdp, P, R, NEARLY_ONE)
    gains = np.array([(value * (1 - NEARLY_ONE)).limit_denominator(10**9) for value in optimum])
    if np.ptp(gains):
        with pytest.raises(ValueError, match="gain differs between states"):
            rl.solve_average_reward(mdp)
        return
    best = rl.solve_average_reward(mdp)
    assert abs(best.gain - gains[0]) <= best.error_bound + 1e-15 < 1e-9
    bias = values[tuple(best.policy)] - gains / (1 - NEARLY_ONE)
    assert distance(best.values, bias) < 1e-9
    again = rl.evaluate_average_reward(mdp, np.eye(mdp.n_actions)[best.policy])
    assert again.gain == pytest.approx(best.gain) and distance(again.values, bias) < 1e-9
