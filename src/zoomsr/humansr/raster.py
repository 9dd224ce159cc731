"""A vectorized z-buffer rasterizer."""

from typing import NamedTuple

import numpy as np

from zoomsr.imaging.arrays import NDArray


class Raster(NamedTuple):
    """The pixels that a mesh covers, and the nearest surface point at each."""

    shape: tuple[int, int]
    pixel_indices: NDArray  # [n], flat and sorted
    face_indices: NDArray  # [n]
    barycentric_weights: NDArray  # [n, 3]

    def interpolate_values(self, corner_values: NDArray) -> NDArray:
        """Interpolate `corner_values` [faces, 3, channels] at each covered pixel."""
        values = corner_values[self.face_indices]
        return np.asarray(np.einsum("nc,nck->nk", self.barycentric_weights, values))

    def to_image(self, values: NDArray | float = 1.0) -> NDArray:
        """Return an image with `values` [n, ...] at the covered pixels, and zero elsewhere."""
        channels = np.shape(values)[1:]
        image = np.zeros((self.shape[0] * self.shape[1], *channels), np.float32)
        image[self.pixel_indices] = values
        return image.reshape(*self.shape, *channels)


def compute_signed_areas(vertices: NDArray, faces: NDArray) -> NDArray:
    """Return each face's projected area, positive if it is front-facing."""
    a, b, c = vertices[faces].swapaxes(0, 1)
    return np.asarray(((b - a)[:, 1] * (c - a)[:, 0] - (b - a)[:, 0] * (c - a)[:, 1]) / 2)


def compute_view_cosines(vertices: NDArray, faces: NDArray) -> NDArray:
    """Return the cosine between each face's normal and the direction to the camera."""
    a, b, c = vertices[faces].swapaxes(0, 1)
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2
    return np.asarray(compute_signed_areas(vertices, faces) / (areas + 1e-9))


def rasterize_mesh(vertices: NDArray, faces: NDArray, shape: tuple[int, int]) -> Raster:
    """Rasterize `vertices` [n, 3], which are x, y and depth. Pixel centres are at integers."""
    areas = compute_signed_areas(vertices, faces)
    front_faces = np.flatnonzero(areas > 1e-9)
    corners = vertices[faces[front_faces]].astype(np.float32)
    starts = np.ceil(corners[..., :2].min(1)).clip(0, shape[::-1]).astype(np.int32)
    stops = (np.floor(corners[..., :2].max(1)) + 1).clip(0, shape[::-1]).astype(np.int32)
    widths, heights = (stops - starts).T

    # Each pixel of each face's bounding box is a fragment to test.
    counts = widths * heights
    triangles = np.arange(len(front_faces)).repeat(counts)
    offsets = np.arange(len(triangles)) - (counts.cumsum() - counts)[triangles]
    y_offsets, x_offsets = np.divmod(offsets, widths[triangles])
    x, y = starts[triangles, 0] + x_offsets, starts[triangles, 1] + y_offsets
    dx = corners[triangles, :, 0] - x[:, None].astype(np.float32)
    dy = corners[triangles, :, 1] - y[:, None].astype(np.float32)
    following, preceding = [1, 2, 0], [2, 0, 1]
    weights = dy[:, following] * dx[:, preceding] - dx[:, following] * dy[:, preceding]
    inside = np.flatnonzero((weights[:, 0] >= 0) & (weights[:, 1] >= 0) & (weights[:, 2] >= 0))

    triangles, pixels = triangles[inside], (y * shape[1] + x)[inside]
    weights = weights[inside] / (2 * areas[front_faces[triangles], None]).astype(np.float32)
    depths = np.einsum("nc,nc->n", weights, corners[triangles, :, 2])
    order = np.lexsort((depths, pixels))
    nearest = order[np.diff(pixels[order], prepend=-1) > 0]
    return Raster(shape, pixels[nearest], front_faces[triangles[nearest]], weights[nearest])


def compute_visibility(
    vertices: NDArray, faces: NDArray, queries: NDArray, tolerance: float, buffer_size: int = 256
) -> NDArray:
    """Return whether each surface point in `queries` [n, 3] passes a depth test."""
    origin = vertices.min(0) * (1, 1, 0)
    scale = (buffer_size - 1) / np.ptp(vertices[:, :2], axis=0).max()
    vertices, queries = (vertices - origin) * scale, (queries - origin) * scale
    raster = rasterize_mesh(vertices, faces, (buffer_size, buffer_size))
    depths = np.full(buffer_size**2, np.inf, np.float32)
    depths[raster.pixel_indices] = raster.interpolate_values(vertices[faces][..., 2:])[:, 0]
    x, y = queries[:, :2].round().clip(0, buffer_size - 1).astype(int).T
    return np.asarray(queries[:, 2] <= depths[y * buffer_size + x] + tolerance * scale)
