"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient covariances.

Adjacent pixels are nearly equal, so a convolution's inputs are badly conditioned. Undoing that is
worth several times the training time on a small network. Kernels of one shape are updated as one
stack, and all state is on the device, so that a CUDA graph can capture a step.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

SOAP_BETAS, ADAM_BETAS, COVARIANCE_DECAY = (0.95, 0.99), (0.9, 0.999), 0.99


class _Stack:
    """Parameters that are updated together. Without `axis_sizes` they are one vector, for Adam."""

    def __init__(self, members: dict[str, Tensor], axis_sizes: Sequence[int]) -> None:
        self.names, self.members = list(members), list(members.values())
        self.sizes, device = [member.numel() for member in self.members], self.members[0].device
        shape = (len(members), *axis_sizes) if axis_sizes else (sum(self.sizes),)
        self.mean, self.square = (
            torch.zeros(shape, device=device),
            torch.zeros(shape, device=device),
        )
        self.bases = [torch.eye(n, device=device).repeat(len(members), 1, 1) for n in axis_sizes]
        self.covariances = [torch.zeros_like(basis) for basis in self.bases]

    def get_state(self, name: str) -> dict[str, Any]:
        """Return views of one member's state."""
        index = self.names.index(name)
        return {
            "mean": self.mean.view(-1).split_with_sizes(self.sizes)[index],
            "square": self.square.view(-1).split_with_sizes(self.sizes)[index],
            "bases": [basis[index] for basis in self.bases],
            "covariances": [covariance[index] for covariance in self.covariances],
        }


class Soap:
    def __init__(
        self, parameters: Mapping[str, Tensor], weight_decay: float, *, precondition: bool = True
    ) -> None:
        """Without `precondition`, this is AdamW. Biases always get AdamW."""
        device = next(iter(parameters.values())).device
        self.learning_rate, self._step_count = torch.zeros(2, device=device).unbind()
        self._weight_decay, self._betas = weight_decay, SOAP_BETAS if precondition else ADAM_BETAS
        groups = defaultdict[tuple[int, ...], dict[str, Tensor]](dict)
        for name, parameter in parameters.items():
            groups[_get_axis_sizes(parameter) if precondition else ()][name] = parameter
        self._stacks = [_Stack(members, sizes) for sizes, members in groups.items()]

    @torch.no_grad()
    def step(self, gradients: Mapping[str, Tensor]) -> None:
        self._step_count += 1
        momentum, square_decay = self._betas
        correction = (1 - square_decay**self._step_count).sqrt() / (1 - momentum**self._step_count)
        step_size, decay = self.learning_rate * correction, self.learning_rate * self._weight_decay
        for stack in self._stacks:
            gradient = torch.cat([gradients[name].flatten() for name in stack.names])
            gradient = gradient.nan_to_num_(0, 0, 0).view(stack.mean.shape)
            stack.mean.lerp_(gradient, 1 - momentum)
            stack.square.lerp_(_rotate(gradient, stack.bases).square(), 1 - square_decay)
            direction = _rotate(stack.mean, stack.bases) / stack.square.sqrt().add_(1e-12)
            update = _rotate(direction, [basis.mT for basis in stack.bases]).flatten() * step_size
            for axis, covariance in enumerate(stack.covariances, 1):
                matrix = gradient.movedim(axis, 1).flatten(2)
                covariance.baddbmm_(
                    matrix, matrix.mT, beta=COVARIANCE_DECAY, alpha=1 - COVARIANCE_DECAY
                )
            parts = zip(update.split_with_sizes(stack.sizes), stack.members, strict=True)
            torch._foreach_sub_(stack.members, [part.view(member.shape) for part, member in parts])
        if self._weight_decay:
            torch._foreach_mul_([m for stack in self._stacks for m in stack.members], 1 - decay)

    def download_covariances(self) -> list[list[Tensor]]:
        return [[m.to("cpu", copy=True) for m in stack.covariances] for stack in self._stacks]

    def update_bases(self, covariances: list[list[Tensor]]) -> None:
        """Decompose on the CPU, which is faster at these sizes, while a GPU runs queued steps."""
        all_bases = [[_compute_eigenvectors(matrix) for matrix in stack] for stack in covariances]
        for stack, bases in zip(self._stacks, all_bases, strict=True):
            pairs = [(old, new.to(old.device)) for old, new in zip(stack.bases, bases, strict=True)]
            overlaps = [(old.mT @ new).square() for old, new in pairs]
            stack.square.copy_(_rotate(stack.square, overlaps))  # carries Adam's variances over
            for old, new in pairs:
                old.copy_(new)

    def export_state(self) -> dict[str, dict[str, Any]]:
        """Return a copy of each parameter's state."""
        return {
            name: {"steps": int(self._step_count)}
            | {
                kind: [m.clone() for m in values] if isinstance(values, list) else values.clone()
                for kind, values in stack.get_state(name).items()
            }
            for stack in self._stacks
            for name in stack.names
        }

    def load_state(self, states: Mapping[str, Mapping[str, Any]]) -> None:
        """Invert `export_state`. Variances in bases of other shapes are rotated out of them."""
        self._step_count.fill_(max((state["steps"] for state in states.values()), default=0))
        for stack in self._stacks:
            for name in states.keys() & set(stack.names):
                stored, own = states[name], stack.get_state(name)
                square = stored["square"]
                if [len(m) for m in stored["bases"]] == [len(m) for m in own["bases"]]:
                    for kind in ("bases", "covariances"):
                        for matrix, values in zip(own[kind], stored[kind], strict=True):
                            matrix.copy_(values)
                else:
                    square = _rotate(square, [m.mT.square()[None] for m in stored["bases"]])
                own["mean"].copy_(stored["mean"].flatten())
                own["square"].copy_(square.flatten())


def _get_axis_sizes(parameter: Tensor) -> tuple[int, ...]:
    """Return a kernel's outputs, inputs and taps. One basis for the last two would cost more."""
    if parameter.ndim == 1:
        return ()
    tap_count = parameter[0, 0].numel()
    return (*parameter.shape[:2], tap_count) if tap_count > 1 else tuple(parameter.shape[:2])


def _rotate(values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply `values` [stack, ...] by one matrix [stack, n, n] along each axis."""
    shape = values.shape
    for matrix in matrices:  # each product moves the first axis to the end
        values = values.reshape(*matrix.shape[:2], -1).mT @ matrix
    return values.reshape(shape)


def _compute_eigenvectors(covariance: Tensor) -> Tensor:
    # The floor and float64 keep eigh converging when dead channels make eigenvalues coincide.
    peak = covariance.diagonal(dim1=1, dim2=2).amax(1)[:, None, None] + 1e-30
    floor = torch.linspace(1e-7, 2e-7, covariance.shape[1]).diag()
    eigenvectors: Tensor = torch.linalg.eigh((covariance / peak + floor).double()).eigenvectors
    return eigenvectors.float()
