"""Warping a reference onto a patch of a frame: an initial coordinate map, refined by optical flow.

There are two grids. The fine grid is the output's pixels. A cell of the coarse grid is `cell_size`
fine pixels wide, which is about one input pixel.
"""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.reference.downsampling import apply_antialiasing_filter, downsample_bicubic
from zoomsr.reference.eye_view import Patch
from zoomsr.reference.flow import DEFORMABLE, RIGID, FlowRefiner, compute_dense_flow
from zoomsr.reference.maps import (
    blur_image,
    make_pixel_grid,
    resize_image,
    sample_image,
    sample_map,
    scale_coordinates,
    upsample_map,
)
from zoomsr.reference.photometric import PhotometricTransform

OVERSAMPLING = 1.4  # reference pixels per output pixel: more would alias, fewer would blur
# JPEG's matrix. Any would do, because `PhotometricTransform` fits the conversion to the frame's.
RGB_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114, 0], [-0.169, -0.331, 0.5, 128], [0.5, -0.419, -0.081, 128]]
)


class Reference(NamedTuple):
    """A high-resolution image in full-range YCbCr, resized to slightly oversample the output."""

    luma: NDArray
    chroma: NDArray  # [rows, columns, 2], at half resolution
    scale: tuple[float, float] = (1.0, 1.0)  # relative to the original image, in x and y
    wraps: bool = False  # the right edge continues into the left

    @classmethod
    def from_rgb(cls, rgb: NDArray, magnification: float) -> Reference:
        """Resize `rgb` for an output that has `magnification` pixels per pixel of it."""
        factor = min(magnification * OVERSAMPLING, 1)
        height, width = (max(round(length * factor), 2) for length in rgb.shape[:2])
        return cls.from_rgb_at_size(rgb.astype(np.float32), Size(width, height))

    @classmethod
    def from_rgb_at_size(cls, rgb: NDArray, size: Size) -> Reference:
        """Resize `rgb` to `size`. The planes keep its dtype: float32, or uint8 to save memory."""
        luma = Image.fromarray(cv2.transform(rgb, RGB_TO_YCBCR[:1]))
        luma = luma.resize(size, Image.Resampling.LANCZOS)
        shape = size.height // 2, size.width // 2
        chroma = [resize_image(cv2.transform(rgb, row[None]), shape) for row in RGB_TO_YCBCR[1:]]
        scale = size.width / rgb.shape[1], size.height / rgb.shape[0]
        return cls(np.asarray(luma), cv2.merge(chroma), scale)

    @property
    def period(self) -> int | None:
        return self.luma.shape[1] if self.wraps else None

    def sample_luma(self, coordinates: NDArray, interpolation: int) -> NDArray:
        luma = sample_image(self.luma, coordinates, interpolation, self.wraps)
        return luma.astype(np.float32, copy=False)

    def sample_chroma(self, coordinates: NDArray) -> list[NDArray]:
        factors = np.divide(self.chroma.shape[1::-1], self.luma.shape[::-1], dtype=np.float32)
        coordinates = scale_coordinates(coordinates, factors)
        chroma = sample_image(self.chroma, coordinates, cv2.INTER_CUBIC, self.wraps)
        return list(cv2.split(chroma.astype(np.float32, copy=False)))

    def compute_valid_mask(self, coordinates: NDArray) -> NDArray:
        """Return 1 where `coordinates` are inside the image, and 0 elsewhere."""
        (height, width), (x, y) = self.luma.shape, np.moveaxis(coordinates + 0.5, -1, 0)
        is_x_valid = self.wraps | (x >= 0) & (x <= width)
        return np.asarray(is_x_valid & (y >= 0) & (y <= height), np.float32)


class AlignedReference(NamedTuple):
    """A reference that is warped onto a patch and photometrically matched to it."""

    luma: NDArray
    chroma: NDArray | None
    valid_mask: NDArray  # coarse, 0 to 1: the upper limit of its blend weight
    coordinates: NDArray  # coarse: the position of each cell in the original image
    flow: NDArray  # coarse, in cells: the correction to the initial map


class AlignmentTarget:
    """A patch with the precomputed data for aligning any number of references to it."""

    def __init__(self, patch: Patch, mask: NDArray, is_deformable: bool = True) -> None:
        """`mask` is the subject's coarse mask. Flow is regularized less if it `is_deformable`."""
        self.patch, self.mask, self.is_deformable = patch, mask.astype(np.float32), is_deformable
        self.coarse_luma = downsample_bicubic(patch.luma, patch.cell_size)
        self.input_luma = self.coarse_luma if patch.input_luma is None else patch.input_luma
        chroma = [] if patch.chroma is None else list(patch.chroma)
        self._coarse_chroma = [resize_image(plane, mask.shape) for plane in chroma]
        self._cells = make_pixel_grid(mask.shape)
        self._flow_luma = self._resize_for_flow(patch.luma)

    def align_reference(
        self, reference: Reference, initial_map: NDArray, valid_mask: NDArray | None = None
    ) -> AlignedReference:
        """Align `reference`, given each cell's approximate (x, y) in its original image."""
        scale = np.array(reference.scale, np.float32)
        initial_map = scale_coordinates(initial_map, scale)
        if valid_mask is None:
            valid_mask = np.ones_like(self.mask)
        weights = self.mask * valid_mask * reference.compute_valid_mask(initial_map) + 1e-6
        flow = self._estimate_flow(reference, initial_map, weights)
        coordinates = sample_map(initial_map, self._cells + flow, reference.period)
        luma, chroma = self._warp_reference(reference, coordinates, weights)
        valid_mask = valid_mask * blur_image(reference.compute_valid_mask(coordinates), 1) ** 4
        coordinates = scale_coordinates(coordinates, 1 / scale)
        return AlignedReference(luma, chroma, valid_mask.astype(np.float32), coordinates, flow)

    def _estimate_flow(
        self, reference: Reference, initial_map: NDArray, weights: NDArray
    ) -> NDArray:
        cell_size = self.patch.cell_size
        fine_map = upsample_map(initial_map, cell_size, reference.period)
        warped = reference.sample_luma(fine_map, cv2.INTER_LINEAR)
        flow_luma = self._resize_for_flow(warped)
        flow_luma = match_contrast(
            flow_luma, self._flow_luma, resize_image(weights, flow_luma.shape)
        )
        if self.is_deformable:
            flow = compute_dense_flow(self._flow_luma, flow_luma, 6, 3)
            flow = resize_image(flow, weights.shape) / 2
        else:
            flow = compute_dense_flow(self._flow_luma, flow_luma, 6, 4, coarsest_scale=2)
        low_passed = apply_antialiasing_filter(warped, cell_size)
        coarse = sample_image(low_passed, scale_coordinates(self._cells + flow, cell_size))
        transform = PhotometricTransform([coarse], [self.input_luma], weights)
        refiner = FlowRefiner(self.input_luma, transform.transform_luma(low_passed, []), cell_size)
        return refiner.refine_flow(flow, DEFORMABLE if self.is_deformable else RIGID)

    def _resize_for_flow(self, luma: NDArray) -> NDArray:
        """Resize to the coarse grid, or to twice that for limbs, which are a few cells wide."""
        rows, columns = self.mask.shape
        if self.is_deformable:
            return blur_image(resize_image(luma, (2 * rows, 2 * columns)), 0.5)
        return resize_image(luma, (rows, columns))

    def _warp_reference(
        self, reference: Reference, coordinates: NDArray, weights: NDArray
    ) -> tuple[NDArray, NDArray | None]:
        patch = self.patch
        fine_map = upsample_map(coordinates, patch.cell_size, reference.period)
        luma, chroma = reference.sample_luma(fine_map, cv2.INTER_CUBIC), []
        if patch.chroma is not None:
            shape = patch.chroma.shape[1:]
            sites = make_pixel_grid(shape) + np.array(patch.chroma_offset, np.float32)
            cells = scale_coordinates(
                sites, np.divide(weights.shape, shape, dtype=np.float32)[::-1]
            )
            chroma = reference.sample_chroma(sample_map(coordinates, cells, reference.period))
        transform = PhotometricTransform(
            [resize_image(plane, weights.shape) for plane in (luma, *chroma)],
            [self.input_luma, *self._coarse_chroma],
            weights,
        )
        matched_chroma = transform.transform_chroma(luma, chroma) if chroma else None
        return transform.transform_luma(luma, chroma), matched_chroma


def match_contrast(image: NDArray, target: NDArray, weights: NDArray) -> NDArray:
    """Return `image` with the weighted mean and standard deviation of `target`."""
    weights = weights / weights.sum()
    means = [(weights * values).sum() for values in (target, image)]
    target_deviation, deviation = (
        np.sqrt((weights * np.square(values - mean)).sum() + 25)
        for values, mean in zip((target, image), means, strict=True)
    )
    return np.asarray((image - means[1]) * (target_deviation / deviation) + means[0])
