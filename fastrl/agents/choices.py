"""Choosing among the allowed actions, given a score for each."""

import numpy as np

from .._jit import Random, Vector, Vector32, as_index, below, inlined, select, uniform
from ..envs.interface import Senses

Scores = Vector | Vector32


@inlined
def _score(scores: Scores, senses: Senses, action: int) -> float:
    return scores[action] if not senses.masked or senses.allowed[action] else -np.inf


@inlined
def best_score(scores: Scores, senses: Senses) -> float:
    best = -np.inf
    for action in range(len(scores)):
        best = max(best, _score(scores, senses, action))
    return best


@inlined
def _best_action(scores: Scores, senses: Senses) -> tuple[int, float, int]:
    """The first action with the best score, that score, and how many actions have it."""
    best, first, ties = best_score(scores, senses), 0, 0
    for action in range(len(scores) - 1, -1, -1):
        is_best = _score(scores, senses, as_index(action)) == best
        first, ties = select(is_best, action, first), ties + is_best
    return as_index(first), best, ties


@inlined
def greedy(scores: Scores, senses: Senses) -> int:
    """The first of the best actions."""
    return _best_action(scores, senses)[0]


@inlined
def fair_greedy(scores: Scores, senses: Senses, rng: Random) -> int:
    """One of the best actions, each as likely as the others."""
    action, best, ties = _best_action(scores, senses)
    if ties > 1:
        for _ in range(below(rng, ties)):
            action += 1
            while _score(scores, senses, action) != best:
                action += 1
    return as_index(action)


@inlined
def any_action(senses: Senses, rng: Random) -> int:
    """One of the allowed actions, each as likely as the others."""
    if not senses.masked:
        return below(rng, senses.n_actions)
    n_allowed = 0
    for action in range(senses.n_actions):
        n_allowed += senses.allowed[action]
    skip, action = below(rng, n_allowed), 0
    while skip or not senses.allowed[action]:
        skip -= senses.allowed[action]
        action += 1
    return action


@inlined
def epsilon_greedy(scores: Scores, senses: Senses, epsilon: float, rng: Random) -> int:
    return any_action(senses, rng) if uniform(rng) < epsilon else fair_greedy(scores, senses, rng)


@inlined
def softmax(preferences: Scores, senses: Senses, probs: Scores) -> None:
    """Write the probabilities of the actions. Shifting by the best preference keeps `exp` from overflowing."""
    best, total = best_score(preferences, senses), 0.0
    if not abs(best) < np.inf:
        raise FloatingPointError("the action preferences are no longer finite: try a lower learning_rate")
    for action in range(len(probs)):
        gap = _score(preferences, senses, action) - best
        probs[action] = np.exp(np.float32(gap))
        total += probs[action]
    for action in range(len(probs)):
        probs[action] /= total


@inlined
def draw_action(probs: Scores, rng: Random) -> int:
    """An action drawn from `probs`. Rounding never lands on one of probability 0."""
    rest, chosen = uniform(rng), 0
    for action in range(len(probs)):
        chosen = select((rest >= 0) & (probs[action] > 0), action, chosen)
        rest -= probs[action]
    return as_index(chosen)
