"""Each agent with each of its options, small enough to train at once, and environments that several tests share."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

import fastrl as rl
from fastrl.saving.agents import snapshot

LAKE, POLE, PENDULUM = "FrozenLake-v1", "CartPole-v1", "Pendulum-v1"
UNIFORM, LEANING = np.full((16, 4), 0.25), np.tile([0.1, 0.4, 0.4, 0.1], (16, 1))
FALLING = rl.schedules.linear(1.0, 0.1, steps=1500)
TILES = rl.features.TileCoding(4, 4)

small_dqn = partial(
    rl.DQN, hidden=(12,), batch_size=8, buffer_size=500, learning_starts=50, target_update_interval=70, epsilon=FALLING
)
small_ppo = partial(rl.PPO, hidden=(12,), n_envs=3, rollout_steps=20, batch_size=16, n_epochs=2)

AGENTS = {
    "q_learning": partial(rl.QLearning, LAKE, epsilon=FALLING, initial_values=0.5),
    "q_learning_double": partial(rl.QLearning, LAKE, double=True, learning_rate=rl.schedules.visits()),
    "q_learning_traces": partial(rl.QLearning, "CliffWalking-v1", lam=0.8),
    "sarsa_n_step": partial(rl.Sarsa, "Taxi-v4", n_step=4, temperature=2.0),
    "sarsa_tiles": partial(rl.Sarsa, "MountainCar-v0", features=TILES, lam=0.9),
    "dyna_q": partial(rl.DynaQ, "CliffWalking-v1"),
    "mc_control": partial(rl.MCControl, LAKE, exploring_starts=True),
    "mc_prediction": partial(rl.MCPrediction, LAKE, LEANING, behavior=UNIFORM),
    "td_prediction": partial(rl.TDPrediction, LAKE, LEANING, n_step=3, initial_values=0.5),
    "dqn": partial(small_dqn, POLE),
    "dqn_rainbow": partial(
        small_dqn, POLE, double=True, dueling=True, prioritized=True, n_step=3, distributional="categorical"
    ),
    "dqn_quantile": partial(small_dqn, LAKE, distributional="quantile", n_atoms=5, tau=0.1, train_freq=3),
    "dqn_memory": partial(small_dqn, POLE, frame_stack=3, encoder=rl.nn.GRU(6)),
    "reinforce": partial(rl.REINFORCE, POLE, hidden=(12,), episodes_per_update=3),
    "reinforce_table": partial(rl.REINFORCE, LAKE, baseline=False),
    "actor_critic": partial(rl.ActorCritic, POLE, hidden=(12,)),
    "reinforce_minibatch": partial(rl.REINFORCE, PENDULUM, hidden=(12,), batch_size=64, estimator="unbiased"),
    "actor_critic_table": partial(rl.ActorCritic, "Taxi-v4"),
    "ppo": partial(small_ppo, POLE),
    "ppo_continuous": partial(small_ppo, PENDULUM),
}


def state_of(agent):
    header, arrays = snapshot(agent)
    return header["numbers"] | arrays


def assert_same(agent, other):
    np.testing.assert_equal(state_of(agent), state_of(other))


class Offset(gymnasium.Env):
    """Observations 10 and 11, actions -1 to 1. Action -1 pays in state 10 and action 1 in state 11."""

    observation_space, action_space = Discrete(2, start=10), Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = 10 + int(self.np_random.integers(2))
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.obs, float(action == (-1 if self.obs == 10 else 1)), True, False, {}
