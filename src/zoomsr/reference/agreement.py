"""The blend network's input: each reference's residual by frequency band, and agreement features.

Features are computed on the feature grid: coarse cells, or 2x2 blocks of them at a cell size of 2.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from zoomsr.imaging.arrays import Array, NDArray
from zoomsr.reference.alignment import AlignedReference, AlignmentTarget
from zoomsr.reference.blur_matching import match_blur
from zoomsr.reference.downsampling import downsample_bicubic
from zoomsr.reference.maps import (
    apply_high_pass,
    blur_image,
    blur_inliers,
    compute_inlier_weights,
    resize_image,
)

ENERGY_FLOOR = 0.05  # squared 8-bit values
ILLUMINATION_SIGMA, COLOUR_CAST_SIGMA = 3, 5  # cells; broader differences are never transferred
# The reference's high-band energy over the frame's, between which its weight rises from 0 to 1.
MIN_SHARPNESS, FULL_SHARPNESS = 0.6, 0.9
MAX_RESIDUAL = 14  # in 8-bit values, where the input is flat
NOISE_SIGMA, GLYPH_RADIUS = 8, 2  # cells

type Feature = NDArray | float  # a map, or one value for the whole patch


class ResidualBands(NamedTuple):
    """Each band is the reference minus the frame. The first axis indexes references."""

    low: Array  # coarse: the band that the input resolves
    fine: Array  # [references, 2, rows, columns]: the middle and high bands
    chroma: Array | None  # [references, 2 bands, 2 planes, rows, columns]
    features: Array  # [references, features, feature rows, feature columns]
    valid_mask: Array  # [references, feature rows, feature columns]
    reconstruction_error: Array  # coarse, with no first axis: input minus downsampled frame


class _Candidate(NamedTuple):
    low: NDArray
    fine: list[NDArray]
    chroma: NDArray | None
    features: list[Feature]
    valid_mask: NDArray
    confidence: NDArray


def compute_residual_bands(
    target: AlignmentTarget, references: Sequence[AlignedReference]
) -> ResidualBands:
    estimator = _AgreementEstimator(target)
    candidates = [estimator.evaluate_reference(item) for item in references]
    frame_features = estimator.compute_frame_features()
    consensus_features = estimator.compute_consensus_features(candidates)
    rows = [
        [*candidate.features, *consensus, *frame_features]
        for candidate, consensus in zip(candidates, consensus_features, strict=True)
    ]
    features = np.empty((len(rows), len(rows[0]), *estimator.shape), np.float32)
    for planes, row in zip(features, rows, strict=True):
        for plane, values in zip(planes, row, strict=True):
            plane[...] = values
    has_chroma = target.patch.chroma is not None
    return ResidualBands(
        np.array([candidate.low for candidate in candidates]),
        np.array([candidate.fine for candidate in candidates]),
        np.array([candidate.chroma for candidate in candidates]) if has_chroma else None,
        features,
        np.array([candidate.valid_mask for candidate in candidates]),
        estimator.reconstruction_error,
    )


class _AgreementEstimator:
    def __init__(self, target: AlignmentTarget) -> None:
        self._target, self._patch = target, target.patch
        block_size = 2 if target.patch.cell_size == 2 else 1
        self.shape = tuple(length // block_size for length in target.coarse_luma.shape)
        self.reconstruction_error = target.input_luma - target.coarse_luma
        self._mask = resize_image(target.mask, self.shape)
        self._smooth = self._remove_high_band(target.patch.luma)
        self._edges = target.patch.luma - self._smooth
        self._contrast = apply_high_pass(target.input_luma, 1)
        self._edge_energy = self._compute_energy(self._edges)
        self._contrast_energy = self._compute_energy(self._contrast)

    def compute_frame_features(self) -> list[Feature]:
        patch, error = self._patch, self.reconstruction_error
        error_energy = self._compute_energy(error)
        # The upscaler's change to the input shows whether it treated it as blurred or as noisy.
        sharpening = (error * self._contrast).mean() / (self._contrast_energy.mean() + 1)
        energies: list[Feature] = [
            self._edge_energy,
            self._contrast_energy,
            error_energy,
            _compute_geometric_mean(error_energy, self._mask),
        ]
        flags = patch.input_luma is None, patch.chroma is None, self._target.is_deformable
        log_scale = np.log2(patch.cell_size) - 2
        return [*map(_compress_energy, energies), 5 * sharpening, log_scale, *map(float, flags)]

    def evaluate_reference(self, unblurred: AlignedReference) -> _Candidate:
        target, compute_energy = self._target, self._compute_energy
        reference = match_blur(target, unblurred)
        valid_mask = resize_image(reference.valid_mask, self.shape)
        coarse = downsample_bicubic(reference.luma, self._patch.cell_size)
        difference = coarse - target.coarse_luma
        inlier_weights = compute_inlier_weights(difference)
        illumination = blur_inliers(difference, ILLUMINATION_SIGMA, inlier_weights)
        low = difference - illumination
        smooth = self._remove_high_band(reference.luma)
        edges = reference.luma - smooth
        middle = smooth - self._smooth - resize_image(illumination, smooth.shape)
        high = edges - self._edges

        residual, blur_features = self._fit_input_blur(coarse, reference.valid_mask, inlier_weights)
        residual_energy = compute_energy(residual)
        raw_energy = compute_energy(low - self.reconstruction_error)
        confidence = valid_mask / np.square(residual_energy + 0.5)
        edge_energy, edge_covariance = compute_energy(edges), compute_energy(edges, self._edges)
        weights = (self._mask + 1e-3) * valid_mask
        weights /= residual_energy + 0.05 * self._contrast_energy + 1
        sharpness = ((weights * edge_energy).sum() + 1e-6) / (
            (weights * self._edge_energy).sum() + 1e-6
        )
        contrast = apply_high_pass(coarse, 1)
        contrast_energy = compute_energy(contrast)
        contrast_covariance = compute_energy(contrast, self._contrast)
        chroma, chroma_energies = self._split_chroma_bands(reference, inlier_weights)
        energies: list[Feature] = [
            residual_energy,
            _compute_local_geometric_mean(residual_energy, 2),
            _compute_local_geometric_mean(residual_energy, 6),
            _compute_geometric_mean(residual_energy, self._mask * valid_mask),
            *(raw_energy, edge_energy, contrast_energy, *chroma_energies),
            *map(compute_energy, (apply_high_pass(residual, 0.8), low, illumination, middle, high)),
            *self._compute_flow_roughness(reference.flow),
        ]
        features: list[Feature] = [
            *map(_compress_energy, energies),
            *_compute_correlations(edge_covariance, edge_energy, self._edge_energy),
            *_compute_correlations(contrast_covariance, contrast_energy, self._contrast_energy),
            *blur_features,
            float(np.log(sharpness).clip(-2, 3)),
            valid_mask,
            *_compute_change_features(residual_energy, contrast_energy, valid_mask),
            _compress_energy(compute_energy(unblurred.luma - reference.luma)),
        ]
        sharp_weight = np.clip((sharpness - MIN_SHARPNESS) / (FULL_SHARPNESS - MIN_SHARPNESS), 0, 1)
        # A clear mismatch is masked out, whatever the network predicts out of distribution.
        mismatch = raw_energy / (MAX_RESIDUAL**2 + 2 * self._contrast_energy)
        valid_mask = valid_mask * np.float32(sharp_weight) / (1 + mismatch**4)
        return _Candidate(low, [middle, high], chroma, features, valid_mask, confidence)

    def compute_consensus_features(self, candidates: list[_Candidate]) -> list[list[Feature]]:
        """Return each reference's deviation from the weighted mean of all, and its weight.

        References that are aligned independently and still agree are probably right.
        """
        if len(candidates) == 1:
            return [[_compress_energy(0.0), _compress_energy(0.0), 2.0]]
        weights = np.array([candidate.confidence for candidate in candidates]) + 1e-12
        weights /= weights.sum(0)
        columns = []
        for bands in ([c.low for c in candidates], [c.fine[1] for c in candidates]):
            pairs = zip(weights, bands, strict=True)
            mean = sum(resize_image(weight, band.shape) * band for weight, band in pairs)
            columns.append([_compress_energy(self._compute_energy(band - mean)) for band in bands])
        return [list(row) for row in zip(*columns, 2 * weights, strict=True)]

    def _fit_input_blur(
        self, coarse: NDArray, valid_mask: NDArray, inlier_weights: NDArray
    ) -> tuple[NDArray, list[float]]:
        """Fit a two-band filter from the reference to the input; return its residual and gains."""
        error = self._target.input_luma - coarse
        error -= blur_inliers(error, ILLUMINATION_SIGMA, inlier_weights)
        narrow, wide = blur_image(coarse, 0.8), blur_image(coarse, 2)
        bands = np.array([coarse - narrow, narrow - wide]).reshape(2, -1)
        residual, gains = error, np.zeros(2, np.float32)
        for _ in range(2):
            weights = (self._target.mask * valid_mask / (blur_image(residual**2, 2) + 2)).ravel()
            weighted = bands * (weights / (weights.sum() + 1e-6))
            ridge = 0.2 * np.eye(2, dtype=np.float32)
            gains = np.linalg.solve(weighted @ bands.T + ridge, weighted @ error.ravel())
            residual = error - (gains @ bands).reshape(error.shape)
        return residual, list((2 * gains).clip(-3, 3).tolist())

    def _split_chroma_bands(
        self, reference: AlignedReference, inlier_weights: NDArray
    ) -> tuple[NDArray | None, list[Feature]]:
        """Return the two chroma bands, and the energies of the colour cast and of those bands."""
        if self._patch.chroma is None or reference.chroma is None:
            return None, [0.0] * 3
        cell_size = len(reference.chroma[0]) / len(inlier_weights)
        planes = []
        for difference in reference.chroma - self._patch.chroma:
            coarse = resize_image(difference, inlier_weights.shape)
            cast = blur_inliers(coarse, COLOUR_CAST_SIGMA, inlier_weights)
            cast, smooth = resize_image(cast, difference.shape), blur_image(difference, cell_size)
            planes.append([cast, smooth - cast, difference - smooth])
        energies: list[Feature] = [
            self._compute_energy(cb) + self._compute_energy(cr)
            for cb, cr in zip(*planes, strict=True)
        ]
        return np.array(planes).swapaxes(0, 1)[1:], energies

    def _compute_flow_roughness(self, flow: NDArray) -> list[NDArray]:
        """Return the energy of the flow's high frequencies at two scales."""
        components = (cv2.split(30 * apply_high_pass(flow, sigma) / sigma) for sigma in (1.5, 8))
        return [self._compute_energy(x) + self._compute_energy(y) for x, y in components]

    def _compute_energy(self, a: NDArray, b: NDArray | None = None) -> NDArray:
        """Return the local mean of `a * b`, or of `a * a`, on the feature grid."""
        return cv2.GaussianBlur(resize_image(a * (a if b is None else b), self.shape), (3, 3), 0)

    def _remove_high_band(self, luma: NDArray) -> NDArray:
        return blur_image(luma, max(0.25 * self._patch.cell_size, 0.6))


def _compute_change_features(
    residual_energy: NDArray, contrast_energy: NDArray, valid_mask: NDArray
) -> list[NDArray]:
    """Return the evidence for changed content, such as another digit on a sign.

    It is the residual's energy relative to the noise and to the contrast, with the maximum of each
    over a glyph. Noise is measured in the textured cells nearby, where it is largest.
    """
    contrast_energy = blur_image(contrast_energy, 1.2) + 1
    log_energy, weights = np.log(residual_energy + 1), contrast_energy * valid_mask + 1e-6
    log_noise = blur_image(weights * log_energy, NOISE_SIGMA) / blur_image(weights, NOISE_SIGMA)
    over_noise = log_energy - log_noise
    over_contrast = log_energy - np.log(np.exp(log_noise) + 0.03 * contrast_energy + 4)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * GLYPH_RADIUS + 1,) * 2)
    return [over_noise, *(cv2.dilate(ratio, kernel) for ratio in (over_noise, over_contrast))]


def _compute_correlations(covariance: NDArray, a: NDArray, b: NDArray) -> list[NDArray]:
    """Normalize `covariance` by the energies `a` and `b`, in a narrow and a wide window."""
    wide = [blur_image(energy, 3) for energy in (covariance, a, b)]
    return [
        2 * ab / np.sqrt((aa + ENERGY_FLOOR) * (bb + ENERGY_FLOOR))
        for ab, aa, bb in ((covariance, a, b), wide)
    ]


def _compute_geometric_mean(energy: NDArray, weights: NDArray) -> float:
    logarithms = np.log(energy[::2, ::2] + ENERGY_FLOOR)
    return float(np.exp(np.average(logarithms, weights=weights[::2, ::2] + 1e-6)))


def _compute_local_geometric_mean(energy: NDArray, sigma: float) -> NDArray:
    return np.asarray(np.exp(blur_image(np.log(energy + ENERGY_FLOOR), sigma)))


def _compress_energy(energy: Feature) -> NDArray:
    return np.asarray(np.log(energy + ENERGY_FLOOR) / 2 - 0.5)
