"""Select a container and a codec that support every feature of the input."""

from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

from zoomsr.errors import OutputError
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.media.write import codecs, pixel_formats
from zoomsr.media.write.codecs import EncoderConfig
from zoomsr.media.write.encoders import get_encoder
from zoomsr.media.write.formats import CONTAINER_FORMATS, list_preferred_suffixes
from zoomsr.media.write.options import OutputOptions
from zoomsr.media.write.stream_plan import StreamPlan, build_stream_plans
from zoomsr.media.write.targets import Target

PRORES_4444 = Target(codec="prores", max_bit_depth=10)  # FFmpeg decodes 12 bits, and encodes 10

type EncoderCandidate = tuple[EncoderConfig, list[str]]  # with the features that it would lose


@dataclass(frozen=True)
class OutputConfig:
    """A container with its streams, a video encoder, and the messages to show before the job."""

    stream_plan: StreamPlan
    encoder_config: EncoderConfig
    unsupported_features: list[str]
    encoder_notices: tuple[str, ...] = ()

    @property
    def notices(self) -> list[str]:
        """Informational messages."""
        return [*self.encoder_notices, *self.stream_plan.notices]

    @property
    def warnings(self) -> list[str]:
        """Messages about lost data or limited playback."""
        warnings = list(self.stream_plan.warnings)
        if self.unsupported_features:
            warnings.append(f"dropping its {', '.join(self.unsupported_features)}")
        if self.encoder_config.codec == "h264" and not self.encoder_config.level_constraints.level:
            warnings.append("the output exceeds H.264's highest level, so few players decode it")
        return warnings

    @property
    def is_playable(self) -> bool:
        """Whether common players support every stream in this container."""
        is_rare = self.encoder_config.codec == "ffv1" and self.stream_plan.format.is_mp4
        return self.stream_plan.is_playable and not is_rare

    def __str__(self) -> str:
        return f"{self.encoder_config.codec} in {self.stream_plan.suffix}"


def get_size_alignment(
    video_metadata: VideoStreamMetadata, options: OutputOptions
) -> tuple[int, int]:
    """Return the multiples of width and height that the output's chroma subsampling requires."""
    is_auto = options.codec == "auto"
    codec = (options.target.codec or "h264") if is_auto else get_encoder(options.codec).codec
    requested = pixel_formats.apply_format_options(video_metadata, codec, options)
    return requested.pixel_format.subsampling or (2, 2)  # most encoders write grey as 4:2:0


def select_output_config(
    source: ContainerMetadata | None,
    video_metadata: VideoStreamMetadata,
    frame_rate: Fraction,
    suffix: str | None,
    options: OutputOptions,
) -> OutputConfig:
    """Return the configuration that loses the fewest features of `source`.

    `video_metadata` describes the upscaled frames, and `suffix` the container if the user chose it.
    Raises OutputError if a feature would be lost and `options.drop_unsupported` is not set.
    """
    if suffix and suffix not in CONTAINER_FORMATS:
        raise OutputError(f"zoomsr writes video as {', '.join(CONTAINER_FORMATS)}, not {suffix}")
    if _keeps_prores_4444(source, suffix, options):
        options = replace(options, target=PRORES_4444)
    plans = build_stream_plans(source, video_metadata, list_preferred_suffixes(source), options)
    candidates = _list_encoder_candidates(video_metadata, frame_rate, options)
    configs = _combine_configs(plans, candidates)
    if suffix:
        allowed = [config for config in configs if config.stream_plan.suffix == suffix]
    else:
        allowed = [c for c in configs if c.stream_plan.suffix == options.target.suffix] or configs
    if not allowed:
        name = options.codec if options.codec != "auto" else candidates[0][0].codec
        raise OutputError(f"{suffix} cannot hold {name}; {configs[0].stream_plan.suffix} can")
    config = min(allowed, key=_rank_config)
    if config.unsupported_features and not options.drop_unsupported:
        defaults = OutputOptions(lossless=options.lossless)
        candidates = _list_encoder_candidates(video_metadata, frame_rate, defaults)
        best = min(_combine_configs(plans, candidates), key=_rank_config)
        alternative = "no format holds all of it" if best.unsupported_features else f"{best} can"
        raise OutputError(
            f"{config} cannot hold its {', '.join(config.unsupported_features)};"
            f" {alternative}, or use {config.stream_plan.fallback_options}"
        )
    codecs.validate_encoder_options(config.encoder_config, options)
    return _report_reduced_format(config, video_metadata)


def _keeps_prores_4444(
    source: ContainerMetadata | None, suffix: str | None, options: OutputOptions
) -> bool:
    return (
        source is not None
        and source.codec == "prores"
        and source.video_metadata.pixel_format.subsampling == (1, 1)
        and options.codec in ("auto", "prores")
        and not (options.has_rate_control or options.pixel_format or options.target.codec)
        and "prores" in CONTAINER_FORMATS[suffix or ".mov"].video_codecs
    )


def _list_encoder_candidates(
    video_metadata: VideoStreamMetadata, frame_rate: Fraction, options: OutputOptions
) -> list[EncoderCandidate]:
    """Return the encoders that support the video, or raise the first candidate's OutputError."""
    names, candidates = codecs.list_candidate_codecs(video_metadata, frame_rate, options), []
    for name in names:
        with suppress(OutputError):
            candidates.append(
                codecs.build_encoder_config(name, video_metadata, frame_rate, options)
            )
    return candidates or [
        codecs.build_encoder_config(names[0], video_metadata, frame_rate, options)
    ]


def _combine_configs(
    plans: list[StreamPlan], candidates: list[EncoderCandidate]
) -> list[OutputConfig]:
    """Return each container with each codec that it supports, in order of preference."""
    return [
        OutputConfig(plan, encoder_config, plan.unsupported_features + lost_features)
        for plan in plans
        for encoder_config, lost_features in candidates
        if encoder_config.codec in plan.format.video_codecs
    ]


def _rank_config(config: OutputConfig) -> tuple[int, bool, bool]:
    return len(config.unsupported_features), not config.is_playable, config.stream_plan.transcodes


def _report_reduced_format(
    config: OutputConfig, video_metadata: VideoStreamMetadata
) -> OutputConfig:
    """Return `config` with a message for each reduction that a default or an option requested."""
    encoder_config = config.encoder_config
    lost_features = pixel_formats.list_lost_features(video_metadata, encoder_config.coded_format)
    reduced = [name for name in lost_features if name not in config.unsupported_features]
    if "alpha" in reduced:
        reduced.remove("alpha")
        config = replace(config, unsupported_features=[*config.unsupported_features, "alpha"])
    if not reduced or video_metadata.stored_subsampling == (4, 1):  # 4:2:0 has as many samples
        return config
    notice = f"writing {encoder_config.pixel_format}, which reduces its {' and '.join(reduced)}"
    return replace(config, encoder_notices=(notice,))
