"""Monte Carlo against TD on a random walk: bias, variance, and how long the initial values linger."""

import matplotlib.pyplot as plt
import numpy as np

import fastrl as rl

RUNS, EPISODES = 100, [1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000]
METHODS = {
    "Monte Carlo, mean of returns": (rl.MCPrediction, None),
    "Monte Carlo, step size 0.1": (rl.MCPrediction, 0.1),
    "TD(0), step size 0.1": (rl.TDPrediction, 0.1),
}

walk = rl.envs.random_walk()
exact = rl.evaluate_policy(walk, np.zeros(walk.n_states, int), gamma=1.0).values


def errors(method, learning_rate, initial_values, seed):
    """The error in each state, after each number of episodes."""
    agent = method(walk, "random", gamma=1.0, learning_rate=learning_rate, initial_values=initial_values, seed=seed)
    for more in np.diff(EPISODES, prepend=0):
        agent.learn(episodes=more)
        yield (agent.values - exact)[~walk.terminal]


figure, axes = plt.subplots(2, 3, figsize=(11, 6), sharex=True, sharey="row", layout="constrained")
for row, initial_values in zip(axes, (0.5, 2.0), strict=True):
    for name, (method, learning_rate) in METHODS.items():
        runs = np.array([list(errors(method, learning_rate, initial_values, seed)) for seed in range(RUNS)])
        bias, variance = runs.mean(axis=0), runs.var(axis=0)
        for ax, squares in zip(row, (bias**2, variance, bias**2 + variance), strict=True):
            ax.semilogx(EPISODES, np.sqrt(squares.mean(axis=1)), label=name)
        error = np.sqrt((runs[:, EPISODES.index(30)] ** 2).mean())
        print(f"Starting at {initial_values}, the error after 30 episodes is {error:.3f} for {name}.")
    row[0].set_ylabel(f"initial values {initial_values}")
for top, bottom, title in zip(*axes, ("Bias", "Standard deviation", "Root mean square error"), strict=True):
    top.set_title(title)
    bottom.set_xlabel("episodes")
axes[1, 1].legend()
figure.savefig("monte_carlo_vs_td.png")
