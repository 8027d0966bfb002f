"""The long-run structure of a policy's Markov chain."""

import numpy as np

from .._core.graphs import search_back
from .._core.model import Model
from ..mdp.policies import of_pairs, to_matrix
from ..mdp.storage import Bools, Floats, Ints, owners
from .linear import LinearSystem


def never_ends(model: Model, pairs: Ints) -> Bools:
    """The states from which the policy has no chance of ending the episode."""
    followed = np.zeros(model.n_pairs, np.bool_)
    followed[pairs[pairs >= 0]] = True
    return search_back(model, of_pairs(model.ends, pairs, True), followed)[1] < 0


def advantages(model: Model, pairs: Ints, values: Floats, gamma: float) -> Floats:
    """The policy's backup of `values`, less `values`. Summed as differences, it is exact where the values are level."""
    prob, next_state, row_start = model.rows(pairs)
    state = owners(row_start)
    change = np.bincount(state, prob * (values[next_state] - values[state]), len(pairs))
    ending = (1 - np.bincount(state, prob, len(pairs))) * of_pairs(model.ends, pairs)
    return of_pairs(model.reward, pairs) + gamma * (change - ending * values) - (1 - gamma) * values


class RecurrentClasses:
    """The sets of states that the policy never leaves, and roams for ever.

    `states` lists their members, and `label` gives the class of each of those, from 0 to `count`.
    """

    def __init__(self, model: Model, pairs: Ints) -> None:
        from scipy.sparse.csgraph import connected_components

        self.model, self.pairs = model, pairs
        self.matrix = to_matrix(model, pairs)
        self.matrix.sum_duplicates()  # SciPy's search needs each edge once
        count, component = connected_components(self.matrix, connection="strong")
        source = component[owners(self.matrix.indptr)]
        closed = np.ones(count, np.bool_)
        closed[source[source != component[self.matrix.indices]]] = False
        closed[component[of_pairs(model.ends, pairs, True)]] = False
        self.states = np.flatnonzero(closed[component])
        self.label = (np.cumsum(closed) - 1)[component[self.states]]
        self.count = int(closed.sum())

    def stopped_at(self, states: Ints, gamma: float = 1.0) -> LinearSystem:
        """The equations of the chain that stops on reaching one of these states."""
        pairs = self.pairs.copy()
        pairs[states] = -1
        return LinearSystem(self.model, pairs, gamma)

    def totals(self, per_state: Floats) -> Floats:
        """The sum over each class."""
        return np.bincount(self.label, per_state[self.states], self.count).astype(float)

    def stationary(self) -> tuple[Floats, Ints, LinearSystem]:
        """The stationary distribution within each class, an anchor state in each, and the chain stopped at those.

        A state's share is proportional to its visits between two visits to the anchor. Those would overflow if the
        anchor were rarely seen, so it is the state that a slightly discounted chain visits most.
        """
        member = np.zeros(self.model.n_states)
        member[self.states] = 1
        visits = self.stopped_at(np.flatnonzero(member == 0), 1 - 1e-9).solve(member, transposed=True, tol=1e-3)
        by_visits = np.lexsort((-visits[self.states], self.label))
        anchors = self.states[by_visits[np.searchsorted(self.label[by_visits], np.arange(self.count))]]
        system = self.stopped_at(anchors)
        shares = system.solve(self.matrix[anchors].sum(axis=0), transposed=True).clip(0) * member
        shares[self.states] /= self.totals(shares)[self.label]
        return shares, anchors, system
