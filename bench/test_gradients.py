"""REINFORCE against a JAX scan, PPO against rejax, and the exact gradient against a linear solve."""

import importlib
import os

import numpy as np
import pytest

import fastrl as rl


@pytest.fixture(scope="module")
def jax_gradients():
    """The baselines on one core. JAX's threads inherit the affinity of the thread that starts them."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    yield importlib.import_module("baselines.jax_gradients")
    os.sched_setaffinity(0, cores)


def training(agent_class, env, steps, **options):
    return lambda: agent_class(env, seed=0, **options).learn(steps, progress=False)


# The scan updates every 4,000 steps, which is 8 episodes once the pole stays up.
@pytest.mark.parametrize(
    ("hidden", "episodes_per_update", "target"), [((64, 64), 8, 2), ((64, 64), 1, 2), ((40, 24), 8, None)], ids=str
)
def test_reinforce(race, jax_gradients, hidden, episodes_per_update, target):
    steps = 400_000
    options = {"hidden": hidden, "baseline": False, "episodes_per_update": episodes_per_update, "learning_rate": 5e-4}
    ours = training(rl.REINFORCE, "CartPole-v1", steps, **options)
    race(ours, {"JAX scan": jax_gradients.reinforce(hidden, steps)}, target=target, per=steps, rounds=5)


@pytest.mark.parametrize(
    ("env", "normalize"), [("CartPole-v1", False), ("CartPole-v1", True), ("Pendulum-v1", True)], ids=str
)
def test_ppo(race, jax_gradients, env, normalize):
    steps = 32 * 2048
    options = {"hidden": (64, 64), "n_envs": 16, "rollout_steps": 128, "n_epochs": 4, "batch_size": 256}
    options |= {"ent_coef": 0.01, "learning_rate": 3e-4, "normalize": normalize}
    ours = training(rl.PPO, env, steps, **options)
    race(ours, {"rejax": jax_gradients.ppo(env, steps, **options)}, target=2.8, per=steps, rounds=5)


def test_actor_critic_network(race):
    race(training(rl.ActorCritic, "CartPole-v1", 20_000), per=20_000, rounds=3)


@pytest.mark.parametrize("lam", [0, 0.8])
@pytest.mark.parametrize("n_states", [500, 100_000])
def test_actor_critic_table(race, n_states, lam):
    agent = rl.ActorCritic(rl.envs.random_mdp(n_states, 6, branching=3, seed=0), lam=lam, seed=0)
    race(lambda: agent.learn(100_000, progress=False), per=100_000, rounds=3)


@pytest.mark.parametrize("n_states", [100, 50_000])
def test_exact_gradient(race, n_states):
    mdp = rl.envs.random_mdp(n_states, 6, branching=3, seed=0)
    theta = np.random.default_rng(0).normal(size=(n_states, 6))
    policy = rl.policy_gradient(mdp, theta, 0.99).policy
    two_solves = {"two evaluate_policy": lambda: [rl.evaluate_policy(mdp, policy, 0.99) for _ in range(2)]}
    race(lambda: rl.policy_gradient(mdp, theta, 0.99), two_solves, rounds=5)
