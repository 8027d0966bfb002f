"""Exact answers for finite MDPs."""

from .average import evaluate_average_reward, solve_average_reward
from .evaluation import evaluate_policy, stationary_distribution, visitation
from .gradient import PolicyGradient, policy_gradient
from .horizon import backward_induction, bellman_backup
from .results import AverageReward, ConvergenceWarning, Evaluation, HorizonSolution, Solution
from .solvers import modified_policy_iteration, policy_iteration, solve, value_iteration

__all__ = [
    "AverageReward",
    "ConvergenceWarning",
    "Evaluation",
    "HorizonSolution",
    "PolicyGradient",
    "Solution",
    "backward_induction",
    "bellman_backup",
    "evaluate_average_reward",
    "evaluate_policy",
    "modified_policy_iteration",
    "policy_gradient",
    "policy_iteration",
    "solve",
    "solve_average_reward",
    "stationary_distribution",
    "value_iteration",
    "visitation",
]
