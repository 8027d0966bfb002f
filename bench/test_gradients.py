"""Networks against JAX scans and rejax, tables against plain Numba loops, the exact gradient against two solves."""

import numpy as np
import pytest
from baselines import jax_gradients
from baselines import numba_gradients as plain
from test_tabular import random_model

import fastrl as rl


def training(agent_class, env, steps, **options):
    return lambda: agent_class(env, seed=0, **options).learn(steps, progress=False)


# The scan updates every 4,000 steps, which is 8 episodes once the pole stays up.
@pytest.mark.parametrize(("hidden", "episodes_per_update"), [((64, 64), 8), ((64, 64), 1), ((40, 24), 8)], ids=str)
def test_reinforce(race, jax_on_one_core, hidden, episodes_per_update):
    steps = 200_000
    options = {"hidden": hidden, "baseline": False, "episodes_per_update": episodes_per_update, "learning_rate": 5e-4}
    ours = training(rl.REINFORCE, "CartPole-v1", steps, **options)
    race(ours, {"JAX scan": jax_gradients.reinforce(hidden, steps)}, target=2, per=steps, rounds=5)


PPO = {"hidden": (64, 64), "n_envs": 16, "rollout_steps": 128, "n_epochs": 4, "batch_size": 256, "normalize": False}
PPO_CASES = {
    "cart_pole": ("CartPole-v1", {}, 2.8),
    "pendulum_normalised": ("Pendulum-v1", {"normalize": True}, 2.8),
    "acrobot_odd_sizes": ("Acrobot-v1", {"hidden": (40, 24), "n_envs": 8, "batch_size": 64, "n_epochs": 10}, 2),
    "cart_pole_wide": ("CartPole-v1", {"hidden": (200, 120), "batch_size": 512}, 2),
}


@pytest.mark.parametrize("case", PPO_CASES)
def test_ppo(race, jax_on_one_core, case):
    steps, (env, changes, target) = 16 * 2048, PPO_CASES[case]
    options = PPO | changes | {"ent_coef": 0.01, "learning_rate": 3e-4}
    agent = rl.PPO(env, seed=0, **options)  # made once, as rejax's is
    race(
        lambda: agent.learn(steps, progress=False),
        {"rejax": jax_gradients.ppo(env, steps, **options)},
        target=target,
        per=steps,
        rounds=7,
    )


@pytest.mark.parametrize("lam", [0, 0.8])
def test_actor_critic(race, jax_on_one_core, lam):
    steps = 10_000
    ours = training(rl.ActorCritic, "CartPole-v1", steps, lam=lam)
    race(ours, {"JAX scan": jax_gradients.actor_critic((64, 64), steps, lam)}, target=2, per=steps, rounds=5)


@pytest.mark.parametrize("lam", [0, 0.8])
@pytest.mark.parametrize("n_states", [500, 100_000])
def test_actor_critic_table(race, n_states, lam):
    (mdp, model), steps = random_model(n_states), 100_000 if lam else 500_000
    baselines = {"Numba loop": lambda: plain.actor_critic(*model, steps, lam)}
    race(training(rl.ActorCritic, mdp, steps, lam=lam), baselines, per=steps, rounds=5)


def test_reinforce_table(race):
    (mdp, model), steps = random_model(max_steps=100), 500_000
    ours = training(rl.REINFORCE, mdp, steps, baseline=False, optimizer="sgd")
    race(ours, {"Numba loop": lambda: plain.reinforce(*model, steps, 100)}, per=steps, rounds=5)


@pytest.mark.parametrize("gamma", [0.99, None])
@pytest.mark.parametrize("n_states", [100, 20_000])
def test_exact_gradient(race, n_states, gamma):
    mdp = rl.envs.random_mdp(n_states, 6, branching=3, seed=0)
    theta = np.random.default_rng(0).normal(size=(n_states, 6))
    policy = rl.policy_gradient(mdp, theta, 0.99).policy
    two_solves = {"two evaluate_policy": lambda: [rl.evaluate_policy(mdp, policy, 0.99) for _ in range(2)]}
    race(lambda: rl.policy_gradient(mdp, theta, gamma), two_solves, rounds=5)
