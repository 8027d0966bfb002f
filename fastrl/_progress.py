"""A progress bar that appears only once a job has proved to be long."""

import contextlib
from collections.abc import Iterator
from time import monotonic
from typing import Any, Self

QUIET_SECONDS = 2.0
SECONDS_PER_DRAWING = 0.1

_seconds_uncounted = 0.0


@contextlib.contextmanager
def uncounted() -> Iterator[None]:
    """Time spent in this block, such as compiling, does not make a job long."""
    global _seconds_uncounted
    began = _clock()
    try:
        yield
    finally:
        _seconds_uncounted = monotonic() - began


def _clock() -> float:
    return monotonic() - _seconds_uncounted


class Progress:
    """Short jobs pay neither for importing tqdm nor for making a bar. `style` goes to tqdm."""

    def __init__(
        self, label: str, unit: str, show: bool = True, total: int | None = None, *, at_once: bool = False, **style: Any
    ) -> None:
        self._options = {"desc": label, "unit": f" {unit}", "total": total, "leave": False} | style
        self._due = _clock() + (0.0 if at_once else QUIET_SECONDS) if show else float("inf")
        self._bar: Any = None

    @property
    def is_due(self) -> bool:
        return _clock() >= self._due

    def update(self, done: int, **figures: float | str) -> None:
        if self._bar is not None:
            self._bar.n = done  # closing draws it once more
        if not self.is_due:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(initial=done, **self._options)
        self._bar.set_postfix(figures)
        self._due = _clock() + SECONDS_PER_DRAWING

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
