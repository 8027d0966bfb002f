"""The ready-made problems against their published answers. The planners' tests cover those made for planning."""

import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

import fastrl as rl


def start_value(mdp, solution):
    return mdp.start_probs @ solution.values


def test_blackjack_example_5_4():
    mdp = rl.envs.blackjack(start=(13, 2, True))
    policy = mdp.policy(lambda state: "stick" if state[0] >= 20 else "hit")
    assert start_value(mdp, rl.evaluate_policy(mdp, policy, 1.0)) == approx(-0.2772042, abs=1e-7)


def test_blackjack_deals_a_usable_21_from_an_ace_and_a_ten_or_later():
    mdp = rl.envs.blackjack()
    soft_21 = sum(prob for state, prob in zip(mdp.states, mdp.start_probs, strict=True) if state[::2] == (21, True))
    reaches_hard_10 = 4 / 13 + 7 / 13**2 + 15 / 13**3 + 10 / 13**4 + 1 / 13**5  # sums of one to five cards from 2
    assert soft_21 == approx(reaches_hard_10 / 13 + 4 / 13**2)


def test_random_walk():
    assert rl.solve(rl.envs.random_walk(), 1.0).values[1:-1] == approx(np.arange(1, 6) / 6, abs=1e-5)
    long_walk = rl.envs.random_walk(19, left_reward=-1)
    assert rl.solve(long_walk, 1.0).values[1:-1] == approx(np.arange(-9, 10) / 10, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "gamma", "value"), [("windy_grid", 1.0, -15), ("cliff", 1.0, -13), ("dyna_maze", 0.95, 0.95**13)]
)
def test_shortest_paths(name, gamma, value):
    mdp = getattr(rl.envs, name)()
    assert start_value(mdp, rl.solve(mdp, gamma)) == approx(value, abs=1e-5)


def test_cliff_is_gymnasiums():
    ours, theirs = rl.solve(rl.envs.cliff(), 0.9), rl.solve(rl.make("CliffWalking-v1"), 0.9)
    assert ours.q[:37] == approx(theirs.q[:37], abs=1e-5)


@pytest.mark.parametrize("p", [0.05, 2 - 2**0.5, 0.95])
def test_short_corridor(p):
    value = rl.evaluate_policy(rl.envs.short_corridor(), np.tile([1 - p, p], (4, 1)), 1.0).values[0]
    assert value == approx((2 * p - 4) / (p * (1 - p)))


def test_discount_trap_has_the_stated_gradient():
    mdp, gamma = rl.envs.discount_trap(), 0.3
    always, never = (rl.evaluate_policy(mdp, np.full(4, action), gamma).values[0] for action in (0, 1))
    assert always - never == approx(1 - 2 * gamma + 100 * gamma**2)
    assert rl.envs.blind_features(mdp).tolist() == [[[1, 0], [0, 1]]] * 4


def test_bairds_expected_update_is_unstable():
    features, (P, _) = rl.envs.baird_features(), rl.envs.baird().chain(np.ones(7, int))
    assert np.linalg.eigvals(features.T @ (0.99 * P @ features - features)).real.max() > 0.1


@pytest.mark.parametrize(("n_states", "branching"), [(1, 1), (6, 6), (40, 3), (40, 10)])
def test_random_mdp(n_states, branching):
    mdp, again = (rl.envs.random_mdp(n_states, 3, branching=branching, seed=1) for _ in range(2))
    first, successors, *_ = mdp.outcomes()
    assert (np.diff(first) == branching).all()
    assert all(len(set(row)) == branching for row in successors.reshape(-1, branching))
    assert set(successors) == set(range(n_states))
    assert all(map(np.array_equal, mdp.outcomes(), again.outcomes(), strict=True))


def test_finite_problems_do_not_import_numba():
    code = "import sys, fastrl as rl; rl.envs.cliff(); rl.envs.forest(); rl.envs.baird(); print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
