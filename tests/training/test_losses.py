import huggingface_hub
import pytest
import torch
from networks import CPU, OPS, create_random_model

from zoomsr.smfn.architecture import SIZES
from zoomsr.training import perceptual
from zoomsr.training.edges import compute_edge_errors, steepen_edges
from zoomsr.training.losses import Objective, average_pixels, mask_border, measure_grid_energy
from zoomsr.training.model import Prediction
from zoomsr.training.recipe import Recipe


def draw_edge(sigma, shift=0.0):
    """Return a slanted step from 80 to 160, blurred by `sigma` pixels."""
    steps = torch.arange(64.0) - 32
    distance = 0.96 * steps + 0.28 * steps[:, None] - shift
    return 80 + 80 * torch.special.ndtr(distance / sigma)[None, None]


def draw_noise(*shape):
    return torch.randn(*shape, generator=torch.manual_seed(0))


def test_the_loss_weighs_rows_by_latitude():
    errors, weights = torch.tensor([[[[4.0], [16.0]]]]), torch.tensor([[[[3.0], [1.0]]]])
    assert average_pixels(errors.expand(1, 1, 2, 2), weights.expand(1, 1, 2, 2)).item() == 28 / 4


def test_an_error_that_flickers_costs_more_than_a_steady_one():
    objective = Objective(create_random_model(SIZES["fast"]), Recipe(loss="mse", flicker_weight=1))
    zero = torch.zeros(2, 1, 4, 4)

    def compute_losses(*errors):
        prediction = Prediction(zero, zero + torch.tensor(errors).view(2, 1, 1, 1), None)
        return objective.compute_pixel_losses(prediction, {"target": zero}, zero + 1).tolist()

    assert compute_losses(16, 16) == [1, 1]
    assert compute_losses(16, -16) == [5, 5]


def test_a_patchs_border_is_not_scored():
    weights = torch.ones(1, 1, 8, 8)
    assert mask_border(weights, 3)[0, 0].nonzero().aminmax() == (3, 4)
    assert mask_border(weights, 0).equal(weights)


def test_a_grid_has_energy_and_grain_has_almost_none():
    grid = torch.tensor([1.0, 1, -1, -1]).repeat(1, 1, 128, 32)
    assert measure_grid_energy(grid + 5, 4).item() == pytest.approx(1)
    assert measure_grid_energy(draw_noise(1, 1, 128, 128) + 5, 4).item() < 0.01


def test_the_perceptual_loss_prefers_displaced_texture_to_none(small_vgg):
    target, displaced = 128 + draw_noise(2, 1, 3, 64, 64) * torch.tensor([10, 0, 0]).view(3, 1, 1)
    loss = perceptual.PerceptualLoss(small_vgg, CPU)
    assert loss(target, target) < 0.01 < loss(displaced, target) < loss(0 * target + 128, target)


def test_vgg_is_downloaded_at_its_pinned_revision(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, revision: revision)
    assert perceptual.download_vgg().name == perceptual.REVISION


def test_an_edge_is_steepened_without_a_halo():
    edge = draw_edge(1.2)
    steepened = steepen_edges(edge, 3, OPS)
    assert steepened.diff().max() > 1.3 * edge.diff().max()
    assert steepened.min() > 79.5
    assert steepened.max() < 160.5


@pytest.mark.parametrize("image", [draw_edge(5), 128 + 2 * draw_noise(1, 1, 64, 64)])
def test_bokeh_and_noise_are_not_steepened(image):
    assert (steepen_edges(image, 3, OPS) - image)[..., 8:-8, 8:-8].std() < 0.15


def test_the_edge_loss_prefers_a_displaced_steep_edge_to_a_blurred_or_grainy_one():
    target, blurred = draw_edge(0.6), draw_edge(1.3)
    displaced_loss, blurred_loss, grainy_loss = (
        compute_edge_errors(image, target, OPS).mean()
        for image in (draw_edge(0.6, 0.6), blurred, blurred + 4 * draw_noise(1, 1, 64, 64))
    )
    assert (draw_edge(0.6, 0.6) - target).std() > (blurred - target).std()
    assert displaced_loss < blurred_loss < grainy_loss
