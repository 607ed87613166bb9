"""The optimizer and its one-cycle schedule."""

from __future__ import annotations

import math

import torch
from torch import Tensor, distributed

from ..network.layers import LinearBnRelu
from ..network.model import PVRCNN
from .muon import Muon
from .recipe import Recipe
from .step import LOSS_NAMES

_MAX_GRADIENT_NORM = 10
_MIN_MUON_SIDE = 16


def _interpolate_cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2


def _average_over_processes(tensors: list[Tensor]) -> None:
    flat = torch.cat([tensor.flatten() for tensor in tensors]) / distributed.get_world_size()
    distributed.all_reduce(flat)
    for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(mean.view_as(tensor))


class Optimizer:
    """AdamW; or Muon on the hidden layers' matrices, which learns more from few steps, and AdamW elsewhere."""

    def __init__(self, network: PVRCNN, recipe: Recipe) -> None:
        self.recipe = recipe
        self.parameters = list(network.parameters())
        self.parts: list[torch.optim.Optimizer] = []
        adamw_parameters = self.parameters
        weight_decay = recipe.weight_decay
        if recipe.optimiser == "muon":
            weights = [module.weight for module in network.modules() if isinstance(module, LinearBnRelu)]
            matrices = [weight for weight in weights if min(weight.shape) >= _MIN_MUON_SIDE]
            self.parts.append(Muon(matrices, weight_decay, momentum=0.9))
            adamw_parameters = [tensor for tensor in self.parameters if not any(tensor is each for each in matrices)]
            weight_decay = 0.0
        self.parts.append(torch.optim.AdamW(adamw_parameters, weight_decay=weight_decay, fused=True))

    def apply_gradients(self, losses: Tensor, progress: float) -> Tensor:
        """Descend on the weighted `losses` at the fraction `progress` of the run. Return their mean over processes."""
        for part in self.parts:
            part.zero_grad()
        (losses @ losses.new_tensor([getattr(self.recipe.losses, name) for name in LOSS_NAMES])).backward()
        losses = losses.detach().clone()
        if distributed.is_initialized():
            _average_over_processes([losses, *(tensor.grad for tensor in self.parameters if tensor.grad is not None)])
        gradient_norm = torch.nn.utils.clip_grad_norm_(self.parameters, _MAX_GRADIENT_NORM, foreach=True)
        if not (gradient_norm + losses.sum()).isfinite():
            raise FloatingPointError("the loss or its gradient is not finite")
        learning_rate, beta = self._compute_schedule(progress)
        self.parts[-1].param_groups[0]["betas"] = (beta, 0.99)
        for part in self.parts:
            part.param_groups[0]["lr"] = learning_rate
            part.step()
        return losses

    def _compute_schedule(self, progress: float) -> tuple[float, float]:
        """Return the learning rate and AdamW's first beta."""
        peak = self.recipe.learning_rate
        warm_up = self.recipe.warm_up
        if progress < warm_up:
            fraction = progress / warm_up
            return _interpolate_cosine(peak / 10, peak, fraction), _interpolate_cosine(0.95, 0.85, fraction)
        fraction = (progress - warm_up) / (1 - warm_up)
        return _interpolate_cosine(peak, peak / 1e5, fraction), _interpolate_cosine(0.85, 0.95, fraction)
