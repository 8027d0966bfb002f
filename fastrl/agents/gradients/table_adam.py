"""Adam for a table, whose entries get a gradient only now and then."""

import math
from typing import Any

import numpy as np

from ..._jit import Struct, Vector32, aligned_zeros, compiled, inlined
from ...nn import Parameters, lanes
from ...nn.vectors import LANES
from .elementary import F
from .sums import TABLE_BLOCK, Sum, lanes_at

REST = F(1e-3)  # 1 - beta2
EPS = F(1e-8)
NEGLIGIBLE = F(1e-15)  # a smaller gradient counts as none, so that its square cannot be denormal


class TableAdam(Struct):
    """It has no momentum, and each entry averages only the gradients that it has had.

    So a step costs as much as the states that were visited. And it stays near the learning rate in a state that is
    seldom visited, where plain Adam, whose mean square has decayed meanwhile, would move 30 times as far on one sample.
    """

    mean_square: Vector32
    correction: Vector32  # 1 - beta2^n, after n gradients
    max_grad_norm: float

    def __init__(self, size: int, max_grad_norm: float) -> None:
        super().__init__(max_grad_norm=max_grad_norm)
        self.rebind(mean_square=aligned_zeros(size, F), correction=aligned_zeros(size, F))


@compiled
def table_adam_step(adam: TableAdam, table: Parameters, terms: Sum, factor: float, learning_rate: float) -> bool:
    """Step against the gradient `factor * terms`. If that is not finite, change nothing and return False."""
    factor, squares = factor * terms.scale, lanes.splat(0)
    for place in range(terms.n_live):
        for i in range(0, TABLE_BLOCK, LANES):
            grads = factor * lanes.load(lanes_at(terms.values, terms.live[place] * TABLE_BLOCK + i), 0)
            squares += grads * grads
    norm = math.sqrt(lanes.total(squares))
    if not norm < np.inf:
        return False
    clipped = factor * adam.max_grad_norm / norm if norm > adam.max_grad_norm else factor
    for place in range(terms.n_live):
        for i in range(0, TABLE_BLOCK, LANES):
            start = terms.live[place] * TABLE_BLOCK + i
            grads = clipped * lanes.load(lanes_at(terms.values, start), 0)
            excess = lanes.maximum(grads, 0 - grads) - NEGLIGIBLE
            grads, rest = lanes.where_positive(excess, grads), lanes.where_positive(excess, REST)
            square = _move_towards(lanes_at(adam.mean_square, start), grads * grads, rest)
            correction = _move_towards(lanes_at(adam.correction, start), 1, rest)
            size = lanes.sqrt(lanes.divide(square, lanes.maximum(correction, REST))) + EPS
            entries = lanes_at(table.params, start)
            lanes.store(entries, 0, lanes.load(entries, 0) - learning_rate * lanes.divide(grads, size))
    return True


@inlined
def _move_towards(means: Vector32, goals: Any, shares: Any) -> Any:
    old = lanes.load(means, 0)
    new = old + shares * (goals - old)
    lanes.store(means, 0, new)
    return new
