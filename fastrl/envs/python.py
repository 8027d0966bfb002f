"""A Gymnasium environment as a running environment: the compiled loop calls back into Python for each step."""

import weakref
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from .._core.reading import Reader, StepReader
from .._jit import PythonCall, Vector, call_python, compiled, inlined
from ..spaces import Encoding, first_action_of
from .controls import Bounds, clip
from .faults import check_finite, check_reward
from .interface import NO_LIMIT, Env, accept_observation

# The run that last used each Gymnasium instance, by the instance's id. The run keeps its instance alive.
_USERS: weakref.WeakValueDictionary[int, "PythonEnv"] = weakref.WeakValueDictionary()

# The places in `outcome`, as `StepReader` fills it.
REWARD, TERMINATED, TRUNCATED, HAS_MASK, MASK = range(5)


class PythonEnv(Env):
    python_reset: PythonCall
    python_step: PythonCall
    bounds: Bounds
    first_action: int

    # What passes between the loop and Python.
    action: int
    outcome: Vector

    runs_python = True
    unsaved = ("bounds", "outcome")

    def __init__(self, instance: gymnasium.Env, seed: int) -> None:
        super().__init__(
            Encoding(instance.observation_space),
            instance.action_space,
            start=_start,
            move=_move,
            max_steps=NO_LIMIT,  # a time limit is one of the instance's wrappers
            python_reset=self._reset,
            python_step=self._step_continuous if isinstance(instance.action_space, Box) else self._step,
            bounds=Bounds(instance.action_space),
            first_action=first_action_of(instance.action_space),
        )
        self.rebind(outcome=np.zeros(MASK + self.n_actions))
        self._mask_reader = Reader((self.n_actions,))
        self._reader = StepReader(self.encoding.reader, self._mask_reader)
        self._dtype, shape = self.action_space.dtype, self.action_space.shape
        self._shape = None if len(shape) == 1 else shape  # a flat action needs no reshaping
        self.instance = instance
        self._seeds = np.random.default_rng(seed)
        self._needs_seed = True
        self._time_limit = _time_limit_of(instance)
        self._signs_at_release: Any = None

    @property
    def has_time_limit(self) -> bool:
        return self._time_limit is not None

    def claim(self) -> bool:
        key = id(self.instance.unwrapped)
        if _USERS.get(key) is self and self._signs_of_use() == self._signs_at_release:
            return True
        # Whoever else has stepped the instance may have seeded it: carrying on would repeat their random numbers.
        _USERS[key], self._needs_seed = self, True
        self._signs_at_release = self._signs_of_use()
        return False

    def release(self) -> None:
        self._signs_at_release = self._signs_of_use()

    def _signs_of_use(self) -> tuple[int | None, str]:
        """Gymnasium counts no calls, but a reset or a step shows in the time limit's count or in the generator."""
        bits = getattr(self.instance.unwrapped.np_random, "bit_generator", None)
        return getattr(self._time_limit, "_elapsed_steps", None), str(bits and bits.state["state"])

    def _reset(self) -> None:
        seed = int(self._seeds.integers(2**32)) if self._needs_seed else None
        result = self.instance.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise TypeError(f"the environment's reset must return (obs, info), not {result!r}")
        self._needs_seed = False
        as_step = result[0], 0.0, False, False, result[1]
        if not self._reader.read(as_step, self.obs, self.outcome):
            self._read_unusual(as_step)

    def _step(self) -> None:
        result = self.instance.step(self.action)
        if not self._reader.read(result, self.obs, self.outcome):
            self._read_unusual(result)

    def _step_continuous(self) -> None:
        control = self.bounds.clipped.astype(self._dtype)
        result = self.instance.step(control if self._shape is None else control.reshape(self._shape))
        if not self._reader.read(result, self.obs, self.outcome):
            self._read_unusual(result)

    def _read_unusual(self, result: Any) -> None:
        """Convert what the quick reader would not take, or say what is wrong with it."""
        try:
            obs, reward, terminated, truncated, info = result
        except (TypeError, ValueError):
            raise TypeError(
                f"the environment's step must return (obs, reward, terminated, truncated, info), not {result!r}"
            ) from None
        if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "biuf":
            raise TypeError(f"the environment's reward must be one number, not {reward!r}")
        if info is not None and not isinstance(info, Mapping):
            raise TypeError(f"the environment's info must be a dict, not {info!r}")
        mask = info.get("action_mask") if info and not len(self.control) else None
        self.outcome[:MASK] = np.asarray(reward).item(), bool(terminated), bool(truncated), mask is not None
        rows, batched = self.encoding.rows(obs)
        if batched:
            raise ValueError(f"the environment gave {obs!r}, which is not one observation of {self.encoding.space}")
        self.obs = rows[0]
        if mask is not None and not self._mask_reader.read(np.asarray(mask), self.outcome[MASK:]):
            raise ValueError(f'info["action_mask"] must hold a flag for each of {self.n_actions} actions: {mask!r}')


def _time_limit_of(layer: Any) -> Any:
    while isinstance(layer, gymnasium.Wrapper) and not isinstance(layer, gymnasium.wrappers.TimeLimit):
        layer = layer.env
    return layer if isinstance(layer, gymnasium.wrappers.TimeLimit) else None


@inlined
def _accept(env: PythonEnv, step: int, ended: bool) -> None:
    check_finite(env.obs, step)
    has_mask = env.outcome[HAS_MASK] != 0 and not len(env.control)
    env.masked |= has_mask
    if env.masked:
        for action in range(env.n_actions):
            flag = env.outcome[MASK + action] if has_mask else 1.0
            if flag != 0 and flag != 1:
                raise ValueError('info["action_mask"] must hold 1 for an allowed action and 0 for a forbidden one')
            env.allowed[action] = flag == 1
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
    reward, terminated, truncated = env.outcome[REWARD], env.outcome[TERMINATED] != 0, env.outcome[TRUNCATED] != 0
    check_reward(env, reward)
    _accept(env, env.elapsed + 1, terminated or truncated)
    return reward, terminated, truncated
