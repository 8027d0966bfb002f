"""Run a policy, and keep every step."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _checks
from .._jit import Flags, Index, Ints, Random, Vector, as_index, call, compiled, draw_seeds
from .._jit.specialise import specialised
from ..spaces import first_action_of
from .controls import Bounds, clip
from .episodes import Episodes
from .interface import NO_LIMIT, Policy
from .policies import CompiledFunction, PythonFunction, as_policy
from .python import PythonEnv
from .random_actions import any_action
from .registry import open_env, resolve
from .run import Run, proceed, step
from .sights import Sights, put, room
from .simulated import INLINED, SimulatedEnv

# Without a limit of steps, an episode this long is taken to be one that never ends.
LONGEST_EPISODE = 1_000_000
# Where the number of steps is not known, they are recorded in pieces, each twice as long as the last up to this size.
FIRST_PIECE, LARGEST_PIECE_BYTES = 256, 2**24
MOST_BYTES = 2**37
CONSTANTS = (*INLINED, *(f"{side}.{name}" for side in ("obs", "next_obs") for name in Sights.FORM))


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Rollout:
    """Steps in order, along axis 0. Observations and actions are in the environment's own spaces and dtypes."""

    obs: Any  # for a Tuple or Dict space, a tuple or dict of arrays
    action: NDArray[Any]
    reward: NDArray[np.float64]
    next_obs: Any  # where the step really led, even at the end of an episode
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    mask: NDArray[np.bool_] | None  # the actions allowed at obs; None if the environment has no masks
    next_mask: NDArray[np.bool_] | None
    episodes: Episodes  # those that finished

    def __len__(self) -> int:
        return len(self.reward)

    def __repr__(self) -> str:
        return f"<rollout of {len(self):,} steps and {len(self.episodes):,} finished episodes>"


def rollout(
    env: Any,
    policy: Any = None,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    seed: Any = None,
    sample: bool | None = None,
    max_steps: int | None = None,
) -> Rollout:
    """Follow a policy for `steps` steps or `episodes` episodes, whichever ends first.

    The policy is one of:
        None, for a random choice among the allowed actions;
        a table of (states,) action indices or (states, actions) probabilities, or a solution that has one;
        an agent, which acts as in `evaluate` unless `sample` says otherwise;
        `policy(obs)` or `policy(obs, rng)`, which runs at compiled speed if it is a `numba.njit` function.

    `max_steps` truncates episodes sooner than the environment does.
    """
    if steps is None and episodes is None:
        raise TypeError("rollout needs steps or episodes")
    step_limit = NO_LIMIT if steps is None else _checks.count("steps", steps, 0)
    episode_limit = NO_LIMIT if episodes is None else _checks.count("episodes", episodes, 0)
    sample = None if sample is None else _checks.flag("sample", sample)
    env_seed, run_seed, policy_seed = draw_seeds(seed, 3)
    model = resolve(env)
    opened = open_env(model, env_seed)
    if max_steps is not None:
        opened.max_steps = min(opened.max_steps, _checks.count("max_steps", max_steps))
    unbounded = steps is None and not opened.has_time_limit and max_steps is None
    if unbounded and opened.endless:
        raise ValueError("no episode of this environment can end: give steps or max_steps")
    chooser = as_policy(policy, model, opened, policy_seed, sample)
    opened.runs_python |= isinstance(chooser, PythonFunction)
    run = Recorder(
        loop=_record,
        env=opened,
        rng=Random(state=run_seed),
        gamma=1.0,
        policy=chooser,
        at_random=policy is None and not len(opened.control),
        bounds=getattr(opened, "bounds", None) or Bounds(opened.action_space),
    )

    pieces, length = [], step_limit if episodes is None else FIRST_PIECE
    while True:
        run.begin_piece(min(length, step_limit - run.steps))
        for _ in run.drive(run.steps + len(run.reward), episode_limit):
            if unbounded and opened.elapsed > LONGEST_EPISODE:
                raise ValueError(f"an episode has lasted over {LONGEST_EPISODE:,} steps: give steps or max_steps")
        pieces.append(run.piece())
        if run.steps >= step_limit or run.episodes >= episode_limit:
            break
        length = min(2 * length, max(LARGEST_PIECE_BYTES // run.step_bytes, FIRST_PIECE))

    whole = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
    obs, action, reward, next_obs, terminated, truncated, mask, next_mask = whole
    space, as_observations = opened.action_space, opened.encoding.observations
    action = action.astype(space.dtype, copy=False).reshape(len(reward), *space.shape)
    if not opened.masked:
        mask = next_mask = None
    obs, next_obs = as_observations(obs), as_observations(next_obs)
    return Rollout(obs, action, reward, next_obs, terminated, truncated, mask, next_mask, run.history())


class Recorder(Run):
    policy: Policy
    at_random: bool  # if so, the loop draws the action itself, which saves a call
    bounds: Bounds
    first_action: int

    # The piece being recorded.
    first_step: Index
    obs: Sights
    next_obs: Sights
    action: Ints
    control: Vector
    reward: Vector
    terminated: Flags
    truncated: Flags

    @property
    def step_bytes(self) -> int:
        """Roughly."""
        return 8 * (len(self.env.obs) + len(self.env.control) + 3) + 2 * self.env.n_actions * self.env.masked

    def begin_piece(self, length: int) -> None:
        env = self.env
        if (self.steps + length) * self.step_bytes > MOST_BYTES:
            raise ValueError(f"a rollout of {self.steps + length:,} steps would take over {MOST_BYTES // 2**30} GiB")
        masked = env.masked or isinstance(env, PythonEnv)  # a Gymnasium environment may show a mask at any step
        self.rebind(
            first_step=self.steps,
            first_action=first_action_of(env.action_space),
            obs=Sights(env, length, masked),
            next_obs=Sights(env, length, masked),
            action=room(0 if len(env.control) else length, np.int64),
            control=room(length * len(env.control), float),
            reward=room(length, float),
            terminated=room(length, bool),
            truncated=room(length, bool),
        )
        if isinstance(env, SimulatedEnv) and not env.runs_python:
            # Beside the steps of the package's own simulators a call costs little, and their loops come from disk.
            inlines_policy = isinstance(self.policy, CompiledFunction) and env.simulator.recipe is None
            self.loop = specialised(_record, self, (*CONSTANTS, "policy.choose") if inlines_policy else CONSTANTS)

    def piece(self) -> list[Any]:
        action = self.control.reshape(-1, len(self.env.control)) if len(self.env.control) else self.action
        flags = [self.terminated, self.truncated, self.obs.masks, self.next_obs.masks]
        columns = [self.obs.rows, action, self.reward, self.next_obs.rows, *flags]
        return [column[: self.steps - self.first_step] for column in columns]


@compiled
def _record(run: Recorder) -> None:
    env, n_controls = run.env, len(run.env.control)
    while proceed(run):
        t = as_index(run.steps - run.first_step)
        put(run.obs, t, env)
        action = any_action(env, run.rng) if run.at_random else call(run.policy.choose, run.policy, env, run.rng)
        if n_controls:
            clipped = clip(run.bounds, env.control)
            for i in range(n_controls):
                run.control[t * n_controls + i] = clipped[i]
        else:
            run.action[t] = action + run.first_action
        run.reward[t], run.terminated[t], run.truncated[t] = step(run, action)
        put(run.next_obs, t, env)
