"""The training objective: pixel losses, and for `--detail 1` the perceptual and edge losses."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoomsr.smfn.network import LUMA_RESIDUAL_SCALE
from zoomsr.training import perceptual
from zoomsr.training.buffer import Batch
from zoomsr.training.edges import compute_edge_errors
from zoomsr.training.model import Prediction, TrainableModel
from zoomsr.training.recipe import Recipe

ROUNDING_FLOOR = 0.25  # squared levels; error below the output's rounding is not worth reducing
LOG_FLOOR, LOG_WEIGHT = 1.0, 0.17
GRID_WEIGHT = 2.0
MAX_CROP_SIZE = 160  # output pixels that VGG16 sees
DETAIL_RANGE = 0.35, 1.25  # of the uniform `detail` of a step, before it is clamped to 1


class DualNetwork(nn.Sequential):
    """The paper's dual network, which should downscale a prediction back to the input."""

    def __init__(self, scale: int, channels: int) -> None:
        first, second = {2: (2, 1), 3: (3, 1), 4: (2, 2), 8: (2, 4)}[scale]
        super().__init__(
            nn.Conv2d(1, channels, 3, first, 1), nn.ReLU(), nn.Conv2d(channels, 1, 3, second, 1)
        )


class Objective:
    def __init__(self, model: TrainableModel, recipe: Recipe) -> None:
        """For `--detail 1`, `fidelity_weights` must be filled before the first loss."""
        self._model, self._recipe, device = model, recipe, model.ops.device
        self.parameters = dict(model.parameters)
        if recipe.dual_weight:
            self._dual = DualNetwork(model.architecture.scale, recipe.dual_channels).to(device)
            self.parameters |= self._dual.named_parameters("dual")
        if recipe.detail:
            self._perceptual = perceptual.PerceptualLoss(perceptual.download_vgg(), device)
            self.fidelity_weights = {n: torch.zeros_like(p) for n, p in model.parameters.items()}

    def compute_loss(self, batch: Batch, uniform: Tensor) -> Tensor:
        """Return the batch's loss. `uniform` holds three random numbers from 0 to 1."""
        recipe, weights = self._recipe, mask_border(batch["weights"], self._recipe.rim)
        if recipe.detail:
            losses = self._compute_perceptual_losses(batch, weights, uniform)
        else:
            losses = self.compute_pixel_losses(self._model.predict(batch), batch, weights)
        areas = weights.mean((1, 2, 3))  # near a pole, a patch covers less of the sphere
        return (losses * areas).sum() / areas.sum()

    def compute_pixel_losses(self, prediction: Prediction, batch: Batch, weights: Tensor) -> Tensor:
        """Return each sample's loss on luma, flicker, the dual network and chroma."""
        recipe, errors = self._recipe, prediction.luma - batch["target"]
        losses = self._compute_term(errors.square(), weights)
        if recipe.flicker_weight:
            flicker = self._compute_term((errors[1::2] - errors[::2]).square(), weights[::2])
            losses = losses + recipe.flicker_weight * _repeat_twice(flicker)
        if recipe.dual_weight:
            errors = self._dual(prediction.luma / 128 - 1) * 128 + 128 - batch["input"]
            losses = losses + recipe.dual_weight * self._compute_term(errors.square(), weights)
        if prediction.chroma is not None:
            squares = average_pixels((prediction.chroma - batch["target_chroma"]).square(), weights)
            losses = losses + recipe.chroma_weight * (squares + 2 * ROUNDING_FLOOR).log()
        return losses

    def _compute_term(self, squared_errors: Tensor, weights: Tensor) -> Tensor:
        squares = average_pixels(squared_errors, weights)
        if self._recipe.loss == "log":  # as in a mean of PSNRs, noisy samples do not dominate
            return LOG_WEIGHT * (squares + LOG_FLOOR).log()
        if self._recipe.loss == "rms":
            return (squares + ROUNDING_FLOOR).sqrt() / LUMA_RESIDUAL_SCALE
        return squares / LUMA_RESIDUAL_SCALE**2

    def _compute_perceptual_losses(self, batch: Batch, weights: Tensor, uniform: Tensor) -> Tensor:
        """Train the network at a random `detail`, so that every interpolation of it is good."""
        recipe, model, (low, high) = self._recipe, self._model, DETAIL_RANGE
        detail = (low + uniform[0] * (high - low)).clamp(max=1)
        parameters = {
            name: base + detail * (model.parameters[name] - base)
            for name, base in self.fidelity_weights.items()
        }
        prediction = model.predict(batch, parameters)
        target = batch["target"] + detail * (batch["steepened"] - batch["target"])
        losses = self.compute_pixel_losses(prediction, batch | {"target": target}, weights)
        period = model.architecture.size_multiple * model.architecture.scale
        losses = losses + GRID_WEIGHT * measure_grid_energy(
            prediction.luma - prediction.base, period
        )
        edges = self._compute_term(compute_edge_errors(prediction.luma, target, model.ops), weights)

        # A random crop keeps the network from learning the grid of VGG16's poolings.
        size, border = target.shape[-1], recipe.rim * model.architecture.scale
        crop_size = min(MAX_CROP_SIZE, size - 2 * border - 1)
        corner = (border + uniform[1:, None] * (size - 2 * border - crop_size + 1)).long()
        rows, columns = corner + torch.arange(crop_size, device=target.device)

        def crop_image(luma: Tensor, chroma: Tensor) -> Tensor:
            chroma = functional.interpolate(chroma[::2], size, mode="bilinear")
            return torch.cat([luma[::2], chroma], 1).index_select(2, rows).index_select(3, columns)

        chroma = batch["target_chroma"] if prediction.chroma is None else prediction.chroma
        features = self._perceptual(
            crop_image(prediction.luma, chroma), crop_image(target, batch["target_chroma"])
        )
        features = recipe.perceptual_weight * _repeat_twice(features)
        return losses + detail * (features + detail * recipe.edge_weight / LOG_WEIGHT * edges)


def mask_border(weights: Tensor, border: int) -> Tensor:
    """Return `weights` with zeros in their outer `border` pixels."""
    size = weights.shape[-1]
    return functional.pad(
        weights[..., border : size - border, border : size - border], [border] * 4
    )


def average_pixels(values: Tensor, weights: Tensor) -> Tensor:
    """Return each sample's weighted mean (the paper's equation 8). `weights` may be coarser."""
    if values.shape[-1] % weights.shape[-1]:
        weights = functional.interpolate(weights, values.shape[-1])
    size = weights.shape[-1]
    step = values.shape[-1] // size
    blocks = values.reshape(*values.shape[:2], size, step, size, step).mean((3, 5))
    return (blocks * weights).mean((1, 2, 3)) / weights.mean((1, 2, 3))


def measure_grid_energy(residual: Tensor, period: int) -> Tensor:
    """Return the mean square of what repeats every `period` pixels: the cheapest fake texture.

    It is averaged over the batch, because one sample's phase means are mostly its own content.
    """
    return functional.pixel_unshuffle(residual, period).mean((0, 2, 3)).var(correction=0)


def _repeat_twice(values: Tensor) -> Tensor:
    return torch.stack([values, values], 1).flatten()
