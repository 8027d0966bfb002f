from .dqn import DQN as DQN
