"""A function with its optimiser, and what the agents do with a function that estimates values."""

import numpy as np

from ..._jit import Ints, Struct, Vector, as_index, compiled, inlined, vector_at
from ...nn import Adam, adam_step, backward
from ...schedules import Schedule, value_at
from .approximators import Approximator, add_gradient, deltas_of, evaluate, load, outputs_of
from .steps import Steps
from .sums import Sum, clear

OPTIMIZERS = ("adam", "sgd")


class Learner(Struct):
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
def descend(learner: Learner, total: Sum, factor: float, step: int) -> None:
    """Take one step against the gradient `factor * total`."""
    weights, width = learner.function.weights, total.blocks.shape[1]
    learning_rate = value_at(learner.learning_rate, step)
    if learner.uses_adam:
        gradient, factor32 = vector_at(total.blocks, 0, total.blocks.size), np.float32(factor)
        for i in range(len(gradient)):
            weights.grads[i] = factor32 * gradient[i]
        adam_step(learner.adam, learning_rate)
        return
    step_size, finite = np.float32(learning_rate * factor), True
    for place in range(total.n_live):
        number = as_index(total.live[place])
        theta, block = vector_at(weights.params, number * width, width), total.blocks[number]
        for i in range(width):
            moved = theta[i] - step_size * block[i]
            theta[i] = moved if abs(moved) < np.inf else theta[i]
            finite &= abs(moved) < np.inf
    if not finite:
        raise FloatingPointError(
            "the weights are no longer finite: try a lower learning_rate, or scale the rewards and observations down"
        )


@inlined
def learn_from_deltas(learner: Learner, rows: int, step: int) -> None:
    """Take one step against the gradient that the function's first deltas give."""
    function = learner.function
    if function.is_network and learner.uses_adam:
        backward(function.network, function.tape, rows)
        adam_step(learner.adam, value_at(learner.learning_rate, step))
    else:
        clear(learner.gradient)
        add_gradient(function, rows, learner.gradient)
        descend(learner, learner.gradient, 1.0, step)


@compiled
def estimate_values(critic: Approximator, steps: Steps, picks: Ints, values: Vector) -> None:
    """Set `values[picks]`, for any number of picks."""
    outputs = outputs_of(critic)
    for first in range(0, len(picks), len(outputs)):
        batch = vector_at(picks, first, min(len(outputs), len(picks) - first))
        load(critic, steps, batch)
        evaluate(critic, 0, len(batch))
        for row in range(len(batch)):
            values[as_index(batch[row])] = outputs[row, 0]


@compiled
def value_errors(critic: Approximator, steps: Steps, picks: Ints, weight: float) -> None:
    """Evaluate the critic's rows, and set its deltas for the loss `weight * (value - return)^2 / 2`."""
    evaluate(critic, 0, len(picks))
    values, deltas = outputs_of(critic), deltas_of(critic)
    for row in range(len(picks)):
        deltas[row, 0] = weight * (values[row, 0] - steps.returns[as_index(picks[row])])
