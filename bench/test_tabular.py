"""Each tabular method beside a plain Numba loop of the same algorithm. Times are per step, set-up included."""

import functools

import numpy as np
import pytest
import scipy.sparse as sp
from baselines import numba_loops as plain

import fastrl as rl

STEPS, HORIZON = 1_000_000, 100
RATE = {"learning_rate": 0.1}


@functools.cache
def random_model(n_states=500, n_actions=6, n_outcomes=3, max_steps=None):
    """An MDP, and the same model as the plain loops take it."""
    rng, shape = np.random.default_rng(0), (n_states, n_actions)
    successors, probs = rng.integers(0, n_states, (*shape, n_outcomes)), rng.dirichlet(np.ones(n_outcomes), shape)
    rewards, first = rng.random(shape), np.arange(0, probs.size + 1, n_outcomes)
    P = sp.csr_array((probs.ravel(), successors.ravel(), first), shape=(rewards.size, n_states), copy=True)
    return rl.MDP.from_arrays(P, rewards, start=0, max_steps=max_steps), (successors, probs.cumsum(2), rewards)


@pytest.mark.parametrize(
    ("sizes", "target"), [((500, 6, 3), 3), ((50, 4, 2), 2), ((2000, 20, 8), 2), ((1_000_000, 6, 3), 2)], ids=str
)
def test_q_learning(race, sizes, target):
    (mdp, model), steps = random_model(*sizes), 3 * STEPS
    baselines = {"Numba loop": lambda: plain.q_learning(*model, steps)}
    race(lambda: rl.QLearning(mdp, **RATE).learn(steps, progress=False), baselines, target=target, per=steps, rounds=5)


CONTROL = {
    "q_learning_defaults": (rl.QLearning, {}, plain.q_learning, ()),
    "softmax_q_learning": (rl.QLearning, {"temperature": 1.0, **RATE}, plain.softmax_q_learning, (1.0,)),
    "double_q_learning": (rl.QLearning, {"double": True, **RATE}, plain.double_q_learning, ()),
    "watkins": (rl.QLearning, {"lam": 0.9, **RATE}, plain.watkins, (0.9,)),
    "sarsa": (rl.Sarsa, RATE, plain.sarsa, ()),
    "expected_sarsa": (rl.Sarsa, {"expected": True, **RATE}, plain.expected_sarsa, ()),
    "n_step_sarsa": (rl.Sarsa, {"n_step": 8, **RATE}, plain.n_step_sarsa, (8,)),
    "sarsa_lambda": (rl.Sarsa, {"lam": 0.9, **RATE}, plain.sarsa_lambda, (0.9,)),
    "dyna_q": (rl.DynaQ, {"planning_steps": 5, **RATE}, plain.dyna_q, (5,)),
    "monte_carlo": (rl.MCControl, {}, plain.mc_control, (HORIZON,)),
}


@pytest.mark.parametrize("method", CONTROL)
def test_control(race, method):
    agent, options, loop, extras = CONTROL[method]
    mdp, model = random_model(max_steps=HORIZON if agent is rl.MCControl else None)
    baselines = {"Numba loop": lambda: loop(*model, STEPS, *extras)}
    race(lambda: agent(mdp, **options).learn(STEPS, progress=False), baselines, target=2, per=STEPS, rounds=5)


FEATURES = np.random.default_rng(1).random((500, 32))
PREDICTION = {
    "td": (rl.TDPrediction, RATE, plain.td, ()),
    "n_step_td": (rl.TDPrediction, {"n_step": 8, **RATE}, plain.n_step_td, (8,)),
    "td_lambda": (rl.TDPrediction, {"lam": 0.9, **RATE}, plain.td_lambda, (0.9,)),
    "linear_td": (rl.TDPrediction, {"features": FEATURES, "learning_rate": 0.01}, plain.linear_td, (FEATURES, 0.01)),
    "monte_carlo": (rl.MCPrediction, {}, plain.mc_prediction, (HORIZON,)),
}


@pytest.mark.parametrize("method", PREDICTION)
def test_prediction(race, method):
    agent, options, loop, extras = PREDICTION[method]
    mdp, model = random_model(max_steps=HORIZON if agent is rl.MCPrediction else None)
    policy = np.random.default_rng(2).dirichlet(np.ones(6), 500)
    baselines = {"Numba loop": lambda: loop(*model, STEPS, policy.cumsum(1), *extras)}
    race(lambda: agent(mdp, policy, **options).learn(STEPS, progress=False), baselines, target=2, per=STEPS, rounds=5)


@pytest.mark.parametrize("lam", [0.0, 0.9])
def test_tile_coded_sarsa(race, lam):
    env, steps = rl.make("MountainCar-v0"), STEPS // 4
    baselines = {"Numba loop": lambda: plain.mountain_car_sarsa(steps, lam)}
    options = {"features": rl.features.TileCoding(8, 8), "lam": lam, "learning_rate": 0.1 / 8}
    race(lambda: rl.Sarsa(env, **options).learn(steps, progress=False), baselines, target=2, per=steps, rounds=5)


@pytest.mark.parametrize("name", ["QLearning", "Sarsa", "DynaQ", "MCControl", "TDPrediction", "MCPrediction"])
def test_make_an_agent_and_learn_100_steps(race, name):
    """The target is 150 us."""
    mdp, agent = rl.MDP.from_gymnasium("FrozenLake-v1"), getattr(rl, name)
    arguments = (mdp, np.full((16, 4), 0.25)) if "Prediction" in name else (mdp,)

    def short_runs():
        for seed in range(200):
            agent(*arguments, seed=seed).learn(100)

    race(short_runs, per=200)
