"""The optimisers that train all of a network's weights."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

_BETAS, _WEIGHT_DECAY = (0.9, 0.95), 0.1
_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEPS, _NEWTON_SCHULZ = 5, (3.4445, -4.7750, 2.0315)
_TYPICAL_ADAMW_UPDATE = 0.2
_INPUT_OR_OUTPUT = re.compile(r"embed|(^|[._])head\.|^encoder\.projection\.")


def decayed_adamw(named: Iterable[tuple[str, Tensor]]) -> torch.optim.AdamW:
    """Returns AdamW with weight decay on the weight matrices only."""
    return torch.optim.AdamW(_decay_groups(named), betas=_BETAS, fused=True)


def _decay_groups(named: Iterable[tuple[str, Tensor]]) -> list[dict[str, Any]]:
    groups: dict[float, list[Tensor]] = {_WEIGHT_DECAY: [], 0.0: []}
    for name, tensor in named:
        is_matrix = tensor.ndim > 1 and not name.endswith("A_log")
        groups[_WEIGHT_DECAY * is_matrix].append(tensor)
    return [{"params": tensors, "weight_decay": decay} for decay, tensors in groups.items()]


def hidden_matrices(network: nn.Module) -> dict[str, Tensor]:
    """Returns the weight matrices that are neither embeddings nor the output layer's."""
    embeddings = {id(part.weight) for part in network.modules() if isinstance(part, nn.Embedding)}
    return {
        name: tensor
        for name, tensor in network.named_parameters()
        if tensor.ndim == 2
        and id(tensor) not in embeddings
        and not name.endswith("A_log")
        and not _INPUT_OR_OUTPUT.search(name)
    }


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024) for the hidden matrices, and AdamW for all other weights.

    Muon's updates are scaled to the size of AdamW's, so that one learning rate serves both. Unlike
    `torch.optim.Muon`, it orthogonalises all matrices of one shape together, and in `precision`.
    """

    def __init__(self, network: nn.Module, precision: torch.dtype) -> None:
        matrices = hidden_matrices(network)
        others = (pair for pair in network.named_parameters() if pair[0] not in matrices)
        hidden = {"params": list(matrices.values()), "weight_decay": _WEIGHT_DECAY}
        # `fused` makes `load_state_dict` put AdamW's step counts on the weights' device.
        super().__init__([hidden, *_decay_groups(others)], {"lr": 1e-3, "fused": True})
        self._precision = precision

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for index, group in enumerate(self.param_groups):
            if weights := [tensor for tensor in group["params"] if tensor.grad is not None]:
                update = self._adamw_step if index else self._muon_step
                update(weights, group["lr"], group["weight_decay"])

    def _muon_step(self, matrices: list[Any], rate: float, decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape, matrix.device].append(matrix)
        for (shape, device), alike in by_shape.items():
            directions = torch.empty(len(alike), *shape, device=device)
            for matrix, direction in zip(alike, directions, strict=True):
                state = self.state[matrix]
                if not state:
                    state["momentum"] = torch.zeros_like(matrix)
                state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
                torch.lerp(matrix.grad, state["momentum"], _MOMENTUM, out=direction)
            updates = _orthogonalised(directions, self._precision).float()
            size = rate * _TYPICAL_ADAMW_UPDATE * max(shape) ** 0.5
            for matrix, update in zip(alike, updates, strict=True):
                matrix.mul_(1 - rate * decay).sub_(update, alpha=size)

    def _adamw_step(self, weights: list[Any], rate: float, decay: float) -> None:
        for tensor in weights:
            if not self.state[tensor]:
                self.state[tensor] = {
                    "step": torch.zeros((), device=tensor.device),
                    "exp_avg": torch.zeros_like(tensor),
                    "exp_avg_sq": torch.zeros_like(tensor),
                }
        means, squares, steps = (
            [self.state[tensor][name] for tensor in weights]
            for name in ("exp_avg", "exp_avg_sq", "step")
        )
        adamw(
            weights, [tensor.grad for tensor in weights], means, squares, [], steps,
            fused=True, amsgrad=False, beta1=_BETAS[0], beta2=_BETAS[1], lr=rate,
            weight_decay=decay, eps=1e-8, maximize=False,
        )  # fmt: skip


def _orthogonalised(matrices: Tensor, precision: torch.dtype) -> Tensor:
    """Moves the singular values of `[matrix, row, column]` near one, by Newton-Schulz steps."""
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    matrices = (matrices / norms.clamp(min=1e-7)).to(precision)
    linear, cubic, quintic = _NEWTON_SCHULZ
    is_tall = matrices.shape[1] > matrices.shape[2]
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices.mT @ matrices if is_tall else matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factors = (matrices, polynomial) if is_tall else (polynomial, matrices)
        matrices = torch.baddbmm(matrices, *factors, beta=linear)
    return matrices
