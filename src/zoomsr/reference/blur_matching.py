"""Blurring a reference wherever the frame has defocus or motion blur, so that the blur is kept.

The blur is estimated along each axis from the ratio of high-frequency energy between the input and
the downsampled reference. Unlike a residual, that ratio is not affected by misalignment.
"""

from itertools import pairwise

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.reference.alignment import AlignedReference, AlignmentTarget
from zoomsr.reference.downsampling import downsample_bicubic
from zoomsr.reference.maps import blur_image, resize_image

BLUR_SIGMAS = 0.5, 0.8, 1.3, 2.2  # in cells; the blur is interpolated between these and 0
WINDOW_SIGMA = 4  # cells
ENERGY_FLOOR = 30  # squared 8-bit values; compression removes weaker detail, which is not blur
BLURRED_RATIO, RATIO_TRANSITION = 0.65, 0.2  # the input's energy over the reference's
# A photograph of a scene should make up for a video camera's softness, which is uniform. So there,
# ratios are relative to the sharpest part of the patch, unless that is below this ratio too.
MIN_CAMERA_RATIO = 0.35
SECOND_DIFFERENCE = np.array([1, -2, 1], np.float32)


def match_blur(target: AlignmentTarget, reference: AlignedReference) -> AlignedReference:
    """Return `reference` with the frame's local blur. Sharp areas are unchanged."""
    weights = target.mask * reference.valid_mask + 1e-3
    weight_sums = blur_image(weights, WINDOW_SIGMA)

    def compute_energy(luma: NDArray, axis: int) -> NDArray:
        curvature = _filter_axis(luma, SECOND_DIFFERENCE, axis)
        return blur_image(weights * curvature**2, WINDOW_SIGMA) / weight_sums + ENERGY_FLOOR

    coarse = downsample_bicubic(reference.luma, target.patch.cell_size)
    input_energies = [compute_energy(target.input_luma, axis) for axis in (0, 1)]
    energies = np.array([compute_energy(coarse, axis) for axis in (0, 1)])
    ratios = input_energies / energies
    if not target.is_deformable and (is_textured := energies > 4 * ENERGY_FLOOR).any():
        ratios /= np.clip(np.quantile(ratios[is_textured], 0.9), MIN_CAMERA_RATIO, 1)
    luma, chroma = reference.luma, reference.chroma
    for axis in (0, 1):
        confidence = ((BLURRED_RATIO - ratios[axis]) / RATIO_TRANSITION + 0.5).clip(0, 1)
        if not confidence.any():
            continue
        blurred = (compute_energy(_blur_axis(coarse, sigma, axis), axis) for sigma in BLUR_SIGMAS)
        excess = [np.log(energy / input_energies[axis]) for energy in (energies[axis], *blurred)]
        # The fractional index into (0, *BLUR_SIGMAS) at which the two energies are equal.
        levels = sum((a / np.maximum(a - b, 1e-3)).clip(0, 1) for a, b in pairwise(excess))
        luma = _apply_blur_levels(luma, confidence * levels, axis)
        if chroma is not None:
            chroma = np.array([_apply_blur_levels(p, confidence * levels, axis) for p in chroma])
    return reference._replace(luma=luma, chroma=chroma)


def _apply_blur_levels(plane: NDArray, levels: NDArray, axis: int) -> NDArray:
    cell_size, result = plane.shape[axis] / levels.shape[axis], plane
    for step, sigma in enumerate(BLUR_SIGMAS[: int(np.ceil(levels.max()))]):
        weights = resize_image((levels - step).clip(0, 1), plane.shape)
        result = result + weights * (_blur_axis(plane, sigma * cell_size, axis) - result)
    return result


def _blur_axis(plane: NDArray, sigma: float, axis: int) -> NDArray:
    return _filter_axis(plane, cv2.getGaussianKernel(2 * round(2.5 * sigma) + 1, sigma), axis)


def _filter_axis(plane: NDArray, kernel: NDArray, axis: int) -> NDArray:
    kernel = kernel.reshape((1, -1) if axis else (-1, 1))
    return cv2.filter2D(plane, -1, kernel, borderType=cv2.BORDER_REPLICATE)
