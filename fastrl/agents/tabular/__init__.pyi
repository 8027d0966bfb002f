from .q_learning import QLearning as QLearning
