"""Blending aligned references into a frame where they agree with it.

A small network maps the agreement features to a weight for each frequency band of each reference.
The same code runs on numpy for inference and on torch for training.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from zoomsr.cache import compute_file_digest
from zoomsr.imaging.arrays import OPENCV_OPS, Array, NDArray, Ops
from zoomsr.reference.agreement import ResidualBands, compute_residual_bands
from zoomsr.reference.alignment import AlignedReference, AlignmentTarget
from zoomsr.reference.downsampling import downsample_bicubic, invert_downsampling
from zoomsr.reference.eye_view import Residual
from zoomsr.reference.maps import resize_image
from zoomsr.smfn.weights import get_models_directory

# The network's output channels. The first five are the logits of the bands.
LOW, FINE, CHROMA, BAND_COUNT = 0, slice(1, 3), slice(3, 5), 5
GAINS, BACK_PROJECTION, OUTPUT_COUNT = slice(5, 7), 7, 8
POOLING_CELLS = {"second": 2, "third": 6}  # each hidden layer's context, by its tensor name

type Parameters = dict[str, Array]


class BlendNetwork:
    def __init__(self, weights_path: Path) -> None:
        self._parameters = safetensors.numpy.load_file(weights_path)
        self.identity = compute_file_digest(weights_path)

    @staticmethod
    @cache
    def load_shipped() -> BlendNetwork:
        return BlendNetwork(get_models_directory() / "blend.safetensors")

    def predict_residual(
        self, target: AlignmentTarget, references: Sequence[AlignedReference], mask: NDArray
    ) -> Residual:
        """Return the residual to add to the target, multiplied by `mask` (coarse or fine)."""
        luma, chroma = blend_bands(compute_residual_bands(target, references), self._parameters)
        mask = mask.astype(np.float32, copy=False)
        if chroma is not None:
            chroma *= resize_image(mask, chroma.shape[1:])
        return Residual(luma * resize_image(mask, luma.shape), chroma)


def blend_bands(
    bands: ResidualBands, parameters: Parameters, ops: Ops = OPENCV_OPS
) -> tuple[Array, Array | None]:
    """Return the luma and chroma residuals: the bands, weighted by the network and summed."""
    xp, coarse_shape = ops.xp, bands.reconstruction_error.shape
    outputs = _run_network(bands, parameters, ops)
    valid_mask = bands.valid_mask[:, None]
    # The 1 stands for the frame. Dividing by the count stops references outweighing it by number.
    reference_count = bands.valid_mask.sum(0).clip(1)
    odds = xp.exp(outputs[:, :BAND_COUNT]) / reference_count
    weights = valid_mask * odds / (1 + (valid_mask * odds).sum(0) + (1 - valid_mask) * odds)
    # A reference that matches the input exactly shows that the input is free of degradation.
    back_projection = bands.valid_mask / (1 + xp.exp(-outputs[:, BACK_PROJECTION]))
    back_projection = back_projection.sum(0) / reference_count

    low = (_upsample_weights(weights[:, LOW], coarse_shape, ops) * bands.low).sum(0)
    low = low + _upsample_weights(back_projection, coarse_shape, ops) * bands.reconstruction_error
    fine_weights = weights[:, FINE] * (1 + 0.5 * xp.tanh(outputs[:, GAINS]))
    fine = (_upsample_weights(fine_weights, bands.fine.shape, ops) * bands.fine).sum((0, 1))
    factor = len(fine) // len(low)
    # The residual must downsample to exactly `low`.
    luma = fine + invert_downsampling(low - downsample_bicubic(fine, factor, ops), factor, ops)
    if bands.chroma is None:
        return luma, None
    chroma_weights = _upsample_weights(weights[:, CHROMA], bands.chroma.shape, ops)[:, :, None]
    return luma, (chroma_weights * bands.chroma).sum((0, 1))


def _run_network(bands: ResidualBands, parameters: Parameters, ops: Ops) -> Array:
    """Return [references, OUTPUT_COUNT, rows, columns].

    The layers are pointwise, with context from spatial pooling and a maximum over the references.
    """
    count, _, rows, columns = bands.features.shape
    valid_mask = bands.valid_mask.reshape(-1)
    # With the references in the second axis, each layer is a single matrix product.
    features = bands.features.swapaxes(0, 1).reshape(-1, count * rows * columns)
    hidden = _apply_relu(parameters["first"] @ features + parameters["first_bias"])
    for layer, cell_count in POOLING_CELLS.items():
        pool_y, unpool_y = _make_pooling_matrices(rows, cell_count, ops)
        pool_x, unpool_x = _make_pooling_matrices(columns, cell_count, ops)
        summary = (parameters[f"{layer}_summary"] @ hidden) * valid_mask
        pooled = pool_y @ (summary.reshape(-1, rows, columns) @ pool_x.T)
        pooled = (unpool_y @ (pooled @ unpool_x.T)).reshape(summary.shape)
        maxima = ops.xp.amax(summary.reshape(len(summary), count, -1), 1)
        shared = parameters[f"{layer}_best"] @ maxima + parameters[f"{layer}_bias"]
        hidden = parameters[layer] @ hidden + parameters[f"{layer}_around"] @ pooled
        hidden = _apply_relu(hidden.reshape(len(hidden), count, -1) + shared[:, None])
        hidden = hidden.reshape(len(hidden), -1)
    outputs = (parameters["last"] @ hidden + parameters["last_bias"]).clip(-15, 15)
    return outputs.reshape(OUTPUT_COUNT, count, rows, columns).swapaxes(0, 1)


def _apply_relu(values: Array) -> Array:
    """Return `values.clip(0)` in a form whose gradient torch computes several times faster."""
    return 0.5 * (values + abs(values))


def _upsample_weights(planes: Array, shape: tuple[int, ...], ops: Ops) -> Array:
    """Smooth `planes` slightly and interpolate them to the last two dimensions of `shape`."""
    *batch_shape, rows, columns = planes.shape
    planes = ops.blur(planes.reshape(-1, rows, columns), 1)
    factor = shape[-1] // columns
    if (rows * factor, columns * factor) != tuple(shape[-2:]):
        resample_y = _make_gaussian_resampler(shape[-2], rows, 0.5, ops)
        planes = resample_y @ planes @ _make_gaussian_resampler(shape[-1], columns, 0.5, ops).T
    elif factor > 1:
        planes = ops.upsample(planes, factor)
    return planes.reshape(*batch_shape, *shape[-2:])


def _make_pooling_matrices(length: int, cell_count: int, ops: Ops) -> tuple[Array, Array]:
    """Return matrices that pool an axis over about `cell_count` cells and interpolate it back."""
    pooled_length = -(-length // (cell_count + 1))
    return (
        _make_gaussian_resampler(pooled_length, length, cell_count * 0.8, ops),
        _make_gaussian_resampler(length, pooled_length, 0.6, ops),
    )


@lru_cache(maxsize=256)
def _make_gaussian_resampler(length: int, source_length: int, sigma: float, ops: Ops) -> Array:
    """Return a matrix that resamples `source_length` values to `length` with a Gaussian kernel."""
    centres = (np.arange(length)[:, None] + 0.5) * source_length / length - 0.5
    distance = np.abs(np.arange(source_length) - centres) / sigma
    weights = np.exp(-0.5 * distance**2) * (distance < 4)
    return ops.make_constant((weights / weights.sum(1, keepdims=True)).astype(np.float32))
