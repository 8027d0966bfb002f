"""A Gymnasium environment as a running environment: the compiled loop calls back into Python for each step."""

import math
import weakref
from typing import Any

import gymnasium
import numpy as np

from .._jit import PythonCall, call_python, compiled
from ..spaces import Encoding
from .interface import NO_LIMIT, Env, accept_observation

# The run that last used each Gymnasium instance, by the instance's id. The run keeps its instance alive.
_USERS: weakref.WeakValueDictionary[int, "PythonEnv"] = weakref.WeakValueDictionary()


class PythonEnv(Env):
    python_reset: PythonCall
    python_step: PythonCall
    action: int
    reward: float
    terminated: bool
    truncated: bool

    runs_python = True

    def __init__(self, instance: gymnasium.Env, seed: int) -> None:
        super().__init__(
            Encoding(instance.observation_space),
            instance.action_space,
            start=_start,
            move=_move,
            max_steps=NO_LIMIT,  # a time limit is one of the instance's wrappers
            python_reset=self._reset,
            python_step=self._step,
        )
        self.instance = instance
        self._seeds = np.random.default_rng(seed)
        self._needs_seed = True
        self._first_action = int(getattr(instance.action_space, "start", 0))

    @property
    def has_time_limit(self) -> bool:
        layer = self.instance
        while isinstance(layer, gymnasium.Wrapper) and not isinstance(layer, gymnasium.wrappers.TimeLimit):
            layer = layer.env
        return isinstance(layer, gymnasium.wrappers.TimeLimit)

    def claim(self) -> bool:
        key = id(self.instance.unwrapped)
        if _USERS.get(key) is self:
            return True
        # Another run has stepped the instance, and seeded it: carrying on would repeat that run's random numbers.
        _USERS[key], self._needs_seed = self, True
        return False

    def _reset(self) -> None:
        seed = int(self._seeds.integers(2**32)) if self._needs_seed else None
        obs, info = self.instance.reset(seed=seed)
        self._needs_seed = False
        self._observe(obs, info)

    def _step(self) -> None:
        action: Any = self.action + self._first_action
        if len(self.control):
            space = self.action_space
            action = np.clip(self.control.reshape(space.shape), space.low, space.high).astype(space.dtype)
        obs, reward, self.terminated, self.truncated, info = self.instance.step(action)
        self.reward = reward if isinstance(reward, float | int) else np.asarray(reward).item()
        self._observe(obs, info)

    def _observe(self, obs: Any, info: dict[str, Any]) -> None:
        rows, batched = self.encoding.rows(obs)
        if batched:
            raise ValueError(f"the environment gave {obs!r}, which is not one observation of {self.encoding.space}")
        self.obs = rows[0]
        if "action_mask" in info:
            self.allowed, self.masked = info["action_mask"], True
        elif self.masked:
            self.allowed[:] = True


@compiled
def _start(env: PythonEnv) -> None:
    call_python(env.python_reset)
    accept_observation(env, False)


@compiled
def _move(env: PythonEnv, action: int) -> tuple[float, bool, bool]:
    env.action = action
    call_python(env.python_step)
    if not math.isfinite(env.reward):
        raise ValueError("the environment gave a reward that is NaN or infinite")
    accept_observation(env, env.terminated or env.truncated)
    return env.reward, env.terminated, env.truncated
