"""The vector kernels against their NumPy bodies. `check_all` also runs as if on other processors."""

import itertools

import numpy as np

from fastrl._jit import Matrix32, Vector32, compiled
from fastrl.nn import lanes
from fastrl.nn.primitives import dense, input_delta, layer_gradients
from fastrl.nn.tiles import LINEAR, RELU, TANH
from fastrl.nn.vectors import LANES

ROWS = (1, 2, 7, 33, 64, 300)
WIDTHS = (1, 2, 3, 4, 5, 15, 16, 17, 40, 65, 84, 131, 270)
GUARD = 32


@compiled
def vector_layer(
    x: Matrix32, weight: Matrix32, bias: Vector32, delta: Matrix32, activation: int, scratch: Vector32, y: Matrix32,
    x_delta: Matrix32, weight_grad: Matrix32, bias_grad: Vector32,
) -> None:  # fmt: skip
    dense(x, weight, bias, activation, y)
    input_delta(delta, weight, x, activation, scratch, x_delta)
    layer_gradients(x, delta, scratch, weight_grad, bias_grad)


@compiled
def vector_functions(x: Vector32, exps: Vector32, tanhs: Vector32) -> None:
    for i in range(0, len(x), LANES):
        lanes.store(exps, i, lanes.exp(lanes.load(x, i)))
        lanes.store(tanhs, i, lanes.tanh(lanes.load(x, i)))


def guarded(values):
    """A copy between NaNs, which spoil a result if they are read and show if they are overwritten."""
    memory = np.full(values.size + 2 * GUARD, np.nan, np.float32)
    memory[GUARD:-GUARD] = values.ravel()
    return memory[GUARD:-GUARD].reshape(values.shape)


def run_layer(layer, x, weight, bias, delta, activation):
    shapes = [(weight.size + bias.size,), delta.shape, x.shape, weight.shape, bias.shape]
    written = [guarded(np.full(shape, np.nan)) for shape in shapes]
    layer(*map(guarded, (x, weight, bias, delta)), activation, *written)
    for array in written:
        assert np.isnan(array.base[:GUARD]).all() and np.isnan(array.base[-GUARD:]).all()
    return written[1:]


def random_layer(rng, rows, n_in, n_out, sparse):
    def batch(width):
        values = rng.uniform(-1, 1, (rows, width))
        return np.where((rng.random(values.shape) < 0.6) & (rng.random(width) < 0.5), values, 0) if sparse else values

    return batch(n_in), rng.normal(size=(n_in, n_out)) / n_in**0.5, rng.normal(size=n_out), batch(n_out)


def check_layers():
    rng = np.random.default_rng(0)
    for n_in, n_out, sparse in itertools.product(WIDTHS, WIDTHS, (False, True)):
        rows = rng.choice(ROWS)
        case = (*random_layer(rng, rows, n_in, n_out, sparse), rng.choice([LINEAR, RELU, TANH]))
        for ours, expected in zip(run_layer(vector_layer, *case), run_layer(vector_layer.py_func, *case), strict=True):
            assert np.abs(ours - expected).max() < 1e-4, (rows, n_in, n_out, sparse, case[-1])


def check_rows_keep_their_bits():
    """DQN keeps the target network's outputs, and so relies on this."""
    rng = np.random.default_rng(1)
    for n_in, n_out in itertools.product(WIDTHS, WIDTHS):
        x, weight, bias, delta = random_layer(rng, 23, n_in, n_out, sparse=True)
        x[5] = 1  # a batch that starts with it is taken to be dense
        whole = run_layer(vector_layer, x, weight, bias, delta, LINEAR)[0]
        for part in (slice(3, 4), slice(5, 20)):
            assert np.array_equal(run_layer(vector_layer, x[part], weight, bias, delta[part], LINEAR)[0], whole[part])


def check_functions():
    x = guarded(np.linspace(-39, 39, 10_003))
    exps, tanhs = guarded(x), guarded(x)
    vector_functions(x, exps, tanhs)
    np.testing.assert_allclose(exps, np.exp(x.astype(float)), rtol=5e-6)
    np.testing.assert_allclose(tanhs, np.tanh(x.astype(float)), rtol=0, atol=6e-7)
    assert np.isnan(exps.base[-GUARD:]).all()


def check_all():
    check_layers()
    check_rows_keep_their_bits()
    check_functions()
