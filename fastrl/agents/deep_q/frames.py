"""From observations to a network's inputs: stacks of frames, and images of bytes."""

import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from ... import _checks
from ..._jit import Index, Ints, Matrix, Struct, Vector, Vector32, as_index, compiled, inlined, vector_at
from ...envs.interface import Senses
from ...nn.lanes import load, store
from ...nn.mlp import MOST_INPUTS
from ...nn.vectors import LANES
from ...spaces import Encoding, encode, leaves


class Frames(Struct):
    """A network's input is the last `depth` observations, oldest first, each encoded and multiplied by `scale`."""

    encoding: Encoding
    depth: Index
    scale: float

    unsaved = ("encoding",)

    def __init__(self, encoding: Encoding, depth: int) -> None:
        depth, space = _checks.count("frame_stack", depth), encoding.space
        if depth * encoding.n_inputs > MOST_INPUTS:
            raise ValueError(f"{space} with frame_stack={depth:,} is over the limit of {MOST_INPUTS:,} inputs")
        pixels = isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1
        super().__init__(encoding=encoding, depth=depth, scale=1 / 255 if pixels and space.high.max() == 255 else 1.0)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of an input. Where every cell of a grid has the same categories, they count as its channels."""
        space, counts = self.encoding.space, self.encoding.counts
        if isinstance(space, spaces.Box) and space.shape:
            return (self.depth, *space.shape)
        if len(space.shape or ()) in (2, 3) and np.ptp(counts) == 0:
            return (self.depth, *space.shape[:2], math.prod(space.shape[2:]) * int(counts[0]))
        return (self.depth, self.encoding.n_inputs)

    @property
    def fit_bytes(self) -> bool:
        """Whether a byte holds every component of an observation."""
        parts = [leaf for _, leaf in leaves(self.encoding.space)]
        boxes = all(leaf.dtype in (np.uint8, np.bool_) for leaf in parts if isinstance(leaf, spaces.Box))
        return boxes and int(self.encoding.counts.max()) <= 256

    def rows(self, obs: Any) -> tuple[Matrix, bool]:
        """One input or a batch, given in the environment's space, as a row for each frame; and whether a batch."""
        if self.depth == 1:
            return self.encoding.rows(obs)
        stacked, order = _stacked(self)
        try:
            rows, batched = stacked.rows(obs)
        except ValueError as error:
            raise ValueError(
                f"with frame_stack={self.depth}, pass the last {self.depth} observations, oldest first, as "
                f"gymnasium.wrappers.FrameStackObservation gives them: {error}"
            ) from None
        return rows.take(order, axis=1).reshape(-1, len(self.encoding.counts)), batched


@functools.lru_cache(8)
def _stacked(frames: Frames) -> tuple[Encoding, Ints]:
    """The encoding of whole stacks, whose components go part by part, and the order that takes them frame by frame."""
    space, depth = frames.encoding.space, frames.depth
    ends = np.cumsum([depth * math.prod(leaf.shape) for _, leaf in leaves(space)])
    parts = np.split(np.arange(ends[-1]), ends[:-1])
    return Encoding(batch_space(space, depth)), np.hstack([part.reshape(depth, -1) for part in parts]).ravel()


@inlined
def write_frames(frames: Frames, obs: Vector32, inputs: Vector32) -> None:
    """Write standardised observations, which lie one after another, at the start of `inputs`."""
    if frames.encoding.all_real:
        for i in range(0, len(obs), LANES):
            store(vector_at(inputs, 0, len(obs)), i, load(obs, i) * frames.scale)
    else:
        _encode_frames(frames.encoding, obs, inputs)


@compiled
def _encode_frames(encoding: Encoding, obs: Vector32, inputs: Vector32) -> None:
    size, n_inputs = len(encoding.counts), encoding.n_inputs
    for frame in range(len(obs) // size):
        encode(encoding, vector_at(obs, frame * size, size), vector_at(inputs, frame * n_inputs, n_inputs))


@compiled
def push_frame(frames: Frames, senses: Senses, history: Vector32) -> None:
    """Add the current observation to an input. An episode's first one fills it all."""
    size = frames.encoding.n_inputs
    older = len(history) - size
    if older:
        _drop_oldest(history, size)
    write_row(frames, senses.obs, vector_at(history, older, size))
    if older and senses.elapsed == 0:
        _repeat_newest(history, size)


@inlined
def write_row(frames: Frames, row: Vector, inputs: Vector32) -> None:
    """Write one standardised observation as the inputs for a frame."""
    if frames.encoding.all_real:
        for i in range(len(row)):
            inputs[i] = np.float32(row[i]) * np.float32(frames.scale)
    else:
        _encode_row(frames.encoding, row, inputs)


@compiled
def _encode_row(encoding: Encoding, row: Vector, inputs: Vector32) -> None:
    encode(encoding, row, inputs)


@compiled
def _drop_oldest(history: Vector32, size: int) -> None:
    for i in range(len(history) - size):
        history[i] = history[as_index(i + size)]


@compiled
def _repeat_newest(history: Vector32, size: int) -> None:
    for i in range(len(history) - size - 1, -1, -1):
        history[i] = history[i + size]
