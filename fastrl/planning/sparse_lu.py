"""SuperLU on I - M, for a substochastic sparse matrix M, and what it would cost."""

import math
import weakref
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread, current_thread
from typing import Any

import numpy as np
import scipy

from ..mdp.storage import Floats

MAX_SEPARATOR = 6000  # states; the factors have a dense block of this side


def lu_cost(matrix: Any) -> float:
    """In entries, on the low side of what grids of one to three dimensions take. Infinite if it would not fit."""
    width = separator(matrix)
    return matrix.shape[0] * (300 + 15 * width) + width**3 / 4 if width <= MAX_SEPARATOR else math.inf


def separator(matrix: Any) -> int:
    """About how many states it takes to cut the graph in two."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    graph = matrix + matrix.T
    # A hub, such as a reset, brings all states close together, but costs LU only one row.
    ordinary = np.flatnonzero(np.diff(graph.indptr) <= 10 * math.sqrt(graph.shape[0]))
    hubs = graph.shape[0] - len(ordinary)
    graph = graph[ordinary][:, ordinary] if hubs else graph
    if not graph.nnz:
        return hubs
    position = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
    return hubs + int(np.abs(position.repeat(np.diff(graph.indptr)) - position[graph.indices]).max())


def factor(matrix: Any) -> Any:
    from scipy.sparse.linalg import splu

    system = (scipy.sparse.eye_array(matrix.shape[0], format="csr") - matrix).tocsc()
    # Where most steps can be undone, minimum degree halves the fill-in. It is slow on hubs.
    two_way = (system + system.T).nnz < 1.1 * system.nnz and np.diff(system.indptr).max() < 100
    ordering = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}} if two_way else {}
    return splu(system, diag_pivot_thresh=0, relax=1, panel_size=4, **ordering)


class SparseLU:
    """The factors are found on another thread, so that Ctrl-C need not wait for them.

    SciPy frees them only on the thread that made them, so that one stays to drop them when this object is gone.
    """

    def __init__(self, matrix: Any) -> None:
        factors: list[Any] = []
        ready: Future[None] = Future()
        gone: SimpleQueue[None] = SimpleQueue()  # unlike an Event, it is safe to use from a finaliser

        def keep_factors() -> None:
            try:
                factors.append(factor(matrix))
            except Exception as error:
                ready.set_exception(error)
            else:
                ready.set_result(None)
                gone.get()
                factors.clear()

        def release() -> None:
            gone.put(None)
            if ready.done() and keeper is not current_thread():  # or Python might exit before they are dropped
                keeper.join()

        keeper = Thread(target=keep_factors, daemon=True)
        weakref.finalize(self, release)
        keeper.start()
        self.factors, self.cost = factors, 0
        if not isinstance(ready.exception(), RuntimeError):  # which means singular in float64
            ready.result()
            self.cost = 40 * factors[0].nnz + 300 * matrix.shape[0]

    def solve(self, b: Floats, transposed: bool) -> Floats:
        """NaN if the matrix is singular."""
        return self.factors[0].solve(b, "T" if transposed else "N") if self.factors else np.full(len(b), np.nan)
