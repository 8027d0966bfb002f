"""Ready-made callbacks for `agent.learn`. Each runs once in `every` steps, and when `learn` ends."""

import os
from typing import Any

from . import _checks
from ._files import PathLike
from .saving import load

__all__ = ["Checkpoint", "Evaluate", "StopAtReturn"]


class StopAtReturn:
    """Stops once the last `window` training episodes have a mean return of at least `target`."""

    def __init__(self, target: float, *, window: int = 20, every: int = 1000) -> None:
        self.target, self.window = _checks.number("target", target), _checks.count("window", window)
        self.every = _checks.count("every", every)

    def __call__(self, agent: Any) -> bool:
        latest = agent.episodes[-self.window :]
        return len(latest) == self.window and bool(latest.returns.mean() >= self.target)


class Evaluate:
    """Scores the agent on `episodes` episodes, into the lists `steps` and `returns` (the mean of each evaluation).

    It stops at a score of `stop_at`, or after `patience` evaluations without a new best, and saves each new best agent
    to `best_path`. An agent that is being resumed must first beat the one that is already there.
    `env`, `seed` and `max_steps` go to `agent.evaluate`.
    """

    def __init__(
        self,
        *,
        every: int = 10_000,
        episodes: int = 20,
        stop_at: float | None = None,
        patience: int | None = None,
        best_path: PathLike | None = None,
        env: Any = None,
        seed: Any = None,
        max_steps: int | None = None,
    ) -> None:
        self.every, self._episodes = _checks.count("every", every), _checks.count("episodes", episodes)
        self._stop_at = float("inf") if stop_at is None else _checks.number("stop_at", stop_at)
        self._patience = float("inf") if patience is None else _checks.count("patience", patience)
        self._best_path = None if best_path is None else os.fspath(best_path)
        self._options = {"env": env, "seed": seed, "max_steps": max_steps}
        self.steps: list[int] = []
        self.returns: list[float] = []
        self.best_return, self._since_best = -float("inf"), 0

    def _score(self, agent: Any) -> float:
        return float(agent.evaluate(self._episodes, **self._options).returns.mean())

    def __call__(self, agent: Any) -> bool:
        resumed = not self.steps and agent.steps > self.every
        if resumed and self._best_path is not None and os.path.exists(self._best_path):
            self.best_return = self._score(load(self._best_path, agent._source.argument, agent_class=type(agent)))
        score = self._score(agent)
        self.steps.append(agent.steps)
        self.returns.append(score)
        self._since_best += 1
        if score > self.best_return:
            self.best_return, self._since_best = score, 0
            if self._best_path is not None:
                agent.save(self._best_path)
        return score >= self._stop_at or self._since_best >= self._patience


class Checkpoint:
    """Saves the agent to `path`. If the path holds `{steps}`, that is replaced and each checkpoint is kept."""

    def __init__(self, path: PathLike, *, every: int = 100_000) -> None:
        self._path, self.every = os.fspath(path), _checks.count("every", every)

    def __call__(self, agent: Any) -> None:
        agent.save(self._path.replace("{steps}", str(agent.steps)))
