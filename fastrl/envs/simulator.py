"""An environment that is written as a few Python functions and runs compiled."""

import copy
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium import spaces

from .. import _checks
from .._jit.cache import is_cacheable
from .._jit.params import Params
from .._jit.user_code import freeze, plain_function, refuse_global_generators, refuse_rebinding
from ..spaces import MOST_COMPONENTS, Encoding, action_sizes, first_action_of
from .recipes import Recipe, with_changed_params
from .simulated import Form, InterpretedEnv, Program, SimulatedEnv

ARGUMENTS = {
    "reset": ("state", "params", "rng"),
    "step": ("state", "action", "params", "rng"),
    "observe": ("state", "params", "out"),
    "allowed": ("state", "params", "out"),
}


class Simulator:
    """An environment made of functions that Numba compiles. It is immutable, so any number of runs can share it.

    Args:
        reset: `reset(state, params, rng)` writes the start of an episode into `state`, `state_size` float64 zeros.
        step: `step(state, action, params, rng)` changes `state`, and returns `reward, terminated[, truncated]`.
        action_space: `Discrete`, whose action is an int, or a `Box`, whose action is an array clipped to its bounds.
        observation_space: by default an unbounded float64 `Box` of the state's size.
        observe: `observe(state, params, out)` writes the observation into zeros. By default it is the state.
        allowed: `allowed(state, params, out)` sets to False the actions that are forbidden; all start as True.
        params: numbers and arrays by name, which the functions read as `params.name`.
        max_steps: the time limit, at which an episode is truncated.
        compiled: False runs the functions as plain Python, with the same random draws, for a debugger.
        check_bounds: False drops the checks of array indices. A wrong index can then crash the interpreter.
    """

    recipe: Recipe | None = None  # how to make one of fastrl's own simulators again

    def __init__(
        self,
        reset: Callable[..., Any],
        step: Callable[..., Any],
        *,
        state_size: int,
        action_space: Any,
        observation_space: Any = None,
        observe: Callable[..., Any] | None = None,
        allowed: Callable[..., Any] | None = None,
        params: Mapping[str, Any] | None = None,
        max_steps: int | None = None,
        compiled: bool = True,
        check_bounds: bool = True,
    ) -> None:
        state_size = _checks.count("state_size", state_size, 1, MOST_COMPONENTS)
        self._max_steps = None if max_steps is None else _checks.count("max_steps", max_steps)
        self._compiled = _checks.flag("compiled", compiled)
        if params is not None and not isinstance(params, Mapping):
            raise TypeError(f"params must be a dict of numbers and arrays by name, not {params!r}")
        self._params = Params(params or {})
        if observation_space is None:
            observation_space = spaces.Box(-np.inf, np.inf, (state_size,), np.float64)
        self._encoding, self._action_space = Encoding(observation_space), action_space
        form = _form_of(state_size, self._encoding, action_space, _checks.flag("check_bounds", check_bounds))
        if observe is None and form.obs_size != state_size:
            raise ValueError(
                f"{observation_space} has {form.obs_size} components but the state has {state_size}: "
                "give observe(state, params, out) to say what is seen"
            )
        if allowed is not None and form.n_controls:
            raise ValueError(f"allowed needs a Discrete action space, not {action_space}")

        given = {"reset": reset, "step": step, "observe": observe, "allowed": allowed}
        given = {
            name: function for name, function in given.items() if function is not None or name in ("reset", "step")
        }
        functions = {name: plain_function(name, function, ARGUMENTS[name]) for name, function in given.items()}
        # Reading their code would be most of the cost of making one of fastrl's own simulators.
        users = {name: function for name, function in functions.items() if not is_cacheable(function)}
        for name, function in users.items():
            refuse_rebinding(function, 2 if "out" in ARGUMENTS[name] else 0)
        if self._compiled:
            originals: dict[Any, Any] = {}
            functions = {name: freeze(function, originals) for name, function in functions.items()}
            for function in originals:
                refuse_global_generators(getattr(function, "py_func", function))
        self._program = Program(form, functions)
        self._compile()

    def _compile(self) -> None:
        """Now, so that a mistake is reported where the simulator is made."""
        if self._compiled:
            self._program.entry_points(self._params.kind)

    @property
    def state_size(self) -> int:
        return self._program.form.state_size

    @property
    def observation_space(self) -> Any:
        return self._encoding.space

    @property
    def action_space(self) -> Any:
        return self._action_space

    @property
    def max_steps(self) -> int | None:
        return self._max_steps

    @property
    def params(self) -> Mapping[str, Any]:
        return MappingProxyType(self._params.values)

    def with_params(self, /, **changes: Any) -> Simulator:
        """A simulator with other values of some parameters, which shares this one's machine code.

        An array may change its length. Only a value that its type cannot hold, such as 0.5 for an int, compiles again.
        """
        other = copy.copy(self)
        other._params = self._params.updated(changes)
        other.recipe = with_changed_params(self.recipe, {name: other.params[name] for name in changes})
        other._compile()
        return other

    def open(self, seed: Any) -> SimulatedEnv:
        """A run of this simulator, for a loop."""
        return (SimulatedEnv if self._compiled else InterpretedEnv)(self, seed)

    def __deepcopy__(self, memo: Any) -> Simulator:
        return self

    def __repr__(self) -> str:
        name = f" {self.recipe['name']}" if self.recipe else ""
        return f"<Simulator{name} with observations {self.observation_space} and actions {self.action_space}>"


def _form_of(state_size: int, encoding: Encoding, action_space: Any, check_bounds: bool) -> Form:
    n_actions, n_controls = action_sizes(action_space)
    obs_size = len(encoding.counts)
    return Form(
        state_size=state_size,
        obs_size=obs_size,
        obs_shape=encoding.space.shape or (obs_size,),
        real_obs=encoding.all_real,
        single_obs=encoding.dtypes == {np.dtype(np.float32)},
        n_actions=n_actions,
        first_action=first_action_of(action_space),
        n_controls=n_controls,
        control_shape=action_space.shape or (1,),
        check_bounds=check_bounds,
    )
