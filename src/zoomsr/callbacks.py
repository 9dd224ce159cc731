"""The one channel through which progress and notices reach the caller."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Progress(NamedTuple):
    """`done` of `total` units of `stage` are complete. `total` is 0 if it is unknown."""

    stage: str
    done: int
    total: int


class Notice(NamedTuple):
    """A message for the user: a warning, or else information."""

    text: str
    warning: bool = True


@dataclass(frozen=True)
class Callbacks:
    """The caller's handlers. An exception from either one stops the job."""

    progress: Callable[[Progress], object] = lambda _: None
    notice: Callable[[Notice], object] = lambda _: None

    def warn(self, text: str) -> None:
        self.notice(Notice(text))

    def inform(self, text: str) -> None:
        self.notice(Notice(text, warning=False))


NO_CALLBACKS = Callbacks()
