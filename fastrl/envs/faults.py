"""Checks of what code outside fastrl hands to a loop. The errors are compiled only if they are ever raised."""

import numpy as np

from .._jit import Vector, compiled, inlined
from ..spaces import LARGEST_FLOAT32, BadValue
from .interface import Env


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
