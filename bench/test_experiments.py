"""Sweeps, saving and loading, and the start of a new process."""

import os
import subprocess
import sys

import numpy as np
import pytest

import fastrl as rl

CLIFF = rl.make("CliffWalking-v1")


@pytest.mark.parametrize(
    ("agent_class", "env", "seeds", "steps"),
    [
        (rl.Sarsa, "CliffWalking-v1", 32, 1_000_000),
        (rl.DQN, "CartPole-v1", 4, 15_000),
        (rl.QLearning, "Blackjack-v1", 8, 10_000),
    ],
    ids=["table", "dqn", "python_environment"],
)
def test_sweep_on_two_cores(race, agent_class, env, seeds, steps):
    def sweep(n_jobs):
        return lambda: rl.sweep(agent_class, env, seeds=seeds, steps=steps, n_jobs=n_jobs, progress=False)

    race(sweep(2), {"one core": sweep(1)}, target=1.8, rounds=5)


def test_sweep_overhead_per_run(race):
    def loop():
        for seed in range(1000):
            rl.Sarsa(CLIFF, seed=seed).learn(100)

    def sweep():
        rl.sweep(rl.Sarsa, CLIFF, seeds=1000, steps=100, eval_episodes=0, n_jobs=2, progress=False)

    race(sweep, {"a plain loop": loop}, per=1000, limit=2e-4, beyond_baseline=True)


def test_sweep_cliff_comparison(race):
    def compare():
        for agent_class in (rl.Sarsa, rl.QLearning):
            rl.sweep(agent_class, "CliffWalking-v1", seeds=100, episodes=500, gamma=1.0, learning_rate=0.5, epsilon=0.1)

    race(compare, limit=0.5)


@pytest.fixture(scope="module")
def full_agent():
    agent = rl.DQN("CartPole-v1", buffer_size=10**6, learning_starts=10**7, seed=0)
    agent.learn(10**6, progress=False)
    return agent


def read_arrays(path):
    with np.load(path) as file:
        return dict(file)


def test_save_million_step_buffer(race, full_agent, tmp_path):
    full_agent.save(tmp_path / "agent.npz")
    arrays = read_arrays(tmp_path / "agent.npz")
    baseline = {"np.savez": lambda: np.savez(tmp_path / "plain.npz", **arrays)}
    race(lambda: full_agent.save(tmp_path / "agent.npz"), baseline, target=1 / 1.5, rounds=11)


def test_load_million_step_buffer(race, full_agent, tmp_path):
    full_agent.save(path := tmp_path / "agent.npz")
    race(lambda: rl.load(path), {"np.load": lambda: read_arrays(path)}, target=1 / 1.5, rounds=11)


UNTIL_UPDATED = """agent = {}
first = agent.network.params.copy()
agent.learn(10**6, callback=lambda _: (agent.network.params != first).any(), callback_every=10)
assert agent.steps < 10**6"""
FIRST_UPDATES = {
    "dqn": UNTIL_UPDATED.format("rl.DQN('CartPole-v1', learning_starts=64)"),
    "reinforce": UNTIL_UPDATED.format("rl.REINFORCE('CartPole-v1')"),
    "actor_critic": UNTIL_UPDATED.format("rl.ActorCritic('CartPole-v1')"),
    "ppo": UNTIL_UPDATED.format("rl.PPO('CartPole-v1')"),
    "q_learning": "rl.QLearning('FrozenLake-v1').learn(2)",
    "sarsa": "rl.Sarsa('FrozenLake-v1').learn(2)",
    "dyna_q": "rl.DynaQ('FrozenLake-v1').learn(2)",
    "mc_control": "rl.MCControl('FrozenLake-v1').learn(episodes=2)",
    "mc_prediction": "rl.MCPrediction('FrozenLake-v1', [1] * 16).learn(episodes=2)",
    "td_prediction": "rl.TDPrediction('FrozenLake-v1', [1] * 16).learn(2)",
}


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("agent", FIRST_UPDATES)
def test_new_process_to_first_update(race, agent, cache, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / agent  # empty until the cold run fills it

    def start():
        command = [sys.executable, "-c", f"import fastrl as rl; {FIRST_UPDATES[agent]}"]
        # An installed package has its bytecode.
        variables = {"NUMBA_CACHE_DIR": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
        subprocess.run(command, env=os.environ | variables, check=True)

    race(start, limit={"warm": 1.5, "cold": 20}[cache], rounds=3 if cache == "warm" else 1, warm_up=cache == "warm")
