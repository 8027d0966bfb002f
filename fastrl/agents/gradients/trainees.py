"""A function with its optimiser, and what the agents do with a function that estimates values."""

import numpy as np

from ..._jit import Ints, Struct, Vector, as_index, compiled, inlined, vector_at
from ...nn import Adam, adam_step, backward, lanes
from ...nn.vectors import LANES
from ...schedules import Schedule, value_at
from .approximators import Approximator, add_gradient, compute_outputs, deltas_of, load_steps, outputs_of, table_row
from .steps import Steps
from .sums import Sum, fade, spend

OPTIMIZERS = ("adam", "sgd")
VALUES_DIVERGED = "the values are no longer finite: try a lower critic_learning_rate"
DIVERGED = "the weights are no longer finite: try a lower learning_rate, or scale the rewards and observations down"


class Trainee(Struct):
    """The actor or the critic."""

    function: Approximator
    learning_rate: Schedule
    uses_adam: bool
    adam: Adam
    gradient: Sum  # of the loss, so far
    trace: Sum  # the gradient that each unit of future reward will add

    def __init__(
        self, function: Approximator, learning_rate: Schedule, optimizer: str, max_grad_norm: float | None
    ) -> None:
        super().__init__(
            function=function, learning_rate=learning_rate, gradient=Sum(function.shape), trace=Sum(function.shape)
        )
        if optimizer == "adam":
            self.rebind(uses_adam=True, adam=Adam(function.weights, max_grad_norm=max_grad_norm))


@compiled
def step_against(trainee: Trainee, terms: Sum, factor: float, keep: float, step: int) -> None:
    """Take one step against the gradient `factor * terms`, then multiply the terms by `keep`."""
    weights, learning_rate = trainee.function.weights, value_at(trainee.learning_rate, step)
    if trainee.uses_adam:
        for i in range(0, len(weights.grads), LANES):
            lanes.store(weights.grads, i, factor * lanes.load(terms.values, i))
        fade(terms, keep)
        adam_step(trainee.adam, learning_rate)
    elif not spend(terms, weights.params, -learning_rate * factor, keep):
        raise FloatingPointError(DIVERGED)


@inlined
def learn_from_deltas(trainee: Trainee, rows: int, step: int) -> None:
    """Take one step against the gradient that the function's first deltas give."""
    function = trainee.function
    if function.is_network and trainee.uses_adam:
        backward(function.network, function.tape, rows)
        adam_step(trainee.adam, value_at(trainee.learning_rate, step))
    elif function.is_table and not trainee.uses_adam:
        _step_table(function, rows, value_at(trainee.learning_rate, step))
    else:
        add_gradient(function, rows, trainee.gradient)
        step_against(trainee, trainee.gradient, 1.0, 0.0, step)


@compiled
def _step_table(table: Approximator, rows: int, learning_rate: float) -> None:
    for row in range(rows):
        entries = table_row(table, table.linear.params, row)
        for i in range(len(entries)):
            moved = np.float32(entries[i] - learning_rate * table.deltas[row, i])
            if not abs(moved) < np.inf:
                raise FloatingPointError(DIVERGED)
            entries[i] = moved


@compiled
def estimate_values(critic: Approximator, steps: Steps, picks: Ints, values: Vector) -> None:
    """Set `values[picks]`, for any number of picks."""
    outputs = outputs_of(critic)
    for first in range(0, len(picks), len(outputs)):
        batch = vector_at(picks, first, min(len(outputs), len(picks) - first))
        load_steps(critic, steps, batch)
        compute_outputs(critic, 0, len(batch))
        for row in range(len(batch)):
            if not abs(outputs[row, 0]) < np.inf:
                raise FloatingPointError(VALUES_DIVERGED)
            values[as_index(batch[row])] = outputs[row, 0]


@compiled
def value_errors(critic: Approximator, steps: Steps, picks: Ints, weight: float) -> None:
    """Evaluate the critic's rows, and set its deltas for the loss `weight * (value - return)^2 / 2`."""
    compute_outputs(critic, 0, len(picks))
    values, deltas = outputs_of(critic), deltas_of(critic)
    for row in range(len(picks)):
        deltas[row, 0] = weight * (values[row, 0] - steps.returns[as_index(picks[row])])
