import pytest
import torch

from zoomsr.training.soap import Soap


def create_problem():
    """Return two equally shaped kernels and a bias, and a badly conditioned loss on them."""
    torch.manual_seed(0)
    inputs = (
        torch.randn(200, 18) * torch.logspace(0, -2, 18) @ torch.linalg.qr(torch.randn(18, 18)).Q
    )
    targets = inputs @ torch.randn(18, 8)
    parameters = {name: torch.zeros(4, 2, 3, 3, requires_grad=True) for name in ("a", "b")}
    parameters["bias"] = torch.ones(8, requires_grad=True)

    def compute_loss():
        weight = torch.cat([parameters["a"], parameters["b"]]).flatten(1)
        return (inputs @ weight.T + parameters["bias"] - targets).square().mean()

    return parameters, compute_loss


def run_steps(optimiser, parameters, compute_loss, steps):
    optimiser.learning_rate.fill_(0.02)
    for step in steps:
        if step % 10 == 5:
            optimiser.update_bases(optimiser.download_covariances())
        gradients = torch.autograd.grad(compute_loss(), list(parameters.values()))
        optimiser.step(dict(zip(parameters, gradients, strict=True)))
    return compute_loss().item()


def test_without_preconditioning_it_is_torchs_adam():
    parameters, compute_loss = create_problem()
    actual = run_steps(Soap(parameters, 0, precondition=False), parameters, compute_loss, range(30))
    parameters, compute_loss = create_problem()
    adam = torch.optim.Adam(parameters.values(), 0.02)
    for _ in range(30):
        adam.zero_grad()
        compute_loss().backward()
        adam.step()
    assert actual == pytest.approx(compute_loss().item(), rel=1e-3)


def test_preconditioning_converges_faster_on_correlated_inputs():
    def compute_final_loss(precondition):
        parameters, compute_loss = create_problem()
        optimiser = Soap(parameters, 0, precondition=precondition)
        return run_steps(optimiser, parameters, compute_loss, range(400))

    assert compute_final_loss(True) < 0.7 * compute_final_loss(False)


def test_variances_in_bases_of_another_shape_are_rotated_out_of_them():
    optimiser = Soap({"bias": torch.zeros(2)}, 0)
    swap, values = torch.tensor([[0.0, 1], [1, 0]]), torch.tensor([1.0, 2])
    state = {"steps": 7, "mean": values, "square": values, "bases": [swap], "covariances": [swap]}
    optimiser.load_state({"bias": state})
    loaded = optimiser.export_state()["bias"]
    assert loaded["steps"] == 7
    assert loaded["mean"].tolist() == [1, 2]
    assert loaded["square"].tolist() == [2, 1]
