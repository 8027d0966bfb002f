"""The steps that still wait for their returns, in n-step and Monte Carlo methods."""

import numpy as np

from ..._jit import Index, Ints, Struct, Vector, as_index, compiled, inlined
from ...features import ROWS, TILES, Coder
from .values import Scratch, ValueRun, look, step_size, update, update_traced

MOST_N_STEP = 2**12


class Trail(Struct):
    """A ring whose size is a power of 2. The run's scratch has as many slots."""

    places: Ints
    columns: Ints
    rewards: Vector
    ratios: Vector  # of importance sampling
    first: Index
    length: Index

    changing = ("places", "columns", "first", "length")
    growing = ("places", "columns", "rewards", "ratios")

    def __init__(self, size: int, coder: Coder, scratch: Scratch | None, n_columns: int) -> None:
        places, columns = np.zeros(size, np.int64), np.zeros(size, np.int64)
        super().__init__(places=places, columns=columns, rewards=np.zeros(size), ratios=np.zeros(size))
        self.least_size, self.coder, self.scratch, self.n_columns = size, coder, scratch, n_columns

    def grow(self) -> None:
        """Double the size. Two copies end to end keep the order of a ring."""
        self.rebind(**{name: np.tile(getattr(self, name), 2) for name in self.growing})
        if self.scratch is not None:
            self.scratch.rebind(active=np.tile(self.scratch.active, 2))

    def check(self) -> None:
        size, coder = len(self.places), self.coder
        n_places = size if coder.kind == TILES else len(coder.first) - 1 if coder.kind == ROWS else coder.n_features
        if not (
            all(len(getattr(self, name)) == size for name in self.growing)
            and size >= self.least_size
            and size.bit_count() == 1
            and 0 <= self.first < size
            and 0 <= self.length < size
            and (self.scratch is None or len(self.scratch.active) == size * coder.n_tilings)
            and ((self.places >= 0) & (self.places < n_places)).all()
            and ((self.columns >= 0) & (self.columns < self.n_columns)).all()
        ):
            raise ValueError("the steps of the episode under way are out of range")


class TrailRun(ValueRun):
    n_step: int  # 1 if the run needs no trail, and 0 for Monte Carlo
    trail: Trail

    def check(self) -> None:
        super().check()
        if self.n_step > 1 and self.trail.length >= self.n_step:
            raise ValueError("more steps wait for their returns than n_step allows")

    def cut_episode(self) -> None:
        super().cut_episode()
        if self.n_step > 1:
            _learn_rest(self, reopen_last(self))


@inlined
def position(trail: Trail, i: int) -> int:
    """Where the ith oldest step is."""
    return as_index((trail.first + i) & (len(trail.places) - 1))


@inlined
def record(trail: Trail, place: int, column: int, reward: float, ratio: float) -> None:
    at = position(trail, trail.length)
    trail.places[at], trail.columns[at], trail.rewards[at], trail.ratios[at] = place, column, reward, ratio
    trail.length += 1


@inlined
def accumulate(trail: Trail, gamma: float, future: float) -> None:
    """Turn each reward into its return, and each ratio into the product of those from its step on."""
    ratio = 1.0
    for i in range(trail.length - 1, -1, -1):
        at = position(trail, i)
        future, ratio = trail.rewards[at] + gamma * future, trail.ratios[at] * ratio if trail.ratios[at] else 0.0
        trail.rewards[at], trail.ratios[at] = future, ratio


@compiled
def reopen_last(run: TrailRun) -> float:
    """Take off the last step, and return its value. An interrupted episode has no later state to bootstrap from."""
    trail = run.trail
    if not trail.length:
        return 0.0
    trail.length -= 1
    at = position(trail, trail.length)
    return look(run, trail.places[at])[trail.columns[at]]


@inlined
def td_learn(run: TrailRun, place: int, column: int, reward: float, future: float, ratio: float) -> None:
    """Learn from a step by one-step TD, traces or n-step returns. `future` is the value of where it led."""
    if run.n_step > 1:
        _learn_n_step(run, place, column, reward, future, ratio)
    elif run.lam:
        update_traced(run, place, column, reward + run.gamma * future, ratio, run.env.elapsed > 1)
    else:
        update(run, place, column, reward + run.gamma * future, ratio * step_size(run))


@compiled
def _learn_n_step(run: TrailRun, place: int, column: int, reward: float, future: float, ratio: float) -> None:
    trail = run.trail
    record(trail, place, column, reward, ratio)
    if not run.env.under_way:
        _learn_rest(run, future)
    elif trail.length >= run.n_step:
        target, discount, rate = 0.0, 1.0, step_size(run)
        for i in range(trail.length):
            at = position(trail, i)
            target += discount * trail.rewards[at]
            discount, rate = discount * run.gamma, rate * trail.ratios[at]
        oldest = trail.first
        trail.first, trail.length = position(trail, 1), trail.length - 1
        update(run, trail.places[oldest], trail.columns[oldest], target + discount * future, rate)


@compiled
def _learn_rest(run: TrailRun, future: float) -> None:
    """At the end of an episode, the steps that still wait learn from shorter returns."""
    trail = run.trail
    accumulate(trail, run.gamma, future)
    length, trail.length = trail.length, 0
    for i in range(length):
        at = position(trail, i)
        update(run, trail.places[at], trail.columns[at], trail.rewards[at], step_size(run) * trail.ratios[at])
