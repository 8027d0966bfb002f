"""Reading and updating values, in a table or linear in features.

The weights have a row for each feature, and a column for each action (one column for state values). A loop first turns
an observation into a *place*, a number that stands for its features: a row of a table, a row of the feature matrix, or
a slot that holds its active tiles. A plain table is read and updated in line, and anything else through a call.
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from ..._jit import Ints, Matrix, Struct, Vector, aligned_zeros, as_index, compiled, inlined, vector_at
from ..._jit.blocks import BLOCK, add_multiple, dot, first_lanes, load, splat, store
from ...envs.interface import Senses
from ...envs.run import Run
from ...features import CELLS, GROUPS, ROWS, STATES, TILES, Coder, find_tiles
from ...schedules import Schedule, value_at
from .traces import Traces, catch_up, clear, fade, mark, show, step_dense

# Far beyond any real value, and far enough from overflow that the weights are still finite when it is reached.
LARGEST_ERROR = 1e100
DIVERGED = (
    "learning has diverged: the values are growing without bound, or are not finite. Try a lower learning_rate. "
    "Off-policy bootstrapping with features can diverge at any rate, and so can gamma=1 if episodes never end"
)


class Scratch(Struct):
    """Working arrays for reading values. A run has its own, and so has each policy."""

    row: Vector  # this and `mean` have room for whole blocks
    mean: Vector  # of the two sets of double learning
    active: Ints  # the active tiles of each slot

    changing = growing = ("active",)
    unsaved = ("row", "mean")

    def __init__(self, coder: Coder, n_columns: int, n_slots: int = 1) -> None:
        row, mean = aligned_zeros((2, n_columns + -n_columns % BLOCK))
        super().__init__(row=row, mean=mean, active=np.zeros(n_slots * coder.n_tilings, np.int64))
        self.least_active, self.n_features = len(self.active), coder.n_features

    def check(self) -> None:
        if len(self.active) < self.least_active or not ((self.active >= 0) & (self.active < self.n_features)).all():
            raise ValueError("the active tiles are out of range")


class ValueRun(Run):
    """A run that learns values."""

    coder: Coder
    weights: Matrix
    plain: bool  # a table without traces
    scratch: Scratch  # not needed for a plain table of states
    slot_mask: int  # the number of its slots, less 1

    learning_rate: Schedule
    visits: Matrix  # empty unless the step size falls with them
    visit_scale: float
    visit_power: float

    lam: float
    replacing: bool
    traces: Traces  # only if lam > 0

    unsaved: ClassVar[tuple[str, ...]] = ("coder", "visit_scale", "visit_power", "lam")
    for_acting = ("weights",)

    def cut_episode(self) -> None:
        if self.lam:
            clear(self.traces, self.weights)

    def drive(self, step_limit: int, episode_limit: int) -> Iterator[None]:
        if self.lam:
            show(self.traces, self.weights, False)
        try:
            yield from super().drive(step_limit, episode_limit)
        finally:
            if self.lam:
                show(self.traces, self.weights, True)


@inlined
def locate(run: ValueRun, scratch: Scratch, senses: Senses, slot: int) -> int:
    """The place of an observation. With tile coding it lasts until the slot is used again."""
    if run.coder.kind == STATES:
        return senses.state
    return as_index(_locate(run.coder, scratch, senses, slot))


@inlined
def here(run: ValueRun) -> int:
    """The place of the run's observation. Steps take the slots in turn, so the last few places stay valid."""
    return locate(run, run.scratch, run.env, run.steps & run.slot_mask)


@inlined
def _active_tiles(coder: Coder, scratch: Scratch, slot: int) -> Ints:
    return vector_at(scratch.active, slot * len(coder.value), len(coder.value))


@compiled
def _locate(coder: Coder, scratch: Scratch, senses: Senses, slot: int) -> int:
    if coder.kind == GROUPS:
        return coder.groups[senses.state]
    if coder.kind == ROWS:
        return senses.state
    active = _active_tiles(coder, scratch, slot)
    find_tiles(coder, senses.obs, active)
    return active[0] if coder.kind == CELLS else slot


@inlined
def _features(coder: Coder, scratch: Scratch, place: int) -> tuple[Ints, Vector]:
    """The numbers and the values of the features that are not 0."""
    if coder.kind == TILES:
        return _active_tiles(coder, scratch, place), coder.value
    begin, end = coder.first[as_index(place)], coder.first[as_index(place + 1)]
    return vector_at(coder.index, 0 if coder.dense else begin, end - begin), vector_at(coder.value, begin, end - begin)


@inlined
def _product(run: ValueRun, index: Ints, value: Vector, column: int) -> float:
    weights = run.weights
    if run.coder.dense and weights.shape[1] == 1:
        return dot(value, weights)
    product = 0.0
    for i in range(len(index)):
        product += value[i] * weights[as_index(index[i]), as_index(column)]
    return product


@inlined
def _sum_rows(weights: Matrix, index: Ints, value: Vector | None, out: Vector) -> None:
    """`out = value @ weights[index]`, where None stands for ones."""
    n_columns, start = weights.shape[1], 0
    while start < n_columns:
        even, odd, lanes = splat(0.0), splat(0.0), first_lanes(n_columns - start)
        for i in range(len(index)):  # two sums in turn halve the wait
            row = load(weights, index[i] * n_columns + start, lanes, 0.0)
            even, odd = odd, even + (row if value is None else value[i] * row)
        store(out, start, BLOCK, even + odd)
        start += BLOCK


@compiled
def _combine(run: ValueRun, scratch: Scratch, place: int) -> None:
    index, value = _features(run.coder, scratch, place)
    if run.weights.shape[1] == 1:
        scratch.row[0] = _product(run, index, value, 0)
    else:
        _sum_rows(run.weights, index, value, scratch.row)


@inlined
def read(run: ValueRun, scratch: Scratch, place: int) -> Vector:
    """The values at a place, one for each column, as the weights stand. They last until the next read or update."""
    n_columns = run.weights.shape[1]
    if run.coder.kind < TILES:
        return vector_at(run.weights, place * n_columns, n_columns)
    _combine(run, scratch, place)
    return vector_at(scratch.row, 0, n_columns)


@compiled
def _catch_up(run: ValueRun, place: int) -> None:
    if run.coder.kind < TILES:
        catch_up(run.traces, run.weights, as_index(place))
    elif not run.coder.dense:
        index, _ = _features(run.coder, run.scratch, place)
        for i in range(len(index)):
            catch_up(run.traces, run.weights, as_index(index[i]))


@inlined
def look(run: ValueRun, place: int) -> Vector:
    """`read` for the run's own loop, during which traces leave the weights behind."""
    if run.plain:
        return vector_at(run.weights, place * run.weights.shape[1], run.weights.shape[1])
    if run.lam:
        _catch_up(run, place)
    return read(run, run.scratch, place)


@inlined
def checked(error: float) -> float:
    if not abs(error) < LARGEST_ERROR:
        raise FloatingPointError(DIVERGED)
    return error


@inlined
def _count_visit(run: ValueRun, row: int, column: int, visit: float) -> float:
    """The factor by which visits have lowered an entry's step size."""
    if not len(run.visits):
        return 1.0
    run.visits[row, column] += visit
    factor = run.visit_scale / (run.visit_scale - 1 + run.visits[row, column])
    return factor if run.visit_power == 1 else factor**run.visit_power


@inlined
def step_size(run: ValueRun) -> float:
    """The learning rate of the step that has just been taken."""
    return value_at(run.learning_rate, run.steps - 1)


@inlined
def update_entry(run: ValueRun, row: int, column: int, target: float, rate: float, visit: float) -> None:
    """Move an entry of a table toward a target, and add `visit` to its count."""
    row, column = as_index(row), as_index(column)
    value = run.weights[row, column]
    error = checked(target - value)
    run.weights[row, column] = value + rate * _count_visit(run, row, column, visit) * error


@inlined
def update(run: ValueRun, place: int, column: int, target: float, rate: float) -> None:
    """Move a value toward a target by a semi-gradient step. The run must have no traces."""
    if run.plain:
        update_entry(run, place, column, target, rate, 1.0)
    else:
        _update_linear(run, place, column, target, rate)


@compiled
def _update_linear(run: ValueRun, place: int, column: int, target: float, rate: float) -> None:
    if run.coder.kind == TILES:
        update_tiles(run, place, column, target, rate)
        return
    index, value = _features(run.coder, run.scratch, place)
    change = checked(rate * (target - _product(run, index, value, column)))
    if run.coder.dense and run.weights.shape[1] == 1:
        add_multiple(run.weights, change, value)
    else:
        for i in range(len(index)):
            run.weights[as_index(index[i]), as_index(column)] += change * value[i]


@inlined
def tiles_here(run: ValueRun) -> int:
    """`here` for tile coding, without a call."""
    slot = run.steps & run.slot_mask
    find_tiles(run.coder, run.env.obs, _active_tiles(run.coder, run.scratch, slot))
    return slot


@inlined
def look_at_tiles(run: ValueRun, place: int) -> Vector:
    """`look` for tile coding without traces, without a call."""
    _sum_rows(run.weights, _active_tiles(run.coder, run.scratch, place), None, run.scratch.row)
    return vector_at(run.scratch.row, 0, run.weights.shape[1])


@inlined
def update_tiles(run: ValueRun, place: int, column: int, target: float, rate: float) -> None:
    """`update` for tile coding, where every feature is 0 or 1."""
    active, weights, column = _active_tiles(run.coder, run.scratch, place), run.weights, as_index(column)
    even, odd = 0.0, 0.0
    for i in range(len(active)):
        even, odd = odd, even + weights[as_index(active[i]), column]
    change = checked(rate * (target - (even + odd)))
    for i in range(len(active)):
        weights[as_index(active[i]), column] += change


@compiled
def update_traced(run: ValueRun, place: int, column: int, target: float, ratio: float, carry: bool) -> None:
    """A step of TD(lambda): `z = ratio * (gamma * lam * z + x); w += learning_rate * error * z`.

    Without `carry` the traces start afresh.
    """
    traces, weights, place, column = run.traces, run.weights, as_index(place), as_index(column)
    decay = ratio * run.gamma * run.lam if carry else 0.0
    if run.coder.dense:
        index, value = _features(run.coder, run.scratch, place)
        change = checked(step_size(run) * (target - _product(run, index, value, column)))
        step_dense(traces, weights, value, column, decay, ratio, change, run.replacing)
        return
    _catch_up(run, place)
    fade(traces, weights, decay)
    if run.coder.kind < TILES:
        error = checked(target - weights[place, column])
        mark(traces, place, column, ratio * _count_visit(run, place, column, 1.0), run.replacing)
    else:
        index, value = _features(run.coder, run.scratch, place)
        error = checked(target - _product(run, index, value, column))
        for i in range(len(index)):
            mark(traces, as_index(index[i]), column, ratio * value[i], run.replacing)
    traces.total += step_size(run) * error * traces.scale
