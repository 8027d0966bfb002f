"""Action values as nodes of an ONNX graph."""

import numpy as np

from ..._jit import Matrix
from ...features import Coder
from ..onnx_graph import Graph


def add_tile_values(graph: Graph, coder: Coder, weights: Matrix) -> str:
    """`find_tiles`, and the sum of the active rows."""
    position = graph.op("Mul", graph.op("Sub", graph.rows, coder.low), coder.scale)
    position = graph.op("Min", graph.op("Max", position, np.float64(0)), coder.top)
    tiles = graph.op("Floor", graph.op("Add", graph.op("Unsqueeze", position, [2]), coder.shifts))
    features = graph.op("ReduceSum", graph.op("Mul", tiles, coder.strides[:, None]), [1], keepdims=0)
    active = graph.op("Add", graph.cast(features, np.int64), coder.origins.astype(np.int64))
    return graph.op("ReduceSum", graph.op("Gather", weights, active), [1], keepdims=0)
