"""One run of a sweep: training it, and keeping it in a folder."""

import contextlib
import dataclasses
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import _archive
from .._archive import Arrays
from ..envs.episodes import COLUMNS, Episodes
from ..envs.python import PythonEnv
from ..saving.agents import resume, seed_for_resuming, snapshot

NO_EPISODES = Episodes(np.empty((0, len(COLUMNS))))
COLUMN_NAMES = {"seed", "steps", "episodes", "mean_return", "final_return", "eval_return", "error"}


@dataclasses.dataclass(repr=False, eq=False)
class Trial:
    """One setting of the grid with one seed. If it failed, `error` says how and `traceback` where."""

    settings: dict[str, Any]
    seed: int
    steps: int = 0
    episodes: Episodes = NO_EPISODES
    evaluation: Episodes = NO_EPISODES
    measures: dict[str, Any] = dataclasses.field(default_factory=dict)
    error: str | None = None
    traceback: str | None = None
    unstored: str | None = None  # why it could not be written to the sweep's folder
    _agent: Kept | None = None

    @property
    def score(self) -> float:
        """The mean return of the evaluation episodes."""
        return float(self.evaluation.returns.mean()) if len(self.evaluation) else np.nan

    @property
    def agent(self) -> Any:
        if self._agent is None:
            raise ValueError(f"{self} failed" if self.error else 'this agent was not kept: sweep with keep="all"')
        return self._agent.get()

    def __repr__(self) -> str:
        named = ", ".join(f"{name}={value!r}" for name, value in {**self.settings, "seed": self.seed}.items())
        return f"<run with {named}: {self.error or f'score {self.score:.6g}'}>"


class Kept:
    """A trained agent. It leaves its process as a snapshot, because a Python environment may not pickle."""

    def __init__(self, agent: Any = None, saved: tuple[dict[str, Any], Arrays] | None = None) -> None:
        self._agent, self._saved = agent, saved
        self.make: Callable[[Any], Any]  # from a seed, a new agent with the same arguments; set by the sweep

    def get(self) -> Any:
        if self._saved is not None:
            agent = self.make(seed_for_resuming(self._saved[0]))
            resume(agent, *self._saved)
            self._agent, self._saved = agent, None
        return self._agent

    def as_saved(self) -> tuple[dict[str, Any], Arrays]:
        return self._saved or snapshot(self._agent)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_agent": None, "_saved": self.as_saved()}


@dataclasses.dataclass(frozen=True)
class Plan:
    """What all the runs of a sweep share."""

    agent_class: Callable[..., Any]
    env: Any
    fixed: dict[str, Any]
    steps: int | None
    episodes: int | None
    eval_env: Any
    eval_episodes: int
    measure: Callable[[Any], Mapping[str, Any]] | None

    def make(self, settings: dict[str, Any], seed: Any) -> Any:
        return self.agent_class(self.env, **self.fixed, **settings, seed=seed)


def run_trial(plan: Plan, settings: dict[str, Any], seed: int, path: Path | None, keep_agent: bool) -> Trial:
    """Train and evaluate, unless the result is already at `path`."""
    trial = Trial(settings, seed)
    if path is not None:
        with contextlib.suppress(FileNotFoundError, ValueError):  # a damaged result is made again
            return _read(trial, path, keep_agent)
    try:
        agent = plan.make(settings, seed)
        # Copies let go of the record's spare rows.
        trial.episodes = Episodes(agent.learn(plan.steps, episodes=plan.episodes, progress=False).rows.copy())
        trial.steps = agent.steps
        if plan.eval_episodes:
            trial.evaluation = Episodes(agent.evaluate(plan.eval_episodes, env=plan.eval_env).rows.copy())
        if plan.measure is not None:
            trial.measures = _checked_measures(plan.measure(agent))
    except Exception as error:
        return Trial(settings, seed, error=f"{type(error).__name__}: {error}", traceback=traceback.format_exc())
    in_python = [env.instance for env in agent._run.environments() if isinstance(env, PythonEnv)]
    if keep_agent:  # a Python environment is left behind on every back end, so that all give the same agent
        trial._agent = Kept(saved=snapshot(agent)) if in_python else Kept(agent)
    for instance in in_python:
        instance.close()
    if path is not None:
        try:
            _write(trial, path)
        except OSError as error:
            trial.unstored = str(error)
    return trial


def _checked_measures(measures: Any) -> dict[str, Any]:
    if not isinstance(measures, Mapping) or not all(isinstance(name, str) for name in measures):
        raise TypeError(f"measure must return a dict of numbers or arrays by name, not {measures!r}")
    if taken := COLUMN_NAMES.intersection(measures):
        raise ValueError(f"a measure cannot be called {min(taken)!r}, which is a column of every sweep")
    arrays = {name: np.array(value) for name, value in measures.items()}
    if bad := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
        raise TypeError(f"the measure {bad[0]!r} must be a number or an array of numbers")
    return {name: array[()] for name, array in arrays.items()}


def _write(trial: Trial, path: Path) -> None:
    state, arrays = (None, {}) if trial._agent is None else trial._agent.as_saved()
    arrays = arrays | {"episodes": trial.episodes.rows, "evaluation": trial.evaluation.rows}
    arrays |= {f"measure.{number}": value for number, value in enumerate(trial.measures.values())}
    header = {"key": path.stem, "steps": trial.steps, "measures": list(trial.measures), "agent": state}
    _archive.write(path, "a run of a sweep", header, arrays)


def _read(trial: Trial, path: Path, keep_agent: bool) -> Trial:
    with _archive.reading(path) as (header, arrays):
        if header["key"] != path.stem or (keep_agent and header["agent"] is None):
            raise ValueError("it is not the result that is needed")
        return dataclasses.replace(
            trial,
            steps=header["steps"],
            episodes=Episodes(arrays["episodes"].reshape(-1, len(COLUMNS))),
            evaluation=Episodes(arrays["evaluation"].reshape(-1, len(COLUMNS))),
            measures={name: arrays[f"measure.{number}"][()] for number, name in enumerate(header["measures"])},
            _agent=Kept(saved=(header["agent"], arrays)) if keep_agent else None,
        )
