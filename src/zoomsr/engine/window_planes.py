"""A model's input: one face of a window's frames, padded, on the device."""

from dataclasses import dataclass

from zoomsr.imaging.arrays import Array, Ops
from zoomsr.imaging.frames import CB, PixelFormat, Size
from zoomsr.imaging.regions import Region
from zoomsr.imaging.resample import SamplingAxis, resample_region


@dataclass(frozen=True)
class WindowPlanes:
    """Floats on the 8-bit scale. The target frame comes first, and may be the only one.

    Regions are in luma pixels from the face's top left corner.
    """

    luma: Array  # [frames, 1, height, width]
    chroma: Array | None  # [frames, 2, height, width], subsampled as in `pixel_format`
    region: Region  # that the planes cover
    size: Size  # of the face, without padding
    pixel_format: PixelFormat
    factor: float  # the overall scale factor, after the model's output is resampled

    def resample_chroma(self, region: Region, step: int, frames: slice, ops: Ops) -> Array:
        """Return the chroma of `region`, sampled at the centre of each `step` x `step` block."""
        assert self.chroma is not None
        height, width = self.pixel_format.get_plane_shape(CB, self.size)
        x_offset, y_offset = self.pixel_format.get_chroma_offset(CB)
        rows = SamplingAxis.from_lengths(height, self.size.height).shift_by(-y_offset)
        columns = SamplingAxis.from_lengths(width, self.size.width).shift_by(-x_offset)
        return resample_region(
            self.chroma[frames],
            self.region.downscale_by(*self.pixel_format.get_subsampling(CB)),
            rows.slice_samples(region.top, region.bottom).pool_samples(step),
            columns.slice_samples(region.left, region.right).pool_samples(step),
            ops,
        )
