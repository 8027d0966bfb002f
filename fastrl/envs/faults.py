"""Checks of what code outside fastrl hands to a loop. The errors are compiled only if they are ever raised."""

from typing import Any

import numpy as np

from .._jit import Vector, compiled, inlined
from ..spaces import LARGEST_FLOAT32, BadValue
from .interface import Env


class BadAction(IndexError, ValueError):
    pass


@inlined
def check_reward(env: Env, reward: float) -> None:
    if not abs(reward) < np.inf:
        _refuse_reward(reward, env.elapsed + 1)


@inlined
def check_finite(obs: Vector, step: int) -> None:
    """`step` counts from 1 in each episode, and is 0 for a reset."""
    fine = True
    for i in range(len(obs)):
        fine &= abs(obs[i]) <= LARGEST_FLOAT32
    if not fine:
        refuse_observation(obs, step)


@compiled
def _refuse_reward(reward: float, step: int) -> None:
    raise BadValue("the reward at step {} of an episode is {}; it must not be NaN or infinite", step, reward)


@compiled
def refuse_observation(obs: Vector, step: int) -> None:
    i = 0
    while abs(obs[i]) <= LARGEST_FLOAT32:
        i += 1
    if step == 0:
        raise BadValue("the observation after reset (step 0) is NaN or infinite in float32: [{}] is {}", i, obs[i])
    raise BadValue(
        "the observation at step {} of an episode is NaN or infinite in float32: [{}] is {}", step, i, obs[i]
    )


def read_action(action: Any, space: Any) -> int:
    """A discrete action as users give it: an int, a bool, a whole float, or an array that holds one of them."""
    if type(action) is not int:
        array = np.asarray(action)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise TypeError(f"an action of {space} must be one whole number, not {action!r}")
        action = array.item()
    # As Python ints, since the sum may overflow the space's own dtype.
    if action not in range(first := int(space.start), first + int(space.n)):
        raise BadAction(f"{action!r} is not an action of {space}")
    return int(action)


def read_control(action: Any, space: Any) -> Any:
    """A continuous action as a flat array."""
    array = np.asarray(action)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"an action of {space} must hold numbers, not {action!r}")
    if array.shape != space.shape and (array.size != space.low.size or array.ndim > 1):
        raise ValueError(f"an action of {space} has shape {space.shape}, not {array.shape}")
    return array.ravel()
