"""Mazes typed as text."""

import numpy as np

from .. import _checks
from ..mdp import MDP
from ..mdp.labels import Labels
from ..mdp.storage import Table, store

MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}


def maze(text: str, *, slip: float = 0.0, max_steps: int | None = None) -> MDP:
    """A maze as an MDP. S is a start, G a goal, # a wall and . a free cell. Each step pays -1, until a goal.

    States are the (row, column) of the cells that are not walls, and actions are "up", "right", "down" and "left". With
    probability `slip` a move goes to one side, left or right alike. A move into a wall or off the edge stays put.
    """
    slip = _checks.fraction("slip", slip)
    grid = read_grid(text)
    row, column = np.nonzero(grid != "#")
    cell, n = grid[row, column], len(row)
    for mark, name in [("S", "start"), ("G", "goal")]:
        if mark not in cell:
            raise ValueError(f"the maze has no {name}; mark one with {mark}")

    index = np.full(np.add(grid.shape, 2), -1)  # with a border of walls
    index[row + 1, column + 1] = np.arange(n)
    reached = np.stack([index[row + 1 + down, column + 1 + right] for down, right in MOVES.values()], axis=1)
    reached = np.where(reached < 0, np.arange(n)[:, None], reached)
    turns, chances = ([0, 1, -1], [1 - slip, slip / 2, slip / 2]) if slip else ([0], [1.0])
    table = Table(
        Labels("state", zip(row.tolist(), column.tolist(), strict=True)),
        Labels("action", MOVES),
        pair_start=np.arange(n + 1) * 4,
        action=np.tile(np.arange(4), n),
        row=np.arange(4 * n),
        indptr=np.arange(4 * n + 1) * len(turns),
        indices=reached[:, np.add.outer(range(4), turns) % 4].ravel(),
        prob=np.tile(chances, 4 * n),
        pair_reward=np.full(4 * n, -1.0),
    )
    return MDP(store(table, cell == "G", None, (cell == "S") / np.sum(cell == "S"), max_steps))


def read_grid(text: str) -> np.ndarray:
    if not isinstance(text, str):
        raise TypeError(f"a maze is a string with one line for each row, not {type(text).__name__}")
    lines = [(number, line.strip()) for number, line in enumerate(text.lstrip("\ufeff").splitlines(), 1)]
    lines = [(number, line) for number, line in lines if line]
    if not lines:
        raise ValueError("the maze is empty")
    width = len(lines[0][1])
    for number, line in lines:
        if unknown := line.lstrip("SGsg#."):
            raise ValueError(f"line {number} of the maze, {line!r}, has {unknown[0]!r}; use only S, G, # and .")
        if len(line) != width:
            raise ValueError(f"line {number} of the maze, {line!r}, has {len(line)} cells, but the first has {width}")
    return np.array([line.upper() for _, line in lines]).view("U1").reshape(len(lines), width)
