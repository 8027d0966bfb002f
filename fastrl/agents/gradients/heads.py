"""Policy heads: from a function's outputs to an action, and from the action back to a gradient.

Work arrays have a column for each step of the batch, so that the loops run along the batch and vectorise.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ..._jit import Ints, Matrix32, Random, Struct, Vector, Vector32, as_index, compiled, inlined, uniform
from ...envs.interface import Senses
from ...envs.random_actions import draw_action
from ...envs.trigonometry import sin_cos
from .elementary import F, exp32, log32
from .steps import Steps

FORBIDDEN = F(-1e30)  # finite, so that a probability of 0 times its logarithm is 0
# The noise in a mean's gradient grows as 1 / standard deviation, and where the best policy is deterministic that keeps
# shrinking. Without a floor this high, the noise throws a well-trained policy out of bounds, where it learns no more.
LEAST_LOG_STD = F(-3)
# Clipping hides how wide a policy is, so within bounds nothing else would stop it from widening into a coin toss.
MOST_LOG_STD, MOST_BOUNDED_LOG_STD = F(3), F(0.5)
WIDEST_BOUNDS = 1e9  # wider ones only stand in for infinity
NOT_FINITE = "the policy's outputs are no longer finite: try a lower learning_rate, or scale the observations down"


class Head(Struct):
    """`draw` gives an action and its log probability, and `score` then writes that logarithm's gradient.

    For a batch, `assess` sets `log_probs`, and `differentiate` then writes the gradient of -(weights * log_probs +
    bonuses * entropy). It reads `bonuses` only if `ent_coef` is not 0. Gradients are with respect to the outputs.
    """

    draw: Callable[["Head", Vector32, Senses, Random], tuple[int, float]]
    score: Callable[["Head", Vector32, Senses, int, Vector32], None]
    assess: Callable[["Head", Matrix32, Steps, Ints], None]
    differentiate: Callable[["Head", int, Matrix32], None]
    temperature: float
    ent_coef: float
    log_probs: Vector32
    weights: Vector32
    bonuses: Vector32

    unsaved: ClassVar[tuple[str, ...]] = ("log_probs", "weights", "bonuses")

    def _allocate(self, rows: int, height: int, *matrices: str) -> None:
        self.rebind(**{name: np.zeros(rows, F) for name in ("log_probs", "weights", "bonuses")})
        self.rebind(**{name: np.zeros((height, rows), F) for name in matrices})


class Softmax(Head):
    """The outputs are the actions' preferences."""

    actions: Ints
    logs: Matrix32
    probs: Matrix32
    per_step: Vector32

    unsaved = ("actions", "logs", "probs", "per_step")

    def __init__(self, senses: Senses, rows: int, **fields: Any) -> None:
        super().__init__(draw=_draw_action, score=_score_action, **fields)
        self.rebind(assess=_assess_actions, differentiate=_differentiate_actions)
        self._allocate(rows, senses.n_actions, "logs", "probs")
        self.rebind(actions=np.zeros(rows, np.int64), per_step=np.zeros(rows, F))


@compiled
def _draw_action(head: Softmax, preferences: Vector32, senses: Senses, rng: Random) -> tuple[int, float]:
    probs, masked, allowed, coldness = senses.probs, senses.masked, senses.allowed, F(1 / head.temperature)
    best, total = F(-np.inf), 0.0
    for action in range(len(probs)):
        if not abs(preferences[action]) < np.inf:
            raise FloatingPointError(NOT_FINITE)
        best = max(best, preferences[action]) if not masked or allowed[action] else best
    for action in range(len(probs)):  # shifting by the best keeps exp from overflowing
        probs[action] = exp32((preferences[action] - best) * coldness) if not masked or allowed[action] else 0
        total += probs[action]
    action = draw_action(probs, rng, total)
    for other in range(len(probs)):
        probs[other] *= 1 / total
    return action, float((preferences[action] - best) * coldness - log32(F(total)))


@compiled
def _score_action(head: Softmax, preferences: Vector32, senses: Senses, chosen: int, score: Vector32) -> None:
    coldness = 1 / head.temperature
    for action in range(len(score)):
        score[action] = coldness * ((action == chosen) - senses.probs[action])


@compiled
def _assess_actions(head: Softmax, preferences: Matrix32, steps: Steps, picks: Ints) -> None:
    logs, probs, rows, coldness = head.logs, head.probs, len(picks), F(1 / head.temperature)
    best, total = head.log_probs, head.per_step
    for row in range(rows):
        best[row], total[row] = -np.inf, 0
    for action in range(len(logs)):
        for row in range(rows):
            logs[action, row] = preferences[row, action]
        if steps.masked:
            for row in range(rows):
                logs[action, row] = logs[action, row] if steps.allowed[as_index(picks[row]), action] else -np.inf
        for row in range(rows):
            best[row] = logs[action, row] if logs[action, row] > best[row] else best[row]
    for action in range(len(logs)):
        for row in range(rows):
            gap = (logs[action, row] - best[row]) * coldness
            logs[action, row] = FORBIDDEN if gap < FORBIDDEN else gap
            probs[action, row] = exp32(gap)
            total[row] += probs[action, row]
    log_total = best
    for row in range(rows):
        log_total[row] = log32(total[row])
    for action in range(len(logs)):
        for row in range(rows):
            logs[action, row] -= log_total[row]
            probs[action, row] /= total[row]
    for row in range(rows):
        head.actions[row] = steps.actions[as_index(picks[row])]
        head.log_probs[row] = logs[as_index(head.actions[row]), row]


@compiled
def _differentiate_actions(head: Softmax, rows: int, deltas: Matrix32) -> None:
    logs, probs, weights, coldness = head.logs, head.probs, head.weights, F(1 / head.temperature)
    for action in range(len(probs)):
        for row in range(rows):
            deltas[row, action] = coldness * weights[row] * (probs[action, row] - F(head.actions[row] == action))
    if head.ent_coef:
        entropy = head.per_step
        for row in range(rows):
            entropy[row] = 0
        for action in range(len(probs)):
            for row in range(rows):
                entropy[row] -= probs[action, row] * logs[action, row]
        for action in range(len(probs)):
            for row in range(rows):
                slope = probs[action, row] * (logs[action, row] + entropy[row])
                deltas[row, action] += coldness * head.bonuses[row] * slope


class Gaussian(Head):
    """The outputs are each control's mean, then each log standard deviation, in units where its bounds are -1 and 1.

    Log probabilities leave out a constant.
    """

    centre: Vector
    unit: Vector
    ceilings: Vector32  # of each log standard deviation
    scores: Matrix32  # how many standard deviations each control lay from its mean
    precisions: Matrix32  # 1 / standard deviation
    free: Matrix32  # 1 where the log standard deviation is within its limits, else 0

    unsaved = ("scores", "precisions", "free")

    def __init__(self, senses: Senses, rows: int, **fields: Any) -> None:
        super().__init__(draw=_draw_control, score=_score_control, **fields)
        self.rebind(assess=_assess_controls, differentiate=_differentiate_controls)
        self._allocate(rows, len(senses.control), "scores", "precisions", "free")
        low, high = (np.ravel(bound).astype(float) for bound in (senses.action_space.low, senses.action_space.high))
        bounded = (low > -WIDEST_BOUNDS) & (high < WIDEST_BOUNDS) & (low < high)
        nearest_zero = np.clip(0, low, high)
        low, high = np.where(bounded, low, nearest_zero - 1), np.where(bounded, high, nearest_zero + 1)
        self.rebind(centre=(low + high) / 2, unit=np.where(bounded, (high - low) / 2, 1.0))
        self.rebind(ceilings=np.where(bounded, MOST_BOUNDED_LOG_STD, MOST_LOG_STD))


@inlined
def limited(log_std: Any, ceiling: Any) -> Any:
    return min(max(log_std, LEAST_LOG_STD), ceiling)


@compiled
def _draw_control(head: Gaussian, outputs: Vector32, senses: Senses, rng: Random) -> tuple[int, float]:
    n_controls, log_prob = len(senses.control), 0.0
    for i in range(n_controls):
        noise = math.sqrt(-2 * log32(1 - uniform(rng))) * sin_cos(2 * math.pi * uniform(rng))[1]  # Box and Muller
        log_std = limited(outputs[n_controls + i], head.ceilings[i])
        senses.control[i] = head.centre[i] + head.unit[i] * (outputs[i] + head.temperature * exp32(log_std) * noise)
        log_prob -= noise * noise / 2 + log_std
        if not math.isfinite(senses.control[i] + log_std):
            raise FloatingPointError(NOT_FINITE)
    return 0, log_prob


@compiled
def _score_control(head: Gaussian, outputs: Vector32, senses: Senses, chosen: int, score: Vector32) -> None:
    n_controls = len(senses.control)
    for i in range(n_controls):
        log_std = limited(outputs[n_controls + i], head.ceilings[i])
        std = head.temperature * exp32(log_std)
        noise = ((senses.control[i] - head.centre[i]) / head.unit[i] - outputs[i]) / std
        score[i] = noise / std
        score[n_controls + i] = noise * noise - 1 if log_std == outputs[n_controls + i] else 0


@compiled
def _assess_controls(head: Gaussian, outputs: Matrix32, steps: Steps, picks: Ints) -> None:
    scores, precisions, free, coldness = head.scores, head.precisions, head.free, F(1 / head.temperature)
    n_controls, rows = len(scores), len(picks)
    for row in range(rows):
        head.log_probs[row] = 0
    for i in range(n_controls):
        centre, per_unit, ceiling = head.centre[i], 1 / head.unit[i], head.ceilings[i]
        for row in range(rows):
            scores[i, row] = (steps.controls[as_index(picks[row]), i] - centre) * per_unit - outputs[row, i]
            free[i, row] = outputs[row, n_controls + i]
        for row in range(rows):
            log_std = limited(free[i, row], ceiling)
            free[i, row] = log_std == free[i, row]
            precisions[i, row] = coldness * exp32(-log_std)
            scores[i, row] *= precisions[i, row]
            head.log_probs[row] -= F(0.5) * scores[i, row] * scores[i, row] + log_std


@compiled
def _differentiate_controls(head: Gaussian, rows: int, deltas: Matrix32) -> None:
    n_controls = len(head.scores)
    for i in range(n_controls):
        for row in range(rows):
            weight, score = head.weights[row], head.scores[i, row]
            bonus = head.bonuses[row] if head.ent_coef else F(0)
            deltas[row, i] = -weight * score * head.precisions[i, row]
            deltas[row, n_controls + i] = head.free[i, row] * (weight * (F(1) - score * score) - bonus)
