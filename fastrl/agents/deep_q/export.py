"""DQN's action values as nodes of an ONNX graph."""

import math

import numpy as np

from ...nn import Conv, EncodedMLP
from ..onnx_graph import Graph
from .q_function import QFunction


def add_action_values(graph: Graph, function: QFunction) -> str:
    network, frames, head, n_actions = function.network, function.frames, function.head, function.n_actions
    if frames.depth > 1:
        graph.history = frames.depth
    x = graph.op("Reshape", graph.op("Mul", graph.inputs, frames.scale), [-1, math.prod(frames.shape)])
    if isinstance(network, EncodedMLP):
        x = _add_encoder(graph, network, x)
    x = graph.op("Reshape", graph.mlp(network, x), [-1, n_actions + function.dueling, head.width])
    if function.dueling:
        advantages, value = graph.ops("Split", 2, x, [n_actions, 1], axis=1)
        x = graph.op("Add", advantages, graph.op("Sub", value, graph.op("ReduceMean", advantages, axes=[1])))
    if len(head.atoms):
        return graph.op("ReduceSum", graph.op("Mul", graph.op("Softmax", x, axis=2), head.atoms), [2], keepdims=0)
    return graph.op("ReduceMean", x, axes=[2], keepdims=0)


def _add_encoder(graph: Graph, network: EncodedMLP, x: str) -> str:
    """Between layers, a row is ordered as in the network."""
    if isinstance(network.stages[0].kind, Conv):
        x = graph.op("Gather", x, network.input_places().ravel(), axis=1)
    for kind, shape, part in network.stages:
        params = network.params[part]
        if isinstance(kind, Conv):
            weight = params[: -kind.filters].reshape(kind.kernel, kind.kernel, shape[-1], -1).transpose(3, 2, 0, 1)
            x = graph.op("Transpose", graph.op("Reshape", x, [-1, *shape[1:]]), perm=[0, 3, 1, 2])
            x = graph.op("Relu", graph.op("Conv", x, weight, params[-kind.filters :], strides=[kind.stride] * 2))
            x = graph.op("Transpose", x, perm=[0, 2, 3, 1])
        else:
            n_in = math.prod(shape[1:])
            w, b, u, c = np.split(params.reshape(-1, 3 * kind.size), [n_in, n_in + 1, -1])
            x = graph.op("Transpose", graph.op("Reshape", x, [-1, shape[0], n_in]), perm=[1, 0, 2])
            weights = w.T[None], u.T[None], np.hstack([b, c])
            _, x = graph.ops("GRU", 2, x, *weights, hidden_size=kind.size, linear_before_reset=1)
    return graph.op("Reshape", x, [-1, network.sizes[0]])
