"""A function with its optimiser, and what the agents do with a function that estimates values."""

import numpy as np

from ... import _checks
from ..._jit import Ints, Struct, Vector, as_index, compiled, inlined, prefetch, vector_at
from ...nn import Adam, adam_step, backward, lanes
from ...nn.vectors import LANES
from ...schedules import Schedule, value_at
from .approximators import Approximator, add_gradient, compute_outputs, load_steps, outputs_at
from .elementary import F
from .steps import Steps
from .sums import TABLE_BLOCK, Sum, fade, spend
from .table_adam import TableAdam, table_adam_step

OPTIMIZERS = ("adam", "sgd")
VALUES_DIVERGED = "the values are no longer finite: try a lower critic_learning_rate"
DIVERGED = "the weights are no longer finite: try a lower learning_rate, or scale the rewards and observations down"


class Trainee(Struct):
    """The actor or the critic."""

    function: Approximator
    learning_rate: Schedule
    gain: float  # multiplies each gradient
    pace: float  # multiplies the learning rate
    uses_adam: bool
    adam: Adam
    table_adam: TableAdam
    gradient: Sum  # of the loss, so far
    trace: Sum  # the gradient that each unit of future reward will add

    def __init__(
        self, function: Approximator, learning_rate: Schedule, optimizer: str, max_grad_norm: float | None
    ) -> None:
        super().__init__(
            function=function, learning_rate=learning_rate, gradient=Sum(function.shape), trace=Sum(function.shape)
        )
        self.gain = self.pace = 1.0
        if optimizer == "adam" and function.is_table:
            limit = np.inf if max_grad_norm is None else _checks.positive("max_grad_norm", max_grad_norm)
            self.rebind(uses_adam=True, table_adam=TableAdam(function.weights.params.size, limit))
        elif optimizer == "adam":
            self.rebind(uses_adam=True, adam=Adam(function.weights, max_grad_norm=max_grad_norm))


@compiled
def step_against(trainee: Trainee, terms: Sum, factor: float, keep: float, step: int) -> None:
    """Take one step against the gradient `factor * terms`, then multiply the terms by `keep`."""
    weights, learning_rate = trainee.function.weights, trainee.pace * value_at(trainee.learning_rate, step)
    factor *= trainee.gain
    if trainee.uses_adam and not trainee.function.is_table:
        grads, values, factor = weights.grads, terms.values, factor * terms.scale
        for i in range(0, len(grads), LANES):
            lanes.store(grads, i, factor * lanes.load(values, i))
        fade(terms, keep)
        adam_step(trainee.adam, learning_rate)
        return
    if trainee.uses_adam:
        finite = table_adam_step(trainee.table_adam, weights, terms, factor, learning_rate)
    else:
        finite = spend(terms, weights, -learning_rate * factor)
    fade(terms, keep)
    if not finite:
        raise FloatingPointError(DIVERGED)


@inlined
def learn_from_deltas(trainee: Trainee, rows: int, step: int) -> None:
    """Take one step against the gradient that the function's first deltas give. Two cases need no sum."""
    function = trainee.function
    if function.is_network and trainee.uses_adam:
        _step_network(trainee, rows, step)
    elif function.is_table and not trainee.uses_adam and rows == 1:
        _step_row(trainee, step)
    else:
        add_gradient(function, rows, trainee.gradient)
        step_against(trainee, trainee.gradient, 1.0, 0.0, step)


@compiled
def _step_network(trainee: Trainee, rows: int, step: int) -> None:
    function = trainee.function
    deltas, gain = vector_at(function.deltas, 0, rows * function.deltas.shape[1]), trainee.gain
    for i in range(0, len(deltas), LANES):
        lanes.store(deltas, i, gain * lanes.load(deltas, i))
    backward(function.network, function.tape, rows)
    adam_step(trainee.adam, trainee.pace * value_at(trainee.learning_rate, step))


@compiled
def _step_row(trainee: Trainee, step: int) -> None:
    entries, deltas = outputs_at(trainee.function, 0), trainee.function.deltas[0]
    factor = F(-trainee.gain * trainee.pace * value_at(trainee.learning_rate, step))
    for i in range(len(entries)):
        moved = entries[i] + factor * deltas[i]
        if not abs(moved) < np.inf:
            raise FloatingPointError(DIVERGED)
        entries[i] = moved


@compiled
def prefetch_state(table: Trainee, state: int) -> None:
    """Start to load what a large table and its trace hold of a state, so that the waits overlap."""
    weights, trace = table.function.weights.params, table.trace
    first = state * table.function.deltas.shape[1]
    for entry in (first, first + table.function.deltas.shape[1] - 1):
        prefetch(np.int64(weights.ctypes.data) + entry * weights.itemsize)
        if trace.n_live:
            prefetch(np.int64(trace.values.ctypes.data) + entry * weights.itemsize)
            prefetch(np.int64(trace.freshness.ctypes.data) + entry // TABLE_BLOCK * trace.freshness.itemsize)


@compiled
def estimate_values(critic: Approximator, steps: Steps, picks: Ints, values: Vector) -> None:
    """Set `values[picks]` to the critic's outputs, for any number of picks."""
    room = len(critic.states)
    for first in range(0, len(picks), room):
        batch = vector_at(picks, first, min(room, len(picks) - first))
        load_steps(critic, steps, batch)
        compute_outputs(critic, 0, len(batch))
        for row in range(len(batch)):
            value = outputs_at(critic, row)[0]
            if not abs(value) < np.inf:
                raise FloatingPointError(VALUES_DIVERGED)
            values[as_index(batch[row])] = value


@compiled
def value_errors(critic: Approximator, steps: Steps, picks: Ints, unit: float, weight: float) -> None:
    """Evaluate the critic's rows, and set its deltas for the loss `weight * (value - return)^2 / (2 * unit)`.

    A step's value is `unit` times its span times the critic's output.
    """
    compute_outputs(critic, 0, len(picks))
    for row in range(len(picks)):
        t = as_index(picks[row])
        span = steps.spans[t]
        critic.deltas[row, 0] = weight * span * (unit * span * outputs_at(critic, row)[0] - steps.returns[t])
