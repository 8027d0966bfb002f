"""Each tabular method beside a plain Numba loop of the same algorithm. Times are per step, set-up included."""

import functools

import numpy as np
import pytest
import scipy.sparse as sp
from baselines import numba_loops as plain

import fastrl as rl

STEPS, HORIZON = 500_000, 100
RATE = {"learning_rate": 0.1}
USUAL = {"epsilon": 0.1, **RATE}
SIZES = pytest.mark.parametrize("sizes", [(500, 6, 3), (5000, 11, 2)], ids=str)


@functools.cache
def random_model(n_states=500, n_actions=6, n_outcomes=3, max_steps=None):
    """An MDP, and the same model as the plain loops take it."""
    rng, shape = np.random.default_rng(0), (n_states, n_actions)
    successors, probs = rng.integers(0, n_states, (*shape, n_outcomes)), rng.dirichlet(np.ones(n_outcomes), shape)
    rewards, first = rng.random(shape), np.arange(0, probs.size + 1, n_outcomes)
    P = sp.csr_array((probs.ravel(), successors.ravel(), first), shape=(rewards.size, n_states), copy=True)
    return rl.MDP.from_arrays(P, rewards, start=0, max_steps=max_steps), (successors, probs.cumsum(2), rewards)


@pytest.mark.parametrize(
    ("sizes", "target"),
    [((500, 6, 3), 3), ((50, 4, 2), 2), ((2000, 20, 8), 2), ((100_000, 4, 5), 2), ((1_000_000, 6, 3), 2)],
    ids=str,
)
def test_q_learning(race, sizes, target):
    """Sizes are states, actions and outcomes."""
    (mdp, model), steps = random_model(*sizes), 6 * STEPS
    baselines = {"Numba loop": lambda: plain.q_learning(*model, steps)}
    race(lambda: rl.QLearning(mdp, **USUAL).learn(steps, progress=False), baselines, target=target, per=steps, rounds=3)


CONTROL = {
    "q_learning_by_visits": (rl.QLearning, {"epsilon": 0.1}, plain.q_learning, ()),
    "softmax_q_learning": (rl.QLearning, {"temperature": 1.0, **RATE}, plain.softmax_q_learning, (1.0,)),
    "double_q_learning": (rl.QLearning, {"double": True, **USUAL}, plain.double_q_learning, ()),
    "watkins": (rl.QLearning, {"lam": 0.9, **USUAL}, plain.watkins, (0.9,)),
    "sarsa": (rl.Sarsa, RATE, plain.sarsa, ()),
    "expected_sarsa": (rl.Sarsa, {"expected": True, **RATE}, plain.expected_sarsa, ()),
    "n_step_sarsa": (rl.Sarsa, {"n_step": 8, **RATE}, plain.n_step_sarsa, (8,)),
    "sarsa_lambda": (rl.Sarsa, {"lam": 0.9, **RATE}, plain.sarsa_lambda, (0.9,)),
    "dyna_q": (rl.DynaQ, {"planning_steps": 5, **USUAL}, plain.dyna_q, (5,)),
    "monte_carlo": (rl.MCControl, {}, plain.mc_control, (HORIZON,)),
}


@SIZES
@pytest.mark.parametrize("method", CONTROL)
def test_control(race, method, sizes):
    agent, options, loop, extras = CONTROL[method]
    mdp, model = random_model(*sizes, max_steps=HORIZON if agent is rl.MCControl else None)
    baselines = {"Numba loop": lambda: loop(*model, STEPS, *extras)}
    race(lambda: agent(mdp, **options).learn(STEPS, progress=False), baselines, target=2, per=STEPS, rounds=5)


PREDICTION = {
    "td": (rl.TDPrediction, RATE, plain.td, ()),
    "n_step_td": (rl.TDPrediction, {"n_step": 8, **RATE}, plain.n_step_td, (8,)),
    "td_lambda": (rl.TDPrediction, {"lam": 0.9, **RATE}, plain.td_lambda, (0.9,)),
    "monte_carlo": (rl.MCPrediction, {}, plain.mc_prediction, (HORIZON,)),
}


@SIZES
@pytest.mark.parametrize("method", PREDICTION)
def test_prediction(race, method, sizes):
    agent, options, loop, extras = PREDICTION[method]
    mdp, model = random_model(*sizes, max_steps=HORIZON if agent is rl.MCPrediction else None)
    policy = np.random.default_rng(2).dirichlet(np.ones(sizes[1]), sizes[0])
    baselines = {"Numba loop": lambda: loop(*model, STEPS, policy.cumsum(1), *extras)}
    race(lambda: agent(mdp, policy, **options).learn(STEPS, progress=False), baselines, target=2, per=STEPS, rounds=5)


@pytest.mark.parametrize("n_features", [7, 32, 100])
def test_linear_td(race, n_features):
    (mdp, model), rng = random_model(), np.random.default_rng(1)
    features, policy = rng.random((500, n_features)), rng.dirichlet(np.ones(6), 500)
    baselines = {"Numba loop": lambda: plain.linear_td(*model, STEPS, policy.cumsum(1), features, 0.01)}

    def ours():
        rl.TDPrediction(mdp, policy, features=features, learning_rate=0.01).learn(STEPS, progress=False)

    race(ours, baselines, target=2, per=STEPS, rounds=5)


@pytest.mark.parametrize("lam", [0.0, 0.9])
def test_tile_coded_sarsa(race, lam):
    env, steps = rl.make("MountainCar-v0"), STEPS // 2
    baselines = {"Numba loop": lambda: plain.mountain_car_sarsa(steps, lam)}
    options = {"features": rl.features.TileCoding(8, 8), "lam": lam, "learning_rate": 0.1 / 8}
    race(lambda: rl.Sarsa(env, **options).learn(steps, progress=False), baselines, target=2, per=steps, rounds=5)


def test_policy_of_a_large_table(race):
    agent = rl.QLearning(random_model(100_000, 4, 5)[0], initial_values=np.random.default_rng(0).random((100_000, 4)))
    race(lambda: agent.policy, {"argmax": lambda: agent.q.argmax(1)}, per=100_000)


@pytest.mark.parametrize("name", ["QLearning", "Sarsa", "DynaQ", "MCControl", "TDPrediction", "MCPrediction"])
def test_make_an_agent_and_learn_100_steps(race, name):
    mdp, agent = rl.MDP.from_gymnasium("FrozenLake-v1"), getattr(rl, name)
    arguments = (mdp, np.full((16, 4), 0.25)) if "Prediction" in name else (mdp,)

    def short_runs():
        for seed in range(200):
            agent(*arguments, seed=seed).learn(100)

    race(short_runs, limit=150e-6, per=200)


def test_cliff_comparison(race):
    """Sarsa and Q-learning, 100 seeds of 500 episodes each."""
    cliff = rl.envs.cliff()

    def compare():
        for agent in (rl.Sarsa, rl.QLearning):
            for seed in range(100):
                agent(cliff, gamma=1.0, learning_rate=0.5, epsilon=0.1, seed=seed).learn(episodes=500)

    race(compare, limit=0.5, rounds=5)
