from typing import Any

import numpy as np
from numpy.typing import NDArray

class Model:
    pair_start: NDArray[np.int64]
    action: NDArray[np.int32]
    reward: NDArray[np.float64]
    ends: NDArray[np.bool_]
    row_start: NDArray[np.int64]
    column: NDArray[np.int32]
    prob: NDArray[np.float64]
    runs: bool
    leaks: bool
    n_states: int
    n_pairs: int
    n_entries: int
    longest_row: int
    sweep_cost: int
    policy_cost: int
    rounding: float
    distinct: NDArray[np.int64] | None
    handle: int
    def __init__(
        self,
        pair_start: Any,
        action: Any,
        reward: Any,
        ends: Any,
        row_start: Any,
        column: Any,
        prob: Any,
        runs: bool = False,
    ) -> None: ...
    def with_rewards(self, reward: NDArray[np.float64]) -> Model: ...
    def mixed(self, weights: NDArray[np.float64]) -> Model: ...
    def rows(self, pairs: NDArray[np.int64]) -> tuple[NDArray[np.float64], NDArray[np.int32], NDArray[np.int64]]: ...
    def actions_of(self, pairs: NDArray[np.int64]) -> NDArray[np.int64]: ...
    def pairs_of(self, actions: NDArray[np.int64]) -> NDArray[np.int64]: ...
