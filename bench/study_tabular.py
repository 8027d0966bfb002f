"""How close QLearning's defaults come to the optimal start value, seed by seed.

python bench/study_tabular.py [FIRST_SEED [N_SEEDS]]
"""

import sys

import numpy as np

import fastrl as rl

PROBLEMS = ["FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1"]
STEPS, GAMMA = 5_000_000, 0.99


def main(first_seed=2000, n_seeds=100):
    for name in PROBLEMS:
        mdp = rl.make(name)
        best = mdp.start_probs @ rl.solve(mdp, GAMMA).values
        earned, believed = [], []
        for seed in range(first_seed, first_seed + n_seeds):
            agent = rl.QLearning(mdp, gamma=GAMMA, seed=seed)
            agent.learn(STEPS, progress=False)
            earned.append(mdp.start_probs @ rl.evaluate_policy(mdp, agent.policy, GAMMA).values)
            believed.append(mdp.start_probs @ agent.values)
        for label, values in [("the greedy policy's true value", earned), ("the agent's own estimate", believed)]:
            gaps = 100 * abs(np.array(values) / best - 1)
            print(
                f"{name}, {label}: {(gaps < 1).sum()} of {n_seeds} within 1% of {best:.4f}; "
                f"median {np.median(gaps):.2f}%, worst {gaps.max():.2f}%"
            )
            print("   ", *(f"{gap:.2f}" for gap in gaps), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
