"""Muon (Jordan et al. 2024): Nesterov momentum, orthogonalized by Newton-Schulz iterations.

Its state and step size are those of `torch.optim.Muon` with `adjust_lr_fn="match_rms_adamw"`. That class iterates in
bfloat16 one matrix at a time, which takes most of a step on a CPU without bfloat16, and many launches on a GPU.
"""

from __future__ import annotations

import math
from collections import defaultdict

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_ITERATION_COUNT = 5
_ADAMW_RMS = 0.2


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of each tall matrix in a batch near 1. Rows of zeros stay zero and change nothing."""
    a, b, c = _COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATION_COUNT):
        gram = matrices.mT @ matrices
        matrices = torch.baddbmm(matrices, matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), beta=a)
    return matrices


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: list[torch.nn.Parameter], weight_decay: float, momentum: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        gradients = [parameter.grad for parameter in parameters]
        buffers = [self.state[parameter]["momentum_buffer"] for parameter in parameters]
        torch._foreach_lerp_(buffers, gradients, 1 - group["momentum"])
        updates = torch._foreach_lerp(gradients, buffers, group["momentum"])
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])

        batches = defaultdict(list)  # matrices of one width and a similar height
        for pair in zip(parameters, updates, strict=True):
            parameter, update = (tensor if len(tensor) >= tensor.shape[1] else tensor.T for tensor in pair)
            batches[update.shape[1], len(update) > 4 * update.shape[1]].append((parameter, update))
        for batch in batches.values():
            directions = _orthogonalize(pad_sequence([update for _, update in batch], batch_first=True))
            for (parameter, _), direction in zip(batch, directions, strict=True):
                parameter.add_(direction[: len(parameter)], alpha=-group["lr"] * _ADAMW_RMS * math.sqrt(len(parameter)))
