"""Each network against a float64 twin: its outputs directly, and its gradients by the twin's finite differences."""

import copy
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from fastrl.nn import GRU, MLP, Adam, Conv, EncodedMLP


def convolve(kind, params, images):
    weight = params[: -kind.filters].reshape(kind.kernel, kind.kernel, -1, kind.filters)
    windows = sliding_window_view(images, (kind.kernel,) * 2, axis=(2, 3))[:, :, :: kind.stride, :: kind.stride]
    return np.maximum(np.einsum("bfyxcij,ijco->bfyxo", windows, weight) + params[-kind.filters :], 0)


def recur(kind, params, frames):
    frames = frames.reshape(*frames.shape[:2], -1)
    w, b, u, c = np.split(params.reshape(-1, 3 * kind.size), [frames.shape[2], frames.shape[2] + 1, -1])
    state = np.zeros((len(frames), kind.size))
    for frame in frames.swapaxes(0, 1):
        seen, recalled = np.split(frame @ w + b, 3, 1), np.split(state @ u + c, 3, 1)
        keep, reset = (1 / (1 + np.exp(-seen[i] - recalled[i])) for i in range(2))
        state = keep * state + (1 - keep) * np.tanh(seen[2] + reset * recalled[2])
    return state


def twin(network, params, x):
    if isinstance(network, EncodedMLP):
        if x.ndim > 3:
            x = x[..., None] if x.ndim == 4 else np.moveaxis(x, 2, -1) if x.shape[2] < x.shape[4] else x
        if isinstance(network.stages[-1].kind, Conv):
            x = np.concatenate(list(x.swapaxes(0, 1)), axis=-1)[:, None]
        for kind, _, part in network.stages:
            x = (convolve if isinstance(kind, Conv) else recur)(kind, params[part], x)
    x, start = x.reshape(len(x), -1), 0
    for layer, n_out in enumerate(network.sizes[1:]):
        if layer:
            x = np.maximum(x, 0) if network.activation == "relu" else np.tanh(x)
        block = params[start : (start := start + (x.shape[1] + 1) * n_out)].reshape(-1, n_out)
        x = x @ block[:-1] + block[-1]
    return x


NETWORKS = {
    "linear": lambda: MLP((3, 2), seed=0),
    "relu": lambda: MLP((5, 33, 21, 3), seed=0),
    "tanh": lambda: MLP((5, 18, 7, 9), activation="tanh", seed=0),
    "conv": lambda: EncodedMLP((2, 6, 5, 2), Conv(5, 3), (7, 2), seed=0),
    "conv_grey": lambda: EncodedMLP((1, 7, 7), (Conv(17, 2), Conv(3, 3, 2)), (2,), seed=0),
    "conv_channels_first": lambda: EncodedMLP((1, 2, 5, 6), Conv(3, 2, 2), (4, 2), seed=0),
    "gru": lambda: EncodedMLP((5, 3), GRU(17), (6, 2), seed=0),
    "gru_one_frame": lambda: EncodedMLP((1, 3), GRU(4), (2,), seed=0),
    "conv_gru": lambda: EncodedMLP((3, 4, 4, 2), (Conv(3, 3), GRU(5)), (6, 2), activation="tanh", seed=0),
}


def inputs_for(network, rows):
    shape = network.shape if isinstance(network, EncodedMLP) else network.sizes[:1]
    return np.random.default_rng(1).normal(size=(rows, *shape))


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize("name", NETWORKS)
def test_gradients_match_finite_differences(name, rows):
    network, rng = NETWORKS[name](), np.random.default_rng(2)
    x, params = inputs_for(network, rows), network.params.astype(float)
    outputs = network.forward(x)
    np.testing.assert_allclose(outputs, twin(network, params, x), atol=1e-5)
    dloss_dy = rng.normal(size=outputs.shape)
    network.backward(dloss_dy)
    for i in range(0, len(params), 1 + len(params) // 200):
        nudge = 1e-7 * (np.arange(len(params)) == i)
        slope = (dloss_dy * (twin(network, params + nudge, x) - twin(network, params - nudge, x))).sum() / 2e-7
        assert network.grads[i] == pytest.approx(slope, rel=1e-4, abs=2e-5)


@pytest.mark.parametrize("max_grad_norm", [None, 0.5])
def test_adam_follows_its_equations(max_grad_norm):
    network, rng = MLP((3, 7, 2), seed=0), np.random.default_rng(0)
    adam = Adam(network, learning_rate=0.01, betas=(0.8, 0.99), eps=1e-3, max_grad_norm=max_grad_norm)
    params, mean, square = network.params.astype(float), 0, 0
    for t in range(1, 30):
        network.grads[:] = grads = rng.normal(size=len(params)) * rng.choice([0.01, 1])
        adam.step()
        grads *= min(1, (max_grad_norm or np.inf) / np.linalg.norm(grads))
        mean, square = 0.8 * mean + 0.2 * grads, 0.99 * square + 0.01 * grads**2
        params -= 0.01 * mean / (1 - 0.8**t) / (np.sqrt(square / (1 - 0.99**t)) + 1e-3)
    np.testing.assert_allclose(network.params, params, atol=1e-6)


def test_adam_never_holds_a_denormal_number():
    network = MLP((2, 2), seed=0)
    adam = Adam(network, betas=(0.9, 0.9))
    network.grads[:] = 1
    for _ in range(1200):
        adam.step()
        network.grads[:] = 0
        moments = np.r_[adam.mean, adam.mean_square]
        assert ((moments == 0) | (moments >= np.finfo(np.float32).tiny)).all()


def test_adam_refuses_a_gradient_that_is_not_finite():
    network = MLP((2, 2), seed=0)
    before, network.grads[3] = network.params.copy(), np.nan
    with pytest.raises(FloatingPointError, match="lower learning_rate"):
        Adam(network).step()
    assert np.array_equal(network.params, before)


@pytest.mark.parametrize(
    ("name", "value"), [("beta1", 1), ("beta2", -1), ("eps", 0), ("max_grad_norm", -1), ("learning_rate", 1e39)]
)
def test_adam_checks_a_setting_that_is_changed_later(name, value):
    adam = Adam(MLP((2, 2)))
    before = getattr(adam, name)
    with pytest.raises(ValueError, match=name):
        setattr(adam, name, value)
    assert getattr(adam, name) == before


def test_adam_refuses_a_network_of_another_size():
    adam = Adam(MLP((2, 2)))
    adam.network = MLP((300, 300))
    with pytest.raises(ValueError, match="another size"):
        adam.step()


def test_a_tall_batch_gives_each_row_its_own_outputs():
    network = NETWORKS["tanh"]()
    x = inputs_for(network, 1000)
    np.testing.assert_allclose(network.forward(x), twin(network, network.params, x), atol=1e-5)


@pytest.mark.parametrize("name", ["relu", "conv_gru"])
def test_input_in_any_form(name):
    network = NETWORKS[name]()
    x = inputs_for(network, 6).astype(np.float32)
    expected, frozen = network.forward(x), x.copy()
    frozen.flags.writeable = False
    for form in (x.tolist(), np.asfortranarray(x), np.repeat(x, 2, axis=0)[::2], frozen):
        assert np.array_equal(network.forward(form), expected)
    assert np.array_equal(network.forward(x[2]), expected[2])
    network.backward(np.ones(expected.shape[1], int))
    network.backward(network.forward(x[:0]))
    assert not network.grads.any()


@pytest.mark.parametrize("name", ["relu", "gru", "conv"])
def test_backward_depends_only_on_the_last_forward(name):
    network = NETWORKS[name]()
    x = inputs_for(network, 6).astype(np.float32)
    outputs = network.forward(x)
    network.backward(outputs)
    expected = network.grads.copy()
    network.forward(x)
    x[:] = 0
    for _ in range(2):
        network.backward(outputs)
        assert np.array_equal(network.grads, expected)


@pytest.mark.parametrize("name", ["relu", "conv_gru"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda network: pickle.loads(pickle.dumps(network))])
def test_a_copy_is_its_own_network(name, duplicate):
    network = NETWORKS[name]()
    x = inputs_for(network, 3)
    expected, other = network.forward(x), duplicate(network)
    network.params[:] = 0
    assert np.array_equal(other.forward(x), expected)


@pytest.mark.parametrize("name", ["relu", "gru"])
def test_bad_passes(name):
    network = NETWORKS[name]()
    x = inputs_for(network, 3)
    with pytest.raises(ValueError, match="forward before backward"):
        network.backward(np.zeros((3, 2)))
    for bad, error, message in [
        (x[..., 1:], ValueError, "shape"), (x * np.nan, ValueError, "NaN"), (x * 1j, TypeError, "real"),
        (x * 1e300, ValueError, "infinite in float32"), ("text", TypeError, "real"),
    ]:  # fmt: skip
        with pytest.raises(error, match=message):
            network.forward(bad)
    outputs = network.forward(x)
    for bad in (outputs[1:], outputs * np.inf):
        with pytest.raises(ValueError, match="dloss_dy"):
            network.backward(bad)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: MLP((4,)), ValueError, "at least"),
        (lambda: MLP(4), TypeError, "sizes"),
        (lambda: MLP((4, 0, 2)), ValueError, "size"),
        (lambda: MLP((4, 2.5)), ValueError, "whole"),
        (lambda: MLP((10**6, 10**6)), ValueError, "limit"),
        (lambda: MLP((4, 2), activation="gelu"), ValueError, "activation"),
        (lambda: MLP((4, 2), seed="a"), TypeError, "seed"),
        (lambda: Adam(np.zeros(3)), TypeError, "network"),
        (lambda: Adam(MLP((4, 2)), learning_rate=-1), ValueError, "learning_rate"),
        (lambda: Adam(MLP((4, 2)), betas=(0.9, 1)), ValueError, "betas"),
        (lambda: Adam(MLP((4, 2)), betas=0.9), TypeError, "betas"),
        (lambda: Conv(kernel=0), ValueError, "kernel"),
        (lambda: EncodedMLP((1, 4), "conv", (2,)), ValueError, "images"),
        (lambda: EncodedMLP((1, 2, 2), "conv", (2,)), ValueError, "does not fit"),
        (lambda: EncodedMLP((2, 4), ("gru", "gru"), (2,)), ValueError, "only its last"),
        (lambda: EncodedMLP((2, 4), "lstm", (2,)), ValueError, "encoder"),
        (lambda: EncodedMLP((2, 4), GRU, (2,)), TypeError, "encoder"),
        (lambda: EncodedMLP((2, 4), GRU(10**5), (2,)), ValueError, "limit"),
        (lambda: EncodedMLP((10**4, 10**4, 10**4), "conv", (2,)), ValueError, "limit"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()
