"""A small float32 network with hand-written backprop, for Python and for compiled loops alike."""

from .adam import Adam, adam_step
from .mlp import MLP, Tape, backward, forward, tape_deltas, tape_inputs, tape_outputs

__all__ = ["MLP", "Adam", "Tape", "adam_step", "backward", "forward", "tape_deltas", "tape_inputs", "tape_outputs"]
