"""A still, or a directory of images: either as separate images or as the frames of one video."""

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from zoomsr.cache import compute_cache_key
from zoomsr.callbacks import Callbacks, Notice, Progress
from zoomsr.errors import InputError
from zoomsr.files import get_stat_signature, list_visible_files
from zoomsr.imaging import colour
from zoomsr.imaging.frames import Frame, PixelFormat, Size
from zoomsr.media.stills.image_files import ImageHeader, has_non_srgb_profile, read_images
from zoomsr.media.video_metadata import HDR_TRANSFERS, VideoStreamMetadata
from zoomsr.pipeline.geometry import resolve_geometry
from zoomsr.pipeline.protocols import FrameSource
from zoomsr.settings import DEFAULT_FPS, STILL_SUFFIXES, Settings
from zoomsr.threads import get_cpu_count, map_ordered

MAX_READER_THREADS = 4
MAX_REPORTED_FILES = 10
COLOUR_OPTIONS = "input_matrix", "input_transfer", "input_primaries", "input_range"
IGNORED_PROFILE_WARNING = (
    "the ICC profile of frames with more than 8 bits is not applied; they are treated as sRGB"
)


class _Entry(NamedTuple):
    path: Path
    signature: tuple[int, int] | None  # size and modification time
    position: int = 0  # in the result of `read_images`
    error: str = ""  # why the image is skipped


@dataclass(frozen=True)
class _ImageFilesSource(FrameSource):
    """Opening reads the first valid file's header. Scanning reads the others."""

    name: Path
    video_metadata: VideoStreamMetadata
    frame_rate: Fraction
    frame_range: range
    _entries: tuple[_Entry, ...]  # by frame index
    _settings: Settings

    @property
    def digest(self) -> str:
        entries = [(entry.path.name, entry.signature) for entry in self._entries]
        return compute_cache_key("images", 1, entries=entries, description=self.description)

    @property
    def files(self) -> list[Path]:
        """The file of each frame, by index."""
        return [entry.path for entry in self._entries]

    def sample_frames(
        self, duration_fraction: float, frame_count: int, max_skipped_frames: int = 0
    ) -> list[Frame]:
        total = len(self._entries)
        start = max(min(int(duration_fraction * total), total - frame_count), 0)
        return list(self.read_frames(range(start, start + frame_count)))

    def read_frames(self, frame_range: range) -> Generator[Frame]:
        def try_decode(index: int) -> Frame | None:
            with suppress(InputError):
                return None if self._entries[index].error else self._decode_frame(index)
            return None

        indices = range(max(frame_range.start, 0), min(frame_range.stop, len(self._entries)))
        with closing(map_ordered(try_decode, indices, _get_thread_count())) as frames:
            yield from filter(None, frames)

    def has_changed(self) -> bool:
        return any(_get_signature(entry.path) != entry.signature for entry in self._entries)

    def _decode_frame(self, index: int) -> Frame:
        raise NotImplementedError

    def _scan_headers(self, callbacks: Callbacks) -> Iterator[tuple[_Entry, list[ImageHeader]]]:
        """Yield each file's entry and headers. An invalid file has an `error` and no headers."""

        def read_headers(entry: _Entry) -> tuple[_Entry, list[ImageHeader]]:
            try:
                return entry, _read_valid_headers(entry.path, self._settings)
            except InputError as error:
                return entry._replace(error=str(error)), []

        entries = [entry for entry in self._entries if not entry.position]
        with closing(map_ordered(read_headers, entries, _get_thread_count())) as results:
            for done, result in enumerate(results):
                if done:
                    callbacks.progress(Progress("examining", done + 1, len(entries)))
                yield result


@dataclass(frozen=True)
class ImageSource(_ImageFilesSource):
    """Each image as it is stored, so frames may differ in size, format and orientation.

    A file with several images, such as a HEIC burst, gives consecutive frames.
    """

    @classmethod
    def open(cls, path: Path, settings: Settings) -> ImageSource:
        entries, header = _list_entries(path, settings)
        frame_rate, frame_range = Fraction(DEFAULT_FPS), range(len(entries))
        return cls(path, header.video_metadata, frame_rate, frame_range, entries, settings)

    @property
    def description(self) -> str:
        return "stills"

    @property
    def unused_options(self) -> tuple[str, ...]:
        return "start", "end", "fps", "fields", *COLOUR_OPTIONS

    def scan(self, callbacks: Callbacks) -> ImageSource:
        entries = tuple(
            entry._replace(position=position)
            for entry, headers in self._scan_headers(callbacks)
            for position in range(len(headers) or 1)
        )
        return replace(self, frame_range=range(len(entries)), _entries=entries)

    def describe_errors(self, missing: list[int], corrupt: list[int]) -> list[str]:
        return [f"{self._entries[index].path.name}: {self._find_error(index)}" for index in missing]

    def _find_error(self, index: int) -> str:
        """Return why frame `index` is missing, which an earlier run may have discovered."""
        if error := self._entries[index].error:
            return error
        try:
            self._decode_frame(index)
        except InputError as decode_error:
            return str(decode_error)
        return "it could not be read"

    def _decode_frame(self, index: int) -> Frame:
        path, _, position, _ = self._entries[index]
        return read_images(path)[position].decode_frame(index)


@dataclass(frozen=True)
class ImageSequenceSource(_ImageFilesSource):
    """Each file's primary image, upright and converted to a format that represents them all."""

    _warnings: tuple[str, ...] = ()

    @classmethod
    def open(cls, path: Path, settings: Settings) -> ImageSequenceSource:
        entries, header = _list_entries(path, settings)
        video_metadata, frame_rate = _get_upright_metadata(header), _to_frame_rate(settings.fps)
        return cls(path, video_metadata, frame_rate, range(len(entries)), entries, settings)

    @property
    def description(self) -> str:
        return "a directory of frames"

    @property
    def notices(self) -> list[Notice]:
        return list(map(Notice, self._warnings))

    @property
    def unused_options(self) -> tuple[str, ...]:
        return "fields", *COLOUR_OPTIONS

    def scan(self, callbacks: Callbacks) -> ImageSequenceSource:
        entries, common, warnings = [], self.video_metadata, dict[str, None]()
        for entry, headers in self._scan_headers(callbacks):
            entries.append(entry)
            for header in headers[:1]:
                common = _merge_formats(common, _get_upright_metadata(header), entry.path)
                if header.video_metadata.bit_depth > 8 and has_non_srgb_profile(header):
                    warnings[IGNORED_PROFILE_WARNING] = None
        errors = [f"{entry.path.name}: {entry.error}" for entry in entries if entry.error]
        return replace(
            self,
            video_metadata=common,
            frame_range=select_frame_range(len(entries), self.get_start_seconds, self._settings),
            _entries=tuple(entries),
            _warnings=(*errors[:MAX_REPORTED_FILES], *warnings),
        )

    def _decode_frame(self, index: int) -> Frame:
        frame = read_images(self._entries[index].path)[0].decode_video_frame(index)
        return colour.convert_pixel_format(frame, self.video_metadata.pixel_format)


def select_frame_range(
    frame_count: int, get_start_seconds: Callable[[int], Fraction], settings: Settings
) -> range:
    """Return the frames that start between `--start` and `--end`. Raise if there is none."""

    def find_first_frame(seconds: float) -> int:
        return bisect_left(range(frame_count), Fraction(str(seconds)), key=get_start_seconds)

    stop = find_first_frame(settings.end) if settings.end else frame_count
    if not (frame_range := range(find_first_frame(settings.start or 0), stop)):
        duration = float(get_start_seconds(frame_count))
        raise InputError(f"no frame lies between --start and --end; it lasts {duration:.2f} s")
    return frame_range


def _list_entries(path: Path, settings: Settings) -> tuple[tuple[_Entry, ...], ImageHeader]:
    """Return an entry for each file, and the first valid header. Raise if there is none."""
    paths = list_visible_files(path, STILL_SUFFIXES) if path.is_dir() else [path]
    entries = tuple(_Entry(file_path, _get_signature(file_path)) for file_path in paths)
    errors = []
    for file_path in paths:
        try:
            return entries, _read_valid_headers(file_path, settings)[0]
        except InputError as error:
            errors.append(f"{file_path.name}: {error}" if path.is_dir() else str(error))
    raise InputError(errors[0] if errors else "it contains no videos or images")


def _read_valid_headers(path: Path, settings: Settings) -> list[ImageHeader]:
    """Return the file's headers. Raise, before any decoding, if an output size is invalid."""
    headers = [image.header for image in read_images(path)]
    if not settings.crop:  # else the size depends on the crop, and the sink checks it
        for header in headers:
            resolve_geometry(path.stem, header.video_metadata, settings, lambda: ())
    return headers


def _get_upright_metadata(header: ImageHeader) -> VideoStreamMetadata:
    stored = header.video_metadata
    size = Size(*stored.size[::-1]) if stored.rotation_quadrants % 2 else stored.size
    upright = replace(stored, size=size, display_matrix=None)
    bit_depth = 16 if stored.bit_depth > 8 else 8
    if stored.rgb_bit_depth:
        return replace(upright, rgb_bit_depth=bit_depth)
    return replace(upright, pixel_format=replace(stored.pixel_format, bit_depth=bit_depth))


def _merge_formats(
    common: VideoStreamMetadata, other: VideoStreamMetadata, other_path: Path
) -> VideoStreamMetadata:
    """Return `common` with a pixel format that also represents `other` without loss."""
    if other.size != common.size:
        raise InputError(f"{other_path.name} is {other.size}, but the first frame is {common.size}")
    transfers = [HDR_TRANSFERS.get(each.transfer, "SDR") for each in (other, common)]
    if transfers[0] != transfers[1]:
        raise InputError(
            f"{other_path.name} is {transfers[0]}, but the first frame is {transfers[1]}"
        )
    bit_depth = max(common.bit_depth, other.bit_depth)
    if not (common.rgb_bit_depth or other.rgb_bit_depth):
        return replace(common, pixel_format=PixelFormat(bit_depth, None, full_range=True))
    alpha = common.pixel_format.alpha or other.pixel_format.alpha
    pixel_format = colour.get_rgb_pixel_format(alpha=alpha)
    return replace(common, pixel_format=pixel_format, rgb_bit_depth=bit_depth)


def _to_frame_rate(fps: float | None) -> Fraction:
    """Return `--fps` as a fraction: 29.97 means 30000/1001."""
    fps = fps or DEFAULT_FPS
    ntsc_rate = Fraction(round(fps) * 1000, 1001)
    is_ntsc = abs(ntsc_rate - fps) < 0.005 < abs(round(fps) - fps)
    return ntsc_rate if is_ntsc else Fraction(str(fps))


def _get_signature(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return get_stat_signature(path)
    return None


def _get_thread_count() -> int:
    return min(get_cpu_count(), MAX_READER_THREADS)
