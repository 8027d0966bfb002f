"""The long-run structure of a policy's Markov chain."""

from functools import cached_property

import numpy as np

from .._core.graphs import search_back, search_forward
from .._core.linear import arrivals
from .._core.model import Model
from ..mdp.policies import of_pairs
from ..mdp.storage import Bools, Floats, Ints
from .linear import LinearSystem


def never_ends(model: Model, pairs: Ints) -> Bools:
    """The states from which the policy has no chance of ending the episode."""
    followed = np.zeros(model.n_pairs, np.bool_)
    followed[pairs[pairs >= 0]] = True
    return search_back(model, of_pairs(model.ends, pairs, True), followed)[1] < 0


class RecurrentClasses:
    """The sets of states that the policy never leaves, and roams for ever.

    `states` lists their members, and `label` gives the class of each of those, from 0 to `count`. With `start`
    probabilities, only the states that they reach count, and `pairs` has -1 for the others.
    """

    def __init__(self, model: Model, pairs: Ints, start: Floats | None = None) -> None:
        reached, label = search_forward(model, pairs, None if start is None else start > 0)
        self.model, self.pairs = model, np.full(model.n_states, -1)
        self.pairs[reached] = pairs[reached]
        self.is_member, self.count = label >= 0, int(label.max()) + 1
        self.states = np.flatnonzero(self.is_member)
        self.label = label[self.states]
        self.converged = True  # whether all equations so far were solved

    def stopped_at(self, states: Ints | Bools, gamma: float = 1.0) -> LinearSystem:
        """The equations of the chain that stops on reaching one of these states."""
        pairs = self.pairs.copy()
        pairs[states] = -1
        return LinearSystem(self.model, pairs, gamma)

    def totals(self, per_state: Floats) -> Floats:
        """The sum over each class."""
        return np.bincount(self.label, per_state[self.states], self.count).astype(float)

    @cached_property
    def visits(self) -> tuple[Floats, bool]:
        """The visits to each state, roughly; and whether the chain mixes so fast that they are the stationary ones."""
        nearly_endless, start = self.stopped_at(~self.is_member, 1 - 1e-9), self.is_member.astype(float)
        if not nearly_endless.narrow_band:
            settled = self.stopped_at(~self.is_member).sweep_forward(np.zeros(len(start)), start, tol=0)
            if settled is not None:
                return settled, True
        return nearly_endless.solve(start, transposed=True, tol=1e-3), False

    @cached_property
    def anchors(self) -> Ints:
        """The most visited state of each class. Counts of visits between two to a rare one would overflow."""
        visits, most = self.visits[0][self.states], np.full(self.count, -np.inf)
        np.fmax.at(most, self.label, visits)
        anchors, candidates = np.empty(self.count, np.int64), np.flatnonzero(~(visits < most[self.label]))[::-1]
        anchors[self.label[candidates]] = self.states[candidates]
        return anchors

    @cached_property
    def anchored(self) -> LinearSystem:
        return self.stopped_at(self.anchors)

    @cached_property
    def shares(self) -> Floats:
        """The stationary distribution within each class, which is that of the visits between two to its anchor."""
        visits, mixes_fast = self.visits
        if not mixes_fast:
            at_anchors = np.zeros(len(visits))
            at_anchors[self.anchors] = 1
            guess = np.zeros(len(visits))
            with np.errstate(all="ignore"):
                guess[self.states] = visits[self.states] / visits[self.anchors][self.label]
            first_steps = arrivals(self.model, self.pairs, 1.0, at_anchors)
            visits = self.anchored.solve(first_steps, transposed=True, guess=np.nan_to_num(guess, posinf=0, neginf=0))
            self.converged &= self.anchored.converged
        with np.errstate(over="ignore", invalid="ignore"):
            shares = visits.clip(0) * self.is_member
            shares[self.states] /= self.totals(shares)[self.label]
        self.converged &= bool(np.isfinite(shares).all())
        return shares

    def relative_values(self, excess: Floats) -> Floats:
        """A solution of x = excess + P x, where the mean of `excess` in each class is 0."""
        live = self.pairs >= 0
        if self.count == 1 and self.visits[1] and not self.model.ends[self.pairs[live]].any():
            values = LinearSystem(self.model, self.pairs, 1.0).sweep(excess * live, None, tol=0, endless=True)
            if values is not None:
                return values
        excess = excess * live
        excess[self.anchors] = 0
        values = self.anchored.solve(excess)
        self.converged &= self.anchored.converged
        return values
