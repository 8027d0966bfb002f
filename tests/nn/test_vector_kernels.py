import platform

import kernel_checks
import numpy as np
import pytest

from fastrl.nn.tiles import RELU
from fastrl.nn.vectors import LANES


def test_layers_match_numpy():
    kernel_checks.check_layers()


def test_a_row_has_the_same_bits_in_any_batch():
    kernel_checks.check_rows_keep_their_bits()


def test_exp_and_tanh_match_numpy():
    kernel_checks.check_functions()


def test_deltas_that_are_all_zero_or_cancel():
    x, weight, bias, delta = kernel_checks.random_layer(np.random.default_rng(0), 64, 32, 32, sparse=False)
    delta[:] = 0
    assert not kernel_checks.run_layer(kernel_checks.vector_layer, x, weight, bias, delta, RELU)[2].any()
    delta[-2:, 7] = 1, -1
    gradient = kernel_checks.run_layer(kernel_checks.vector_layer, x, weight, bias, delta, RELU)[2]
    np.testing.assert_allclose(gradient, x.T @ delta, atol=1e-6)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 processors")
@pytest.mark.parametrize(("lanes", "name", "features"), [(8, "haswell", "+avx,+avx2,+fma"), (4, "x86-64", "+sse2")])
def test_narrower_processors(python, lanes, name, features):
    if lanes >= LANES:
        pytest.skip("this processor is no wider")
    code = "from nn.kernel_checks import LANES, check_all; check_all(); print(LANES)"
    assert python(code, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features) == str(lanes)
