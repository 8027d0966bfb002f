"""A simulator as a running environment: the user's functions are compiled into its `start` and `move`."""

import functools
import hashlib
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import cloudpickle
import numpy as np
from numba import types

from .._jit import Handle, Index, Matrix, PythonCall, Vector, call_python, compiled, inlined
from .._jit.cache import is_cacheable
from .._jit.generators import GENERATOR, checked
from .._jit.params import params_at
from .._jit.user_code import EntryPoint, jit, result_type, shaped
from ..spaces import LARGEST_FLOAT32
from .controls import Bounds, clip
from .faults import check_reward, refuse_observation
from .interface import NO_LIMIT, Env, accept_observation

if TYPE_CHECKING:
    from .simulator import Simulator

STEP_RESULT = "step must return (reward, terminated) or (reward, terminated, truncated): a number, then True or False"
# The fields to take as constants, to specialise a loop over a struct whose `env` is a compiled simulator.
INLINED = ("env.start", "env.move", "env.masked", "env.n_actions", "env.control")
ADVICE = "\nSimulator(..., compiled=False) runs the functions as plain Python."


class Form(NamedTuple):
    """The constants that are compiled in beside a simulator's functions."""

    state_size: int
    obs_size: int
    obs_shape: tuple[int, ...]
    real_obs: bool  # no component is a category
    single_obs: bool  # every component is a float32
    n_actions: int
    first_action: int
    n_controls: int
    control_shape: tuple[int, ...]
    check_bounds: bool


class SimulatedEnv(Env):
    states: Matrix  # one row, except in a vector environment
    row: Index  # the one that `start` and `move` work on
    rng: np.random.Generator
    params: Handle
    bounds: Bounds

    unsaved: ClassVar[tuple[str, ...]] = ("params", "bounds")

    def __init__(self, simulator: Simulator, seed: Any) -> None:
        super().__init__(
            simulator._encoding,
            simulator.action_space,
            max_steps=simulator.max_steps or NO_LIMIT,
            masked="allowed" in simulator._program.functions,
            states=np.zeros((1, simulator.state_size)),
            rng=np.random.default_rng(seed),
            bounds=Bounds(simulator.action_space),
        )
        self.simulator = simulator
        self._attach()

    def _attach(self) -> None:
        """Set the fields that belong to the simulator and not to this run of it."""
        params = self.simulator._params
        start, move = self.simulator._program.entry_points(params.kind)
        self.rebind(start=start, move=move, params=params)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in _ATTACHED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._attach()


_ATTACHED = {"start", "move", "params", "python_start", "python_move"}


def _join(form: Form, functions: dict[str, Any], params_of: Any) -> tuple[Any, Any]:
    """`start` and `move` around a simulator's functions. They can be compiled, or run as they are."""
    reset, step = functions["reset"], functions["step"]
    observe, allowed = functions.get("observe", _nothing), functions.get("allowed", _nothing)
    observes, masked = "observe" in functions, "allowed" in functions
    state_size, obs_size, obs_shape, real_obs, single_obs, n_actions, first_action = form[:7]
    n_controls, control_shape = form[7:9]
    continuous, plain = n_controls > 0, real_obs and not masked

    @inlined
    def sense(env: SimulatedEnv, state: Vector, elapsed: int, ended: bool) -> None:
        obs = shaped(env.obs, 0, (obs_size,))
        if observes:
            for i in range(obs_size):
                obs[i] = 0.0
            observe(state, params_of(env), shaped(obs, 0, obs_shape))
        # One pass: a second would read the numbers back as a vector, which has to wait for each one's store.
        fine = True
        for i in range(obs_size):
            value = obs[i] if observes else state[i]
            obs[i] = np.float32(value) if single_obs else value
            fine &= abs(obs[i]) <= LARGEST_FLOAT32
        if not fine:
            refuse_observation(obs, elapsed)
        if masked:
            mask = shaped(env.allowed, 0, (n_actions,))
            for i in range(n_actions):
                mask[i] = True
            allowed(state, params_of(env), mask)
        if not plain:
            accept_observation(env, ended)

    def start(env: SimulatedEnv) -> None:
        state = shaped(env.states, env.row * state_size, (state_size,))
        for i in range(state_size):
            state[i] = 0.0
        reset(state, params_of(env), checked(env.rng))
        sense(env, state, 0, False)

    def move(env: SimulatedEnv, action: int) -> tuple[float, bool, bool]:
        state = shaped(env.states, env.row * state_size, (state_size,))
        if continuous:
            clipped = clip(env.bounds, shaped(env.control, 0, (n_controls,)))
            result = step(state, shaped(clipped, 0, control_shape), params_of(env), checked(env.rng))
        else:
            result = step(state, action + first_action, params_of(env), checked(env.rng))
        reward, terminated, truncated = np.float64(result[0]), result[1] != 0, len(result) == 3 and result[-1] != 0
        check_reward(env, reward)
        sense(env, state, env.elapsed + 1, terminated | truncated | (env.elapsed + 1 >= env.max_steps))
        return reward, terminated, truncated

    return start, move


@inlined
def _nothing(state: Vector, params: Any, out: Any) -> None:
    pass


class Program:
    """A simulator's functions, and their machine code for each set of parameter types. `with_params` shares it."""

    def __init__(self, form: Form, functions: dict[str, Any], token: str | None = None) -> None:
        self.form, self.functions, self._token = form, functions, token or uuid.uuid4().hex
        self._entry_points: dict[Any, tuple[EntryPoint, EntryPoint]] = {}

    def entry_points(self, params_type: Any) -> tuple[EntryPoint, EntryPoint]:
        known = self._entry_points
        return known.get(params_type) or known.setdefault(params_type, self._compile(params_type))

    def _compile(self, params_type: Any) -> tuple[EntryPoint, EntryPoint]:
        if all(map(is_cacheable, self.functions.values())):
            return _compile_ours(self.form, tuple(self.functions.items()), params_type)
        functions = {name: jit(function, self.form.check_bounds) for name, function in self.functions.items()}
        _check_types(self.form, functions, params_type)
        return _link(self.form, functions, params_type)

    def __reduce__(self) -> Any:
        # Functions from a notebook or a closure cannot be found by name in another process, so they go by value.
        return _unpickle_program, (self._token, cloudpickle.dumps((self.form, self.functions)))


@functools.lru_cache(maxsize=64)  # a worker that is sent one simulator for many tasks compiles it once
def _unpickle_program(token: str, contents: bytes) -> Program:
    form, functions = cloudpickle.loads(contents)
    return Program(form, functions, token)


@functools.cache
def _compile_ours(form: Form, named: tuple[tuple[str, Any], ...], params_type: Any) -> tuple[EntryPoint, EntryPoint]:
    """The package's own simulators are cached on disk, since the key of the cache covers their sources."""
    identity = repr((form, [(role, f.__module__, f.__name__) for role, f in named], params_type.name))
    functions = {role: jit(function, form.check_bounds) for role, function in named}
    return _link(form, functions, params_type, hashlib.sha256(identity.encode()).hexdigest()[:16])


def _link(form: Form, functions: dict[str, Any], params_type: Any, name: str | None = None) -> Any:
    params_of = inlined(lambda env: params_at(env.params, params_type))
    return tuple(EntryPoint(function, name) for function in _join(form, functions, params_of))


def _check_types(form: Form, functions: dict[str, Any], params: Any) -> None:
    """Compile each function alone, so that an error is about the user's code and nothing else."""
    state, rng = types.float64[::1], GENERATOR
    action = types.Array(types.float64, len(form.control_shape), "C") if form.n_controls else types.int64
    arguments = {
        "reset": (state, params, rng),
        "step": (state, action, params, rng),
        "observe": (state, params, types.Array(types.float64, len(form.obs_shape), "C")),
        "allowed": (state, params, types.boolean[::1]),
    }
    for name, function in functions.items():
        result = result_type(function, arguments[name], ADVICE)
        if name == "step":
            parts = list(result) if isinstance(result, types.BaseTuple) else []
            flags_fit = all(isinstance(part, types.Boolean | types.Integer) for part in parts[1:])
            if not (2 <= len(parts) <= 3 and flags_fit and isinstance(parts[0], _REAL)):
                raise TypeError(f"{STEP_RESULT}, but it returns {result}")
        elif result is not types.none:
            raise TypeError(_returns_nothing(name))


_REAL = types.Float | types.Integer | types.Boolean


def _returns_nothing(name: str) -> str:
    return f"{name} must write into {'state' if name == 'reset' else 'out'} and return nothing"


class InterpretedEnv(SimulatedEnv):
    """The same steps with the functions left as Python, where a debugger can follow them."""

    python_start: PythonCall
    python_move: PythonCall
    action: int
    reward: float
    terminated: bool
    truncated: bool

    runs_python = True
    unsaved = ("reward",)

    def _attach(self) -> None:
        program = self.simulator._program
        functions = {name: functools.partial(_checked_call, name, f) for name, f in program.functions.items()}
        start, move = _join(program.form, functions, lambda env: env.params.named)

        def python_move() -> None:
            self.reward, self.terminated, self.truncated = move(self, self.action)

        self.rebind(start=_start_in_python, move=_move_in_python, params=self.simulator._params)
        self.rebind(python_start=lambda: start(self), python_move=python_move)


def _checked_call(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    result = function(*arguments)
    if name == "step":
        parts = result if isinstance(result, tuple) and 2 <= len(result) <= 3 else (None, None)
        flags_fit = all(isinstance(part, int | np.integer | np.bool_) for part in parts[1:])
        if not flags_fit or not isinstance(parts[0], int | float | np.number | np.bool_):
            raise TypeError(f"{STEP_RESULT}, but it returned {result!r}")
    elif result is not None:
        raise TypeError(_returns_nothing(name))
    return result


@compiled
def _start_in_python(env: InterpretedEnv) -> None:
    call_python(env.python_start)


@compiled
def _move_in_python(env: InterpretedEnv, action: int) -> tuple[float, bool, bool]:
    env.action = action
    call_python(env.python_move)
    return env.reward, env.terminated, env.truncated
