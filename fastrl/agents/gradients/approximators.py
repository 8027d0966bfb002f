"""Functions of an observation that can be learned: a table, a sum of features, or a network."""

import math
from typing import Any

import numpy as np

from ..._jit import (
    Index,
    Ints,
    Matrix32,
    Struct,
    Vector32,
    aligned_zeros,
    as_index,
    compiled,
    inlined,
    vector_at,
)
from ...envs.interface import Senses
from ...nn import MLP, Parameters, Tape, backward, forward, lanes, tape_deltas, tape_inputs, tape_outputs
from ...nn.vectors import LANES
from ...spaces import Encoding, encode
from ..onnx_graph import Graph
from .scaling import INPUT_LIMIT, InputScaler, scale_inputs
from .steps import Steps
from .sums import TABLE_BLOCK, Sum, make_live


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
    is_table: bool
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
            self.rebind(is_table=not len(weights.features), linear=weights, outputs=outputs, deltas=deltas)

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
    """Where `compute_outputs` writes."""
    return tape_outputs(function.network, function.tape) if function.is_network else function.outputs


@inlined
def deltas_of(function: Approximator) -> Matrix32:
    """Where `add_gradient` reads a loss's gradient with respect to the outputs."""
    return tape_deltas(function.network, function.tape) if function.is_network else function.deltas


@inlined
def load_current(function: Approximator, row: int, senses: Senses) -> None:
    """Put the current observation in a row."""
    function.states[row] = senses.state
    if function.is_network:
        inputs = tape_inputs(function.network, function.tape)
        encode(function.encoding, senses.obs, inputs[row])
        if function.scaler.active:
            scale_inputs(function.scaler, inputs[row], inputs[row])


@compiled
def load_steps(function: Approximator, steps: Steps, picks: Ints) -> None:
    """Put collected observations in the first rows."""
    if not function.is_network:
        for row in range(len(picks)):
            function.states[row] = steps.states[as_index(picks[row])]
        return
    inputs = tape_inputs(function.network, function.tape)
    scaler, all_real = function.scaler, function.encoding.all_real
    for row in range(len(picks)):
        obs = steps.obs[as_index(picks[row])]
        if not all_real:
            encode(function.encoding, obs, inputs[row])
            obs = inputs[row]
        if scaler.active:
            scale_inputs(scaler, obs, inputs[row])
        elif all_real:
            _copy(obs, inputs[row])


@inlined
def _copy(source: Vector32, target: Vector32) -> None:
    for i in range(0, len(source), LANES):
        lanes.store(target, i, lanes.load(source, i))


@compiled
def share_inputs(function: Approximator, source: Approximator, rows: int) -> None:
    """Put in the first rows what `source` has there. Both are networks, or neither is."""
    if not function.is_network:
        for row in range(rows):
            function.states[row] = source.states[row]
        return
    size = rows * function.encoding.n_inputs
    seen = vector_at(tape_inputs(source.network, source.tape), 0, size)
    _copy(seen, vector_at(tape_inputs(function.network, function.tape), 0, size))


@inlined
def table_row(table: Approximator, flat: Vector32, row: int) -> Vector32:
    """The part of a vector like theta that belongs to the state in `row`."""
    return vector_at(flat, table.states[row] * table.linear.n_outputs, table.linear.n_outputs)


@inlined
def compute_outputs(function: Approximator, first: int, rows: int) -> None:
    if function.is_network:
        forward(function.network, function.tape, first, rows)
    elif function.is_table:
        _look_up(function, first, rows)
    else:
        _weigh_features(function, first, rows)


@compiled
def _look_up(table: Approximator, first: int, rows: int) -> None:
    for row in range(as_index(first), first + rows):
        entries = table_row(table, table.linear.params, row)
        for i in range(len(entries)):
            table.outputs[row, i] = entries[i]


@compiled
def _weigh_features(function: Approximator, first: int, rows: int) -> None:
    theta, features, n_outputs = function.linear.params, function.linear.features, function.linear.n_outputs
    for row in range(as_index(first), first + rows):
        for output in range(n_outputs):
            x, total = features[as_index(function.states[row] * n_outputs + output)], lanes.splat(0)
            for i in range(0, len(theta), LANES):
                total += lanes.load(x, i) * lanes.load(theta, i)
            function.outputs[row, output] = lanes.total(total)


@compiled
def add_gradient(function: Approximator, rows: int, terms: Sum) -> None:
    """Carry the deltas of the first rows back to the weights, and add the result to `terms`."""
    if function.is_network:
        backward(function.network, function.tape, rows)
        _add_dense(terms, 1.0, function.network.grads)
        return
    n_outputs = function.linear.n_outputs
    for row in range(rows):
        first = as_index(function.states[row] * n_outputs)
        for output in range(n_outputs):
            if function.is_table:
                make_live(terms, (first + output) // TABLE_BLOCK)
                terms.values[first + output] += function.deltas[row, output]
            else:
                _add_dense(terms, function.deltas[row, output], function.linear.features[first + output])


@inlined
def _add_dense(terms: Sum, factor: float, vector: Vector32) -> None:
    make_live(terms, 0)
    for i in range(0, len(vector), LANES):
        lanes.store(terms.values, i, lanes.load(terms.values, i) + factor * lanes.load(vector, i))
