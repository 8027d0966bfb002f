"""A small float32 network with hand-written backprop, for Python and for compiled loops alike."""

from .adam import Adam, adam_step
from .convolution import Conv
from .encoders import EncodedMLP
from .gru import GRU
from .mlp import (
    MLP,
    Parameters,
    Tape,
    backward,
    backward_to_inputs,
    forward,
    tape_deltas,
    tape_input_deltas,
    tape_inputs,
    tape_outputs,
)

__all__ = [
    "GRU",
    "MLP",
    "Adam",
    "Conv",
    "EncodedMLP",
    "Parameters",
    "Tape",
    "adam_step",
    "backward",
    "backward_to_inputs",
    "forward",
    "tape_deltas",
    "tape_input_deltas",
    "tape_inputs",
    "tape_outputs",
]
