"""An encode and decode round trip, which gives training images real compression artifacts."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

import av
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.media.pixels import SUBSAMPLINGS, get_plane_view

Codec = Literal["h264", "hevc", "vp9", "mpeg2video", "mjpeg"]


class Compression(NamedTuple):
    """An encoder configuration."""

    codec: Codec
    quantizer: float  # a CRF, or the qscale of MPEG-2 and JPEG
    fast_preset: bool = False  # few coding tools, as in a camera or a live stream

    def apply(self, luma: NDArray, chroma: NDArray) -> tuple[NDArray, NDArray]:
        """Encode and decode 8-bit planes, and return them in the same shapes.

        `luma` is [frames, rows, columns]. `chroma` is [frames, 2, rows, columns], in any
        subsampling that the codec supports.
        """
        _, height, width = luma.shape
        subsampling = SUBSAMPLINGS[width // chroma.shape[3], height // chroma.shape[2]]
        pixel_format = f"yuvj{subsampling}p" if self.codec == "mjpeg" else f"yuv{subsampling}p"
        encoder_name, options = self._get_encoder_config()
        encoder = av.CodecContext.create(encoder_name, "w")
        assert isinstance(encoder, av.VideoCodecContext)
        encoder.width, encoder.height, encoder.pix_fmt = width, height, pixel_format
        encoder.time_base, encoder.framerate = Fraction(1, 30), Fraction(30)
        encoder.thread_count = 1  # for the same bitstream on every machine
        encoder.options = dict(options)
        packets = []
        for index, (y, (cb, cr)) in enumerate(zip(luma, chroma, strict=True)):
            frame = av.VideoFrame(width, height, pixel_format)
            frame.pts = index
            for view, plane in zip(_get_planes(frame), (y, cb, cr), strict=True):
                view[:] = plane
            packets += encoder.encode(frame)
        decoder = av.CodecContext.create(self.codec, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.thread_count = 1
        decoded = [
            _get_planes(frame)
            for packet in (*packets, *encoder.encode(None), None)
            for frame in decoder.decode(packet)
        ]
        return np.array([planes[0] for planes in decoded]), np.array([p[1:] for p in decoded])

    def _get_encoder_config(self) -> tuple[str, dict[str, str]]:
        qscale = str(round(self.quantizer))
        preset = "veryfast" if self.fast_preset else "medium"
        x26x_options = {"crf": f"{self.quantizer:.1f}", "preset": preset}
        match self.codec:
            case "h264":
                # At some widths x264's AVX-512 code is otherwise nondeterministic.
                return "libx264", x26x_options | {"x264-params": "cpu-independent=1"}
            case "hevc":
                return "libx265", x26x_options | {"x265-params": "log-level=none:pools=none:info=0"}
            case "vp9":
                speed = "realtime" if self.fast_preset else "good"
                return "libvpx-vp9", {"crf": qscale, "b": "0", "deadline": speed, "cpu-used": "5"}
            case "mpeg2video":
                gop_options = {"g": "15", "bf": "0" if self.fast_preset else "2"}
                return self.codec, {"qmin": qscale, "qmax": qscale} | gop_options
            case "mjpeg":
                return self.codec, {"qmin": qscale, "qmax": qscale}


def _get_planes(frame: av.VideoFrame) -> Sequence[NDArray]:
    return [get_plane_view(plane, 8) for plane in frame.planes]
