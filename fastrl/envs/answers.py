"""What a policy that is a Python function is asked, and what its answers mean. Rollouts and prediction share this."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._checks import SUM_TOLERANCE, parameters_of
from .._jit import Vector
from .faults import read_action


def wants_rng(function: Any) -> bool:
    """Whether a policy is `policy(obs, rng)` and not `policy(obs)`."""
    try:
        parameters = parameters_of(function)
    except ValueError:  # a built-in, such as a dict's __getitem__
        return False
    required = [
        p for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    return len(required) == 2


def gives_chances(answer: Any, n_actions: int) -> bool:
    """Whether an answer is probabilities, by action or for all of them in order, and not an action."""
    return isinstance(answer, Mapping) or (np.ndim(answer) == 1 and len(answer) == n_actions > 1)


def read_chances(answer: Any, space: Any) -> Vector:
    """The probability of each action of a Discrete space, from any kind of answer."""
    probs, first = np.zeros(space.n), int(space.start)
    if isinstance(answer, Mapping):
        for action, prob in answer.items():
            probs[read_action(action, space) - first] = prob
    elif type(answer) is int or np.ndim(answer) == 0 or np.size(answer) == 1 < space.n:
        probs[read_action(answer, space) - first] = 1
        return probs
    elif np.shape(answer) == probs.shape:
        probs[:] = answer
    if not (probs.min() >= 0 and abs(probs.sum() - 1) <= SUM_TOLERANCE):
        raise ValueError(f"the policy must give an action, or {space.n} probabilities that sum to 1: {answer!r}")
    return probs


def has_own_labels(model: Any, first_obs: int, first_action: int) -> bool:
    """Whether `model` is an MDP whose labels are not just the values of its spaces."""

    def counts_from(first: int, labels: Any) -> bool:
        values = range(first, first + len(labels))
        return labels == values or all(map(operator.eq, labels, values, strict=True))

    return hasattr(model, "states") and not (
        counts_from(first_obs, model.states) and counts_from(first_action, model.actions)
    )


def in_labels(function: Callable[..., Any], mdp: Any) -> Callable[..., Any]:
    """A function of a state's label as `mdp.policy` takes it: a list of all the probabilities becomes a dict."""

    def rule(*arguments: Any) -> Any:
        answer = function(*arguments)
        is_row = isinstance(answer, (list, np.ndarray)) and np.shape(answer) == (mdp.n_actions,)  # no label is a list
        return dict(zip(mdp.actions, answer, strict=True)) if is_row else answer

    return rule


def in_spaces(function: Callable[..., Any], mdp: Any, first_obs: int, first_action: int) -> Callable[..., Any]:
    """A function that speaks an MDP's labels as one that speaks the values of its spaces."""
    rule, states, index = in_labels(function, mdp), mdp.states, mdp.action_index

    def translated(obs: int, *rng: Any) -> Any:
        answer = rule(states[obs - first_obs], *rng)
        if isinstance(answer, Mapping):
            return {first_action + index(action): prob for action, prob in answer.items()}
        return first_action + index(answer)

    return translated
