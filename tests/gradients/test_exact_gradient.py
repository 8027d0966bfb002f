import numpy as np
import pytest
from gradient_tools import finite_differences, log_softmax, masked_mdp
from numpy.testing import assert_allclose

import fastrl as rl


def dense_value(mdp, preferences, gamma):
    """The objective, by dense linear algebra."""
    policy = np.exp(log_softmax(np.where(mdp.mask | mdp.terminal[:, None], preferences, -np.inf)))
    P, rewards = mdp.chain(policy)
    P, identity = P.toarray() * ~mdp.terminal[:, None], np.eye(mdp.n_states)
    if gamma is None:
        return np.linalg.solve((identity - P + 1).T, np.ones(mdp.n_states)) @ rewards
    return mdp.start_probs @ np.linalg.solve(identity - gamma * P, rewards)


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize(("gamma", "ends"), [(0.9, True), (0.9, False), (0, True), (1, True), (None, False)])
def test_gradient_matches_finite_differences(gamma, ends, linear):
    mdp, rng = masked_mdp(ends=ends), np.random.default_rng(1)
    features = rng.normal(size=(5, 3, 4)) if linear else None
    theta = rng.normal(size=4 if linear else (5, 3))

    def value(theta):
        return dense_value(mdp, (features @ theta if linear else theta) / 0.7, gamma)

    exact = rl.policy_gradient(mdp, theta, gamma, features=features, temperature=0.7)
    assert exact.value == pytest.approx(value(theta))
    assert_allclose(exact.gradient, finite_differences(value, theta), atol=1e-7)


def test_an_absorbing_state_can_stand_for_the_end():
    P, R = [[[0.5, 0.5], [0.1, 0.9]], [[0, 1], [0, 1]]], [[1, 3], [0, 0]]
    absorbing, ending = (rl.MDP.from_arrays(P, R, start=0, terminal=terminal) for terminal in (None, [1]))
    exact = rl.policy_gradient(absorbing, np.eye(2), 1)
    assert_allclose(exact.gradient, rl.policy_gradient(ending, np.eye(2), 1).gradient)
    assert exact.gradient[0, 1] > 0


def test_rewards_that_cancel_for_ever_have_no_gradient():
    mdp = rl.MDP.from_arrays(np.tile([0, 1], (2, 2, 1)), [[1, 1], [1, -1]], start=0)
    with pytest.raises(ValueError, match="unbounded"):
        rl.policy_gradient(mdp, np.zeros((2, 2)), 1)


def test_average_reward_looks_only_at_what_the_start_reaches():
    P, R = np.repeat(np.eye(2)[:, None], 2, axis=1), [[1, 3], [7, 9]]
    exact = rl.policy_gradient(rl.MDP.from_arrays(P, R, start=0), np.zeros((2, 2)), None)
    assert exact.value == pytest.approx(2)
    assert_allclose(exact.gradient, [[-0.5, 0.5], [0, 0]])
    with pytest.raises(ValueError, match="multichain"):
        rl.policy_gradient(rl.MDP.from_arrays(P, R, start_probs=[0.5, 0.5]), np.zeros((2, 2)), None)


@pytest.mark.parametrize("p", [0.05, 0.5, 2 - 2**0.5])
def test_short_corridor(p):
    mdp = rl.envs.short_corridor()
    exact = rl.policy_gradient(mdp, np.log([1 - p, p]), 1, features=rl.envs.blind_features(mdp))
    slope = (2 * p**2 - 8 * p + 4) / (p * (1 - p))  # dJ/dp times dp/dtheta; 0 at the best p
    assert exact.value == pytest.approx((2 * p - 4) / (p * (1 - p)))
    assert_allclose(exact.gradient, [-slope, slope], atol=1e-9)
    assert_allclose(exact.practical, exact.gradient, atol=1e-9)


@pytest.mark.parametrize("gamma", [0, 0.005, 0.5, 1])
def test_dropping_the_discount(gamma):
    mdp, p = rl.envs.discount_trap(), 0.3
    exact = rl.policy_gradient(mdp, np.log([p, 1 - p]), gamma, features=rl.envs.blind_features(mdp))
    assert exact.gradient[0] / (p * (1 - p)) == pytest.approx(1 - 2 * gamma + 100 * gamma**2)
    assert exact.practical[0] / (p * (1 - p)) == pytest.approx(100 * gamma - 1)


def test_visits_by_step_sum_to_the_visitation():
    mdp = masked_mdp()
    policy = rl.policy_gradient(mdp, np.zeros((5, 3)), 0.9).policy
    by_step = rl.visitation(mdp, policy, 0.9, steps=300)
    assert_allclose(by_step[0], mdp.start_probs)
    assert_allclose(by_step.sum(axis=0), rl.visitation(mdp, policy, 0.9))


def test_huge_preferences():
    theta = np.tile([-1.7e308, 1.7e308, 0], (5, 1))
    exact = rl.policy_gradient(masked_mdp(), theta, 0.9, temperature=1e-3)
    assert exact.policy.argmax(axis=1).tolist() == [2, 1, 1, 1, 1]  # the favourite is forbidden in state 0
    assert not exact.gradient.any()


def test_features_from_labels():
    mdp = rl.envs.short_corridor()
    by_label = rl.policy_gradient(mdp, [1, 0], 1, features=lambda _, action: [action == "left", action == "right"])
    assert_allclose(
        by_label.gradient, rl.policy_gradient(mdp, [1, 0], 1, features=rl.envs.blind_features(mdp)).gradient
    )


@pytest.mark.parametrize("gamma", [0.9, None])
def test_practical_needs_episodes_that_end(gamma):
    exact = rl.policy_gradient(masked_mdp(ends=False), np.zeros((5, 3)), gamma)
    with pytest.raises(ValueError, match="only where episodes end"):
        _ = exact.practical


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"mdp": "CartPole-v1"}, TypeError, "MDP"),
        ({"theta": np.zeros((3, 5))}, ValueError, r"shape \(5, 3\)"),
        ({"theta": np.full((5, 3), np.nan)}, ValueError, "theta holds a NaN"),
        ({"features": np.zeros((5, 3))}, ValueError, "features must have shape"),
        ({"features": np.zeros((5, 3, 2))}, ValueError, r"theta must have shape \(2,\)"),
        ({"gamma": 1.5}, ValueError, "gamma"),
        ({"gamma": None}, ValueError, "an episode can end"),
        ({"gamma": 1, "mdp": masked_mdp(ends=False)}, ValueError, "for ever"),
        ({"temperature": 0}, ValueError, "temperature"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        rl.policy_gradient(**{"mdp": masked_mdp(), "theta": np.zeros((5, 3)), "gamma": 0.9} | changes)
