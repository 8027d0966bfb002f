"""Reading back what a replay buffer holds."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import spaces

from ...replay import ReplayBuffer
from ...replay.layout import Role


def stored_rows(buffer: ReplayBuffer) -> dict[str, Any]:
    """Each of the buffer's columns by name, in the order of its rows. Observations are single frames."""
    state, layout = buffer.state(copy=False), buffer._layout
    rows = state["rows"]
    next_frames, frames = rows[:, layout.next_obs_offset :][:, : layout.frame_bytes], rows[:, layout.obs_offset :]
    if buffer.settings.frame_stack > 1:  # a step's obs is the next_obs of the one before, unless it begins an episode
        back = state["links"][:, 0]
        frames = next_frames[np.arange(len(rows)) - back]
        frames[back == 0] = state["first_frames"]
    columns = {}
    for column in layout.columns:
        block = {Role.OBS: frames, Role.NEXT_OBS: next_frames}.get(column.role, rows)
        values = block[:, column.offset : column.offset + column.nbytes].view(column.dtype)
        columns[column.field] = values.reshape(len(rows), *column.shape)
    return columns


def stored_steps(buffer: ReplayBuffer) -> SimpleNamespace:
    """The steps in a buffer whose `n_step` is 1, oldest first, in the form of a rollout."""
    order = np.arange(buffer.added - len(buffer), buffer.added) % buffer.settings.n_rows
    columns = stored_rows(buffer)

    def nested(name: str, space: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: nested(f"{name}[{key!r}]", part) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(nested(f"{name}[{key!r}]", part) for key, part in enumerate(space))
        return columns[name][order]

    steps = {name: nested(name, buffer.observation_space) for name in ("obs", "next_obs")}
    steps["action"] = nested("action", buffer.action_space)
    steps |= {name: columns[name][order] for name in ("reward", "terminated", "next_mask") if name in columns}
    # The buffer keeps no flag for truncation. It shows as a step that does not start where the last one ended.
    return SimpleNamespace(truncated=np.zeros(len(order), bool), **steps)
