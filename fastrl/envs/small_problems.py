"""Tiny problems that each show one property of a learning method.

Examples and figures are those of Sutton and Barto, Reinforcement Learning: An Introduction, 2nd edition.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _checks
from ..mdp import MDP


def random_walk(n_states: int = 5, *, left_reward: float = 0.0) -> MDP:
    """Example 6.2: states 1 to `n_states` between two exits, of which the right one pays 1. There is one action.

    Example 7.1 has 19 states and `left_reward=-1`.
    """
    right = _checks.count("n_states", n_states, 1, 1_000_000) + 1
    rewards = {0: _checks.number("left_reward", left_reward), right: 1.0}

    def outcomes(state: int, action: str) -> Any:
        return [(0.5, target, rewards.get(target, 0.0)) for target in (state - 1, state + 1)]

    return MDP.from_function(outcomes, actions=["walk"], states=range(right + 1), terminal=[0, right], start=right // 2)


def baird(*, max_steps: int | None = None) -> MDP:
    """Figure 11.1: "dashed" leads to one of states 0 to 5 and "solid" to state 6. Nothing pays. Its gamma is 0.99.

    With `baird_features`, TD(0) diverges when it predicts "always solid" from a behaviour that takes it 1 time in 7.
    """

    def outcomes(state: int, action: str) -> Any:
        return [(1, 6, 0)] if action == "solid" else [(1 / 6, target, 0) for target in range(6)]

    return MDP.from_function(outcomes, actions=["dashed", "solid"], states=range(7), max_steps=max_steps)


def baird_features() -> NDArray[np.float64]:
    """(7 states, 8 weights). The book starts the weights at (1, 1, 1, 1, 1, 1, 10, 1)."""
    return np.column_stack([np.diag([2.0] * 6 + [1.0]), [1.0] * 6 + [2.0]])


def short_corridor(*, max_steps: int | None = None) -> MDP:
    """Example 13.1: three states before the goal, at -1 a step. In the second, "left" and "right" are swapped."""

    def outcomes(state: int, action: str) -> Any:
        yield 1, max(state + (1 if (action == "right") != (state == 1) else -1), 0), -1

    actions = ["left", "right"]
    return MDP.from_function(outcomes, actions=actions, states=range(4), start=0, terminal=[3], max_steps=max_steps)


def discount_trap() -> MDP:
    """Where a policy gradient without its factor gamma^t heads for the worst policy, if gamma is below 0.01.

    In state 0, "a1" pays 1 and "a2" nothing, and both lead to state 1. There "a2" pays 2 and ends, while "a1" pays 100
    a step later. The effect, which needs `blind_features`, is from Nota and Thomas, Is the Policy Gradient a Gradient?
    """
    results = {"a1": [(1, 1), (2, 0), (3, 100)], "a2": [(1, 0), (3, 2), (3, 100)]}  # next state and reward, by state

    def outcomes(state: int, action: str) -> Any:
        yield 1, *results[action][state]

    return MDP.from_function(outcomes, actions=list(results), states=range(4), start=0, terminal=[3])


def blind_features(mdp: MDP) -> NDArray[np.float64]:
    """(states, actions, one feature for each action): all states look alike, as `short_corridor` needs them to."""
    return np.tile(np.eye(mdp.n_actions), (mdp.n_states, 1, 1))
