"""Check a buffer's saved state, which may come from a damaged file, before a kernel sees it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastrl import _checks
from fastrl.replay.layout import HEADER, Column, Layout, Role, Settings

KEYS = ("rows", "links", "masses", "episodes", "first_frames", "added", "random", "top_mass", "signature")
# Rows are checked in chunks that stay in the cache from one column to the next, yet are worth a call of NumPy.
_CHUNK_BYTES, _CHUNK_ROWS = 2**20, 1024


def signature(layout: Layout, settings: Settings) -> np.ndarray:
    """The numbers that give the rows their meaning. A state fits only a buffer that has the same."""
    numbers = [settings.capacity, settings.gamma, settings.n_step, settings.frame_stack, settings.n_envs or 0]
    numbers += [settings.autoreset == "NextStep", -1 if settings.alpha is None else settings.alpha]
    for column in layout.columns:
        numbers += [column.role, ord(column.dtype.kind), column.dtype.itemsize, len(column.shape), *column.shape]
    return np.array(numbers, np.float64)


def _require(condition: Any, fault: str) -> None:
    if not np.all(condition):
        raise ValueError(f"the replay buffer's state is not valid: {fault}")


def checked(state: Mapping[str, Any], layout: Layout, settings: Settings) -> dict[str, Any]:
    """The arguments of Storage._write_state, or a ValueError."""
    if not isinstance(state, Mapping):
        raise TypeError(f"state must be what a buffer's state() gave, not {type(state).__name__}")
    _require(set(state) == set(KEYS), f"it must have exactly the entries {', '.join(KEYS)}")
    _require(np.array_equal(state["signature"], signature(layout, settings)), "it has other settings or spaces")

    def array(name: str, dtype: Any, *shape: int) -> np.ndarray:
        value = np.asarray(state[name])
        _require(value.dtype == dtype and value.shape == shape, f"{name} must be {np.dtype(dtype)} of shape {shape}")
        return np.require(value, requirements=["C", "A"])

    added = _checks.count("added", int(array("added", np.int64)), 0, 2**53)
    top_mass = _checks.number("top_mass", array("top_mass", np.float64), 1, 1e151)
    used = min(added, settings.n_rows)
    rows = array("rows", np.uint8, used, layout.row_bytes)
    links = array("links", np.int32, used if settings.linked else 0, 2)
    masses = array("masses", np.float64, 0 if settings.alpha is None else used)
    episodes = array("episodes", np.int64, settings.n_envs or 1, 3)
    starts = np.count_nonzero(links[:, 0] == 0) if settings.frame_stack > 1 else 0
    first_frames = array("first_frames", np.uint8, int(starts), layout.frame_bytes)
    random = array("random", np.uint64, 1)

    pending = _check_episodes(episodes, links, added, settings)
    _check_rows(rows, first_frames, pending, layout, settings)
    if len(masses):
        expired = np.arange(max(added - settings.n_rows, 0), added - settings.capacity) % settings.n_rows
        _require(masses.min() >= 0 and masses.max() <= top_mass, "a priority is out of range")
        _require(masses[np.r_[pending, expired]] == 0, "a row that cannot be sampled has a priority")
    arrays = {"rows": rows, "links": links, "masses": masses, "episodes": episodes, "first_frames": first_frames}
    return arrays | {"added": added, "random": random, "top_mass": top_mass}


def _check_episodes(episodes: np.ndarray, links: np.ndarray, added: int, settings: Settings) -> np.ndarray:
    """Check the links between rows and the episodes under way, and return the pending rows in order."""
    n_envs, n_rows = len(episodes), settings.n_rows
    head = added % n_rows
    age = np.arange(head - 1, head - 1 - len(links), -1)
    age[head:] += n_rows
    back, ahead = links.T
    first = np.flatnonzero(age >= added - n_envs)  # too few steps came before these for the longest link
    _require(links.min(initial=0) >= 0, "a link is out of range")
    _require(back.max(initial=0) <= n_envs and (back[first] < added - age[first]).all(), "a link is too long")
    _require(ahead <= age, "a link to a later row is out of range")
    pending: list[int] = []
    latest: list[int] = []
    for env, (row, waiting, resetting) in enumerate(episodes.tolist()):
        _require(resetting in (0, row < 0 and settings.autoreset == "NextStep"), "an episode cannot be resetting")
        _require(
            -1 <= row < len(links) and 0 <= waiting < (settings.n_step if row >= 0 else 1), "an episode is out of range"
        )
        if row >= 0:
            _require(age[row] < n_envs - env and row not in latest[-1:], "an episode's latest step is out of place")
            latest.append(row)
        for _ in range(waiting):
            pending.append(row)
            row = (row - int(back[row])) % n_rows
    return np.sort(np.array(pending, np.int64))


def _check_rows(
    rows: np.ndarray, first_frames: np.ndarray, pending: np.ndarray, layout: Layout, settings: Settings
) -> None:
    """Check the flags, and that discrete values are in their spaces, since agents use them as indices."""
    discrete = [column for column in layout.columns if column.bounds is not None and column.nbytes]
    step = max(_CHUNK_BYTES // layout.row_bytes, _CHUNK_ROWS)
    found = [pending[:0]]
    for start in range(0, len(rows), step):
        chunk = rows[start : start + step]
        flags = chunk[:, HEADER.itemsize - 2 : HEADER.itemsize].view("<u2")[:, 0].copy()  # terminated + 256 * pending
        if flags.max() > 1:
            _require(not np.bitwise_or.reduce(flags) & 0xFEFE, "a flag is not 0 or 1")
            found.append(start + np.flatnonzero(flags > 1))
        frames = first_frames[start : start + step] if settings.frame_stack > 1 else chunk[:, layout.obs_offset :]
        blocks = {Role.OBS: frames, Role.NEXT_OBS: chunk[:, layout.next_obs_offset :]}
        for column in discrete:
            _check_space(column, column.within(blocks.get(column.role, chunk)).copy())
    _require(np.array_equal(np.concatenate(found), pending), "the wrong rows are pending")


def _check_space(column: Column, values: np.ndarray) -> None:
    low, high = column.common_range
    if values.size and not (low <= values.min() and values.max() <= high):
        lows, highs = np.asarray(column.bounds).T
        _require((values >= lows) & (values <= highs), f"{column.name} holds a value outside its space")
