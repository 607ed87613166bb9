"""Describes a running training in lines of text."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from datetime import timedelta

import numpy as np

from ..utils import distributed
from .loop import WEIGHTS_NAME, Trainer
from .step import LOSS_NAMES

_MESSAGE_INTERVAL_STEPS = 100


def run_with_messages(trainer: Trainer, max_seconds: float, print_message: Callable[[str], None]) -> Iterator[None]:
    """Run `trainer` and yield after each step. Only the first process calls `print_message`."""
    report = print_message if distributed.get_rank() == 0 else lambda _: None
    history = trainer.history
    first_step = len(history.losses)
    score_count = len(history.scores)
    class_names = ", ".join(trainer.recipe.network.class_names)
    report(f"Learning {class_names} on {trainer.device}, from step {first_step} of {trainer.step_count}")
    if trainer.validator is None:
        report("No directory has ImageSets/val.txt, so nothing is validated")
    start_time = time.monotonic()
    for step, _ in enumerate(trainer.run_steps(max_seconds), first_step + 1):
        if step % _MESSAGE_INTERVAL_STEPS == 0:
            seconds_left = (time.monotonic() - start_time) / (step - first_step) * (trainer.step_count - step)
            means = zip(LOSS_NAMES, np.mean(history.losses[-_MESSAGE_INTERVAL_STEPS:], 0), strict=True)
            losses = ", ".join(f"{name} {loss:.3f}" for name, loss in means)
            report(f"step {step}: {losses}; {timedelta(seconds=round(seconds_left))} left")
        if len(history.scores) > score_count:
            report(f"step {step}: validation AP {history.scores[score_count][1]:.1f}")
            score_count += 1
        yield
    report(f"Step {len(history.losses)} of {trainer.step_count} is in {trainer.directory / WEIGHTS_NAME}")
