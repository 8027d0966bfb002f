"""The learning scores in docs/dqn.md: `python bench/study_dqn.py STUDY [FIRST_SEED [SEEDS]]`. Times are CPU seconds."""

import sys
import time

import gymnasium
import numpy as np

import fastrl as rl
from fastrl.schedules import linear

# The settings of RL Baselines3 Zoo, the steps that it runs for, and a score that counts as reached.
NAMES = (
    "learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma", "target_update_interval", "train_freq",
    "gradient_steps",
)  # fmt: skip
ZOO = {
    "CartPole-v1": ((2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128), (0.16, 0.04), 50_000, 475),
    "Acrobot-v1": ((6.3e-4, 128, 50_000, 0, 0.99, 250, 4, 4), (0.12, 0.1), 100_000, -100),
    "MountainCar-v0": ((4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8), (0.2, 0.07), 120_000, -110),
}
CHECK_EVERY = 5000
# Young and Tian's, with Adam in place of their RMSprop.
MINATAR = {
    "encoder": rl.nn.Conv(16, 3), "hidden": (128,), "learning_rate": 2.5e-4, "batch_size": 32, "buffer_size": 100_000,
    "learning_starts": 5000, "train_freq": 1, "target_update_interval": 1000, "loss": "huber", "max_grad_norm": None,
    "epsilon": linear(1.0, 0.1, steps=100_000), "n_step": 1,
}  # fmt: skip


def breakout():
    from minatar.gym import BaseEnv

    return BaseEnv("breakout")


def score(agent, env_id, episodes=100):
    """Greedy, in Gymnasium's own environment."""
    return agent.evaluate(episodes, env=gymnasium.make(env_id)).returns.mean()


def defaults(seed):
    for env_id, checkpoints in [("CartPole-v1", (50, 100, 150, 300)), ("Acrobot-v1", (50, 100, 150))]:
        agent, scores = rl.DQN(env_id, seed=seed), []
        for thousands in checkpoints:
            agent.learn(1000 * thousands - agent.steps, progress=False)
            own = agent.steps != 150_000  # the compiled twin is much quicker, and does for the other checkpoints
            scores.append(agent.evaluate(100).returns.mean() if own else score(agent, env_id))
        print(env_id, seed, f"at {checkpoints} thousand steps:", np.round(scores, 1), flush=True)


def steadiness(seed):
    agent, greedy, training = rl.DQN("CartPole-v1", seed=seed), [], []
    for _ in range(10):
        training.append(round(agent.learn(200_000, progress=False).returns.mean()))
        greedy.append(round(agent.evaluate(100).returns.mean()))
    print(seed, "every 200,000 steps: greedy", greedy, "and in training", training, flush=True)


def until_reached(learn, greedy_return, steps, goal, stop):
    """Returns the steps and seconds of learning at the first check that reaches the goal."""
    seconds, reached = 0.0, None
    for done in range(CHECK_EVERY, steps + 1, CHECK_EVERY):
        began = time.process_time()
        learn(done)
        seconds += time.process_time() - began
        if reached is None and greedy_return() >= goal:
            reached = done, round(seconds, 1)
            if stop:
                break
    return reached, f"{seconds:.1f} s for {done:,} steps"


def zoo(seed, env_ids=ZOO):
    for env_id in env_ids:
        values, (share, last_epsilon), steps, goal = ZOO[env_id]
        options = dict(zip(NAMES, values, strict=True), epsilon=linear(1.0, last_epsilon, steps=round(share * steps)))
        rl.DQN(env_id, learning_starts=0).learn(300, progress=False)  # leaves compilation out
        agent = rl.DQN(env_id, hidden=(256, 256), loss="huber", max_grad_norm=10, n_step=1, seed=seed, **options)
        reached = until_reached(
            lambda done, agent=agent: agent.learn(done - agent.steps, progress=False),
            lambda agent=agent: agent.evaluate(20).returns.mean(),
            steps,
            goal,
            stop=False,
        )
        print(env_id, seed, f"final {score(agent, env_id):.1f}, reached {goal} at", *reached, flush=True)


def sb3(seed, env_ids=ZOO):
    """Stable-Baselines3 with the same settings, until it reaches the goal."""
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    for env_id in env_ids:
        values, (share, last_epsilon), steps, goal = ZOO[env_id]
        options = dict(zip(NAMES, values, strict=True), policy_kwargs={"net_arch": [256, 256]})
        model = stable_baselines3.DQN("MlpPolicy", env_id, seed=seed, **options)
        epsilon = linear(1.0, last_epsilon, steps=round(share * steps))
        model.exploration_schedule = lambda _, model=model, epsilon=epsilon: epsilon(model.num_timesteps)

        def learn(done, model=model):
            model.learn(done - model.num_timesteps, reset_num_timesteps=False)

        def greedy_return(model=model, env_id=env_id):
            return rl.rollout(env_id, lambda obs: int(model.predict(obs, deterministic=True)[0]), episodes=20)

        reached = until_reached(learn, lambda: greedy_return().reward.sum() / 20, steps, goal, stop=True)
        print("Stable-Baselines3", env_id, seed, f"reached {goal} at", *reached, flush=True)


def minatar(seed):
    agent = rl.DQN(breakout, seed=seed, **MINATAR)
    for _ in range(10):
        episodes = agent.learn(50_000, progress=False)
        print("Breakout", seed, f"{agent.steps:,} frames: training return {episodes.returns.mean():.2f}", flush=True)


def noisy_mdp():
    """Each of 16 actions leads to any of 8 states, and pays a small mean plus or minus 2."""
    state, action, next_state, sign = np.indices((8, 16, 8, 2)).reshape(4, -1)
    means = np.random.default_rng(0).uniform(0, 0.1, (8, 16))
    reward = means[state, action] + 4 * sign - 2
    return rl.MDP.from_transitions(state, action, next_state, np.full(len(state), 1 / 16), reward, max_steps=100)


# Many steps for each update, so that the noise is in the updates and not in the data, which both networks share.
NOISY_UPDATES = {
    "gamma": 0.9, "epsilon": 1.0, "learning_rate": 3e-3, "batch_size": 32, "learning_starts": 500_000, "train_freq": 25,
    "target_update_interval": 10_000,
}  # fmt: skip


def overestimate(seed):
    mdp, gaps = noisy_mdp(), {}
    best = rl.solve(mdp, 0.9).values
    for name in ("plain", "double", "dueling", "double dueling"):
        switches = dict.fromkeys(set(name.split()) - {"plain"}, True)
        agent = rl.DQN(mdp, seed=seed, **NOISY_UPDATES, **switches)
        agent.learn(1_000_000, progress=False)
        gaps[name] = round(float((agent.q.max(1) - best).mean()), 2)
    print(seed, f"V* is {best.mean():.2f}, and max Q - V* is", gaps, flush=True)


TIME, CUE_TIME, QUESTION_TIME, CUE, SIGNAL = range(5)


def cue_task():
    """A random signal of -1 or 1 at each step. One is marked as the cue, and must be recalled 8 to 16 steps later."""

    def reset(state, params, rng):
        state[TIME], state[CUE_TIME], state[SIGNAL] = 0, rng.integers(1, 5), 2 * rng.integers(0, 2) - 1
        state[QUESTION_TIME], state[CUE] = state[CUE_TIME] + rng.integers(8, 17), 2 * rng.integers(0, 2) - 1

    def step(state, action, params, rng):
        asked = state[TIME] == state[QUESTION_TIME]
        state[TIME] += 1
        state[SIGNAL] = state[CUE] if state[TIME] == state[CUE_TIME] else 2 * rng.integers(0, 2) - 1
        return 1.0 if asked and 2 * action - 1 == state[CUE] else 0.0, asked

    def observe(state, params, out):
        out[0], out[1], out[2] = state[SIGNAL], state[TIME] == state[CUE_TIME], state[TIME] == state[QUESTION_TIME]

    spaces = {"action_space": gymnasium.spaces.Discrete(2), "observation_space": gymnasium.spaces.Box(-1, 1, (3,))}
    return rl.Simulator(reset, step, state_size=5, observe=observe, **spaces)


CUE_TASK = cue_task()


def memory(seed):
    networks = {"GRU": {"frame_stack": 17, "encoder": "gru"}, "MLP": {"frame_stack": 17}, "one frame": {}}
    for name, options in networks.items():
        agent, shares = rl.DQN(CUE_TASK, n_step=1, batch_size=32, train_freq=4, seed=seed, **options), []
        for steps in (10_000, 10_000, 20_000):
            agent.learn(steps, progress=False)
            shares.append(agent.evaluate(1000).returns.mean())
        print(name, seed, "share of right answers at 10k, 20k, 40k:", np.round(shares, 3), flush=True)


STUDIES = {study.__name__: study for study in (defaults, steadiness, zoo, sb3, minatar, overestimate, memory)}

if __name__ == "__main__":
    study, *rest = sys.argv[1:]
    first, count = (*map(int, rest), *(0, 10)[len(rest) :])
    for seed in range(first, first + count):
        STUDIES[study](seed)
