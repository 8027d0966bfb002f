"""A convolution with ReLU, as one dense layer over the patches of an image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import _checks
from .._jit import Index, Ints, Matrix32, Vector32, as_index, compiled, inlined, matrix_at, vector_at
from .lanes import load, store, where_positive
from .layers import Layer, room
from .primitives import dense, input_delta, layer_gradients
from .tiles import LINEAR, RELU
from .vectors import LANES


@dataclass(frozen=True)
class Conv:
    """`filters` square filters of side `kernel`, with no padding, then ReLU.

    Its parameters are (kernel, kernel, channels, filters) weights, then the biases.
    """

    filters: int = 16
    kernel: int = 3
    stride: int = 1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, _checks.count(name, value, high=2**20))

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        # Shapes are (frames, height, width, channels).
        if len(shape) != 4:
            raise ValueError("a convolution needs images: observations of one Box with 2 or 3 axes")
        if min(shape[1:3]) < self.kernel:
            raise ValueError(f"{self} does not fit in the {shape[1]} by {shape[2]} image that reaches it")
        return (shape[0], *((side - self.kernel) // self.stride + 1 for side in shape[1:3]), self.filters)

    def parameters(self, shape: tuple[int, ...]) -> tuple[int, int]:
        # How many parameters it has, and the fan-in that sets their first size.
        patch = self.kernel**2 * shape[-1]
        return (patch + 1) * self.filters, patch

    def layer(self, places: Any, rows: int, **fields: Any) -> Layer:
        # `places` tells where each element of the images lies in a row of inputs.
        windows = sliding_window_view(places, (self.kernel,) * 2, axis=(1, 2))[:, :: self.stride, :: self.stride]
        corners, offsets = windows[..., 0, 0, 0].flatten(), windows[0, 0, 0].transpose(1, 2, 0).flatten()
        # Where channels come last, each line of a patch lies in one piece.
        line = len(offsets) // self.kernel
        run = line if (np.diff(offsets.reshape(-1, line)) == 1).all() else 1
        return _Convolution(
            forward=_forward,
            backward=_backward,
            filters=self.filters,
            corners=corners,
            offsets=offsets,
            run=run,
            patches=room(rows * len(corners), len(offsets)),
            patch_deltas=room(len(fields["input_deltas"]) * len(corners), len(offsets)),
            scratch=room((len(offsets) + 1) * self.filters),
            **fields,
        )


class _Convolution(Layer):
    filters: Index
    corners: Ints  # where each patch starts in a row of inputs
    offsets: Ints  # where each element of a patch lies from there
    run: Index  # this many elements at a time lie side by side; a whole line for any layer but the first
    patches: Matrix32
    patch_deltas: Matrix32


@inlined
def _filters(layer: _Convolution, flat: Vector32) -> tuple[Matrix32, Vector32]:
    weight = matrix_at(flat, layer.start, len(layer.offsets), layer.filters)
    return weight, vector_at(flat, layer.start + weight.size, layer.filters)


@compiled
def _forward(layer: _Convolution, params: Vector32, outputs: Matrix32) -> None:
    corners, offsets = layer.corners, layer.offsets
    weight, bias = _filters(layer, params)
    for row in range(len(outputs)):
        image = layer.inputs[row]
        patches = matrix_at(layer.patches, row * len(corners) * len(offsets), len(corners), len(offsets))
        for position in range(len(corners)):
            corner, patch = corners[position], patches[position]
            if layer.run == 1:
                for i in range(len(offsets)):
                    patch[i] = image[as_index(corner + offsets[i])]
                continue
            for first in range(0, len(offsets), layer.run):
                source = vector_at(image, corner + offsets[as_index(first)], layer.run)
                for i in range(0, layer.run, LANES):
                    store(vector_at(patch, first, layer.run), i, load(source, i))
        dense(patches, weight, bias, RELU, matrix_at(outputs[row], 0, len(corners), layer.filters))


@compiled
def _backward(layer: _Convolution, params: Vector32, grads: Vector32, outputs: Matrix32, deltas: Matrix32) -> None:
    for i in range(0, deltas.size, LANES):
        store(deltas, i, where_positive(load(outputs, i), load(deltas, i)))
    n_patches = len(outputs) * len(layer.corners)
    delta = matrix_at(deltas, 0, n_patches, layer.filters)
    weight_grad, bias_grad = _filters(layer, grads)
    patches = matrix_at(layer.patches, 0, n_patches, len(layer.offsets))
    layer_gradients(patches, delta, layer.scratch, weight_grad, bias_grad)
    if len(layer.input_deltas):
        _carry_back(layer, params, delta)


@compiled
def _carry_back(layer: _Convolution, params: Vector32, delta: Matrix32) -> None:
    corners, offsets = layer.corners, layer.offsets
    patch_deltas = matrix_at(layer.patch_deltas, 0, len(delta), len(offsets))
    patches = matrix_at(layer.patches, 0, len(delta), len(offsets))
    input_delta(delta, _filters(layer, params)[0], patches, LINEAR, layer.scratch, patch_deltas)
    for row in range(len(delta) // len(corners)):
        image = layer.input_deltas[row]
        for i in range(len(image)):
            image[i] = np.float32(0)
        for position in range(len(corners)):
            corner, patch = corners[position], patch_deltas[row * len(corners) + position]
            for first in range(0, len(offsets), layer.run):
                target = vector_at(image, corner + offsets[as_index(first)], layer.run)
                for i in range(0, layer.run, LANES):
                    store(target, i, load(target, i) + load(vector_at(patch, first, layer.run), i))
