"""Sharing a sweep's runs among joblib's workers."""

import math
import threading
from collections.abc import Generator
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any

import joblib

from ..agents.progress import stop_request
from .trials import Plan, Trial, run_trial

# Runs go to the workers in bundles, which spreads joblib's cost for each task and sends back fewer agents.
BUNDLES_PER_WORKER = 16

Job = tuple[int, dict[str, Any], int, Path | None]  # the run's number, settings, seed and file


class _StopRequest(threading.Event):
    """Reaches threads. joblib stops other workers itself, so they get one that is never set."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _StopRequest, ()


class Best:
    """With keep="best", lets go of every agent but the best so far. Ties go to the earlier run."""

    def __init__(self, keep: str) -> None:
        self._drops, self._rank = keep == "best", (-math.inf, -math.inf)
        self._trial: Trial | None = None

    def offer(self, number: int, trial: Trial) -> Trial:
        if self._drops and trial._agent is not None:
            loser: Trial | None = trial
            if (rank := (trial.score, -number)) > self._rank:
                loser, self._trial, self._rank = self._trial, trial, rank
            if loser is not None:
                loser._agent = None
        return trial


def run_all(plan: Plan, jobs: list[Job], keep: str, n_jobs: int | None, prefer: str) -> Generator[tuple[int, Trial]]:
    """Each run's number and result, in any order."""
    parallel = joblib.Parallel(n_jobs, prefer=prefer, return_as="generator_unordered", batch_size=1)
    n_bundles = min(len(jobs), BUNDLES_PER_WORKER * max(joblib.effective_n_jobs(n_jobs), 1))
    stop, left = _StopRequest(), {job[0]: job for job in jobs}
    # Striding puts slow and quick settings in every bundle.
    tasks = (joblib.delayed(_run_bundle)(plan, jobs[first::n_bundles], keep, stop) for first in range(n_bundles))
    try:
        for bundle in parallel(tasks):
            for number, trial in bundle:
                del left[number]
                yield number, trial
    except BrokenExecutor:
        # A process died and took its pool with it. Halving what is left finds the run that is to blame.
        if len(jobs) == 1:
            number, settings, seed, _ = jobs[0]
            yield number, Trial(settings, seed, error="its process crashed or was killed", traceback="")
            return
        unfinished = list(left.values())
        for half in filter(None, (unfinished[0::2], unfinished[1::2])):
            yield from run_all(plan, half, keep, n_jobs, prefer)
    finally:
        stop.set()


def _run_bundle(plan: Plan, jobs: list[Job], keep: str, stop: _StopRequest) -> list[tuple[int, Trial]]:
    token, best = stop_request.set(stop), Best(keep)
    try:
        return [
            (number, best.offer(number, run_trial(plan, settings, seed, path, keep != "none")))
            for number, settings, seed, path in jobs
            if not stop.is_set()
        ]
    finally:
        stop_request.reset(token)
