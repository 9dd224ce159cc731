"""The residual optical flow between a frame and a roughly aligned reference.

Detail that is misaligned by a tenth of an input pixel is already half lost, and dense flow is
noisier than that. So a smooth flow field is used wherever it explains the frame almost as well.
"""

from typing import NamedTuple

import cv2
import numpy as np

from zoomsr.imaging.arrays import OPENCV_OPS, NDArray
from zoomsr.imaging.flow import StructureTensor
from zoomsr.reference.maps import (
    blur_image,
    blur_inliers,
    compute_inlier_weights,
    make_pixel_grid,
    sample_image,
    scale_coordinates,
)

MIN_DIS_SIZE = 16  # smaller images are padded
ILLUMINATION_SIGMA = 1.8  # cells; broader differences are attributed to lighting, not to motion
ZERO_FLOW_BIAS = 1.2  # as `FlowRegularization.smooth_flow_bias`, in favour of no flow at all


class FlowRegularization(NamedTuple):
    """Each Lucas-Kanade step is (window sigma in cells, damping per unit of squared error)."""

    smooth_steps: tuple[tuple[float, float], ...]
    local_steps: tuple[tuple[float, float], ...]
    smooth_flow_bias: float  # the factor by which dense flow must reduce squared error to be used
    min_explained_error: float  # the fraction that a step with a sigma of one cell must explain


RIGID = FlowRegularization(((16, 0.08), (10, 0.08)), ((4, 0.4), (2, 1.2), (1.2, 4)), 1.5, 0.3)
DEFORMABLE = FlowRegularization(((8, 0.08), (5, 0.15)), ((2, 0.6), (1.2, 2), (1.2, 2)), 1.2, 0.12)


def compute_dense_flow(
    frame: NDArray, reference: NDArray, patch_size: int, refinements: int, coarsest_scale: int = 10
) -> NDArray:
    """Return the (x, y) displacement from each pixel of `frame` to `reference`, by OpenCV's DIS.

    A larger `coarsest_scale` finds larger motion, but lets one large moving object dominate.
    """
    estimator = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    estimator.setCoarsestScale(coarsest_scale)
    estimator.setPatchSize(patch_size)
    estimator.setPatchStride(round(patch_size * 0.6))
    estimator.setGradientDescentIterations(12)
    estimator.setVariationalRefinementIterations(refinements)
    estimator.setVariationalRefinementAlpha(35)
    height, width = frame.shape
    padding = (0, max(MIN_DIS_SIZE - height, 0)), (0, max(MIN_DIS_SIZE - width, 0))
    first, second = (
        np.pad(cv2.convertScaleAbs(np.maximum(image, 0)), padding, "edge")
        for image in (frame, reference)
    )
    return np.asarray(estimator.calc(first, second, None)[:height, :width])  # type: ignore[call-overload]


class FlowRefiner:
    """Refines flow, in cells, against the input, whose aliasing gives subpixel edge positions."""

    def __init__(self, input_luma: NDArray, reference: NDArray, cell_size: int) -> None:
        """`reference` is `cell_size` times as large as `input_luma`, and low-passed to match it."""
        self._input_luma, self._reference, self._cell_size = input_luma, reference, cell_size
        self._cells = make_pixel_grid(input_luma.shape)
        self._gradients = [
            cv2.Sobel(reference, -1, *axis, ksize=1, scale=cell_size / 2)
            for axis in ((1, 0), (0, 1))
        ]

    def refine_flow(self, dense: NDArray, regularization: FlowRegularization) -> NDArray:
        """Return the better of `dense` and a smooth fit per cell, after Lucas-Kanade steps."""
        dense_error = self._compute_error(dense)
        smooth = self._fit_dominant_motion(dense, dense_error)
        # Where the initial map is already right, starting from zero gives temporally stable flow.
        zero_energy, smooth_energy = (
            blur_image(self._compute_error(flow) ** 2, 1) + 1 for flow in (0 * smooth, smooth)
        )
        improvement = np.exp(2 * blur_image(np.log(zero_energy / smooth_energy), 16))
        smooth *= _apply_soft_threshold(improvement, ZERO_FLOW_BIAS)[..., None]
        for sigma, damping in regularization.smooth_steps:
            smooth = smooth + self._compute_step(smooth, sigma, damping)[0]
        dense_energy, smooth_energy = (
            blur_image(error * error, 2) + 1 for error in (dense_error, self._compute_error(smooth))
        )
        dense_weight = _apply_soft_threshold(
            smooth_energy / dense_energy, regularization.smooth_flow_bias
        )
        flow = smooth + dense_weight[..., None] * (dense - smooth)
        for sigma, damping in regularization.local_steps:
            step, explained_error = self._compute_step(flow, sigma, damping)
            threshold = regularization.min_explained_error / sigma * (1 - dense_weight) + 1e-3
            flow += step * _apply_soft_threshold(explained_error, threshold)[..., None]
        return np.asarray(flow)

    def _fit_dominant_motion(self, flow: NDArray, error: NDArray) -> NDArray:
        """Return a smooth, robust fit to `flow`, weighted towards textured cells that match."""
        gx, gy = self._sample_gradients(flow)
        texture = blur_image(gx * gx + gy * gy, 1)
        confidence = texture / (texture + 10 * blur_image(error * error, 1) + 10) + 1e-4
        smooth = np.zeros_like(flow)
        for sigma, tolerance in ((40, 1), (16, 0.1)):
            dx, dy = cv2.split(flow - smooth)
            weights = confidence / (1 + (dx * dx + dy * dy) / tolerance)
            weighted_flow = blur_image(weights[..., None] * flow, sigma)
            smooth = weighted_flow / blur_image(weights, sigma)[..., None]
        return smooth

    def _compute_step(self, flow: NDArray, sigma: float, damping: float) -> tuple[NDArray, NDArray]:
        """Return a robust Lucas-Kanade step, and the fraction of local error that it explains."""
        error, gradients = self._compute_error(flow), np.array(self._sample_gradients(flow))
        weights = compute_inlier_weights(error)
        if sigma > 4:
            weights *= weights  # a wide window has enough samples to reject more
        weighted = weights * gradients
        products = *weighted * gradients, *weighted * error, weighted[0] * gradients[1]
        means = np.array([blur_image(term, sigma) for term in (*products, weights * error**2)])
        squares, errors, cross, energy = means[:2], means[2:4], means[4], means[5]
        aperture_damping = 0.024 / sigma * squares.sum(0)  # motion along an edge is unobservable
        step = StructureTensor(squares, cross).solve_flow_step(
            errors, damping * (0.3 + energy) + aperture_damping, OPENCV_OPS
        )
        return cv2.merge(list(step.clip(-0.5, 0.5))), (step * errors).sum(0) / (energy + 0.2)

    def _compute_error(self, flow: NDArray) -> NDArray:
        """Return the input minus the warped reference, without illumination differences."""
        warped = sample_image(self._reference, self._compute_coordinates(flow), cv2.INTER_CUBIC)
        error = self._input_luma - warped
        illumination = blur_inliers(error, ILLUMINATION_SIGMA, compute_inlier_weights(error))
        return np.asarray(error - illumination)

    def _sample_gradients(self, flow: NDArray) -> list[NDArray]:
        coordinates = self._compute_coordinates(flow)
        return [sample_image(gradient, coordinates) for gradient in self._gradients]

    def _compute_coordinates(self, flow: NDArray) -> NDArray:
        return scale_coordinates(self._cells + flow, self._cell_size)


def _apply_soft_threshold(values: NDArray, threshold: float | NDArray) -> NDArray:
    """Return smoothed weights near 0 below `threshold` and near 1 above it."""
    odds = np.square(np.square(np.square(np.minimum(values / threshold, 100))))
    return blur_image(odds / (1 + odds), 1)
