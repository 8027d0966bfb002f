"""Train one kind of agent for ten minutes, and print its speed and memory each minute.

python bench/study_long_runs.py dqn [minutes]
"""

import resource
import sys
import time

import fastrl as rl

AGENTS = {
    "q_learning": lambda: rl.QLearning("FrozenLake8x8-v1", seed=0),
    "sarsa_tiles": lambda: rl.Sarsa("MountainCar-v0", features=rl.features.TileCoding(), lam=0.9, seed=0),
    "mc_control": lambda: rl.MCControl("FrozenLake8x8-v1", seed=0),
    "dqn": lambda: rl.DQN("CartPole-v1", seed=0),
    "reinforce": lambda: rl.REINFORCE("CartPole-v1", seed=0),
    "actor_critic": lambda: rl.ActorCritic("CartPole-v1", seed=0),
    "ppo": lambda: rl.PPO("Pendulum-v1", seed=0),
}

name, minutes = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 10
agent = AGENTS[name]()
agent.learn(20_000, progress=False)
for minute in range(1, minutes + 1):
    first_step, first_tick, end = agent.steps, time.process_time(), time.monotonic() + 60
    while time.monotonic() < end:
        agent.learn(50_000, progress=False, keep_episodes=10_000)
    nanoseconds = 1e9 * (time.process_time() - first_tick) / (agent.steps - first_step)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    score = agent.episodes[-100:].returns.mean()
    print(
        f"{name} minute {minute}: {nanoseconds:,.1f} ns a step, peak {megabytes:.0f} MB, return {score:.4g}", flush=True
    )
