"""The target network, and what it says of the observations that a batch leads to."""

import numpy as np

from ..._jit import (
    FlagTable,
    Ints,
    Matrix32,
    Struct,
    Vector32,
    as_index,
    compiled,
    inlined,
    prefetch,
    select,
    vector_at,
)
from ...nn.lanes import load, splat, store
from ...nn.products import address
from ...nn.vectors import LANES
from .frames import write_frames
from .heads import outputs_of
from .memory import Memory
from .q_function import QFunction, action_values, inputs_of, load_inputs

MOST_KEPT_ROWS, MOST_KEPT_FLOATS = 2**17, 2**21


class Target(Struct):
    """While the network stays the same so do its outputs for a transition, so they are kept.

    A row has the same bits wherever it stands in a batch, so what is kept changes only the time taken.
    """

    function: QFunction
    tau: float
    double: bool
    choices: Ints  # with `double`, the online network's best next action for each row of the batch
    missing: Ints  # rows of the batch whose outputs are not kept
    kept_keys: Ints  # the transition and the choice, or -1; a transition's place is the low bits of its id
    kept: Matrix32

    unsaved = ("choices", "missing", "kept_keys", "kept")

    def __init__(self, function: QFunction, tau: float, double: bool, worth_keeping: int) -> None:
        rows, width = function.tape.rows, function.head.width
        n_kept = 1 << (min(worth_keeping, MOST_KEPT_ROWS, MOST_KEPT_FLOATS // width) - 1).bit_length()
        super().__init__(
            function=function,
            tau=tau,
            double=double,
            choices=np.zeros(rows, np.int64),
            missing=np.zeros(rows, np.int64),
            kept_keys=np.full(n_kept, -1),
            kept=np.zeros((n_kept, width), np.float32),
        )


@compiled
def forget(target: Target) -> None:
    for place in range(len(target.kept_keys)):
        target.kept_keys[place] = -1


@compiled
def refresh(target: Target, params: Vector32) -> None:
    """Move the target network a share `tau` of the way to `params`."""
    own, rest = target.function.network.params, np.float32(1 - target.tau)
    for i in range(len(params)):
        own[i] = params[i] + rest * (own[i] - params[i])
    forget(target)


@inlined
def _best_action(q: Matrix32, row: int, allowed: FlagTable, allowed_row: int) -> int:
    best, best_value = 0, np.float32(-np.inf)
    for action in range(q.shape[1]):
        better = allowed[allowed_row, action] & (q[row, action] > best_value)
        best, best_value = select(better, action, best), select(better, q[row, action], best_value)
    return as_index(best)


@compiled
def _choose_next(target: Target, online: QFunction, batch: Memory) -> None:
    """Double Q-learning (van Hasselt, Guez and Silver, 2016): one network picks the action, and the other values it."""
    load_inputs(online, batch.next_obs)
    q, _ = action_values(online, len(batch.ids))
    for row in range(len(q)):
        target.choices[row] = _best_action(q, row, batch.next_allowed, row)


@compiled
def look_ahead(target: Target, online: QFunction, batch: Memory, following: Matrix32) -> None:
    """Write each row's outputs for its best next action, running the target network only on the rows that need it."""
    function, keys, kept, missing = target.function, target.kept_keys, target.kept, target.missing
    rows, width, low_bits = len(batch.ids), function.head.width, len(keys) - 1
    for row in range(rows):
        prefetch(address(keys) + keys.itemsize * (batch.ids[row] & low_bits))
        prefetch(address(kept) + kept.itemsize * (batch.ids[row] & low_bits) * width)
    if target.double:
        _choose_next(target, online, batch)

    n_missing, inputs = 0, inputs_of(function)
    for row in range(rows):
        stale = keys[as_index(batch.ids[row] & low_bits)] != _key(target, batch, row)
        missing[row] = stale & (not batch.terminated[row])
    for row in range(rows):
        needed, missing[as_index(n_missing)] = missing[row], row
        n_missing += needed
        if width == 1 or not needed:  # a single number costs less to copy than to skip
            _copy(_row(kept, batch.ids[row] & low_bits), _row(following, row), not batch.terminated[row])
    for i in range(n_missing):
        write_frames(function.frames, _row(batch.next_obs, missing[i]), _row(inputs, i))

    q, outputs = action_values(function, n_missing)
    for i in range(n_missing):
        row = as_index(missing[i])
        action = target.choices[row] if target.double else _best_action(q, i, batch.next_allowed, row)
        place, chosen = as_index(batch.ids[row] & low_bits), outputs_of(function.head, outputs, i, action)
        keys[place] = _key(target, batch, row)
        _copy(chosen, _row(kept, place), True)
        _copy(chosen, _row(following, row), True)


@inlined
def _key(target: Target, batch: Memory, row: int) -> int:
    return batch.ids[row] * target.function.n_actions + target.choices[row]


@inlined
def _row(table: Matrix32, row: int) -> Vector32:
    return vector_at(table, row * table.shape[1], table.shape[1])


@inlined
def _copy(source: Vector32, destination: Vector32, wanted: bool) -> None:
    """Write zeros instead unless `wanted`."""
    if len(source) == 1:
        destination[0] = select(wanted, source[0], np.float32(0))
    else:
        for i in range(0, len(source), LANES):
            store(destination, i, load(source, i) if wanted else splat(0))
