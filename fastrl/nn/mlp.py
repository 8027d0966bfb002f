"""A multilayer perceptron. `forward` and `backward` are array code that runs as NumPy and that Numba compiles."""

import itertools
import threading
from collections.abc import Iterable, Mapping, Set
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._jit import Ints, Matrix32, Struct, Vector32, aligned_zeros, compiled, inlined, matrix_at, vector_at
from .primitives import dense, input_delta, layer_gradients
from .products import TALLEST
from .tiles import LINEAR, RELU, TANH

ACTIVATIONS = {"relu": RELU, "tanh": TANH}
MOST_PARAMS = 2**28
MOST_INPUTS = 2**24  # float32 holds every category's number up to here
MOST_TAPE_FLOATS = 2**31
FLOATS_PER_LINE = 16


def _frozen(numbers: Iterable[int]) -> Ints:
    array = np.fromiter(numbers, np.int64)
    array.flags.writeable = False
    return array


def layer_sizes(name: str, sizes: Any) -> list[int]:
    if not isinstance(sizes, Iterable) or isinstance(sizes, str | bytes | Set | Mapping):
        raise TypeError(f"{name} must be a sequence of sizes, such as (64, 64), not {sizes!r}")
    return [_checks.count(f"each size in {name}", size) for size in sizes]


class Parameters(Struct):
    """Anything that `Adam` can train: flat parameters, and a loss's gradient with respect to them."""

    params: Vector32
    grads: Vector32

    for_learning: ClassVar[tuple[str, ...]] = ("grads",)


class MLP(Parameters):
    """A float32 network with the layer sizes `sizes`, `activation` between its layers and a linear output.

    `params` and `grads` are flat and live. For each layer they hold its (inputs, outputs) weights, then its biases.
    Both start uniform within 1 / sqrt(inputs) of 0.
    """

    widths: Ints
    offsets: Ints  # where each layer starts in params
    activation_code: int

    def __init__(self, sizes: Iterable[int], *, activation: str = "relu", seed: Any = None) -> None:
        widths = layer_sizes("sizes", sizes)
        if len(widths) < 2:
            raise ValueError(f"sizes needs at least the numbers of inputs and of outputs, not {widths}")
        offsets = [0, *itertools.accumulate((n_in + 1) * n_out for n_in, n_out in itertools.pairwise(widths))]
        if offsets[-1] > MOST_PARAMS:
            raise ValueError(f"layers of {widths} have {offsets[-1]:,} parameters, and the limit is {MOST_PARAMS:,}")
        super().__init__(
            params=aligned_zeros(offsets[-1], np.float32),
            grads=aligned_zeros(offsets[-1], np.float32),
            widths=_frozen(widths),
            offsets=_frozen(offsets),
            activation_code=ACTIVATIONS[_checks.choice("activation", activation, ACTIVATIONS)],
        )
        rng = _checks.generator(seed)
        for n_in, (start, stop) in zip(widths, itertools.pairwise(offsets), strict=False):
            self.params[start:stop] = rng.uniform(-1, 1, stop - start) / n_in**0.5

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.widths.tolist())

    @property
    def activation(self) -> str:
        return next(name for name, code in ACTIVATIONS.items() if code == self.activation_code)

    @property
    def layers(self) -> list[tuple[Matrix32, Vector32]]:
        """Each layer's weights and biases, as views of `params`."""
        return [layer_of(self, self.params, layer) for layer in range(len(self.widths) - 1)]

    def __repr__(self) -> str:
        return f"MLP({self.sizes}, activation={self.activation!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_last"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.widths.flags.writeable = self.offsets.flags.writeable = False

    def forward(self, x: ArrayLike) -> Matrix32:
        """The outputs for one input, or for a batch of them. It remembers what `backward` needs."""
        inputs, last = _as_float32("x", x), self._last_pass()
        batch = self._batch_shape(inputs.shape)
        rows, outputs = batch[0] if batch else 1, np.empty((*batch, self.widths[-1]), np.float32)
        last.shape = None
        if last.tape is None or not rows <= last.tape.rows <= 4 * rows + 64:
            last.tape = self._new_tape(rows)
        if not self._set_outputs(last, rows, inputs.ravel(), outputs.ravel()):
            raise ValueError("x holds a NaN, or a number that is infinite in float32")
        last.shape = outputs.shape
        return outputs

    def backward(self, dloss_dy: ArrayLike) -> None:
        """Set `grads` to the loss's gradient, given its gradient with respect to the outputs of the last `forward`."""
        deltas, last = _as_float32("dloss_dy", dloss_dy), self._last_pass()
        if last.shape is None:
            raise ValueError("call forward before backward")
        if deltas.shape != last.shape:
            raise ValueError(f"dloss_dy must have the shape of the last output, {last.shape}, not {deltas.shape}")
        if not deltas.size:
            self.grads[:] = 0
        elif not self._set_gradients(last, deltas.ravel()):
            raise ValueError("dloss_dy holds a NaN, or a number that is infinite in float32")

    def _batch_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The leading axis of inputs of this shape, or none for a single input."""
        n_in = self.widths[0]
        if len(shape) not in (1, 2) or shape[-1] != n_in:
            raise ValueError(f"x must have shape ({n_in},) or (batch, {n_in}), not {shape}")
        return shape[:-1]

    def _new_tape(self, rows: int) -> Tape:
        return Tape(self, rows)

    def _set_outputs(self, last: Any, rows: int, inputs: Vector32, outputs: Vector32) -> bool:
        """Returns False instead if an input is not finite."""
        return _forward_copy(self, last.tape, rows, inputs, outputs)

    def _set_gradients(self, last: Any, deltas: Vector32) -> bool:
        """Returns False instead if a delta is not finite."""
        return _backward_copy(self, last.tape, deltas)

    def _last_pass(self) -> _LastPass:
        return vars(self).get("_last") or vars(self).setdefault("_last", _LastPass())


class _LastPass(threading.local):
    """What `MLP.forward` leaves for `MLP.backward`. Each thread has its own."""

    tape: Tape | None = None
    shape: tuple[int, ...] | None = None
    spent = False  # whether a backward pass has run on the tape since


def _as_float32(name: str, values: ArrayLike) -> Any:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if array.dtype == np.float32 and array.flags.carray:
        return array
    with np.errstate(over="ignore"):  # callers refuse what has become infinite
        return np.array(array, np.float32, order="C")


class Tape(Struct):
    """Room for a network's activations on up to `rows` inputs, and for the loss's gradients with respect to them."""

    rows: int
    starts: Ints  # where each level's matrix starts; level 0 is the input
    activations: Vector32
    deltas: Vector32
    scratch: Vector32

    unsaved = ("scratch",)

    def __init__(self, network: MLP, rows: int) -> None:
        sizes = network.sizes
        lines = (-(-rows * width // FLOATS_PER_LINE) for width in sizes)
        starts = [0, *itertools.accumulate(FLOATS_PER_LINE * count for count in lines)]
        if starts[-1] > MOST_TAPE_FLOATS:
            raise ValueError(f"a batch of {rows:,} through {network} is over the limit of {MOST_TAPE_FLOATS:,} values")
        super().__init__(
            rows=rows,
            starts=_frozen(starts),
            activations=aligned_zeros(starts[-1], np.float32),
            deltas=aligned_zeros(starts[-1], np.float32),
            scratch=aligned_zeros(max((n_in + 1) * n_out for n_in, n_out in itertools.pairwise(sizes)), np.float32),
        )


@inlined
def layer_of(network: MLP, flat: Vector32, layer: int) -> tuple[Matrix32, Vector32]:
    """One layer's weights and biases within `params` or `grads`."""
    n_in, n_out, start = network.widths[layer], network.widths[layer + 1], network.offsets[layer]
    return matrix_at(flat, start, n_in, n_out), vector_at(flat, start + n_in * n_out, n_out)


@inlined
def _level(network: MLP, tape: Tape, flat: Vector32, level: int, first: int, rows: int) -> Matrix32:
    width = network.widths[level]
    return matrix_at(flat, tape.starts[level] + first * width, rows, width)


@inlined
def tape_inputs(network: MLP, tape: Tape) -> Matrix32:
    """Where `forward` reads its inputs."""
    return _level(network, tape, tape.activations, 0, 0, tape.rows)


@inlined
def tape_outputs(network: MLP, tape: Tape) -> Matrix32:
    """Where `forward` writes its outputs."""
    return _level(network, tape, tape.activations, len(network.widths) - 1, 0, tape.rows)


@inlined
def tape_deltas(network: MLP, tape: Tape) -> Matrix32:
    """Where `backward` reads the loss's gradient with respect to the outputs."""
    return _level(network, tape, tape.deltas, len(network.widths) - 1, 0, tape.rows)


@inlined
def tape_input_deltas(network: MLP, tape: Tape) -> Matrix32:
    """Where `backward_to_inputs` writes."""
    return _level(network, tape, tape.deltas, 0, 0, tape.rows)


@compiled
def forward(network: MLP, tape: Tape, first: int, rows: int) -> None:
    """Run the network on `rows` rows of the tape, from row `first` on."""
    n_layers = len(network.widths) - 1
    for layer in range(n_layers):
        weight, bias = layer_of(network, network.params, layer)
        x = _level(network, tape, tape.activations, layer, first, rows)
        y = _level(network, tape, tape.activations, layer + 1, first, rows)
        dense(x, weight, bias, network.activation_code if layer < n_layers - 1 else LINEAR, y)


@compiled
def backward(network: MLP, tape: Tape, rows: int) -> None:
    """Set `network.grads` from the tape's first `rows` rows, of which there is at least one."""
    for layer in range(len(network.widths) - 2, -1, -1):
        x = _level(network, tape, tape.activations, layer, 0, rows)
        delta = _level(network, tape, tape.deltas, layer + 1, 0, rows)
        weight_grad, bias_grad = layer_of(network, network.grads, layer)
        layer_gradients(x, delta, tape.scratch, weight_grad, bias_grad)
        if layer > 0:
            _carry_back(network, tape, layer, rows, network.activation_code)


@compiled
def backward_to_inputs(network: MLP, tape: Tape, rows: int, activation: int) -> None:
    """After `backward`, carry the gradient on to the inputs, and through the `activation` that produced them."""
    _carry_back(network, tape, 0, rows, activation)


@inlined
def _carry_back(network: MLP, tape: Tape, layer: int, rows: int, activation: int) -> None:
    weight, _ = layer_of(network, network.params, layer)
    x = _level(network, tape, tape.activations, layer, 0, rows)
    delta = _level(network, tape, tape.deltas, layer + 1, 0, rows)
    input_delta(delta, weight, x, activation, tape.scratch, _level(network, tape, tape.deltas, layer, 0, rows))


@inlined
def copy_finite(source: Vector32, table: Matrix32) -> bool:
    """Copy to the start of `table`, and return whether every number is finite."""
    target = vector_at(table, 0, len(source))
    finite = True
    for i in range(len(source)):
        target[i] = source[i]
        finite &= abs(source[i]) < np.inf
    return finite


@inlined
def copy_outputs(network: MLP, tape: Tape, y: Vector32) -> None:
    outputs = vector_at(tape_outputs(network, tape), 0, len(y))
    for i in range(len(y)):
        y[i] = outputs[i]


@compiled
def _forward_copy(network: MLP, tape: Tape, rows: int, x: Vector32, y: Vector32) -> bool:
    if not copy_finite(x, tape_inputs(network, tape)):
        return False
    for first in range(0, rows, TALLEST):  # each block passes through every layer while it is in the cache
        forward(network, tape, first, min(TALLEST, rows - first))
    copy_outputs(network, tape, y)
    return True


@compiled
def _backward_copy(network: MLP, tape: Tape, dloss_dy: Vector32) -> bool:
    if not copy_finite(dloss_dy, tape_deltas(network, tape)):
        return False
    backward(network, tape, len(dloss_dy) // network.widths[-1])
    return True
