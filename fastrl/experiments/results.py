"""The results of a sweep, as tables, statistics and curves."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _checks, plot
from .._extras import require
from .statistics import estimate
from .trials import Trial

MOST_POINTS = 200


class Estimate(NamedTuple):
    """A statistic over the seeds of one setting, and its bootstrap interval."""

    settings: dict[str, Any]
    value: float
    low: float
    high: float
    seeds: int


class Curve(NamedTuple):
    """A statistic of the training return over the seeds of one setting, at the steps or episodes `x`."""

    settings: dict[str, Any]
    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Results(Sequence[Trial]):
    """The runs of a sweep, in the order of the grid and then of the seeds. Statistics leave out those that failed."""

    def __init__(self, trials: list[Trial], n_seeds: int) -> None:
        self._trials, self._n_seeds = trials, n_seeds

    def __len__(self) -> int:
        return len(self._trials)

    def __getitem__(self, which: Any) -> Any:
        return self._trials[which]

    def __repr__(self) -> str:
        facts = [f"{len(self) // self._n_seeds:,} settings x {self._n_seeds:,} seeds"]
        facts += [f"{len(self.failures):,} failed"] if self.failures else []
        facts += [f"best {self.best}"] if any(len(trial.evaluation) for trial in self) else []
        return f"<sweep of {', '.join(facts)}>"

    @property
    def failures(self) -> list[Trial]:
        return [trial for trial in self._trials if trial.error]

    @property
    def best(self) -> Trial:
        """The run with the highest mean return in its evaluation episodes; the earliest if several tie."""
        scored = [trial for trial in self._trials if len(trial.evaluation)]
        if not scored:
            raise ValueError("no run was evaluated: sweep with eval_episodes above 0")
        return max(scored, key=lambda trial: trial.score)

    @property
    def best_agent(self) -> Any:
        return self.best.agent

    def to_frame(self, *, episodes: bool = False) -> Any:
        """A pandas frame with a row for each run, or with `episodes` one for each training episode."""
        pandas = require("pandas", "to_frame")
        keys = pandas.DataFrame([{**trial.settings, "seed": trial.seed} for trial in self._trials])
        if not _checks.flag("episodes", episodes):
            figures = pandas.DataFrame([_figures(trial) | {"error": trial.error} for trial in self._trials])
            return pandas.concat([keys, figures], axis=1)
        counts = [len(trial.episodes) for trial in self._trials]
        names = {"return": "returns", "discounted_return": "discounted_returns", "length": "lengths"}
        names |= {"truncated": "truncated", "steps": "steps"}
        columns = {"episode": np.concatenate([np.arange(count) for count in counts])}
        columns |= {column: np.concatenate([getattr(t.episodes, name) for t in self]) for column, name in names.items()}
        return keys.loc[keys.index.repeat(counts)].reset_index(drop=True).assign(**columns)

    def summary(
        self, column: str = "eval_return", *, statistic: str = "mean", confidence: float = 0.95
    ) -> list[Estimate]:
        """For each setting, the "mean" or the interquartile mean ("iqm") of a column of `to_frame` over the seeds."""
        estimates = []
        for settings, trials in self._by_setting():
            figures = [_figures(trial) for trial in trials]
            samples = np.array([row[_checks.choice("column", column, row)] for row in figures], float)
            value, low, high = (part.tolist() for part in estimate(samples, statistic, confidence))
            estimates.append(Estimate(settings, value, low, high, len(trials)))
        return estimates

    def curves(
        self, *, x: str | None = None, points: int = MOST_POINTS, statistic: str = "mean", confidence: float = 0.95
    ) -> list[Curve]:
        """For each setting, the training return against "episodes" or "steps", averaged within up to `points` bins.

        By default `x` is episodes if all runs had as many. A curve covers the range in which every seed has a value.
        """
        points = _checks.count("points", points, 1, 10_000)
        x = self._default_axis() if x is None else _checks.choice("x", x, ("episodes", "steps"))
        curves = []
        for settings, trials in self._by_setting():
            if not all(len(trial.episodes) for trial in trials):
                curves.append(Curve(settings, *np.empty((4, 0))))
                continue
            ends = [t.episodes.steps if x == "steps" else np.arange(1, len(t.episodes) + 1) for t in trials]
            first = max(end[0] for end in ends)
            last = max(min(t.steps if x == "steps" else len(t.episodes) for t in trials), first)
            edges = np.unique(np.linspace(last, first, points).round().astype(np.int64))
            binned = [_bin_means(end, t.episodes.returns, edges) for end, t in zip(ends, trials, strict=True)]
            curves.append(Curve(settings, edges, *estimate(np.array(binned), statistic, confidence)))
        return curves

    def plot(self, ax: Any = None, *, label: str | None = None, x: str | None = None, **options: Any) -> Any:
        """Draw `curves` with their bands, and return the Matplotlib `Axes`."""
        x = self._default_axis() if x is None else x
        for curve in self.curves(x=x, **options):
            words = [label] if label else []
            words += [f"{name}={value}" for name, value in curve.settings.items()]
            ax = plot.band(curve.x, curve.value, curve.low, curve.high, ax=ax, label=", ".join(words) or None)
        ax.set(xlabel=x, ylabel="return")
        return ax

    def _default_axis(self) -> str:
        return "episodes" if len({len(trial.episodes) for trial in self._trials if not trial.error}) == 1 else "steps"

    def _by_setting(self) -> Iterator[tuple[dict[str, Any], list[Trial]]]:
        for first in range(0, len(self), self._n_seeds):
            if trials := [trial for trial in self._trials[first : first + self._n_seeds] if not trial.error]:
                yield trials[0].settings, trials


def _figures(trial: Trial) -> dict[str, Any]:
    returns = trial.episodes.returns
    means = {"mean_return": returns, "final_return": returns[-max(len(returns) // 10, 1) :]}
    figures: dict[str, Any] = {"steps": trial.steps, "episodes": len(returns)}
    figures |= {name: part.mean() if len(part) else np.nan for name, part in means.items()}
    return figures | {"eval_return": trial.score} | trial.measures


def _bin_means(ends: np.ndarray, returns: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The mean return of the episodes that end after one edge and by the next, or else the latest return."""
    stops = np.searchsorted(ends, edges, side="right")
    return plot.window_means(returns, np.minimum(np.append(0, stops[:-1]), stops - 1), stops)
