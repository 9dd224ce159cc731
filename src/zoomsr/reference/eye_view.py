"""Reading patches from one eye of an upscaled frame, and adding residuals to it."""

from typing import NamedTuple

import numpy as np

from zoomsr.engine.protocols import OutputFormat
from zoomsr.imaging.arrays import OPENCV_OPS, NDArray
from zoomsr.imaging.frames import CB, CR, LUMA, Frame, Size
from zoomsr.imaging.regions import Region
from zoomsr.reference.maps import blur_image, resize_image

CELL_MULTIPLE = 4  # of a patch's dimensions, so that subsampled planes divide it and sizes recur
MIN_DETAIL_RMS = 1  # in 8-bit values


class Patch(NamedTuple):
    """A region of an upscaled frame as floats in the 8-bit range, made of whole cells."""

    luma: NDArray
    chroma: NDArray | None  # [2, rows, columns], subsampled as in the frame
    input_luma: NDArray | None  # one pixel per cell; None if the scale is not an integer
    cell_size: int  # in output pixels
    chroma_offset: tuple[float, ...] = (0.0, 0.0)  # from `PixelFormat.get_chroma_offset`


class Residual(NamedTuple):
    """Values to add to a patch."""

    luma: NDArray
    chroma: NDArray | None

    def compute_detail_mask(self, cell_size: int) -> NDArray:
        """Return whether each cell receives detail: a local RMS of at least `MIN_DETAIL_RMS`."""
        shape = tuple(length // cell_size for length in self.luma.shape)
        return np.asarray(blur_image(resize_image(self.luma**2, shape), 1) >= MIN_DETAIL_RMS**2)


class EyeView:
    """One eye of an upscaled frame, modified in place. Regions may extend past its edges."""

    def __init__(
        self, input_frame: Frame, output_frame: Frame, output_format: OutputFormat, eye_index: int
    ) -> None:
        projection = output_format.projection
        self._input, self._output, self._projection = input_frame, output_frame, projection
        self._input_eye, self._output_eye = (
            projection.get_eye_regions(frame.size)[eye_index]
            for frame in (input_frame, output_frame)
        )
        self.wraps, self.pixel_format = projection.wraps, output_frame.pixel_format
        self.size = Size(self._output_eye.width, self._output_eye.height)
        self.cell_size = max(round(self._output_eye.width / self._input_eye.width), 2)
        self._computed_regions = None  # None if the whole eye is
        if output_format.regions is not None:
            faces = [face.get_region(*self.size[::-1]) for face in projection.faces]
            self._computed_regions = [
                _shift_region(region, faces[face_index].left + x_offset, faces[face_index].top)
                for index, face_index, region in output_format.regions
                if index == eye_index
                for x_offset in self._get_seam_offsets(self.size.width)
            ]

    def select_region(self, region: Region) -> Region | None:
        """Return `region` clipped to the computed pixels and aligned for `read_patch`, or None."""
        parts = [region]
        if self._computed_regions is not None:
            parts = [region.intersect_with(computed) for computed in self._computed_regions]
        if not (parts := [part for part in parts if min(part.height, part.width) > 0]):
            return None
        tops, bottoms, lefts, rights = zip(*parts, strict=True)
        bounds = Region(min(tops), max(bottoms), min(lefts), max(rights))
        return bounds.align_to(CELL_MULTIPLE * self.cell_size)

    def read_patch(self, region: Region) -> Patch:
        frame, eye, cell_size = self._output, self._output_eye, self.cell_size
        chroma, input_luma = None, None
        if self.pixel_format.subsampling:
            chroma = np.array([self._read_plane(frame, eye, name, region) for name in (CB, CR)])
        if self._input_eye.scale_by(cell_size) == eye:
            cells = region.downscale_by(cell_size, cell_size)
            input_luma = self._read_plane(self._input, self._input_eye, LUMA, cells)
        luma = self._read_plane(frame, eye, LUMA, region)
        return Patch(luma, chroma, input_luma, cell_size, self.pixel_format.get_chroma_offset(CB))

    def add_residual(self, region: Region, residual: Residual) -> None:
        self.update_plane(LUMA, region, residual.luma)
        if residual.chroma is not None:
            for name, offset in zip((CB, CR), residual.chroma, strict=True):
                self.update_plane(name, region, offset)

    def update_plane(
        self, name: str, region: Region, offset: NDArray, gain: NDArray | None = None
    ) -> None:
        """Set `region` of a plane to `gain * plane + offset`. Both are resized to fit the plane."""
        subsampling = self.pixel_format.get_subsampling(name)
        plane = self._output_eye.downscale_by(*subsampling).crop_array(self._output.planes[name])
        region = region.downscale_by(*subsampling)
        codes = self._projection.crop_eye(plane, region)
        code_scale = np.float32(self.pixel_format.get_code_scale(name))
        values = resize_image(offset, codes.shape) * code_scale
        values += codes if gain is None else codes * resize_image(gain, codes.shape)
        OPENCV_OPS.quantize_into(values[None], codes[None], self.pixel_format.bit_depth)
        for x_offset in self._get_seam_offsets(plane.shape[1]):
            shifted = _shift_region(region, x_offset, 0)
            visible = shifted.intersect_with(Region.from_array(plane))
            if min(visible.height, visible.width) > 0:
                visible.crop_array(plane)[...] = visible.make_relative_to(shifted).crop_array(codes)

    def _get_seam_offsets(self, width: int) -> tuple[int, ...]:
        return (-width, 0, width) if self.wraps else (0,)

    def _read_plane(self, frame: Frame, eye: Region, name: str, region: Region) -> NDArray:
        subsampling = frame.pixel_format.get_subsampling(name)
        plane = eye.downscale_by(*subsampling).crop_array(frame.planes[name])
        codes = self._projection.crop_eye(plane, region.downscale_by(*subsampling))
        return np.asarray(codes * np.float32(1 / frame.pixel_format.get_code_scale(name)))


def _shift_region(region: Region, x: int, y: int) -> Region:
    return Region(region.top + y, region.bottom + y, region.left + x, region.right + x)
