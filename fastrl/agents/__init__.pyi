from .base import Agent as Agent
from .dqn import DQN as DQN
from .q_learning import QLearning as QLearning
from .reinforce import REINFORCE as REINFORCE
