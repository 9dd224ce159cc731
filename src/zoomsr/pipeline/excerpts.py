"""One chunk's input, with its temporal context, as a source that can be sent to a worker.

A worker decodes its own packets, starting at a keyframe up to `max_lead_in` packets earlier. Where
keyframes are further apart, that would take quadratic time, so one decoder serves every worker.
"""

import math
from collections.abc import Generator
from contextlib import closing

from zoomsr.engine.protocols import Backend
from zoomsr.engine.streaming import add_context_frames
from zoomsr.imaging.frames import Frame
from zoomsr.media.write.excerpts import extract_excerpts
from zoomsr.pipeline.job import Job
from zoomsr.pipeline.protocols import FrameSource
from zoomsr.pipeline.sources.memory import MemorySource
from zoomsr.pipeline.sources.video_file import VideoFileSource

MIN_SHARED_FRAMES = 12  # fewer are not worth a worker and a keyframe
MAX_DECODED_BYTES = 256 << 20  # of the frames in one excerpt


def limit_chunk_frames(source: FrameSource, chunk_frames: int, max_lead_in: int) -> int:
    """Return `chunk_frames`, reduced to fit in memory if the chunks must be sent decoded."""
    if _has_near_keyframes(source, chunk_frames, max_lead_in):
        return chunk_frames
    return min(chunk_frames, _get_max_decoded_frames(source))


def extract_chunk_sources(
    job: Job, backend: Backend, frame_range: range, chunk_frames: int, max_lead_in: int
) -> Generator[FrameSource]:
    """Yield a picklable source for each chunk of `frame_range`."""
    source = job.source
    container, timeline = source.container, source.timeline
    chunk_ranges = job.iterate_chunk_ranges(frame_range, chunk_frames)
    fits_decoded = chunk_frames <= _get_max_decoded_frames(source)
    sends_packets = not fits_decoded or _has_near_keyframes(source, chunk_frames, max_lead_in)
    if container and timeline and sends_packets:
        ranges = list(chunk_ranges)
        spans = [add_context_frames(indices, backend) for indices in ranges]
        with closing(extract_excerpts(container, timeline, spans)) as excerpts:
            for indices, (first_packet_index, data) in zip(ranges, excerpts, strict=True):
                yield VideoFileSource.from_excerpt(
                    container, timeline, indices, first_packet_index, data
                )
        return
    with closing(source.read_frames(add_context_frames(frame_range, backend))) as decoded:
        frames: list[Frame] = []
        for indices in chunk_ranges:
            span = add_context_frames(indices, backend)
            frames = [frame for frame in frames if frame.index >= span.start]
            while (not frames or frames[-1].index < span[-1]) and (frame := next(decoded, None)):
                frames.append(frame)
            if indices := job.clip_to_source(indices):
                yield MemorySource.from_source(source, indices, tuple(frames))


def _has_near_keyframes(source: FrameSource, chunk_frames: int, max_lead_in: int) -> bool:
    """Return whether every chunk is within `max_lead_in` packets, or two chunks, of a keyframe."""
    if not (timeline := source.timeline):
        return False
    starts = source.frame_range[::chunk_frames]
    longest = max(len(timeline.get_packet_range(range(start, start + 1))) for start in starts)
    return longest <= max(max_lead_in, 2 * chunk_frames)


def _get_max_decoded_frames(source: FrameSource) -> int:
    size, pixel_format = source.video_metadata.size, source.video_metadata.pixel_format
    shapes = (pixel_format.get_plane_shape(plane, size) for plane in pixel_format.planes)
    frame_bytes = sum(map(math.prod, shapes)) * math.ceil(pixel_format.bit_depth / 8)
    return max(MAX_DECODED_BYTES // frame_bytes, MIN_SHARED_FRAMES)
