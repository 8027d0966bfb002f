"""A small float32 network with hand-written backprop, for Python and for compiled loops alike."""

from .adam import Adam
from .adam import adam_step as adam_step
from .convolution import Conv
from .encoders import EncodedMLP
from .gru import GRU
from .mlp import MLP
from .mlp import Parameters as Parameters
from .mlp import Tape as Tape
from .mlp import backward as backward
from .mlp import forward as forward
from .mlp import tape_deltas as tape_deltas
from .mlp import tape_inputs as tape_inputs
from .mlp import tape_outputs as tape_outputs

# The other names are for compiled code, and users reach them through `rl.agents.pieces`.
__all__ = ["GRU", "MLP", "Adam", "Conv", "EncodedMLP"]
