"""Textbook problems of stock, stakes and service, and random models.

Examples are those of Sutton and Barto, Reinforcement Learning: An Introduction, 2nd edition.
"""

import collections
import functools
import math
from itertools import product
from typing import Any

import numpy as np
import scipy

from .. import _checks
from ..mdp import MDP

MOST_OUTCOMES = 2**31 - 1


def car_rental(*, max_steps: int | None = None) -> MDP:
    """Example 4.2, with full Poisson tails. Its gamma is 0.9.

    State 21 * i + j has i and j cars at the two sites, and action a moves a - 5 cars from the first to the second.
    """

    def capped_poisson(mean: float, cap: int) -> Any:
        below = [math.exp(-mean) * mean**count / math.factorial(count) for count in range(cap)]
        return np.array([*below, 1 - math.fsum(below)])

    def site(requests: float, returns: float) -> Any:
        P, rentals = np.zeros((21, 21)), np.zeros(21)
        for cars in range(21):
            for rented, prob in enumerate(capped_poisson(requests, cars)):
                P[cars, cars - rented :] += prob * capped_poisson(returns, 20 - cars + rented)
                rentals[cars] += prob * rented
        return P, rentals

    (first, first_rentals), (second, second_rentals) = site(3, 3), site(4, 2)
    i, j, move = (axis.reshape(441, 11) for axis in np.mgrid[:21, :21, -5:6])
    mask = (i >= move) & (j >= -move)
    i, j = (i - move).clip(0, 20), (j + move).clip(0, 20)
    P = (first[i][..., :, None] * second[j][..., None, :]).reshape(441, 11, 441)
    R = 10 * (first_rentals[i] + second_rentals[j]) - 2 * abs(move)
    return MDP.from_arrays(P, R, mask=mask, max_steps=max_steps)


def gambler(heads: float = 0.4, goal: int = 100, *, max_steps: int | None = None) -> MDP:
    """Example 4.3. The state is the capital and the action the stake, which may be 0. Reaching the goal pays 1."""
    heads, goal = _checks.fraction("heads", heads), _checks.count("goal", goal, 2, 5000)

    def outcomes(capital: int, stake: int) -> Any:
        yield heads, capital + stake, capital + stake == goal
        yield 1 - heads, capital - stake, 0

    def stakes(capital: int) -> range:
        return range(min(capital, goal - capital) + 1)

    return MDP.from_function(outcomes, actions=stakes, states=range(goal + 1), terminal=[0, goal], max_steps=max_steps)


def access_control(*, max_steps: int | None = None) -> MDP:
    """Example 10.2, for average reward. A state is (free servers of 10, what the waiting customer would pay)."""
    pays, frees = (1, 2, 4, 8), 0.06

    def outcomes(state: tuple[int, int], action: str) -> Any:
        free, pay = state
        taken = action == "accept"
        busy = 10 - free + taken
        for freed, next_pay in product(range(busy + 1), pays):
            prob = math.comb(busy, freed) * frees**freed * (1 - frees) ** (busy - freed)
            yield prob / len(pays), (10 - busy + freed, next_pay), pay * taken

    def choices(state: tuple[int, int]) -> list[str]:
        return ["reject", "accept"] if state[0] else ["reject"]

    return MDP.from_function(outcomes, actions=choices, start=(10, 1), max_steps=max_steps)


def forest(*, max_steps: int | None = None) -> MDP:
    """MDPtoolbox's example: at each of three ages, wait (action 0) and risk a fire, or cut (action 1)."""
    P = [[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3]
    return MDP.from_arrays(P, [[0, 0], [0, 1], [4, 2]], action_first=True, max_steps=max_steps)


CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}  # from an endless deck; 1 is an ace


def _add_card(total: int, usable_ace: bool, card: int) -> tuple[int, bool]:
    hard = total - 10 * usable_ace + card
    usable_ace = (usable_ace or card == 1) and hard <= 11
    return hard + 10 * usable_ace, usable_ace


@functools.cache
def _hands(total: int, usable_ace: bool, stop: int) -> dict[tuple[int, bool], float]:
    """The chance of each hand that results from drawing until the total reaches `stop`."""
    if total >= stop:
        return {(total, usable_ace): 1.0}
    hands: dict[tuple[int, bool], float] = collections.defaultdict(float)
    for card, prob in CARDS.items():
        for hand, chance in _hands(*_add_card(total, usable_ace, card), stop).items():
            hands[hand] += prob * chance
    return hands


def blackjack(*, start: tuple[int, int, bool] | None = None) -> MDP:
    """Examples 5.1 and 5.4. A state is (player's total from 12, dealer's card with an ace as 1, usable ace).

    The actions are "stick" and "hit". A natural counts as any other 21, since the state does not tell them apart.
    Without `start`, episodes begin with a deal.
    """

    def outcomes(state: tuple[int, int, bool], action: str) -> Any:
        total, shown, usable_ace = state
        if action == "stick":
            for (dealer, _), prob in _hands(*_add_card(0, False, shown), 17).items():
                yield prob, state, 1 if dealer > 21 else np.sign(total - dealer), True
            return
        for card, prob in CARDS.items():
            new_total, new_ace = _add_card(total, usable_ace, card)
            yield (prob, state, -1, True) if new_total > 21 else (prob, (new_total, shown, new_ace), 0)

    dealt = product(_hands(0, False, 12).items(), CARDS.items())
    deal = {(total, shown, ace): chance * prob for ((total, ace), chance), (shown, prob) in dealt}
    return MDP.from_function(
        outcomes,
        actions=["stick", "hit"],
        states=list(product(range(12, 22), CARDS, (False, True))),
        start=start,
        start_probs=deal if start is None else None,
    )


def random_mdp(
    n_states: int, n_actions: int, *, branching: int | None = None, seed: Any = None, max_steps: int | None = None
) -> MDP:
    """An endless random model (a Garnet): each action leads to `branching` different states, by default up to 5.

    Their probabilities are uniform on the simplex, and the reward of each state and action is uniform in [0, 1).
    """
    n_states, n_actions = _checks.count("n_states", n_states), _checks.count("n_actions", n_actions)
    branching = min(n_states, 5) if branching is None else _checks.count("branching", branching, 1, n_states)
    n_pairs, rng = n_states * n_actions, _checks.generator(seed)
    if n_pairs * branching > MOST_OUTCOMES:
        raise ValueError(f"the model would have {n_pairs * branching:,} outcomes, and the limit is {MOST_OUTCOMES:,}")
    successors = _subsets(n_pairs, branching, n_states, rng)
    probs = rng.dirichlet(np.ones(branching), n_pairs)
    row_starts = np.arange(n_pairs + 1) * branching
    P = scipy.sparse.csr_array((probs.ravel(), successors.ravel(), row_starts), (n_pairs, n_states))
    return MDP.from_arrays(P, rng.random((n_states, n_actions)), max_steps=max_steps)


def _subsets(n_rows: int, size: int, bound: int, rng: np.random.Generator) -> Any:
    """Rows of `size` different numbers below `bound`, in order, with every such row equally likely."""
    if 4 * size > bound:
        return np.sort(rng.random((n_rows, bound)).argsort(axis=1)[:, :size])
    rows, unsettled = np.sort(rng.integers(bound, size=(n_rows, size))), np.arange(n_rows)
    while len(unsettled):  # draw the repeats again
        block = rows[unsettled]
        repeats = block[:, 1:] == block[:, :-1]
        block[:, 1:][repeats] = rng.integers(bound, size=repeats.sum())
        rows[unsettled], unsettled = np.sort(block), unsettled[repeats.any(axis=1)]
    return rows
