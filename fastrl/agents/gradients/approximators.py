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
from .sums import Sum, add_to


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
    inputs: Matrix32
    outputs: Matrix32  # read them with `outputs_at`: a table's are the table itself
    deltas: Matrix32  # a loss's gradient with respect to the outputs, which `add_gradient` reads
    work: Vector32  # for a head: one row of outputs, padded to whole vectors
    vector_sums: Vector32  # and a number for each of those vectors

    unsaved = ("encoding", "tape", "states", "inputs", "outputs", "deltas", "work", "vector_sums")

    def __init__(self, weights: MLP | Linear, encoding: Encoding, scaler: InputScaler, rows: int) -> None:
        super().__init__(weights=weights, encoding=encoding, scaler=scaler, states=np.zeros(rows, np.int64))
        if isinstance(weights, MLP):
            self.rebind(is_network=True, network=weights, tape=Tape(weights, rows))
        else:
            outputs, deltas = (np.zeros((rows, weights.n_outputs), np.float32) for _ in range(2))
            self.rebind(is_table=not len(weights.features), linear=weights, outputs=outputs, deltas=deltas)
        self._bind_views()
        n_vectors = -(-self.deltas.shape[1] // LANES)
        self.rebind(work=aligned_zeros(n_vectors * LANES, np.float32), vector_sums=np.zeros(n_vectors, np.float32))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._bind_views()  # copies do not keep views

    def _bind_views(self) -> None:
        if self.is_network:
            parts = self.network, self.tape
            self.rebind(inputs=tape_inputs(*parts), outputs=tape_outputs(*parts), deltas=tape_deltas(*parts))
        elif self.is_table:
            self.rebind(outputs=self.linear.params.reshape(self.linear.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of theta."""
        return self.weights.params.shape if self.is_network else self.linear.shape

    def with_rows(self, rows: int) -> Approximator:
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
def outputs_at(function: Approximator, row: int) -> Vector32:
    """What `compute_outputs` gave for a row."""
    return function.outputs[as_index(function.states[row] if function.is_table else row)]


@inlined
def load_current(function: Approximator, row: int, senses: Senses) -> None:
    """Put the current observation in a row."""
    function.states[row] = senses.state
    if function.is_network:
        _load_inputs(function, row, senses)


@compiled
def _load_inputs(function: Approximator, row: int, senses: Senses) -> None:
    inputs = function.inputs[as_index(row)]
    encode(function.encoding, senses.obs, inputs)
    if function.scaler.active:
        scale_inputs(function.scaler, inputs, inputs)


@compiled
def load_steps(function: Approximator, steps: Steps, picks: Ints) -> None:
    """Put collected observations in the first rows."""
    if not function.is_network:
        for row in range(len(picks)):
            function.states[row] = steps.states[as_index(picks[row])]
        return
    scaler, all_real = function.scaler, function.encoding.all_real
    for row in range(len(picks)):
        obs, inputs = steps.obs[as_index(picks[row])], function.inputs[row]
        if not all_real:
            _encode(function.encoding, obs, inputs)
            obs = inputs
        if scaler.active:
            scale_inputs(scaler, obs, inputs)
        elif all_real:
            _copy(obs, inputs)


@compiled
def _encode(encoding: Encoding, obs: Vector32, inputs: Vector32) -> None:
    """A call of its own, so that real observations do not wait for it to compile."""
    encode(encoding, obs, inputs)


@inlined
def _copy(source: Vector32, target: Vector32) -> None:
    for i in range(0, len(source), LANES):
        lanes.store(target, i, lanes.load(source, i))


@compiled
def share_inputs(function: Approximator, source: Approximator, rows: int) -> None:
    """Put in the first rows what `source` has there. Both are networks, or neither is."""
    if function.is_network:
        size = rows * function.encoding.n_inputs
        _copy(vector_at(source.inputs, 0, size), vector_at(function.inputs, 0, size))
    else:
        for row in range(rows):
            function.states[row] = source.states[row]


@inlined
def compute_outputs(function: Approximator, first: int, rows: int) -> None:
    if function.is_network:
        forward(function.network, function.tape, first, rows)
    elif not function.is_table:
        _weigh_features(function, first, rows)


@compiled
def _weigh_features(function: Approximator, first: int, rows: int) -> None:
    theta, features, n_outputs = function.linear.params, function.linear.features, function.linear.n_outputs
    for row in range(as_index(first), first + rows):
        for output in range(n_outputs):
            x, total = features[as_index(function.states[row] * n_outputs + output)], lanes.splat(0)
            for i in range(0, len(theta), LANES):
                total += lanes.load(x, i) * lanes.load(theta, i)
            function.outputs[row, output] = lanes.total(total)


@inlined
def add_gradient(function: Approximator, rows: int, terms: Sum) -> None:
    """Carry the deltas of the first rows back to the weights, and add the result to `terms`."""
    if function.is_network:
        _add_network_gradient(function, rows, terms)
    elif function.is_table:
        _add_table_gradient(function, rows, terms)
    else:
        _add_feature_gradient(function, rows, terms)


@compiled
def _add_network_gradient(function: Approximator, rows: int, terms: Sum) -> None:
    backward(function.network, function.tape, rows)
    add_to(terms, 0, 1.0, function.network.grads)


@compiled
def _add_table_gradient(table: Approximator, rows: int, terms: Sum) -> None:
    for row in range(rows):
        add_to(terms, table.states[row] * table.linear.n_outputs, 1.0, table.deltas[row])


@compiled
def _add_feature_gradient(function: Approximator, rows: int, terms: Sum) -> None:
    features, n_outputs = function.linear.features, function.linear.n_outputs
    for row in range(rows):
        for output in range(n_outputs):
            x = features[as_index(function.states[row] * n_outputs + output)]
            add_to(terms, 0, float(function.deltas[row, output]), x)
