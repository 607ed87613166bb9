"""A run's directory: its lock, the state that it resumes from, and its loss plot."""

from __future__ import annotations

import fcntl
import io
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from ..network.model import PVRCNN
from ..utils import distributed
from ..utils.files import write_atomically
from ..utils.schema import build_dataclass
from .optimizer import Optimizer
from .recipe import Recipe
from .step import LOSS_NAMES

FORMAT = "pvrcnn-training/1"
STATE_NAME = "state.pt"
_MAX_PLOT_POINTS = 300


@dataclass
class History:
    losses: list[list[float]] = field(default_factory=list)  # one row per step
    scores: list[tuple[int, float]] = field(default_factory=list)  # step, validation AP

    def write_plot(self, path: Path) -> None:
        figure = Figure((8, 4.5), layout="constrained")
        axes = figure.subplots()
        span = len(self.losses) // _MAX_PLOT_POINTS + 1
        losses = np.array(self.losses[: len(self.losses) // span * span]).reshape(-1, span, len(LOSS_NAMES)).mean(1)
        axes.plot((np.arange(len(losses)) + 1) * span, np.where(losses > 0, losses, np.nan), label=LOSS_NAMES)
        axes.set(xlabel="step", ylabel="loss", yscale="log")
        axes.legend()
        if self.scores:
            score_axes = axes.twinx()
            score_axes.plot(*zip(*self.scores, strict=True), "k.-")
            score_axes.set(ylabel="validation AP (black)", ylim=(0, 100))
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path)


class TrainingState(NamedTuple):
    recipe: Recipe
    network: dict[str, Any]
    optimizers: list[dict[str, Any]]
    history: History
    data_fingerprint: str | None  # releases up to 0.2.0 stored none


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and keep other runs out of it. Only the first process needs to see it."""
    if distributed.get_rank():
        yield
        return
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"another training run is using {directory}; stop it or choose another output") from None
        yield
    finally:
        os.close(descriptor)


def save_state(directory: Path, state: TrainingState) -> None:
    content = {
        "format": FORMAT,
        "recipe": json.dumps(asdict(state.recipe)),
        "network": state.network,
        "optimisers": state.optimizers,
        "losses": torch.tensor(state.history.losses),
        "scores": state.history.scores,
        "data_fingerprint": state.data_fingerprint,
    }
    buffer = io.BytesIO()
    torch.save(content, buffer)  # torch reports a full disk as a RuntimeError without its cause
    with write_atomically(directory / STATE_NAME) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def read_state(directory: Path) -> TrainingState | None:
    """Return the run's saved state, if it has one. Only the first process reads the file."""
    path = directory / STATE_NAME
    data = distributed.broadcast_object(path.read_bytes() if distributed.get_rank() == 0 and path.exists() else None)
    if data is None:
        return None
    try:
        if zipfile.ZipFile(io.BytesIO(data)).testzip():  # torch.load does not verify checksums
            raise ValueError("a checksum is wrong")
        content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        if content["format"] != FORMAT:
            raise ValueError(f"its format is '{content['format']}'")
        recipe = build_dataclass(Recipe, json.loads(content["recipe"]))
        history = History(content["losses"].tolist(), content["scores"])
        return TrainingState(
            recipe, content["network"], content["optimisers"], history, content.get("data_fingerprint")
        )
    except Exception as error:  # the unpickler raises nearly any type on damaged input
        raise ValueError(
            f"{path} is damaged or is not training state of format {FORMAT} ({type(error).__name__}: {error}); "
            f"start a new run with --weights {directory / 'weights.safetensors'}"
        ) from error


def check_resumable(state: TrainingState, directory: Path, recipe: Recipe, data_fingerprint: str) -> None:
    """Raise unless the saved run has the same data and, except for its length, the same recipe."""
    saved = replace(state.recipe, steps=recipe.steps, epochs=recipe.epochs)
    if changed := [name for name, value in vars(saved).items() if value != getattr(recipe, name)]:
        raise ValueError(f"{directory} holds a run with another {', '.join(changed)}; choose a new output directory")
    if state.data_fingerprint not in (None, data_fingerprint):
        raise ValueError(
            f"{directory} holds a run on other data; choose a new output directory, "
            f"and pass --weights {directory / 'weights.safetensors'} to continue from that run"
        )


def restore_state(state: TrainingState, network: PVRCNN, optimizer: Optimizer) -> None:
    network.load_state_dict(state.network)
    for part, values in zip(optimizer.parts, state.optimizers, strict=True):
        part.load_state_dict(values)
