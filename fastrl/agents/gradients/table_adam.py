"""Adam for a table, whose entries get a gradient only now and then."""

import math

import numpy as np

from ..._jit import Struct, Vector32, aligned_zeros, as_index, compiled, vector_at
from ...nn import lanes
from ...nn.vectors import LANES
from .elementary import F
from .sums import TABLE_BLOCK, Sum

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
def table_adam_step(adam: TableAdam, table: Vector32, terms: Sum, factor: float, learning_rate: float) -> bool:
    """Step against the gradient `factor * terms`. If that is not finite, change nothing and return False."""
    factor, squares = factor * terms.scale, lanes.splat(0)
    for place in range(terms.n_live):
        for i in range(0, TABLE_BLOCK, LANES):
            grads = factor * lanes.load(vector_at(terms.values, terms.live[place] * TABLE_BLOCK + i, LANES), 0)
            squares += grads * grads
    norm = math.sqrt(lanes.total(squares))
    if not norm < np.inf:
        return False
    clipped, rate = F(factor * adam.max_grad_norm / norm if norm > adam.max_grad_norm else factor), F(learning_rate)
    sums, mean_square, correction = terms.values, adam.mean_square, adam.correction
    for place in range(terms.n_live):
        start = as_index(terms.live[place] * TABLE_BLOCK)
        for i in range(start, min(start + TABLE_BLOCK, len(table))):
            grad = clipped * sums[i]
            grad, rest = (grad, REST) if abs(grad) > NEGLIGIBLE else (F(0), F(0))
            square = mean_square[i] + rest * (grad * grad - mean_square[i])
            share = correction[i] + rest * (F(1) - correction[i])
            mean_square[i], correction[i] = square, share
            table[i] -= rate * grad / (np.sqrt(square / max(share, REST)) + EPS)
    return True
