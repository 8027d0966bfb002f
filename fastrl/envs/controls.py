"""Continuous actions as an environment gets them."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from .._jit import Struct, Vector, inlined


class Bounds(Struct):
    """The bounds of a Box of actions, and the last action clipped to them. For discrete actions it is empty."""

    low: Vector
    high: Vector
    single: bool
    clipped: Vector

    def __init__(self, space: Any) -> None:
        if isinstance(space, Box):
            low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
            self.rebind(low=low, high=high, single=space.dtype == np.float32, clipped=np.zeros(len(low)))


@inlined
def clip(bounds: Bounds, control: Vector) -> Vector:
    """The control within its bounds, and rounded as its space's dtype would round it."""
    for i in range(len(control)):
        if np.isnan(control[i]):
            raise ValueError("an action holds a NaN")
        value = min(max(control[i], bounds.low[i]), bounds.high[i])
        bounds.clipped[i] = np.float32(value) if bounds.single else value
    return bounds.clipped
