"""Sampled gradients against the exact one, and what following them leads to."""

import numpy as np
import pytest
from gradient_tools import masked_mdp
from numpy.testing import assert_array_equal

import fastrl as rl

THETA = np.random.default_rng(2).normal(size=(5, 3))


def errors_in_standard_errors(estimates, expected):
    return np.abs(estimates.mean(axis=0) - expected) / (estimates.std(axis=0) / len(estimates) ** 0.5 + 1e-9)


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("estimator", ["unbiased", "practical"])
def test_the_mean_estimate_is_the_exact_one(estimator, linear):
    policy = {"theta": THETA, "temperature": 1.5}
    if linear:
        policy |= {"theta": THETA[0], "features": np.random.default_rng(3).normal(size=(5, 3, 3))}
    exact = rl.policy_gradient(masked_mdp(), gamma=0.7, **policy)
    agent = rl.REINFORCE(masked_mdp(), gamma=0.7, estimator=estimator, baseline=False, seed=0, **policy)
    estimates = agent.gradient_estimates(100_000)
    own, other = (exact.gradient, exact.practical)[:: 1 if estimator == "unbiased" else -1]
    assert errors_in_standard_errors(estimates, own).max() < 4
    assert errors_in_standard_errors(estimates, other).max() > 10


def test_a_baseline_lowers_the_variance_and_leaves_the_mean():
    options = {"gamma": 0.9, "theta": THETA, "estimator": "unbiased", "learning_rate": 0, "seed": 0}
    exact, variances = rl.policy_gradient(masked_mdp(), THETA, 0.9), []
    for baseline in (False, True):
        agent = rl.REINFORCE(masked_mdp(), baseline=baseline, **options)
        agent.learn(episodes=3000)
        estimates = agent.gradient_estimates(50_000)
        assert errors_in_standard_errors(estimates, exact.gradient).max() < 4
        variances.append(estimates.var(axis=0).sum())
    assert variances[1] < 0.6 * variances[0]


def test_estimating_leaves_training_alone():
    watched, alone = (rl.REINFORCE(masked_mdp(), hidden=(8,), seed=0) for _ in range(2))
    watched.learn(33)
    first, second = watched.gradient_estimates(5), watched.gradient_estimates(5)
    assert not np.array_equal(first, second)
    assert_array_equal(watched.gradient_estimates(5, seed=1), watched.gradient_estimates(5, seed=1))
    watched.learn(67)
    alone.learn(100)
    assert_array_equal(watched.theta, alone.theta)


def test_estimates_need_episodes_that_end():
    agent = rl.REINFORCE(masked_mdp(ends=False), seed=0)
    with pytest.raises(ValueError, match="give max_steps"):
        agent.gradient_estimates(3)
    assert agent.gradient_estimates(3, max_steps=10).shape == (3, 5, 3)
    with pytest.warns(RuntimeWarning, match="only when episodes end"):
        agent.learn(10)


def test_a_policy_that_loops_cannot_hang_the_estimates(monkeypatch):
    monkeypatch.setattr("fastrl.agents.gradients.monte_carlo.SUSPICIOUS_LENGTH", 1000)
    with pytest.raises(ValueError, match="give max_steps"):
        rl.REINFORCE(rl.envs.short_corridor(), theta=np.tile([100, 0], (4, 1)), seed=0).gradient_estimates(1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("baseline", [False, True])
def test_the_short_corridor_keeps_its_stochastic_optimum(baseline, seed):
    mdp = rl.envs.short_corridor()
    policy = {"features": rl.envs.blind_features(mdp), "theta": np.log([0.95, 0.05])}
    rate = rl.schedules.exponential(2**-13, 2**-16, steps=1_000_000)
    agent = rl.REINFORCE(mdp, gamma=1, baseline=baseline, optimizer="sgd", learning_rate=rate, seed=seed, **policy)
    agent.learn(1_000_000)
    assert agent.policy[0, 1] == pytest.approx(2 - 2**0.5, abs=0.03)
    assert agent.evaluate(10_000).returns.mean() == pytest.approx(-11.657, abs=0.4)
    assert agent.act(0) == 1


@pytest.mark.parametrize("agent_class", [rl.REINFORCE, rl.ActorCritic])
@pytest.mark.parametrize(
    ("estimator", "gamma", "limit"), [("unbiased", 0.002, 1), ("practical", 0.002, 0), ("practical", 0.1, 1)]
)
def test_the_discount_trap(agent_class, estimator, gamma, limit):
    mdp = rl.envs.discount_trap()
    agent = agent_class(mdp, gamma=gamma, features=rl.envs.blind_features(mdp), estimator=estimator, seed=0)
    agent.learn(episodes=10_000)
    assert agent.policy[0, 0] == pytest.approx(limit, abs=0.05)


@pytest.mark.parametrize("gamma", [0.999, 1])
@pytest.mark.parametrize("options", [{}, {"batch_size": 300}], ids=str)
def test_the_baseline_allows_for_a_time_limit(gamma, options):
    """Every step pays 1, so that a baseline can foresee each return exactly."""
    agent = rl.REINFORCE(rl.MDP.from_arrays([[[1], [1]]], [1], max_steps=600), gamma=gamma, seed=0, **options)
    agent.learn(episodes=1)
    agent.critic.params[0] = np.sum(gamma ** np.arange(600))
    assert np.abs(agent.gradient_estimates(20)).max() < 0.1  # a constant baseline would leave thousands
