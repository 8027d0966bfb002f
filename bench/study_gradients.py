"""Train the policy-gradient agents on many seeds, and score them in Gymnasium's own environments.

python bench/study_gradients.py [FIRST_SEED [N_SEEDS]]
"""

import sys

import gymnasium
import numpy as np

import fastrl as rl

ROWS = [
    (rl.REINFORCE, "CartPole-v1", 1_000_000, 475),
    (rl.ActorCritic, "CartPole-v1", 200_000, 475),
    (rl.PPO, "CartPole-v1", 200_000, 475),
    (rl.PPO, "Acrobot-v1", 500_000, -90),
    (rl.PPO, "Pendulum-v1", 500_000, -200),
]
EPISODES = 30


def main(first_seed=1000, n_seeds=10):
    for agent_class, env_id, steps, target in ROWS:
        scores = {True: [], False: []}
        for seed in range(first_seed, first_seed + n_seeds):
            agent = agent_class(env_id, seed=seed)
            agent.learn(steps, progress=False)
            for sample, means in scores.items():
                means.append(agent.evaluate(EPISODES, env=gymnasium.make(env_id), sample=sample).returns.mean())
        for sample, means in scores.items():
            print(
                f"{agent_class.__name__:12}{env_id:13}{steps:>10,} steps, {'sampled' if sample else 'mode':8}"
                f"median {np.median(means):7.1f}, worst {min(means):7.1f}, "
                f"{sum(mean >= target for mean in means)} of {n_seeds} reach {target}",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
