"""Textbook grids. States are (row, column) from the top left, and actions "up", "right", "down" and "left".

Examples and figures are those of Sutton and Barto, Reinforcement Learning: An Introduction, 2nd edition.
"""

from collections.abc import Collection
from itertools import product
from typing import Any

from ..mdp import MDP
from .mazes import MOVES, maze

Cell = tuple[int, int]


def _cells(rows: int, columns: int) -> set[Cell]:
    return set(product(range(rows), range(columns)))


def _moved(cell: Cell, action: str, cells: Collection[Cell]) -> Cell:
    target = (cell[0] + MOVES[action][0], cell[1] + MOVES[action][1])
    return target if target in cells else cell


def gridworld(*, max_steps: int | None = None) -> MDP:
    """Figure 3.2: 5x5 and endless. Leaving the grid costs 1, and two cells jump for +10 and +5. Its gamma is 0.9."""
    cells, jumps = _cells(5, 5), {(0, 1): ((4, 1), 10), (0, 3): ((2, 3), 5)}

    def outcomes(cell: Cell, action: str) -> Any:
        target = _moved(cell, action, cells)
        yield 1, *jumps.get(cell, (target, -1 if target == cell else 0))

    return MDP.from_function(outcomes, actions=MOVES, states=sorted(cells), max_steps=max_steps)


def small_grid(*, max_steps: int | None = None) -> MDP:
    """Figure 4.1: 4x4, with -1 a step until one of two opposite corners. Episodes start in any other cell."""
    return maze("GSSS\nSSSS\nSSSS\nSSSG", max_steps=max_steps)


def four_by_three(*, step_reward: float = -0.04, max_steps: int | None = None) -> MDP:
    """Russell and Norvig, 3rd edition, figure 17.1: a move goes ahead with 0.8 and to each side with 0.1."""
    cells, exits, names = _cells(3, 4) - {(1, 1)}, {(0, 3): 1, (1, 3): -1}, list(MOVES)

    def outcomes(cell: Cell, action: str) -> Any:
        if cell in exits:
            yield 1, cell, exits[cell], True
            return
        for prob, turn in [(0.8, 0), (0.1, 1), (0.1, -1)]:
            yield prob, _moved(cell, names[(names.index(action) + turn) % 4], cells), step_reward

    return MDP.from_function(outcomes, actions=names, start=(2, 0), max_steps=max_steps)


def windy_grid(*, max_steps: int | None = None) -> MDP:
    """Example 6.5: 7x10, from (3, 0) to (3, 7) at -1 a step. The wind of the column being left blows upward."""
    wind = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0)

    def outcomes(cell: Cell, action: str) -> Any:
        (row, column), (down, right) = cell, MOVES[action]
        yield 1, (min(max(row + down - wind[column], 0), 6), min(max(column + right, 0), 9)), -1

    cells = sorted(_cells(7, 10))
    return MDP.from_function(
        outcomes, actions=MOVES, states=cells, start=(3, 0), terminal=[(3, 7)], max_steps=max_steps
    )


def cliff(*, max_steps: int | None = None) -> MDP:
    """Example 6.6: 4x12 at -1 a step. The cliff between start and goal costs 100 and leads back to the start."""
    cells, start, goal = _cells(4, 12), (3, 0), (3, 11)

    def outcomes(cell: Cell, action: str) -> Any:
        target = _moved(cell, action, cells)
        yield (1, start, -100) if start < target < goal else (1, target, -1)

    states = sorted(cells)
    return MDP.from_function(outcomes, actions=MOVES, states=states, start=start, terminal=[goal], max_steps=max_steps)


def dyna_maze(*, max_steps: int | None = None) -> MDP:
    """Example 8.1: 6x9 with seven walls, from (2, 0) to (0, 8), which pays the only reward, 1. Its gamma is 0.95."""
    cells, goal = _cells(6, 9) - {(1, 2), (2, 2), (3, 2), (4, 5), (0, 7), (1, 7), (2, 7)}, (0, 8)

    def outcomes(cell: Cell, action: str) -> Any:
        target = _moved(cell, action, cells)
        yield 1, target, float(target == goal)

    states = sorted(cells)
    return MDP.from_function(outcomes, actions=MOVES, states=states, start=(2, 0), terminal=[goal], max_steps=max_steps)
