"""Q-learning in a slippery maze, with the exact answer beside it. Cells off the best path stay roughly learned."""

import matplotlib.pyplot as plt

import fastrl as rl

maze = rl.envs.maze(
    """
    S..#....
    .#.#.##.
    .#...#..
    .####..#
    ....#.##
    .##....G
    """,
    slip=0.1,
)
best = rl.solve(maze, gamma=0.99)
agent, truth = rl.QLearning(maze, gamma=0.99, seed=0), rl.Truth(every=1000)
episodes = agent.learn(100_000, callback=truth)
print(f"The best policy is worth {best.value((0, 0)):.2f}, and the learned one {truth.policy_loss[-1]:.2f} less.")

figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
rl.plot.grid(agent.values, agent.policy, mdp=maze, ax=axes[0, 0]).set_title("Learned")
rl.plot.grid(best.values, best.policy, mdp=maze, ax=axes[0, 1]).set_title("Exact")
episodes.plot(axes[1, 0]).set(title="Returns while exploring", ylim=(-200, 0))
axes[1, 1].plot(truth.steps, truth.policy_loss, label="true loss of the greedy policy")
axes[1, 1].plot(truth.steps, truth.value_error, label="error of the values")
axes[1, 1].set(title="Distance from the exact answer", xlabel="steps")
axes[1, 1].legend()
figure.savefig("maze_q_learning.png")
