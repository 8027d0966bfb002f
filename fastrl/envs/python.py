"""A Gymnasium environment as a running environment: the compiled loop calls back into Python for each step."""

import weakref
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from .._core.reading import Reader, StepReader
from .._jit import PythonCall, Vector, Vector32, call_python, compiled, inlined
from ..spaces import Encoding, first_action_of
from .controls import Bounds, clip
from .faults import check_finite, check_reward
from .interface import NO_LIMIT, Env, accept_observation

# The run that last used each Gymnasium instance, by the instance's id. The run keeps its instance alive.
_USERS: weakref.WeakValueDictionary[int, PythonEnv] = weakref.WeakValueDictionary()

COUNTERS = "the time limit and the generator"  # no attribute has this name
LARGEST_SIGN = 1024
_PLAIN, _NUMPY, _SEQUENCE = int | float | str, np.ndarray | np.generic, tuple | list

# The places in `outcome`, as `StepReader` fills it.
REWARD, TERMINATED, TRUNCATED, HAS_MASK, MASK = range(5)


class PythonEnv(Env):
    python_reset: PythonCall
    python_step: PythonCall
    bounds: Bounds
    first_action: int

    # What passes between the loop and Python.
    action: int
    singles: Vector32  # a continuous action, rounded
    outcome: Vector

    runs_python = True
    owns_instance = False
    unsaved = ("bounds", "singles", "outcome")

    def __init__(self, instance: gymnasium.Env, seed: int) -> None:
        super().__init__(
            Encoding(instance.observation_space),
            instance.action_space,
            start=_start,
            move=_move,
            max_steps=NO_LIMIT,  # a time limit is one of the instance's wrappers
            python_reset=self._reset,
            bounds=Bounds(instance.action_space),
            first_action=first_action_of(instance.action_space),
        )
        self.rebind(singles=np.zeros(len(self.control), np.float32), outcome=np.zeros(MASK + self.n_actions))
        self._mask_reader = Reader((self.n_actions,))
        self._reader = StepReader(self.encoding.reader, self._mask_reader)
        self.instance = instance
        self._seeds = np.random.default_rng(seed)
        self._needs_seed = True
        self._time_limit = _time_limit_of(instance)
        self._signs: dict[str, Any] = {}  # at the last claim
        self._signs_at_release: dict[str, Any] = {COUNTERS: None}
        self._attach()

    def _attach(self) -> None:
        """Make `python_step` a closure, since looking its parts up on a struct would take most of its time."""
        instance, read, obs, outcome = self.instance, self._reader.read, self.obs, self.outcome

        def step_discrete() -> None:
            if not read(result := instance.step(self.action), obs, outcome):
                self._read_unusual(result)

        def step_continuous() -> None:
            if not read(result := instance.step(new_control()), obs, outcome):
                self._read_unusual(result)

        if len(self.control):
            space = self.action_space
            control = (self.singles if self.bounds.single else self.bounds.clipped).reshape(space.shape)
            new_control = control.copy if control.dtype == space.dtype else lambda: control.astype(space.dtype)
        self.python_step = step_continuous if len(self.control) else step_discrete

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "python_step"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._attach()

    @property
    def has_time_limit(self) -> bool:
        return self._time_limit is not None

    def claim(self) -> bool:
        key, self._signs = id(self.instance.unwrapped), self._signs_of_use()
        untouched = all(self._signs.get(name) == sign for name, sign in self._signs_at_release.items())
        if _USERS.get(key) is self and untouched:
            return True
        # Whoever else has stepped the instance may have seeded it: carrying on would repeat their random numbers.
        _USERS[key], self._needs_seed = self, True
        self._signs_at_release = {name: self._signs.get(name) for name in self._signs_at_release}
        return False

    def release(self) -> None:
        # Only what stepping has been seen to change is watched. The rest are settings, which users may change freely.
        signs = self._signs_of_use()
        changed = [name for name, sign in signs.items() if sign != self._signs.get(name)]
        self._signs_at_release = {name: signs.get(name) for name in [*self._signs_at_release, *changed]}

    def close(self) -> None:
        if self.owns_instance:
            self.instance.close()

    def _signs_of_use(self) -> dict[str, Any]:
        """Gymnasium counts no calls, but they show in the time limit's count, the generator or an attribute."""
        inner = self.instance.unwrapped
        bits = getattr(inner.np_random, "bit_generator", None)
        signs = {name: _sign(value) for name, value in vars(inner).items()}
        signs[COUNTERS] = getattr(self._time_limit, "_elapsed_steps", None), str(bits and bits.state["state"])
        return signs

    def _reset(self) -> None:
        seed = int(self._seeds.integers(2**32)) if self._needs_seed else None
        result = self.instance.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise TypeError(f"the environment's reset must return (obs, info), not {result!r}")
        self._needs_seed = False
        as_step = result[0], 0.0, False, False, result[1]
        if not self._reader.read(as_step, self.obs, self.outcome):
            self._read_unusual(as_step)

    def _read_unusual(self, result: Any) -> None:
        """Convert what the quick reader would not take, or say what is wrong with it."""
        try:
            obs, reward, terminated, truncated, info = result
        except TypeError, ValueError:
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


def _sign(value: Any, depth: int = 2) -> Any:
    """A copy that `==` can compare, of a number or of a small array or sequence. Anything else gives None."""
    if isinstance(value, _PLAIN):
        return repr(value)  # under which NaN equals itself
    if isinstance(value, _NUMPY):
        return value.tobytes() if value.size <= LARGEST_SIGN else None
    if depth and isinstance(value, _SEQUENCE) and len(value) ** 2 <= LARGEST_SIGN:
        return [_sign(item, depth - 1) for item in value]
    return None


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
    clipped = clip(env.bounds, env.control)
    for i in range(len(env.singles)):
        env.singles[i] = clipped[i]
    call_python(env.python_step)
    reward, terminated, truncated = env.outcome[REWARD], env.outcome[TERMINATED] != 0, env.outcome[TRUNCATED] != 0
    check_reward(env, reward)
    _accept(env, env.elapsed + 1, terminated or truncated)
    return reward, terminated, truncated
