"""Stable-Baselines3 trains on a fastrl simulator, and is scored in Gymnasium's own version of the same task."""

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import fastrl as rl


def score(model):
    judge = Monitor(gym.make("CartPole-v1"))
    judge.reset(seed=0)
    return evaluate_policy(model, judge, n_eval_episodes=10)[0]


if __name__ == "__main__":
    torch.set_num_threads(1)
    check_env(rl.to_gymnasium("CartPole-v1"))
    for seed in range(3):
        envs = make_vec_env(lambda: rl.to_gymnasium("CartPole-v1"), n_envs=8, seed=seed)
        model = PPO("MlpPolicy", envs, n_steps=128, batch_size=256, learning_rate=1e-3, seed=seed)
        print(f"seed {seed}: mean return {score(model.learn(25_000)):.0f} after 25,000 steps")
