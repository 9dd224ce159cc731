"""Upscaling with premultiplied alpha, so that invisible colours do not bleed into visible ones.

Premultiplying over black would give the model a hard edge along every outline, which it would
sharpen more than the interpolated alpha, leaving a rim. So a frame is composited over a *matte*,
the alpha-weighted local mean of its own colours, and the matte is removed from the upscaled frame.
Alpha is taken relative to its local maximum, so uniformly translucent areas keep their contrast.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import ALPHA, Frame

MATTE_LEVEL = 2  # of the pyramid: a matte has a quarter of its plane's resolution
COARSER_LEVEL_WEIGHT = 1e-3  # fills a matte only where a level has almost no visible pixels
MAX_ALPHA_KERNEL = np.ones((17, 17), np.uint8)  # wider than the support of the pyramid's filters
EPSILON = 1e-6
MIN_ALPHA = 1 / 255
MIN_RELIABLE_WEIGHT = 0.5  # alpha relative to its local maximum


class _MattedFrame(NamedTuple):
    frame: Frame  # its colour planes are composited over the mattes; its alpha is unchanged
    mattes: dict[str, NDArray]  # by plane name, in 8-bit values, at a reduced resolution
    max_alpha: NDArray  # the smoothed local maximum, from 0 to 1, at a reduced resolution


class AlphaPremultiplier:
    """Premultiplies each frame once, for all the windows that contain it."""

    def __init__(self) -> None:
        self._cache = WeakKeyDictionary[Frame, _MattedFrame | None]()

    def apply_upscaler(
        self, upscale: Callable[[tuple[Frame, ...]], Frame], window: tuple[Frame, ...]
    ) -> Frame:
        """Return `upscale(window)` computed with premultiplied alpha, as a straight-alpha frame.

        The target is the middle frame. `upscale` must return an alpha plane if it is given one.
        """
        matted = [self._get_matted_frame(frame) for frame in window]
        pairs = zip(window, matted, strict=True)
        result = upscale(tuple(each.frame if each else frame for frame, each in pairs))
        middle = len(window) // 2
        target = matted[middle]
        return _remove_matte(result, window[middle], target) if target else result

    def _get_matted_frame(self, frame: Frame) -> _MattedFrame | None:
        """Return None if the alpha of `frame` is absent or constant."""
        if frame not in self._cache:
            is_uniform = ALPHA not in frame.planes or not np.ptp(frame.planes[ALPHA])
            self._cache.setdefault(frame, None if is_uniform else _composite_over_matte(frame))
        return self._cache[frame]


def _composite_over_matte(frame: Frame) -> _MattedFrame:
    planes, mattes, full_alpha = dict(frame.planes), {}, _get_alpha(frame)
    max_alpha = cv2.pyrDown(cv2.pyrDown(cv2.dilate(full_alpha, MAX_ALPHA_KERNEL)))
    max_alpha = np.maximum(max_alpha, MIN_ALPHA)
    for name in frame.pixel_format.planes[:-1]:
        values = _get_8bit_values(frame, name)
        alpha = _resize_like(full_alpha, values, cv2.INTER_AREA)
        mattes[name] = _compute_matte(values * alpha, alpha)
        matte, weight = _resize_like(mattes[name], values), alpha / _resize_like(max_alpha, values)
        planes[name] = _to_code_values(matte + (values - matte) * weight, frame, name)
    return _MattedFrame(replace(frame, planes=planes), mattes, max_alpha)


def _remove_matte(upscaled: Frame, source: Frame, matted: _MattedFrame) -> Frame:
    """Return `upscaled` with straight alpha.

    Dividing by a small weight would amplify the model's errors, so nearly invisible pixels fade to
    the bilinear interpolation of `source`.
    """
    planes, full_alpha = dict(upscaled.planes), _remove_ringing(upscaled, source)
    planes[ALPHA] = _to_code_values(255 * full_alpha, upscaled, ALPHA)
    for name in matted.mattes.keys() & planes.keys():
        values = _get_8bit_values(upscaled, name)
        alpha = _resize_like(full_alpha, values, cv2.INTER_AREA)
        matte = _resize_like(matted.mattes[name], values)
        weight = alpha / _resize_like(matted.max_alpha, values) + EPSILON
        straight, interpolated = (
            matte + (values - matte) / weight,
            _interpolate(source, name, values),
        )
        confidence = np.minimum(weight / MIN_RELIABLE_WEIGHT, 1) ** 2
        blended = interpolated + confidence * (straight - interpolated)
        planes[name] = _to_code_values(blended, upscaled, name)
    return replace(upscaled, planes=planes)


def _interpolate(source: Frame, name: str, template: NDArray) -> NDArray:
    """Return a plane resized with alpha weighting. Entirely invisible areas keep their colours."""
    values = _get_8bit_values(source, name)
    weight = _resize_like(_get_alpha(source), values, cv2.INTER_AREA) + EPSILON
    return _resize_like(values * weight, template) / _resize_like(weight, template)


def _remove_ringing(upscaled: Frame, source: Frame) -> NDArray:
    """Return the alpha of `upscaled`, exactly 0 or 1 between source pixels that all are.

    Interpolation overshoots, which would draw a faint second outline around a shape.
    """
    alpha = _get_alpha(upscaled)
    bilinear = _resize_like(_get_alpha(source), alpha)
    return np.where(np.minimum(bilinear, 1 - bilinear) < EPSILON, np.rint(bilinear), alpha)


def _compute_matte(premultiplied: NDArray, alpha: NDArray) -> NDArray:
    """Return the alpha-weighted local mean, with holes filled from coarser pyramid levels."""
    pyramid = [(premultiplied, alpha)]
    while len(pyramid) <= MATTE_LEVEL or pyramid[-1][1].size > 1:
        weighted_sum, weight = pyramid[-1]
        pyramid.append((cv2.pyrDown(weighted_sum), cv2.pyrDown(weight)))
    weighted_sum, weight = pyramid[-1]
    matte: NDArray = weighted_sum / weight
    for weighted_sum, weight in reversed(pyramid[MATTE_LEVEL:-1]):
        coarser = _resize_like(matte, weight)
        matte = (weighted_sum + COARSER_LEVEL_WEIGHT * coarser) / (weight + COARSER_LEVEL_WEIGHT)
    return matte


def _resize_like(plane: NDArray, template: NDArray, method: int = cv2.INTER_LINEAR) -> NDArray:
    return cv2.resize(plane, template.shape[::-1], interpolation=method)


def _get_alpha(frame: Frame) -> NDArray:
    return frame.planes[ALPHA] * np.float32(1 / frame.pixel_format.max_code_value)


def _get_8bit_values(frame: Frame, name: str) -> NDArray:
    return frame.planes[name] * np.float32(1 / frame.pixel_format.get_code_scale(name))


def _to_code_values(values: NDArray, frame: Frame, name: str) -> NDArray:
    pixel_format = frame.pixel_format
    code_values: NDArray = np.rint(values * pixel_format.get_code_scale(name))
    return code_values.clip(0, pixel_format.max_code_value).astype(pixel_format.dtype)
