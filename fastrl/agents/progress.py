"""What Python does in the pauses of a run: it draws the bar, and stops the run if a sweep asks it to."""

import contextvars
import threading

from .._progress import Progress
from ..envs.interface import NO_LIMIT
from ..envs.run import Run

# Ctrl-C reaches only the main thread. Whoever runs agents in other threads sets this, and shows the progress itself.
stop_request = contextvars.ContextVar[threading.Event | None]("stop_request", default=None)


class RunProgress(Progress):
    """Counts a run's steps, or its episodes if `steps` is None. With `show=None` it appears only on a long run."""

    def __init__(self, run: Run, label: str, steps: int | None, episodes: int | None, show: bool | None) -> None:
        self._run, self._stop_request = run, stop_request.get()
        self._unit, total = ("episodes", episodes) if steps is None else ("steps", steps)
        self._first = getattr(run, self._unit)
        wanted = show is not False and self._stop_request is None
        super().__init__(label, self._unit, wanted, total, at_once=bool(show), leave=True, unit_scale=True)

    def follow(self) -> None:
        """Called at each pause of the run."""
        if self._stop_request is not None and self._stop_request.is_set():
            raise InterruptedError("the run was asked to stop")
        run, figures = self._run, {}
        if self.is_due and run.episodes:
            figures["return"] = f"{run.history()[-20:].returns.mean():.4g}"
        self.update(getattr(run, self._unit) - self._first, **figures)


def drive_to_end(
    run: Run, label: str, *, steps: int | None = None, episodes: int | None = None, show: bool | None = None
) -> None:
    """Drive a new run through `steps` or `episodes`, with a bar."""
    with RunProgress(run, label, steps, episodes, show) as bar:
        for _ in run.drive(NO_LIMIT if steps is None else steps, NO_LIMIT if episodes is None else episodes):
            bar.follow()
