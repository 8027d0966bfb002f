"""An MDP as plain data, for saving: settings that JSON can hold, and NumPy arrays. docs/planning.md has the format."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _checks
from .._core.model import Model
from .labelled import distinct
from .labels import Labels
from .mdp import MDP
from .storage import Bools, Endings, Floats, Storage, owners

EPSILON = float(np.finfo(float).eps)
SETTINGS = ("states", "actions", "runs", "max_steps", "first_obs", "first_action")
MODEL_DTYPES = {
    "pair_start": np.int64,
    "action": np.int32,
    "reward": np.float64,
    "row_start": np.int64,
    "column": np.int32,
    "prob": np.float64,
}
DTYPES = MODEL_DTYPES | {
    "ending_pair": np.int64,
    "ending_next_state": np.int32,
    "ending_prob": np.float64,
    "ending_reward": np.float64,
}
OPTIONAL_DTYPES = {"entry_reward": np.float64, "start_probs": np.float64, "states": np.uint8, "actions": np.uint8}

Arrays = dict[str, NDArray[Any]]


def to_plain(mdp: MDP, *, drop_other_labels: bool = False) -> tuple[dict[str, Any], Arrays]:
    """(settings, arrays), from which `from_plain` makes the same model, bit for bit. The arrays are read-only.

    Labels are kept if they are None, bool, int, float, str or bytes, or tuples or frozensets of those. Any other kind
    is a TypeError, or with `drop_other_labels` turns all the states, or all the actions, into their indices.
    """
    if not isinstance(mdp, MDP):
        raise TypeError(f"expected an MDP, not {type(mdp).__name__}")
    drop_other_labels = _checks.flag("drop_other_labels", drop_other_labels)
    storage, model = mdp._storage, mdp._model
    arrays = {name: getattr(model, name) for name in MODEL_DTYPES}
    arrays |= {f"ending_{name}": array for name, array in storage.endings._asdict().items()}
    if storage.entry_reward is not None:  # it is not set beside the zeros of a dense model
        arrays["entry_reward"] = np.where(model.prob != 0, storage.entry_reward, 0)
    if storage.start_probs is not None:
        arrays["start_probs"] = storage.start_probs
    settings: dict[str, Any] = {"runs": model.runs, "max_steps": mdp.max_steps}
    settings |= {"first_obs": mdp._first_obs, "first_action": mdp._first_action}
    for name, labels in [("states", mdp.states), ("actions", mdp.actions)]:
        if not isinstance(labels, range):
            try:
                text = json.dumps(encoded(tuple(labels)), separators=(",", ":"))
                arrays[name] = np.frombuffer(text.encode(), np.uint8)
            except TypeError:
                if not drop_other_labels:
                    raise
                labels = range(len(labels))
        settings[name] = [labels.start, labels.stop, labels.step] if isinstance(labels, range) else None
    arrays = {name: array.view() for name, array in arrays.items()}
    for array in arrays.values():
        array.flags.writeable = False
    return settings, arrays


def encoded(label: Any) -> Any:
    kind = type(label)
    if label is None or kind in (int, str, float, bool):
        return label
    if kind is tuple:
        return list(map(encoded, label))
    if kind is bytes:
        return {"bytes": label.hex()}
    if kind is frozenset:  # sorted, so that equal models give equal files
        return {"frozenset": sorted(map(encoded, label), key=json.dumps)}
    if isinstance(label, np.generic) and label.dtype.kind in "biufSU" and kind is not np.longdouble:
        return encoded(label.item())
    raise TypeError(
        f"the label {label!r}, of type {kind.__name__}, cannot be saved. Use None, bool, int, float, str, bytes, and "
        "tuples or frozensets of those, or pass drop_other_labels=True to save indices in their place"
    )


def decoded(item: Any) -> Any:
    match item:
        case list():
            return tuple(map(decoded, item))
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"frozenset": list(members)}:
            return frozenset(map(decoded, members))
        case dict():
            raise ValueError("a label is of an unknown kind")
    return item


def from_plain(settings: Mapping[str, Any], arrays: Mapping[str, Any]) -> MDP:
    """The MDP that `to_plain` gave these for. They are not trusted: anything wrong with them is a ValueError.

    The arrays are copied. Time and memory follow their real sizes, not any size that they declare.
    """
    try:
        require(isinstance(settings, Mapping) and set(settings) == set(SETTINGS), f"its settings must be {SETTINGS}")
        storage = read_storage(settings, typed(arrays))
        firsts = [_checks.count(name, settings[name], -_checks.LARGEST_COUNT) for name in ("first_obs", "first_action")]
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"the saved MDP is not valid: {error}") from None
    return MDP(storage, *firsts)


def require(condition: Any, fault: str) -> None:
    if not np.all(condition):
        raise ValueError(fault)


def typed(arrays: Mapping[str, Any]) -> Arrays:
    dtypes, result = DTYPES | OPTIONAL_DTYPES, {}
    for name in DTYPES:
        require(name in arrays, f"the array {name} is missing")
    for name in arrays:
        require(name in dtypes, f"it has an unknown array, {name!r}")
        array, dtype = np.asarray(arrays[name]), np.dtype(dtypes[name])
        require(array.ndim == 1 and np.can_cast(array.dtype, dtype, "equiv"), f"{name} must be a vector of {dtype}")
        result[name] = np.array(array, dtype)
        require(dtype.kind != "f" or np.isfinite(result[name]), f"{name} must be finite")
    return result


def read_labels(kind: str, bounds: Any, text: NDArray[np.uint8] | None) -> Labels:
    require((bounds is None) != (text is None), f"the {kind}s must be either a range or a list")
    if text is None:
        require(isinstance(bounds, list | tuple) and len(bounds) == 3, f"the {kind}s' range must be three integers")
        return Labels(kind, range(*bounds))
    labels = decoded(json.loads(text.tobytes()))
    require(isinstance(labels, tuple), f"the {kind}s must be a list")
    return distinct(kind, labels)


def read_storage(settings: Mapping[str, Any], arrays: Arrays) -> Storage:
    states = read_labels("state", settings["states"], arrays.get("states"))
    actions = read_labels("action", settings["actions"], arrays.get("actions"))
    max_steps = None if settings["max_steps"] is None else _checks.count("max_steps", settings["max_steps"])
    runs = _checks.flag("runs", settings["runs"])
    check_structure(arrays, len(states), len(actions), runs)

    endings = Endings._make(arrays[f"ending_{name}"] for name in Endings._fields)
    ends = np.zeros(len(arrays["reward"]), np.bool_)
    ends[endings.pair] = True
    model = Model(**{name: arrays[name] for name in MODEL_DTYPES}, ends=ends, runs=runs)
    terminal, start_probs = np.diff(model.pair_start) == 0, arrays.get("start_probs")
    check_outcomes(model, arrays.get("entry_reward"), endings, terminal)
    if start_probs is not None:
        require(start_probs.min() >= 0 and abs(start_probs.sum() - 1) < 1e-12, "start_probs must be probabilities")
    return Storage(states, actions, model, arrays.get("entry_reward"), endings, terminal, start_probs, max_steps)


def check_structure(arrays: Arrays, n_states: int, n_actions: int, runs: bool) -> None:
    """All that a kernel takes on trust: the length of each array, and the range of each index."""
    n_pairs, n_entries, n_endings = (len(arrays[name]) for name in ("reward", "prob", "ending_pair"))
    lengths = {"pair_start": n_states + 1, "start_probs": n_states, "action": n_pairs, "row_start": n_pairs + 1}
    lengths |= {"column": n_pairs if runs else n_entries, "entry_reward": n_entries}
    lengths |= {f"ending_{name}": n_endings for name in Endings._fields}
    for name, length in lengths.items():
        require(name not in arrays or len(arrays[name]) == length, f"{name} must have {length:,} entries")
    for name, total in [("pair_start", n_pairs), ("row_start", n_entries)]:
        start = arrays[name]
        require(start[0] == 0 and start[-1] == total and rises(start), f"{name} must rise from 0 to {total:,}")
    limits = {"action": n_actions, "column": n_states, "ending_pair": n_pairs, "ending_next_state": n_states}
    for name, limit in limits.items():
        indices = arrays[name]
        require(indices.min(initial=0) >= 0 and indices.max(initial=-1) < limit, f"{name} holds an index out of range")
    require(not runs or arrays["column"] + np.diff(arrays["row_start"]) <= n_states, "a row runs past the last state")
    require(rises(arrays["ending_pair"]), "the endings must be in order of pair")
    keys = owners(arrays["pair_start"]) * n_actions + arrays["action"]
    require(keys[1:] > keys[:-1], "each state's actions must be distinct and in order")


def rises(array: NDArray[Any]) -> bool:
    return bool((array[1:] >= array[:-1]).all())


def check_outcomes(model: Model, entry_reward: Floats | None, endings: Endings, terminal: Bools) -> None:
    """Planning and simulation must see one model, whose probabilities sum to 1 as closely as the bounds assume."""
    require(model.prob >= 0 if model.runs else model.prob > 0, "prob holds a probability that is not positive")
    require(endings.prob > 0, "ending_prob holds a probability that is not positive")
    if terminal.any():
        next_states = model.rows(np.arange(model.n_pairs))[1] if model.runs else model.column
        require(~terminal[next_states], "an outcome carries on in a terminal state")
    counts = np.diff(model.row_start)
    filled = counts > 0

    def totals(per_entry: Floats, per_ending: Floats) -> Floats:
        result = np.bincount(endings.pair, per_ending, model.n_pairs).astype(float)
        result[filled] += np.add.reduceat(per_entry, model.row_start[:-1][filled])
        return result

    slack = 2 * EPSILON * (counts + np.bincount(endings.pair, minlength=model.n_pairs) + 4)
    with np.errstate(all="ignore"):
        require(np.abs(totals(model.prob, endings.prob) - 1) <= slack, "a pair's probabilities do not sum to 1")
        if entry_reward is None:
            agrees = endings.reward == model.reward[endings.pair]
        else:  # halved, so that the sums cannot overflow
            paid = model.prob * entry_reward / 2, endings.prob * endings.reward / 2
            allowed = slack * totals(*map(np.abs, paid)) + np.finfo(float).tiny
            agrees = np.abs(totals(*paid) - model.reward / 2) <= allowed
    require(agrees, "a pair's reward is not the mean of its outcomes' rewards")
