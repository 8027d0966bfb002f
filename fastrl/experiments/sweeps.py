"""Many runs at once, on joblib."""

import contextlib
import dataclasses
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
from tqdm.auto import tqdm

from .. import _checks
from .._files import PathLike
from .._progress import QUIET_SECONDS
from ..envs.registry import Source
from .fingerprints import fingerprint
from .results import Results
from .trials import Plan, Trial
from .workers import Best, Job, run_all

KEEP = ("best", "all", "none")
MOST_RUNS, MOST_JOBS = 10**6, 10**4


def sweep(
    agent_class: Callable[..., Any],
    env: Any,
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    seeds: int | Iterable[int] = 10,
    steps: int | None = None,
    episodes: int | None = None,
    eval_env: Any = None,
    eval_episodes: int = 10,
    measure: Callable[[Any], Mapping[str, Any]] | None = None,
    keep: str = "best",
    folder: PathLike | None = None,
    n_jobs: int | None = -1,
    progress: bool | None = None,
    **fixed: Any,
) -> Results:
    """Train `agent_class(env, **settings, **fixed, seed=seed)` for each combination of `grid` and each seed.

    Args:
        seeds: the seeds, or how many to count from 0.
        steps, episodes: how long each agent learns.
        eval_env, eval_episodes: where and how often each trained agent is scored; by default in a copy of `env`.
        measure: `measure(agent)` returns more results to keep, as a dict of numbers or arrays.
        keep: which trained agents to keep: "best", "all" or "none".
        folder: where each finished run is stored. A sweep finds there the runs that it need not make again.
        n_jobs: joblib's. Compiled environments run on threads and Python ones in processes, unless
            `joblib.parallel_config` names a back end. Results are the same on all.
    """
    if steps is None and episodes is None:
        raise TypeError("sweep needs steps or episodes")
    steps = None if steps is None else _checks.count("steps", steps, 0)
    episodes = None if episodes is None else _checks.count("episodes", episodes, 0)
    eval_episodes, keep = _checks.count("eval_episodes", eval_episodes, 0), _checks.choice("keep", keep, KEEP)
    if not callable(agent_class) or not (measure is None or callable(measure)):
        raise TypeError("agent_class must be a class such as rl.Sarsa, and measure a function of the agent")
    n_jobs = None if n_jobs is None else _checks.count("n_jobs", n_jobs, -MOST_JOBS, MOST_JOBS)
    if n_jobs == 0:
        raise ValueError("n_jobs must be a number of workers, or -1 for all cores, not 0")
    combinations, seed_list = _runs(grid, seeds, fixed)
    (env, python_env), (eval_env, python_eval) = _shareable(env), _shareable(eval_env)
    plan = Plan(agent_class, env, fixed, steps, episodes, eval_env, eval_episodes, measure)

    jobs = _jobs(plan, combinations, seed_list, folder)
    prefer = "processes" if python_env or python_eval else "threads"
    trials, best = dict[int, Trial](), Best(keep)
    quiet = progress is not None and not _checks.flag("progress", progress)
    with (
        tqdm(desc="sweep", total=len(jobs), unit=" runs", disable=quiet, delay=0 if progress else QUIET_SECONDS) as bar,
        contextlib.closing(run_all(plan, jobs, keep, n_jobs, prefer)) as finished,
    ):
        for number, trial in finished:
            trials[number] = best.offer(number, trial)
            bar.update()

    for number, settings, _, _ in jobs:
        trials[number].settings = settings  # the caller's own objects, not a worker's copies
        if (kept := trials[number]._agent) is not None:
            kept.make = functools.partial(plan.make, settings)
    results = Results([trials[number] for number in range(len(jobs))], len(seed_list))
    _report_failures(results, plan)
    return results


def _runs(grid: Any, seeds: Any, fixed: dict[str, Any]) -> tuple[list[dict[str, Any]], list[int]]:
    """Each combination of the grid, and the seeds."""
    if not isinstance(grid := {} if grid is None else grid, Mapping):
        raise TypeError(f"grid must be a dict with a list of values for each argument, not {grid!r}")
    for name, values in grid.items():
        if not isinstance(values, Iterable) or isinstance(values, str):
            raise TypeError(f"grid[{name!r}] must be a list of values, not {values!r}")
        if name in fixed:
            raise ValueError(f"{name} is given both in the grid and as a fixed argument")
    if "seed" in grid or "seed" in fixed or "env" in grid:
        raise ValueError("a sweep has one env, and takes its seeds from `seeds`")
    if not isinstance(seeds, Iterable):
        seeds = range(_checks.count("seeds", seeds, 1, MOST_RUNS))
    axes = [list(itertools.islice(values, MOST_RUNS + 1)) for values in (*grid.values(), seeds)]
    if not 0 < math.prod(map(len, axes)) <= MOST_RUNS:
        raise ValueError(f"a sweep has 1 to {MOST_RUNS:,} runs, not {' x '.join(str(len(axis)) for axis in axes)}")
    seed_list = [_checks.count("each seed", seed, 0, 2**128) for seed in axes.pop()]
    if len(set(seed_list)) < len(seed_list):
        raise ValueError("a seed is listed twice, which would count one run as two")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)], seed_list


def _shareable(env: Any) -> tuple[Any, bool]:
    """`env` in a form that all runs can be given, and whether it runs Python."""
    if env is None:
        return None, False
    source = Source(env)
    if not isinstance(source.env, gymnasium.Env):
        return source.env, source.open(0).runs_python  # built once, since a model or a simulator never changes
    if source.env is env or Source(env).env.unwrapped is source.env.unwrapped:
        raise TypeError("each run needs its own environment: pass an id, or a function that makes a new instance")
    if isinstance(env, str) and ":" not in env and source.env.spec is not None:
        return functools.partial(gymnasium.make, gymnasium.spec(source.env.spec.id)), True
    return env, True


def _jobs(plan: Plan, combinations: list[dict[str, Any]], seeds: list[int], folder: PathLike | None) -> list[Job]:
    stems = [""] * len(combinations)
    if folder is not None:
        folder = Path(folder).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        # A built environment shows what its maker's code does not, such as the class behind an id.
        built = [None if env is None else Source(env).env for env in (plan.env, plan.eval_env)]
        shared = fingerprint(dataclasses.replace(plan, fixed={}), fingerprint(built, with_generators=False))
        stems = [fingerprint(shared, plan.fixed | settings) for settings in combinations]
    runs = itertools.product(zip(combinations, stems, strict=True), seeds)
    return [
        (number, settings, seed, None if folder is None else Path(folder, f"{stem}-{seed}.npz"))
        for number, ((settings, stem), seed) in enumerate(runs)
    ]


def _report_failures(results: Results, plan: Plan) -> None:
    if unstored := [trial for trial in results if trial.unstored]:
        message = f"{len(unstored)} finished runs are not in the folder: {unstored[0].unstored}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    if not (failures := results.failures):
        return
    if len(failures) == len(results):
        plan.make(failures[0].settings, failures[0].seed)  # a bad argument is raised as itself
        raise RuntimeError(f"every run failed. The first was {failures[0]}\n{failures[0].traceback}")
    listed = "".join(f"\n  {trial}" for trial in failures[:5])
    warnings.warn(
        f"{len(failures)} of {len(results)} runs failed; see .failures:{listed}", RuntimeWarning, stacklevel=3
    )
