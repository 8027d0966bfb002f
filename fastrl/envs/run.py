"""Running an environment: resets, time limits, the record of episodes, and the pauses in which Python gets a turn.

Every loop has this shape, and `Run.drive` calls it until its budget is spent:

    while proceed(run):
        action = ...  # from run.env
        reward, terminated, truncated = step(run, action)
        ...  # run.env now shows where the step really led, even if the episode has ended

A loop over several environments lists them in `Run.environments`, and takes turns with `proceed_in` and `step_in`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from .._jit import Index, Matrix, Random, Struct, as_index, call, clock, compiled, inlined
from .episodes import COLUMNS, DISCOUNTED_RETURN, END_STEP, LENGTH, RETURN, TRUNCATED, Episodes
from .interface import NO_LIMIT, Env, Policy

# Python can raise KeyboardInterrupt, or draw a progress bar, only between calls of a loop.
SECONDS_PER_CALL = 0.04
# Quick steps read the clock only now and then: the gap doubles while it stays short, and drops to 1 when it does not.
LONGEST_GAP, SHORT_GAP_SECONDS = 128, 1e-4
# Below this a discount is taken as 0, before it turns denormal and slows every step.
NEGLIGIBLE_DISCOUNT = 1e-200
# A full record costs a pause, in which the threads of a sweep queue for the GIL.
SPARE_ROWS = 1024
# So few steps are usually over sooner than the GIL can pass to another thread and back.
FEW_STEPS = 256


class Run(Struct):
    """The state that every loop has. An algorithm adds its own in a subclass."""

    loop: Callable[[Run], None]
    env: Env
    rng: Random
    gamma: float

    steps: Index
    episodes: Index
    recorded: Index  # how many of the latest episodes have a row in `record`
    record: Matrix  # with spare rows

    step_limit: int
    episode_limit: int
    finished: bool
    needs_cut: bool  # whether the episodes under way cannot go on

    deadline: float
    last_check: float
    next_check: int
    check_gap: int

    changing: ClassVar[tuple[str, ...]] = ("steps", "episodes", "recorded", "needs_cut")
    growing: ClassVar[tuple[str, ...]] = ("record",)
    unsaved: ClassVar[tuple[str, ...]] = (
        "step_limit",
        "episode_limit",
        "finished",
        "deadline",
        "last_check",
        "next_check",
        "check_gap",
    )
    for_learning: ClassVar[tuple[str, ...]] = ("record", "recorded", "episodes")
    for_acting: ClassVar[tuple[str, ...] | None] = None  # the fields that policies read; None for all

    def __init__(self, **fields: Any) -> None:
        super().__init__(record=np.zeros((0, len(COLUMNS))), **fields)

    def check(self) -> None:
        if not (0 <= self.recorded <= len(self.record) and self.recorded <= self.episodes <= self.steps <= NO_LIMIT):
            raise ValueError("the counts of steps and episodes contradict the record")
        if self.record.shape[1] != len(COLUMNS) or not 0 <= self.gamma <= 1:
            raise ValueError("the record of episodes or gamma is impossible")

    def history(self, first: int = 0) -> Episodes:
        """The recorded episodes, from the one with the number `first`."""
        return Episodes(self.record[max(self.recorded - (self.episodes - first), 0) : self.recorded])

    def keep_latest(self, episodes: int) -> None:
        """Drop older rows. Their memory goes when the record next grows."""
        self.rebind(record=self.record[max(self.recorded - episodes, 0) :])
        self.recorded = min(self.recorded, episodes)

    def environments(self) -> Sequence[Env]:
        return (self.env,)

    def cut_episode(self) -> None:
        """An episode has been cut off between two steps. A subclass drops or closes what it holds of it."""

    def prepare(self) -> None:
        """Make room for the next episode, and truncate the one under way if it cannot go on."""
        envs = self.environments()
        if self.recorded + len(envs) >= len(self.record):
            record = np.zeros((2 * self.recorded + len(envs) + SPARE_ROWS, len(COLUMNS)))
            record[: self.recorded] = self.record[: self.recorded]
            self.rebind(record=record)
        for env in envs:
            self.needs_cut = not env.claim() or self.needs_cut
        if self.needs_cut:
            self.cut_episode()
            for env in envs:
                _abandon_episode(self, env)
            self.needs_cut = False

    def drive(self, step_limit: int, episode_limit: int) -> Iterator[None]:
        """Run the loop until either total is reached, yielding at each pause."""
        self.step_limit, self.episode_limit, self.finished = step_limit, episode_limit, False
        enter = _enter_with_gil if self.env.runs_python or step_limit - self.steps <= FEW_STEPS else _enter
        while not self.finished:
            self.prepare()
            enter(self)
            if self.env.runs_python:
                for env in self.environments():
                    env.release()
            yield


@inlined
def _call_loop(run: Run) -> None:
    run.last_check = clock()
    run.deadline, run.next_check, run.check_gap = run.last_check + SECONDS_PER_CALL, run.steps, 0
    run.needs_cut = True  # and so it stays if an exception leaves the loop
    call(run.loop, run)
    run.needs_cut = False


@compiled
def _enter(run: Run) -> None:
    _call_loop(run)


@compiled(nogil=False)
def _enter_with_gil(run: Run) -> None:
    _call_loop(run)


@compiled
def _end_episode(run: Run, env: Env, truncated: bool) -> None:
    row = run.record[run.recorded]
    row[RETURN], row[DISCOUNTED_RETURN] = env.episode_return, env.discounted_return
    row[LENGTH], row[TRUNCATED], row[END_STEP] = env.elapsed, truncated, run.steps
    run.episodes += 1
    run.recorded += 1
    env.under_way = False
    if run.episodes >= run.episode_limit or run.recorded >= len(run.record) - 1:
        run.next_check = 0


@compiled
def _abandon_episode(run: Run, env: Env) -> None:
    if env.under_way and env.elapsed:
        _end_episode(run, env, True)
    env.under_way = False


@compiled
def _may_go_on(run: Run) -> bool:
    run.finished = run.steps >= run.step_limit or run.episodes >= run.episode_limit
    now = clock()
    quick = now - run.last_check < SHORT_GAP_SECONDS
    run.check_gap = min(2 * run.check_gap + 1, LONGEST_GAP) if quick else 1
    run.last_check, run.next_check = now, min(run.steps + run.check_gap, run.step_limit)
    return not run.finished and now < run.deadline and run.recorded < len(run.record) - 1


@inlined
def out_of_time(run: Run) -> bool:
    """Whether to return to Python now. A loop asks after work that costs far more than a step, such as an update."""
    return clock() >= run.deadline


@inlined
def ensure_episode(env: Env) -> None:
    """Start an episode unless one is under way. `env.elapsed` is 0 in a new one."""
    if not env.under_way:
        call(env.start, env)
        env.under_way, env.elapsed = True, 0
        env.episode_return, env.discounted_return, env.discount = 0.0, 0.0, 1.0


@inlined
def proceed_in(run: Run, env: Env) -> bool:
    """Whether to take another step. If so an episode is under way in `env`."""
    if run.steps >= run.next_check and not _may_go_on(run):
        return False
    ensure_episode(env)
    return True


@inlined
def step_in(run: Run, env: Env, action: int) -> tuple[float, bool, bool]:
    """Act, and return the reward, terminated and truncated. At most one of the flags is true."""
    if not 0 <= action < env.n_actions or (env.masked and not env.allowed[as_index(action)]):
        raise IndexError("the policy chose an action that is not allowed")
    reward, terminated, truncated = call(env.move, env, action)
    run.steps += 1
    env.elapsed += 1
    env.episode_return += reward
    env.discounted_return += env.discount * reward
    env.discount = env.discount * run.gamma if env.discount > NEGLIGIBLE_DISCOUNT else 0.0
    if terminated or truncated or env.elapsed >= env.max_steps:
        _end_episode(run, env, not terminated)
        return reward, terminated, not terminated
    return reward, False, False


@inlined
def proceed(run: Run) -> bool:
    return proceed_in(run, run.env)


@inlined
def step(run: Run, action: int) -> tuple[float, bool, bool]:
    return step_in(run, run.env, action)


class Play(Run):
    """A run that follows a policy and learns nothing."""

    policy: Policy

    def __init__(self, **fields: Any) -> None:
        super().__init__(loop=_play, **fields)


@compiled
def _play(run: Play) -> None:
    while proceed(run):
        step(run, call(run.policy.choose, run.policy, run.env, run.rng))
