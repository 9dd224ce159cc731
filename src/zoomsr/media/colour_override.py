"""The `--input-*` options, which replace missing or wrong colour metadata."""

from dataclasses import dataclass

import av

from zoomsr.errors import SettingsError
from zoomsr.settings import Settings

# FFmpeg's names for the code points of ITU-T H.273, followed by common aliases.
MATRIX_CODES = {
    **{"bt709": 1, "fcc": 4, "bt470bg": 5, "smpte170m": 6, "smpte240m": 7, "bt2020nc": 9},
    **{"bt2020c": 10, "bt601": 6, "bt2020": 9},
}
TRANSFER_CODES = {
    **{"bt709": 1, "bt470m": 4, "bt470bg": 5, "smpte170m": 6, "smpte240m": 7, "linear": 8},
    **{"log100": 9, "log316": 10, "iec61966-2-4": 11, "bt1361e": 12, "iec61966-2-1": 13},
    **{"bt2020-10": 14, "bt2020-12": 15, "smpte2084": 16, "smpte428": 17, "arib-std-b67": 18},
    **{"gamma22": 4, "gamma28": 5, "srgb": 13, "pq": 16, "hlg": 18},
}
PRIMARIES_CODES = {
    **{"bt709": 1, "bt470m": 4, "bt470bg": 5, "smpte170m": 6, "smpte240m": 7, "film": 8},
    **{"bt2020": 9, "smpte428": 10, "smpte431": 11, "smpte432": 12, "ebu3213": 22},
}
RANGE_CODES = {"tv": 1, "pc": 2, "limited": 1, "full": 2, "mpeg": 1, "jpeg": 2}  # AVColorRange


@dataclass(frozen=True)
class ColourOverride:
    """Code points that replace the input's own. None keeps the input's."""

    matrix: int | None = None
    transfer: int | None = None
    primaries: int | None = None
    colour_range: int | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> ColourOverride:
        """Parse the `input_*` settings. Raises SettingsError for an unknown name."""
        return cls(
            _parse_name("--input-matrix", settings.input_matrix, MATRIX_CODES),
            _parse_name("--input-transfer", settings.input_transfer, TRANSFER_CODES),
            _parse_name("--input-primaries", settings.input_primaries, PRIMARIES_CODES),
            _parse_name("--input-range", settings.input_range, RANGE_CODES),
        )

    def tag_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Overwrite the colour tags of `frame` in place, and return it."""
        frame.colorspace = self.matrix or frame.colorspace
        frame.color_trc = self.transfer or frame.color_trc
        frame.color_primaries = self.primaries or frame.color_primaries
        frame.color_range = self.colour_range or frame.color_range
        return frame


NO_OVERRIDE = ColourOverride()


def _parse_name(option: str, name: str | None, codes: dict[str, int]) -> int | None:
    if name is not None and name.lower() not in codes:
        raise SettingsError(f"{option} must be one of {', '.join(codes)}, not {name!r}")
    return None if name is None else codes[name.lower()]
