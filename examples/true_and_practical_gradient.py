"""What does a policy gradient lose with its factor gamma^t? Here, its sign.

One probability serves for every state of a tiny task, and with this discount the best value for it is 1.
"""

import matplotlib.pyplot as plt
import numpy as np

import fastrl as rl

GAMMA = 0.002
mdp = rl.envs.discount_trap()
features = rl.envs.blind_features(mdp)


def theta_for(p):
    return np.log([p, 1 - p])


def reinforce(estimator, p, **options):
    return rl.REINFORCE(mdp, gamma=GAMMA, features=features, theta=theta_for(p), estimator=estimator, **options)


def estimates(estimator, p, seed):
    agent = reinforce(estimator, p, learning_rate=0, seed=seed)
    agent.learn(episodes=5000)  # only the baseline learns
    return agent.gradient_estimates(1000)[:, 0]


figure, (slopes, paths) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
grid, probes = np.linspace(0.001, 0.999, 41), np.linspace(0.1, 0.9, 9)
exact = [rl.policy_gradient(mdp, theta_for(p), GAMMA, features=features) for p in grid]

for estimator, field, color in [("unbiased", "gradient", "C0"), ("practical", "practical", "C1")]:
    slopes.plot(grid, [getattr(point, field)[0] for point in exact], color, label=f"exact .{field}")
    samples = np.array([estimates(estimator, p, seed) for seed, p in enumerate(probes)])
    errors = 2 * samples.std(axis=1) / np.sqrt(1000)
    slopes.errorbar(probes, samples.mean(axis=1), errors, fmt=f"{color}.", label=f"1,000 {estimator} estimates")

    for seed in range(5):
        agent, path = reinforce(estimator, 0.5, critic_learning_rate=1, seed=seed), [0.5]
        for _ in range(50):
            agent.learn(episodes=80)
            path.append(agent.policy[0, 0])
        paths.plot(80 * np.arange(len(path)), path, color, alpha=0.7, label=None if seed else estimator)
    value = rl.policy_gradient(mdp, agent.theta, GAMMA, features=features).value
    print(f"The {estimator} estimator leads to P(a1) = {path[-1]:.2f}, which is worth {value:.2f}.")

slopes.axhline(0, color="gray", linewidth=0.5)
slopes.set_ylim(-0.3, 0.48)
slopes.set(xlabel="P(a1)", ylabel="Expected update of a1's preference", title="Bars are two standard errors")
paths.set(xlabel="Episodes", ylabel="P(a1)", title="REINFORCE, five seeds each")
slopes.legend(fontsize="small", loc="upper center", ncols=2)
paths.legend()
figure.savefig("true_and_practical_gradient.png", dpi=80)
print("The picture is in true_and_practical_gradient.png")
