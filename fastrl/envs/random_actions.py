"""Drawing a discrete action."""

from .._jit import Random, Vector, Vector32, as_index, below, inlined, select, uniform
from .interface import Senses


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
def draw_action(probs: Vector | Vector32, rng: Random, total: float = 1.0) -> int:
    """An action drawn from `probs`, which sum to `total`. Rounding never lands on one of probability 0."""
    rest, chosen = uniform(rng) * total, 0
    for action in range(len(probs)):
        chosen = select((rest >= 0) & (probs[action] > 0), action, chosen)
        rest -= probs[action]
    return as_index(chosen)
