"""Writing an animated GIF, PNG, WebP or AVIF from PNG files, with one frame in memory at a time."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from io import BytesIO
from itertools import accumulate, chain, pairwise
from pathlib import Path

import av
import av.filter
import numpy as np
from PIL import Image, ImageSequence

from zoomsr.media import gif_blocks
from zoomsr.media.containers import Packet, open_output
from zoomsr.media.stills import avif, png_chunks
from zoomsr.media.stills.avif_animation import read_avif_play_count, set_avif_play_count
from zoomsr.media.stills.cicp import ColourTags
from zoomsr.media.stills.encoding import AVIF, PNG, WEBP, ImageFormat, get_pillow_options
from zoomsr.media.stills.image_files import ImageHeader
from zoomsr.media.stills.png import split_png

GIF = ImageFormat("GIF", has_text=True, has_exif=False)
ANIMATED_AVIF = AVIF._replace(bit_depths=(8,))  # Pillow's limit
ANIMATION_FORMATS = {".gif": GIF, ".png": PNG, ".apng": PNG, ".webp": WEBP, ".avif": ANIMATED_AVIF}
GIF_TIME_BASE, MILLISECOND = Fraction(1, 100), Fraction(1, 1000)
MIN_DELAY_MS = 11  # browsers show a frame of 10 ms or less for 100 ms
MAX_GIF_COLOURS, MAX_UINT16 = 256, 0xFFFF
DITHER_OPTIONS = "dither=bayer:bayer_scale=5"  # ordered, so that static areas do not flicker
SOURCE_FORMATS = ["GIF", "PNG", "WEBP", "AVIF"]


@dataclass(frozen=True)
class Animation:
    frame_paths: Sequence[Path]  # PNG files
    durations: Sequence[Fraction]  # in seconds
    header: ImageHeader
    source_path: Path | None  # an animation, from which the play count and palette mode are taken
    lossless: bool


def write_animation(animation: Animation, image_format: ImageFormat, path: Path) -> int:
    """Write `animation` to `path`, and return how many frames were too short for the format."""
    play_count = _read_play_count(animation.source_path) if animation.source_path else 0
    if image_format is PNG:
        _write_apng(animation, play_count, path)
        return 0
    limits = (
        (GIF_TIME_BASE, gif_blocks.MIN_DELAY)
        if image_format is GIF
        else (MILLISECOND, MIN_DELAY_MS)
    )
    delays = quantize_durations(animation.durations, *limits)
    kept = replace(animation, frame_paths=[animation.frame_paths[index] for index in delays])
    if image_format is GIF:
        _write_gif(kept, list(delays.values()), play_count, path)
    else:
        _write_with_pillow(kept, list(delays.values()), play_count, image_format, path)
    return len(animation.frame_paths) - len(delays)


def quantize_durations(
    durations: Sequence[Fraction], time_base: Fraction, min_delay: int
) -> dict[int, int]:
    """Return each kept frame's delay in units of `time_base`, by frame index.

    Start times are rounded, so errors do not accumulate. A frame that starts less than `min_delay`
    after the previous kept one, or before the end, is dropped, so the total duration is preserved.
    """
    *start_times, end = (round(t / time_base) for t in accumulate(durations, initial=Fraction(0)))
    kept = [0]
    for index, start in enumerate(start_times):
        if min(start - start_times[kept[-1]], end - start) >= min_delay:
            kept.append(index)
    boundaries = pairwise([*(start_times[index] for index in kept), max(end, min_delay)])
    return {index: stop - start for index, (start, stop) in zip(kept, boundaries, strict=True)}


def _read_play_count(path: Path) -> int:
    """Return how many times the animation plays, or 0 for an endless loop."""
    data = path.read_bytes()
    if data[4:8] == b"ftyp":
        return read_avif_play_count(path)
    if data.startswith(b"RIFF"):
        return int.from_bytes(data.partition(b"ANIM")[2][8:10], "little")
    if data.startswith(png_chunks.SIGNATURE):
        chunks = png_chunks.iterate_chunks(data)
        return next((int.from_bytes(c.body[4:8]) for c in chunks if c.type == b"acTL"), 1)
    with Image.open(path, formats=["GIF"]) as image:
        repeat_count: int | None = image.info.get("loop")
    return 1 if repeat_count is None else repeat_count and repeat_count + 1


def _fits_one_palette(path: Path) -> bool:
    """Return whether all frames of the animation together have at most MAX_GIF_COLOURS."""
    colours: set[object] = set()
    with (
        suppress(OSError, EOFError, SyntaxError, ValueError, IndexError, struct.error),  # truncated
        Image.open(path, formats=SOURCE_FORMATS) as image,
    ):
        for frame in ImageSequence.Iterator(image):
            histogram = frame.convert("RGB").getcolors(MAX_GIF_COLOURS)
            colours.update(colour for _, colour in histogram or ())
            if not histogram or len(colours) > MAX_GIF_COLOURS:
                return False
    return True


def _write_apng(animation: Animation, play_count: int, path: Path) -> None:
    """Copy each frame's compressed data. The first frame also provides the metadata chunks."""
    with path.open("wb") as file:
        file.write(png_chunks.SIGNATURE)
        sequence_number = 0
        for frame_path, seconds in zip(animation.frame_paths, animation.durations, strict=True):
            chunks = list(png_chunks.iterate_chunks(frame_path.read_bytes()))
            pixel_data = b"".join(chunk.body for chunk in chunks if chunk.type == b"IDAT")
            max_denominator = MAX_UINT16 // (int(seconds) + 1) or 1
            delay = min(seconds, Fraction(MAX_UINT16)).limit_denominator(max_denominator)
            control = sequence_number.to_bytes(4) + chunks[0].body[:8] + bytes(8)
            control += struct.pack(">2H2x", delay.numerator, delay.denominator)
            if sequence_number:
                frame_data = b"fdAT", (sequence_number + 1).to_bytes(4) + pixel_data
            else:
                file.writelines(c.serialized for c in chunks if c.type not in (b"IDAT", b"IEND"))
                counts = struct.pack(">2I", len(animation.frame_paths), play_count)
                file.write(png_chunks.build_chunk(b"acTL", counts))
                frame_data = b"IDAT", pixel_data
            file.write(png_chunks.build_chunk(b"fcTL", control))
            file.write(png_chunks.build_chunk(*frame_data))
            sequence_number += 2 if sequence_number else 1
        file.write(png_chunks.build_chunk(b"IEND", b""))


class _LazyFrames(Image.Image):
    """Files as the frames of one image. Given a list, Pillow would keep them all decoded."""

    is_animated = True

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__()
        self._paths, self.n_frames, self._index = paths, len(paths), 0
        self.seek(0)

    def seek(self, frame: int) -> None:
        if frame >= self.n_frames:
            raise EOFError(f"frame {frame} of {self.n_frames}")
        image = _open_frame(self._paths[frame])
        self.im, self._mode, self._size, self._index = image.im, image.mode, image.size, frame

    def tell(self) -> int:
        return self._index


def _write_with_pillow(
    animation: Animation, delays: list[int], play_count: int, image_format: ImageFormat, path: Path
) -> None:
    header = animation.header
    _LazyFrames(animation.frame_paths).save(
        path,
        image_format.name,
        save_all=True,
        duration=delays,
        loop=min(play_count, MAX_UINT16),
        lossless=animation.lossless,
        **get_pillow_options(header.metadata),
    )
    if image_format is ANIMATED_AVIF:  # Pillow ignores `loop`, and always declares sRGB
        tags = ColourTags.from_video_metadata(header.video_metadata)
        path.write_bytes(avif.set_colour_tags(path.read_bytes(), tags))
        set_avif_play_count(path, play_count)


def _write_gif(animation: Animation, delays: list[int], play_count: int, path: Path) -> None:
    """Use one palette if the source does: separate ones make static areas flicker."""
    frame_paths, source_path = animation.frame_paths, animation.source_path
    is_shared = source_path and _fits_one_palette(source_path)
    shared_palette = _generate_palette(frame_paths) if is_shared else None
    delays = [min(delay, MAX_UINT16) for delay in delays]
    repeat_count = {0: 0, 1: -1}.get(play_count, min(play_count - 1, MAX_UINT16))
    # FFmpeg draws each frame over an opaque predecessor, which would show through transparent
    # pixels. So with alpha, every frame is complete and is cleared before the next.
    has_alpha = animation.header.video_metadata.pixel_format.alpha
    options = {"gifflags": "0"} if has_alpha else {}
    comments = [entry.to_comment() for entry in animation.header.metadata.text]
    with open_output(path, "gif", loop=str(repeat_count), final_delay=str(delays[-1])) as container:
        stream = container.add_stream("gif", 100, options, time_base=GIF_TIME_BASE, pix_fmt="pal8")
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.width, stream.codec_context.height = (
            animation.header.video_metadata.size
        )
        for frame_path, pts in zip(frame_paths, accumulate(delays, initial=0), strict=False):
            palette = shared_palette or _generate_palette([frame_path])
            frame = _apply_palette(_read_rgba_frame(frame_path), palette)
            frame.pts, frame.time_base = pts, GIF_TIME_BASE
            for packet in stream.encode(frame):  # the encoder has no delay
                data = gif_blocks.insert_comments(bytes(packet), [] if pts else comments)
                edited: Packet = av.Packet(
                    gif_blocks.set_background_disposal(data) if has_alpha else data
                )
                edited.stream, edited.time_base = stream, GIF_TIME_BASE
                edited.pts = edited.dts = pts
                container.mux(edited)


def _open_frame(path: Path) -> Image.Image:
    """Return the PNG file as an 8-bit image."""
    data, _ = split_png(path.read_bytes())  # Pillow refuses long text chunks
    with Image.open(BytesIO(data), formats=["PNG"]) as image:
        image.load()
        if image.mode == "I;16":  # `convert` would clip the values
            return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image


def _read_rgba_frame(path: Path) -> av.VideoFrame:
    frame = av.VideoFrame.from_ndarray(np.asarray(_open_frame(path).convert("RGBA")), "rgba")
    frame.pts, frame.time_base = 0, GIF_TIME_BASE
    return frame


def _generate_palette(paths: Sequence[Path]) -> av.VideoFrame:
    frames: Iterator[av.VideoFrame] = map(_read_rgba_frame, paths)
    first, graph = next(frames), av.filter.Graph()
    graph.link_nodes(graph.add_buffer(first), graph.add("palettegen"), graph.add("buffersink"))
    for frame in chain([first], frames):
        graph.vpush(frame)
        with suppress(av.BlockingIOError):
            graph.vpull()  # makes the filter consume and release the frame
    graph.vpush(None)
    return graph.vpull()


def _apply_palette(frame: av.VideoFrame, palette: av.VideoFrame) -> av.VideoFrame:
    palette.pts, palette.time_base = 0, GIF_TIME_BASE
    graph = av.filter.Graph()
    palette_filter = graph.add("paletteuse", DITHER_OPTIONS)
    buffers = graph.add_buffer(frame), graph.add_buffer(palette)
    for input_index, buffer in enumerate(buffers):
        buffer.link_to(palette_filter, 0, input_index)
    palette_filter.link_to(graph.add("buffersink"))
    graph.configure()
    for buffer, input_frame in zip(buffers, (frame, palette), strict=True):
        buffer.push(input_frame)
        buffer.push(None)
    return graph.vpull()
