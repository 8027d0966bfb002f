"""Time and peak memory of building and solving random models with 4 actions and 3 outcomes, at gamma 0.99.

Usage: python bench/study_planning_scale.py [STATES ...]
"""

import sys
import time
import tracemalloc

from baselines.mdp_problems import random_sparse

import fastrl as rl


def measured(job):
    """The job's result, its seconds, and the MB that it keeps and that it needs at its peak."""
    tracemalloc.start()
    began = time.perf_counter()
    result = job()
    seconds, (kept, peak) = time.perf_counter() - began, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return result, seconds, kept / 1e6, peak / 1e6


def study(n_states):
    P, R = random_sparse(n_states, 4, 3)
    mdp, building, model, build_peak = measured(lambda: rl.MDP.from_arrays(P, R))
    best, solving, _, solve_peak = measured(lambda: rl.solve(mdp, 0.99, progress=False))
    assert best.converged
    cells = f"{building:.2f} s", f"{model:.0f} MB", f"{build_peak:.0f} MB", f"{solving:.2f} s", f"{solve_peak:.0f} MB"
    print(f"| {n_states:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    rl.solve(rl.MDP.from_arrays(*random_sparse(10)), 0.99)  # keeps the imports out of the figures
    print("| States | Build | Model | Peak while building | Solve | Added while solving |\n" + "|---" * 6 + "|")
    for size in map(int, sys.argv[1:] or [1_000_000, 10_000_000]):
        study(size)
