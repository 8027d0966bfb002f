"""C51 (Bellemare, Dabney and Munos, 2017): probabilities on evenly spaced returns, whose range can grow."""

from typing import Any

import numpy as np

from ... import _checks
from ..._jit import Matrix32, Vector32, as_index, compiled, inlined, vector_at
from ...nn import MLP, Adam
from ...nn.lanes import exp, largest, load, load_padded, maximum, splat, store, total
from ...nn.mlp import layer_of
from ...nn.vectors import LANES
from .heads import Fit, Head, outputs_of
from .memory import Memory

# An end of the support moves out when, over WINDOW targets, clipping there has moved the mean target by more than
# TOLERANCE of the support's width.
WINDOW, TOLERANCE = 4096, 2e-5
# An atom outside the old support starts with the logit of the nearest end, less 1 for each atom between, up to this.
LARGEST_DROP = 10.0
WIDEST_SUPPORT = 1e30


class Categorical(Head):
    """It holds the networks' last layers, through `adam` and `target`, so that it can move them to a new support."""

    low: float
    high: float
    grows: bool
    adam: Adam
    network: MLP
    target: MLP

    # No return can lie outside these, given the rewards and discounts seen.
    lowest: float
    highest: float
    # In the current window.
    n_targets: int
    cut_below: float
    cut_above: float

    rounded_down: Vector32
    rounded_up: Vector32  # with a spare entry past the last atom, which gets no mass

    changing = ("n_targets",)
    unsaved = ("adam", "network", "target", "rounded_down", "rounded_up")  # the first three are saved by their owners

    def __init__(self, width: int, support: Any, network: MLP, target: MLP, adam: Adam) -> None:
        low, high = (0.0, 0.0) if support is None else _checked(support)
        super().__init__(
            summarise=_expect,
            loss=_cross_entropy,
            width=width,
            atoms=np.linspace(low, high, width, dtype=np.float32),
            low=low,
            high=high,
            grows=support is None,
            adam=adam,
            network=network,
            target=target,
            rounded_down=np.zeros(width, np.float32),
            rounded_up=np.zeros(width + 1, np.float32),
        )


def _checked(support: Any) -> tuple[float, float]:
    if np.shape(support) != (2,):
        raise TypeError(f"support must be the lowest and the highest return, such as (0, 100), not {support!r}")
    low, high = (_checks.number("each end of support", end, -WIDEST_SUPPORT, WIDEST_SUPPORT) for end in support)
    if not low < high:
        raise ValueError(f"support must go from a lower to a higher return, not {support!r}")
    return low, high


@inlined
def _softmax_and_mean(logits: Vector32, atoms: Vector32) -> float:
    """Turn logits into probabilities in place, and return the mean of the atoms under them."""
    peaks, sums, moments = splat(-np.inf), splat(0), splat(0)
    for i in range(0, len(logits), LANES):
        peaks = maximum(load_padded(logits, i, -np.inf), peaks)
    peak = largest(peaks)
    for i in range(0, len(logits), LANES):
        odds = exp(load_padded(logits, i, -np.inf) - peak)
        sums += odds
        moments += odds * load(atoms, i)
        store(logits, i, odds)
    share = np.float32(1) / total(sums)
    for i in range(0, len(logits), LANES):
        store(logits, i, load(logits, i) * share)
    return total(moments) * share


@compiled
def _expect(head: Head, outputs: Matrix32, q: Matrix32) -> None:
    for row in range(len(q)):
        for action in range(q.shape[1]):
            q[row, action] = _softmax_and_mean(outputs_of(head, outputs, row, action), head.atoms)


@inlined
def _atoms_per_unit(head: Categorical) -> float:
    return (head.width - 1) / (head.high - head.low) if head.high > head.low else 0.0


@inlined
def _within(position: float, last: float) -> float:
    """Clip to [0, last]. A NaN gives 0, so the result is always safe as an index."""
    return (position if position < last else last) if position > 0 else 0.0


@inlined
def _project(head: Categorical, reward: float, discount: float, probs: Vector32) -> float:
    """Share each atom of reward + discount * return between its two neighbours, and return the mean that results.

    Each neighbour's share is 1 less its distance, so a target exactly on an atom gives it everything.
    """
    down, up, per_unit, last = head.rounded_down, head.rounded_up, _atoms_per_unit(head), head.width - 1.0
    for i in range(0, head.width, LANES):
        store(down, i, splat(0))
        store(vector_at(up, 1, head.width), i, splat(0))
    first, below, above = (reward + discount * head.low - head.low) * per_unit, 0.0, 0.0
    for j in range(head.width if discount else 1):
        prob, position = probs[j] if discount else np.float32(1), first + discount * j
        if not 0 <= position <= last:
            below += float(prob) * max(-position, 0.0)
            above += float(prob) * max(position - last, 0.0)
            position = _within(position, last)
        atom = as_index(int(position))
        upper = prob * np.float32(position - atom)
        down[atom] += prob - upper
        up[atom + 1] += upper
    head.cut_below += below / last
    head.cut_above += above / last
    moments = splat(0)
    for i in range(0, head.width, LANES):
        projected = load(down, i) + load(up, i)
        moments += projected * load(head.atoms, i)
        store(probs, i, projected)
    return total(moments)


@compiled
def _cross_entropy(head: Categorical, batch: Memory, fit: Fit, outputs: Matrix32, deltas: Matrix32) -> bool:
    if head.grows and _widen(head, batch):
        return False
    for row in range(len(outputs)):
        fit.predicted[row] = _softmax_and_mean(outputs_of(head, outputs, row, batch.action[row]), head.atoms)
    for row in range(len(outputs)):
        probs, target = outputs_of(head, outputs, row, batch.action[row]), fit.following[row]
        fit.errors[row] = fit.predicted[row] - _project(head, batch.reward[row], batch.discount[row], target)
        gradient = outputs_of(head, deltas, row, batch.action[row])
        for i in range(0, head.width, LANES):
            store(gradient, i, (load(probs, i) - load(target, i)) * batch.weight[row])
    head.n_targets += len(outputs)
    return True


@compiled
def _widen(head: Categorical, batch: Memory) -> bool:
    """Move an end out if a reward lies beyond it or targets press against it, and return whether one has moved."""
    low, high, width = head.low, head.high, head.high - head.low
    for row in range(len(batch.reward)):
        reward = np.float64(batch.reward[row])
        low, high = min(low, reward), max(high, reward)
        forever = reward / (1.0 - batch.discount[row]) if reward else 0.0  # the return if this step were repeated
        head.lowest, head.highest = min(head.lowest, forever), max(head.highest, forever)
    full = head.n_targets >= WINDOW
    if low < head.low or (full and head.cut_below > TOLERANCE * head.n_targets):
        low = max(min(low, head.low - width), head.lowest)
    if high > head.high or (full and head.cut_above > TOLERANCE * head.n_targets):
        high = min(max(high, head.high + width), head.highest)
    moved = low < head.low or high > head.high
    if full or moved:
        head.n_targets, head.cut_below, head.cut_above = 0, 0.0, 0.0
    if moved:
        if not high - low < WIDEST_SUPPORT:
            raise FloatingPointError("the returns are too large for a categorical head: scale the rewards down")
        _move_atoms(head, head.network.params, low, high, LARGEST_DROP)
        _move_atoms(head, head.target.params, low, high, LARGEST_DROP)
        _move_atoms(head, head.adam.mean, low, high, 0.0)
        _move_atoms(head, head.adam.mean_square, low, high, 0.0)
        head.low, head.high = low, high
        for i in range(head.width):
            head.atoms[i] = low + (high - low) * i / (head.width - 1)
    return moved


@compiled
def _move_atoms(head: Categorical, flat: Vector32, low: float, high: float, largest_drop: float) -> None:
    """Give each atom of a new support the weights of the nearest old one, which keeps what has been learned."""
    weight, bias = layer_of(head.network, flat, len(head.network.widths) - 2)
    old, spacing = head.rounded_down, (high - low) / (head.width - 1)
    for unit in range(len(weight) + 1):
        line = weight[unit] if unit < len(weight) else bias
        for start in range(0, len(line), head.width):
            for i in range(head.width):
                old[i] = line[start + i]
            for i in range(head.width):
                atom = low + spacing * i
                nearest = int(_within((atom - head.low) * _atoms_per_unit(head), head.width - 1.0) + 0.5)
                outside = max(head.low - atom, atom - head.high, 0.0) / spacing
                line[start + i] = old[nearest] - (min(outside, largest_drop) if unit == len(weight) else 0.0)
