"""CartPole-v1, compiled: the equations of Barto, Sutton and Anderson, with Gymnasium's constants and Euler steps."""

import math

import numpy as np
from gymnasium import spaces

from .._jit import Random, compiled, uniform
from ..spaces import Encoding
from .interface import Env

GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH, FORCE, SECONDS = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
TRACK_LIMIT, ANGLE_LIMIT = 2.4, 12 * 2 * math.pi / 360


class CartPole:
    """Balance a pole on a cart by pushing it left or right. Each step pays 1, for at most 500 steps."""

    def __init__(self) -> None:
        high = np.array([2 * TRACK_LIMIT, np.inf, 2 * ANGLE_LIMIT, np.inf], np.float32)
        self.observation_space, self.action_space = spaces.Box(-high, high), spaces.Discrete(2)
        self.max_steps = 500

    def open(self, seed: int) -> Env:
        return CartPoleEnv(
            Encoding(self.observation_space),
            self.action_space,
            start=_start,
            move=_move,
            max_steps=self.max_steps,
            rng=Random(state=seed),
        )


class CartPoleEnv(Env):
    rng: Random


@compiled
def _start(env: CartPoleEnv) -> None:
    for i in range(4):
        env.obs[i] = 0.1 * uniform(env.rng) - 0.05


@compiled
def _move(env: CartPoleEnv, action: int) -> tuple[float, bool, bool]:
    state = env.obs
    position, speed, angle, spin = state[0], state[1], state[2], state[3]
    cos, sin, mass = math.cos(angle), math.sin(angle), CART_MASS + POLE_MASS
    push = ((2 * action - 1) * FORCE + POLE_MASS * HALF_LENGTH * spin**2 * sin) / mass
    spin_change = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / mass))
    state[0] = position + SECONDS * speed
    state[1] = speed + SECONDS * (push - POLE_MASS * HALF_LENGTH * spin_change * cos / mass)
    state[2] = angle + SECONDS * spin
    state[3] = spin + SECONDS * spin_change
    return 1.0, abs(state[0]) > TRACK_LIMIT or abs(state[2]) > ANGLE_LIMIT, False
