"""What the agents with networks share."""

from collections.abc import Iterable
from typing import Any

from .._jit import Vector32, inlined
from ..envs.interface import Senses
from ..nn import MLP, Tape, forward, tape_inputs, tape_outputs
from ..spaces import encode

MOST_INPUTS = 2**24  # float32 holds every category's number up to here


def network_for(senses: Senses, hidden: Any, n_outputs: int, activation: str, seed: Any) -> MLP:
    if not isinstance(hidden, Iterable) or isinstance(hidden, str):
        raise TypeError(f"hidden must be a sequence of layer sizes, such as (64, 64), not {hidden!r}")
    if senses.encoding.n_inputs > MOST_INPUTS:
        raise ValueError(f"{senses.encoding.space} needs more than the limit of {MOST_INPUTS:,} inputs")
    return MLP((senses.encoding.n_inputs, *hidden, n_outputs), activation=activation, seed=seed)


@inlined
def outputs_for(network: MLP, tape: Tape, row: int, senses: Senses) -> Vector32:
    """Run the network on the current observation, in one row of the tape."""
    encode(senses.encoding, senses.obs, tape_inputs(network, tape)[row])
    forward(network, tape, row, 1)
    return tape_outputs(network, tape)[row]
