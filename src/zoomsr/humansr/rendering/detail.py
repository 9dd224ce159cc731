"""The default renderer: blend the reference views' detail in where it agrees with the video."""

from collections.abc import Iterator

import cv2
import numpy as np

from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.motion import ProjectedMesh
from zoomsr.humansr.raster import Raster, rasterize_mesh
from zoomsr.humansr.rendering.mask import (
    MARGIN_CELLS,
    feather_mask,
    fill_contours,
    get_bounding_region,
)
from zoomsr.humansr.rendering.mesh_warps import compute_mesh_warps
from zoomsr.humansr.rendering.parts import align_parts
from zoomsr.humansr.rendering.views import ReferenceViews
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.regions import Region, split_into_tiles
from zoomsr.reference.alignment import AlignedReference, AlignmentTarget
from zoomsr.reference.blending import BlendNetwork
from zoomsr.reference.eye_view import CELL_MULTIPLE, EyeView

TILE_CELLS, OVERLAP_CELLS = 320, 12  # a person who fills a large frame is rendered in tiles


class DetailRenderer:
    def __init__(self, avatar: Avatar, strength: float) -> None:
        self._views, self._strength = ReferenceViews(avatar), strength
        self._network = BlendNetwork.load_shipped()

    def render_person(self, eye: EyeView, mesh: ProjectedMesh) -> float:
        cell_size = eye.cell_size
        outline = np.concatenate(mesh.contours or [mesh.vertices[:, :2]])
        if not (bounds := get_bounding_region(outline, (MARGIN_CELLS + 1) * cell_size, eye)):
            return 0
        residuals = []  # tiles overlap, so all are read before any is written
        detail_area = person_area = 0.0
        for cells, weights in _generate_tiles(bounds.downscale_by(cell_size, cell_size)):
            region, shape = cells.scale_by(cell_size), (cells.height, cells.width)
            tile_mesh = mesh.crop_and_scale(region.left, region.top, 1 / cell_size)
            raster = rasterize_mesh(tile_mesh.vertices, self._views.faces, shape)
            mask = fill_contours(tile_mesh.contours, shape) if mesh.contours else raster.to_image()
            person_area += (weights * mask).sum()
            target = AlignmentTarget(eye.read_patch(region), mask)
            if references := self._align_views(target, tile_mesh, raster):
                gains = self._strength * feather_mask(mask) * weights
                residual = self._network.predict_residual(target, references, gains)
                residuals.append((region, residual))
                detail_area += (weights * mask).sum(where=residual.compute_detail_mask(cell_size))
        for region, residual in residuals:
            eye.add_residual(region, residual)
        return detail_area / max(person_area, 1)

    def _align_views(
        self, target: AlignmentTarget, mesh: ProjectedMesh, raster: Raster
    ) -> list[AlignedReference]:
        """Return the part-wise composite and the mesh-warped views. `mesh` is in cells."""
        views, cell_size = self._views, target.patch.cell_size
        magnifications = mesh.scale / views.scales * cell_size
        # A view whose resolution is no higher than the input's has nothing to add.
        view_weights = np.where(magnifications < cell_size, 1 / magnifications.clip(1), 0)
        if not (len(raster.pixel_indices) and target.mask.any() and view_weights.any()):
            return []
        composite = align_parts(views, mesh, raster, view_weights, target)
        references = [composite] if composite else []
        rigid_target = AlignmentTarget(target.patch, target.mask, is_deformable=False)
        for index, warp, is_deformable in compute_mesh_warps(views, mesh, raster, view_weights):
            reference = views.get_reference(index, magnifications[index])
            aligner = target if is_deformable else rigid_target
            references.append(aligner.align_reference(reference, warp))
        return references


def _generate_tiles(bounds: Region) -> Iterator[tuple[Region, NDArray]]:
    """Yield overlapping regions of cells, with weights that sum to 1 at every cell."""
    lengths = bounds.height, bounds.width, TILE_CELLS
    for blocks in split_into_tiles(*(length // CELL_MULTIPLE for length in lengths)):
        top, bottom, left, right = blocks.scale_by(CELL_MULTIPLE)
        core = Region(
            bounds.top + top, bounds.top + bottom, bounds.left + left, bounds.left + right
        )
        tile = core.expand_by(OVERLAP_CELLS).intersect_with(bounds)
        weights = np.zeros((tile.height, tile.width), np.float32)
        core.make_relative_to(tile).crop_array(weights)[...] = 1
        yield tile, cv2.blur(weights, (OVERLAP_CELLS + 1,) * 2, borderType=cv2.BORDER_REPLICATE)
