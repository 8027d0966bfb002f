"""A gated recurrent unit (Cho and others, 2014) that reads a row of frames, oldest first, from a state of zeros.

keep, reset = sigmoid(x @ W + b + state @ U + c), each with its own third of the columns
new = tanh(x @ W + b + reset * (state @ U + c)), with the last third
state = keep * state + (1 - keep) * new
"""

import math
from dataclasses import dataclass
from typing import Any

from .. import _checks
from .._jit import Index, Matrix32, Vector32, compiled, inlined, matrix_at, vector_at
from .lanes import load, store, tanh
from .layers import Layer, room
from .primitives import dense, input_delta, layer_gradients
from .products import transpose
from .tiles import LINEAR
from .vectors import LANES

# A gradient that has faded below this on its way back is dropped, before it turns denormal and slows every product.
NEGLIGIBLE = 2.0**-60


@dataclass(frozen=True)
class GRU:
    """A GRU of `size` units, whose output is its state after the newest frame. Its parameters are W, b, U and c."""

    size: int = 32

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", _checks.count("size", self.size, high=2**20))

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (1, self.size)

    def parameters(self, shape: tuple[int, ...]) -> tuple[int, int]:
        # As in Conv.
        return (math.prod(shape[1:]) + self.size + 2) * 3 * self.size, self.size

    def lengthen_memory(self, params: Vector32, frames: int, rng: Any) -> None:
        # Bias the keep gates so that units start out remembering 1 to `frames` steps (Tallec and Ollivier, 2018).
        params[-3 * self.size : -2 * self.size] = [math.log(span) for span in rng.uniform(1, frames, self.size)]

    def layer(self, places: Any, rows: int, **fields: Any) -> Layer:
        frames, n_in, n_gates = len(places), places[0].size, 3 * self.size
        return _Recurrence(
            forward=_forward,
            backward=_backward,
            frames=frames,
            n_in=n_in,
            size=self.size,
            gates=room(rows * frames, n_gates),
            recalled=room(frames * rows, n_gates),
            states=room(frames * rows, self.size),
            carried=room(rows, self.size),
            zeros=room(self.size),
            scratch=room((max(n_in, self.size) + 1) * n_gates),
            **fields,
        )


class _Recurrence(Layer):
    """`gates` is ordered by row and then frame, like the inputs; `recalled` and `states` by frame and then row."""

    frames: Index
    n_in: Index
    size: Index
    gates: Matrix32  # x @ W + b, then keep, reset and new, then the gradient of the first
    recalled: Matrix32  # state @ U + c, then its gradient
    states: Matrix32  # before each frame
    carried: Matrix32  # the gradient that reaches a state through U
    zeros: Vector32


@inlined
def _weights(layer: _Recurrence, flat: Vector32) -> tuple[Matrix32, Vector32, Matrix32, Vector32]:
    width, first = 3 * layer.size, layer.start
    second = first + (layer.n_in + 1) * width
    return (
        matrix_at(flat, first, layer.n_in, width),
        vector_at(flat, second - width, width),
        matrix_at(flat, second, layer.size, width),
        vector_at(flat, second + layer.size * width, width),
    )


@inlined
def _thirds(table: Matrix32, row: int, size: int) -> tuple[Vector32, Vector32, Vector32]:
    start = row * 3 * size
    return vector_at(table, start, size), vector_at(table, start + size, size), vector_at(table, start + 2 * size, size)


@compiled
def _forward(layer: _Recurrence, params: Vector32, outputs: Matrix32) -> None:
    rows, frames, size = len(outputs), layer.frames, layer.size
    w, b, u, c = _weights(layer, params)
    x = matrix_at(layer.inputs, 0, rows * frames, layer.n_in)
    dense(x, w, b, LINEAR, matrix_at(layer.gates, 0, rows * frames, 3 * size))
    for i in range(rows * size):
        vector_at(layer.states, 0, rows * size)[i] = 0
    for frame in range(frames):
        before = matrix_at(layer.states, frame * rows * size, rows, size)
        after = matrix_at(layer.states, (frame + 1) * rows * size, rows, size) if frame < frames - 1 else outputs
        recalled = matrix_at(layer.recalled, frame * rows * 3 * size, rows, 3 * size)
        if frame:
            dense(before, u, c, LINEAR, recalled)
        for row in range(rows):
            # The two sigmoids go first, in a loop of their own, so that nothing waits for them.
            both = vector_at(layer.gates, (row * frames + frame) * 3 * size, 2 * size)
            memory = recalled[row] if frame else c
            for i in range(0, 2 * size, LANES):
                store(both, i, 0.5 + 0.5 * tanh(0.5 * (load(both, i) + load(memory, i))))
        for row in range(rows):
            keep, reset, new = _thirds(layer.gates, row * frames + frame, size)
            memory = _thirds(recalled, row, size)[2] if frame else vector_at(c, 2 * size, size)
            for i in range(0, size, LANES):
                candidate = tanh(load(new, i) + load(reset, i) * load(memory, i))
                store(new, i, candidate)
                store(after[row], i, candidate + load(keep, i) * (load(before[row], i) - candidate))


@compiled
def _backward(layer: _Recurrence, params: Vector32, grads: Vector32, outputs: Matrix32, deltas: Matrix32) -> None:
    rows, frames, size = len(outputs), layer.frames, layer.size
    w, _, u, c = _weights(layer, params)
    transpose(u, layer.scratch)
    carried = matrix_at(layer.carried, 0, rows, size)
    for frame in range(frames - 1, -1, -1):
        before = matrix_at(layer.states, frame * rows * size, rows, size)
        recalled = matrix_at(layer.recalled, frame * rows * 3 * size, rows, 3 * size)
        for row in range(rows):
            gates, parts = _thirds(layer.gates, row * frames + frame, size), _thirds(recalled, row, size)
            memory = parts[2] if frame else vector_at(c, 2 * size, size)
            for i in range(0, size, LANES):
                keep, reset, new = load(gates[0], i), load(gates[1], i), load(gates[2], i)
                delta = load(deltas[row], i)
                if frame < frames - 1:
                    delta = delta + load(carried[row], i) + NEGLIGIBLE - NEGLIGIBLE
                of_new = delta * (1 - keep) * (1 - new * new)
                of_keep = delta * (load(before[row], i) - new) * keep * (1 - keep)
                of_reset = of_new * load(memory, i) * reset * (1 - reset)
                store(deltas[row], i, delta * keep)
                store(gates[0], i, of_keep)
                store(gates[1], i, of_reset)
                store(gates[2], i, of_new)
                store(parts[0], i, of_keep)
                store(parts[1], i, of_reset)
                store(parts[2], i, of_new * reset)
        if frame:
            dense(recalled, matrix_at(layer.scratch, 0, 3 * size, size), layer.zeros, LINEAR, carried)

    steps = rows * frames
    w_grad, b_grad, u_grad, c_grad = _weights(layer, grads)
    x, gate_deltas = matrix_at(layer.inputs, 0, steps, layer.n_in), matrix_at(layer.gates, 0, steps, 3 * size)
    states, recalled = matrix_at(layer.states, 0, steps, size), matrix_at(layer.recalled, 0, steps, 3 * size)
    layer_gradients(x, gate_deltas, layer.scratch, w_grad, b_grad)
    layer_gradients(states, recalled, layer.scratch, u_grad, c_grad)
    if len(layer.input_deltas):
        input_delta(gate_deltas, w, x, LINEAR, layer.scratch, matrix_at(layer.input_deltas, 0, steps, layer.n_in))
