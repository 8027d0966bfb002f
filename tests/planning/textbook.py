"""Problems with published answers. Examples and figures are those of Sutton and Barto, 2nd edition, unless noted."""

from itertools import product

import numpy as np
from scipy.stats import binom, poisson

import fastrl as rl

MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}


def moved(cell, action, cells):
    target = (cell[0] + MOVES[action][0], cell[1] + MOVES[action][1])
    return target if target in cells else cell


def gridworld():
    """Figure 3.2."""
    cells = set(product(range(5), range(5)))
    jumps = {(0, 1): ((4, 1), 10), (0, 3): ((2, 3), 5)}

    def outcomes(cell, action):
        target = moved(cell, action, cells)
        yield 1, *jumps.get(cell, (target, -1 if target == cell else 0))

    return rl.MDP.from_function(outcomes, actions=MOVES, states=cells)


def small_grid():
    """Figure 4.1."""
    return rl.envs.maze("G...\n....\n.S..\n...G")


def car_rental():
    """Example 4.2. State 21 * i + j has i and j cars at the two sites; action a moves a - 5 from the first."""

    def capped_poisson(mean, cap):
        return np.append(poisson.pmf(np.arange(cap), mean), poisson.sf(cap - 1, mean))

    def site(requests, returns):
        P, rentals = np.zeros((21, 21)), np.zeros(21)
        for cars in range(21):
            for rented, prob in enumerate(capped_poisson(requests, cars)):
                P[cars, cars - rented :] += prob * capped_poisson(returns, 20 - cars + rented)
                rentals[cars] += prob * rented
        return P, rentals

    (first, first_rentals), (second, second_rentals) = site(3, 3), site(4, 2)
    i, j, move = np.meshgrid(np.arange(21), np.arange(21), np.arange(-5, 6), indexing="ij")
    i, j, move = (i - move).reshape(441, 11), (j + move).reshape(441, 11), move.reshape(441, 11)
    mask = (i >= 0) & (j >= 0)
    i, j = i.clip(0, 20), j.clip(0, 20)
    P = (first[i][..., :, None] * second[j][..., None, :]).reshape(441, 11, 441)
    return rl.MDP.from_arrays(P, 10 * (first_rentals[i] + second_rentals[j]) - 2 * abs(move), mask=mask)


def gambler(heads=0.4, goal=100):
    """Example 4.3, with a stake of 0 allowed."""

    def outcomes(capital, stake):
        yield heads, capital + stake, capital + stake == goal
        yield 1 - heads, capital - stake, 0

    def stakes(capital):
        return range(min(capital, goal - capital) + 1)

    return rl.MDP.from_function(outcomes, actions=stakes, states=range(goal + 1), terminal=[0, goal])


def access_control():
    """Example 10.2. A state is (free servers, what the waiting customer pays)."""
    pays = (1, 2, 4, 8)

    def outcomes(state, action):
        free, pay = state
        taken = action == "accept"
        busy = 10 - free + taken
        for freed, prob in enumerate(binom.pmf(np.arange(busy + 1), busy, 0.06)):
            for next_pay in pays:
                yield prob / 4, (10 - busy + freed, next_pay), pay * taken

    return rl.MDP.from_function(outcomes, actions=lambda s: ["reject", "accept"][: 1 + (s[0] > 0)], start=(10, 1))


def four_by_three():
    """Russell and Norvig, 3rd edition, figure 17.1."""
    cells = set(product(range(3), range(4))) - {(1, 1)}
    exits, names = {(0, 3): 1, (1, 3): -1}, list(MOVES)

    def outcomes(cell, action):
        if cell in exits:
            return [(1, cell, exits[cell], True)]
        turns = [(0.8, 0), (0.1, 1), (0.1, -1)]
        return [(prob, moved(cell, names[(names.index(action) + turn) % 4], cells), -0.04) for prob, turn in turns]

    return rl.MDP.from_function(outcomes, actions=names, start=(2, 0))


def forest():
    """MDPtoolbox's example: wait or cut, at three ages."""
    P = [[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3]
    return rl.MDP.from_arrays(P, [[0, 0], [0, 1], [4, 2]], action_first=True)
