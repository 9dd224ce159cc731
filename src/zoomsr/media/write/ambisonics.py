"""Downmix ambisonic audio to stereo for a flat view of a panorama."""

import math
import struct
from collections.abc import Sequence

import av
import numpy as np
from av.stream import Stream

from zoomsr.imaging.arrays import NDArray
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.write import mp4
from zoomsr.media.write.audio import Mixer

FIRST_ORDER_CHANNELS = 4
SA3D_CHANNEL_MAP_OFFSET = 12


def find_ambisonic_channels(stream: Stream, source: ContainerMetadata) -> Sequence[int] | None:
    """Return the channel indices of W, Y, Z and X, or None if `stream` is not ambisonic."""
    decoder = stream.codec_context
    if not isinstance(decoder, av.AudioCodecContext) or decoder.channels < FIRST_ORDER_CHANNELS:
        return None
    if sa3d := mp4.find_sa3d_boxes(source.moov).get(stream.id):
        indices = struct.unpack_from(">4I", sa3d.body.ljust(28, b"\xff"), SA3D_CHANNEL_MAP_OFFSET)
        return indices if max(indices) < decoder.channels else range(FIRST_ORDER_CHANNELS)
    return range(FIRST_ORDER_CHANNELS) if decoder.layout.name.startswith("ambisonic") else None


def create_stereo_mixer(channels: Sequence[int], view_yaw: Sequence[tuple[float, float]]) -> Mixer:
    """Return a mixer of two virtual cardioid microphones that point left and right of the view.

    `channels` indexes W, Y, Z and X (SN3D). `view_yaw` has keyframes of seconds and degrees, which
    increase to the right. Head-locked stereo, in the last two channels, is added unchanged.
    """
    w_index, y_index, _, x_index = channels
    keyframe_seconds, degrees = zip(*view_yaw, strict=True)
    keyframe_radians = np.unwrap(np.radians(degrees))

    def mix(samples: NDArray, seconds: NDArray) -> NDArray:
        yaw = np.interp(seconds, keyframe_seconds, keyframe_radians)
        leftward = np.sin(yaw) * samples[:, x_index] + np.cos(yaw) * samples[:, y_index]
        stereo = (samples[:, [w_index]] + leftward[:, None] * (1, -1)) / 2
        if math.isqrt(samples.shape[1]) ** 2 + 2 == samples.shape[1]:
            stereo += samples[:, -2:]
        return np.ascontiguousarray(stereo, np.float32)

    return mix
