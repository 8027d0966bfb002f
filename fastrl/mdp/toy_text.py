"""Read the transition table that Gymnasium's toy-text environments keep in `P`."""

from typing import Any

import gymnasium as gym
import numpy as np

from .labels import Labels
from .storage import Table, bool_array, real_array, starts

# These leave every observation, reward and termination as it was.
HARMLESS_WRAPPERS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.RecordVideo,
    gym.wrappers.RenderCollection,
    gym.wrappers.HumanRendering,
)


def read_gymnasium(env: Any) -> tuple[Table, Any, int | None]:
    """The environment's table, its start probabilities if it states them, and its time limit."""
    if isinstance(env, str):
        try:
            made = gym.make(env)
        except gym.error.Error as error:
            raise ValueError(f"Gymnasium cannot make {env!r}: {error}") from error
        with made:
            return read_gymnasium(made)
    if callable(env) and not isinstance(env, gym.Env):
        env = env()
    if not isinstance(env, gym.Env):
        raise TypeError(f"expected a Gymnasium environment or its id, not {env!r}")

    limits = []
    while isinstance(env, gym.Wrapper):
        if type(env) not in HARMLESS_WRAPPERS:
            raise ValueError(
                f"the wrapper {type(env).__name__} may change rewards or transitions, so the table P does not describe "
                "this environment; pass env.unwrapped for the model without it"
            )
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    name = type(env).__name__
    if not hasattr(env, "P"):
        raise ValueError(f"{name} has no transition table P, so it cannot be read as a finite MDP")
    if getattr(env, "fickle_passenger", False):
        raise ValueError("with fickle_passenger the destination changes in a way that the table P does not describe")
    cls: Any
    for cls in type(env).__mro__:
        if cls.__module__.startswith("gymnasium.envs.toy_text") and type(env).step is not cls.step:
            raise ValueError(f"{name} overrides the step of {cls.__name__}, so the table P may not describe it")
    states, actions = labels_of("state", env.observation_space), labels_of("action", env.action_space)

    counts, outcomes = np.zeros((len(states), len(actions)), np.int64), []
    for s, state in enumerate(states.labels):
        for a, action in enumerate(actions.labels):
            try:
                listed = env.P[state][action]
            except LookupError:
                raise ValueError(f"the table P of {name} lacks state {state}, action {action}") from None
            if any(len(outcome) != 4 or int(outcome[1]) not in states.labels for outcome in listed):
                raise ValueError(
                    f"state {state}, action {action} must list (prob, next_state, reward, terminated), "
                    f"with next_state in {env.observation_space}, not {listed}"
                )
            counts[s, a] = len(listed)
            outcomes += listed
    prob, next_state, reward, terminated = real_array("P", outcomes).reshape(-1, 4).T.copy()
    table = Table(
        states,
        actions,
        pair_start=np.arange(0, counts.size + 1, len(actions)),
        action=np.tile(np.arange(len(actions)), len(states)),
        row=np.arange(counts.size),
        indptr=starts(counts.ravel()),
        indices=next_state.astype(np.int64) - states.labels[0],
        prob=prob,
        reward=reward,
        terminated=bool_array("terminated", terminated),
    )
    return table, getattr(env, "initial_state_distrib", None), min(limits, default=None)


def labels_of(kind: str, space: Any) -> Labels:
    if not isinstance(space, gym.spaces.Discrete):
        raise ValueError(f"a finite MDP needs a Discrete space of {kind}s, not {space}")
    return Labels(kind, range(int(space.start), int(space.start + space.n)))
