import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastrl as rl

RULES = {
    rl.td_update: ("obs", "reward", "next_obs", "terminated"),
    rl.q_learning_update: ("obs", "action", "reward", "next_obs", "terminated"),
    rl.sarsa_update: ("obs", "action", "reward", "next_obs", "next_action", "terminated"),
}
RATES = {"gamma": 0.9, "learning_rate": 0.25}


def problem(rule, size, n_states=9, n_actions=4):
    rng = np.random.default_rng(size)
    steps = {name: rng.integers(n_states if "obs" in name else n_actions, size=size) for name in RULES[rule]}
    steps |= {"reward": rng.standard_normal(size), "terminated": rng.random(size) < 0.2}
    return rng.standard_normal(n_states if rule is rl.td_update else (n_states, n_actions)), steps


def naive(table, steps):
    errors = []
    for step in (dict(zip(steps, values, strict=True)) for values in zip(*steps.values(), strict=True)):
        entry = (step["obs"], step["action"]) if "action" in step else step["obs"]
        later = table[step["next_obs"]]
        later = later[step["next_action"]] if "next_action" in step else later.max()
        errors.append(step["reward"] + (0 if step["terminated"] else 0.9 * later) - table[entry])
        table[entry] += 0.25 * errors[-1]
    return errors


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(0, 9, 4), (1, 9, 1), (40, 9, 2), (1100, 9, 5), (600, 300_000, 3), (600, 5, 19)])
@pytest.mark.parametrize("rule", RULES)
def test_a_batch_is_applied_in_order(rule, shape, dtype):
    expected, steps = problem(rule, *shape)
    table = expected.astype(dtype)
    assert_allclose(rule(table, **steps, **RATES), naive(expected, steps), atol=1e-5)
    assert_allclose(table, expected, atol=1e-5)


@pytest.mark.parametrize("rule", RULES)
def test_single_steps_other_dtypes_and_strided_tables_agree(rule):
    start, steps = problem(rule, 600)
    expected, single = start.copy(), start.copy()
    errors = rule(expected, **steps, **RATES)
    assert [rule(single, *step, **RATES) for step in zip(*steps.values(), strict=True)] == errors.tolist()
    for dtype, table in [("u1", np.asfortranarray(start.copy())), ("i4", start[::-1].copy()[::-1]), ("u8", start)]:
        other = {name: array.tolist() if name == "reward" else array.astype(dtype) for name, array in steps.items()}
        assert_array_equal(rule(table, **other, **RATES), errors)
        assert_array_equal(table, expected)


def test_a_terminated_step_ignores_the_next_value():
    values = np.array([0, np.inf])
    assert rl.td_update(values, 0, 2.0, 1, True, **RATES) == 2
    assert values[0] == 0.5


@pytest.mark.parametrize("size", [1, 20, 1500])
@pytest.mark.parametrize("rule", RULES)
def test_a_refused_batch_changes_nothing(rule, size):
    table, steps = problem(rule, size)
    before = table.copy()
    for name in RULES[rule]:
        faults = {"reward": [np.nan, -np.inf], "terminated": [2]}.get(name, [-1, 9 if "obs" in name else 4, 2**40])
        for fault in faults:
            with pytest.raises(ValueError if name in ("reward", "terminated") else IndexError, match=f"^{name}"):
                rule(table, **steps | {name: np.r_[steps[name][:-1], fault]}, **RATES)
        with pytest.raises(ValueError, match="shape"):
            rule(table, **steps | {name: steps[name][0]}, **RATES)
    assert_array_equal(table, before)


@pytest.mark.parametrize(
    ("table", "obs", "rates", "error", "message"),
    [
        ([0.0, 0.0], 0, {}, TypeError, "in place"),
        (np.zeros(2, int), 0, {}, TypeError, "float32 or float64"),
        (np.broadcast_to(0.0, 2), 0, {}, ValueError, "read-only"),
        (np.zeros((2, 2)), 0, {}, ValueError, "1-dimensional"),
        (np.zeros(0), 0, {}, IndexError, "obs"),
        (np.zeros(2), 0.5, {}, TypeError, "obs must be integers"),
        (np.zeros(2), None, {}, TypeError, "obs"),
        (np.zeros(2), 0, {"learning_rate": -0.1}, ValueError, "learning_rate"),
    ],
)
def test_bad_input_is_named(table, obs, rates, error, message):
    with pytest.raises(error, match=message):
        rl.td_update(table, obs, 1.0, 1, False, **RATES | rates)
