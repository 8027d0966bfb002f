"""Compiled twins of Gymnasium's classic-control environments, with its constants, integrators and random draws.

Each function's keywords are the options of `gymnasium.make` that its twin covers.
"""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from .._jit import Vector, inlined
from .simulator import Simulator
from .trigonometry import sin_cos, small_sin_cos

Rng = np.random.Generator


def _box(high: list[float], low: list[float] | None = None) -> Box:
    upper = np.array(high, np.float32)
    return Box(-upper if low is None else np.array(low, np.float32), upper)


@inlined
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@inlined
def _wrap(angle: float) -> float:
    """The same direction, between -pi and pi."""
    return angle - 2 * math.pi * np.rint(angle * (0.5 / math.pi))


# Cart-pole (Barto, Sutton and Anderson, 1983). The state is position, speed, angle and spin.

TRACK_LIMIT, ANGLE_LIMIT = 2.4, 12 * 2 * math.pi / 360


def cart_pole(max_steps: int | None, *, sutton_barto_reward: bool = False) -> Simulator:
    physics = {"gravity": 9.8, "cart_mass": 1.0, "pole_mass": 0.1, "half_length": 0.5, "force": 10.0, "dt": 0.02}
    upright, fallen = (0.0, -1.0) if sutton_barto_reward else (1.0, 1.0)
    return Simulator(
        _reset_cart_pole,
        _step_cart_pole,
        state_size=4,
        action_space=Discrete(2),
        observation_space=_box([2 * TRACK_LIMIT, np.inf, 2 * ANGLE_LIMIT, np.inf]),
        params={**physics, "step_reward": upright, "fall_reward": fallen},
        max_steps=max_steps,
    )


def _reset_cart_pole(state: Vector, params: Any, rng: Rng) -> None:
    for i in range(4):
        state[i] = -0.05 + 0.1 * rng.random()


def _step_cart_pole(state: Vector, action: int, params: Any, rng: Rng) -> tuple[float, bool]:
    position, speed, angle, spin = state[0], state[1], state[2], state[3]
    sin, cos = small_sin_cos(angle)
    per_mass = 1 / (params.cart_mass + params.pole_mass)
    share = params.pole_mass * per_mass
    lever = share * params.half_length
    push = (2 * action - 1) * (params.force * per_mass) + lever * spin * spin * sin
    spin_change = (params.gravity * sin - cos * push) / (params.half_length * (4 / 3) - lever * cos * cos)
    position, angle = position + params.dt * speed, angle + params.dt * spin
    state[0], state[1] = position, speed + params.dt * (push - lever * cos * spin_change)
    state[2], state[3] = angle, spin + params.dt * spin_change
    fallen = (abs(position) > TRACK_LIMIT) | (abs(angle) > ANGLE_LIMIT)
    return params.fall_reward if fallen else params.step_reward, fallen


# Mountain car (Moore, 1990). The state is position and speed.

LEFT_WALL, RIGHT_WALL, TOP_SPEED = -1.2, 0.6, 0.07


def mountain_car(max_steps: int | None, *, goal_velocity: float = 0.0) -> Simulator:
    return _car(_step_car, Discrete(3), max_steps, force=0.001, goal_position=0.5, goal_velocity=goal_velocity)


def mountain_car_continuous(max_steps: int | None, *, goal_velocity: float = 0.0) -> Simulator:
    params = {"force": 0.0015, "goal_position": 0.45, "goal_velocity": goal_velocity}
    return _car(_step_continuous_car, _box([1.0]), max_steps, **params)


def _car(step: Any, action_space: Any, max_steps: int | None, **params: float) -> Simulator:
    return Simulator(
        _reset_car,
        step,
        state_size=2,
        action_space=action_space,
        observation_space=_box([RIGHT_WALL, TOP_SPEED], [LEFT_WALL, -TOP_SPEED]),
        params={"gravity": 0.0025} | {name: float(value) for name, value in params.items()},
        max_steps=max_steps,
    )


def _reset_car(state: Vector, params: Any, rng: Rng) -> None:
    state[0] = -0.6 + (0.6 - 0.4) * rng.random()


@inlined
def _drive(state: Vector, throttle: float, params: Any) -> bool:
    """Move the car, and return whether it has reached the goal."""
    _, slope = sin_cos(3 * state[0])
    speed = _clip(state[1] + (throttle * params.force - params.gravity * slope), -TOP_SPEED, TOP_SPEED)
    position = state[0] + speed
    state[0], state[1] = position, speed
    if not LEFT_WALL < position < RIGHT_WALL:  # a branch, so that the next action need not wait for these tests
        position = state[0] = _clip(position, LEFT_WALL, RIGHT_WALL)
        if position == LEFT_WALL and speed < 0:
            speed = state[1] = 0.0
    return position >= params.goal_position and speed >= params.goal_velocity


def _step_car(state: Vector, action: int, params: Any, rng: Rng) -> tuple[float, bool]:
    return -1.0, _drive(state, action - 1.0, params)


def _step_continuous_car(state: Vector, action: Vector, params: Any, rng: Rng) -> tuple[float, bool]:
    arrived = _drive(state, action[0], params)
    state[0], state[1] = np.float32(state[0]), np.float32(state[1])  # Gymnasium keeps this state in float32
    return 100.0 * arrived - 0.1 * action[0] * action[0], arrived


# Pendulum. The state is the angle from upright, the spin, and the angle's sine and cosine.

TOP_SPIN = 8.0


def pendulum(max_steps: int | None, *, g: float = 10.0) -> Simulator:
    return Simulator(
        _reset_pendulum,
        _step_pendulum,
        state_size=4,
        action_space=_box([2.0]),
        observation_space=_box([1.0, 1.0, TOP_SPIN]),
        observe=_observe_pendulum,
        params={"gravity": float(g), "mass": 1.0, "length": 1.0, "dt": 0.05},
        max_steps=max_steps,
    )


def _reset_pendulum(state: Vector, params: Any, rng: Rng) -> None:
    state[0], state[1] = -math.pi + 2 * math.pi * rng.random(), -1 + 2 * rng.random()
    state[2], state[3] = sin_cos(state[0])


def _step_pendulum(state: Vector, action: Vector, params: Any, rng: Rng) -> tuple[float, bool]:
    angle, spin, sin, torque = state[0], state[1], state[2], action[0]
    cost = _wrap(angle) ** 2 + 0.1 * spin * spin + 0.001 * torque * torque
    spin_change = 1.5 * params.gravity / params.length * sin + 3 / (params.mass * params.length**2) * torque
    spin = _clip(spin + params.dt * spin_change, -TOP_SPIN, TOP_SPIN)
    state[0], state[1] = angle + params.dt * spin, spin
    state[2], state[3] = sin_cos(state[0])
    return -cost, False


def _observe_pendulum(state: Vector, params: Any, out: Vector) -> None:
    out[0], out[1], out[2] = state[3], state[2], state[1]


# Acrobot (Sutton, 1996). The state is the two angles, the two spins, and each angle's sine and cosine.

TOP_SPIN_1, TOP_SPIN_2 = 4 * math.pi, 9 * math.pi
Four = tuple[float, float, float, float]


def acrobot(max_steps: int | None) -> Simulator:
    links = {"mass_1": 1.0, "mass_2": 1.0, "length_1": 1.0, "centre_1": 0.5, "centre_2": 0.5, "inertia": 1.0}
    return Simulator(
        _reset_acrobot,
        _step_acrobot,
        state_size=8,
        action_space=Discrete(3),
        observation_space=_box([1.0, 1.0, 1.0, 1.0, TOP_SPIN_1, TOP_SPIN_2]),
        observe=_observe_acrobot,
        params={"gravity": 9.8, **links, "torque": 1.0, "dt": 0.2},
        max_steps=max_steps,
    )


@inlined
def _sines(angle_1: float, angle_2: float) -> Four:
    return sin_cos(angle_1) + sin_cos(angle_2)


def _reset_acrobot(state: Vector, params: Any, rng: Rng) -> None:
    for i in range(4):
        state[i] = np.float32(-0.1 + 0.2 * rng.random())
    state[4], state[5], state[6], state[7] = _sines(state[0], state[1])


@inlined
def _accelerations(sines: Four, spin_1: float, spin_2: float, torque: float, p: Any) -> tuple[float, float]:
    """Solve the equations of motion, [[d1, d2], [d2, d3]] @ accelerations = (f1, f2), by Cramer's rule."""
    sin_1, cos_1, sin_2, cos_2 = sines
    coupling = p.mass_2 * p.length_1 * p.centre_2
    d3 = p.mass_2 * p.centre_2**2 + p.inertia
    d2 = d3 + coupling * cos_2
    d1 = p.mass_1 * p.centre_1**2 + p.mass_2 * p.length_1**2 + p.inertia + d3 + 2 * coupling * cos_2
    weight_2 = p.mass_2 * p.centre_2 * p.gravity * (sin_1 * cos_2 + cos_1 * sin_2)
    weight_1 = (p.mass_1 * p.centre_1 + p.mass_2 * p.length_1) * p.gravity * sin_1 + weight_2
    f1 = coupling * spin_2 * (spin_2 + 2 * spin_1) * sin_2 - weight_1
    f2 = torque - coupling * spin_1 * spin_1 * sin_2 - weight_2
    scale = 1 / (d1 * d3 - d2 * d2)
    return (d3 * f1 - d2 * f2) * scale, (d1 * f2 - d2 * f1) * scale


@inlined
def _slope_ahead(state: Vector, slope: Four, time: float, torque: float, params: Any) -> Four:
    """The derivative of the state at the point that `slope` reaches in `time`."""
    spin_1, spin_2 = state[2] + time * slope[2], state[3] + time * slope[3]
    sines = _sines(state[0] + time * slope[0], state[1] + time * slope[1])
    change_1, change_2 = _accelerations(sines, spin_1, spin_2, torque, params)
    return spin_1, spin_2, change_1, change_2


def _step_acrobot(state: Vector, action: int, params: Any, rng: Rng) -> tuple[float, bool]:
    # One step of fourth-order Runge-Kutta.
    torque, dt = (action - 1) * params.torque, params.dt
    change_1, change_2 = _accelerations((state[4], state[5], state[6], state[7]), state[2], state[3], torque, params)
    k1 = state[2], state[3], change_1, change_2
    k2 = _slope_ahead(state, k1, dt / 2, torque, params)
    k3 = _slope_ahead(state, k2, dt / 2, torque, params)
    k4 = _slope_ahead(state, k3, dt, torque, params)
    for i in range(4):
        state[i] += dt / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i])
    sin_1, cos_1, sin_2, cos_2 = state[4], state[5], state[6], state[7] = _sines(state[0], state[1])
    state[0], state[1] = _wrap(state[0]), _wrap(state[1])
    state[2], state[3] = _clip(state[2], -TOP_SPIN_1, TOP_SPIN_1), _clip(state[3], -TOP_SPIN_2, TOP_SPIN_2)
    raised = -cos_1 - (cos_1 * cos_2 - sin_1 * sin_2) > 1
    return raised - 1.0, raised


def _observe_acrobot(state: Vector, params: Any, out: Vector) -> None:
    out[0], out[1], out[2], out[3], out[4], out[5] = state[5], state[4], state[7], state[6], state[2], state[3]
