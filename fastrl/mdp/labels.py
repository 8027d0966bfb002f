"""The names that users give to states and actions, and the indices that stand for them."""

import operator
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_STATES = 2**31 - 1  # indices are stored in 32 bits
MAX_ACTIONS = 10_000_000


class Labels:
    """Distinct labels in order. Plain indices are a range, which takes no memory."""

    def __init__(self, kind: str, labels: Iterable[Hashable]) -> None:
        self.kind = kind
        self.labels: Sequence[Any] = labels if isinstance(labels, range) else tuple(as_list(labels))
        limit = MAX_STATES if kind == "state" else MAX_ACTIONS
        if not 0 < len(self) <= limit:
            raise ValueError(f"a model needs between 1 and {limit:,} {kind}s, not {len(self):,}")

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def positions(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, range(len(self)), strict=True))

    def __contains__(self, label: Any) -> bool:
        try:
            return self.index(label) >= 0
        except UnknownLabel:
            return False

    def index(self, label: Any) -> int:
        if isinstance(label, np.generic) and label.dtype.kind not in "mM":
            label = label.item()
        try:
            if not isinstance(self.labels, range):
                return self.positions[label]
            whole = operator.index(label) if isinstance(label, np.ndarray) else int(label)
            if whole == label:  # a range would compare anything but an int with each of its items
                return self.labels.index(whole)
        except KeyError, ValueError, TypeError, OverflowError:
            pass
        raise UnknownLabel(f"{label!r} is not one of the model's {self.kind}s")

    def indices(self, labels: Iterable[Any]) -> NDArray[np.int64]:
        labels = as_list(labels)
        with suppress(KeyError, ValueError, TypeError):  # the plain look-up is several times as quick
            if not isinstance(self.labels, range):
                if len(labels) == 1 and type(labels[0]) in (int, str, tuple) and "positions" not in vars(self):
                    return np.array([self.labels.index(labels[0])])  # a lone start is not worth making the dict
                return np.fromiter(map(self.positions.__getitem__, labels), np.int64, len(labels))
            return np.fromiter(map(self.labels.index, map(operator.index, labels)), np.int64, len(labels))
        return np.fromiter(map(self.index, labels), np.int64, len(labels))


class UnknownLabel(ValueError, IndexError):
    """A bad value, and where labels are indices also a bad index."""


def as_list(labels: Any) -> list[Any]:
    """Labels as plain Python values. Each row of a table is one label, a tuple."""
    if getattr(labels, "ndim", 1) == 2:
        return list(map(tuple, np.asarray(labels).tolist()))
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "mM":
        return list(labels)  # tolist would turn nanosecond times into integers
    return labels.tolist() if hasattr(labels, "tolist") else list(labels)


def is_by_label(value: Any) -> bool:
    """Whether `value` is a dict, or a pandas Series, whose order need not be that of the states."""
    return hasattr(value, "keys") and getattr(value, "ndim", 1) == 1


def as_dict(by_label: Any) -> dict[Any, Any]:
    """`dict` would look up each label of a Series in turn, and give a Series for one that is repeated."""
    result = dict(by_label.items() if hasattr(by_label, "items") else by_label)
    if len(result) < len(by_label):
        raise ValueError(f"the label {Counter(by_label.keys()).most_common(1)[0][0]!r} is given twice")
    return result


def is_by_state(value: Any, states: Labels) -> bool:
    """A Series whose index merely counts its rows, and does not name states, is an array like any other."""
    if not is_by_label(value):
        return False
    return not (
        hasattr(value, "index")
        and list(value.keys()) == list(range(len(states)))
        and not all(map(states.__contains__, value.keys()))
    )


def sorted_labels(labels: list[Any]) -> tuple[list[Any], NDArray[np.int64]]:
    """The labels in order, if they have one, and the new position of each."""
    try:
        order = sorted(range(len(labels)), key=labels.__getitem__)
    except TypeError:
        return labels, np.arange(len(labels))
    position = np.empty(len(labels), np.int64)
    position[order] = np.arange(len(labels))
    return list(map(labels.__getitem__, order)), position
