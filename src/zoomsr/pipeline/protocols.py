"""The three parts of a job: `FrameSource -> [Stage, ...] -> FrameSink`."""

from collections.abc import Callable, Generator, Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any, Protocol, Self

from zoomsr.callbacks import Callbacks, Notice
from zoomsr.device_spec import DeviceSpec
from zoomsr.engine.protocols import Backend, OutputFormat
from zoomsr.imaging.frames import Frame
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.read.timeline import Timeline
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.pipeline.chunk_store import Chunk
from zoomsr.pipeline.geometry import Geometry
from zoomsr.pipeline.live_timeline import LiveTimeline
from zoomsr.pipeline.publisher import Publisher

UNBOUNDED = range(2**62)  # the `frame_range` of a source whose length is unknown


class FrameSource(Protocol):
    """Metadata, and frames in display order.

    Opening a source reads only headers and a few frames. `scan` reads the rest, and must precede
    any use of `digest`, `timeline`, `get_start_seconds` and `read_frames`.

    Implementations are dataclasses that inherit the defaults given here.
    """

    name: Path  # the input as the user gave it
    video_metadata: VideoStreamMetadata
    frame_rate: Fraction  # the typical rate of the frames that `read_frames` yields
    frame_range: range  # the selected frames; an estimate before `scan`

    @property
    def is_seekable(self) -> bool:
        """Whether frames can be read again.

        If not, `frame_range` ends where `UNBOUNDED` does, until just before its last frame.
        """
        return True

    @property
    def description(self) -> str:
        """What the input is, such as "a video"."""
        return "this input"

    @property
    def digest(self) -> str:
        """A hash that changes whenever the frames would. Only a seekable source has one."""

    @property
    def container(self) -> ContainerMetadata | None:
        """The container whose other streams and metadata a video sink copies."""
        return None

    @property
    def timeline(self) -> Timeline | None:
        """The timestamps and packets of `container`'s frames, if they are known in advance."""
        return None

    @property
    def live_timeline(self) -> LiveTimeline | None:
        """The timestamps and packets of `container`, if they arrive as its frames are read."""
        return None

    @property
    def files(self) -> list[Path]:
        """The files that hold the input. The output takes its permissions from them."""
        return []

    @property
    def notices(self) -> list[Notice]:
        return []

    @property
    def unused_options(self) -> tuple[str, ...]:
        """The fields of `Settings` that have no effect on this kind of source."""
        return ()

    def scan(self, callbacks: Callbacks) -> Self:
        """Return this source with the exact `frame_range`, and the metadata of all its frames."""
        return self

    def sample_frames(
        self, duration_fraction: float, frame_count: int, max_skipped_frames: int = 0
    ) -> list[Frame]:
        """Return consecutive frames near `duration_fraction` (0 to 1), in constant time."""

    def read_frames(self, frame_range: range) -> Generator[Frame]:
        """Yield the frames of `frame_range` that decode. It may extend past either end."""

    def read_digest(self, frame_range: range) -> str:
        """Return a hash that changes whenever the frames of `frame_range` would.

        A pipe buffers those that are unread, and drops any earlier ones.
        """
        return self.digest

    def get_start_seconds(self, index: int) -> Fraction:
        """Return when frame `index` starts, as a player counts. `frame_range.stop` is valid."""
        return index / self.frame_rate

    def describe_errors(self, missing: list[int], corrupt: list[int]) -> list[str]:
        """Return what is wrong with the input, given the frames that did not decode intact."""
        descriptions = []
        for kind, indices in (("missing", missing), ("damaged", corrupt)):
            if indices:
                first, last = (float(self.get_start_seconds(indices[end])) for end in (0, -1))
                descriptions.append(
                    f"{kind} frames: {len(indices)}, from {first:.2f} s to {last:.2f} s"
                )
        return descriptions

    def has_changed(self) -> bool:
        """Return whether the input was modified after it was opened."""
        return False


class Stage(Protocol):
    """One processing step, as a frozen and picklable config.

    Loaded stages form a chain of backends, in which each calls the one upstream. A backend declares
    its temporal radius, takes a window of source frames, and returns one frame that depends on that
    window alone, so a job can be cut at any frame. A stage overrides only the methods it needs.
    """

    def map_source(self, source: FrameSource) -> FrameSource:
        """Return the source that this stage and the later ones read."""
        return source

    def get_input_format(self, output_format: OutputFormat) -> OutputFormat:
        """Return the format to request from the upstream stage, to produce `output_format`."""
        return output_format

    def prepare(
        self, source: FrameSource, output_format: OutputFormat, callbacks: Callbacks
    ) -> Self:
        """Analyse `source`, or read the analysis from the cache, and return the completed config.

        `output_format` is that of this stage's own output.
        """
        return self

    def select_frames(self, frame_range: range, relocate: Callable[[Path], Path]) -> Self:
        """Return the config with only the files that `frame_range` needs, each one relocated."""
        return self

    def load_backend(self, upstream: Backend, device: DeviceSpec) -> Backend:
        """Return the backend that applies this stage to the frames of `upstream`."""
        return upstream

    def get_key_fields(self) -> dict[str, object]:
        """Return whatever changes the frames, yet is not in the backend's `identity`."""
        return {}

    def report_result(
        self, statistics: dict[str, float], frame_count: int, callbacks: Callbacks
    ) -> dict[str, Any]:
        """Report the stage's effect, from the summed `Frame.statistics`; return `Result` fields."""
        return {}


class FrameSink(Protocol):
    """Encodes frames into chunks, and publishes the chunks as the output.

    A sink is a frozen dataclass that inherits the defaults given here. It holds no source and no
    output path, so a cluster worker can receive it.
    """

    geometry: Geometry
    suffix: str  # of the output's default name; empty for a directory

    @property
    def description(self) -> str:
        """What the output is, such as "a video"."""

    @property
    def output_format(self) -> OutputFormat:
        """The format of the frames that it takes, or of the first if they differ."""

    @property
    def chunk_suffix(self) -> str:
        return ".chunk"

    @property
    def max_concurrent_chunks(self) -> int:
        """How many calls of `encode_chunk` should run at once, if each chunk is one frame."""
        return 1

    @property
    def notices(self) -> list[Notice]:
        return []

    @property
    def unused_options(self) -> tuple[str, ...]:
        """The fields of `Settings` that have no effect on this kind of output."""
        return ()

    def get_output_format(self, frame: Frame) -> OutputFormat:
        """Return the format to which the source's `frame` is upscaled."""
        return self.output_format

    def describe(self) -> dict[str, Any]:
        """Return what `zoomsr info` reports of this kind of output, by JSON key."""
        return {}

    def validate(self) -> None:
        """Raise `OutputError` if this machine cannot encode the output. It precedes the scan."""
        return

    def prepare(self, source: FrameSource) -> Self:
        """Return the sink completed for the scanned `source`. Raise if it cannot be written."""
        return self

    def choose_chunk_frames(self, preferred: int, requested: int | None) -> int:
        """Return the chunk length, given the runner's `preferred` one and `--chunk-frames`."""
        return 1

    def with_chunking(self, chunk_frames: int, frame_count: int) -> Self:
        """Return the sink for `frame_count` frames that are encoded in chunks of `chunk_frames`."""
        return self

    def get_key_fields(self) -> dict[str, object]:
        """Return everything besides the frames on which a chunk's bytes depend."""

    def encode_chunk(self, frames: Iterable[Frame], path: Path) -> dict[str, Any]:
        """Write `frames`, which may be empty, to `path`. Return JSON to store as `Chunk.extra`."""

    def publish(
        self,
        source: FrameSource,
        chunks: Iterable[Chunk],
        publisher: Publisher,
        callbacks: Callbacks,
    ) -> None:
        """Build the output from `chunks`, each of which is encoded as it is iterated."""
