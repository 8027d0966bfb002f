"""Read a model from dense or sparse matrices, in any of the usual layouts."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from .. import _checks
from .._checks import is_sparse
from .labels import Labels
from .storage import Floats, Ints, Table, any_array, bool_array, owners, real_array, starts


def read_arrays(P: Any, R: Any, action_first: bool, mask: Any) -> Table:
    action_first = _checks.flag("action_first", action_first)
    if is_sparse_list(P):
        P, action_first = stack("P", P), True
    elif is_sparse(P):
        if action_first:
            raise ValueError("one sparse P has the row s * A + a; for action_first, give a list of A sparse matrices")
        P = checked_csr("P", P)
    else:
        was_list = isinstance(P, list | tuple) and all(isinstance(block, np.ndarray) for block in P)
        P = real_array("P", P)
        check_dense_layout(P.shape, action_first, was_list)
        P = P.reshape(-1, P.shape[2])
    n_rows, n_states = P.shape
    if not n_rows or not n_states or n_rows % n_states:
        raise ValueError(f"a sparse P must have shape (S * A, S), not {P.shape}")
    n_actions = n_rows // n_states

    row = np.arange(n_rows)
    table = Table(
        Labels("state", range(n_states)),
        Labels("action", range(n_actions)),
        np.arange(0, n_rows + 1, n_actions),
        np.tile(np.arange(n_actions, dtype=np.int32), n_states),
        row.reshape(n_actions, n_states).T.ravel() if action_first else row,
        *entries(P),
    )
    like_p = (n_actions, n_states, n_states) if action_first else (n_states, n_actions, n_states)
    if is_sparse_list(R):
        if not action_first:
            raise ValueError("R is a list of one matrix for each action, so P must be one too")
        R = stack("R", R)
    elif is_sparse(R) and R.shape == P.shape and (n_actions == 1 or not action_first):
        R = checked_csr("R", R)
    else:
        small = is_sparse(R) and R.shape in [(n_states,), (n_states, n_actions)]
        if is_sparse(R) and not small:
            raise ValueError(f"a sparse R must be laid out like P or have shape (S, A), not {R.shape}")
        R = real_array("R", R.toarray() if small else R)
        if R.shape in [(n_states,), (n_states, n_actions)]:
            table.pair_reward = R.repeat(n_actions) if R.ndim == 1 else R.flatten()
        elif R.shape == like_p:
            R = R.reshape(P.shape)
        elif action_first or R.shape != P.shape:
            raise ValueError(f"R must have shape ({n_states},), ({n_states}, {n_actions}) or {like_p}, not {R.shape}")
    if table.pair_reward is None:
        table.reward = rewards_beside(P, R, "R")
    if mask is not None:
        mask = bool_array("mask", mask)
        if mask.shape != (n_states, n_actions):
            raise ValueError(f"mask must have shape ({n_states}, {n_actions}), not {mask.shape}")
        table.keep_pairs(mask.ravel())
    return table


def check_dense_layout(shape: tuple[int, ...], action_first: bool, was_list: bool) -> None:
    if len(shape) != 3 or 0 in shape or shape[2] not in shape[:2]:
        raise ValueError(f"a dense P must have shape (S, A, S), or (A, S, S) with action_first=True, not {shape}")
    if shape[int(action_first)] != shape[2]:
        layout = "(S, A, S)" if action_first else "(A, S, S)"
        raise ValueError(f"P has shape {shape}, which looks like {layout}; pass action_first={not action_first}")
    if was_list and not action_first and shape[0] == shape[1] > 1:
        raise ValueError(
            "P is a list of square matrices, which is ambiguous with as many actions as states: "
            "pass action_first=True if there is one for each action, or np.array(P) if one for each state"
        )


def read_pairs(state: Any, action: Any, P: Any, R: Any) -> Table:
    P = checked_csr("P", P) if is_sparse(P) else real_array("P", P)
    if P.ndim != 2 or 0 in P.shape:
        raise ValueError(f"P must have one row for each pair and one column for each state, not shape {P.shape}")
    n_pairs, n_states = P.shape
    state, action = index_array("state", state, n_pairs), index_array("action", action, n_pairs)
    outside = (state < 0) | (state >= n_states) | (action < 0)
    if outside.any():
        i = outside.argmax()
        raise BadIndex(f"state {state[i]}, action {action[i]} is out of range: P has {n_states} states, from 0")
    states, actions = Labels("state", range(n_states)), Labels("action", range(action.max() + 1))
    table = Table(states, actions, *sort_pairs(states, actions, state, action), *entries(P))
    R = checked_csr("R", R) if is_sparse(R) else real_array("R", R)
    if R.shape == (n_pairs,):
        table.pair_reward = R[table.row]
    else:
        table.reward = rewards_beside(P, R, f"R, unless of shape ({n_pairs},),")
    return table


def sort_pairs(states: Labels, actions: Labels, state: Ints, action: Ints) -> tuple[Ints, Ints, Ints]:
    """The (pair_start, action, row) of a Table, from the state and action of each row."""
    key = state * len(actions) + action
    row = np.arange(len(key))
    if not (key[1:] > key[:-1]).all():
        row = stable_order(key)
        for i in row[1:][np.diff(key[row]) == 0][:1]:
            raise ValueError(f"state {states.labels[state[i]]!r}, action {actions.labels[action[i]]!r} is given twice")
    return starts(np.bincount(state, minlength=len(states))), action[row], row


def stable_order(key: Ints) -> Ints:
    """A stable argsort of keys from 0. NumPy sorts numbers several times as fast, so each carries its own position."""
    bits = len(key).bit_length()
    if key.max() >> (63 - bits):
        return np.argsort(key, kind="stable")
    return np.sort(key << bits | np.arange(len(key))) & ((1 << bits) - 1)


class BadIndex(IndexError, ValueError):
    """An index in a model is out of range, which also makes the model a bad value."""


def index_array(name: str, value: Any, length: int) -> Ints:
    array = any_array(name, value)
    if array.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), not {array.shape}")
    if array.dtype.kind not in "iu":
        array = real_array(name, array)
        whole = (array == np.floor(array)) & (np.abs(array) < 2**62)
        if not whole.all():
            raise ValueError(f"{name} must hold whole numbers, but entry {whole.argmin()} is {array[whole.argmin()]}")
    return array.astype(np.int64, copy=False)


def is_sparse_list(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)
    return is_list and any(is_sparse(block) for block in value)


def stack(name: str, blocks: Any) -> Any:
    blocks = [
        checked_csr(f"{name}[{a}]", block if is_sparse(block) else scipy.sparse.coo_array(real_array(name, block)))
        for a, block in enumerate(blocks)
    ]
    n_states = blocks[0].shape[0]
    for a, block in enumerate(blocks):
        if block.shape != (n_states, n_states):
            raise ValueError(f"{name}[{a}] must have shape ({n_states}, {n_states}), not {block.shape}")
    return scipy.sparse.vstack(blocks, format="csr")


def checked_csr(name: str, matrix: Any) -> Any:
    """`matrix` as CSR with sound row pointers. SciPy's conversions trust the indices, so they are checked first."""
    if matrix.ndim != 2:
        raise ValueError(f"a sparse {name} must have two dimensions, not shape {matrix.shape}")
    try:
        if matrix.format in ("csr", "csc", "bsr"):
            indptr = matrix.indptr
            if indptr.dtype.kind not in "iu" or matrix.indices.dtype.kind not in "iu":
                raise ValueError("indptr and indices must hold integers")
            if indptr.ndim != 1 or not len(indptr) or indptr[0] != 0 or (indptr[1:] < indptr[:-1]).any():
                raise ValueError("indptr must rise from 0")
            if not indptr[-1] <= len(matrix.indices) == len(matrix.data):
                raise ValueError("indptr, indices and data disagree on the number of entries")
        if matrix.format == "csr":  # `pack` checks its column indices, and names the pair
            if len(matrix.indptr) != matrix.shape[0] + 1:
                raise ValueError("indptr must have one more entry than there are rows")
            return matrix
        if matrix.format == "lil" and list(map(len, matrix.rows)) != list(map(len, matrix.data)):
            raise ValueError("rows and data disagree on the number of entries")
        if matrix.format in ("coo", "csc", "bsr", "dia"):
            matrix = matrix.copy()  # the constructor checks it
        if matrix.format in ("csc", "bsr"):
            matrix.check_format(full_check=True)
        return matrix.tocsr()
    except ValueError as error:
        raise ValueError(f"{name} is a corrupt sparse matrix: {error}") from None


def entries(P: Any) -> tuple[NDArray[np.integer], NDArray[np.integer] | None, Floats]:
    """(indptr, indices, data) of a dense or CSR matrix, without copying where the types already suit."""
    if isinstance(P, np.ndarray):
        return np.arange(0, P.size + 1, P.shape[1]), None, P.ravel()
    dtype = np.int32 if P.indptr.dtype == P.indices.dtype == np.int32 else np.int64
    return np.ascontiguousarray(P.indptr, dtype), np.ascontiguousarray(P.indices, dtype), real_array("P", P.data)


def rewards_beside(P: Any, R: Any, name: str) -> Floats:
    """The entries of R that lie where P has entries."""
    if R.shape != P.shape:
        raise ValueError(f"{name} must have the shape of P, {P.shape}, not {R.shape}")
    if is_sparse(R):
        if R.nnz and not 0 <= R.indices.min() <= R.indices.max() < R.shape[1]:
            raise ValueError("R is a corrupt sparse matrix: a column index is out of range")
        R = scipy.sparse.csr_array(R, copy=True)
        R.sum_duplicates()  # sorted rows make each look-up a binary search
    if isinstance(P, np.ndarray):
        return real_array("R", R.toarray() if is_sparse(R) else R).ravel()
    if not P.nnz:
        return np.empty(0)
    columns = P.indices[: P.nnz].clip(0, P.shape[1] - 1)  # one out of range is reported later, with its pair
    return real_array("R", R[owners(P.indptr), columns])
