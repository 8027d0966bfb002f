"""Run a policy, and keep every step."""

import dataclasses
import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _checks
from .._jit import Flags, Index, Ints, Random, Vector, as_index, call, compiled, draw_seeds
from .._jit.specialise import specialised
from ..spaces import first_action_of
from .controls import Bounds, clip
from .episodes import Episodes
from .interface import NO_LIMIT, Env, Policy
from .policies import AnyAction, CompiledFunction, PythonFunction, as_policy
from .python import PythonEnv
from .random_actions import any_action
from .registry import Source
from .run import Run, proceed, step
from .sights import Sights, put, room
from .simulated import INLINED, SimulatedEnv
from .simulator import Simulator

# Without a limit of steps, an episode this long is taken to be one that never ends.
LONGEST_EPISODE = 1_000_000
# Where the number of steps is not known, they are recorded in pieces, each twice as long as the last up to this size.
FIRST_PIECE, LARGEST_PIECE_BYTES = 256, 2**24
MOST_BYTES = 2**37
CONSTANTS = (*INLINED, *(f"sights.{name}" for name in Sights.FORM))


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
        None or "random", for a random choice among the allowed actions;
        a table of (states,) action indices or (states, actions) probabilities, or a solution that has one;
        an agent, which acts as in `evaluate` unless `sample` says otherwise;
        `policy(obs)` or `policy(obs, rng)`, which runs at compiled speed if it is a `numba.njit` function.

    On an MDP, a function or a dict speaks the labels of states and actions, as in `mdp.policy`.
    `max_steps` truncates episodes sooner than the environment does.
    """
    if steps is None and episodes is None:
        raise TypeError("rollout needs steps or episodes")
    step_limit = NO_LIMIT if steps is None else _checks.count("steps", steps, 0)
    episode_limit = NO_LIMIT if episodes is None else _checks.count("episodes", episodes, 0)
    sample = None if sample is None else _checks.flag("sample", sample)
    max_steps = None if max_steps is None else _checks.count("max_steps", max_steps)
    env_seed, run_seed, policy_seed = draw_seeds(seed, 3)
    source = Source(env)
    stream: Any = _Stream(env_seed)
    opened = source.env.open(np.random.PCG64(stream)) if isinstance(source.env, Simulator) else source.open(env_seed)
    try:
        if max_steps is not None:
            opened.max_steps = min(opened.max_steps, max_steps)
        unbounded = steps is None and not opened.has_time_limit and max_steps is None
        if unbounded and opened.endless:
            raise ValueError("no episode of this environment can end: give steps or max_steps")
        run = Recorder(opened, as_policy(policy, source.env, opened, policy_seed, sample), run_seed)
        return run.record_all(step_limit, episode_limit, LONGEST_EPISODE if unbounded else NO_LIMIT)
    finally:
        opened.close()


class _Stream(np.random.bit_generator.ISeedSequence):
    """Seeds a generator by a hash. NumPy's own `SeedSequence` costs as much as a thousand steps of a simulator."""

    def __init__(self, seed: int) -> None:
        self._hash = hashlib.shake_128(seed.to_bytes(8))

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(self._hash.digest(8 * n_words), dtype, n_words)


class Recorder(Run):
    policy: Policy
    at_random: bool  # if so, the loop draws the action itself, which saves a call
    bounds: Bounds
    first_action: int

    # The piece being recorded.
    first_step: Index
    sights: Sights  # before each step, and then after each
    action: Ints
    control: Vector
    reward: Vector
    terminated: Flags
    truncated: Flags

    def __init__(self, env: Env, policy: Policy, seed: int) -> None:
        super().__init__(
            loop=_record,
            env=env,
            rng=Random(state=seed),
            gamma=1.0,
            policy=policy,
            at_random=isinstance(policy, AnyAction),
            bounds=getattr(env, "bounds", None) or Bounds(env.action_space),
            first_action=first_action_of(env.action_space),
        )
        env.runs_python |= isinstance(policy, PythonFunction)

    def record_all(self, step_limit: int, episode_limit: int, longest_episode: int) -> Rollout:
        env, pieces = self.env, []
        step_bytes = 8 * (len(env.obs) + len(env.control) + 3) + 2 * env.n_actions * env.masked  # roughly
        length = step_limit if episode_limit == NO_LIMIT else min(FIRST_PIECE, step_limit)
        while True:
            if (end := self.steps + length) * step_bytes > MOST_BYTES:
                raise ValueError(f"a rollout of {end:,} steps would take over {MOST_BYTES // 2**30} GiB")
            self._begin_piece(length)
            for _ in self.drive(end, episode_limit):
                if env.elapsed > longest_episode:
                    raise ValueError(f"an episode has lasted over {longest_episode:,} steps: give steps or max_steps")
            pieces.append(self._piece())
            if self.steps >= step_limit or self.episodes >= episode_limit:
                break
            length = min(2 * length, max(LARGEST_PIECE_BYTES // step_bytes, FIRST_PIECE), step_limit - self.steps)

        whole = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
        obs, action, reward, next_obs, terminated, truncated, *masks = whole
        mask, next_mask = masks if env.masked else (None, None)
        space, as_observations = env.action_space, env.encoding.observations
        action = action.astype(space.dtype, copy=False).reshape((len(reward), *space.shape))
        obs, next_obs = as_observations(obs), as_observations(next_obs)
        return Rollout(obs, action, reward, next_obs, terminated, truncated, mask, next_mask, self.history())

    def _begin_piece(self, length: int) -> None:
        env, n_controls = self.env, len(self.env.control)
        masked = env.masked or isinstance(env, PythonEnv)  # a Gymnasium environment may show a mask at any step
        self.rebind(
            first_step=self.steps,
            sights=Sights(env, 2 * length, masked),
            action=room(0 if n_controls else length, np.int64),
            control=room(length * n_controls, np.float64),
            reward=room(length, np.float64),
            terminated=room(length, np.bool_),
            truncated=room(length, np.bool_),
        )
        if isinstance(env, SimulatedEnv) and not env.runs_python:
            # Beside the steps of the package's own simulators a call costs little, and their loops come from disk.
            inlines_policy = isinstance(self.policy, CompiledFunction) and env.simulator.recipe is None
            self.loop = specialised(_record, self, (*CONSTANTS, "policy.choose") if inlines_policy else CONSTANTS)

    def _piece(self) -> list[Any]:
        """The columns of a `Rollout`, without masks if none are kept."""
        length, rows, n_controls = len(self.reward), self.sights.rows, len(self.env.control)
        action = self.control.reshape(length, n_controls) if n_controls else self.action
        columns = [rows[:length], action, self.reward, rows[length:], self.terminated, self.truncated]
        if self.sights.n_flags:
            columns += self.sights.masks[:length], self.sights.masks[length:]
        filled = self.steps - self.first_step
        return columns if filled == length else [column[:filled] for column in columns]


@compiled
def _record(run: Recorder) -> None:
    env, n_controls = run.env, len(run.env.control)
    while proceed(run):
        t = as_index(run.steps - run.first_step)
        put(run.sights, t, env)
        action = any_action(env, run.rng) if run.at_random else call(run.policy.choose, run.policy, env, run.rng)
        if n_controls:
            clipped = clip(run.bounds, env.control)
            for i in range(n_controls):
                run.control[t * n_controls + i] = clipped[i]
        else:
            run.action[t] = action + run.first_action
        run.reward[t], run.terminated[t], run.truncated[t] = step(run, action)
        put(run.sights, len(run.reward) + t, env)
