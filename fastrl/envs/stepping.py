"""Stepping a compiled environment on behalf of Python code, by Gymnasium's rules."""

import warnings
from typing import Any

import numpy as np

from .. import _checks
from .._jit import Struct, as_index, call, inlined
from ..spaces import first_action_of
from .interface import Env
from .registry import open_env
from .simulator import Simulator


class Stepper(Struct):
    env: Env
    first_action: int
    strict: bool
    replaced: bool  # whether a forbidden action has been replaced since the last warning

    def __init__(self, model: Any, forbidden: str) -> None:
        self.model = model
        self._rng: np.random.Generator | None = None  # the one that the environment is drawing from
        super().__init__(
            env=open_env(model, 0),
            first_action=first_action_of(model.action_space),
            strict=check_forbidden(forbidden) == "raise",
        )

    def draw_from(self, rng: np.random.Generator) -> None:
        """A simulator gets the generator itself, so that a twin starts where Gymnasium's own version does."""
        if rng is self._rng:
            return
        self._rng = rng
        if isinstance(self.model, Simulator):
            self.env.rebind(rng=rng)
        else:
            self.env = open_env(self.model, int(rng.integers(2**63)))

    def warn_of_replacement(self) -> None:
        self.replaced = False
        message = 'an action that info["action_mask"] forbids was replaced by the first allowed one'
        warnings.warn(f'{message}; forbidden="raise" makes that an error', stacklevel=3)


def check_forbidden(forbidden: str) -> str:
    return _checks.choice("forbidden", forbidden, ("replace", "raise"))


@inlined
def permitted(stepper: Stepper, allowed: Any, start: int, action: int) -> int:
    """The action to take, given the mask at `allowed[start:]`. Gymnasium's tools expect every action to work."""
    if allowed[as_index(start + action)]:
        return action
    if stepper.strict:
        raise ValueError('the action is not allowed in this state: see info["action_mask"]')
    stepper.replaced, action = True, 0
    while not allowed[as_index(start + action)]:
        action += 1
    return action


@inlined
def advance(env: Env, action: int) -> tuple[float, bool, bool]:
    """As under Gymnasium's `TimeLimit`, a step that ends the episode just at the limit has both flags."""
    reward, terminated, truncated = call(env.move, env, action)
    env.elapsed += 1
    return reward, terminated, truncated | (env.elapsed >= env.max_steps)
