"""Choosing among the allowed actions, given a score for each. A score that is NaN counts as -inf."""

from .._jit import Flags, Random, Vector, Vector32, as_index, below, inlined, select, uniform
from .._jit.blocks import BLOCK, first_lanes
from .._jit.ranking import block_max, block_ties, count_bits, lowest_bit
from ..envs.interface import Senses

Scores = Vector | Vector32

WORD = 7 * BLOCK  # the ties of this many actions fit one integer, clear of its sign


@inlined
def allowed_lanes(n_actions: int, masked: bool, allowed: Flags, start: int) -> int:
    """A bit for each allowed action of the block that begins at `start`."""
    size = min(n_actions - start, BLOCK)
    if not masked:
        return first_lanes(size)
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
        return block_max(scores, 0, first_lanes(len(scores)))
    best, start = block_max(scores, 0, allowed_lanes(len(scores), masked, allowed, 0)), BLOCK
    while start < len(scores):
        later = block_max(scores, start, allowed_lanes(len(scores), masked, allowed, start))
        best = select(later > best, later, best)
        start += BLOCK
    return best


@inlined
def best_score(scores: Scores, senses: Senses) -> float:
    return best_allowed(scores, senses.masked, senses.allowed)


@inlined
def _ties(scores: Scores, senses: Senses, start: int, best: float) -> int:
    return block_ties(scores, start, allowed_lanes(len(scores), senses.masked, senses.allowed, start), best)


@inlined
def greedy(scores: Scores, senses: Senses) -> int:
    """The first of the best actions."""
    best = best_score(scores, senses)
    for start in range(0, len(scores), BLOCK):
        ties = _ties(scores, senses, start, best)
        if ties:
            return as_index(start + lowest_bit(ties))
    return 0


@inlined
def fair_greedy(scores: Scores, senses: Senses, rng: Random) -> int:
    """One of the best actions, each as likely as the others."""
    if _is_one_block(scores, senses.masked):
        lanes = first_lanes(len(scores))
        ties = block_ties(scores, 0, lanes, block_max(scores, 0, lanes))
        if count_bits(ties) == 1:
            return as_index(lowest_bit(ties))
    best = best_score(scores, senses)
    ties, start = _ties(scores, senses, 0, best), BLOCK
    while start < min(len(scores), WORD):
        ties |= _ties(scores, senses, start, best) << start
        start += BLOCK
    total, block = count_bits(ties), 0
    while start < len(scores):  # a later block takes over with its share of the ties so far
        later = _ties(scores, senses, start, best)
        total += count_bits(later)
        if later and (not ties or below(rng, total) < count_bits(later)):
            ties, block = later, start
        start += BLOCK
    if count_bits(ties) != 1:
        if not ties:  # another thread has written to the scores
            return 0
        skip = below(rng, count_bits(ties))
        for i in range(min(len(scores), WORD) - 1):
            ties &= ties - (i < skip)
    return as_index(block + lowest_bit(ties))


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
def draw_action(probs: Scores, rng: Random, total: float = 1.0) -> int:
    """An action drawn from `probs`, which sum to `total`. Rounding never lands on one of probability 0."""
    rest, chosen = uniform(rng) * total, 0
    for action in range(len(probs)):
        chosen = select((rest >= 0) & (probs[action] > 0), action, chosen)
        rest -= probs[action]
    return as_index(chosen)
