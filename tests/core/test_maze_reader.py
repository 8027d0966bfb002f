"""The maze reader, fuzzed."""

import numpy as np

import fastrl as rl

CLUTTER = [*"SG#.sg \t\n\r0x-|", "\r\n", "\n\n", "\x00", "\x0c", "\u00a0", "\u2028", "\ufeff", "ß", "\U0001f9f1"]


def test_edited_text_is_read_cell_for_cell_or_refused():
    rng, n_read = np.random.default_rng(0), 0
    for _ in range(1500):
        text = list("S..#\n.#..\n...G\n")
        for place in rng.integers(len(text), size=rng.integers(1, 4)):
            text[place : place + rng.integers(2)] = [CLUTTER[rng.integers(len(CLUTTER))]] * rng.integers(2)
        text = "".join(text)
        try:
            maze = rl.envs.maze(text)
        except ValueError as error:
            assert "maze" in str(error) or "line" in str(error)
            continue
        rows = text.replace("\ufeff", "").upper().split()
        cells = {(r, c): cell for r, row in enumerate(rows) for c, cell in enumerate(row) if cell != "#"}
        assert list(maze.states) == list(cells), repr(text)
        assert maze.terminal.tolist() == [cell == "G" for cell in cells.values()]
        n_read += 1
    assert 100 < n_read < 1400
