"""Choosing among the allowed actions, given a score for each. A score that is NaN counts as -inf."""

from .._jit import Flags, Random, Vector, Vector32, as_index, below, inlined, select, uniform
from .._jit.blocks import BLOCK, first_lanes
from .._jit.ranking import SPAN, block_max, block_ties, count_bits, lowest_bit, span_max, span_ties
from ..envs.interface import Senses
from ..envs.random_actions import any_action

Scores = Vector | Vector32


@inlined
def allowed_lanes(n_actions: int, masked: bool, allowed: Flags, start: int, width: int) -> int:
    """A bit for each allowed action of the `width` that begin at `start`."""
    size = min(n_actions - start, width)
    if not masked:
        return (1 << size) - 1
    lanes = 0
    while size > 0:
        size -= 1
        lanes = 2 * lanes + allowed[as_index(start + size)]
    return lanes


@inlined
def _is_one_block(scores: Scores, masked: bool) -> bool:
    """The usual case, in which one test stands for all those of the general one."""
    return (len(scores) <= BLOCK) & (not masked)


@inlined
def best_allowed(scores: Scores, masked: bool, allowed: Flags) -> float:
    if _is_one_block(scores, masked):
        return block_max(scores, first_lanes(len(scores)))
    best, start = span_max(scores, 0, allowed_lanes(len(scores), masked, allowed, 0, SPAN)), SPAN
    while start < len(scores):
        later = span_max(scores, start, allowed_lanes(len(scores), masked, allowed, start, SPAN))
        best, start = select(later > best, later, best), start + SPAN
    return best


@inlined
def best_score(scores: Scores, senses: Senses) -> float:
    return best_allowed(scores, senses.masked, senses.allowed)


@inlined
def _ties(scores: Scores, senses: Senses, start: int, best: float) -> int:
    return span_ties(scores, start, allowed_lanes(len(scores), senses.masked, senses.allowed, start, SPAN), best)


@inlined
def greedy(scores: Scores, senses: Senses) -> int:
    """The first of the best actions."""
    best = best_score(scores, senses)
    for start in range(0, len(scores), SPAN):
        ties = _ties(scores, senses, start, best)
        if ties:
            return as_index(start + lowest_bit(ties))
    return 0


@inlined
def _draw_span(scores: Scores, senses: Senses, rng: Random) -> tuple[int, int]:
    """The start of a span, drawn by its share of the best actions, and a bit for each of those in it."""
    best = best_score(scores, senses)
    chosen, ties = 0, _ties(scores, senses, 0, best)
    total, start = count_bits(ties), SPAN
    while start < len(scores):
        later = _ties(scores, senses, start, best)
        total += count_bits(later)
        if later and (not ties or below(rng, total) < count_bits(later)):
            chosen, ties = start, later
        start += SPAN
    return chosen, ties


@inlined
def fair_greedy(scores: Scores, senses: Senses, rng: Random) -> int:
    """One of the best actions, each as likely as the others."""
    if _is_one_block(scores, senses.masked):
        start, ties = 0, block_ties(scores, first_lanes(len(scores)))
    else:
        start, ties = _draw_span(scores, senses, rng)
    if count_bits(ties) != 1:
        if not ties:  # another thread has written to the scores
            return 0
        skip, i = below(rng, count_bits(ties)), 1
        while i < min(len(scores), SPAN):  # a fixed number of turns, which the processor can predict
            ties, i = ties & (ties - (i <= skip)), i + 1
    return as_index(start + lowest_bit(ties))


@inlined
def epsilon_greedy(scores: Scores, senses: Senses, epsilon: float, rng: Random) -> int:
    return any_action(senses, rng) if uniform(rng) < epsilon else fair_greedy(scores, senses, rng)
