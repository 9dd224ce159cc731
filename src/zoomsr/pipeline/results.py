"""What a job returns to its caller."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from zoomsr.errors import ZoomsrError
from zoomsr.imaging.frames import Size

Status = Literal["done", "skipped", "damaged"]


class Restored(NamedTuple):
    """The number of frames in which the person of one reference was restored."""

    reference: Path
    frames: int


@dataclass(frozen=True)
class Result:
    """The outcome for one input. `damage` lists the errors of one that decoded only in part."""

    input: Path
    output: Path | None  # None only if the input is larger than the requested size
    status: Status
    size: Size | None
    frames: int = 0
    seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    device: str | None = None  # None if the job was skipped
    people: list[Restored] = field(default_factory=list)
    scene: dict[str, float] = field(default_factory=dict)  # each photograph's fraction of the area
    model: str | None = None  # None if the job was skipped
    reason: str | None = None  # why it was skipped


@dataclass(frozen=True)
class Failure:
    """An input of a batch that produced no output."""

    input: Path
    error: ZoomsrError
    status: Literal["failed"] = "failed"
