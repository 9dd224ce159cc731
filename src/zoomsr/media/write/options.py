"""The settings that control encoding and muxing."""

from dataclasses import dataclass, field

from zoomsr.media.write.targets import TARGETS, Target
from zoomsr.settings import AudioCodec, Settings


@dataclass(frozen=True)
class OutputOptions:
    """The output options of `zoomsr upscale`, under the same names."""

    codec: str = "auto"
    crf: float | None = None
    bitrate: int | None = None
    preset: str | None = None
    lossless: bool = False
    pixel_format: str | None = None
    audio_codec: AudioCodec | None = None
    target: Target = field(default_factory=Target)
    drop_unsupported: bool = False
    is_trimmed: bool = False  # by --start or --end
    view_yaw: tuple[tuple[float, float], ...] = ()  # (seconds, degrees) keyframes of --view

    @classmethod
    def from_settings(cls, settings: Settings) -> OutputOptions:
        """Return the output options in `settings`. A target implies `drop_unsupported`."""
        return cls(
            codec=settings.codec,
            crf=settings.crf,
            bitrate=settings.bitrate,
            preset=settings.preset,
            lossless=settings.lossless,
            pixel_format=settings.pixel_format,
            audio_codec=settings.audio_codec,
            target=TARGETS[settings.target] if settings.target else Target(),
            drop_unsupported=settings.drop_unsupported or bool(settings.target),
            is_trimmed=bool(settings.start or settings.end),
        )

    @property
    def has_rate_control(self) -> bool:
        """Whether --crf, --bitrate, --preset or --lossless is set."""
        return self.crf is not None or bool(self.bitrate or self.preset or self.lossless)
