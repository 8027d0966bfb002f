"""An MLP behind an encoder: convolutions, a GRU, or convolutions on each frame and then a GRU."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .. import _checks
from .._jit import Matrix32, Vector32, aligned_zeros, call, compiled, inlined, matrix_at
from .convolution import Conv
from .gru import GRU
from .layers import Layer, room
from .mlp import (
    MLP,
    MOST_INPUTS,
    MOST_PARAMS,
    Tape,
    backward,
    backward_to_inputs,
    copy_finite,
    copy_outputs,
    forward,
    layer_sizes,
    tape_deltas,
    tape_input_deltas,
    tape_inputs,
)
from .tiles import LINEAR

# MinAtar's layer (Young and Tian, 2019), and for images large enough for them, Atari's (Mnih and others, 2015).
SMALL_IMAGE_LAYERS = (Conv(16, 3, 1),)
LARGE_IMAGE_LAYERS = (Conv(32, 8, 4), Conv(64, 4, 2), Conv(64, 3, 1))
LARGE_IMAGE_SIDE = 36


class Stage(NamedTuple):
    """A layer of an encoder, the shape of what reaches it, and its part of the network's parameters."""

    kind: Conv | GRU
    shape: tuple[int, ...]
    params: slice


def _layers_of(encoder: Any, shape: tuple[int, ...]) -> list[Conv | GRU]:
    layers: list[Conv | GRU] = []
    for item in encoder if isinstance(encoder, tuple | list) else [encoder]:
        if isinstance(item, Conv | GRU):
            layers.append(item)
        elif not isinstance(item, str):
            raise TypeError(f"encoder must be 'conv', 'gru', a Conv, a GRU or a tuple of them, not {encoder!r}")
        elif _checks.choice("encoder", item, ("conv", "gru")) == "gru":
            layers.append(GRU())
        else:
            layers += LARGE_IMAGE_LAYERS if min(shape[1:3]) >= LARGE_IMAGE_SIDE else SMALL_IMAGE_LAYERS
    if not layers or any(isinstance(layer, GRU) for layer in layers[:-1]):
        raise ValueError(f"an encoder needs at least one layer, and only its last can be a GRU; not {encoder!r}")
    return layers


class EncodedMLP(MLP):
    """Maps inputs of `shape`, (frames, ...), through `encoder` and then an MLP with the further layers `sizes`.

    `forward` also takes each input flattened. A frame with 2 axes is an image. So is one with 3, whose channels are the
    shorter of its first and last axes (the last if they tie). Convolutions see the frames as channels, unless a GRU
    follows. In `params` and `grads` the encoder's parameters follow the MLP's.
    """

    def __init__(
        self, shape: Iterable[int], encoder: Any, sizes: Iterable[int], *, activation: str = "relu", seed: Any = None
    ) -> None:
        self.shape = tuple(layer_sizes("shape", shape))
        if len(self.shape) < 2:
            raise ValueError(f"shape must be (frames, ...), not {self.shape}")
        if math.prod(self.shape) > MOST_INPUTS:
            raise ValueError(f"inputs of shape {self.shape} are over the limit of {MOST_INPUTS:,} values")
        self.channels_first = len(self.shape) == 4 and self.shape[1] < self.shape[3]
        layers = _layers_of(encoder, self._places(merged=False).shape)
        self.merges_frames = isinstance(layers[-1], Conv)
        shapes = [self.input_places().shape]
        for layer in layers:
            shapes.append(layer.output_shape(shapes[-1]))
        rng = _checks.generator(seed)
        super().__init__((math.prod(shapes[-1]), *layer_sizes("sizes", sizes)), activation=activation, seed=rng)

        parts, self.stages, start = [self.params], [], self.params.size
        for layer, incoming in zip(layers, shapes, strict=False):
            count, fan_in = layer.parameters(incoming)
            if start + count > MOST_PARAMS:
                raise ValueError(f"{layer} takes the network over the limit of {MOST_PARAMS:,} parameters")
            parts.append(rng.uniform(-1, 1, count) / fan_in**0.5)
            if isinstance(layer, GRU):
                layer.lengthen_memory(parts[-1], incoming[0], rng)
            self.stages.append(Stage(layer, incoming, slice(start, start := start + count)))
        self.rebind(params=aligned_zeros(start, np.float32), grads=aligned_zeros(start, np.float32))
        self.params[:] = np.concatenate(parts)

    def input_places(self) -> Any:
        # As the encoder's first layer sees them.
        return self._places(self.merges_frames)

    def _places(self, merged: bool) -> Any:
        """Where each input lies in a row. For images it is shaped (frames, height, width, channels)."""
        places = np.arange(math.prod(self.shape)).reshape(self.shape)
        places = places[..., None] if places.ndim == 3 else places
        places = places.transpose(0, 2, 3, 1) if self.channels_first else places
        return np.concatenate(list(places), axis=-1)[None] if merged else places

    def __repr__(self) -> str:
        encoder = tuple(stage.kind for stage in self.stages)
        return f"EncodedMLP({self.shape}, {encoder}, {self.sizes[1:]}, activation={self.activation!r})"

    def _batch_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        size = math.prod(self.shape)
        singles = [self.shape if self.shape[0] > 1 else self.shape[1:], (size,)]
        if shape in singles:
            return ()
        if shape[1:] not in (self.shape, *singles):
            raise ValueError(f"x must have shape {self.shape} or ({size},), or be a batch of such; not {shape}")
        return shape[:1]

    def _new_tape(self, rows: int) -> Tape:
        return EncoderTape(self, rows)

    def _set_outputs(self, last: Any, rows: int, inputs: Vector32, outputs: Vector32) -> bool:
        last.spent = False
        return _forward_copy(self, last.tape, rows, inputs, outputs)

    def _set_gradients(self, last: Any, deltas: Vector32) -> bool:
        spent, last.spent = last.spent, True
        return _backward_copy(self, last.tape, deltas, spent)


class EncoderTape(Tape):
    """A tape with the layers of the network's encoder, of which a plain MLP has none."""

    encoder: tuple[Layer, ...]

    def __init__(self, network: MLP, rows: int) -> None:
        super().__init__(network, rows)
        layers: list[Layer] = []
        if isinstance(network, EncodedMLP):
            for kind, shape, params in network.stages:
                size = math.prod(shape)
                places = np.arange(size).reshape(shape) if layers else network.input_places()
                arrays = {"inputs": room(rows, size), "input_deltas": room(rows if layers else 0, size)}
                layers.append(kind.layer(places, rows, start=params.start, **arrays))
        self.rebind(encoder=layers)


@inlined
def network_inputs(network: MLP, tape: EncoderTape) -> Matrix32:
    """Where `run_forward` reads its inputs."""
    return tape.encoder[0].inputs if len(tape.encoder) else tape_inputs(network, tape)


@inlined
def _top(table: Matrix32, rows: int) -> Matrix32:
    return matrix_at(table, 0, rows, table.shape[1])


@inlined
def run_forward(network: MLP, tape: EncoderTape, rows: int) -> None:
    """Run the encoder, if there is one, and the MLP on the tape's first `rows` rows."""
    if len(tape.encoder):
        _encode(network, tape, rows)
    forward(network, tape, 0, rows)


@inlined
def run_backward(network: MLP, tape: EncoderTape, rows: int) -> None:
    """Set all of `network.grads`, once, after `run_forward` on the same rows."""
    backward(network, tape, rows)
    if len(tape.encoder):
        _encoder_gradients(network, tape, rows)


@compiled
def _encode(network: MLP, tape: EncoderTape, rows: int) -> None:
    layers = tape.encoder
    for i in range(len(layers)):
        outputs = layers[i + 1].inputs if i + 1 < len(layers) else tape_inputs(network, tape)
        call(layers[i].forward, layers[i], network.params, _top(outputs, rows))


@compiled
def _encoder_gradients(network: MLP, tape: EncoderTape, rows: int) -> None:
    backward_to_inputs(network, tape, rows, LINEAR)
    outputs, deltas = tape_inputs(network, tape), tape_input_deltas(network, tape)
    for i in range(len(tape.encoder) - 1, -1, -1):
        layer = tape.encoder[i]
        call(layer.backward, layer, network.params, network.grads, _top(outputs, rows), _top(deltas, rows))
        outputs, deltas = layer.inputs, layer.input_deltas


@compiled
def _forward_copy(network: MLP, tape: EncoderTape, rows: int, x: Vector32, y: Vector32) -> bool:
    if not copy_finite(x, network_inputs(network, tape)):
        return False
    run_forward(network, tape, rows)
    copy_outputs(network, tape, y)
    return True


@compiled
def _backward_copy(network: MLP, tape: EncoderTape, dloss_dy: Vector32, spent: bool) -> bool:
    if not copy_finite(dloss_dy, tape_deltas(network, tape)):
        return False
    rows = len(dloss_dy) // network.widths[-1]
    if spent:  # a GRU's backward pass uses up what its forward pass left
        run_forward(network, tape, rows)
    run_backward(network, tape, rows)
    return True
