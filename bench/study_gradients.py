"""Train the policy-gradient agents with their defaults on many seeds, and score them in Gymnasium's own environments.

python bench/study_gradients.py [FIRST_SEED [N_SEEDS [PART_OF_AN_ID]]]
"""

import sys

import gymnasium
import numpy as np

import fastrl as rl

AGENTS = rl.REINFORCE, rl.ActorCritic, rl.PPO
# The goal, the episodes to score, and each agent's steps.
TASKS = {
    "Acrobot-v1": (-90, 50, (1_000_000, 200_000, 500_000)),
    "Pendulum-v1": (-200, 50, (1_000_000, 300_000, 500_000)),
    "CartPole-v1": (475, 50, (1_000_000, 200_000, 200_000)),
    "CliffWalking-v1": (-20, 50, (400_000, 100_000, 200_000)),
    "FrozenLake-v1": (0.65, 300, (500_000, 500_000, 500_000)),
    "Taxi-v4": (5, 100, (1_000_000, 500_000, 1_000_000)),
    "MountainCarContinuous-v0": (90, 10, (300_000, 100_000, 300_000)),
    "FrozenLake8x8-v1": (0.7, 100, (2_000_000, 2_000_000, 2_000_000)),
    "CliffWalkingSlippery-v1": (-80, 50, (1_000_000, 1_000_000, 1_000_000)),
    "MountainCar-v0": (-150, 20, (500_000, 200_000, 300_000)),
}
LONGEST_EPISODE = 1000


def main(first_seed=6000, n_seeds=10, wanted=""):
    seeds = range(int(first_seed), int(first_seed) + int(n_seeds))
    print("| Environment | Goal | Agent | Steps | Seeds at the goal: sampled | mode | Sampled: median | worst |")
    print("|---|---|---|---|---|---|---|---|")
    for env_id, (goal, episodes, budgets) in TASKS.items():
        for agent_class, steps in zip(AGENTS, budgets, strict=True) if wanted in env_id else ():
            means = []
            for seed in seeds:
                agent = agent_class(env_id, seed=seed)
                agent.learn(steps, progress=False)
                options = {"env": gymnasium.make(env_id), "max_steps": LONGEST_EPISODE}
                means.append([agent.evaluate(episodes, sample=s, **options).returns.mean() for s in (True, False)])
            sampled, mode = np.transpose(means)
            print(
                f"| {env_id} | {goal} | `{agent_class.__name__}` | {steps:,} | {sum(sampled >= goal)} "
                f"| {sum(mode >= goal)} | {np.median(sampled):.3g} | {min(sampled):.3g} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
