"""Select and validate a video encoder's configuration."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import av
import av.logging

from zoomsr.errors import OutputError, SettingsError
from zoomsr.imaging.frames import PixelFormat
from zoomsr.media import log
from zoomsr.media.video_metadata import HDR_TRANSFERS, RGB, VideoStreamMetadata
from zoomsr.media.write import levels, pixel_formats
from zoomsr.media.write.encoder_options import EncoderRequest, build_encoder_options
from zoomsr.media.write.encoders import ALIASES, get_encoder
from zoomsr.media.write.options import OutputOptions

H264_MAX_DIMENSION, H264_MAX_LEVEL = 4096, "5.2"  # the limits of hardware decoders
LARGE_FRAME_PIXELS = 4096 * 2304
EXPECTED_BITS_PER_PIXEL = 0.2  # of complex 8-bit 4:2:0 footage at an encoder's default --crf
CRF_STEPS_PER_HALVING = 6
RATE_LIMITED_CHUNK_SECONDS = 2
LOSSLESS_H264_RATE_FACTOR = 4  # the High 4:4:4 profile's multiple of a level's bit rate
LOSSLESS_H264_PRESET = "superfast"


@dataclass(frozen=True)
class EncoderConfig:
    """Everything that determines a chunk's bitstream, apart from its frames."""

    encoder: str
    video_metadata: VideoStreamMetadata  # of the frames to encode
    pixel_format: str
    frame_rate: Fraction
    crf: float | None = None
    preset: str | None = None
    bitrate: int | None = None  # the maximum, from --bitrate or --target
    lossless: bool = False
    limited_range: bool = False  # full-range frames are converted
    large_blocks: bool = False  # x265 evaluates no coding unit smaller than 32x32
    short_queue: bool = False  # x265 buffers few frames
    keyframe_seconds: Fraction | None = None
    max_b_frames: int | None = None
    chunk_seconds: Fraction | None = None  # set if several chunks share the maximum bit rate

    @property
    def codec(self) -> str:
        """FFmpeg's name for the bitstream format."""
        return get_encoder(self.encoder).codec

    @property
    def coded_format(self) -> PixelFormat:
        """The frames' pixel format, in the range of the bitstream."""
        pixel_format = self.video_metadata.pixel_format
        return replace(pixel_format, full_range=False) if self.limited_range else pixel_format

    @property
    def level_constraints(self) -> levels.LevelConstraints:
        """The level, tier and maximum bit rate of the bitstream."""
        size, frame_rate, encoder = (
            self.video_metadata.size,
            self.frame_rate,
            get_encoder(self.encoder),
        )
        bits_per_pixel = av.VideoFormat(self.pixel_format).bits_per_pixel
        raw_bit_rate = float(math.prod(size) * frame_rate * bits_per_pixel)
        if self.lossless:
            if self.codec != "h264":
                return levels.LevelConstraints()
            expected = raw_bit_rate / LOSSLESS_H264_RATE_FACTOR
            return levels.select_level("h264", size, frame_rate, expected)._replace(
                max_bit_rate=None
            )
        expected, max_bit_rate = raw_bit_rate / 12 * EXPECTED_BITS_PER_PIXEL, self.bitrate
        if self.crf is not None and encoder.crf is not None:
            expected *= 2 ** ((encoder.crf - self.crf) / CRF_STEPS_PER_HALVING)
        elif self.bitrate:
            expected = self.bitrate
        elif encoder.supports_bitrate:  # it requires a target bit rate
            max_bit_rate = round(2 * expected)
        return levels.select_level(self.codec, size, frame_rate, expected, max_bit_rate)

    @property
    def options(self) -> dict[str, str]:
        """The encoder's FFmpeg options."""
        constraints, vbv, keyframe_interval = self.level_constraints, None, None
        if constraints.max_bit_rate:
            vbv = levels.get_chunk_vbv(constraints.max_bit_rate, self.chunk_seconds)
        if self.keyframe_seconds:
            keyframe_interval = max(round(self.keyframe_seconds * self.frame_rate), 1)
        request = EncoderRequest(
            codec=self.codec,
            video_metadata=self.video_metadata,
            crf=self.crf,
            preset=self.preset,
            lossless=self.lossless,
            constraints=constraints,
            vbv=vbv,
            has_explicit_bit_rate=bool(self.bitrate),
            large_blocks=self.large_blocks,
            short_queue=self.short_queue,
            keyframe_interval=keyframe_interval,
            max_b_frames=self.max_b_frames,
        )
        return build_encoder_options(get_encoder(self.encoder).family, request)

    @property
    def key_fields(self) -> dict[str, object]:
        """The values, other than `video_metadata`, that identify this configuration in a key."""
        return {
            "encoder": self.encoder,
            "pixel_format": self.pixel_format,
            "frame_rate": str(self.frame_rate),
            "limited_range": self.limited_range,
            "options": self.options,
        }

    @property
    def min_chunk_frames(self) -> int:
        """The chunk length below which much of the maximum bit rate would be unused."""
        is_limited = self.bitrate or (self.level_constraints.is_rate_limited and not self.lossless)
        return math.ceil(RATE_LIMITED_CHUNK_SECONDS * self.frame_rate) if is_limited else 1

    def with_chunking(self, chunk_frames: int, total_frames: int) -> EncoderConfig:
        """Return the configuration for `total_frames` that are encoded in independent chunks."""
        chunk_count = -(-total_frames // chunk_frames)
        if chunk_count == 1 and not self.bitrate:
            return self
        return replace(self, chunk_seconds=total_frames / self.frame_rate / chunk_count)

    def configure_context(self, context: av.VideoCodecContext) -> None:
        """Apply this configuration to an unopened encoder."""
        metadata = self.video_metadata
        context.width, context.height = metadata.size
        context.pix_fmt = self.pixel_format
        context.time_base, context.framerate = 1 / self.frame_rate, self.frame_rate
        context.bit_rate = 0
        context.sample_aspect_ratio = metadata.sample_aspect_ratio or Fraction(1)
        context.color_range = 2 if self.coded_format.full_range or metadata.rgb_bit_depth else 1
        context.colorspace = RGB if metadata.rgb_bit_depth else metadata.matrix
        context.color_primaries, context.color_trc = metadata.primaries, metadata.transfer
        context.thread_type = "AUTO"  # the default would make x264 split frames into slices
        context.options = dict(self.options)


def list_candidate_codecs(
    video_metadata: VideoStreamMetadata, frame_rate: Fraction, options: OutputOptions
) -> list[str]:
    """Return the values of --codec to try for the output, the most widely supported first."""
    if options.codec != "auto":
        return [options.codec]
    if options.pixel_format:
        video_metadata = pixel_formats.apply_format_options(video_metadata, "auto", options)
    if options.lossless:
        names = ["ffv1", "hevc", "vp9", "y4m"]
        return names if video_metadata.rgb_bit_depth else ["h264", *names]
    size, target = video_metadata.size, options.target
    level = levels.select_level("h264", size, frame_rate, 0).level
    is_large = max(size) > H264_MAX_DIMENSION or not level or level.name > H264_MAX_LEVEL
    is_hdr = video_metadata.transfer in HDR_TRANSFERS
    names = ["hevc", "vp9", "av1", "prores", "ffv1", "y4m"]
    if video_metadata.pixel_format.bit_depth == 8 and not is_hdr and not is_large:
        names.insert(0, "h264")
    preferred = (is_hdr and target.hdr_codec) or (is_large and target.large_codec) or target.codec
    if options.pixel_format and preferred == "h264":
        return names
    return list(dict.fromkeys([preferred, *names])) if preferred else names


def build_encoder_config(
    name: str, video_metadata: VideoStreamMetadata, frame_rate: Fraction, options: OutputOptions
) -> tuple[EncoderConfig, list[str]]:
    """Return the configuration of the codec `name`, and the requested features that it would lose.

    Raises OutputError if the encoder does not support the frame size or --pixel-format.
    """
    encoder, target = get_encoder(name), options.target
    if options.lossless and not encoder.supports_lossless:
        raise SettingsError(f"{name} cannot be lossless; h264, hevc, vp9 and ffv1 can")
    requested = pixel_formats.apply_format_options(video_metadata, encoder.codec, options)
    pixel_format, selected = pixel_formats.select_pixel_format(
        encoder, requested, options.pixel_format
    )
    crf, preset, bitrate = options.crf, options.preset or encoder.preset, options.bitrate
    if options.lossless:
        preset = options.preset or (LOSSLESS_H264_PRESET if encoder.name == "libx264" else preset)
    else:
        if encoder.supports_bitrate and (crf is None or (encoder.supports_capped_crf and crf >= 1)):
            bitrate = bitrate or target.max_bit_rate
        if crf is None and (encoder.supports_capped_crf or not bitrate):
            crf = encoder.crf
    is_large = encoder.name == "libx265" and math.prod(selected.size) > LARGE_FRAME_PIXELS
    # Small coding units take a quarter of x265's time. A lower CRF compensates for omitting them.
    large_blocks = is_large and not options.has_rate_control
    if large_blocks and crf:
        crf -= 1
    needs_limited_range = not encoder.supports_full_range or (
        target.subsampling is not None and not options.lossless
    )
    config = EncoderConfig(
        encoder=encoder.name,
        video_metadata=selected,
        pixel_format=pixel_format,
        frame_rate=frame_rate,
        crf=crf,
        preset=preset,
        bitrate=bitrate,
        lossless=options.lossless,
        limited_range=needs_limited_range,
        large_blocks=large_blocks,
        short_queue=is_large and not options.preset,
        keyframe_seconds=target.keyframe_seconds,
        max_b_frames=target.max_b_frames,
    )
    return config, pixel_formats.list_lost_features(requested, selected.pixel_format)


def validate_encoder_options(config: EncoderConfig, options: OutputOptions) -> None:
    """Raise an error if the encoder would ignore or reject --crf, --preset or --bitrate."""
    encoder, name = get_encoder(config.encoder), ALIASES.get(config.encoder, config.encoder)
    # With `auto`, the input determined the codec, so the options may be valid for the next input.
    error_type = OutputError if options.codec == "auto" else SettingsError
    subject = f"the output needs {name}, which" if options.codec == "auto" else name
    is_ignored = {
        "--crf": options.crf is not None and encoder.crf is None,
        "--preset": options.preset and not encoder.supports_preset,
        "--bitrate": options.bitrate and not encoder.supports_bitrate,
    }
    if ignored := [option for option in is_ignored if is_ignored[option]]:
        raise error_type(f"{subject} takes no {' or '.join(ignored)}")
    if options.crf is None:
        return
    min_crf, max_crf = encoder.crf_range
    if not min_crf <= options.crf <= max_crf:
        raise error_type(
            f"{subject} takes a --crf from {min_crf} to {max_crf}, not {options.crf:g}"
        )
    if options.bitrate and not encoder.supports_capped_crf:
        raise error_type(f"{subject} takes --crf or --bitrate, not both")
    if options.bitrate and options.crf < 1 and name == "h264":
        raise error_type(f"{subject} is lossless below --crf 1, and then takes no --bitrate")


def check_encoder_opens(config: EncoderConfig) -> None:
    """Open the encoder, and raise OutputError with FFmpeg's reason if that fails."""
    context = av.CodecContext.create(config.encoder, "w")
    assert isinstance(context, av.VideoCodecContext)
    config.configure_context(context)
    if unknown_options := find_unknown_options(config):
        raise OutputError(
            f"this build of {config.encoder} has no {', '.join(unknown_options)} option"
        )
    try:
        with log.capture_log(av.logging.ERROR) as records:
            context.open()
    except av.FFmpegError as error:
        messages = dict.fromkeys(" ".join(message.split()).rstrip(".") for *_, message in records)
        reason = "; ".join(list(messages)[:2]) or error.strerror
        parameters = config.pixel_format + (f", --preset {config.preset}" if config.preset else "")
        is_software = config.encoder in ALIASES
        alternative = "another --preset or --codec" if is_software else f"--codec {config.codec}"
        raise OutputError(
            f"{config.encoder} cannot encode {config.video_metadata.size} ({parameters}) on this"
            f" machine: {reason}; try {alternative}"
        ) from error


def find_unknown_options(config: EncoderConfig) -> list[str]:
    """Return the names in `config.options` that the encoder does not define and would ignore."""
    supported = av.CodecContext.create(config.encoder, "w").supported_options
    names = {option.name for option in (*supported.generic, *supported.private)}
    return [name for name in config.options if name not in names]
