"""Replay buffers. See docs/kernels.md."""

from fastrl._core.buffer import Batch
from fastrl.replay.buffers import PrioritizedReplayBuffer, ReplayBuffer

__all__ = ["Batch", "PrioritizedReplayBuffer", "ReplayBuffer"]
