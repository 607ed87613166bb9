"""`pvrcnn train` as a function."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..datasets.labeled import has_split, open_dataset
from ..evaluation.validation import validate_network
from ..network.model import PVRCNN
from ..runtime.preparation import choose_device
from ..utils import distributed
from ..weights.sources import load_model
from .dataset import TrainingDataset
from .loop import WEIGHTS_NAME, Trainer
from .packing import load_training_dataset
from .recipe import PRESETS, Recipe, load_recipe
from .setup import fit_recipe
from .state import STATE_NAME, TrainingState, lock_run_directory, read_state

_MAX_VALIDATION_SAMPLES = 500
_PACKAGED_WEIGHTS = ("bundled", "open")


def _resolve_recipe(
    preset: str,
    weights: tuple[str, str] | None,
    class_names: Sequence[str],
    dataset: TrainingDataset,
    state: TrainingState | None,
) -> tuple[Recipe, TrainingDataset, PVRCNN | None]:
    """Our presets and weights change between releases, so a resumed run keeps what it took from them.

    `weights` is the arguments of `load_model`.
    """
    recipe = load_recipe(preset)
    # A preset for another kind of network stays as it is, so that `check_resumable` refuses it.
    if state and preset in PRESETS and (weights or recipe.network.head == state.recipe.network.head):
        recipe = state.recipe
    initial_network = None
    if state is not None and weights is not None and weights[0].lower() in _PACKAGED_WEIGHTS:
        initial_network = PVRCNN(state.recipe.network)  # only its shape matters, since the state replaces its weights
    elif weights is not None:
        initial_network = load_model(*weights).network
    if state is not None:
        class_names = class_names or state.recipe.network.class_names
    fixed_anchors = replace(recipe, fit_anchors=recipe.fit_anchors and state is None)
    fitted, dataset = fit_recipe(fixed_anchors, dataset, class_names, initial_network)
    network = fitted.network
    if state is not None and network.class_names == state.recipe.network.class_names:
        network = replace(network, classes=state.recipe.network.classes)
    return replace(fitted, network=network, fit_anchors=recipe.fit_anchors), dataset, initial_network


@contextmanager
def open_trainer(
    directories: Sequence[Path],
    output_directory: Path,
    *,
    preset: str = "robot",
    weights: str | None = None,
    config: str = "",
    class_names: Sequence[str] = (),
    steps: int | None = None,
    device: str = "auto",
    check_labels: bool = True,
) -> Iterator[Trainer]:
    """Lock `output_directory`, and yield a trainer that starts a run there or resumes the one that it holds."""
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    with distributed.init_process_group(backend), lock_run_directory(output_directory):
        state = read_state(output_directory)
        if state is None and (
            existing := [*output_directory.glob("*.safetensors"), *output_directory.glob("loss.png")]
        ):
            raise FileExistsError(f"{existing[0]} exists, with no {STATE_NAME} to resume from; choose another output")
        recipe, dataset, initial_network = _resolve_recipe(
            preset,
            None if weights is None else (weights, config),
            class_names,
            load_training_dataset(directories, check_labels=check_labels),
            state,
        )
        samples = [
            sample
            for path in directories
            if has_split(path, "val")
            for sample in open_dataset(path, "val", check_fit=check_labels)
        ]
        samples = samples[:: len(samples) // _MAX_VALIDATION_SAMPLES + 1]
        torch_device = choose_device(distributed.get_local_device(device))
        if torch_device.type == "cuda":
            torch.cuda.set_device(torch_device.index or 0)
        validator = partial(
            validate_network, samples=samples, device=str(torch_device), threads=torch.get_num_threads()
        )
        recipe = replace(recipe, steps=steps or recipe.steps)
        yield Trainer(
            dataset, recipe, output_directory, torch_device, initial_network, validator if samples else None, state
        )


def train_model(
    directories: Sequence[Path], output_directory: Path, *, minutes: float = math.inf, **options: Any
) -> Path:
    """Train on `directories` with the `options` of `open_trainer`, and return the path of the latest weights."""
    with open_trainer(directories, output_directory, **options) as trainer:
        for _ in trainer.run_steps(60 * minutes):
            pass
    return output_directory / WEIGHTS_NAME
