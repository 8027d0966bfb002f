"""Pictures of arrays. Each function takes and returns a Matplotlib `Axes`, and makes a new one if it is given none."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _checks
from ._extras import require

__all__ = ["band", "grid", "learning_curve", "policy_map", "return_distributions"]

DIRECTIONS = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
MOST_CELLS = 2**24
MOST_POINTS, MOST_ARROWS_A_SIDE = 1000, 100  # more could not be told apart, and would take seconds to draw
MOST_NUMBERED_SIDE = 14  # on a longer side the values would not fit in their cells


def _axes(ax: Any) -> Any:
    return require("matplotlib.pyplot", "drawing").subplots(layout="constrained")[1] if ax is None else ax


def _text(label: Any) -> str | None:
    """Matplotlib reads $...$ as mathematics, and leaves out of a legend what starts with an underscore."""
    if label is None:
        return None
    text = str(label).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def window_means(values: Any, starts: Any, stops: Any) -> Any:
    """The mean of each `values[start:stop]`. Differences of a running sum would lose small values after a huge one."""
    bounds = np.column_stack([starts, stops]).ravel()
    return np.add.reduceat(np.append(values, 0), bounds)[::2] / (stops - starts)


def learning_curve(
    steps: ArrayLike, returns: ArrayLike, *, ax: Any = None, window: int | None = None, label: str | None = None
) -> Any:
    """Each episode's return, faintly, under the mean of the last `window` episodes.

    Past 1,000 episodes, a faint band shows the range of the returns in each thousandth of them.
    """
    x, y = np.asarray(steps), np.asarray(returns, float)
    if x.ndim != 1 or x.shape != y.shape:
        raise ValueError(f"steps and returns must be vectors of one length, not of shapes {x.shape} and {y.shape}")
    window = max(len(y) // 50, 1) if window is None else _checks.count("window", window)
    shown = np.linspace(0, len(y) - 1, min(len(y), MOST_POINTS)).round().astype(np.int64)
    ax = _axes(ax)
    (line,) = ax.plot(x[shown], window_means(y, np.maximum(shown + 1 - window, 0), shown + 1), label=_text(label))
    faint = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0.5}
    if len(y) <= MOST_POINTS:
        ax.plot(x, y, **faint)
    else:
        ax.fill_between(x[shown], np.minimum.reduceat(y, shown), np.maximum.reduceat(y, shown), **faint)
    ax.set(xlabel="steps", ylabel="return")
    if label is not None:
        ax.legend()
    return ax


def band(
    x: ArrayLike, middle: ArrayLike, low: ArrayLike, high: ArrayLike, *, ax: Any = None, label: str | None = None
) -> Any:
    """A curve within a shaded interval."""
    ax = _axes(ax)
    (line,) = ax.plot(x, middle, label=_text(label))
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.25, linewidth=0)
    if label is not None:
        ax.legend()
    return ax


def grid(
    values: ArrayLike,
    policy: ArrayLike | None = None,
    *,
    mdp: Any = None,
    shape: tuple[int, int] | None = None,
    moves: Sequence[str] | None = None,
    ax: Any = None,
) -> Any:
    """State values as colours, and a policy (action indices or probabilities) as arrows. Walls are grey.

    The cells are the (row, column) states of `mdp`, or else fill `shape` row by row. `moves` names each action's
    direction as "up", "right", "down" or "left"; by default they are the actions of `mdp`. A grid of over 100 cells a
    side has arrows in evenly spaced cells only.
    """
    values = np.asarray(values, float)
    if shape is None and values.ndim == 2:
        shape = values.shape
    values = values.ravel()
    if shape is not None:
        cells = np.stack(
            np.unravel_index(np.arange(_checks.count("the grid's cells", math.prod(shape), 1, MOST_CELLS)), shape),
            axis=1,
        )
    elif mdp is not None and all(isinstance(state, tuple) and len(state) == 2 for state in mdp.states):
        cells = np.array(list(mdp.states), np.int64)
    else:
        raise ValueError("give the grid's shape, or an mdp whose states are (row, column)")
    corner = cells.min(axis=0)
    height, width = (cells.max(axis=0) - corner + 1).tolist()
    if len(cells) != len(values) or height * width > MOST_CELLS:
        raise ValueError(f"{len(values):,} values do not fit {len(cells):,} cells in a grid of {height:,} x {width:,}")
    arrows = None if policy is None else _arrows(np.asarray(policy), len(cells), mdp, moves)

    picture = np.full((height, width), np.nan)
    picture[tuple((cells - corner).T)] = values
    ax, (top, left) = _axes(ax), corner - 0.5
    image = ax.imshow(picture, extent=(left, left + width, top + height, top))
    ax.set_facecolor("0.8")
    ax.locator_params(integer=True)
    ax.figure.colorbar(image, cax=ax.inset_axes([1.03, 0, 0.04, 1]), label="value")
    inks = np.where(np.ma.filled(image.norm(values), 1) < 0.55, "white", "black")
    numbered = max(height, width) <= MOST_NUMBERED_SIDE
    for (row, column), value, ink in zip(cells, values, inks, strict=True) if numbered else ():
        height_in_cell = 0 if arrows is None else 0.34
        ax.text(column, row + height_in_cell, f"{value:.3g}", ha="center", va="center", color=ink, fontsize=7)
    if arrows is not None:
        state, reach = arrows
        stride = -(-max(height, width) // MOST_ARROWS_A_SIDE)
        shown = ((cells[state] - corner) % stride == 0).all(axis=1)
        state, reach = state[shown], stride * reach[shown]
        # A lone arrow is centred in its cell, and several start from the centre.
        lone = (np.bincount(state)[state] == 1)[:, None]
        tails, reach = cells[state] - [0.1 * numbered, 0] - 0.25 * reach * lone, reach * np.where(lone, 0.5, 0.32)
        style = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "xy", "width": 0.05 * stride, "headwidth": 4}
        ax.quiver(tails[:, 1], tails[:, 0], reach[:, 1], reach[:, 0], color=inks[state], **style)
        ax.axis(image.get_extent())
    return ax


def _arrows(policy: Any, n_states: int, mdp: Any, moves: Sequence[str] | None) -> tuple[Any, Any]:
    """The state and the (row, column) reach of each arrow. The likeliest action's has length 1."""
    if moves is None and mdp is None:
        raise ValueError('give the direction of each action, as in moves=["left", "down", "right", "up"]')
    moves = list(mdp.actions if moves is None else moves)
    directions = np.array([DIRECTIONS[_checks.choice("each of moves", move, DIRECTIONS)] for move in moves])
    if policy.size == n_states and np.isin(policy, np.arange(-1, len(moves))).all():
        policy = policy.reshape(-1, 1) == np.arange(len(moves))
    if policy.shape != (n_states, len(moves)):
        raise ValueError(f"policy must be {n_states:,} action indices, or probabilities of {len(moves)} moves for each")
    state, action = np.nonzero((policy > 0.01) & (True if mdp is None else ~mdp.terminal[:, None]))
    lengths = policy[state, action].astype(float) / policy.max(axis=1)[state]
    return state, directions[action] * lengths[:, None]


def policy_map(
    policy: ArrayLike | Callable[[Any], Any],
    x: ArrayLike,
    y: ArrayLike,
    *,
    names: Sequence[Any] | None = None,
    ax: Any = None,
) -> Any:
    """The action at each value of two state variables.

    `policy` is a (len(x), len(y)) array, or a function of a batch of (x, y) rows, such as `agent.act`. Whole numbers
    get a colour each, and `names[action]` if given; continuous actions get a scale.
    """
    x, y = np.asarray(x), np.asarray(y)
    if x.ndim != 1 or y.ndim != 1 or not 0 < len(x) * len(y) <= MOST_CELLS:
        raise ValueError(f"x and y must be vectors that make 1 to {MOST_CELLS:,} points, not {x.shape} and {y.shape}")
    if callable(policy):
        policy = np.reshape(policy(np.stack(np.meshgrid(x, y, indexing="ij"), -1).reshape(-1, 2)), (len(x), -1))
    actions = np.asarray(policy)
    if actions.shape != (len(x), len(y)):
        raise ValueError(f"policy must give one action for each of {len(x)} x {len(y)} points, not {actions.shape}")
    ax = _axes(ax)
    if actions.dtype.kind == "f":
        ax.figure.colorbar(ax.pcolormesh(x, y, actions.T, cmap="coolwarm"), label="action")
        return ax
    used, codes = np.unique(actions, return_inverse=True)
    colours = require("matplotlib", "drawing").colormaps["viridis"].resampled(len(used))
    mesh = ax.pcolormesh(x, y, codes.reshape(actions.shape).T, cmap=colours, vmin=-0.5, vmax=len(used) - 0.5)
    ticks = np.arange(0, len(used), -(-len(used) // 16))
    labels = [_text(action if names is None else names[action]) for action in used[ticks].tolist()]
    ax.figure.colorbar(mesh, label="action").set_ticks(ticks, labels=labels)
    return ax


def return_distributions(
    returns: ArrayLike, probs: ArrayLike | None = None, *, names: Sequence[Any] | None = None, ax: Any = None
) -> Any:
    """A histogram for each row of `returns`, with a line at its mean.

    Returns are samples or quantiles, all equally likely, or atoms with the probabilities `probs`.
    """
    weights = np.ones(np.shape(returns)) if probs is None else np.asarray(probs, float)
    values, weights = np.broadcast_arrays(np.atleast_2d(np.asarray(returns, float)), np.atleast_2d(weights))
    if values.ndim != 2 or not values.size or not np.isfinite(values + weights).all() or weights.min() < 0:
        raise ValueError("returns and probs must be finite vectors or matrices, with no negative probability")
    if names is not None and len(names) != len(values):
        raise ValueError(f"there are {len(values)} distributions but {len(names)} names")
    edges = _bin_edges(values)
    ax = _axes(ax)
    for row, (value, weight) in enumerate(zip(values, weights / weights.sum(axis=1, keepdims=True), strict=True)):
        label = _text(names[row]) if names is not None else f"action {row}" if len(values) > 1 else None
        ax.stairs(
            np.histogram(value, edges, weights=weight)[0], edges, fill=True, alpha=0.45, color=f"C{row}", label=label
        )
        ax.axvline(value @ weight, color=f"C{row}", linestyle="--", linewidth=1)
    ax.set(xlabel="return", ylabel="probability")
    if names is not None or len(values) > 1:
        ax.legend()
    return ax


def _bin_edges(values: Any) -> Any:
    """One bin for each atom of an even support, since other bins would alias with it."""
    levels = np.unique(values)
    gaps = np.diff(levels)
    if 8 <= len(levels) <= 256 and np.allclose(gaps, gaps[0], rtol=1e-2):
        return np.append(levels - gaps[0] / 2, levels[-1] + gaps[0] / 2)
    return np.histogram_bin_edges(values, 40)
