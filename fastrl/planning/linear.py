"""Solve (I - gamma P) x = b for the rows P of a policy, by whichever method suits their graph."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._core.bellman import Sweeper, inner
from .._core.graphs import search_forward
from .._core.linear import Band, Split, arrivals, solve_paths
from .._core.model import Model
from ..mdp.policies import to_matrix
from ..mdp.storage import Floats, Ints
from .bands import BandWithHubs, band_with_hubs
from .sparse_lu import SparseLU, lu_cost

EPSILON = float(np.finfo(float).eps)
SWEEPS_PER_CHECK = 4
FIRST_ROUND = 25  # Krylov iterations, which are enough for a chain that mixes fast
MAX_ROUNDS = 10  # each twice as long as the one before
MANY_STATES = 250_000  # above this, the memory of a Krylov solve is not spent lightly


class LinearSystem:
    """The equations of one policy. A state with pair -1 has the equation x = b.

    Deterministic paths and narrow bands, with or without hubs, are solved directly. Otherwise it tries sweeps, a wide
    band, and then Krylov iteration until that has cost as much as sparse LU would. So a chain that mixes fast meets no
    fill-in, and one that mixes slowly does not crawl.

    `direct` skips the iteration, for a caller who has seen a like system need LU.
    `band_order` is another order of the states in which to look for a band. `cost` counts the work so far, in entries.
    """

    def __init__(self, model: Model, pairs: Ints, gamma: float, direct: bool = False, band_order: Any = None) -> None:
        self.model, self.pairs, self.gamma, self.direct = model, pairs, gamma, direct
        self.band_order, self.cost, self.converged = band_order, 0.0, True

    @cached_property
    def narrow_band(self) -> Band | BandWithHubs | None:
        max_cost = 30 * self.model.policy_cost + 1e6
        return self.band_within(max_cost) or band_with_hubs(self.model, self.pairs, self.gamma, max_cost)

    @cached_property
    def band(self) -> Band | BandWithHubs | None:
        return self.narrow_band or self.band_within(600 * min(self.model.policy_cost, 100 * len(self.pairs)) + 1e6)

    def band_within(self, max_cost: float) -> Band | None:
        factor = partial(Band.factor, self.model, self.pairs, self.gamma, max_cost)
        return factor() or (None if self.band_order is None else factor(self.band_order))

    def solve(
        self, b: Floats, *, transposed: bool = False, guess: Floats | None = None, tol: float = 0, quick: bool = False
    ) -> Floats:
        """The solution, to a residual of `tol` or of rounding. `quick` gives up on a hard system; see `converged`."""
        if self.model.longest_row <= 1 and not transposed:
            self.cost += 4 * self.model.policy_cost
            return solve_paths(self.model, self.pairs, self.gamma, b)
        if not (self.direct or self.narrow_band):
            endless = self.gamma < 1 and not self.model.leaks and int(self.pairs.min()) >= 0
            if transposed:  # with the right total, which sweeps keep, the slowest part of the error is 0
                swept = self.sweep_forward(b, b / (1 - self.gamma) if endless else b, tol)
            else:
                swept = self.sweep(b, guess, tol, endless)
            if swept is not None:
                self.converged = True
                return swept
        if self.band:
            self.converged = True
            self.cost += self.band.cost / 4
            return self.band.solve(b, transposed)
        b, x = b[self.order], np.empty(len(b))
        with np.errstate(all="ignore"):  # a system that is singular in float64 shows in the result
            x[self.order] = self.refine(
                b, np.zeros(len(b)) if guess is None else guess[self.order], transposed, tol, quick
            )
        return x

    def sweep(self, b: Floats, guess: Floats | None, tol: float, endless: bool) -> Floats | None:
        """The solution by plain sweeps, which copy little and use every core; None once they are seen to be slow.

        If the chain is `endless`, the error that all states share is known. With gamma = 1 too, it is left in.
        """
        model, gamma, stopped = self.model, self.gamma, self.pairs < 0
        if b[stopped].any():
            return None
        sweeper = Sweeper(model, gamma, None if guess is None else guess * ~stopped, self.pairs, b)
        before = math.inf
        while True:
            sweeper.follow(SWEEPS_PER_CHECK)
            self.cost += SWEEPS_PER_CHECK * model.policy_cost
            common = (sweeper.low + sweeper.high) / 2 if endless else 0.0
            error = max(sweeper.high - common, common - sweeper.low)
            shift = common * gamma / (1 - gamma) if gamma < 1 else 0.0
            sweeper.shift(shift)
            slow, before = not error < before * self.slowest_decay, error
            if self.is_settled(error, sweeper.size, tol, slow) and abs(shift) <= sweeper.size / 2:
                return sweeper.values
            if slow:
                return None

    def sweep_forward(self, b: Floats, x: Floats, tol: float) -> Floats | None:
        """The same for the transposed equations, from x."""
        before = math.inf
        while True:
            for _ in range(SWEEPS_PER_CHECK):
                previous, x = x, arrivals(self.model, self.pairs, self.gamma, x)
                x += b
            error = np.abs(x - previous).max()
            slow, before = not error < before * self.slowest_decay, error
            if self.is_settled(error, np.abs(x).max(), tol, slow):
                return x
            if slow:
                return None

    @property
    def slowest_decay(self) -> float:
        """Of the error, from check to check. On short rows, a Krylov step costs as much as a dozen sweeps."""
        return 0.7 if self.model.policy_cost < 20 * self.model.n_states else 1 / 3

    def is_settled(self, error: float, size: float, tol: float, slow: bool) -> bool:
        return error <= max(tol, (2 * self.model.rounding if slow else 2 * EPSILON) * size) < math.inf

    def refine(self, b: Floats, x: Floats, transposed: bool, tol: float, quick: bool) -> Floats:
        """Correct x by the solution for its residual, again and again."""
        matrix = self.matrix.T if transposed else self.matrix
        split, rounds, before = None, 0, math.inf
        best, least = x, math.inf
        while True:
            residual = b - x + matrix @ x
            error, scale = np.abs(residual).max(), max(np.abs(x).max(), np.abs(b).max())
            if error < least:
                best, least = x, error
            stalled, before = not error < before / 2, error
            near = 1000 * self.model.rounding * scale
            self.converged = error <= max(tol, 2 * EPSILON * scale) or (stalled and error <= near)
            if self.converged or (stalled and self.direct):
                return best if least < math.inf else x
            if not self.direct and rounds and error > near:
                if quick or (rounds >= MAX_ROUNDS and self.lu_cost == math.inf):
                    return best
                if self.cost >= self.lu_cost or rounds >= MAX_ROUNDS:
                    self.direct, x, before = True, best, math.inf
                    continue
            if self.direct:
                x = x + self.lu.solve(residual, transposed)
                continue
            if not math.isfinite(error):
                x, before, rounds = best, math.inf, rounds + 1
                if rounds > MAX_ROUNDS:
                    return best
                continue
            split = split or split_of(matrix)
            reduction = max(max(tol, EPSILON * scale) / error / 10, 1e-10)
            step, iterations, reached = bicgstab(split, residual / error, reduction, FIRST_ROUND << rounds)
            x = x + error * step
            rounds += not reached or stalled
            self.cost += (iterations + 3) * (3 * matrix.nnz + 30 * len(b))

    @cached_property
    def order(self) -> Any:
        """In this order, Gauss-Seidel solves whatever has no cycles in one sweep."""
        return search_forward(self.model, self.pairs)[0]

    @cached_property
    def matrix(self) -> Any:
        """gamma P, with its states in `order`."""
        matrix = to_matrix(self.model, self.pairs[self.order])
        position = np.empty(len(self.order), matrix.indices.dtype)
        position[self.order] = np.arange(len(self.order))
        matrix.indices = position[matrix.indices]
        matrix.data *= self.gamma
        return matrix

    @cached_property
    def lu_cost(self) -> float:
        return lu_cost(self.matrix)

    @cached_property
    def lu(self) -> SparseLU:
        factors = SparseLU(self.matrix)
        self.cost += factors.cost
        return factors


def split_of(matrix: Any) -> Split:
    matrix = matrix.tocsr()
    return Split(matrix.data, matrix.indices.astype(np.int32, copy=False), matrix.indptr.astype(np.int64))


def bicgstab(split: Split, b: Floats, reduction: float, max_iter: int) -> tuple[Floats, int, bool]:
    """Van der Vorst's BiCGSTAB, preconditioned by symmetric Gauss-Seidel. Returns x, the iterations, and success.

    SciPy's takes its inner products from BLAS, whose last bits depend on the number of threads.
    """

    def apply(y: Floats) -> Floats:  # (I - L)^-1 (I - L - U) (I - U)^-1 y, in one pass over the entries (Eisenstat)
        x = split.backward(y)
        x += split.forward(y - x)
        return x

    residual = split.forward(b / split.diagonal)
    goal = reduction**2 * inner(residual, residual)
    shadow = np.random.default_rng(0).random(len(b))  # the usual choice, the residual, breaks down on sparse rewards
    y, direction, rho = np.zeros(len(b)), residual.copy(), inner(shadow, residual)
    for iteration in range(1, max_iter + 1):
        pushed = apply(direction)
        alpha = rho / inner(shadow, pushed)
        if not math.isfinite(alpha):
            break
        y += alpha * direction
        residual -= alpha * pushed
        if inner(residual, residual) <= goal:
            return split.backward(y), iteration, True
        turned = apply(residual)
        omega = inner(turned, residual) / inner(turned, turned)
        if not math.isfinite(omega):
            break
        y += omega * residual
        residual -= omega * turned
        rho, old_rho = inner(shadow, residual), rho
        direction -= omega * pushed
        direction *= rho / old_rho * alpha / omega
        direction += residual
    return split.backward(y), iteration, False
