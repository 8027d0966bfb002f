"""A plain Gymnasium loop that takes only its replay buffer from fastrl: off-policy Q-learning on the cliff."""

import gymnasium as gym
import numpy as np

import fastrl as rl

env = gym.make("CliffWalking-v1", max_episode_steps=200)
buffer = rl.ReplayBuffer(10_000, env.observation_space, env.action_space, gamma=1.0, seed=0)
q = np.zeros((env.observation_space.n, env.action_space.n))
rng = np.random.default_rng(0)

obs, _ = env.reset(seed=0)
for _ in range(5000):
    action = rng.integers(env.action_space.n) if rng.random() < 0.2 else q[obs].argmax()
    next_obs, reward, terminated, truncated, _ = env.step(action)
    buffer.add(obs, action, reward, next_obs, terminated, truncated)
    obs = env.reset()[0] if terminated or truncated else next_obs

    batch = buffer.sample(64)
    target = batch.reward + batch.discount * q[batch.next_obs].max(axis=1)
    q[batch.obs, batch.action] += 0.5 * (target - q[batch.obs, batch.action])

print(f"value of the start: {q[env.reset()[0]].max():.1f}")
