"""Eligibility traces, applied lazily, so that a step costs only the rows of weights that it reads.

The textbook step is `z *= decay; z[visited] += 1; w += step * z`, over all of z. Here z is `scale * eligibility`, so a
decay changes one number, and `total` sums `step * scale`. A row of w is then behind by `eligibility * (total - paid)`,
and catches up when it is read. Before a small `scale` costs precision, all rows catch up and it returns to 1.
"""

import numpy as np

from ..._jit import Flags, Index, Ints, Matrix, Struct, Vector, as_index, compiled, inlined
from ..._jit.blocks import BLOCK, first_lanes, load, store, where_above

SMALLEST_SCALE, LARGEST_SCALE = 2.0**-16, 2.0**4
NEGLIGIBLE_TRACE = 1e-12


class Traces(Struct):
    eligibility: Matrix
    paid: Vector  # `total` when each row last caught up
    scale: float
    total: float

    # The rows that have a trace.
    rows: Ints
    n_rows: Index
    has_trace: Flags

    # Between runs users see weights that are up to date. Keeping those would make rounding depend on the pauses.
    shown: bool
    behind: Matrix  # meanwhile, those rows as they were

    changing = ("rows", "n_rows", "shown")

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__(
            eligibility=np.zeros(shape),
            paid=np.zeros(shape[0]),
            scale=1.0,
            rows=np.zeros(shape[0], np.int64),
            has_trace=np.zeros(shape[0], bool),
            behind=np.zeros(shape),
        )

    def check(self) -> None:
        has_trace = np.flatnonzero(self.has_trace)
        if self.n_rows != len(has_trace) or not np.array_equal(np.sort(self.rows[: self.n_rows]), has_trace):
            raise ValueError("the list of eligibility traces is damaged")


@inlined
def catch_up(traces: Traces, weights: Matrix, row: int) -> None:
    owed = traces.total - traces.paid[row]
    traces.paid[row] = traces.total
    for column in range(weights.shape[1]):
        weights[row, column] += owed * traces.eligibility[row, column]


@inlined
def mark(traces: Traces, row: int, column: int, amount: float, replace: bool) -> None:
    """Add to a trace, or replace it. Its row must have caught up."""
    if not traces.has_trace[row]:
        traces.rows[traces.n_rows], traces.has_trace[row], traces.paid[row] = row, True, traces.total
        traces.n_rows += 1
    traces.eligibility[row, column] = amount / traces.scale + (0.0 if replace else traces.eligibility[row, column])


@inlined
def fade(traces: Traces, weights: Matrix, decay: float) -> None:
    traces.scale *= decay
    if not SMALLEST_SCALE <= traces.scale <= LARGEST_SCALE:
        _rescale(traces, weights)


@compiled
def _rescale(traces: Traces, weights: Matrix) -> None:
    n_kept, scale = 0, traces.scale
    for i in range(traces.n_rows):
        row, kept = as_index(traces.rows[i]), False
        owed = traces.total - traces.paid[row]
        for column in range(weights.shape[1]):
            trace = traces.eligibility[row, column]
            weights[row, column] += owed * trace
            matters = abs(trace * scale) > NEGLIGIBLE_TRACE
            traces.eligibility[row, column] = trace * scale if matters else 0.0
            kept |= matters
        traces.rows[as_index(n_kept)], traces.has_trace[row], traces.paid[row] = row, kept, 0.0
        n_kept += kept
    traces.n_rows, traces.scale, traces.total = n_kept, 1.0, 0.0


@compiled
def step_dense(
    traces: Traces, weights: Matrix, x: Vector, column: int, decay: float, ratio: float, change: float, replace: bool
) -> None:
    """The textbook step. Dense features read every row at every step, so nothing is gained by waiting."""
    z, one_column = traces.eligibility, weights.shape[1] == 1
    for start in range(0, z.size, BLOCK):
        lanes = first_lanes(z.size - start)
        trace = load(z, start, lanes, 0.0) * decay
        trace = where_above(trace * trace, NEGLIGIBLE_TRACE**4, trace, 0.0)
        if one_column:
            visit = ratio * load(x, start, lanes, 0.0)
            trace = where_above(visit, 0.0, visit, trace) if replace else trace + visit
        store(z, start, z.size - start, trace)
        store(weights, start, z.size - start, load(weights, start, lanes, 0.0) + change * trace)
    for row in range(0 if one_column else len(x)):
        added = ratio * x[row] - (x[row] * z[row, as_index(column)] if replace else 0.0)
        z[row, as_index(column)] += added
        weights[row, as_index(column)] += change * added


@compiled
def show(traces: Traces, weights: Matrix, shown: bool) -> None:
    """Bring the weights up to date for users, or undo that. A row that a user has written to stays as it is."""
    if shown == traces.shown:
        return
    traces.shown = shown
    for i in range(traces.n_rows):
        row, untouched = traces.rows[i], True
        for column in range(weights.shape[1]):
            if shown:
                traces.behind[i, column] = weights[row, column]
            value = traces.behind[i, column] + (traces.total - traces.paid[row]) * traces.eligibility[row, column]
            if shown:
                weights[row, column] = value
            untouched &= weights[row, column] == value
        if not shown:
            if not untouched:
                traces.paid[row] = traces.total
            for column in range(weights.shape[1]):
                weights[row, column] = traces.behind[i, column] if untouched else weights[row, column]
                traces.behind[i, column] = 0.0  # so that equal runs save equal files


@compiled
def clear(traces: Traces, weights: Matrix) -> None:
    show(traces, weights, False)
    fade(traces, weights, 0.0)
