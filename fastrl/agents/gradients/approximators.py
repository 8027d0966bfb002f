"""Functions of an observation that can be learned: a table, a sum of features, or a network."""

import math
from typing import Any

import numpy as np

from ..._jit import (
    Index,
    Ints,
    Matrix32,
    Struct,
    aligned_zeros,
    as_index,
    compiled,
    inlined,
    matrix_at,
    vector_at,
)
from ...envs.interface import Senses
from ...nn import MLP, Parameters, Tape, backward, forward, tape_deltas, tape_inputs, tape_outputs
from ...spaces import Encoding, encode
from ..onnx_graph import Graph
from .scaling import INPUT_LIMIT, InputScaler, scale_inputs
from .steps import Steps
from .sums import Sum, block_of


class Linear(Parameters):
    """Outputs that are linear in theta: the state's row of a table, or each output's features times theta."""

    n_outputs: Index
    features: Matrix32  # a row for each state and output; none for a table

    unsaved = ("features",)

    def __init__(self, n_states: int, n_outputs: int, features: Any = None) -> None:
        self.shape = (n_states, n_outputs) if features is None else features.shape[2:]
        super().__init__(
            params=aligned_zeros(math.prod(self.shape), np.float32),
            grads=aligned_zeros(math.prod(self.shape), np.float32),
            n_outputs=n_outputs,
        )
        self.rebind(features=np.zeros((0, 0), np.float32) if features is None else features.reshape(-1, *self.shape))

    def __repr__(self) -> str:
        return f"<{'linear function' if len(self.features) else 'table'} with theta of shape {self.shape}>"


class Approximator(Struct):
    """A function, with room to evaluate it on `rows` observations. Several may share their `weights`."""

    weights: Parameters
    encoding: Encoding
    scaler: InputScaler
    is_network: bool
    network: MLP
    tape: Tape
    linear: Linear
    states: Ints
    outputs: Matrix32
    deltas: Matrix32

    unsaved = ("encoding", "tape", "states", "outputs", "deltas")

    def __init__(self, weights: MLP | Linear, encoding: Encoding, scaler: InputScaler, rows: int) -> None:
        super().__init__(weights=weights, encoding=encoding, scaler=scaler, states=np.zeros(rows, np.int64))
        if isinstance(weights, MLP):
            self.rebind(is_network=True, network=weights, tape=Tape(weights, rows))
        else:
            outputs, deltas = (np.zeros((rows, weights.n_outputs), np.float32) for _ in range(2))
            self.rebind(linear=weights, outputs=outputs, deltas=deltas)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of theta."""
        return self.weights.params.shape if self.is_network else self.linear.shape

    def with_rows(self, rows: int) -> "Approximator":
        return Approximator(self.network if self.is_network else self.linear, self.encoding, self.scaler, rows)

    def add_to(self, graph: Graph) -> str:
        """Add the nodes that compute the outputs."""
        if self.is_network:
            inputs, scaler = graph.inputs, self.scaler
            if scaler.active:
                inputs = graph.op("Mul", graph.op("Sub", inputs, scaler.shift), scaler.scale)
                inputs = graph.op("Clip", inputs, -INPUT_LIMIT, INPUT_LIMIT)
            return graph.mlp(self.network, inputs)
        table, features = self.linear.params, self.linear.features
        if len(features):
            table = (features @ table.astype(np.float64)).astype(np.float32)
        return graph.op("Gather", table.reshape(-1, self.linear.n_outputs), graph.state)


@inlined
def outputs_of(function: Approximator) -> Matrix32:
    """Where `evaluate` writes."""
    return tape_outputs(function.network, function.tape) if function.is_network else function.outputs


@inlined
def deltas_of(function: Approximator) -> Matrix32:
    """Where `add_gradient` reads a loss's gradient with respect to the outputs."""
    return tape_deltas(function.network, function.tape) if function.is_network else function.deltas


@inlined
def observe(function: Approximator, row: int, senses: Senses) -> None:
    """Put the current observation in a row."""
    function.states[row] = senses.state
    if function.is_network:
        inputs = tape_inputs(function.network, function.tape)
        encode(function.encoding, senses.obs, inputs[row])
        if function.scaler.active:
            scale_inputs(function.scaler, matrix_at(inputs, row * inputs.shape[1], 1, inputs.shape[1]))


@compiled
def load(function: Approximator, steps: Steps, picks: Ints) -> None:
    """Put collected observations in the first rows."""
    if not function.is_network:
        for row in range(len(picks)):
            function.states[row] = steps.states[as_index(picks[row])]
        return
    inputs = tape_inputs(function.network, function.tape)
    for row in range(len(picks)):
        encode(function.encoding, steps.obs[as_index(picks[row])], inputs[row])
    if function.scaler.active:
        scale_inputs(function.scaler, matrix_at(inputs, 0, len(picks), inputs.shape[1]))


@compiled
def share_inputs(function: Approximator, source: Approximator, rows: int) -> None:
    """Put in the first rows what `source` has there. Both are networks, or neither is."""
    if not function.is_network:
        for row in range(rows):
            function.states[row] = source.states[row]
        return
    size = rows * function.encoding.n_inputs
    inputs = vector_at(tape_inputs(function.network, function.tape), 0, size)
    seen = vector_at(tape_inputs(source.network, source.tape), 0, size)
    for i in range(size):
        inputs[i] = seen[i]


@inlined
def evaluate(function: Approximator, first: int, rows: int) -> None:
    if function.is_network:
        forward(function.network, function.tape, first, rows)
    else:
        _evaluate_linear(function, first, rows)


@compiled
def _evaluate_linear(function: Approximator, first: int, rows: int) -> None:
    theta, features, n_outputs = function.linear.params, function.linear.features, function.linear.n_outputs
    for row in range(first, first + rows):
        for output in range(n_outputs):
            cell = as_index(function.states[row] * n_outputs + output)
            total = 0.0 if len(features) else theta[cell]
            for i in range(features.shape[1]):
                total += features[cell, i] * theta[i]
            function.outputs[row, output] = total


@compiled
def add_gradient(function: Approximator, rows: int, total: Sum) -> None:
    """Carry the deltas of the first rows back to the weights, and add the result to `total`."""
    if function.is_network:
        backward(function.network, function.tape, rows)
        block, grads = block_of(total, 0), function.network.grads
        for i in range(len(block)):
            block[i] += grads[i]
        return
    features, n_outputs = function.linear.features, function.linear.n_outputs
    for row in range(rows):
        state = as_index(function.states[row])
        block = block_of(total, 0 if len(features) else state)
        for output in range(n_outputs):
            delta = function.deltas[row, output]
            if len(features):
                for i in range(len(block)):
                    block[i] += delta * features[state * n_outputs + output, i]
            else:
                block[output] += delta
