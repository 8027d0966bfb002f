"""Pausing, saving and exporting with every option; policies as users state them; bad input."""

import gymnasium
import numpy as np
import pytest
import scipy.sparse as sp
from every_agent import Offset
from numpy.testing import assert_allclose, assert_array_equal

import fastrl as rl
from fastrl.features import Aggregation, Grid, TileCoding
from fastrl.schedules import exponential, linear, visits

GAMBLER = rl.envs.gambler(goal=24, max_steps=12)  # masks, terminal states, a time limit and 13 actions
LAKE, CAR = rl.make("FrozenLake-v1"), rl.envs.mountain_car(max_steps=300)
MATRIX = np.random.default_rng(0).random((25, 10))
SPARSE = sp.eye_array(25) + sp.eye_array(25, k=1)
CAREFUL = {"policy": lambda capital: {0: 0.3, 1: 0.7}, "behavior": "random"}
DRAWS = iter(np.random.default_rng(0).integers(4, size=100).tolist())
RANDOM = {"policy": "random"}

CASES = [
    (rl.QLearning, GAMBLER, {}),
    (rl.QLearning, LAKE, {"epsilon": linear(1, 0.1, steps=500), "learning_rate": exponential(0.5, 0.1, steps=900)}),
    (rl.QLearning, GAMBLER, {"double": True, "temperature": linear(1, 0.1, steps=500)}),
    (rl.QLearning, GAMBLER, {"lam": 0.9, "trace": "replacing", "initial_values": 1.0}),
    (rl.QLearning, GAMBLER, {"features": MATRIX, "lam": 0.5}),
    (rl.QLearning, CAR, {"features": TileCoding(), "double": True}),
    (rl.Sarsa, GAMBLER, {}),
    (rl.Sarsa, GAMBLER, {"n_step": 4}),
    (rl.Sarsa, GAMBLER, {"expected": True, "temperature": 0.5, "features": Aggregation(5)}),
    (rl.Sarsa, GAMBLER, {"lam": 0.9, "features": SPARSE}),
    (rl.Sarsa, CAR, {"features": TileCoding()}),
    (rl.Sarsa, CAR, {"features": TileCoding(5, (4, 6)), "lam": 0.9, "trace": "replacing"}),
    (rl.Sarsa, CAR, {"features": TileCoding(), "n_step": 5}),
    (rl.QLearning, CAR, {"features": TileCoding(3, 4)}),
    (rl.DynaQ, GAMBLER, {}),
    (rl.DynaQ, LAKE, {"model": "latest"}),
    (rl.DynaQ, CAR, {"features": Grid(12)}),
    (rl.MCControl, GAMBLER, {"exploring_starts": True}),
    (rl.MCControl, LAKE, {"first_visit": False, "learning_rate": visits(0.5, power=0.7)}),
    (rl.MCControl, CAR, {"features": TileCoding()}),
    (rl.MCPrediction, GAMBLER, CAREFUL),
    (rl.MCPrediction, GAMBLER, {**CAREFUL, "importance": "ordinary", "features": MATRIX}),
    (rl.TDPrediction, LAKE, {"policy": lambda _: [0.1, 0.4, 0.4, 0.1]}),
    (rl.MCPrediction, LAKE, {"policy": dict.fromkeys(range(16), 1)}),
    (rl.TDPrediction, LAKE, {"policy": rl.QLearning(LAKE, initial_values=MATRIX[:16, :4])}),
    (rl.TDPrediction, GAMBLER, {**CAREFUL, "n_step": 2, "learning_rate": 0.01}),
    (rl.TDPrediction, GAMBLER, {**RANDOM, "lam": 0.8}),
    (rl.TDPrediction, CAR, {**RANDOM, "lam": 0.8, "features": TileCoding()}),
]
each_case = pytest.mark.parametrize(
    ("agent_class", "env", "options"), CASES, ids=["-".join([case[0].__name__, *case[2]]) for case in CASES]
)


def assert_same(agent, other):
    assert agent.weights.tobytes() == other.weights.tobytes()
    assert_array_equal(agent.episodes.rows, other.episodes.rows)


@each_case
def test_pauses_and_saves_change_nothing(agent_class, env, options, tmp_path):
    whole, parts = (agent_class(env, seed=0, **options) for _ in range(2))
    first = whole.weights.copy()
    whole.learn(2000)
    assert (whole.weights != first).any()
    for steps in (1, 0, 2, 130, 644):
        parts.learn(steps)
        parts.evaluate(1)
    parts.save(tmp_path / "agent.npz")
    for agent in (parts, rl.load(tmp_path / "agent.npz")):
        agent.learn(1223)
        assert_same(agent, whole)


@each_case
def test_exports_act_as_the_agent_does(agent_class, env, options, tmp_path):
    agent, rng = agent_class(env, seed=0, **options), np.random.default_rng(0)
    agent.learn(2000)
    obs = (
        rng.uniform((-1.3, -0.08), (0.7, 0.08), (200, 2)).astype(np.float32) if env is CAR else np.arange(env.n_states)
    )
    agent.save(tmp_path / "agent.npz", acting_only=True)
    assert_array_equal(rl.load(tmp_path / "agent.npz").act(obs), agent.act(obs))
    if env is CAR and "policy" in options:
        with pytest.raises(TypeError, match="only for discrete observations"):
            agent.export_onnx(tmp_path / "agent.onnx")
        return
    agent.export_onnx(tmp_path / "agent.onnx")
    (actions,) = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "agent.onnx").run(None, {"obs": obs})
    assert_array_equal(actions, agent.act(obs))


def test_truth_measures_the_run_and_leaves_it_alone():
    watched, alone = (rl.Sarsa(LAKE, lam=0.8, gamma=0.9, seed=0) for _ in range(2))
    truth, best = rl.Truth(every=2000), rl.solve(LAKE, 0.9).values
    watched.learn(5000, callback=truth)
    alone.learn(5000)
    assert_same(watched, alone)
    assert truth.steps.tolist() == [2000, 4000, 5000]
    assert truth.episodes[-1] == len(alone.episodes)
    errors = (alone.q.max(1) - best)[~LAKE.terminal]
    assert truth.value_error[-1] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert truth.policy_loss[-1] == pytest.approx(best[0] - rl.evaluate_policy(LAKE, alone.policy, 0.9).values[0])


def test_truth_of_a_prediction_and_of_a_policy_that_never_ends():
    truth = rl.Truth()
    rl.TDPrediction(rl.envs.random_walk(), "random", gamma=1, learning_rate=0).learn(1, callback=truth)
    assert truth.value_error == pytest.approx([np.sqrt(11) / 6])
    truth = rl.Truth()
    rl.QLearning(rl.envs.cliff(), gamma=1, learning_rate=0.5, seed=0).learn(30_001, callback=truth, callback_every=100)
    assert truth.policy_loss[0] == np.inf
    assert truth.policy_loss[-1] == pytest.approx(0, abs=1e-5)


def test_truth_refuses_the_model_of_something_else():
    with pytest.raises(ValueError, match="does not model"):
        rl.QLearning(LAKE).learn(1, callback=rl.Truth(GAMBLER))


def test_a_function_of_tuple_observations_is_saved_as_its_array(tmp_path):
    agent = rl.MCPrediction("Blackjack-v1", lambda obs: int(obs[0] < 20), gamma=1, seed=0)
    agent.learn(episodes=1500)
    assert agent.predict((21, 10, 1)) > 0.7
    assert agent.predict((15, 10, 0)) < -0.4
    agent.save(tmp_path / "agent.npz")
    assert rl.load(tmp_path / "agent.npz").act([(19, 5, 0), (20, 5, 0)]).tolist() == [1, 0]


def test_a_dict_needs_only_the_observations_that_come_up():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    agent = rl.MCPrediction(env, {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}, gamma=0.5)
    agent.learn(episodes=1)
    assert agent.values[0] == 0.5**5
    with pytest.raises(ValueError, match="gives no action"):
        rl.MCPrediction(env, {0: 1}).learn(10)
    assert_allclose(rl.MCPrediction(env, "random").policy, 0.25)


def test_values_can_be_set_between_runs():
    agent = rl.Sarsa(GAMBLER, lam=0.9, seed=0)
    agent.learn(503)
    agent.q = best = rl.solve(GAMBLER, 0.99).q
    assert_array_equal(agent.q[1:-1], best[1:-1])
    with pytest.raises(ValueError, match="q must be finite"):
        agent.q = np.nan
    agent.q = 2
    assert_array_equal(agent.q[1:-1], np.where(GAMBLER.mask, 2, -np.inf)[1:-1])
    assert not agent.values[GAMBLER.terminal].any()


def test_tiles_share_an_initial_value():
    assert_allclose(rl.Sarsa(CAR, features=TileCoding(), initial_values=3).predict([9.0, 0.0]), [3, 3, 3])


@pytest.mark.parametrize("n_actions", [2, 40])
@pytest.mark.parametrize("n_outcomes", [(5, 4), (30, 1)], ids=["even", "ragged"])
def test_outcomes_are_drawn_with_their_own_chances_and_rewards(n_outcomes, n_actions):
    probs = np.random.default_rng(0).dirichlet(np.ones(n_outcomes[0]))

    def outcomes(state, action):
        chances = probs if (state, action) == (1, 1) else np.full(n_outcomes[1], 1 / n_outcomes[1])
        return [(chance, i % 2, i, True) for i, chance in enumerate(chances)]

    mdp = rl.MDP.from_function(outcomes, actions=range(n_actions), states=[0, 1], start=1)
    rewards = rl.TDPrediction(mdp, [1, 1], seed=0).learn(200_000).returns
    assert_allclose(np.bincount(rewards.astype(int), minlength=len(probs)) / 200_000, probs, atol=0.004)


@pytest.mark.parametrize(
    ("agent_class", "env", "options", "message"),
    [
        (rl.QLearning, LAKE, {"double": True, "lam": 0.5}, "double and lam"),
        (rl.QLearning, LAKE, {"epsilon": 0.1, "temperature": 1}, "epsilon and temperature"),
        (rl.QLearning, LAKE, {"initial_values": 1, "initial_weights": 1}, "initial_values and initial_weights"),
        (rl.Sarsa, LAKE, {"n_step": 2, "lam": 0.5}, "n_step and lam"),
        (rl.TDPrediction, LAKE, {**RANDOM, "n_step": 2, "lam": 0.5}, "n_step and lam"),
        (rl.Sarsa, GAMBLER, {"features": MATRIX, "lam": 0.5, "trace": "replacing"}, "replacing.*0 or 1"),
        (rl.Sarsa, GAMBLER, {"features": MATRIX, "learning_rate": visits()}, "visits needs a table"),
        (rl.Sarsa, GAMBLER, {"features": MATRIX, "initial_values": 1}, "give initial_weights"),
        (rl.DynaQ, CAR, {"features": TileCoding()}, "Grid or an Aggregation"),
        (rl.MCControl, CAR, {"features": Grid(), "exploring_starts": True}, "exploring_starts needs an MDP"),
        (rl.MCControl, CAR, {"features": TileCoding(), "first_visit": True}, "first_visit and features"),
        (rl.MCPrediction, GAMBLER, {**CAREFUL, "importance": "weighted", "learning_rate": 0.1}, "weighted.*rate"),
        (rl.QLearning, CAR, {}, "features="),
        (rl.QLearning, "CartPole-v1", {"features": Grid()}, "finite low= and high="),
        (rl.QLearning, CAR, {"features": Grid(10**5)}, "use fewer"),
        (rl.QLearning, CAR, {"features": Grid((2, 3, 4))}, "each of 2 components"),
        (rl.QLearning, LAKE, {"features": MATRIX}, "a row for each state"),
        (rl.QLearning, LAKE, {"features": np.full((16, 2), np.nan)}, "finite"),
        (rl.QLearning, LAKE, {"features": Aggregation([-1] * 16)}, "whole numbers from 0"),
        (rl.QLearning, LAKE, {"epsilon": 1.5}, "epsilon"),
        (rl.QLearning, LAKE, {"temperature": 0}, "temperature"),
        (rl.QLearning, LAKE, {"learning_rate": 2}, "learning_rate"),
        (rl.QLearning, LAKE, {"lam": -1}, "lam"),
        (rl.QLearning, LAKE, {"trace": "dutch"}, "trace"),
        (rl.QLearning, LAKE, {"initial_values": np.inf}, "finite"),
        (rl.QLearning, LAKE, {"initial_values": np.zeros((4, 16))}, r"shape \(16, 4\)"),
        (rl.Sarsa, LAKE, {"n_step": 0}, "n_step"),
        (rl.DynaQ, LAKE, {"planning_steps": -1}, "planning_steps"),
        (rl.TDPrediction, LAKE, {"policy": "greedy"}, "'random'"),
        (rl.TDPrediction, LAKE, {"policy": [4] * 16}, "state number 0"),
        (rl.TDPrediction, LAKE, {"policy": np.full((16, 4), 0.2)}, "sum to 1"),
        (rl.TDPrediction, LAKE, {"policy": [0] * 15}, "shape"),
        (rl.TDPrediction, GAMBLER, {"policy": [5] * 25}, "state number 1"),
        (rl.TDPrediction, LAKE, {"policy": [0] * 16, "behavior": [1] * 16}, "never takes action number 0"),
        (rl.TDPrediction, LAKE, {"policy": lambda _: next(DRAWS)}, "do not draw"),
        (rl.TDPrediction, LAKE, {"policy": rl.QLearning(GAMBLER)}, "learned on observations"),
    ],
)
def test_bad_arguments_are_refused_by_name(agent_class, env, options, message):
    with pytest.raises(ValueError, match=message):
        agent_class(env, **options)


@pytest.mark.parametrize("most_tabulated", [2, 0])
def test_a_policy_is_asked_in_the_values_of_the_space(most_tabulated, monkeypatch):
    monkeypatch.setattr("fastrl.agents.tabular.policy_arguments.MOST_TABULATED_STATES", most_tabulated)
    agent = rl.MCPrediction(Offset(), {10: -1, 11: 0}, seed=0)
    agent.learn(50)
    assert agent.values.tolist() == [1, 0]


def test_the_truth_counts_episodes_that_the_record_has_dropped():
    agent, truth = rl.QLearning(LAKE, seed=0), rl.Truth()
    agent.learn(episodes=50, keep_episodes=5, callback=truth)
    assert truth.episodes[-1] == 50
