from collections.abc import Callable, Iterable
from typing import Any

class Explorer:
    states: list[Any]
    actions: list[Any]
    def __init__(
        self,
        outcomes: Callable[[Any, Any], Iterable[Any]],
        actions: Iterable[Any] | Callable[[Any], Iterable[Any]],
        states: Iterable[Any],
        closed: bool,
        is_terminal: Callable[[Any], Any] | None,
        max_states: int,
    ) -> None: ...
    def run(self, progress: Any) -> tuple[Any, ...]: ...
