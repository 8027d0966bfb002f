"""What a network's outputs mean, and the loss that fits them: here plain values and quantiles."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._jit import Index, Matrix32, Struct, Vector32, as_index, compiled, inlined, vector_at
from ...nn.lanes import load, maximum, minimum, splat, store, total
from ...nn.vectors import LANES
from .memory import Memory

# The error beyond which a loss grows only linearly. The quantile loss does so from the start.
KINKS = {"squared": np.inf, "huber": 1.0, "quantile": 1e-20}


class Fit(Struct):
    """What a head's loss reads and writes for each row of a batch, besides the network's outputs and deltas."""

    following: Matrix32  # the target network's outputs for the best next action, summarised; 0 after termination
    predicted: Vector32  # the value of the action taken
    errors: Vector32  # that value less its target

    unsaved = ("following", "predicted", "errors")

    def __init__(self, rows: int, width: int) -> None:
        predicted, errors = np.zeros(rows, np.float32), np.zeros(rows, np.float32)
        super().__init__(following=np.zeros((rows, width), np.float32), predicted=predicted, errors=errors)


class Head(Struct):
    """Each action has `width` outputs, side by side in a row.

    `summarise(head, outputs, q)` writes the action values of as many rows as `q` has. Logits become probabilities.
    `loss(head, batch, fit, outputs, deltas)` writes the gradient for the actions taken into `deltas`, which is zeroed.
    It returns False instead if it has had to change the networks, and the batch is then dropped.
    """

    summarise: Callable[[Head, Matrix32, Matrix32], None]
    loss: Callable[[Head, Memory, Fit, Matrix32, Matrix32], bool]
    width: Index
    kink: float
    atoms: Vector32  # the returns whose probabilities the outputs give; empty if the outputs are returns themselves

    def distribution(self, outputs: Any) -> tuple[Any, Any]:
        """The returns and the probabilities that summarised outputs of shape (..., width) stand for."""
        if len(self.atoms):
            return np.broadcast_to(self.atoms, outputs.shape).copy(), outputs
        return np.sort(outputs), np.full_like(outputs, 1 / self.width)


@inlined
def outputs_of(head: Head, table: Matrix32, row: int, action: int) -> Vector32:
    return vector_at(table, row * table.shape[1] + action * head.width, head.width)


def value_head(loss: str) -> Head:
    return Head(summarise=_copy_values, loss=_value_loss, width=1, kink=KINKS[loss], atoms=np.zeros(0, np.float32))


@compiled
def _copy_values(head: Head, outputs: Matrix32, q: Matrix32) -> None:
    for action in range(q.shape[1]):
        for row in range(len(q)):
            q[row, action] = outputs[row, action]


@compiled
def _value_loss(head: Head, batch: Memory, fit: Fit, outputs: Matrix32, deltas: Matrix32) -> bool:
    for row in range(len(outputs)):
        action = as_index(batch.action[row])
        error = outputs[row, action] - (batch.reward[row] + batch.discount[row] * fit.following[row, 0])
        fit.predicted[row], fit.errors[row] = outputs[row, action], error
        deltas[row, action] = batch.weight[row] * min(max(error, -head.kink), head.kink)
    return True


class _Quantiles(Head):
    """QR-DQN (Dabney and others, 2018): output i is the quantile of the return at `levels[i]`."""

    levels: Vector32


def quantile_head(width: int, loss: str) -> Head:
    return _Quantiles(
        summarise=_average_quantiles,
        loss=_quantile_loss,
        width=width,
        kink=KINKS[loss],
        atoms=np.zeros(0, np.float32),
        levels=((np.arange(width) + 0.5) / width).astype(np.float32),
    )


@inlined
def _mean(values: Vector32) -> float:
    sums = splat(0)
    for i in range(0, len(values), LANES):
        sums += load(values, i)
    return total(sums) / len(values)


@compiled
def _average_quantiles(head: Head, outputs: Matrix32, q: Matrix32) -> None:
    for row in range(len(q)):
        for action in range(q.shape[1]):
            q[row, action] = _mean(outputs_of(head, outputs, row, action))


@compiled
def _quantile_loss(head: _Quantiles, batch: Memory, fit: Fit, outputs: Matrix32, deltas: Matrix32) -> bool:
    """Summed over the quantiles, and averaged over the targets."""
    kink = head.kink
    for row in range(len(outputs)):
        quantiles, targets = outputs_of(head, outputs, row, batch.action[row]), fit.following[row]
        gradient = outputs_of(head, deltas, row, batch.action[row])
        for j in range(0, head.width, LANES):
            store(targets, j, batch.reward[row] + batch.discount[row] * load(targets, j))
        for i in range(0, head.width, LANES):
            quantile, level, both, above = load(quantiles, i), load(head.levels, i), splat(0), splat(0)
            for j in range(head.width):
                slope = maximum(minimum(quantile - targets[j], kink), -kink)
                both += slope
                above += maximum(slope, 0)
            slopes = ((1 - level) * above + level * (both - above)) * (1 / kink)
            store(gradient, i, slopes * (batch.weight[row] / head.width))
        fit.predicted[row] = _mean(quantiles)
        fit.errors[row] = fit.predicted[row] - _mean(targets)
    return True


@compiled
def add_spread(head: Head, outputs: Matrix32, q: Matrix32, scale: float) -> None:
    """Add `scale` standard deviations of each action's return to its value, after `summarise`."""
    for row in range(len(q)):
        for action in range(q.shape[1]):
            own, mean, variance = outputs_of(head, outputs, row, action), q[row, action], 0.0
            for i in range(head.width):
                if len(head.atoms):
                    variance += own[i] * (head.atoms[i] - mean) ** 2
                else:
                    variance += (own[i] - mean) ** 2 / head.width
            q[row, action] += scale * np.sqrt(variance)
