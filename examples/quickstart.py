"""Solve an MDP exactly, Q-learn a maze, then train DQN and REINFORCE. The curves go to quickstart.png."""

import gymnasium
import matplotlib.pyplot as plt

import fastrl as rl

MAZE = """
S...#...
.##.#.#.
.#....#.
.#.##.#.
...#...G
"""

lake = rl.MDP.from_gymnasium("FrozenLake8x8-v1")
best = rl.solve(lake, gamma=0.99)
print(f"FrozenLake 8x8: the start is worth {best.values[0]:.6f}, to within {best.error_bound:.0e}")

maze = rl.envs.maze(MAZE, slip=0.2)
learner = rl.QLearning(maze, gamma=0.99, seed=0)
learner.learn(200_000, progress=True)
learned, optimum = rl.evaluate_policy(maze, learner.policy, 0.99), rl.solve(maze, 0.99)
print(f"Maze: Q-learning's policy is worth {learned.value((0, 0)):.3f}, and the optimum {optimum.value((0, 0)):.3f}")

figure, axes = plt.subplots(1, 3, figsize=(13, 3.6), layout="constrained")
rl.plot.grid(learned.values, learner.policy, mdp=maze, ax=axes[0]).set_title("Q-learning on a slippery maze")

for ax, agent_class, steps in [(axes[1], rl.DQN, 150_000), (axes[2], rl.REINFORCE, 1_000_000)]:
    agent = agent_class("CartPole-v1", seed=0)
    episodes = agent.learn(steps, progress=True)
    score = agent.evaluate(20, env=gymnasium.make("CartPole-v1")).returns.mean()
    print(f"{agent_class.__name__}: {score:.0f} of 500 in Gymnasium's own CartPole")
    episodes.plot(ax).set_title(f"{agent_class.__name__} on CartPole-v1")
    ax.ticklabel_format(axis="x", scilimits=(0, 0))

figure.savefig("quickstart.png", dpi=80)
print("The curves are in quickstart.png")
