"""The three products of a layer. Each has a NumPy body, which defines it, and a vectorised body for compiled code.

Arrays are contiguous and do not overlap. `scratch` has room for the layer's weights and biases.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from .._jit import Matrix32, Vector32, compiled, matrix_at, vector_at
from .._jit.inlining import INLINED
from .lanes import load, splat, store, tanh, where_positive
from .products import address, list_live_columns, looks_sparse, narrow_product, product, transpose
from .tiles import LINEAR, NARROW, RELU, RELU_SLOPE, TANH, TANH_SLOPE
from .vectors import LANES

TRANSPOSE_COST = 10  # clearing and transposing a gradient takes as long as this many rows of the batch add to it
MOST_PICKS = 2**24  # they are listed in float32


def vectorises(definition: Callable[..., None]) -> Callable[[Any], Any]:
    """Use the decorated function in place of `definition` in compiled code."""

    def register(body: Any) -> Any:
        overload(definition, jit_options=INLINED, strict=False)(lambda *arguments: body)
        return body

    return register


def dense(x: Matrix32, weight: Matrix32, bias: Vector32, activation: int, out: Matrix32) -> None:
    z = x @ weight + bias
    out[:] = np.maximum(z, 0) if activation == RELU else np.tanh(z) if activation == TANH else z


@vectorises(dense)
def _dense(x: Matrix32, weight: Matrix32, bias: Vector32, activation: int, out: Matrix32) -> None:
    n_in, n_out = weight.shape
    a, b, c = address(x), address(weight), address(out)
    if n_out <= NARROW and activation != RELU:
        narrow_product(len(x), n_out, n_in, a, b, address(bias), c)
    else:
        finish = RELU if activation == RELU else LINEAR
        product(len(x), n_out, n_in, a, n_in, 1, b, c, address(bias), finish, 0, 0, looks_sparse(x))
    if activation == TANH:
        _apply_tanh(vector_at(out, 0, out.size))


@compiled
def _apply_tanh(values: Vector32) -> None:
    """A pass of its own, since a tile leaves no registers for the coefficients."""
    for i in range(0, len(values), LANES):
        store(values, i, tanh(load(values, i)))


def input_delta(
    delta: Matrix32, weight: Matrix32, x: Matrix32, activation: int, scratch: Vector32, out: Matrix32
) -> None:
    """Carry the loss's gradient back through a layer, and through the activation that produced its input `x`."""
    out[:] = delta @ weight.T * (x > 0 if activation == RELU else 1 - x * x if activation == TANH else 1)


@vectorises(input_delta)
def _input_delta(
    delta: Matrix32, weight: Matrix32, x: Matrix32, activation: int, scratch: Vector32, out: Matrix32
) -> None:
    n_in, n_out = weight.shape
    if len(x) == 1:
        _row_input_delta(delta, weight, x, activation, scratch, out)
        return
    slope = RELU_SLOPE if activation == RELU else TANH_SLOPE if activation == TANH else LINEAR
    transpose(weight, scratch)
    a, b, c = address(delta), address(scratch), address(out)
    product(len(x), n_in, n_out, a, n_out, 1, b, c, 0, slope, address(x), 0, looks_sparse(delta))


@compiled
def _row_input_delta(
    delta: Matrix32, weight: Matrix32, x: Matrix32, activation: int, scratch: Vector32, out: Matrix32
) -> None:
    """A lone row is a column too, so the weights need no transposing."""
    scratch[0] = 0  # the bias
    narrow_product(len(weight), 1, weight.shape[1], address(weight), address(delta), address(scratch), address(out))
    for i in range(0, out.size, LANES):
        if activation == RELU:
            store(out, i, where_positive(load(x, i), load(out, i)))
        elif activation == TANH:
            store(out, i, load(out, i) * (1 - load(x, i) * load(x, i)))


def layer_gradients(x: Matrix32, delta: Matrix32, scratch: Vector32, weight: Matrix32, bias: Vector32) -> None:
    """Write the gradients of a layer's weights and biases, summed over the batch."""
    weight[:] = x.T @ delta
    bias[:] = delta.sum(axis=0)


@vectorises(layer_gradients)
def _layer_gradients(x: Matrix32, delta: Matrix32, scratch: Vector32, weight: Matrix32, bias: Vector32) -> None:
    _sum_gradients(x, delta, scratch, weight, bias)


@compiled
def _sum_gradients(x: Matrix32, delta: Matrix32, scratch: Vector32, weight: Matrix32, bias: Vector32) -> None:
    """A unit whose delta is 0 throughout the batch is a row of the transposed product that can be left out."""
    n_in, n_out = weight.shape
    rows, inputs, deltas, spare = len(x), address(x), address(delta), address(scratch)
    n_live, picks, flipped = n_out, vector_at(scratch, weight.size, n_out), n_out <= NARROW  # narrow: fills the vectors
    if rows > TRANSPOSE_COST and n_in >= LANES and n_out <= MOST_PICKS and looks_sparse(delta):
        n_live = list_live_columns(delta, picks)
        flipped = (n_out - n_live) * rows > TRANSPOSE_COST * n_out
    if flipped:
        listed = address(picks) if n_live < n_out else 0
        if listed:
            for i in range(0, weight.size, LANES):
                store(vector_at(scratch, 0, weight.size), i, splat(0))
        product(n_live, n_in, rows, deltas, 1, n_out, inputs, spare, 0, LINEAR, 0, listed, False)
        transpose(matrix_at(scratch, 0, n_out, n_in), vector_at(weight, 0, weight.size))
    else:
        product(n_in, n_out, rows, inputs, 1, n_in, deltas, address(weight), 0, LINEAR, 0, 0, False)
    scratch[0] = 1  # with strides of 0, a row of ones
    product(1, n_out, rows, spare, 0, 0, deltas, address(bias), 0, LINEAR, 0, 0, False)
