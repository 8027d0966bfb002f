import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastrl as rl

pytestmark = pytest.mark.filterwarnings("error")
solvers = pytest.mark.parametrize(
    "solver", ["solve", "value_iteration", "policy_iteration", "modified_policy_iteration"]
)


def solved(solver, mdp, gamma, **options):
    """The solution, once its policy is seen to earn its values."""
    best = getattr(rl, solver)(mdp, gamma, **options)
    assert best.converged and best.error_bound <= 1e-6
    assert_allclose(rl.evaluate_policy(mdp, best.policy, gamma).values, best.values, rtol=0, atol=2e-6)
    return best


def at_random(mdp):
    return mdp.mask / mdp.mask.sum(axis=1, keepdims=True)


def test_random_policies():
    grid, small = rl.envs.gridworld(), rl.envs.small_grid()
    assert_allclose(rl.evaluate_policy(grid, at_random(grid), 0.9).values[:5], [3.3, 8.8, 4.4, 5.3, 1.5], atol=0.05)
    assert_allclose(rl.evaluate_policy(small, at_random(small), 1).values[:8], [0, -14, -20, -22, -14, -18, -20, -20])


@solvers
def test_gridworld(solver):
    assert_allclose(solved(solver, rl.envs.gridworld(), 0.9).values[:5], [22.0, 24.4, 22.0, 19.4, 17.5], atol=0.05)


@pytest.fixture(scope="module")
def car_rental():
    return rl.envs.car_rental()


@solvers
def test_car_rental(solver, car_rental):
    assert_allclose(solved(solver, car_rental, 0.9).values[[0, 220, 440]], [421.41406, 574.94832, 636.98961], atol=1e-5)


def test_car_rental_takes_four_improvements(car_rental):
    assert rl.policy_iteration(car_rental, 0.9, initial_policy=np.full(441, 5)).iterations == 4


@solvers
def test_gambler(solver):
    best = solved(solver, rl.envs.gambler(), 1)
    assert_allclose(best.values[[25, 50, 75]], [0.16, 0.4, 0.64], atol=1e-6)
    assert best.policy[1:100].min() > 0


@solvers
def test_fair_gambler_whose_stakes_all_tie(solver):
    assert_allclose(solved(solver, rl.envs.gambler(0.5, 40), 1).values[:40], np.arange(40) / 40, atol=1e-6)


def test_access_control():
    mdp = rl.envs.access_control()
    best = rl.solve_average_reward(mdp)
    assert best.gain == pytest.approx(2.747642, abs=1e-6)
    assert (best.action((1, 8)), best.action((1, 1))) == ("accept", "reject")
    assert rl.stationary_distribution(mdp, best.policy) @ mdp.chain(best.policy)[1] == pytest.approx(best.gain)
    assert_allclose(best.q.max(axis=1), best.values, atol=1e-9)


@solvers
def test_four_by_three(solver):
    best = solved(solver, rl.envs.four_by_three(), 1)
    assert_allclose([best.value((2, column)) for column in range(4)], [0.705, 0.655, 0.611, 0.388], atol=5e-4)


@solvers
def test_forest(solver):
    assert_allclose(solved(solver, rl.envs.forest(), 0.9).values, [26.244, 29.484, 33.484], atol=1e-6)


@solvers
def test_cliff(solver):
    assert solved(solver, rl.MDP.from_gymnasium("CliffWalking-v1"), 1).value(36) == pytest.approx(-13, abs=1e-6)


@solvers
def test_taxi_is_ended_by_the_flag_alone(solver):
    at_destination_with_passenger = 16
    best = solved(solver, rl.MDP.from_gymnasium("Taxi-v4"), 0.9)
    assert best.value(at_destination_with_passenger) == pytest.approx(20, abs=1e-6)


@solvers
@pytest.mark.parametrize("start", [0.0, 1.0, -50.0, 1e9])
def test_frozen_lake_from_any_values(solver, start):
    best = solved(solver, rl.MDP.from_gymnasium("FrozenLake-v1"), 1, initial_values=np.full(16, start))
    assert abs(best.values[0] - 14 / 17) <= best.error_bound + 1e-14


@solvers
def test_frozen_lake_8x8_is_always_won(solver):
    assert solved(solver, rl.MDP.from_gymnasium("FrozenLake8x8-v1"), 1).values[0] == pytest.approx(1, abs=1e-6)


@solvers
@pytest.mark.parametrize(
    ("P", "R", "gamma", "expected"),
    [
        ([[[0.5, 0.5]], [[0.5, 0.5]]], [0, 2], 0.99, [99, 101]),
        ([[[1, 0]], [[0, 1]]], [0, 1], 0.999, [0, 1000]),
        (np.full((2, 2, 2), 0.5), [0, 0], 0.9, [0, 0]),
        (np.full((2, 2, 2), 0.5), [0, 0], 1, [0, 0]),
        (np.full((2, 2, 2), 0.5), [[1, 3], [-2, -4]], 0, [3, -2]),
    ],
)
def test_two_states(solver, P, R, gamma, expected):
    best = solved(solver, rl.MDP.from_arrays(P, R), gamma)
    assert np.abs(best.values - expected).max() <= best.error_bound


def stay_or_end(stay, end):
    return rl.MDP.from_transitions(["here"] * 2, ["stay", "end"], ["here", None], [1, 1], [stay, end], [False, True])


@solvers
@pytest.mark.parametrize("start", [0, 1e12])
@pytest.mark.parametrize(
    ("stay", "end", "value", "action"),
    [(-1, -3, -3, "end"), (0, 1, 1, "end"), (0, -1, 0, "stay"), (-1e-8, -3, -3, "end")],
)
def test_stay_or_end(solver, start, stay, end, value, action):
    mdp = stay_or_end(stay, end)
    options = {"initial_policy": mdp.policy({"here": "stay"})} if "policy" in solver else {}
    best = solved(solver, mdp, 1, initial_values=[start], **options)
    assert (best.value("here"), best.action("here")) == (pytest.approx(value, abs=1e-6), action)


@solvers
def test_unbounded_values_name_a_state(solver):
    with pytest.raises(ValueError, match="state 'here' is unbounded"):
        getattr(rl, solver)(stay_or_end(1, -3), 1)
    with pytest.raises(ValueError, match="state 1 is unbounded"):
        getattr(rl, solver)(rl.MDP.from_arrays(np.eye(2)[:, None], [0, -1]), 1)
    with pytest.raises(ValueError, match="state 'here' is unbounded"):
        rl.evaluate_policy(stay_or_end(-1, -3), {"here": "stay"}, 1)


@solvers
def test_cycle_whose_rewards_cancel(solver):
    def cycle(leave):
        return rl.MDP.from_transitions(["a", "b", "b"], [0, 0, 1], ["b", "a", None], [1] * 3, [1, -1, leave], [0, 0, 1])

    assert_allclose(solved(solver, cycle(5), 1).values, [6, 5])
    with pytest.raises(ValueError, match="cancel"):
        getattr(rl, solver)(cycle(-5), 1)


@solvers
def test_masked_action_with_an_empty_row(solver):
    P = [[[0, 1], [0, 0]], [[0, 0], [0, 0]]]
    mdp = rl.MDP.from_arrays(P, [[-5, np.nan], [0, 0]], mask=[[True, False], [False, False]], terminal=[1])
    assert solved(solver, mdp, 1).q.tolist() == [[-5, -np.inf], [0, 0]]


@solvers
def test_an_ending_counts_in_the_span(solver):
    mdp = rl.MDP.from_transitions([0, 0], [0, 0], [0, 0], [0.5, 0.5], [1, 1], [False, True])
    assert solved(solver, mdp, 0.99).values[0] == pytest.approx(1.980198, abs=2e-6)
