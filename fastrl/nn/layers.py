"""What the layers of an encoder share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._jit import Index, Matrix32, Struct, Vector32, aligned_zeros

MOST_FLOATS = 2**31


class Layer(Struct):
    """One layer's sizes and its working arrays for a batch. Its parameters lie in a network's, from `start` on.

    `forward(layer, params, outputs)` reads as many rows of `inputs` as `outputs` has.
    `backward(layer, params, grads, outputs, deltas)` takes the loss's gradient with respect to the outputs, which it
    may overwrite. It sets the layer's part of `grads`, and `input_deltas` unless that has no rows.
    """

    forward: Callable[[Layer, Vector32, Matrix32], None]
    backward: Callable[[Layer, Vector32, Vector32, Matrix32, Matrix32], None]
    start: Index
    inputs: Matrix32
    input_deltas: Matrix32
    scratch: Vector32


def room(*shape: int) -> Any:
    """A working array."""
    if np.prod(shape, dtype=float) > MOST_FLOATS:
        raise ValueError(f"the encoder needs an array of shape {shape}, over the limit of {MOST_FLOATS:,} values")
    return aligned_zeros(shape, np.float32)
