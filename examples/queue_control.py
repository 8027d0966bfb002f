"""From two functions to a trained policy: how many desks to open, given the length of a queue."""

import numpy as np
from gymnasium.spaces import Discrete

import fastrl as rl

ROOM, DESKS = 12, 3


def reset(state, params, rng):
    state[0] = rng.integers(ROOM + 1)  # so that long queues are learned as well as short ones


def step(state, desks, params, rng):
    served = rng.binomial(min(desks, int(state[0])), params.service)
    waiting = state[0] - served + rng.poisson(params.arrivals)
    state[0] = min(waiting, ROOM)
    turned_away = waiting - state[0]
    return -(params.wages[desks] + params.waiting_cost * state[0] + params.loss * turned_away), False


queue = rl.Simulator(
    reset,
    step,
    state_size=1,
    observation_space=Discrete(ROOM + 1),
    action_space=Discrete(DESKS + 1),
    params={"arrivals": 0.8, "service": 0.7, "wages": [0.0, 1.0, 2.5, 5.0], "waiting_cost": 0.4, "loss": 10.0},
    max_steps=100,
)


def cost(env, policy):
    return -rl.rollout(env, policy, steps=200_000, seed=1).reward.mean()


for arrivals in (0.8, 1.4):
    env = queue.with_params(arrivals=arrivals)  # compiles nothing
    agent = rl.QLearning(
        env, gamma=0.98, epsilon=0.3, learning_rate=rl.schedules.linear(0.1, 0.001, steps=10**6), seed=0
    )
    agent.learn(3_000_000)
    fixed = min(cost(env, np.full(ROOM + 1, desks)) for desks in range(DESKS + 1))
    print(f"{arrivals} arrivals a step; desks to open for a queue of 0, 1, 2, ...: {agent.policy}")
    print(f"  cost a step: {cost(env, agent):.2f} learned, {fixed:.2f} with the best fixed number of desks")
