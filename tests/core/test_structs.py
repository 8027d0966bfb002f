"""Structs and compiled functions, on which every loop stands."""

import copy
from collections.abc import Callable

import numpy as np
import pytest
from scipy import stats

from fastrl._jit import Random, Struct, Vector, below, call, compiled


class Tally(Struct):
    total: float
    count: int
    weights: Vector
    weigh: Callable[[Tally, int], float]


class LuckyTally(Tally):
    rng: Random


@compiled
def weigh(tally: Tally, index: int) -> float:
    if index >= len(tally.weights):
        raise IndexError("there is no such weight")
    return tally.weights[index]


@compiled
def never_called(tally: Tally) -> None:
    tally.count = -1


@compiled
def add(tally: Tally, index: int) -> None:
    if index < 0:
        never_called(tally)
    tally.total += call(tally.weigh, tally, index)
    tally.count += 1


@compiled
def count_draws(rng: Random, counts: Vector) -> None:
    earlier = below(rng, 8)
    for _ in range(100_000):
        draw = below(rng, 8)
        counts[8 * earlier + draw] += 1
        earlier = below(rng, 8)


@pytest.mark.parametrize(("kind", "more"), [(Tally, {}), (LuckyTally, {"rng": Random()})])
def test_python_and_compiled_code_share_the_fields(kind, more):
    tally = kind(weights=np.array([1.0, 2.5]), weigh=weigh, **more)
    add(tally, 1)
    tally.weights = [4, 8]
    twin = copy.deepcopy(tally)
    add(tally, 0)
    assert (tally.total, tally.count, twin.total, twin.count) == (6.5, 2, 2.5, 1)
    with pytest.raises(IndexError, match="no such weight"):
        add(tally, 2)
    assert never_called.machine_code.dispatcher is None


def test_a_field_keeps_its_type_and_an_array_its_size():
    with pytest.raises(TypeError, match="needs a value for rng"):
        LuckyTally(weigh=weigh)
    tally = Tally(weights=np.zeros(2), weigh=weigh)
    with pytest.raises(ValueError, match="shape"):
        tally.weights = np.zeros(3)
    with pytest.raises(TypeError):
        tally.rebind(weights=np.zeros(2, np.float32))
    with pytest.raises(TypeError):
        tally.count = "three"


@pytest.mark.parametrize("function", [weigh.py_func, add, never_called, None])
def test_a_function_field_refuses_what_compiled_code_could_not_call(function):
    with pytest.raises(TypeError, match="weigh must be a compiled function"):
        Tally(weigh=function)


def test_a_function_in_a_field_is_compiled_only_when_it_is_called():
    @compiled
    def twice(tally: Tally, index: int) -> float:
        return 2.0 * index

    tally = Tally(weigh=twice)
    assert twice.machine_code.dispatcher is None
    add(tally, 3)
    assert tally.total == 6


def test_a_helper_can_print_and_compiling_it_brings_up_no_bar(python):
    code = """
        import numpy as np
        from fastrl import _progress
        from fastrl._jit import Vector, compiled, inlined

        @inlined
        def show(values):
            print(values)

        @compiled
        def run(values: Vector) -> None:
            show(values)

        _progress.monotonic = lambda: 0 if run.machine_code.dispatcher is None else 60
        bar = _progress.Progress("job", "steps")
        run(np.ones(2))
        print(bar.is_due)
    """
    assert python(code).splitlines() == ["[1. 1.]", "False"]


def test_pairs_of_random_numbers_are_uniform():
    counts = np.zeros(64)
    count_draws(Random(state=0), counts)
    assert stats.chisquare(counts).pvalue > 1e-4
