"""The progress bar of a run."""

import contextlib
import contextvars
import threading
import time
from typing import Any

from ..envs.interface import NO_LIMIT
from ..envs.run import Run

QUIET_SECONDS = 2.0

# Ctrl-C reaches only the main thread. Whoever runs agents in other threads sets this, and shows the progress itself.
stop_request = contextvars.ContextVar[threading.Event | None]("stop_request", default=None)


class Progress:
    """Counts a run's steps, or its episodes if `steps` is None. With `show=None` it appears only on a long run."""

    def __init__(self, run: Run, label: str, steps: int | None, episodes: int | None, show: bool | None) -> None:
        self._run, self._label = run, label
        self._unit, self._total = ("episodes", episodes) if steps is None else ("steps", steps)
        self._first = getattr(run, self._unit)
        self._stop_request = stop_request.get()
        show = show if self._stop_request is None else False
        self._due = time.monotonic() + {None: QUIET_SECONDS, True: 0.0, False: float("inf")}[show]
        self._bar: Any = None

    def update(self) -> None:
        if self._stop_request is not None and self._stop_request.is_set():
            raise InterruptedError("the run was asked to stop")
        if time.monotonic() < self._due:
            return
        done = getattr(self._run, self._unit) - self._first
        if self._bar is None:
            from tqdm.auto import tqdm  # slow to import, and most runs never need it

            self._bar = tqdm(desc=self._label, total=self._total, initial=done, unit=f" {self._unit}", unit_scale=True)
        if self._run.episodes:
            self._bar.set_postfix_str(f"return {self._run.history()[-20:].returns.mean():.4g}", refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def play_episodes(run: Run, episodes: int, label: str) -> None:
    """Drive a new run through `episodes`, with a bar if that takes long."""
    with contextlib.closing(Progress(run, label, None, episodes, None)) as bar:
        for _ in run.drive(NO_LIMIT, episodes):
            bar.update()
