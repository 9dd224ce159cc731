"""The paths of a fit's files in the cache, for the current format and for format 1."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from zoomsr.cache import KEY_DIGITS, compute_cache_key
from zoomsr.humansr.archive import FORMAT_VERSION
from zoomsr.humansr.detection.estimator import BoundingBox
from zoomsr.humansr.motion import MotionBlock
from zoomsr.humansr.viewport import Viewport
from zoomsr.imaging.projection import Equirect, Flat
from zoomsr.reference.video import split_into_blocks

BLOCK_FRAMES = 128  # fitted and stored together


@dataclass(frozen=True)
class AvatarInputs:
    reference_digest: str
    body_digest: str | None  # of the user's SMPL model

    @property
    def stored_form(self) -> dict[str, object]:
        """The value that cache keys hash. Changing its names orphans stored fits."""
        return {"Person": {"reference": self.reference_digest, "body": self.body_digest}}


@dataclass(frozen=True)
class FitCache:
    """The fits to one frame range of one video.

    In `people`, the first is the subject and the rest are those to distinguish them from.
    """

    directory: Path
    video_digest: str
    frame_range: range
    viewport: Viewport
    rotation_quadrants: int

    def get_avatar_path(self, person: AvatarInputs) -> Path:
        return self.directory / f"{compute_cache_key('avatar', FORMAT_VERSION, person=person)}.npz"

    def list_blocks(
        self, people: Sequence[AvatarInputs], box: BoundingBox | None
    ) -> list[MotionBlock]:
        cache_key = compute_cache_key(
            "motion",
            FORMAT_VERSION,
            people=list(people),
            box=box,
            video=self.video_digest,
            start=self.frame_range.start,
            viewport=self.viewport,
            quarter_turns=self.rotation_quadrants,
        )
        return self._list_blocks_in(self.directory / cache_key)

    def find_format_1_fit(
        self, people: Sequence[AvatarInputs], box: BoundingBox | None
    ) -> tuple[Path, list[MotionBlock]] | None:
        """Return the avatar's path and the blocks if all exist. Format 1 hashed these strings."""
        (width, height), projection = self.viewport.size, self.viewport.projection
        if projection not in (Flat(projection.eyes), Equirect(projection.eyes)):
            return None
        avatar_keys = [
            _compute_format_1_key(
                f"{p.reference_digest!r}, {p.body_digest and bytes.fromhex(p.body_digest)!r}"
            )
            for p in people
        ]
        motion_key = _compute_format_1_key(
            f"{avatar_keys}, {self.video_digest!r},"
            f" (Viewport(size=Size(width={width}, height={height}), wraps={projection.wraps},"
            f" aspect={self.viewport.sample_aspect_ratio}, anchor=(0.0, 0.0)),"
            f" View(wraps={projection.wraps}, eyes={projection.eyes}),"
            f" {self.rotation_quadrants}, {self.frame_range.start}, {box})"
        )
        avatar_path = self.directory / f"{avatar_keys[0]}.npz"
        blocks = self._list_blocks_in(self.directory / motion_key)
        is_complete = avatar_path.exists() and all(block.path.exists() for block in blocks)
        return (avatar_path, blocks) if is_complete else None

    def _list_blocks_in(self, directory: Path) -> list[MotionBlock]:
        column_count, row_count = self.viewport.projection.eyes
        return [
            MotionBlock(frames, eye, directory / f"{eye}-{frames.start:09}-{frames.stop:09}.npz")
            for eye in range(column_count * row_count)
            for frames in split_into_blocks(self.frame_range, BLOCK_FRAMES)
        ]


def _compute_format_1_key(fields: str) -> str:
    return hashlib.sha256(f"(1, ({fields}))".encode()).hexdigest()[:KEY_DIGITS]
