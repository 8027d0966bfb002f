"""Many copies of an environment as a `gymnasium.vector.VectorEnv`, stepped in one compiled call."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from .. import _checks
from .._jit import Flags, Index, Ints, Vector, as_index, call, compiled, inlined
from .._jit.specialise import specialised
from .._jit.user_code import unchecked_entry
from .faults import BadAction
from .registry import resolve
from .sights import Sights, put
from .simulated import INLINED, SimulatedEnv
from .stepping import Stepper, advance, check_forbidden, permitted

MOST_NUMBERS = 2**31
# With fewer copies a step is mostly Python's own work, and a loop compiled for the simulator would gain little.
MANY_COPIES = 32
CONSTANTS = (*INLINED, "simulated", "same_step", *(f"sights.{name}" for name in Sights.FORM))


def make_vec(
    env: Any, n_envs: int, *, autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP, forbidden: str = "replace"
) -> VectorEnv:
    """`n_envs` copies of an environment. Those of an MDP or a simulator step compiled, and share one random generator.

    Any other environment gives Gymnasium's `SyncVectorEnv`. `forbidden` is as in `to_gymnasium`.
    """
    n_envs = _checks.count("n_envs", n_envs, 1, MOST_NUMBERS)
    if not isinstance(autoreset_mode, AutoresetMode):
        autoreset_mode = AutoresetMode(
            _checks.choice("autoreset_mode", autoreset_mode, [m.value for m in AutoresetMode])
        )
    check_forbidden(forbidden)
    model = resolve(env)
    if not isinstance(model, gymnasium.Env):
        return CompiledVectorEnv(model, n_envs, autoreset_mode, forbidden)
    copies = [model, *(resolve(env) for _ in range(n_envs - 1))]
    if len({id(instance.unwrapped) for instance in copies}) < n_envs:
        raise ValueError("copies cannot share one Gymnasium instance: pass an id, or a function that makes a new one")
    return SyncVectorEnv([lambda made=made: made for made in copies], autoreset_mode=autoreset_mode)


class Copies(Stepper):
    """One running environment that takes on the state of each copy in turn."""

    n: Index
    simulated: bool
    simulation: SimulatedEnv  # `env` again, if it is simulated: it then has a row of state for each copy
    state: Ints  # otherwise a copy's whole state is its number
    elapsed: Ints
    ended: Flags
    same_step: bool

    action: Ints
    control: Vector
    sights: Sights
    final: Sights
    reward: Vector
    terminated: Flags
    truncated: Flags

    def __init__(self, model: Any, n: int, same_step: bool, forbidden: str) -> None:
        super().__init__(model, forbidden)
        env = self.env
        size = max(len(env.obs), len(env.control), env.n_actions * env.masked, getattr(model, "state_size", 1))
        if n * size > MOST_NUMBERS:
            raise ValueError(f"{n:,} copies of {size:,} numbers each are over the limit of {MOST_NUMBERS:,} numbers")
        if isinstance(env, SimulatedEnv):
            env.rebind(states=np.zeros((n, model.state_size)))
            self.rebind(simulated=True, simulation=env)
        self.rebind(n=n, same_step=same_step, control=np.zeros(n * len(env.control)), reward=np.zeros(n))
        self.rebind(sights=Sights(env, n, env.masked), final=Sights(env, n * same_step, env.masked))
        self.rebind(**{name: np.zeros(n, np.int64) for name in ("state", "elapsed", "action")})
        self.rebind(**{name: np.zeros(n, bool) for name in ("ended", "terminated", "truncated")})


class CompiledVectorEnv(VectorEnv):
    def __init__(self, model: Any, n_envs: int, autoreset_mode: AutoresetMode, forbidden: str) -> None:
        self._copies = copies = Copies(model, n_envs, autoreset_mode is AutoresetMode.SAME_STEP, forbidden)
        self.model, self.num_envs, self.autoreset_mode = model, n_envs, autoreset_mode
        self.metadata = {"render_modes": [], "autoreset_mode": autoreset_mode}
        self.single_observation_space = copy.deepcopy(model.observation_space)
        self.single_action_space = copy.deepcopy(model.action_space)
        self.observation_space = batch_space(self.single_observation_space, n_envs)
        self.action_space = batch_space(self.single_action_space, n_envs)
        self._continuous, self._masked = len(copies.env.control) > 0, copies.env.masked
        self._manual = autoreset_mode is AutoresetMode.DISABLED
        self._can_step = False
        self._bind()

    def _bind(self) -> None:
        copies = self._copies
        self._observations = copies.sights.copier(slice(None))
        self._actions = copies.control.reshape(self.action_space.shape) if self._continuous else copies.action
        many = type(copies.env) is SimulatedEnv and copies.n >= MANY_COPIES
        self._step = unchecked_entry(specialised(_step, copies, CONSTANTS) if many else _step)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_observations", "_actions", "_step")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`seed` is one number, or a list with one for each copy, which are mixed into one seed.

        The only option is `reset_mask`.
        """
        options = dict(options or {})
        chosen = np.array(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if options:
            raise ValueError(f"this environment's reset takes only the option reset_mask, but was given {options!r}")
        if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise ValueError(f"reset_mask must hold {self.num_envs} booleans, not {chosen!r}")
        if not self._can_step and not chosen.all():
            raise gymnasium.error.ResetNeeded("reset every copy before resetting only some")
        if isinstance(seed, list | tuple):
            if len(seed) != self.num_envs:
                raise ValueError(f"a list of seeds must have one for each of {self.num_envs} copies, not {len(seed)}")
            seed = [number for number in seed if number is not None] or None
        if isinstance(seed, np.integer):
            seed = int(seed)
        elif seed is not None and not isinstance(seed, int):
            seed = int(_checks.generator(seed).integers(2**63))
        super().reset(seed=seed)
        self._copies.draw_from(self.np_random)
        self._can_step = False
        _reset(self._copies, chosen)
        self._can_step = True
        return self._observations(), self._mask_info(self._copies.sights, chosen) if self._masked else {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        copies, buffer = self._copies, self._actions
        if not self._can_step or (self._manual and copies.ended.any()):
            raise gymnasium.error.ResetNeeded("call reset first, and with autoreset disabled also when an episode ends")
        if (
            type(actions) is not np.ndarray
            or actions.shape != buffer.shape
            or actions.dtype is not self.action_space.dtype
        ):
            actions = self._read(actions)
        buffer[...] = actions
        self._can_step = False  # an error in the environment would leave some copies stepped and others not
        refused = self._step(copies)
        self._can_step = True
        if refused >= 0:
            why = "not allowed in its state, or not " if self._masked else "not "
            raise BadAction(f"action {actions[refused]} of copy {refused} is {why}in {self.single_action_space}")
        info = self._info() if self._masked or copies.same_step else {}
        return self._observations(), copies.reward.copy(), copies.terminated.copy(), copies.truncated.copy(), info

    def _read(self, actions: Any) -> Any:
        array, shape = np.asarray(actions), self._actions.shape
        if array.dtype.kind not in "biuf":
            raise TypeError(f"actions must be numbers, not {actions!r}")
        if array.shape != shape and (array.size != self._actions.size or array.shape[:1] != shape[:1]):
            raise ValueError(f"actions must have shape {shape}, not {array.shape}")
        if (
            not self._continuous
            and array.dtype.kind == "f"
            and not ((array == array.round()) & (abs(array) < 2**62)).all()
        ):
            raise ValueError(f"actions of {self.single_action_space} must be whole numbers, not {actions!r}")
        return array.reshape(shape)

    def _mask_info(self, sights: Sights, present: Any) -> dict[str, Any]:
        return {"action_mask": (sights.masks & present[:, None]).view(np.int8), "_action_mask": present.copy()}

    def _info(self) -> dict[str, Any]:
        copies = self._copies
        if copies.replaced:
            copies.warn_of_replacement()
        info = self._mask_info(copies.sights, np.ones(self.num_envs, bool)) if self._masked else {}
        if copies.same_step and (ended := copies.terminated | copies.truncated).any():
            final_obs, which = np.full(self.num_envs, None), np.flatnonzero(ended)
            for i, obs in zip(which.tolist(), copies.final.encoding.each(copies.final.rows[which]), strict=True):
                final_obs[i] = obs
            final_info = self._mask_info(copies.final, ended) if self._masked else {}
            info |= {"final_obs": final_obs, "_final_obs": ended, "final_info": final_info, "_final_info": ended.copy()}
        return info


@inlined
def _enter(copies: Copies, i: int) -> None:
    copies.env.elapsed = copies.elapsed[i]
    if copies.simulated:
        copies.simulation.row = i
    else:
        copies.env.state = copies.state[i]


@inlined
def _leave(copies: Copies, i: int) -> None:
    copies.elapsed[i] = copies.env.elapsed
    if not copies.simulated:
        copies.state[i] = copies.env.state
    put(copies.sights, i, copies.env)


@inlined
def _restart(copies: Copies) -> None:
    copies.env.elapsed = 0
    call(copies.env.start, copies.env)


@compiled
def _reset(copies: Copies, chosen: Flags) -> None:
    for i in range(copies.n):
        if chosen[i]:
            _enter(copies, i)
            _restart(copies)
            copies.ended[i] = False
            _leave(copies, i)


@inlined
def _first_refused(copies: Copies) -> int:
    """The first copy whose action cannot be taken, or -1. The action of a copy that is about to be reset is ignored."""
    env, n_controls = copies.env, len(copies.env.control)
    fine = True  # a quick pass, which vectorises
    if n_controls:
        for control in copies.control:
            fine &= not np.isnan(control)
    else:
        for i in range(copies.n):
            fine &= 0 <= copies.action[i] - copies.first_action < env.n_actions
    if fine and not (env.masked and copies.strict):
        return -1
    for i in range(copies.n):
        action = 0 if n_controls else copies.action[i] - copies.first_action
        fine = 0 <= action < env.n_actions
        if fine and env.masked and copies.strict:
            fine = copies.sights.flags[i * env.n_actions + action]
        for j in range(n_controls):
            fine &= not np.isnan(copies.control[i * n_controls + j])
        if not fine and not copies.ended[i]:
            return i
    return -1


@compiled
def _step(copies: Copies) -> int:
    """Step every copy and return -1, or step none and return the first whose action is refused."""
    refused = _first_refused(copies)
    if refused >= 0:
        return refused
    env, n_controls = copies.env, len(copies.env.control)
    for i in range(copies.n):
        _enter(copies, i)
        reward, terminated, truncated, restarts = 0.0, False, False, copies.ended[i]
        if not restarts:
            action = copies.action[i] - copies.first_action
            for j in range(n_controls):
                env.control[j] = copies.control[as_index(i * n_controls + j)]
            if env.masked:
                action = permitted(copies, copies.sights.flags, i * env.n_actions, action)
            reward, terminated, truncated = advance(env, action)
            if copies.same_step and (terminated or truncated):
                put(copies.final, i, env)
                restarts = True
        if restarts:
            _restart(copies)
        copies.reward[i], copies.terminated[i], copies.truncated[i] = reward, terminated, truncated
        copies.ended[i] = (terminated | truncated) & (not restarts)
        _leave(copies, i)
    return -1
