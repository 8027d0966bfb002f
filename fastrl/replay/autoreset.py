"""Gymnasium's autoreset modes. The ring itself skips the steps that only reset, under NEXT_STEP."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from fastrl._core.nesting import leaves_of
from fastrl.replay.layout import Layout


def mode_named(mode: Any, n_envs: int | None) -> str | None:
    """The value of an AutoresetMode, or None for a single environment."""
    if (mode is None) != (n_envs is None):
        raise ValueError('n_envs and autoreset go together: pass autoreset=envs.metadata["autoreset_mode"]')
    if mode is None:
        return None
    for known in AutoresetMode:
        if mode in (known, known.value, known.name, known.name.lower()):
            return str(known.value)
    raise ValueError(f"autoreset must be a gymnasium.vector.AutoresetMode, not {mode!r}")


def with_final_obs(layout: Layout, leaves: tuple[Any, ...], info: Any, many: bool) -> tuple[Any, ...]:
    """Under SAME_STEP, the next_obs of an ended episode belongs to the next one. Put the real one back."""
    places = layout.next_obs_columns
    ended = np.logical_or(*map(np.asarray, leaves[places.stop : places.stop + 2]))  # the flags follow next_obs
    arrays = [np.asarray(leaf).copy() for leaf in leaves[places]]
    for index in zip(*(axis.tolist() for axis in np.nonzero(ended)), strict=True):
        parts = map(np.asarray, leaves_of(layout.plans[0], _final_obs(info, index, many)))
        for i, (column, part) in enumerate(zip(layout.columns[places], parts, strict=True)):
            if part.shape != column.shape:
                raise ValueError(f"the final_obs for {column.name} must have shape {column.shape}, not {part.shape}")
            if part.dtype != arrays[i].dtype:
                arrays[i] = arrays[i].astype(np.result_type(arrays[i], part), copy=False)
            arrays[i][index] = part
    return (*leaves[: places.start], *arrays, *leaves[places.stop :])


def _final_obs(info: Any, index: tuple[int, ...], many: bool) -> Any:
    try:
        info, env = info[index[0]] if many else info, index[-1]
        # The wrapper DictInfoToList gives a dict for each environment.
        final_obs = info[env]["final_obs"] if isinstance(info, list) else info["final_obs"][env]
    except TypeError, LookupError:
        final_obs = None
    if final_obs is None:
        raise ValueError(
            'under same-step autoreset the last observation of an episode is in info["final_obs"], so pass '
            "info= (to extend, a list of them). If next_obs already holds it, use autoreset=DISABLED"
        )
    return final_obs
