"""Make an undiscounted model safe to iterate on.

With gamma = 1, the Bellman equation has one solution, which every method finds, if each state can end its episode and
each endless cycle loses reward. A set of states that can be roamed for ever at no cost breaks that, so it is merged
into one state, which may also "rest": stay there, for a total of 0. What is left to break it is an error.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from .._core.graphs import drop_dead_ends, head_for, search_back
from .._core.model import Model
from ..mdp.policies import of_pairs, to_matrix
from ..mdp.storage import Bools, Floats, Ints, owners, starts


class NoFiniteValue(Exception):
    """Its arguments are a state's index and the reason. The public functions put the state's label to it."""


def free_steps(model: Model) -> Bools:
    """The pairs that pay nothing, and cannot end the episode."""
    return (model.reward == 0) & ~model.ends


def end_components(model: Model, candidates: Bools) -> tuple[Bools, Ints]:
    """The largest sets of states that can be roamed for ever by candidate pairs alone.

    Returns which pairs stay inside their set, and a group for each state: its set, or else a group of its own.
    """
    inside, group = np.zeros(model.n_pairs, np.bool_), np.arange(model.n_states)
    pairs = np.flatnonzero(candidates & ~model.ends)
    if not len(pairs):
        return inside, group
    owner, rows = np.searchsorted(model.pair_start, pairs, side="right") - 1, to_matrix(model, pairs)
    # A pair that only stays put is inside whatever happens. Set aside, it cannot hold up the dropping of dead ends.
    kept = leaves_group(rows, owner, group)
    inside[pairs[~kept]] = True
    while kept.any():
        pairs, owner, rows = pairs[kept], owner[kept], rows[kept]
        entering = rows.tocsc()
        kept = np.ones(len(pairs), np.bool_)
        drop_dead_ends(kept, owner, entering.indptr.astype(np.int64), entering.indices.astype(np.int64))
        group = components(rows[kept], owner[kept], "strong")
        leaving = kept & leaves_group(rows, owner, group)
        if not leaving.any():
            inside[pairs[kept]] = True
            return inside, group
        kept &= ~leaving
    return inside, np.arange(model.n_states)


def plateaus(model: Model, values: Floats, flatness: float) -> tuple[Bools, Ints]:
    """Like `end_components`, for the sets joined by free steps that change the value by at most `flatness`."""
    pairs, inside = np.flatnonzero(free_steps(model)), np.zeros(model.n_pairs, np.bool_)
    owner, rows = owners(model.pair_start)[pairs], to_matrix(model, pairs)
    steep = np.abs(values[rows.indices] - values[owner].repeat(np.diff(rows.indptr))) > flatness
    level = ~np.logical_or.reduceat(steep, rows.indptr[:-1])
    group = components(rows[level], owner[level], "weak")
    if level.any():  # to merge them may close a free cycle
        merged = Merger(model, inside, group, may_rest=False).model
        group = end_components(merged, free_steps(merged))[1][group]
        inside[pairs] = ~leaves_group(rows, owner, group)
    return inside, group


def components(rows: Any, owner: Ints, connection: str) -> Ints:
    """The component of each state, in the graph with an edge from the owner of each row to each of its next states."""
    from scipy.sparse.csgraph import connected_components

    edges, n = rows.tocoo(), rows.shape[1]
    # This gives each edge once, as SciPy needs.
    graph = scipy.sparse.csr_array((edges.data, (owner[edges.row], edges.col)), shape=(n, n))
    return connected_components(graph, connection=connection)[1].astype(np.int64)


def leaves_group(rows: Any, owner: Ints, group: Ints) -> Bools:
    crossing = group[rows.indices] != group[owner].repeat(np.diff(rows.indptr))
    return np.logical_or.reduceat(crossing, rows.indptr[:-1])


@dataclass
class Merger:
    """A model with each end component merged into one state, and the way between the two models."""

    original: Model
    inside: Bools
    group: Ints
    may_rest: bool

    def __post_init__(self) -> None:
        original, owner = self.original, owners(self.original.pair_start)
        n_groups = int(self.group.max()) + 1
        resting = np.unique(self.group[owner[self.inside]]) if self.may_rest else np.empty(0, np.int64)
        source = np.concatenate([np.flatnonzero(~self.inside), np.full(len(resting), -1)])
        group_of_pair = np.concatenate([self.group[owner[~self.inside]], resting])
        self.source = source[np.argsort(group_of_pair, kind="stable")]  # each new pair's old one, or -1 for resting
        prob, column, row_start = original.rows(self.source)
        self.model = Model(
            starts(np.bincount(group_of_pair, minlength=n_groups)),
            np.zeros(len(source), np.int32),
            of_pairs(original.reward, self.source),
            of_pairs(original.ends, self.source, True),
            row_start,
            self.group.astype(np.int32)[column],
            prob,
        )

    def member(self, merged_state: int) -> int:
        return int(np.argmax(self.group == merged_state))

    def merge_values(self, values: Floats) -> Floats:
        merged = np.full(self.model.n_states, -np.inf)
        np.maximum.at(merged, self.group, values)
        return merged

    def merge_policy(self, pairs: Ints) -> Ints:
        """Each set leaves as one of its members does, or else takes its last pair, which is to rest."""
        merged = np.where(np.diff(self.model.pair_start), self.model.pair_start[1:] - 1, -1)
        followed = np.flatnonzero(np.isin(self.source, pairs[pairs >= 0]))
        merged[owners(self.model.pair_start)[followed]] = followed
        return merged

    def expand(self, values: Floats, merged_pairs: Ints) -> tuple[Floats, Ints]:
        """In each set, one state takes the way out and the others head for it. To rest, all take any pair inside."""
        owner = owners(self.original.pair_start)
        exits = of_pairs(self.source, merged_pairs, -1)
        exits = exits[exits >= 0]
        is_exit = np.zeros(self.original.n_states, np.bool_)
        is_exit[owner[exits]] = True
        distance = search_back(self.original, is_exit, self.inside)[1]
        pairs = head_for(self.original, distance, self.inside)
        resting = np.flatnonzero(self.inside & (distance < 0)[owner])[::-1]
        pairs[owner[resting]] = resting
        pairs[owner[exits]] = exits
        return values[self.group], pairs


def states_that_can_end(model: Model) -> Bools:
    """Those that are terminal, or have a pair that may end the episode."""
    can_end = model.pair_start[1:] == model.pair_start[:-1]
    can_end[np.searchsorted(model.pair_start, np.flatnonzero(model.ends), side="right") - 1] = True
    return can_end


def way_out(model: Model) -> tuple[Any, int, Ints]:
    """The states, nearest to an ending first; the greatest distance; and a policy that ends every episode."""
    order, distance = search_back(model, states_that_can_end(model))
    if len(order) < model.n_states:
        raise NoFiniteValue(
            int(distance.argmin()), "no policy ends the episode from there or stops its rewards, so they never add up"
        )
    return order, int(distance.max()), head_for(model, distance)
