"""Run the kernels that learner.pyx embeds."""

import learner
import numpy as np
from gymnasium.spaces import Discrete

import fastrl as rl

returns = np.empty(3)
learner.returns(np.ones(3), 0.5, returns)
print("returns:", returns.tolist())

q = np.zeros((5, 2))
learner.learn_corridor(rl.ReplayBuffer(100, Discrete(5), Discrete(2), gamma=0.9, seed=0), q, 0.9, 200)
print("values:", q.max(axis=1).round(3).tolist())
