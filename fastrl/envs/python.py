"""A Gymnasium environment as a running environment: the compiled loop calls back into Python for each step."""

import weakref
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from .._core.reading import Reader
from .._jit import PythonCall, Vector, call_python, compiled, inlined
from ..spaces import Encoding
from .controls import Bounds, clip
from .faults import check_finite, check_reward
from .interface import NO_LIMIT, Env, accept_observation

# The run that last used each Gymnasium instance, by the instance's id. The run keeps its instance alive.
_USERS: weakref.WeakValueDictionary[int, "PythonEnv"] = weakref.WeakValueDictionary()


class PythonEnv(Env):
    python_reset: PythonCall
    python_step: PythonCall
    bounds: Bounds
    first_action: int

    # What passes between the loop and Python.
    action: int
    reward: float
    terminated: bool
    truncated: bool
    has_mask: bool
    mask: Vector

    runs_python = True
    unsaved = ("bounds", "reward", "mask")

    def __init__(self, instance: gymnasium.Env, seed: int) -> None:
        super().__init__(
            Encoding(instance.observation_space),
            instance.action_space,
            start=_start,
            move=_move,
            max_steps=NO_LIMIT,  # a time limit is one of the instance's wrappers
            python_reset=self._reset,
            python_step=self._step,
            bounds=Bounds(instance.action_space),
            first_action=getattr(instance.action_space, "start", 0),
        )
        self.rebind(mask=np.zeros(self.n_actions))
        self._mask_reader = Reader((self.n_actions,))
        self._controls = self.action_space.shape if len(self.control) else None
        self._flat, self._dtype = len(self.action_space.shape) == 1, self.action_space.dtype
        self.instance = instance
        self._seeds = np.random.default_rng(seed)
        self._needs_seed = True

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
        result = self.instance.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise TypeError(f"the environment's reset must return (obs, info), not {result!r}")
        self._needs_seed = False
        self._observe(*result)

    def _step(self) -> None:
        result: Any
        if self._controls is None:
            result = self.instance.step(self.action)
        else:
            control = self.bounds.clipped.astype(self._dtype)
            result = self.instance.step(control if self._flat else control.reshape(self._controls))
        try:
            obs, reward, self.terminated, self.truncated, info = result
        except (TypeError, ValueError):
            raise TypeError(
                f"the environment's step must return (obs, reward, terminated, truncated, info), not {result!r}"
            ) from None
        try:
            self.reward = reward
        except TypeError:
            if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "biuf":
                raise TypeError(f"the environment's reward must be one number, not {reward!r}") from None
            self.reward = np.asarray(reward).item()
        self._observe(obs, info)

    def _observe(self, obs: Any, info: Mapping[str, Any]) -> None:
        if not self.encoding.reader.read(obs, self.obs):
            rows, batched = self.encoding.rows(obs)
            if batched:
                raise ValueError(f"the environment gave {obs!r}, which is not one observation of {self.encoding.space}")
            self.obs = rows[0]
        if info and (mask := info.get("action_mask")) is not None and self._controls is None:
            if not (self._mask_reader.read(mask, self.mask) or self._mask_reader.read(np.asarray(mask), self.mask)):
                raise ValueError(f'info["action_mask"] must hold a flag for each of {self.n_actions} actions: {mask!r}')
            self.has_mask = True


@inlined
def _accept(env: PythonEnv, step: int, ended: bool) -> None:
    check_finite(env.obs, step)
    env.masked |= env.has_mask
    if env.masked:
        for action in range(env.n_actions):
            if env.has_mask and env.mask[action] != 0 and env.mask[action] != 1:
                raise ValueError('info["action_mask"] must hold 1 for an allowed action and 0 for a forbidden one')
            env.allowed[action] = not env.has_mask or env.mask[action] == 1
    env.has_mask = False
    if env.masked or not env.encoding.all_real:
        accept_observation(env, ended)


@compiled
def _start(env: PythonEnv) -> None:
    call_python(env.python_reset)
    _accept(env, 0, False)


@compiled
def _move(env: PythonEnv, action: int) -> tuple[float, bool, bool]:
    env.action = action + env.first_action
    clip(env.bounds, env.control)
    call_python(env.python_step)
    check_reward(env, env.reward)
    _accept(env, env.elapsed + 1, env.terminated or env.truncated)
    return env.reward, env.terminated, env.truncated
