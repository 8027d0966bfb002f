"""A network as a function from observations to action values: encoder, MLP, dueling streams and head."""

import numpy as np

from ..._jit import Index, Matrix, Matrix32, Struct, as_index, call, compiled, inlined, matrix_at, vector_at
from ...nn import MLP, tape_deltas, tape_outputs
from ...nn.encoders import EncoderTape, network_inputs, run_backward, run_forward
from ...nn.lanes import load, splat, store
from ...nn.vectors import LANES
from ...spaces import standardise
from .frames import Frames, write_frames, write_row
from .heads import Head, add_spread, outputs_of


class QFunction(Struct):
    """A network with room to run it on a batch. If `dueling`, its outputs end with those of the value stream."""

    network: MLP
    frames: Frames
    head: Head
    n_actions: Index
    dueling: bool
    tape: EncoderTape
    q: Matrix32

    unsaved = ("tape", "q")

    def __init__(self, network: MLP, frames: Frames, head: Head, n_actions: int, rows: int) -> None:
        super().__init__(
            network=network,
            frames=frames,
            head=head,
            n_actions=n_actions,
            dueling=network.sizes[-1] > n_actions * head.width,
            tape=EncoderTape(network, rows),
            q=np.zeros((rows, n_actions), np.float32),
        )

    def twin(self, rows: int, network: MLP | None = None) -> QFunction:
        """The same function, or that of a like network, with working arrays of its own."""
        return QFunction(network or self.network, self.frames, self.head, self.n_actions, rows)


@inlined
def inputs_of(function: QFunction) -> Matrix32:
    return network_inputs(function.network, function.tape)


@compiled
def load_inputs(function: QFunction, obs: Matrix32) -> None:
    """Take in a batch of stacks, as a `Memory` holds them."""
    inputs = inputs_of(function)
    write_frames(function.frames, vector_at(obs, 0, obs.size), vector_at(inputs, 0, inputs.size))


@compiled
def predict(function: QFunction, rows: int) -> Matrix32:
    """The head's outputs for the first `rows` inputs."""
    run_forward(function.network, function.tape, rows)
    outputs = tape_outputs(function.network, function.tape)
    outputs = matrix_at(outputs, 0, rows, outputs.shape[1])
    if function.dueling:
        if function.head.width == 1:
            _join_values(function, outputs)
        else:
            _shift_actions(function, outputs, False)
    return outputs


@inlined
def action_values(function: QFunction, rows: int) -> tuple[Matrix32, Matrix32]:
    """The action values of the first `rows` inputs, and the summarised outputs."""
    outputs, q = predict(function, rows), matrix_at(function.q, 0, rows, function.n_actions)
    call(function.head.summarise, function.head, outputs, q)
    return q, outputs


@inlined
def score(function: QFunction, rows: int, optimism: float) -> tuple[Matrix32, Matrix32]:
    """`action_values`, with `optimism` standard deviations of each action's return added to its value."""
    q, outputs = action_values(function, rows)
    if optimism:
        add_spread(function.head, outputs, q, optimism)
    return q, outputs


@compiled
def score_rows(function: QFunction, rows: Matrix, optimism: float, scores: Matrix32, outputs: Matrix32) -> None:
    """Write the scores of any number of stacks, and as many of their summarised outputs as `outputs` has columns.

    `rows` has a row for each frame, which is checked and standardised in place.
    """
    frames, size = function.frames, function.frames.encoding.n_inputs
    for first in range(0, len(scores), function.tape.rows):
        count = min(function.tape.rows, len(scores) - first)
        for frame in range(count * frames.depth):
            row = rows[as_index(first * frames.depth + frame)]
            standardise(frames.encoding, row)
            write_row(frames, row, vector_at(inputs_of(function), frame * size, size))
        q, summarised = score(function, count, optimism)
        for stack in range(count):
            for action in range(scores.shape[1]):
                scores[as_index(first + stack), action] = q[stack, action]
            for i in range(outputs.shape[1]):
                outputs[as_index(first + stack), i] = summarised[stack, i]


@inlined
def cleared_deltas(function: QFunction) -> Matrix32:
    """Zeros, in which to write a loss's gradient with respect to what `predict` returned."""
    deltas = tape_deltas(function.network, function.tape)
    flat = vector_at(deltas, 0, deltas.size)
    for i in range(len(flat)):
        flat[i] = 0
    return deltas


@inlined
def backpropagate(function: QFunction) -> None:
    """Set the network's gradients from the deltas of a whole batch."""
    if function.dueling:
        deltas = tape_deltas(function.network, function.tape)
        if function.head.width == 1:
            _split_values(function, deltas)
        else:
            _shift_actions(function, deltas, True)
    run_backward(function.network, function.tape, function.tape.rows)


# Dueling (Wang and others, 2016): output = value + advantage - mean advantage. A head of plain values has its own
# loops, since vectors of one number would be several times slower.


@compiled
def _join_values(function: QFunction, outputs: Matrix32) -> None:
    n_actions = function.n_actions
    for action in range(n_actions):
        for row in range(len(outputs)):
            outputs[row, n_actions] -= outputs[row, action] / np.float32(n_actions)
    for action in range(n_actions):
        for row in range(len(outputs)):
            outputs[row, action] += outputs[row, n_actions]


@compiled
def _split_values(function: QFunction, deltas: Matrix32) -> None:
    n_actions = function.n_actions
    for action in range(n_actions):
        for row in range(len(deltas)):
            deltas[row, n_actions] += deltas[row, action]
    for action in range(n_actions):
        for row in range(len(deltas)):
            deltas[row, action] -= deltas[row, n_actions] / np.float32(n_actions)


@compiled
def _shift_actions(function: QFunction, table: Matrix32, backward: bool) -> None:
    """Join the streams of a distributional head, or going `backward`, split their deltas."""
    head, n_actions = function.head, function.n_actions
    for i in range(0, head.width, LANES):
        for row in range(len(table)):
            value, sums = outputs_of(head, table, row, n_actions), splat(0)
            for action in range(n_actions):
                sums += load(outputs_of(head, table, row, action), i)
            shift = load(value, i) - sums * (1 / n_actions)  # going backward, the value's delta is still 0
            for action in range(n_actions):
                advantage = outputs_of(head, table, row, action)
                store(advantage, i, load(advantage, i) + shift)
            if backward:
                store(value, i, sums)
