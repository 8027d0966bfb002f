from types import SimpleNamespace
from typing import Any

import numpy as np

class Batch(SimpleNamespace):
    obs: Any
    action: Any
    reward: np.ndarray
    next_obs: Any
    terminated: np.ndarray
    discount: np.ndarray
    ids: np.ndarray

class Storage:
    @property
    def handle(self) -> int: ...
    @property
    def added(self) -> int: ...
    def __len__(self) -> int: ...
    def truncate(self) -> None: ...
    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        info: Any = None,
        **extras: Any,
    ) -> None: ...
    def extend(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        info: Any = None,
        **extras: Any,
    ) -> None: ...
    def sample(self, batch_size: int) -> Batch: ...
    def _allocate(self, layout: Any, settings: Any, random: int) -> None: ...
    def _sample(self, batch_size: int, beta: float) -> Batch: ...
    def _update_priorities(self, ids: Any, td_errors: Any) -> None: ...
    def _read_state(self, copy: bool) -> dict[str, Any]: ...
    def _write_state(self, **state: Any) -> None: ...
