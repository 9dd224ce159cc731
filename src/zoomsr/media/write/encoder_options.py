"""Map quality, preset, level and bit rate to each encoder's own options."""

import os
from collections.abc import Callable
from typing import NamedTuple

from zoomsr.media.video_metadata import CHROMA_SITINGS, VideoStreamMetadata
from zoomsr.media.write.levels import MEGA, LevelConstraints, VbvParameters

Options = dict[str, str]

SVT_MAX_BIT_RATE = 100 * MEGA
MAX_QP = 51  # of H.264 and HEVC, whose scale --crf follows on hardware encoders
MAX_AV1_QP = 255
QP_TO_LAMBDA = 118  # FFmpeg's unit for `global_quality` under the qscale flag
H264_HIGH_PROFILE = "100"
# x265 allocates about 300 MB for each 8K frame in its lookahead, B-frame and frame-thread queues.
X265_SHORT_QUEUE = {"rc-lookahead": "1", "bframes": "0", "frame-threads": "1"}


class EncoderRequest(NamedTuple):
    """Encoder-independent parameters."""

    codec: str
    video_metadata: VideoStreamMetadata
    crf: float | None  # None if the encode is lossless, or targets `vbv.bit_rate`
    preset: str | None
    lossless: bool
    constraints: LevelConstraints
    vbv: VbvParameters | None
    has_explicit_bit_rate: bool  # `vbv` derives from --bitrate or --target, not from the level
    large_blocks: bool = False
    short_queue: bool = False
    keyframe_interval: int | None = None
    max_b_frames: int | None = None


def build_encoder_options(family: str, request: EncoderRequest) -> Options:
    """Return the FFmpeg options for `request`.

    `family` is a software encoder's name, or the suffix of a hardware encoder's, such as "nvenc".
    """
    options = OPTION_BUILDERS.get(family, _build_vbr_options)(request)
    options.setdefault("g", _format_number(request.keyframe_interval))
    if request.codec == "h264":
        options["bf"] = _format_number(request.max_b_frames)
    pixel_format = request.video_metadata.pixel_format
    if pixel_format.subsampling not in (None, (1, 1)):
        siting_names = {position: name for name, position in CHROMA_SITINGS.items()}
        options["chroma_sample_location"] = siting_names[pixel_format.chroma_siting]
    return {name: value for name, value in options.items() if value}


def _build_x264_options(request: EncoderRequest) -> Options:
    parameters = {
        "stitchable": "1",
        "cpu-independent": "1",  # its AVX-512 code is otherwise nondeterministic
        **_build_hdr_parameters(request.video_metadata, "mastering-display", "cll"),
    }
    quality = {"crf": _format_number(request.crf), **_build_vbv_options(request.vbv)}
    return {
        **({"qp": "0"} if request.lossless else quality),
        "preset": request.preset or "",
        "level": _get_level_name(request),
        "forced-idr": "1",
        "x264-params": _join_parameters(parameters),
    }


def _build_x265_options(request: EncoderRequest) -> Options:
    level, high_tier, max_bit_rate, _ = request.constraints
    vbv = request.vbv
    if level and high_tier and max_bit_rate and vbv:
        # x265 declares the High tier only if `maxrate` requires it. If a chunk's does not, the
        # concatenated chunks must stay within the Main tier.
        main_limit = level.main_tier_mbps * MEGA
        if vbv.bit_rate < main_limit + 1000:
            vbv = VbvParameters(*(bits * main_limit // max_bit_rate for bits in vbv))
    parameters = {
        "log-level": "none",
        "info": "0",  # it would write the CPU count into headers that all chunks must share
        "lossless": f"{request.lossless:d}",
        "level-idc": _get_level_name(request) or "8.5",  # the unconstrained level
        **_build_hdr_parameters(request.video_metadata, "master-display", "max-cll"),
    }
    if request.large_blocks:
        parameters["min-cu-size"] = "32"
    if request.short_queue:
        parameters |= X265_SHORT_QUEUE
    if request.keyframe_interval:
        parameters["open-gop"] = "0"
    return {
        "crf": _format_number(request.crf),
        **_build_vbv_options(vbv),
        "preset": request.preset or "",
        "forced-idr": "1",
        "x265-params": _join_parameters(parameters),
    }


def _build_svt_av1_options(request: EncoderRequest) -> Options:
    os.environ.setdefault("SVT_LOG", "0")  # it prints its configuration to stderr for each chunk
    parameters = {"tier": f"{request.constraints.high_tier:d}"} | _build_hdr_parameters(
        request.video_metadata, "mastering-display", "content-light", decimal=True
    )
    options = {"crf": _format_number(request.crf), "preset": request.preset or ""}
    if request.vbv and (request.has_explicit_bit_rate or request.vbv.bit_rate <= SVT_MAX_BIT_RATE):
        options["maxrate"] = str(min(request.vbv.bit_rate, SVT_MAX_BIT_RATE))
        parameters["mbr-overshoot-pct"] = "25"
    level = _get_level_name(request).replace(".", "")
    return options | {"level": level, "svtav1-params": _join_parameters(parameters)}


def _build_vp9_options(request: EncoderRequest) -> Options:
    return {
        **({"lossless": "1"} if request.lossless else {"crf": _format_number(request.crf)}),
        "b": str(request.vbv.bit_rate if request.vbv else 0),  # a maximum when `crf` is set
        "cpu-used": request.preset or "",
        "row-mt": "1",
    }


def _build_prores_options(request: EncoderRequest) -> Options:
    is_444 = request.video_metadata.pixel_format.subsampling == (1, 1)
    return {"profile": "4444" if is_444 else "hq"}


def _build_dnxhr_options(request: EncoderRequest) -> Options:
    if request.video_metadata.pixel_format.subsampling == (1, 1):
        return {"profile": "dnxhr_444"}
    return {"profile": "dnxhr_hq" if request.video_metadata.bit_depth == 8 else "dnxhr_hqx"}


def _build_nvenc_options(request: EncoderRequest) -> Options:
    """Return NVENC's options. Without a level and `maxrate`, it limits `cq` to a low level's rate.

    FFmpeg discards `bufsize` under `cq`, so a binding bit rate limit uses VBR with a minimum QP.
    """
    if request.has_explicit_bit_rate or request.constraints.is_rate_limited:
        rate_control = _build_vbr_options(request) | {"qmin": _get_qp(request)}
    else:
        max_rate = _build_vbv_options(request.vbv).get("maxrate", "")
        rate_control = {"cq": _format_number(request.crf), "maxrate": max_rate}
    tiers = {"hevc": ("main", "high"), "av1": ("0", "1")}.get(request.codec, ("", ""))
    return rate_control | {
        "rc": "vbr",
        "preset": request.preset or "",
        "level": _get_level_name(request),
        "tier": tiers[request.constraints.high_tier],
        "forced-idr": "1",
    }


def _build_qsv_options(request: EncoderRequest) -> Options:
    """Return Quick Sync's options. Not every chip supports capped quality, so it is not default."""
    return {
        **(_build_vbr_options(request) if request.has_explicit_bit_rate else {}),
        "global_quality": _format_number(round(request.crf or 0)),
        "preset": request.preset or "",
        "level": _get_level_name(request).replace(".", ""),
        "tier": _get_hevc_tier(request),
        "forced_idr": "1",
    }


def _build_amf_options(request: EncoderRequest) -> Options:
    """Return AMF's options. QVBR requires pre-analysis, which supports only 8-bit video."""
    if request.video_metadata.bit_depth == 8:
        quality_level = _format_number(round(MAX_QP + 1 - (request.crf or 0)))  # higher is better
        rate_control = {"rc": "qvbr", "preanalysis": "1", "qvbr_quality_level": quality_level}
    else:
        rate_control = {"rc": "vbr_peak"} | dict.fromkeys(
            ("min_qp_i", "min_qp_p"), _get_qp(request)
        )
    return {
        **_build_vbr_options(request),
        **rate_control,
        "quality": request.preset or "",
        "level": _get_level_name(request),
        "profile_tier": _get_hevc_tier(request),
        "forced_idr": "1",
    }


def _build_video_toolbox_options(request: EncoderRequest) -> Options:
    if request.crf is None:
        return _build_vbr_options(request)
    quality = _get_quality_percent(request.crf) * QP_TO_LAMBDA
    return {"flags": "+qscale", "global_quality": str(quality)}


def _build_media_foundation_options(request: EncoderRequest) -> Options:
    """Return Media Foundation's options. Its defaults are a software encoder and H.264 Baseline."""
    options = {"hw_encoding": "1", "profile": H264_HIGH_PROFILE if request.codec == "h264" else ""}
    if request.crf is None:
        return options | _build_vbr_options(request) | {"rate_control": "pc_vbr"}
    return options | {"rate_control": "quality", "quality": str(_get_quality_percent(request.crf))}


def _build_vbr_options(request: EncoderRequest) -> Options:
    """Return VBR options with a mean below `maxrate`; if the two are equal, encoders add filler."""
    if not request.vbv:
        return {}
    return _build_vbv_options(request.vbv) | {"b": str(request.vbv.bit_rate * 3 // 4)}


def _build_vbv_options(vbv: VbvParameters | None) -> Options:
    if not vbv:
        return {}
    max_rate, buffer_size = (min(max(bits, 1000), 2**31 - 1) for bits in vbv)  # at least 1 kbit
    return {"maxrate": str(max_rate), "bufsize": str(buffer_size)}


def _get_level_name(request: EncoderRequest) -> str:
    return request.constraints.level.name if request.constraints.level else ""


def _get_hevc_tier(request: EncoderRequest) -> str:
    return ("main", "high")[request.constraints.high_tier] if request.codec == "hevc" else ""


def _get_qp(request: EncoderRequest) -> str:
    scale = MAX_AV1_QP / MAX_QP if request.codec == "av1" else 1
    return str(round((request.crf or 0) * scale))


def _get_quality_percent(crf: float) -> int:
    """Return a quality that increases from 1 to 100 as `crf` decreases."""
    return max(round(100 * (1 - crf / MAX_QP)), 1)


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:g}"


def _build_hdr_parameters(
    video_metadata: VideoStreamMetadata, display_key: str, light_key: str, *, decimal: bool = False
) -> Options:
    """Return HDR10 metadata as encoder parameters, because encoders ignore it on frames."""
    parameters = {}
    if mastering_display := video_metadata.mastering_display:
        values: list[float] = [*mastering_display.to_sei_values()]
        if decimal:
            values = [value / (50000 if index < 8 else 10000) for index, value in enumerate(values)]
        parameters[display_key] = "G({},{})B({},{})R({},{})WP({},{})L({},{})".format(*values)
    if video_metadata.content_light_level:
        parameters[light_key] = "{},{}".format(*video_metadata.content_light_level)
    return parameters


def _join_parameters(parameters: Options) -> str:
    return ":".join(f"{key}={value}" for key, value in parameters.items())


OPTION_BUILDERS: dict[str, Callable[[EncoderRequest], Options]] = {
    "libx264": _build_x264_options,
    "libx265": _build_x265_options,
    "libsvtav1": _build_svt_av1_options,
    "libvpx-vp9": _build_vp9_options,
    "prores_ks": _build_prores_options,
    "dnxhd": _build_dnxhr_options,
    "ffv1": lambda _: {"level": "3", "g": "1", "slicecrc": "1"},
    "rawvideo": lambda _: {},
    "nvenc": _build_nvenc_options,
    "qsv": _build_qsv_options,
    "amf": _build_amf_options,
    "videotoolbox": _build_video_toolbox_options,
    "mf": _build_media_foundation_options,
}
