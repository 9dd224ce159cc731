"""Matching a reference to a frame's exposure and white balance, by robust regression."""

import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.reference.maps import apply_high_pass, blur_image, resize_image

MAX_RIDGE = 2000  # squared 8-bit values: the regularization when the images are uncorrelated
SAMPLE_COUNT = 2000
PRIOR_GAIN = 0.9  # approximately limited range over full range
INLIER_THRESHOLDS = 12, 6, 3, 3  # in 8-bit values, for each iteration


class PhotometricTransform:
    """A tone curve and a colour matrix. Images are lists of planes: luma, then any Cb and Cr."""

    def __init__(self, reference: list[NDArray], frame: list[NDArray], weights: NDArray) -> None:
        """Fit aligned coarse images. `weights` is high where they should show the same content."""
        similarity = _compute_local_correlation(reference[0], frame[0]) ** 6
        # The best fit between unrelated images is a flat grey, which ruins the parts that match.
        ridge = MAX_RIDGE * float(1 - np.average(similarity, weights=weights)) ** 4
        weights = weights * (similarity + 0.005)
        indices = np.flatnonzero(weights > 0.01 * weights.max())
        indices = indices[:: len(indices) // SAMPLE_COUNT + 1]
        weights = weights.ravel()[indices]
        (luma, *chroma), targets = (
            [blur_image(plane, 1).ravel()[indices] - 128 for plane in planes]
            for planes in (reference, frame)
        )
        linear_terms = [np.ones_like(luma), luma, *chroma]
        cubic_terms = [*linear_terms, luma**2 / 128, luma**3 / 128**2]
        self._luma_coefficients = _fit_regression(cubic_terms, targets[0], weights, 1, 1 + ridge)
        self._chroma_coefficients = [
            _fit_regression(linear_terms, target, weights, 2 + index, 1 + ridge / 30)
            for index, target in enumerate(targets[1:])
        ]

    def transform_luma(self, luma: NDArray, chroma: list[NDArray]) -> NDArray:
        """Return the corrected luma, at any resolution. `chroma` may be subsampled."""
        offset, linear, *chroma_coefficients, square, cube = self._luma_coefficients
        x = luma - np.float32(128)
        result = ((x * (cube / 128**2) + square / 128) * x + linear) * x + (offset + 128)
        if chroma:
            result += resize_image(_mix_planes(chroma, chroma_coefficients), luma.shape)
        return np.asarray(result)

    def transform_chroma(self, luma: NDArray, chroma: list[NDArray]) -> NDArray:
        planes = [resize_image(luma, chroma[0].shape), *chroma]
        return np.array(
            [
                _mix_planes(planes, row) + (offset + 128)
                for offset, *row in self._chroma_coefficients
            ]
        )


def _mix_planes(planes: list[NDArray], coefficients: list[float]) -> NDArray:
    terms = zip(planes, coefficients, strict=True)
    return np.asarray(sum((plane - np.float32(128)) * coefficient for plane, coefficient in terms))


def _compute_local_correlation(a: NDArray, b: NDArray) -> NDArray:
    """Return the normalized cross-correlation, clipped to 0..1, which is invariant to exposure."""
    a, b = apply_high_pass(a, 3), apply_high_pass(b, 3)
    energies = (blur_image(a * a, 3) + 1) * (blur_image(b * b, 3) + 1)
    return np.asarray((blur_image(a * b, 3) / np.sqrt(energies)).clip(0, 1))


def _fit_regression(
    terms: list[NDArray], target: NDArray, weights: NDArray, prior_index: int, ridge: float
) -> list[float]:
    """Return coefficients for `terms`, the first of which is constant, by reweighted least squares.

    `ridge` regularizes them towards using term `prior_index` alone.
    """
    design = np.array(terms, np.float64)
    prior = PRIOR_GAIN * np.eye(len(terms))[prior_index]
    penalty = np.diag([1e-6] + [ridge] * (len(terms) - 1))
    coefficients, robust_weights = prior, weights
    for threshold in INLIER_THRESHOLDS:
        weighted = design * (robust_weights / (robust_weights.sum() + 1e-30))
        coefficients = np.linalg.solve(
            weighted @ design.T + penalty, weighted @ target + penalty @ prior
        )
        robust_weights = weights / (1 + ((coefficients @ design - target) / threshold) ** 2) ** 2
    return list(coefficients.tolist())
