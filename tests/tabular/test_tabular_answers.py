"""Known answers, most from Sutton and Barto, Reinforcement Learning: An Introduction, 2nd edition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastrl as rl

TEXTBOOK = {"gamma": 1.0, "learning_rate": 0.5, "epsilon": 0.1}


def test_blackjack_by_importance_sampling():
    start, exact = (13, 2, True), -0.2772042
    mdp = rl.envs.blackjack(start=start)
    policy = mdp.policy(lambda state: "stick" if state[0] >= 20 else "hit")

    def error(importance, episodes, seed):
        agent = rl.MCPrediction(mdp, policy, behavior="random", importance=importance, gamma=1.0, seed=seed)
        agent.learn(episodes=episodes)
        return agent.values[mdp.state_index(start)] - exact

    early = {kind: np.mean([error(kind, 3, seed) ** 2 for seed in range(400)]) for kind in ("ordinary", "weighted")}
    assert early["weighted"] < early["ordinary"] / 2
    assert abs(error("ordinary", 10**6, 0)) < 0.015
    assert abs(error("weighted", 10**6, 0)) < 0.015


def test_blackjack_by_exploring_starts():
    mdp, truth = rl.envs.blackjack(), rl.Truth(every=10**7)
    rl.MCControl(mdp, exploring_starts=True, gamma=1.0, seed=0).learn(3e6, callback=truth)
    assert 0 <= truth.policy_loss[-1] + 1e-6 < 0.002


def test_random_walk():
    mdp, exact = rl.envs.random_walk(), np.arange(1, 6) / 6

    def error(agent_class, episodes, seed, rate=None):
        agent = agent_class(mdp, "random", gamma=1.0, learning_rate=rate, initial_values=0.5, seed=seed)
        agent.learn(episodes=episodes)
        return np.sqrt(np.mean((agent.values[1:6] - exact) ** 2))

    assert error(rl.TDPrediction, 10**5, 0) < 0.01
    assert error(rl.MCPrediction, 10**5, 0) < 0.01
    td = np.mean([error(rl.TDPrediction, 25, seed, 0.1) for seed in range(100)])
    for rate in (0.01, 0.02, 0.03, 0.04):
        assert td < np.mean([error(rl.MCPrediction, 25, seed, rate) for seed in range(100)])


@pytest.mark.parametrize("agent_class", [rl.Sarsa, rl.QLearning])
def test_windy_grid(agent_class):
    lengths = []
    for seed in range(9):
        epsilon = rl.schedules.linear(0.1, 0.0, steps=200_000)
        agent = agent_class(rl.envs.windy_grid(), gamma=1.0, learning_rate=0.1, epsilon=epsilon, seed=seed)
        agent.learn(250_000)
        lengths.append(agent.evaluate(1).lengths[0])
    assert min(lengths) == np.median(lengths) == 15


def test_cliff():
    mdp, earned = rl.envs.cliff(), {rl.Sarsa: [], rl.QLearning: []}
    for seed in range(20):
        for agent_class, returns in earned.items():
            agent = agent_class(mdp, **TEXTBOOK, seed=seed)
            returns.append(agent.learn(episodes=500).returns[100:].mean())
        assert agent.evaluate(1).returns[0] == -13
    assert np.mean(earned[rl.Sarsa]) > np.mean(earned[rl.QLearning]) + 15


def test_maximization_bias():
    env = rl.envs.maximization_bias()

    def left(double):
        agents = (
            rl.QLearning(env, gamma=1.0, learning_rate=0.1, epsilon=0.1, double=double, seed=s) for s in range(300)
        )
        return np.mean([agent.learn(episodes=300).lengths == 2 for agent in agents], axis=0)

    single, double = left(False), left(True)
    assert single[10:50].mean() > 0.7
    assert single[250:].mean() > 0.1
    assert 0.045 < double[250:].mean() < 0.085


@pytest.mark.parametrize(("planning_steps", "low", "high"), [(0, 18, 32), (5, 4, 7), (50, 2, 3)])
def test_dyna_maze(planning_steps, low, high):
    mdp, options = rl.envs.dyna_maze(), {"gamma": 0.95, "learning_rate": 0.1, "epsilon": 0.1}
    agents = [rl.DynaQ(mdp, planning_steps=planning_steps, **options, seed=seed) for seed in range(60)]
    lengths = np.array([agent.learn(episodes=50).lengths for agent in agents])
    assert lengths.min() == 14
    assert low <= 1 + np.argmax(np.median(lengths, axis=0) < 25) <= high


@pytest.mark.parametrize("options", [{}, {"lam": 0.1}], ids=str)
def test_baird_ends_in_an_error_and_not_in_nans(options):
    agent = rl.TDPrediction(
        rl.envs.baird(),
        np.ones(7, int),
        behavior=np.tile([6 / 7, 1 / 7], (7, 1)),
        features=rl.envs.baird_features(),
        initial_weights=[1, 1, 1, 1, 1, 1, 10, 1],
        learning_rate=0.01,
        seed=0,
        **options,
    )
    agent.learn(1000)
    assert abs(agent.weights).max() > 50
    with pytest.raises(FloatingPointError, match="diverged"):
        agent.learn(10**7)
    assert np.isfinite(agent.weights).all()


def test_mountain_car():
    features = rl.features.TileCoding(8, 8)
    for seed in range(3):
        agent = rl.Sarsa(
            rl.envs.mountain_car(), gamma=1, epsilon=0, learning_rate=0.5 / 8, features=features, seed=seed
        )
        episodes = agent.learn(10**6, episodes=500)
        assert len(episodes) == 500
        assert not episodes.truncated.any()
        assert episodes.lengths[-100:].mean() < 160


@pytest.mark.parametrize("name", ["FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1"])
def test_default_q_learning_comes_within_one_percent(name):
    mdp, truth = rl.make(name), rl.Truth(every=10**7)
    rl.QLearning(mdp, seed=0).learn(5e6, callback=truth)
    assert truth.policy_loss[-1] < 0.01 * abs(mdp.start_probs @ rl.solve(mdp, 0.99).values)


def frequencies(agent_class, q, mask=None, **options):
    """How often training takes each action, when it learns nothing."""
    n, mask = len(q), np.ones(len(q), bool) if mask is None else np.array(mask, bool)
    P, R = np.ones((1, n, 1)), np.arange(n, dtype=float)[None]
    mdp = rl.MDP.from_arrays(P, R, mask=mask[None], max_steps=1)
    agent = agent_class(mdp, initial_values=[q], learning_rate=0.0, seed=0, **options)
    return np.bincount(agent.learn(40_000).returns.astype(int), minlength=n) / 40_000, agent


CONTROL = [rl.QLearning, rl.Sarsa, rl.MCControl, rl.DynaQ]


@pytest.mark.parametrize("agent_class", CONTROL)
def test_ties_are_fair_in_training_and_fixed_in_the_policy(agent_class):
    seen, agent = frequencies(agent_class, [0, 0, -1, 0], epsilon=0)
    assert_allclose(seen, [1 / 3, 1 / 3, 0, 1 / 3], atol=0.01)
    assert seen[2] == 0
    assert {agent.policy[0] for _ in range(20)} == {agent.act(0)} == {0}


@pytest.mark.parametrize("n_actions", [9, 32, 33, 150])
def test_ties_are_fair_among_many_actions(n_actions):
    best = np.isin(range(n_actions), [1, 2, 7, n_actions // 2, n_actions - 1])
    seen, _ = frequencies(rl.QLearning, best * 1.0, epsilon=0)
    assert_allclose(seen, best / 5, atol=0.01)


@pytest.mark.parametrize("agent_class", CONTROL)
def test_masks_apply_to_acting(agent_class):
    seen, _ = frequencies(agent_class, [7, 3, 2], [0, 1, 1], epsilon=0.2)
    assert_allclose(seen, [0, 0.9, 0.1], atol=0.01)
    assert seen[0] == 0


@pytest.mark.parametrize("features", [None, np.eye(2)], ids=["table", "linear"])
@pytest.mark.parametrize(
    ("agent_class", "options", "target"),
    [(rl.QLearning, {}, 3), (rl.QLearning, {"double": True}, 3 / 2), (rl.Sarsa, {"expected": True}, 0.9 * 3 + 0.1 * 2)],
)
def test_masks_apply_to_targets(agent_class, options, target, features):
    mdp = rl.MDP.from_arrays(np.tile([0, 1], (2, 3, 1)), np.zeros(2), mask=[[1, 0, 0], [0, 1, 1]], start=0)
    first = [[0, 0, 0], [7, 3, 2]]
    agent = agent_class(mdp, gamma=1, learning_rate=1, epsilon=0.2, features=features, initial_weights=first, **options)
    agent.learn(1)
    assert agent.q[0, 0] == pytest.approx(target)


@pytest.mark.parametrize(("n_actions", "offset"), [(3, 0), (8, 1e6), (21, -1e6)])
def test_softmax_frequencies(n_actions, offset):
    q, mask = np.random.default_rng(0).normal(size=n_actions), np.arange(n_actions) % 5 != 1
    odds = np.exp(q / 0.7) * mask
    seen, _ = frequencies(rl.QLearning, q + offset, mask, temperature=0.7)
    assert_allclose(seen, odds / odds.sum(), atol=0.01)
    assert not seen[~mask].any()
    assert frequencies(rl.QLearning, q + offset, mask, temperature=1e-320)[0][odds.argmax()] == 1


def test_optimism_tries_every_action():
    mdp = rl.MDP.from_arrays(np.ones((1, 5, 1)), [[1, 2, 5, 3, 4]])
    agent = rl.QLearning(mdp, gamma=0, epsilon=0, learning_rate=1, initial_values=10, seed=0)
    agent.learn(5)
    assert agent.q.tolist() == [[1, 2, 5, 3, 4]]


@pytest.mark.parametrize(("first_visit", "value"), [(True, 2), (False, 1.5)])
def test_first_visit_and_every_visit(first_visit, value):
    mdp, seen = rl.MDP.from_arrays([[[0.5, 0.5]], [[0, 1]]], [1, 0], terminal=[1], start=0), []
    for seed in range(30):
        agent = rl.MCPrediction(mdp, "random", gamma=1, first_visit=first_visit, seed=seed)
        if agent.learn(episodes=1).lengths[0] == 2:
            seen.append(agent.values[0])
    assert set(seen) == {value}


@pytest.mark.parametrize("max_steps", [3, None])
@pytest.mark.parametrize("agent_class", [*CONTROL, rl.TDPrediction, rl.MCPrediction])
def test_a_time_limit_is_not_an_ending(agent_class, max_steps):
    mdp = rl.MDP.from_arrays(np.ones((1, 1, 1)), [1], max_steps=max_steps)
    agent = agent_class(mdp, *["random"] * (agent_class not in CONTROL), gamma=0.9, learning_rate=0.5, seed=0)
    agent.learn(50_000)
    assert agent.values[0] == pytest.approx(10)


@pytest.mark.parametrize("options", [{}, {"n_step": 3}, {"lam": 0.7}], ids=str)
def test_off_policy_td_finds_the_exact_values(options):
    mdp = rl.envs.random_mdp(10, 3, seed=0)
    policy = np.random.default_rng(0).dirichlet([2, 2, 2], 10)
    agent = rl.TDPrediction(mdp, policy, behavior="random", gamma=0.8, seed=0, **options)
    agent.learn(2e6)
    exact, uncorrected = (rl.evaluate_policy(mdp, table, 0.8).values for table in (policy, agent.behavior))
    assert abs(agent.values - exact).max() < abs(uncorrected - exact).max() / 3


def test_dyna_q_finds_the_true_values_where_outcomes_are_random():
    lake = rl.make("FrozenLake-v1", success_rate=0.5)
    agent = rl.DynaQ(lake, seed=0)
    agent.learn(500_000)
    assert agent.values[0] == pytest.approx(rl.solve(lake, 0.99).values[0], rel=0.03)
