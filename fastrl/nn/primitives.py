"""The three products of a layer. Each has a NumPy body, which defines it, and a vectorised body for compiled code.

Arrays are contiguous and do not overlap. `scratch` has room for the layer's weights.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from .._jit import Matrix32, Vector32, matrix_at, vector_at
from .products import address, narrow_product, product, transpose
from .tiles import FROM_BIAS, FROM_ZERO, LINEAR, NARROW, RELU, RELU_SLOPE, TANH, TANH_SLOPE


def vectorises(definition: Callable[..., None]) -> Callable[[Any], Any]:
    """Use the decorated function in place of `definition` in compiled code."""

    def register(body: Any) -> Any:
        options = {"forceinline": True, "error_model": "numpy"}
        overload(definition, jit_options=options, strict=False)(lambda *arguments: body)
        return body

    return register


def dense(x: Matrix32, weight: Matrix32, bias: Vector32, activation: int, out: Matrix32) -> None:
    z = x @ weight + bias
    out[:] = np.maximum(z, 0) if activation == RELU else np.tanh(z) if activation == TANH else z


@vectorises(dense)
def _dense(x: Matrix32, weight: Matrix32, bias: Vector32, activation: int, out: Matrix32) -> None:
    n_in, n_out = weight.shape
    a, b, c = address(x), address(weight), address(out)
    if n_out <= NARROW and activation == LINEAR:
        narrow_product(len(x), n_out, n_in, a, b, address(bias), c)
    else:
        product(len(x), n_out, n_in, a, n_in, 1, b, n_out, c, n_out, FROM_BIAS, address(bias), activation, 0)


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
    slope = RELU_SLOPE if activation == RELU else TANH_SLOPE if activation == TANH else LINEAR
    transpose(weight, scratch)
    a, b, c = address(delta), address(scratch), address(out)
    product(len(x), n_in, n_out, a, n_out, 1, b, n_in, c, n_in, FROM_ZERO, 0, slope, address(x))


def layer_gradients(x: Matrix32, delta: Matrix32, scratch: Vector32, weight: Matrix32, bias: Vector32) -> None:
    """Write the gradients of a layer's weights and biases, summed over the batch."""
    weight[:] = x.T @ delta
    bias[:] = delta.sum(axis=0)


@vectorises(layer_gradients)
def _layer_gradients(x: Matrix32, delta: Matrix32, scratch: Vector32, weight: Matrix32, bias: Vector32) -> None:
    n_in, n_out = weight.shape
    rows, inputs, deltas, spare = len(x), address(x), address(delta), address(scratch)
    if n_out <= NARROW:  # the transposed product fills the vectors
        product(n_out, n_in, rows, deltas, 1, n_out, inputs, n_in, spare, n_in, FROM_ZERO, 0, LINEAR, 0)
        transpose(matrix_at(scratch, 0, n_out, n_in), vector_at(weight, 0, weight.size))
    else:
        product(n_in, n_out, rows, inputs, 1, n_in, deltas, n_out, address(weight), n_out, FROM_ZERO, 0, LINEAR, 0)
    scratch[0] = 1  # with strides of 0, a row of ones
    product(1, n_out, rows, spare, 0, 0, deltas, n_out, address(bias), n_out, FROM_ZERO, 0, LINEAR, 0)
