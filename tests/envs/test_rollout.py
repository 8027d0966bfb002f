"""`rollout` with each kind of policy."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_array_equal
from pytest import approx

import fastrl as rl


def test_steps_join_up_and_agree_with_the_episodes():
    steps = rl.rollout(rl.make("CartPole-v1", max_episode_steps=20), episodes=100, seed=0)
    ended = steps.terminated | steps.truncated
    assert_array_equal((steps.obs[1:] == steps.next_obs[:-1]).all(axis=1), ~ended[:-1])
    assert_array_equal(np.diff(np.flatnonzero(ended), prepend=-1), steps.episodes.lengths)
    assert ended.sum() == 100 and ended[-1] and steps.truncated.any()
    assert (abs(steps.next_obs[steps.terminated, 2]) > 0.209).all()
    assert steps.action.mean() == approx(0.5, abs=0.05)
    by_steps = rl.rollout(rl.make("CartPole-v1", max_episode_steps=20), steps=len(steps), seed=0)
    assert_array_equal(by_steps.obs, steps.obs)


def test_every_form_of_one_policy_takes_the_same_steps():
    mdp = rl.make("FrozenLake-v1")
    best = rl.solve(mdp, 0.99)
    table, agent = best.policy, rl.QLearning(mdp)
    agent.q[:] = np.eye(4)[table]
    expected = rl.rollout(mdp, table, steps=500, seed=0)
    assert_array_equal(expected.action, table[expected.obs])
    functions = [njit(lambda obs: table[obs]), lambda obs: table[obs], table.__getitem__]
    for policy in [best, agent, table.tolist(), np.eye(4)[table], dict(enumerate(table)), *functions]:
        assert_array_equal(rl.rollout(mdp, policy, steps=500, seed=0).next_obs, expected.next_obs)


def test_probabilities_give_the_exact_value():
    mdp, policy = rl.envs.short_corridor(), np.tile([0.4, 0.6], (4, 1))
    returns = rl.rollout(mdp, policy, episodes=20_000, seed=0).episodes.returns
    assert returns.mean() == approx(rl.evaluate_policy(mdp, policy, 1.0).values[0], abs=5 * returns.std() / 20_000**0.5)


def test_a_function_draws_the_same_compiled_or_not():
    def policy(obs, rng):
        return np.array([obs[2] + rng.random()])

    plain, fast = (rl.rollout("Pendulum-v1", each, steps=300, seed=0) for each in (policy, njit(policy)))
    assert_array_equal(plain.action[:5].round(4), fast.action[:5].round(4))
    assert fast.action[:, 0] == approx(np.clip(fast.obs[:, 2] + 0.5, -2, 2), abs=0.5)


def test_limits():
    assert rl.rollout("CartPole-v1", steps=0).obs.shape == (0, 4)
    assert len(rl.rollout("CartPole-v1", steps=7, episodes=100)) == 7
    assert rl.rollout(rl.envs.forest(), episodes=2, max_steps=3).truncated.tolist() == [False, False, True] * 2
    with pytest.raises(ValueError, match="no episode of this environment can end"):
        rl.rollout(rl.envs.forest(), episodes=1)
    with pytest.raises(ValueError, match="has lasted over"):
        rl.rollout(rl.envs.cliff(), np.zeros(48, int), episodes=1)
    with pytest.raises(ValueError, match="GiB"):
        rl.rollout("CartPole-v1", steps=10**12)
    with pytest.raises(TypeError, match="needs steps or episodes"):
        rl.rollout("CartPole-v1")


@pytest.mark.parametrize(
    ("env", "policy", "error", "message"),
    [
        ("FrozenLake-v1", [0, 1], ValueError, r"must be \(16,\)"),
        ("FrozenLake-v1", [4] * 16, ValueError, "an index below 4 in state 0"),
        ("FrozenLake-v1", np.ones((16, 4)), ValueError, "sum to 1"),
        ("FrozenLake-v1", "greedy", ValueError, "has a name is .random."),
        ("FrozenLake-v1", 3, TypeError, "policy must be"),
        ("FrozenLake-v1", lambda obs: 4, ValueError, "4 is not an action"),
        ("FrozenLake-v1", lambda obs: None, TypeError, "one whole number"),
        ("FrozenLake-v1", njit(lambda obs: 4), IndexError, "not allowed"),
        ("CartPole-v1", [0, 1], TypeError, "use a function"),
        ("CartPole-v1", njit(lambda obs: obs[9]), IndexError, "out of bounds"),
        ("Pendulum-v1", lambda obs: obs, ValueError, r"shape \(1,\)"),
    ],
)
def test_bad_policies(env, policy, error, message):
    with pytest.raises(error, match=message):
        rl.rollout(env, policy, steps=5)


def test_a_table_that_can_be_evaluated_can_be_followed():
    maze = rl.envs.maze("S.G")
    thirds = np.tile([0.33333, 0.333333, 0.333333, 0], (3, 1))
    rl.evaluate_policy(maze, thirds, 0.9)
    assert set(rl.rollout(maze, thirds, steps=200, seed=0).action) == {0, 1, 2}


def test_a_policy_speaks_labels_wherever_it_is_given():
    """The labels are numbers too, so that an index in place of one would go unnoticed."""
    mdp = rl.MDP.from_function(
        lambda state, action: [(1.0, (state + action) % 3, state)], states=[2, 0, 1], actions=[1, 0]
    )

    def rule(state):
        return 1 if state < 2 else 0

    def chances(state):
        return {rule(state): 1.0}

    table = mdp.policy(rule)
    assert table.tolist() == [1, 0, 0]
    forms = [rule, njit(rule), chances, lambda state: np.eye(2)[1 - rule(state)], {0: 1, 1: 1, 2: 0}]
    for policy in [*forms, lambda state, rng: rule(state)]:
        steps = rl.rollout(mdp, policy, episodes=20, max_steps=3, seed=0)
        assert_array_equal(steps.action, table[steps.obs])
    for policy in forms:
        assert_array_equal(rl.TDPrediction(mdp, policy).policy, np.eye(2)[table])


def test_a_function_may_give_probabilities():
    for answer in ([0.25, 0.75], {0: 0.25, 1: 0.75}):
        steps = rl.rollout("CartPole-v1", lambda obs, answer=answer: answer, steps=2000, seed=0)
        assert steps.action.mean() == approx(0.75, abs=0.05)


@pytest.mark.parametrize(
    ("constant", "value"), [("LEAST_TARGET_BITS", 31), ("LEAST_TARGET_BITS", 32), ("MANY_STATES", 0)]
)
def test_the_layout_of_a_large_model_changes_no_draw(constant, value, monkeypatch):
    expected = rl.rollout(rl.envs.random_mdp(20, 12, seed=0), steps=2000, seed=0)
    monkeypatch.setattr(f"fastrl.envs.alias.{constant}", value)
    steps = rl.rollout(rl.envs.random_mdp(20, 12, seed=0), steps=2000, seed=0)
    assert_array_equal((steps.next_obs, steps.reward), (expected.next_obs, expected.reward))
