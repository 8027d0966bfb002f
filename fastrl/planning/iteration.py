"""The loop that every solver shares: sweep, try to prove the answer, and otherwise advance in the solver's own way."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from .._core.bellman import Sweeper, advantage_range
from .._core.graphs import absorbing, search_back
from .._core.model import Model
from .._progress import Progress
from ..mdp.policies import of_pairs
from ..mdp.storage import Bools, Floats, Ints
from .arguments import OVERFLOW
from .bounds import change_range, cost_bound, error_range, span_bound
from .chains import RecurrentClasses, never_ends
from .episodic import NoFiniteValue, states_that_can_end, way_out
from .linear import EPSILON, LinearSystem

DEFAULT_MAX_ITER = 10_000_000
DAWDLING, LONG_EPISODE, LONGEST_EPISODE = 1e3, 1e7, 1e12  # steps
MAX_ROUGH_EVALUATIONS = 200  # of policies that take longer still


class Solver:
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
        self.iterations = self.restarts = self.rough_evaluations = 0
        self.error_bound = self.residual = math.inf
        self.reward_error = 0.0  # how far the model's rewards may be from the true ones
        self.steps = 1 / (1 - gamma) if gamma < 1 else 1.0  # error per unit of residual, as far as is known
        self.all_but_undiscounted = gamma > 1 - 1 / LONG_EPISODE and model.leaks
        self.noise_gain = 1000.0 if self.all_but_undiscounted else self.steps  # how far rounding may be magnified
        self.longest = 0.0  # the last policy's mean steps to an ending, at most, where they were counted
        self.direct = False  # whether the last policy's equations needed sparse LU
        self.exact = True  # whether solving them again would change nothing
        self.may_gain = False  # whether some cycle may earn reward for ever
        self.may_hurry, self.step_cost = False, 0.0  # see `evaluate`
        self.order: Any = None  # of the states, for Gauss-Seidel
        self.depth = 0  # how many steps that order spans
        if gamma == 1:
            self.order, self.depth, self.ending_pairs = way_out(model)
            if pairs is None:
                self.sweeper.pairs[:] = self.ending_pairs

    def iterate(self, method: Callable[[Solver], Iterator[int]]) -> None:
        """Run until the answer is proven, or cannot get better. Each yield gives the iterations to count."""
        sweeper, least, last_gain, tried_at_floor = self.sweeper, math.inf, 0, False
        for sweeps, count in enumerate(method(self)):
            sweeper.improve()
            self.iterations += count
            if not sweeper.size < 1e300:
                raise ValueError(OVERFLOW)
            low, high = change_range(sweeper)
            self.residual = residual = high - low
            if residual < least:
                least, last_gain = residual, sweeps
            # Rounding can keep the values moving for ever.
            noise = self.model.rounding * sweeper.size * self.noise_gain
            stalled = residual <= EPSILON * sweeper.size + 2 * self.step_cost
            stalled |= residual <= 4 * noise and sweeps > 1.25 * last_gain + 20
            stalled |= self.rough_evaluations > MAX_ROUGH_EVALUATIONS
            out_of_time = self.iterations >= self.max_iter
            at_floor = self.gamma < 1 and not tried_at_floor and residual <= self.model.rounding * sweeper.size
            tried_at_floor |= at_floor
            worth_proving = stalled or out_of_time or at_floor or residual * self.steps <= self.tol
            if worth_proving and self.conclude(stalled, out_of_time, at_floor):
                return
            self.progress.update(self.iterations, residual=residual)
        sweeper.improve()
        self.conclude(stalled=True, out_of_time=True)

    def conclude(self, stalled: bool, out_of_time: bool, at_floor: bool = False) -> bool:
        """Find the error bound. Returns whether to stop, and if so leaves the answer in the sweeper.

        `at_floor` says that the residual is as small as the rounding that the cheap proof allows for.
        """
        if self.gamma == 1:
            return self.conclude_undiscounted(stalled, out_of_time)
        self.error_bound, shift = span_bound(self.sweeper)
        at_limit = stalled or self.residual * self.steps <= self.tol / 4  # more sweeps would not help
        if self.error_bound <= self.tol or at_limit or at_floor:
            self.sweeper.shift(shift)
            if self.error_bound > self.tol:
                if not out_of_time and np.abs(self.sweeper.values).max() < self.sweeper.size / 4:
                    return False  # the limit came from starting values that were far too large
                self.tighten(final=True, last_try=True)
            return self.error_bound <= self.tol or at_limit or out_of_time
        if out_of_time:
            self.error_bound = span_bound(self.sweeper, shifted=False)[0]
        return out_of_time

    def conclude_undiscounted(self, stalled: bool, out_of_time: bool) -> bool:
        self.error_bound = math.inf
        if not self.reward_error:
            self.error_bound = cost_bound(self.sweeper, self.tol)
        if self.error_bound == math.inf:
            if self.make_policy_end() and not out_of_time and self.restarts < 3:
                self.restarts += stalled
                self.evaluate()  # the values were too high for a cycle to look as bad as it is
                return False
            self.tighten(final=stalled, last_try=stalled or out_of_time)
        if self.error_bound <= self.tol or stalled or out_of_time:
            return True
        self.steps = max(2 * self.steps, min(self.error_bound / self.residual, 30 * self.steps))
        return False

    def tighten(self, final: bool, last_try: bool) -> None:
        """Try the dearest proof. If the run is over, it also corrects the values."""
        useless = math.inf if last_try else 30 * self.tol
        noise_gain = max(self.noise_gain, min(self.longest, LONGEST_EPISODE))
        errors = error_range(self.sweeper, self.reward_error, self.tol, noise_gain, useless)
        if errors is None:
            return
        low, high = errors
        if not final:
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        bound = float((high - low).max() * (1 + 8 * EPSILON) + EPSILON * np.abs(self.sweeper.values).max())
        if bound < self.error_bound:
            self.error_bound = bound
            if final:
                self.sweeper.values[:] += np.clip(0, low, high)

    def make_policy_end(self) -> bool:
        """With gamma = 1, steer the states that never end towards an ending. Returns whether there were any."""
        pairs = self.sweeper.pairs
        trapped = never_ends(self.model, pairs)
        if not trapped.any():
            self.ending_pairs = pairs.copy()
            return False
        if self.may_gain:
            classes, reward = RecurrentClasses(self.model, pairs), of_pairs(self.model.reward, pairs)
            shares = classes.shares
            gaining = classes.totals(shares * reward) > 1e-13 * classes.totals(shares * np.abs(reward))
            if gaining.any():
                raise NoFiniteValue(
                    int(classes.anchors[gaining][0]), "a policy can return to it for ever, earning reward"
                )
        pairs[trapped] = self.ending_pairs[trapped]
        return True

    def evaluate(self, quick: bool = False, tol: float = 0.0) -> LinearSystem:
        """Set the values to those of the policy. With `quick`, a hard system leaves them as they were.

        Where steps are free, rounding can break ties in favour of policies that put off the end for ages, and whose
        values float64 cannot find. So once episodes grow long, the solver hurries: each step costs a few times its
        rounding. The proof is still about the true model.
        """
        sweeper = self.sweeper
        if self.gamma == 1:
            self.make_policy_end()
        live = sweeper.pairs >= 0
        system = LinearSystem(self.model, sweeper.pairs, self.gamma, self.direct, self.order)
        if self.all_but_undiscounted:
            steps = system.solve(live.astype(float), tol=0.1, quick=quick)
            if quick and not system.converged:
                return system
            self.longest = steps.max() if system.converged and steps.min() > -1 else math.inf
            self.noise_gain = max(self.noise_gain, min(self.longest, LONG_EPISODE))
        self.exact = self.longest < LONG_EPISODE
        if self.step_cost or (self.may_hurry and self.longest > DAWDLING):
            self.step_cost = 32 * self.model.rounding * sweeper.size
        if self.exact:
            reward = of_pairs(self.model.reward, sweeper.pairs) - self.step_cost * live
            values = system.solve(reward, guess=sweeper.values, tol=tol, quick=quick)
        else:  # every step would add its rounding to the values, so solve for a small correction instead
            if not self.longest < LONGEST_EPISODE:  # even that is mostly rounding: look only so far ahead
                system = LinearSystem(self.model, sweeper.pairs, 1 - 1 / LONGEST_EPISODE, system.direct, self.order)
                self.rough_evaluations += 1
            lows, highs = (of_pairs(a, sweeper.pairs) for a in advantage_range(self.model, sweeper.values, self.gamma))
            values = sweeper.values + system.solve((lows + highs) / 2 - self.step_cost * live)
        self.direct = system.direct
        if system.converged or not quick:
            if not np.isfinite(values).all():
                raise ValueError(OVERFLOW)
            np.copyto(sweeper.values, values, where=live)
        return system

    @cached_property
    def sinks(self) -> Bools:
        """The states in which the chain can end, or stays for good."""
        return states_that_can_end(self.model) | absorbing(self.model)

    def find_order(self) -> None:
        """Order the states by their distance from where value comes from: the best states so far, or the sinks."""
        if self.order is None:
            values, live = self.sweeper.values, self.sweeper.pairs >= 0
            best = values.max(where=live, initial=-np.inf)
            sources = values >= best
            if best <= 0:  # an ending is better still
                sources |= states_that_can_end(self.model)
            order, distance = search_back(self.model, sources)
            if len(order) < len(values) / 2 and self.sinks.any():
                order, distance = search_back(self.model, self.sinks)
            self.depth = int(distance.max())
            self.order = np.concatenate([order, np.flatnonzero(distance < 0).astype(np.int32)])
