"""Pure functions from a face's integer planes to its output planes, for a device to compile.

Each pass is a frozen dataclass, so it also serves as the cache key of its compiled form.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import NamedTuple

from zoomsr.devices.ops import DeviceOps
from zoomsr.engine.protocols import Model
from zoomsr.engine.window_planes import WindowPlanes
from zoomsr.imaging.arrays import Array
from zoomsr.imaging.frames import ALPHA, CB, CR, LUMA, PixelFormat, Size
from zoomsr.imaging.regions import Region, split_into_grid
from zoomsr.imaging.resample import SamplingAxis, resample_region

type PlaneGroup = tuple[str, ...]  # the names of planes that are stacked in one array
type SamplingAxes = tuple[SamplingAxis, SamplingAxis]  # rows and columns
CHROMA: PlaneGroup = CB, CR
TILE_MULTIPLE = 8  # so that tile edges fall between chroma samples


class FrameFormat(NamedTuple):
    """The size and pixel format of a face."""

    size: Size
    pixel_format: PixelFormat

    @property
    def region(self) -> Region:
        return Region(0, self.size.height, 0, self.size.width)

    def get_sampling_axes(
        self, plane: str, region: Region, source_size: Size, source_offset: Sequence[float]
    ) -> SamplingAxes:
        """Locate the samples of `plane` under `region` in a source plane of `source_size`.

        At an odd size chroma is stretched to fit, as FFmpeg does when it encodes or displays it.
        """
        height, width = self.pixel_format.get_plane_shape(plane, self.size)
        rows = SamplingAxis.from_lengths(source_size.height, height)
        columns = SamplingAxis.from_lengths(source_size.width, width)
        x_offset, y_offset = self.pixel_format.get_chroma_offset(plane)
        top, bottom, left, right = region.downscale_by(*self.pixel_format.get_subsampling(plane))
        return (
            rows.shift_by(y_offset * rows.step - source_offset[1]).slice_samples(top, bottom),
            columns.shift_by(x_offset * columns.step - source_offset[0]).slice_samples(left, right),
        )


class PassInput(NamedTuple):
    """An array that a pass reads: a padded region of some planes of one frame."""

    frame_offset: int  # from the window's target frame
    group: PlaneGroup
    region: Region  # in samples of those planes, relative to the face


@dataclass(frozen=True)
class ResamplePass:
    """Resamples planes that the model does not produce."""

    group: PlaneGroup
    source: FrameFormat
    result: FrameFormat
    region: Region  # of the result

    @property
    def inputs(self) -> list[PassInput]:
        return [PassInput(0, self.group, _get_source_region(self._axes))]

    @property
    def outputs(self) -> list[PlaneGroup]:
        return [self.group]

    def __call__(self, ops: DeviceOps, *planes: Array) -> list[Array]:
        name = self.group[0]
        values = normalize_planes(planes, name, self.source.pixel_format, ops)
        values = resample_region(values, self.inputs[0].region, *self._axes, ops)
        tile = quantize_planes(values, name, self.result.pixel_format, ops)
        return [ops.concatenate_tiles([[tile]])]

    @property
    def _axes(self) -> SamplingAxes:
        name, (size, pixel_format) = self.group[0], self.source
        plane_size = Size(*pixel_format.get_plane_shape(name, size)[::-1])
        offset = pixel_format.get_chroma_offset(name)
        return self.result.get_sampling_axes(name, self.region, plane_size, offset)


@dataclass(frozen=True)
class UpscalePass:
    """Runs a model tile by tile, and resamples its output to the result's size and siting."""

    model: Model
    plane: str  # that the model receives as luma
    with_chroma: bool  # the model also receives and produces chroma
    frame_offsets: tuple[int, ...]  # from the window's target frame
    wraps: bool
    tile_size: int  # in input pixels
    source: FrameFormat
    result: FrameFormat
    region: Region  # of the result

    @property
    def inputs(self) -> list[PassInput]:
        get_subsampling = self.source.pixel_format.get_subsampling
        return [
            PassInput(offset, group, self._input_region.downscale_by(*get_subsampling(group[0])))
            for group in self.outputs
            for offset in self.frame_offsets
        ]

    @property
    def outputs(self) -> list[PlaneGroup]:
        return [(self.plane,), CHROMA] if self.with_chroma else [(self.plane,)]

    def __call__(self, ops: DeviceOps, *planes: Array) -> list[Array]:
        frame_count, (size, pixel_format) = len(self.frame_offsets), self.source
        luma, chroma = normalize_planes(planes[:frame_count], self.plane, pixel_format, ops), None
        if self.with_chroma:
            chroma = normalize_planes(planes[frame_count:], CB, pixel_format, ops)
        factor = min(new / old for new, old in zip(self.result.size, size, strict=True))
        window = WindowPlanes(luma, chroma, self._input_region, size, pixel_format, factor)
        upscale_region = self.model.prepare(window, ops)

        def upscale_tile(tile: Region) -> list[Array]:
            required, results = self._get_required_region(tile), []
            for group, values in zip(self.outputs, upscale_region(required), strict=False):
                covered = required.scale_by(self._get_scale(group))
                values = resample_region(values, covered, *self._get_axes(group, tile), ops)
                results.append(quantize_planes(values, group[0], self.result.pixel_format, ops))
            return results

        tiles, column_count = self._tiling
        return [
            ops.concatenate_tiles(list(batched(group_tiles, column_count, strict=True)))
            for group_tiles in zip(*ops.map_tiles(upscale_tile, tiles), strict=True)
        ]

    @cached_property
    def _input_region(self) -> Region:
        return self.model.get_input_region(self._get_required_region(self.region), self.wraps)

    @cached_property
    def _tiling(self) -> tuple[list[Region], int]:
        """Nearly equal tiles of `region` in row-major order, and the number of columns."""
        region, source_size, result_size = self.region, self.source.size, self.result.size
        blocks = region.downscale_by(TILE_MULTIPLE, TILE_MULTIPLE)
        input_width = region.width * source_size.width / result_size.width
        input_height = region.height * source_size.height / result_size.height
        column_count = min(math.ceil(input_width / self.tile_size), blocks.width)
        row_count = min(math.ceil(input_height / self.tile_size), blocks.height)
        tiles = [
            tile.shift_by(blocks.top, blocks.left).scale_by(TILE_MULTIPLE).intersect_with(region)
            for tile in split_into_grid(blocks.height, blocks.width, column_count, row_count)
        ]
        return tiles, column_count

    def _get_scale(self, group: PlaneGroup) -> int:
        return self.model.chroma_scale if group == CHROMA else self.model.scale

    def _get_axes(self, group: PlaneGroup, tile: Region) -> SamplingAxes:
        """Locate the samples of a `tile` of the result in the model's output."""
        model_size = Size(*(length * self._get_scale(group) for length in self.source.size))
        return self.result.get_sampling_axes(group[0], tile, model_size, (0, 0))

    def _get_required_region(self, tile: Region) -> Region:
        """Return the input pixels that the model must upscale to produce `tile`."""
        regions = []
        for group in self.outputs:
            scale, region = self._get_scale(group), _get_source_region(self._get_axes(group, tile))
            regions.append(region.downscale_by(scale, scale))
        tops, bottoms, lefts, rights = zip(*regions, strict=True)
        return Region(min(tops), max(bottoms), min(lefts), max(rights))


type Pass = ResamplePass | UpscalePass


def plan_passes(
    model: Model,
    source: FrameFormat,
    result: FrameFormat,
    region: Region,
    *,
    frame_offsets: tuple[int, ...],
    wraps: bool,
    from_rgb: bool,
    tile_size: int,
) -> list[Pass]:
    """Return the passes that produce `region` of each plane common to `source` and `result`."""

    def make_pass(plane: str, with_chroma: bool = False) -> UpscalePass:
        return UpscalePass(
            model, plane, with_chroma, frame_offsets, wraps, tile_size, source, result, region
        )

    passes: list[Pass]
    if not (source.pixel_format.subsampling and result.pixel_format.subsampling):
        passes = [make_pass(LUMA)]
    elif from_rgb and model.chroma_scale < model.scale:  # chroma has as much detail as luma
        passes = [make_pass(plane) for plane in (LUMA, CB, CR)]
    elif model.chroma_scale:
        passes = [make_pass(LUMA, with_chroma=True)]
    else:
        passes = [make_pass(LUMA), ResamplePass(CHROMA, source, result, region)]
    if source.pixel_format.alpha and result.pixel_format.alpha:
        passes.append(ResamplePass((ALPHA,), source, result, region))
    return passes


def normalize_planes(
    planes: Sequence[Array], name: str, pixel_format: PixelFormat, ops: DeviceOps
) -> Array:
    """Convert uploaded code values of plane `name` to floats on the 8-bit scale."""
    code_values, code_scale = ops.to_float(planes), pixel_format.get_code_scale(name)
    return code_values if code_scale == 1 else code_values / code_scale


def quantize_planes(values: Array, name: str, pixel_format: PixelFormat, ops: DeviceOps) -> Array:
    """Convert floats on the 8-bit scale to code values of plane `name`."""
    code_scale = pixel_format.get_code_scale(name)
    code_values = values if code_scale == 1 else values * code_scale
    return ops.quantize_output(code_values, pixel_format.bit_depth)


def _get_source_region(axes: SamplingAxes) -> Region:
    return Region(*axes[0].get_source_range(), *axes[1].get_source_range())
