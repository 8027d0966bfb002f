"""Textbook problems that are not finite MDPs. Examples are those of Sutton and Barto, 2nd edition."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from .. import _checks
from .._jit import Flags, Vector
from . import classic_control
from .recipes import leaves_recipe
from .simulator import Simulator


@leaves_recipe
def mountain_car(*, max_steps: int | None = None) -> Simulator:
    """Example 10.1: MountainCar-v0 without its time limit."""
    return classic_control.mountain_car(max_steps)


START, GAMBLE, LEFT, RIGHT = 0, 1, 0, 1


@leaves_recipe
def maximization_bias(*, n_actions: int = 10) -> Simulator:
    """Example 6.7. In state 0, action 1 (right) ends the episode and action 0 (left) leads to state 1; neither pays.

    In state 1, each of `n_actions` actions ends the episode with a reward drawn from N(-0.1, 1).
    """
    return Simulator(
        _start,
        _choose_side,
        state_size=1,
        action_space=Discrete(_checks.count("n_actions", n_actions, 2)),
        observation_space=Discrete(2),
        allowed=_two_at_start,
        params={"mean": -0.1, "deviation": 1.0},
    )


def _start(state: Vector, params: Any, rng: np.random.Generator) -> None:
    state[0] = START


def _choose_side(state: Vector, action: int, params: Any, rng: np.random.Generator) -> tuple[float, bool]:
    if state[0] == GAMBLE:
        return rng.normal(params.mean, params.deviation), True
    state[0] = GAMBLE if action == LEFT else START
    return 0.0, action == RIGHT


def _two_at_start(state: Vector, params: Any, out: Flags) -> None:
    for action in range(2, len(out)):
        out[action] = state[0] == GAMBLE
