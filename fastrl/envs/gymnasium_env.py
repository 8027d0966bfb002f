"""An MDP or a simulator as a `gymnasium.Env`."""

import copy
from typing import Any

import gymnasium
import numpy as np

from .._core.reading import Reader
from .._jit import call, compiled
from .._jit.user_code import unchecked_entry
from .faults import read_action, read_control
from .registry import resolve
from .sights import Sights, put
from .stepping import Stepper, advance, check_forbidden, permitted


def to_gymnasium(env: Any, *, forbidden: str = "replace") -> gymnasium.Env:
    """A Gymnasium environment that runs `env` compiled. One that is Gymnasium's already is returned as it is.

    Allowed actions are in `info["action_mask"]`. Tools such as `check_env` ignore that, so by default a forbidden
    action is replaced by the first allowed one, with a warning. With `forbidden="raise"` it is an error.
    """
    check_forbidden(forbidden)
    model = resolve(env)
    return model if isinstance(model, gymnasium.Env) else CompiledEnv(model, forbidden)


class Single(Stepper):
    sights: Sights


class CompiledEnv(gymnasium.Env):
    def __init__(self, model: Any, forbidden: str) -> None:
        self.model, self.metadata = model, {"render_modes": []}
        # A space has a generator for `sample`, which must not be shared.
        self.observation_space, self.action_space = copy.deepcopy((model.observation_space, model.action_space))
        self._single = single = Single(model, forbidden)
        single.sights = Sights(single.env, 1, single.env.masked)
        self._continuous, self._masked = len(single.env.control) > 0, single.env.masked
        self._actions = range(single.first_action, single.first_action + single.env.n_actions)
        self._control_reader = Reader(self.action_space.shape)
        self._can_step = False
        self._bind()

    def _bind(self) -> None:
        sights = self._single.sights
        self._observation, self._mask = sights.copier(0), sights.flags.view(np.int8).copy
        self._step = unchecked_entry(_step)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_observation", "_mask", "_step")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options:
            raise ValueError(f"this environment's reset takes no options, but was given {options!r}")
        super().reset(seed=seed)
        self._single.draw_from(self.np_random)
        self._can_step = False
        _reset(self._single)
        self._can_step = True
        return self._observation(), {"action_mask": self._mask()} if self._masked else {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._can_step:
            raise gymnasium.error.ResetNeeded("call reset before the first step, and after an episode has terminated")
        single = self._single
        if self._continuous:
            if not self._control_reader.read(action, single.env.control):
                single.env.control[:] = read_control(action, self.action_space)
            action = 0
        else:
            if type(action) is np.int64:
                action = int(action)
            if type(action) is not int or action not in self._actions:
                action = read_action(action, self.action_space)
        reward, terminated, truncated = self._step(single, action)
        self._can_step = not terminated
        if not self._masked:
            return self._observation(), reward, terminated, truncated, {}
        if single.replaced:
            single.warn_of_replacement()
        return self._observation(), reward, terminated, truncated, {"action_mask": self._mask()}


@compiled(nogil=False)
def _reset(single: Single) -> None:
    single.env.elapsed = 0
    call(single.env.start, single.env)
    put(single.sights, 0, single.env)


@compiled(nogil=False)
def _step(single: Single, action: int) -> tuple[float, bool, bool]:
    result = advance(single.env, permitted(single, single.env.allowed, 0, action - single.first_action))
    put(single.sights, 0, single.env)
    return result
