"""One update of MinAtar's DQN in PyTorch, on a batch that is already drawn."""

import copy

import torch
from torch import nn


def minatar_updates(count, batch_size=32):
    torch.set_num_threads(1)
    network = nn.Sequential(
        nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 128), nn.ReLU(), nn.Linear(128, 6)
    )
    target, adam = copy.deepcopy(network), torch.optim.Adam(network.parameters(), 2.5e-4, fused=True)
    obs, next_obs = (torch.rand(2, batch_size, 4, 10, 10) < 0.1).float()
    action, reward = torch.randint(6, (batch_size, 1)), torch.rand(batch_size)

    def run():
        torch.set_flush_denormal(True)
        for _ in range(count):
            with torch.no_grad():
                wanted = reward + 0.99 * target(next_obs).amax(1)
            loss = nn.functional.smooth_l1_loss(network(obs).gather(1, action)[:, 0], wanted)
            adam.zero_grad()
            loss.backward()
            adam.step()
        torch.set_flush_denormal(False)

    return run
