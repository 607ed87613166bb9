"""The training loop, for one process or for each of torchrun's."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from ..network.model import PVRCNN
from ..utils import distributed
from ..weights.native import Model, assemble_network, save_model
from .batches import Batch, Batches, get_training_config
from .dataset import TrainingDataset
from .optimizer import Optimizer
from .recipe import Recipe
from .state import History, TrainingState, check_resumable, restore_state, save_state
from .step import compute_losses
from .transfer import copy_weights

Validator = Callable[[PVRCNN], tuple[float, Model]]  # returns the AP, and the model with fitted thresholds and errors
WEIGHTS_NAME = "weights.safetensors"
_SAVE_INTERVAL_SECONDS = 60
_VALIDATION_COUNT = 10


@dataclass
class Trainer:
    """Writes state.pt, weights.safetensors, best.safetensors and loss.png to `directory`."""

    dataset: TrainingDataset
    recipe: Recipe
    directory: Path
    device: torch.device
    initial_network: PVRCNN | None = None
    validator: Validator | None = None
    saved_state: TrainingState | None = None  # to resume from

    def __post_init__(self) -> None:
        recipe = self.recipe
        sample_count = sum(len(scene_set.samples) for scene_set in self.dataset.scene_sets)
        self.step_count = recipe.steps or math.ceil(recipe.epochs * sample_count / recipe.batch_size)
        self.data_fingerprint = self.dataset.compute_fingerprint()
        torch.manual_seed(recipe.seed)
        self.network = PVRCNN(get_training_config(recipe))
        if self.initial_network is not None:
            copy_weights(self.initial_network, self.network)
        self.optimizer = Optimizer(self.network.to(self.device), recipe)
        self.history = History()
        if self.saved_state is not None:
            check_resumable(self.saved_state, self.directory, recipe, self.data_fingerprint)
            restore_state(self.saved_state, self.network, self.optimizer)
            self.history = self.saved_state.history

    def run_steps(self, max_seconds: float = math.inf) -> Iterator[History]:
        """Yield after each step. After `max_seconds`, save and stop early."""
        first_step = len(self.history.losses)
        if first_step >= self.step_count:
            return
        start_time = save_time = time.monotonic()
        for step, batch in enumerate(self._make_loader(first_step), first_step):
            self._run_step(step, batch)
            is_due = (step + 1) * _VALIDATION_COUNT // self.step_count > step * _VALIDATION_COUNT // self.step_count
            is_late = max_seconds < math.inf and distributed.broadcast_object(
                time.monotonic() - start_time > max_seconds
            )
            is_last = is_late or step + 1 == self.step_count
            is_validated = is_due and self.validator is not None
            is_saved = is_last or is_validated or time.monotonic() - save_time > _SAVE_INTERVAL_SECONDS
            if is_saved and distributed.get_rank() == 0:
                self._save_run(is_validated)
                save_time = time.monotonic()
            yield self.history
            if is_late:
                return

    def _make_loader(self, first_step: int) -> DataLoader[Batch]:
        """On a GPU, all threads but one draw batches. They are forked, so that they share the scenes and meshes."""
        batches = Batches(self.dataset, self.recipe, distributed.get_rank(), distributed.get_world_size())
        steps = range(first_step, self.step_count)
        if self.device.type == "cpu":
            return DataLoader(batches, None, sampler=steps)
        worker_count = max(1, torch.get_num_threads() - 1)
        return DataLoader(
            batches, None, sampler=steps, num_workers=worker_count, pin_memory=True, multiprocessing_context="fork"
        )

    def _run_step(self, step: int, batch: Batch) -> None:
        rng = np.random.default_rng([self.recipe.seed, step, distributed.get_rank(), 1])
        progress = step / self.step_count
        torch.manual_seed(rng.integers(1 << 62))
        batch = Batch(*(tensor.to(self.device, non_blocking=True) for tensor in batch))
        losses = compute_losses(self.network, batch, self.recipe, progress >= self.recipe.first_phase, rng)
        try:
            self.history.losses.append(self.optimizer.apply_gradients(losses, progress).tolist())
        except FloatingPointError as error:
            advice = f"{self.directory} keeps the last good state; check the labels or lower learning_rate"
            raise FloatingPointError(f"step {step + 1}: {error}. {advice}") from None

    def _save_run(self, is_validated: bool) -> None:
        history = self.history
        model = Model(assemble_network(self.recipe.network, self.network.state_dict()))
        if is_validated:
            assert self.validator is not None
            score, model = self.validator(model.network)
            if all(score >= previous for _, previous in history.scores):
                save_model(model, self.directory / "best.safetensors")
            history.scores.append((len(history.losses), score))
        optimizers = [part.state_dict() for part in self.optimizer.parts]
        state = TrainingState(self.recipe, self.network.state_dict(), optimizers, history, self.data_fingerprint)
        save_state(self.directory, state)
        save_model(model, self.directory / WEIGHTS_NAME)
        history.write_plot(self.directory / "loss.png")
