"""The video encoders, with their defaults and capabilities."""

from contextlib import suppress
from typing import NamedTuple

import av

from zoomsr.errors import SettingsError
from zoomsr.imaging.frames import Size
from zoomsr.media.write.levels import LEVELS


class Encoder(NamedTuple):
    """An FFmpeg video encoder."""

    name: str
    crf: float | None = None  # the default, or None if it has no constant-quality mode
    crf_range: tuple[int, int] = (1, 51)
    preset: str | None = None
    supports_preset: bool = True
    supports_bitrate: bool = True
    supports_capped_crf: bool = True  # --crf together with --bitrate
    supports_lossless: bool = False
    supports_alpha: bool = False
    supports_grey: bool = False  # in a form that players decode
    supports_odd_sizes: bool = False
    supports_full_range: bool = True
    min_size: Size = Size(1, 1)

    @property
    def codec(self) -> str:
        """FFmpeg's name for the bitstream format."""
        return av.Codec(self.name, "w").canonical_name

    @property
    def family(self) -> str:
        """The suffix of a hardware encoder's name, or a software encoder's whole name."""
        codec, _, suffix = self.name.partition("_")
        return suffix if codec in LEVELS else self.name


_FIXED_QUALITY = Encoder("", supports_preset=False, supports_bitrate=False)
_MEZZANINE = _FIXED_QUALITY._replace(supports_full_range=False)
_LOSSLESS = _FIXED_QUALITY._replace(
    supports_lossless=True, supports_grey=True, supports_odd_sizes=True
)
SOFTWARE_ENCODERS = {  # by the value of --codec
    "h264": Encoder("libx264", 15, (0, 51), "veryfast", supports_lossless=True),
    "hevc": Encoder(
        "libx265",
        16,
        (0, 51),
        "ultrafast",
        supports_lossless=True,
        supports_grey=True,
        min_size=Size(16, 16),
    ),
    "av1": Encoder("libsvtav1", 18, (1, 63), "10", supports_odd_sizes=True),
    "vp9": Encoder("libvpx-vp9", 16, (0, 63), "5", supports_lossless=True, supports_odd_sizes=True),
    "prores": _MEZZANINE._replace(name="prores_ks", supports_alpha=True),
    "dnxhr": _MEZZANINE._replace(name="dnxhd", min_size=Size(256, 120)),
    "ffv1": _LOSSLESS._replace(name="ffv1", supports_alpha=True),
    "y4m": _LOSSLESS._replace(name="rawvideo"),
}
HARDWARE_FAMILIES = {  # any other family supports only --bitrate
    "nvenc": Encoder("", 18),
    "qsv": Encoder("", 18),
    "amf": Encoder("", 18),
    "videotoolbox": Encoder("", 18, supports_preset=False, supports_capped_crf=False),
    "mf": Encoder("", 18, supports_preset=False, supports_capped_crf=False),
}
ALIASES = {"h265": "hevc"} | {encoder.name: key for key, encoder in SOFTWARE_ENCODERS.items()}


def get_encoder(name: str) -> Encoder:
    """Return the encoder for a value of --codec, or for an FFmpeg encoder name."""
    if encoder := SOFTWARE_ENCODERS.get(ALIASES.get(name, name)):
        return encoder
    with suppress(ValueError):
        encoder = Encoder(name, supports_preset=False)
        if encoder.codec in LEVELS and "_" in name:
            return HARDWARE_FAMILIES.get(encoder.family, encoder)._replace(name=name)
    raise SettingsError(
        f"--codec is {name}, not auto, {', '.join(SOFTWARE_ENCODERS)} or an encoder such as"
        " hevc_nvenc"
    )
