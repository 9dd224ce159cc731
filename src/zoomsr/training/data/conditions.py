"""The kinds of footage that users bring, each as a random `Degradation`."""

from dataclasses import replace

import numpy as np
from PIL.Image import Resampling as Kernel

from zoomsr.imaging.frames import PixelFormat
from zoomsr.media.compress import Codec, Compression
from zoomsr.training.data.degrade import Degradation, Noise

# Footage that is upscaled x2 mostly comes straight from a camera or a disc. Footage that is
# upscaled further is small, and so was mostly downscaled from something sharper.
PROBABILITIES_AT_X2 = {
    "clean": 0.14,
    "compressed": 0.16,
    "aliased": 0.05,
    "soft": 0.27,
    "noisy": 0.17,
    "broadcast": 0.21,
}
PROBABILITIES_ABOVE_X2 = {
    "clean": 0.25,
    "compressed": 0.29,
    "aliased": 0.10,
    "soft": 0.22,
    "noisy": 0.05,
    "broadcast": 0.09,
}
CONDITIONS = list(PROBABILITIES_AT_X2)

# From a quantiser that is hard to see to one that destroys most detail.
QUANTISERS: dict[Codec, tuple[float, float]] = {
    "h264": (14, 36),
    "hevc": (14, 36),
    "vp9": (16, 58),
    "mpeg2video": (2, 22),
    "mjpeg": (2, 18),
}


PIXEL_FORMATS = {
    PixelFormat(): 0.80,
    PixelFormat(chroma_siting=(0.5, 0.5)): 0.04,
    PixelFormat(chroma_siting=(0, 0)): 0.02,
    PixelFormat(subsampling=(2, 1)): 0.06,
    PixelFormat(subsampling=(1, 1)): 0.08,
}


def draw_pixel_format(rng: np.random.Generator) -> PixelFormat:
    return _ParameterSampler(rng).draw_choice(PIXEL_FORMATS)


def draw_condition(scale: int, rng: np.random.Generator) -> str:
    return _ParameterSampler(rng).draw_choice(
        PROBABILITIES_AT_X2 if scale == 2 else PROBABILITIES_ABOVE_X2
    )


def draw_degradation(
    condition: str, scale: int, rng: np.random.Generator, pixel_format: PixelFormat | None = None
) -> Degradation:
    """Return a random degradation of `condition`, in `pixel_format` or else in a random one."""
    pixel_format, degradation = (
        pixel_format or draw_pixel_format(rng),
        _draw_steps(condition, scale, _ParameterSampler(rng)),
    )
    compressions = degradation.compressions
    if pixel_format.subsampling != (2, 2):  # DVDs and most encoders' builds have only 4:2:0
        compressions = tuple(_restrict_codec(step) for step in compressions)
    return replace(degradation, pixel_format=pixel_format, compressions=compressions)


def _restrict_codec(compression: Compression) -> Compression:
    """Return `compression`, or its H.264 equivalent if its codec supports only 4:2:0."""
    if compression.codec == "mjpeg":
        return compression
    quantiser = np.interp(compression.quantizer, QUANTISERS[compression.codec], QUANTISERS["h264"])
    return compression._replace(codec="h264", quantizer=float(quantiser))


def _draw_steps(condition: str, scale: int, sampler: _ParameterSampler) -> Degradation:
    match condition:
        case "clean":  # the SMFN paper's protocol
            return Degradation()
        case "compressed":
            codecs: dict[Codec, float] = {"h264": 0.72, "hevc": 0.08, "vp9": 0.12, "mjpeg": 0.08}
            return Degradation(
                kernel=sampler.draw_choice({Kernel.BICUBIC: 0.75, Kernel.LANCZOS: 0.25}),
                noise=sampler.draw_noise(sampler.draw_or_zero(0.15, 0, 4)),
                compressions=sampler.draw_compressions(codecs, 0.05, 0.95),
            )
        case "aliased":
            return Degradation(
                kernel=sampler.draw_choice(
                    {Kernel.BOX: 0.7, Kernel.HAMMING: 0.15, Kernel.NEAREST: 0.15}
                ),
                noise=sampler.draw_noise(sampler.draw_or_zero(0.15, 0, 8)),
                compressions=sampler.draw_compressions({"h264": 1}, 0, 0.5)
                if sampler.draw_bool(0.75)
                else (),
            )
        case "soft":
            was_upscaled = sampler.draw_bool(0.2)
            max_sigma = 0.6 if was_upscaled else 1.6 if sampler.draw_bool(0.8 / scale) else 1.1
            return Degradation(
                blur=sampler.draw_blur(0.25, max_sigma),
                kernel=sampler.draw_choice(
                    {Kernel.BICUBIC: 0.8, Kernel.BILINEAR: 0.1, Kernel.BOX: 0.1}
                ),
                previous_upscale=sampler.draw_uniform(1.2, 2.2) if was_upscaled else 1,
                noise=sampler.draw_noise(sampler.draw_or_zero(0.8, 0.5, 4)),
                sharpening=sampler.draw_or_zero(1.2 / scale, 0.2, 1),
                sharpening_radius=sampler.draw_uniform(0.7, 1.8),
                compressions=sampler.draw_compressions(
                    {"h264": 0.55, "hevc": 0.4, "vp9": 0.05}, 0.1, 0.7
                ),
            )
        case "noisy":
            codecs = {"h264": 0.7, "hevc": 0.15, "mjpeg": 0.15}
            return Degradation(
                blur=sampler.draw_blur(0, 0.9),
                noise=sampler.draw_noise(sampler.draw_uniform(3, 14)),
                sharpening=sampler.draw_or_zero(0.25, 0.2, 0.8),
                sharpening_radius=sampler.draw_uniform(0.7, 1.8),
                compressions=sampler.draw_compressions(codecs, 0, 0.6)
                if sampler.draw_bool(0.9)
                else (),
            )
        case _:
            return Degradation(
                blur=sampler.draw_blur(0, 0.8),
                bleeding=sampler.draw_or_zero(0.25, 0.5, 2.5),
                noise=sampler.draw_noise(sampler.draw_or_zero(0.85, 1, 7)),
                sharpening=sampler.draw_or_zero(0.6, 0.2, 0.9),
                sharpening_radius=sampler.draw_uniform(0.7, 1.8),
                interlaced=sampler.draw_bool(0.2),
                compressions=sampler.draw_compressions({"mpeg2video": 1}, 0.05, 0.75),
            )


class _ParameterSampler:
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def draw_bool(self, probability: float) -> bool:
        return self._rng.random() < probability

    def draw_uniform(self, low: float, high: float) -> float:
        return self._rng.uniform(low, high)

    def draw_or_zero(self, probability: float, low: float, high: float) -> float:
        return self.draw_uniform(low, high) if self.draw_bool(probability) else 0.0

    def draw_choice[T](self, probabilities: dict[T, float]) -> T:
        return list(probabilities)[
            self._rng.choice(len(probabilities), p=list(probabilities.values()))
        ]

    def draw_blur(self, low: float, high: float) -> tuple[float, float]:
        """Return Gaussian sigmas. Towards a panorama's poles, blur is stretched horizontally."""
        sigma = self.draw_uniform(low, high)
        return sigma * (1 + self.draw_or_zero(0.15, 0, 1.2)), sigma

    def draw_noise(self, deviation: float) -> Noise:
        if self.draw_bool(0.65):
            return Noise(deviation, deviation * self.draw_uniform(0.3, 1.25))
        return Noise(
            deviation * 0.7,
            deviation * self.draw_uniform(0.2, 0.8),
            luma_grain=self.draw_uniform(0.3, 0.9),
            chroma_grain=self.draw_uniform(0.4, 1.6),
            tilt=self.draw_uniform(-0.7, 0.5),
        )

    def draw_compressions(
        self, codecs: dict[Codec, float], min_severity: float, max_severity: float
    ) -> tuple[Compression, ...]:
        """Return one encoding at a severity within its `QUANTISERS`, and sometimes a second."""

        def draw_compression(codec: Codec, severity: float) -> Compression:
            low, high = QUANTISERS[codec]
            return Compression(
                codec, low + severity * (high - low), fast_preset=self.draw_bool(0.3)
            )

        first = draw_compression(
            self.draw_choice(codecs), self.draw_uniform(min_severity, max_severity)
        )
        return (
            (first, draw_compression("h264", self.draw_uniform(0.1, 0.6)))
            if self.draw_bool(0.15)
            else (first,)
        )
