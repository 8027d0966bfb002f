"""The public calls of `rl.nn`, and `DQN.act`, beside NumPy and PyTorch on one core."""

import itertools

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits
from torch import nn

import fastrl as rl

FLOPS_A_ROUND = 1e8


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield


def race_calls(race, flops, ours, baselines):
    """Each round repeats a call, as many times as its arithmetic allows."""
    calls = int(np.clip(FLOPS_A_ROUND / flops, 1, 100))

    def repeated(call):
        return lambda: [call() for _ in range(calls)]

    race(repeated(ours), {name: repeated(call) for name, call in baselines.items()}, per=calls, rounds=5)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def torch_mlp(sizes, activation=nn.ReLU):
    pairs = [(nn.Linear(*pair), activation()) for pair in itertools.pairwise(sizes)]
    return nn.Sequential(*itertools.chain(*pairs))[:-1]


def numpy_levels(layers, x):
    levels = [x]
    for weight, bias in layers:
        if len(levels) > 1:
            np.maximum(levels[-1], 0, out=levels[-1])
        levels.append(levels[-1] @ weight)
        levels[-1] += bias
    return levels


def numpy_gradients(layers, x):
    *levels, delta = numpy_levels(layers, x)
    gradients = []
    for (weight, _), level in zip(reversed(layers), reversed(levels), strict=True):
        gradients.append((level.T @ delta, delta.sum(0)))
        if level is not x:
            delta = delta @ weight.T
            delta *= level > 0
    return gradients


def torch_gradients(model, x):
    outputs = model(x)
    return torch.autograd.grad(outputs, list(model.parameters()), outputs.detach())


MLPS = {
    "tiny": ((4, 16, 2), 1),
    "usual": ((8, 64, 64, 4), 64),
    "wide": ((80, 640, 640, 40), 640),
    "wide_one_row": ((80, 640, 640, 40), 1),
    "tall": ((8, 64, 64, 4), 50_000),
}


@pytest.mark.parametrize("size", MLPS)
def test_mlp_forward(race, size):
    sizes, rows = MLPS[size]
    net, model, x = rl.nn.MLP(sizes, seed=0), torch_mlp(sizes).requires_grad_(False), normal(rows, sizes[0])
    layers, tensor = net.layers, torch.from_numpy(x)
    baselines = {"NumPy": lambda: numpy_levels(layers, x)[-1], "PyTorch": lambda: model(tensor)}
    race_calls(race, 2 * rows * net.params.size, lambda: net.forward(x), baselines)


@pytest.mark.parametrize("size", MLPS)
def test_mlp_forward_and_backward(race, size):
    sizes, rows = MLPS[size]
    net, model, x = rl.nn.MLP(sizes, seed=0), torch_mlp(sizes), normal(rows, sizes[0])
    layers, tensor = net.layers, torch.from_numpy(x)
    baselines = {
        "NumPy": lambda: numpy_gradients(layers, x)[0][1],
        "PyTorch": lambda: torch_gradients(model, tensor)[1],
    }
    race_calls(race, 6 * rows * net.params.size, lambda: net.backward(net.forward(x)), baselines)


@pytest.mark.parametrize("size", ["tiny", "usual", "wide"])
def test_adam_step(race, size):
    net = rl.nn.MLP(MLPS[size][0], seed=0)
    net.grads[:] = normal(net.grads.size)
    flat = torch.tensor(net.params)
    flat.grad = torch.tensor(net.grads)
    race_calls(race, 20 * net.params.size, rl.nn.Adam(net).step, {"PyTorch": torch.optim.Adam([flat], fused=True).step})


class LastState(nn.GRU):
    def forward(self, x):
        return super().forward(x)[1][0]


def torch_encoder(network):
    layers = []
    for kind, shape, _ in network.stages:
        if isinstance(kind, rl.nn.GRU):
            layers.append(LastState(shape[-1], kind.size, batch_first=True))
        else:
            layers += [nn.Conv2d(shape[-1], kind.filters, kind.kernel, kind.stride), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Flatten(), torch_mlp(network.sizes))
    return model.to(memory_format=torch.channels_last)


ENCODERS = {
    "conv_tiny": ((2, 5, 5), rl.nn.Conv(4), (2,), 1, 1e4),
    "conv_minatar": ((4, 10, 10), "conv", (128, 3), 32, 3e7),
    "conv_atari": ((4, 84, 84), "conv", (512, 6), 8, 5e8),
    "gru_tiny": ((3, 2), rl.nn.GRU(4), (2,), 1, 1e4),
    "gru_usual": ((8, 4), "gru", (64, 2), 32, 6e6),
    "gru_wide": ((40, 40), rl.nn.GRU(256), (64, 2), 32, 2e9),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_encoder_forward_and_backward(race, name):
    shape, encoder, sizes, rows, flops = ENCODERS[name]
    net, x = rl.nn.EncodedMLP(shape, encoder, sizes, seed=0), normal(rows, *shape)
    model, tensor = torch_encoder(net), torch.from_numpy(x)
    baselines = {"PyTorch": lambda: torch_gradients(model, tensor)[1]}
    race_calls(race, flops, lambda: net.backward(net.forward(x)), baselines)


@pytest.mark.parametrize("rows", [1, 64, 10_000])
@pytest.mark.parametrize("method", ["act", "q_values"])
def test_dqn_question(race, method, rows):
    agent, obs = rl.DQN("CartPole-v1", seed=0), normal(rows, 4) if rows > 1 else normal(4)
    layers, ask = agent.network.layers, getattr(agent, method)

    def numpy():
        q = numpy_levels(layers, obs)[-1]
        return q.argmax(-1) if method == "act" else q

    race_calls(race, 2 * rows * agent.network.params.size, lambda: ask(obs), {"NumPy": numpy})
