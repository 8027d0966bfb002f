"""Train the policy-gradient agents on many seeds, and score them in Gymnasium's own environments.

python bench/study_gradients.py [FIRST_SEED [N_SEEDS]]
"""

import sys

import gymnasium

import fastrl as rl

ROWS = [
    (rl.REINFORCE, "CartPole-v1", 1_000_000, 475),
    (rl.PPO, "CartPole-v1", 200_000, 475),
    (rl.PPO, "Acrobot-v1", 500_000, -90),
    (rl.PPO, "Pendulum-v1", 500_000, -200),
    (rl.ActorCritic, "CartPole-v1", 200_000, 475),
]
EPISODES = 50


def main(first_seed=1000, n_seeds=10):
    print("| Agent | Environment | Steps | Goal | Actions | Seeds at the goal | Mean return of each seed |")
    print("|---|---|---|---|---|---|---|")
    for agent_class, env_id, steps, goal in ROWS:
        scores = {"sampled": [], "mode": []}
        for seed in range(first_seed, first_seed + n_seeds):
            agent = agent_class(env_id, seed=seed)
            agent.learn(steps, progress=False)
            for actions, means in scores.items():
                episodes = agent.evaluate(EPISODES, env=gymnasium.make(env_id), sample=actions == "sampled")
                means.append(episodes.returns.mean())
        for actions, means in scores.items():
            print(
                f"| `{agent_class.__name__}` | {env_id} | {steps:,} | {goal} | {actions} "
                f"| {sum(mean >= goal for mean in means)} of {n_seeds} | {' '.join(f'{mean:.0f}' for mean in means)} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
