"""Policy heads: from a function's outputs to an action, and from the action back to a gradient.

Work arrays have a column for each step of the batch, so that the loops run along the batch and vectorise.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ..._jit import (
    Ints,
    Matrix32,
    Random,
    Struct,
    Vector,
    Vector32,
    as_index,
    compiled,
    inlined,
    select,
    uniform,
    vector_at,
)
from ...envs.interface import Senses
from ...envs.random_actions import draw_action
from ...envs.trigonometry import sin_cos
from ...nn import lanes
from ...nn.vectors import LANES
from .approximators import Approximator, outputs_at
from .elementary import F, exp32, log32
from .steps import Steps

NEVER = F(-np.inf)  # the preference for an action that is not allowed
LANE_NUMBERS = np.arange(LANES, dtype=F)
# While the best exponent is between these, a draw need not wait to subtract it from the others.
MODEST = F(-8), F(16)
FORBIDDEN = F(-1e30)  # finite, so that a probability of 0 times its logarithm is 0
# The noise in a mean's gradient grows as 1 / standard deviation, and where the best policy is deterministic that keeps
# shrinking. Without a floor this high, the noise throws a well-trained policy out of bounds, where it learns no more.
LEAST_LOG_STD = F(-3)
# Clipping hides how wide a policy is, so within bounds nothing else would stop it from widening into a coin toss.
MOST_LOG_STD, MOST_BOUNDED_LOG_STD = F(3), F(0.5)
# An output moves a log standard deviation by only this much. At full size, noise in the updates of a network would
# narrow the policy before its mean had found anything.
LOG_STD_GAIN = F(1 / 8)
WIDEST_BOUNDS = 1e9  # wider ones only stand in for infinity
NOT_FINITE = "the policy's outputs are no longer finite: try a lower learning_rate, or scale the observations down"


class Head(Struct):
    """`draw` gives an action for one row of a function, and its log probability. After a draw for row 0, `score` sets
    the row's deltas to a weight times that logarithm's gradient.

    For a batch, `assess` sets `log_probs`, and `differentiate` then sets the deltas to the gradient of -(weights *
    log_probs + bonuses * entropy). It reads `bonuses` only if `ent_coef` is not 0.
    """

    draw: Callable[[Head, Approximator, int, Senses, Random], tuple[int, float]]
    score: Callable[[Head, Approximator, int, float], None]
    assess: Callable[[Head, Approximator, Steps, Ints], None]
    differentiate: Callable[[Head, Approximator, int], None]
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
def _draw_action(head: Softmax, actor: Approximator, row: int, senses: Senses, rng: Random) -> tuple[int, float]:
    """It leaves the probabilities in `actor.work`. The usual case is one vector that `exp` can take as it is."""
    preferences, coldness = outputs_at(actor, row), F(1 / head.temperature)
    exponents = lanes.load_padded(preferences, 0, NEVER) * coldness
    if senses.masked or len(preferences) > LANES or not MODEST[0] < lanes.largest(exponents) < MODEST[1]:
        return _draw_any_action(head, actor, row, senses, rng)
    shares, probs = lanes.exp(exponents), vector_at(actor.work, 0, LANES)
    lanes.store(probs, 0, shares)
    total = lanes.total(shares)
    if not total > 0:
        raise FloatingPointError(NOT_FINITE)
    action = draw_action(vector_at(probs, 0, len(preferences)), rng, total)
    lanes.store(probs, 0, shares * (F(1) / total))
    return action, float(preferences[action] * coldness - log32(total))


@compiled
def _draw_any_action(head: Softmax, actor: Approximator, row: int, senses: Senses, rng: Random) -> tuple[int, float]:
    preferences, probs, coldness = outputs_at(actor, row), actor.work, F(1 / head.temperature)
    n_actions, seen = len(preferences), preferences
    if senses.masked:
        seen = vector_at(probs, 0, n_actions)
        for action in range(n_actions):
            seen[action] = select(senses.allowed[action], preferences[action], NEVER)
    highest = lanes.load_padded(seen, 0, NEVER)
    for i in range(LANES, n_actions, LANES):
        highest = lanes.maximum(highest, lanes.load_padded(seen, i, NEVER))
    best, totals = lanes.largest(highest), lanes.splat(0)
    for i in range(0, n_actions, LANES):  # shifting by the best keeps exp from overflowing
        shares = lanes.exp((lanes.load_padded(seen, i, NEVER) - best) * coldness)
        lanes.store(vector_at(probs, i, LANES), 0, shares)
        totals += shares
    total = lanes.total(totals)
    if not total > 0:
        raise FloatingPointError(NOT_FINITE)
    action = (
        draw_action(vector_at(probs, 0, n_actions), rng, total) if n_actions <= LANES else _draw_among_many(actor, rng)
    )
    for i in range(0, n_actions, LANES):
        whole = vector_at(probs, i, LANES)
        lanes.store(whole, 0, lanes.load(whole, 0) * (F(1) / total))
    return action, float((preferences[action] - best) * coldness - log32(total))


@compiled
def _draw_among_many(actor: Approximator, rng: Random) -> int:
    """Draw a vector of `actor.work` by its sum, then one of its lanes."""
    sums, total = actor.vector_sums, 0.0
    for i in range(len(sums)):
        sums[i] = lanes.total(lanes.load(vector_at(actor.work, i * LANES, LANES), 0))
        total += sums[i]
    chosen = draw_action(sums, rng, total)
    return chosen * LANES + draw_action(vector_at(actor.work, chosen * LANES, LANES), rng, sums[chosen])


@compiled
def _score_action(head: Softmax, actor: Approximator, chosen: int, weight: float) -> None:
    deltas, factor = actor.deltas[0], F(weight / head.temperature)
    for i in range(0, len(deltas), LANES):
        is_chosen = lanes.where_zero(lanes.load(LANE_NUMBERS, 0) - (chosen - i), 1)
        lanes.store(deltas, i, factor * (is_chosen - lanes.load(vector_at(actor.work, i, LANES), 0)))


@compiled
def _assess_actions(head: Softmax, actor: Approximator, steps: Steps, picks: Ints) -> None:
    logs, probs, rows, coldness = head.logs, head.probs, len(picks), F(1 / head.temperature)
    best, total = head.log_probs, head.per_step
    for row in range(rows):
        best[row], total[row] = -np.inf, 0
    for action in range(len(logs)):
        for row in range(rows):
            logs[action, row] = outputs_at(actor, row)[action]
        if steps.masked:
            for row in range(rows):
                logs[action, row] = logs[action, row] if steps.allowed[as_index(picks[row]), action] else NEVER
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
def _differentiate_actions(head: Softmax, actor: Approximator, rows: int) -> None:
    deltas = actor.deltas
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
    """The outputs give each control's mean, then each log standard deviation, in units where its bounds are -1 and 1.

    Log probabilities leave out a constant.
    """

    centre: Vector
    unit: Vector
    ceilings: Vector32  # of each log standard deviation
    scores: Matrix32  # how many standard deviations each control lay from its mean
    precisions: Matrix32  # 1 / standard deviation
    slopes: Matrix32  # of the log standard deviation with respect to its output

    unsaved = ("scores", "precisions", "slopes")

    def __init__(self, senses: Senses, rows: int, **fields: Any) -> None:
        super().__init__(draw=_draw_control, score=_score_control, **fields)
        self.rebind(assess=_assess_controls, differentiate=_differentiate_controls)
        self._allocate(rows, len(senses.control), "scores", "precisions", "slopes")
        low, high = (np.ravel(bound).astype(float) for bound in (senses.action_space.low, senses.action_space.high))
        bounded = (low > -WIDEST_BOUNDS) & (high < WIDEST_BOUNDS) & (low < high)
        nearest_zero = np.clip(0, low, high)
        low, high = np.where(bounded, low, nearest_zero - 1), np.where(bounded, high, nearest_zero + 1)
        self.rebind(centre=(low + high) / 2, unit=np.where(bounded, (high - low) / 2, 1.0))
        self.rebind(ceilings=np.where(bounded, MOST_BOUNDED_LOG_STD, MOST_LOG_STD))


@inlined
def log_std_of(output: Any, ceiling: Any) -> tuple[Any, Any]:
    """A log standard deviation, and its slope with respect to the output that gives it."""
    free = LOG_STD_GAIN * output
    limited = LEAST_LOG_STD if free < LEAST_LOG_STD else ceiling if free > ceiling else free
    return limited, LOG_STD_GAIN if limited == free else F(0)


@compiled
def _draw_control(head: Gaussian, actor: Approximator, row: int, senses: Senses, rng: Random) -> tuple[int, float]:
    """It leaves the gradient of the log probability in `actor.work`."""
    outputs, n_controls, log_prob = outputs_at(actor, row), len(senses.control), 0.0
    for i in range(n_controls):
        noise = math.sqrt(-2 * log32(1 - uniform(rng))) * sin_cos(2 * math.pi * uniform(rng))[1]  # Box and Muller
        log_std, slope = log_std_of(outputs[n_controls + i], head.ceilings[i])
        std = head.temperature * exp32(log_std)
        senses.control[i] = head.centre[i] + head.unit[i] * (outputs[i] + std * noise)
        actor.work[i], actor.work[n_controls + i] = noise / std, slope * (noise * noise - 1)
        log_prob -= noise * noise / 2 + log_std
        if not math.isfinite(senses.control[i] + log_std):
            raise FloatingPointError(NOT_FINITE)
    return 0, log_prob


@compiled
def _score_control(head: Gaussian, actor: Approximator, chosen: int, weight: float) -> None:
    for i in range(actor.deltas.shape[1]):
        actor.deltas[0, i] = weight * actor.work[i]


@compiled
def _assess_controls(head: Gaussian, actor: Approximator, steps: Steps, picks: Ints) -> None:
    scores, precisions, slopes, coldness = head.scores, head.precisions, head.slopes, F(1 / head.temperature)
    n_controls, rows = len(scores), len(picks)
    for row in range(rows):
        head.log_probs[row] = 0
    for i in range(n_controls):
        centre, per_unit, ceiling = head.centre[i], 1 / head.unit[i], head.ceilings[i]
        for row in range(rows):
            outputs = outputs_at(actor, row)
            scores[i, row] = (steps.controls[as_index(picks[row]), i] - centre) * per_unit - outputs[i]
            slopes[i, row] = outputs[n_controls + i]
        for row in range(rows):
            log_std, slopes[i, row] = log_std_of(slopes[i, row], ceiling)
            precisions[i, row] = coldness * exp32(-log_std)
            scores[i, row] *= precisions[i, row]
            head.log_probs[row] -= F(0.5) * scores[i, row] * scores[i, row] + log_std


@compiled
def _differentiate_controls(head: Gaussian, actor: Approximator, rows: int) -> None:
    deltas, n_controls = actor.deltas, len(head.scores)
    for i in range(n_controls):
        for row in range(rows):
            weight, score = head.weights[row], head.scores[i, row]
            bonus = head.bonuses[row] if head.ent_coef else F(0)
            deltas[row, i] = -weight * score * head.precisions[i, row]
            deltas[row, n_controls + i] = head.slopes[i, row] * (weight * (F(1) - score * score) - bonus)
