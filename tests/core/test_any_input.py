"""Whatever a public call is given, the outcome is the right answer or a clear error."""

import contextlib
import copy
import inspect
import traceback
import warnings

import numpy as np
import pytest
from every_agent import AGENTS
from every_call import CALLS, MDP, POLICY, P, R

import fastrl as rl

CLEAR_ERRORS = (ValueError, TypeError, IndexError, KeyError, FloatingPointError)
HUGE = [10**13, 10**30, 1e300]
NONSENSE = [None, "text", np.nan, np.inf, -1, 0, 0.5, 1j, object(), [], {}, [[1, 2], [3]], np.ones((2, 2, 2, 2)), *HUGE]
# A huge value of these asks for a long run, which is no mistake.
DURATIONS = {"steps", "episodes", "eval_episodes", "gradient_steps", "n_epochs", "planning_steps", "evaluation_sweeps"}
UPDATED_IN_PLACE = {("td_update", "values"), ("q_learning_update", "q"), ("sarsa_update", "q")}
every_call = pytest.mark.parametrize("name", CALLS)


def call(name, **changes):
    function, read, arguments = CALLS[name]
    fresh = {key: value.copy() if isinstance(value, np.ndarray) else value for key, value in arguments.items()}
    return read(function(**fresh | changes))


def disguises(array):
    """The same numbers, as people have them."""
    read_only = array.copy()
    read_only.flags.writeable = False
    unaligned = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    unaligned[...] = array
    yield from (array.tolist(), read_only, unaligned, np.asfortranarray(array), array.repeat(2, axis=-1)[..., ::2])
    yield from (array[::-1].copy()[::-1], array.astype(array.dtype.newbyteorder()))
    yield from map(array.astype, {"f": ["f2", "f4", "g"], "i": ["i1", "u2", "u8"], "b": ["i8", "u1"]}[array.dtype.kind])


def damages(array, rng):
    yield from (array[:0], array[:-1], array[None], array[..., None], np.concatenate([array, array]), array.astype(str))
    for wrong in (np.nan, np.inf, -7, 10**12):
        damaged = array.astype(np.result_type(array, np.array(wrong)))
        damaged.flat[rng.integers(array.size)] = wrong
        yield damaged


@every_call
def test_arrays_in_disguise_give_the_same_answer_and_are_not_changed(name):
    expected = call(name)
    for key, value in CALLS[name][2].items():
        for given in disguises(value) if isinstance(value, np.ndarray) and (name, key) not in UPDATED_IN_PLACE else ():
            before = copy.deepcopy(given)
            answer = call(name, **{key: given})
            for part, wanted in zip(*(x if isinstance(x, tuple) else (x,) for x in (answer, expected)), strict=True):
                assert wanted is None or np.allclose(part, wanted, atol=1e-6), f"{key}={given!r}"
            np.testing.assert_equal(given, before)


def fault_in(name, key, value):
    """What is wrong with the outcome of a call with a doubtful argument, if anything."""
    try:
        with warnings.catch_warnings(action="ignore"):
            answer = call(name, **{key: value})
    except CLEAR_ERRORS as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        # An error from deep inside another library seldom names the cause.
        is_ours = "site-packages" not in where.filename or "fastrl" in where.filename.partition("site-packages")[2]
        return None if is_ours else f"{error!r} from {where.filename}"
    except Exception as error:
        return repr(error)
    parts = answer if isinstance(answer, tuple) else (answer,)
    has_nan = any(part is not None and np.isnan(part).any() for part in parts)
    return "NaN in the answer" if has_nan and (name, key) not in UPDATED_IN_PLACE else None


@every_call
def test_nonsense_gets_a_clear_error_or_a_finite_answer(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function, _, arguments = CALLS[name]
    parameters = inspect.signature(function).parameters.values()
    keys = {parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD} | set(arguments)
    rng, faults = np.random.default_rng(0), []
    for key in sorted(keys):
        doubtful = NONSENSE[: -len(HUGE)] if key in DURATIONS else NONSENSE
        if isinstance(arguments.get(key), np.ndarray):
            doubtful = [*doubtful, *damages(arguments[key], rng)]
        faults += [f"{key}={value!r:.40}: {fault}" for value in doubtful if (fault := fault_in(name, key, value))]
    assert not faults, "\n".join(faults)


def test_every_public_function_has_a_case():
    elsewhere = {"Agent", "ConvergenceWarning", "Episodes", "load"}  # not called by users, or fuzzed as files
    covered = {name.partition(".")[0] for name in CALLS} | elsewhere
    assert not [name for name in rl.__all__ if name not in covered and not inspect.ismodule(getattr(rl, name))]


def public_arrays(owner):
    for name in dir(owner):
        with contextlib.suppress(TypeError, ValueError, AttributeError):
            if not name.startswith("_") and isinstance(array := getattr(owner, name), np.ndarray):
                yield array


def vandalise(array):
    with contextlib.suppress(ValueError):  # read-only
        array[...] = np.array(np.nan if array.dtype.kind == "f" else 10**9).astype(array.dtype)


def test_changing_a_models_inputs_or_public_arrays_does_not_change_it():
    expected, inputs = rl.solve(MDP, 0.5).values, (P.copy(), R.copy())
    mdp = rl.MDP.from_arrays(*inputs)
    best = rl.solve(mdp, 0.5)
    for owner in (mdp, best, mdp.outcomes(), rl.evaluate_policy(mdp, POLICY, 0.5), rl.rollout(mdp, steps=5)):
        for array in [*inputs, *public_arrays(owner)]:
            vandalise(array)
    np.testing.assert_equal(rl.solve(mdp, 0.5).values, expected)
    assert np.isfinite(rl.rollout(mdp, steps=100).reward).all()


@pytest.mark.parametrize("name", [name for name in AGENTS if name != "q_learning_double"])  # which has none
def test_spoiling_an_agents_live_arrays_is_an_error_and_not_a_crash(name):
    agent = AGENTS[name](seed=0)
    agent.learn(200)
    for owner in (agent, getattr(agent, "network", None)):
        for array in public_arrays(owner):
            vandalise(array)
    with pytest.raises((FloatingPointError, ValueError)):
        agent.learn(5000)
