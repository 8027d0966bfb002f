"""A progress line that appears only once a job has proved to be long."""

from time import monotonic
from typing import Any, Self

DELAY = 2.0  # seconds


class Progress:
    """Short jobs pay neither for importing tqdm nor for making a bar."""

    def __init__(self, description: str, unit: str, show: bool = True, total: int | None = None) -> None:
        self.description, self.unit, self.total = description, unit, total
        self.due = monotonic() + DELAY if show else float("inf")
        self.bar: Any = None

    def update(self, done: int, **figures: float) -> None:
        if monotonic() < self.due:
            return
        if self.bar is None:
            from tqdm import tqdm

            self.bar = tqdm(desc=self.description, unit=f" {self.unit}", total=self.total, initial=done, leave=False)
        self.bar.n = done
        self.bar.set_postfix(figures)
        self.due = monotonic() + 0.25

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.bar is not None:
            self.bar.close()
