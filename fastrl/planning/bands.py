"""Banded LU for a chain that moves by short steps, but for jumps to a few hubs: a reset, a replacement, a stop."""

from dataclasses import dataclass

import numpy as np

from .._core.linear import Band
from .._core.model import Model
from ..mdp.policies import of_pairs
from ..mdp.storage import Floats, Ints, owners

MAX_HUBS = 8
SHORT_STEP = 50  # states
SAMPLE = 200  # rows


@dataclass
class BandWithHubs:
    """The factors of the chain that ends on entering a hub, and Woodbury's formula to carry on from there."""

    band: Band
    hubs: Ints
    reach: Floats  # (hubs, S): the discounted chance that each hub is the next one entered
    returns: Floats  # (hubs, hubs): the discounted visits to each hub from each

    @property
    def cost(self) -> float:
        return self.band.cost

    def solve(self, b: Floats, transposed: bool = False) -> Floats:
        if transposed:
            b = b.copy()
            b[self.hubs] += np.einsum("hs,s->h", self.reach, b) @ self.returns
            return self.band.solve(b, transposed)
        x = self.band.solve(b)
        return x + np.einsum("h,hs->s", self.returns @ x[self.hubs], self.reach)


def band_with_hubs(model: Model, pairs: Ints, gamma: float, max_cost: float) -> BandWithHubs | None:
    """Like `Band.factor`. A sample of rows finds the hubs, since only speed depends on them."""
    n = model.n_states
    if n < 2 * SAMPLE or model.longest_row > SHORT_STEP:
        return None
    sample = np.arange(0, n, n // SAMPLE)
    _, column, row_start = model.rows(pairs[sample])
    hubs = np.unique(column[np.abs(column - sample[owners(row_start)]) > SHORT_STEP]).astype(np.int64)
    if not 0 < len(hubs) <= MAX_HUBS:
        return None

    prob, column, row_start = model.rows(pairs)
    owner, ends, entering = owners(row_start), of_pairs(model.ends, pairs), []
    for hub in hubs:  # each jump gives way to an entry of 0 on the diagonal
        jumps = np.flatnonzero(column == hub)
        entering.append(np.bincount(owner[jumps], gamma * prob[jumps], n).astype(float))
        prob[jumps], column[jumps], ends[owner[jumps]] = 0, owner[jumps], True
    chain = Model(np.arange(n + 1), np.zeros(n, np.int32), np.zeros(n), ends, row_start, column, prob)
    band = Band.factor(chain, np.where(pairs < 0, -1, np.arange(n)), gamma, max_cost)
    if not band:
        return None
    reach = np.array([band.solve(chances) for chances in entering])
    escape = np.eye(len(hubs)) - reach[:, hubs].T
    if not np.isfinite(reach).all() or np.linalg.norm(escape, -2) < 1e-6:  # too many digits would cancel
        return None
    return BandWithHubs(band, hubs, reach, np.linalg.inv(escape))
