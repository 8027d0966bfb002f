"""A progress bar that appears only once a job has proved to be long."""

from time import monotonic
from typing import Any, Self

QUIET_SECONDS = 2.0
SECONDS_PER_DRAWING = 0.1


class Progress:
    """Short jobs pay neither for importing tqdm nor for making a bar. `style` goes to tqdm."""

    def __init__(
        self, label: str, unit: str, show: bool = True, total: int | None = None, *, at_once: bool = False, **style: Any
    ) -> None:
        self._options = {"desc": label, "unit": f" {unit}", "total": total, "leave": False} | style
        self._due = monotonic() + (0.0 if at_once else QUIET_SECONDS) if show else float("inf")
        self._bar: Any = None

    @property
    def is_due(self) -> bool:
        return monotonic() >= self._due

    def update(self, done: int, **figures: float | str) -> None:
        if self._bar is not None:
            self._bar.n = done  # closing draws it once more
        if not self.is_due:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(initial=done, **self._options)
        self._bar.set_postfix(figures)
        self._due = monotonic() + SECONDS_PER_DRAWING

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
