"""The loop that every solver shares: sweep, try to prove the answer, and otherwise advance in the solver's own way."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from .._core.bellman import Sweeper
from .._core.graphs import search_back
from .._core.model import Model
from ..mdp.policies import of_pairs
from ..mdp.progress import Progress
from ..mdp.storage import Floats, Ints
from .arguments import OVERFLOW
from .bounds import change_range, precise_bound, span_bound, steps_bound
from .chains import RecurrentClasses, never_ends
from .episodic import NoFiniteValue, states_that_can_end, way_out
from .linear import EPSILON, LinearSystem

DEFAULT_MAX_ITER = 10_000_000


class Run:
    """One solver's work on one model. With gamma = 1, the model must have no cycle that is free to roam.

    A method is a generator. It yields whenever it wants a Bellman sweep, and returns if it has nothing left to try.
    """

    def __init__(
        self,
        model: Model,
        values: Floats | None,
        pairs: Ints | None,
        gamma: float,
        tol: float,
        max_iter: int | None,
        progress: Progress,
    ) -> None:
        self.model, self.gamma, self.tol, self.progress = model, gamma, tol, progress
        self.max_iter = max_iter or DEFAULT_MAX_ITER
        self.sweeper = Sweeper(model, gamma, values, pairs)
        self.given_values, self.given_policy = values is not None, pairs is not None
        self.iterations = self.restarts = 0
        self.error_bound = self.residual = math.inf
        self.reward_error = 0.0  # how far the model's rewards may be from the true ones
        self.steps = 1 / (1 - gamma) if gamma < 1 else 1.0  # error per unit of residual, as far as is known
        self.direct = False  # whether the last policy's equations needed sparse LU
        self.may_gain = False  # whether some cycle may earn reward for ever
        if gamma == 1:
            self.order, self.ending_pairs = way_out(model)

    def iterate(self, method: Callable[["Run"], Iterator[int]]) -> None:
        """Run until the answer is proven, or cannot get better. Each yield gives the iterations to count."""
        sweeper, least, sweeps, last_gain = self.sweeper, math.inf, 0, 0
        for count in method(self):
            sweeper.improve()
            self.iterations += count
            sweeps += 1
            if not sweeper.size < 1e300:
                raise ValueError(OVERFLOW)
            low, high = change_range(sweeper)
            self.residual = residual = high - low
            if residual < least:
                least, last_gain = residual, sweeps
            # Rounding can keep the values moving for ever.
            noise = self.model.rounding * sweeper.size * (self.steps if self.gamma < 1 else 1e6)
            stalled = residual <= EPSILON * sweeper.size or (residual <= 4 * noise and sweeps > 1.25 * last_gain + 20)
            out_of_time = self.iterations >= self.max_iter
            if (stalled or out_of_time or residual * self.steps <= self.tol) and self.conclude(stalled, out_of_time):
                return
            self.progress.update(self.iterations, residual=residual)
        self.conclude(stalled=True, out_of_time=True)

    def conclude(self, stalled: bool, out_of_time: bool) -> bool:
        """Find the error bound. Returns whether to stop, and if so leaves the answer in the sweeper."""
        sweeper = self.sweeper
        if self.gamma == 1:
            if self.make_policy_end():
                if not out_of_time:  # the values are too high for a cycle to look as bad as it is
                    self.evaluate()
                self.error_bound = math.inf
                self.restarts += stalled
                return out_of_time or self.restarts > 3
            self.error_bound = steps_bound(sweeper, self.tol, self.reward_error)
            if self.error_bound <= self.tol or stalled or out_of_time:
                return True
            self.steps = max(2 * self.steps, min(self.error_bound / self.residual, 1000 * self.steps))
            return False

        self.error_bound, shift = span_bound(sweeper)
        if self.error_bound > self.tol:
            if stalled or self.residual * self.steps <= self.tol / 4:  # more sweeps would not help
                self.tighten(shift)
                return True
            if not out_of_time:
                return False
            self.error_bound, shift = span_bound(sweeper, shifted=False)
        sweeper.shift(shift)
        return True

    def tighten(self, shift: float) -> None:
        """Try the dearer proofs, when the allowance for rounding is what keeps the usual one above tol."""
        sweeper = self.sweeper
        if self.model.leaks:
            self.error_bound = min(self.error_bound, steps_bound(sweeper, self.tol))
        sweeper.shift(shift)
        if self.error_bound > self.tol:
            precise = Sweeper(self.model, self.gamma, sweeper.values, sweeper.pairs)
            bound = precise_bound(precise)
            if bound < self.error_bound:
                self.error_bound, self.sweeper = bound, precise

    def make_policy_end(self) -> bool:
        """With gamma = 1, steer the states that never end towards an ending. Returns whether there were any."""
        pairs = self.sweeper.pairs
        trapped = never_ends(self.model, pairs)
        if not trapped.any():
            self.ending_pairs = pairs.copy()
            return False
        if self.may_gain:
            classes, reward = RecurrentClasses(self.model, pairs), of_pairs(self.model.reward, pairs)
            shares, anchors, _ = classes.stationary()
            gaining = classes.totals(shares * reward) > 1e-13 * classes.totals(shares * np.abs(reward))
            if gaining.any():
                raise NoFiniteValue(int(anchors[gaining][0]), "a policy can return to it for ever, earning reward")
        pairs[trapped] = self.ending_pairs[trapped]
        return True

    def evaluate(self, quick: bool = False, tol: float = 0.0) -> LinearSystem:
        """Set the values to those of the policy. With `quick`, a hard system leaves them as they were."""
        sweeper = self.sweeper
        if self.gamma == 1:
            self.make_policy_end()
        rewards = of_pairs(self.model.reward, sweeper.pairs)
        for gamma in (self.gamma, min(self.gamma, 1 - 1e-10)):  # a bad policy may take too long to end for float64
            system = LinearSystem(self.model, sweeper.pairs, gamma, self.direct)
            values = system.solve(rewards, guess=sweeper.values, tol=tol, quick=quick)
            self.direct = system.direct
            if quick and not system.converged:
                return system
            if self.gamma < 1 - 1e-10 or np.abs(values).max() <= 1e14 * np.abs(rewards).max():
                break
        sweeper.values[:] = values
        if self.model.leaks:
            sweeper.values[sweeper.pairs < 0] = 0
        return system

    @cached_property
    def order(self) -> Any:
        """The states, nearest first to where value comes from: the endings, and the best states so far."""
        values = self.sweeper.values
        live = self.sweeper.pairs >= 0
        sources = states_that_can_end(self.model) | (values >= values.max(where=live, initial=-np.inf))
        order, distance = search_back(self.model, sources)
        return np.concatenate([order, np.flatnonzero(distance < 0).astype(np.int32)])
