"""What every agent shares: learning in pauses, acting and evaluating."""

import contextlib
import copy
import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np

from .. import _checks
from .._files import PathLike, replacing
from .._jit import Random, draw_seeds
from ..envs.episodes import Episodes
from ..envs.interface import NO_LIMIT, Policy, check_same_spaces
from ..envs.python import PythonEnv
from ..envs.registry import Source
from ..envs.run import Play, Run
from .acting import Asker
from .onnx_graph import Graph
from .progress import RunProgress, drive_to_end
from .setup import Setup

Callback = Callable[[Any], Any]

EVALUATION_STEP_LIMIT = 10_000
# At 40 bytes each. A table can finish a million episodes a second, and would fill any memory within the hour.
KEPT_EPISODES = 20_000_000


class Agent:
    """A `Run` and the loop that advances it.

    A subclass makes a `Setup`, builds its run from it, passes both to this constructor, and defines `make_policy`.
    """

    stochastic = False  # whether the policy that it learns is its sampling policy

    _arguments: dict[str, Any]
    _acting_only = False

    def __new__(cls, *positional: Any, **arguments: Any) -> Self:
        """Remember the constructor's arguments but the environment, from which `load` makes the agent again."""
        agent = super().__new__(cls)
        arguments.pop("env", None)
        if len(positional) > 1:
            names = [parameter.name for parameter in _checks.parameters_of(cls.__init__)]
            arguments.update(zip(names[2:], positional[1:], strict=False))
        agent._arguments = {
            name: copy.deepcopy(value) if isinstance(value, np.ndarray | list | dict) else value
            for name, value in arguments.items()
        }
        return agent

    def __init__(self, setup: Setup, run: Run) -> None:
        self._run: Any = run
        self._source, self._draws = setup.source, setup.draws
        self._settled = setup.settled
        self._policies: dict[bool, Policy] = {}
        self._make_locks()

    def _make_locks(self) -> None:
        self._state_lock = threading.RLock()  # a callback may save the agent, but another thread may not
        self._asking_lock = threading.RLock()  # `act` has one set of working arrays
        self._is_learning = False

    def make_policy(self, sample: bool) -> Policy:
        """The greedy or the sampling policy. It follows the agent as it learns, and has working arrays of its own."""
        raise NotImplementedError

    def add_scores(self, graph: Graph) -> str:
        """Add to `graph` a score for each action, of which `act` takes the best, or the unclipped continuous action."""
        raise TypeError(f"{type(self).__name__} cannot be exported: it does not define add_scores")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_state_lock", "_asking_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_locks()

    @property
    def env(self) -> Any:
        return self._source.env

    @property
    def gamma(self) -> float:
        return self._run.gamma

    @property
    def steps(self) -> int:
        """How many steps the agent has learned from."""
        return self._run.steps

    @property
    def episodes(self) -> Episodes:
        """The training episodes that have finished."""
        return self._run.history()

    @property
    def policy(self) -> Any:
        """For discrete observations, the policy as `evaluate_policy` takes it.

        That is each state's greedy action index, or (states, actions) probabilities if the agent is `stochastic`.
        """
        return self._spare_asker().table(self.make_policy(self.stochastic), self.stochastic)

    @functools.cached_property
    def _asker(self) -> Asker:
        """The one that answers `act`. Hold `_asking_lock` to use it."""
        return Asker(self._run.env, self._draws.acting)

    def _spare_asker(self) -> Asker:
        """For questions that must not use up the random numbers of `act`."""
        return Asker(self._run.env, Random())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} after {self.steps:,} steps and {self._run.episodes:,} episodes>"

    def learn(
        self,
        steps: int | None = None,
        *,
        episodes: int | None = None,
        callback: Callback | Iterable[Callback] | None = None,
        callback_every: int = 1000,
        progress: bool | None = None,
        keep_episodes: int | None = None,
    ) -> Episodes:
        """Learn for `steps` more steps or `episodes` more episodes, whichever ends first, and return those finished.

        `callback(agent)`, or each of a list, runs whenever `agent.steps` reaches a multiple of `callback_every`, or of
        the callback's own attribute `every`, and at the end. Returning True stops the run. `progress=None` shows a bar
        only on long runs. The record holds the latest `keep_episodes` episodes: by default 20 million, or `episodes`
        if that is more.
        """
        if steps is None and episodes is None:
            raise TypeError("learn needs steps or episodes")
        steps = None if steps is None else _checks.count("steps", steps, 0)
        episodes = None if episodes is None else _checks.count("episodes", episodes, 0)
        callbacks = _with_periods(callback, callback_every)
        show = None if progress is None else _checks.flag("progress", progress)
        run: Run = self._run
        kept = max(KEPT_EPISODES, episodes or 0, run.recorded)
        kept = kept if keep_episodes is None else _checks.count("keep_episodes", keep_episodes)
        if steps is None and run.env.endless:
            raise ValueError("no episode of this environment can end: give steps, or give the environment max_steps")

        with self._turn_to_learn(), RunProgress(run, type(self).__name__, steps, episodes, show) as bar:
            run.prepare()
            first = run.episodes
            last_step = NO_LIMIT if steps is None else min(run.steps + steps, NO_LIMIT)
            last_episode = NO_LIMIT if episodes is None else min(first + episodes, NO_LIMIT)
            while run.steps < last_step and run.episodes < last_episode:
                due = [(run.steps // every + 1) * every for _, every in callbacks]
                for _ in run.drive(min([last_step, *due]), last_episode):
                    if run.recorded > kept:
                        run.keep_latest(kept)
                    bar.follow()
                ending = run.steps >= last_step or run.episodes >= last_episode
                answers = [function(self) for function, every in callbacks if ending or run.steps % every == 0]
                if not ending and any(isinstance(answer, bool | np.bool_) and answer for answer in answers):
                    for function, every in callbacks:  # this is the end, so the others get their last turn
                        if run.steps % every:
                            function(self)
                    break
        if keep_episodes is None and run.episodes - first > kept:
            warnings.warn(
                f"only the latest {kept:,} episodes are kept: see keep_episodes", RuntimeWarning, stacklevel=2
            )
        return run.history(first)

    @contextlib.contextmanager
    def _turn_to_learn(self) -> Iterator[None]:
        if self._acting_only:
            raise ValueError("this agent was saved with acting_only=True, so it has nothing to learn on from")
        with self._while_still():
            if self._is_learning:
                raise RuntimeError("this agent is already learning, around this callback")
            try:
                self._is_learning = True
                yield
            finally:
                self._is_learning = False

    @contextlib.contextmanager
    def _while_still(self) -> Iterator[None]:
        if not self._state_lock.acquire(blocking=False):
            raise RuntimeError("this agent is already learning, or being saved, in another thread")
        try:
            yield
        finally:
            self._state_lock.release()

    def act(self, obs: Any, *, sample: bool = False, mask: Any = None) -> Any:
        """The greedy action for one observation or a batch, or with `sample` one drawn as in training.

        `mask` is true for the allowed actions. Without it, a discrete observation gets the mask last seen there.
        """
        sample = _checks.flag("sample", sample)
        policy = self._policies.get(sample) or self._policies.setdefault(sample, self.make_policy(sample))
        with self._asking_lock:
            return self._asker.act(policy, obs, mask)

    def evaluate(
        self,
        episodes: int = 100,
        *,
        env: Any = None,
        seed: Any = None,
        max_steps: int | None = None,
        sample: bool | None = None,
    ) -> Episodes:
        """Run the learned policy without learning, in `env` or in a new copy of the training environment.

        Episodes are truncated at `max_steps`, or at 10,000 steps if the environment has no time limit. The policy is
        greedy, except in agents that learn a stochastic one; `sample` overrides that.
        """
        episodes = _checks.count("episodes", episodes)
        sample = self.stochastic if sample is None else _checks.flag("sample", sample)
        with self._apart_from_training(env, seed, max_steps) as fields:
            play = Play(policy=self.make_policy(sample), **fields)
            drive_to_end(play, "evaluating", episodes=episodes)
        return play.history()

    @contextlib.contextmanager
    def _apart_from_training(self, env: Any, seed: Any, max_steps: int | None) -> Iterator[dict[str, Any]]:
        """The fields of a `Run` with its own environment and random numbers, whose episodes are sure to end."""
        limit = None if max_steps is None else _checks.count("max_steps", max_steps)
        env_seed, policy_seed = draw_seeds(self._draws.next_evaluation_seed() if seed is None else seed, 2)
        source = self._source if env is None else Source(env)
        opened = source.open(env_seed, fresh=env is None)
        try:
            check_same_spaces(self._run.env, opened)
            if limit is not None or not opened.has_time_limit:
                opened.max_steps = min(opened.max_steps, limit or EVALUATION_STEP_LIMIT)
            yield {"env": opened, "rng": Random(state=policy_seed), "gamma": self.gamma}
        finally:
            if isinstance(opened, PythonEnv) and opened.instance is not env and opened.instance is not self.env:
                opened.instance.close()

    def save(self, path: PathLike, *, acting_only: bool = False) -> None:
        """Write one .npz file, from which `rl.load` carries on exactly. An old file stays whole until the new one is.

        With `acting_only` the file is small: the agent that it gives can act and be evaluated, but cannot learn.
        """
        from ..saving.agents import save_agent

        with self._while_still():
            save_agent(self, path, _checks.flag("acting_only", acting_only))

    def export_onnx(self, path: PathLike, *, mask: bool = False) -> None:
        """Write what `act` does as an ONNX model, from a batch `obs` in the space's dtype to a batch `action`.

        A Tuple or Dict has an input for each part, such as `obs.0` or `obs.key`. With `mask`, there is a boolean input
        `mask` too.
        """
        graph = Graph(self._run.env)
        model = graph.serialise(self.add_scores(graph), _checks.flag("mask", mask))
        with replacing(path) as file:
            file.write(model)


def _with_periods(callback: Any, default: int) -> list[tuple[Callback, int]]:
    functions = [] if callback is None else list(callback) if isinstance(callback, Iterable) else [callback]
    if not all(map(callable, functions)):
        raise TypeError(f"callback must be a function of the agent, or a list of them, not {callback!r}")
    return [(function, _checks.count("callback_every", getattr(function, "every", default))) for function in functions]
