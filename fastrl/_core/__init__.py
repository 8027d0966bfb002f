"""The Cython modules, built from csrc/. Nothing here imports Numba."""
