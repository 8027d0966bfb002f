"""An agent's greedy policy as an ONNX graph. The agent adds its scores; inputs, masks and bounds are handled here."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from .._extras import require
from ..envs.interface import Senses
from ..nn import MLP
from ..spaces import leaves

OPSET, IR_VERSION = 17, 8
MOST_BYTES = 2**31 - 2**20  # a protobuf message must stay under 2 GiB


class Graph:
    """Values are names. Each has a leading axis that runs over the batch.

    An agent that acts on its last `history` observations sets that before it reads one. Inputs then have an axis for
    them after the batch, and `rows`, `inputs` and `state` have batch * history rows.
    """

    def __init__(self, senses: Senses) -> None:
        self._onnx = require("onnx", "export_onnx")
        self._senses, self._numbers = senses, itertools.count()
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._constants: list[Any] = []
        self._bytes = 0
        self.history: int | None = None

    def op(self, kind: str, *arguments: Any, **attributes: Any) -> str:
        """Add a node and return its output. An argument that is not a name is a constant; a Python float is float32."""
        return self.ops(kind, 1, *arguments, **attributes)[0]

    def ops(self, kind: str, n_outputs: int, *arguments: Any, **attributes: Any) -> list[str]:
        inputs = [argument if isinstance(argument, str) else self._constant(argument) for argument in arguments]
        outputs = [self._name(kind) for _ in range(n_outputs)]
        self._nodes.append(self._onnx.helper.make_node(kind, inputs, outputs, **attributes))
        return outputs

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=self._type(dtype))

    def mlp(self, network: MLP, x: str) -> str:
        layers = network.layers
        for number, (weight, bias) in enumerate(layers, 1):
            x = self.op("Gemm", x, weight, bias)
            if number < len(layers):
                x = self.op(network.activation.title(), x)
        return x

    @functools.cached_property
    def rows(self) -> str:
        """Standardised observations, in float64."""
        parts, leading = [], ["batch"] if self.history is None else ["batch", self.history]
        for path, leaf in leaves(self._senses.encoding.space):
            name = self._add_input(".".join(["obs", *map(str, path)]), leaf.dtype, [*leading, *leaf.shape])
            parts.append(self.op("Reshape", self.cast(name, np.float64), [-1, math.prod(leaf.shape)]))
        return self.op("Sub", self.op("Concat", *parts, axis=1), self._senses.encoding.firsts.astype(np.float64))

    @functools.cached_property
    def inputs(self) -> str:
        """Observations as a network reads them: in float32, with each category one-hot."""
        encoding, rows = self._senses.encoding, self.cast(self.rows, np.float32)
        if encoding.all_real:
            return rows
        widths = np.maximum(encoding.counts, 1)
        component = np.repeat(np.arange(len(widths)), widths)
        category = np.arange(len(component)) - (widths.cumsum() - widths)[component]
        spread = self.op("Gather", rows, component, axis=1)
        one_hot = self.cast(self.op("Equal", spread, category.astype(np.float32)), np.float32)
        return self.op("Where", encoding.counts[component] > 0, one_hot, spread)

    @functools.cached_property
    def state(self) -> str:
        """The number of each discrete observation."""
        counts = self._senses.encoding.counts
        strides = np.append(counts[:0:-1].cumprod()[::-1], 1)
        return self.op("ReduceSum", self.op("Mul", self.cast(self.rows, np.int64), strides), [1], keepdims=0)

    def serialise(self, scores: str, takes_mask: bool) -> bytes:
        """The model whose output `action` is the best allowed action by `scores`, or `scores` within a Box's bounds."""
        helper, space = self._onnx.helper, self._senses.action_space
        if len(self._senses.control):
            action = self.cast(self.op("Reshape", scores, [-1, *space.shape]), np.float64)
            action = self.op("Min", self.op("Max", action, space.low.astype(float)), space.high.astype(float))
            action, dtype = self.cast(action, space.dtype), space.dtype
        else:
            best = self.op("ArgMax", self._masked(scores, takes_mask), axis=1, keepdims=0)
            action, dtype = self.op("Add", best, int(space.start)), np.int64
        self._nodes.append(helper.make_node("Identity", [action], ["action"]))
        output = helper.make_tensor_value_info("action", self._type(dtype), ["batch", *space.shape])
        graph = helper.make_graph(self._nodes, "policy", self._inputs, [output], self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fastrl")
        return model.SerializeToString()

    def _masked(self, scores: str, takes_mask: bool) -> str:
        known = self._senses.masks.forbidden
        if takes_mask:
            forbidden = self.op("Not", self._add_input("mask", np.bool_, ["batch", self._senses.n_actions]))
        elif known.any():
            latest = self.op("Gather", self.op("Reshape", self.state, [-1, self.history or 1]), -1, axis=1)
            forbidden = self.op("Gather", known, latest)
        else:
            return scores
        return self.op("Where", forbidden, np.float64(-np.inf), self.cast(scores, np.float64))

    def _name(self, kind: str) -> str:
        return f"{kind}_{next(self._numbers)}"

    def _type(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _add_input(self, name: str, dtype: Any, shape: list[Any]) -> str:
        if any(other.name == name for other in self._inputs):
            raise ValueError(f"two parts of the observation would both be the input {name!r}: rename a key")
        self._inputs.append(self._onnx.helper.make_tensor_value_info(name, self._type(dtype), shape))
        return name

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if type(value) is float else None)
        self._bytes += array.nbytes
        if self._bytes > MOST_BYTES:
            raise ValueError("this policy is larger than the 2 GiB that an ONNX file can hold")
        self._constants.append(self._onnx.numpy_helper.from_array(array, self._name("Constant")))
        return self._constants[-1].name
