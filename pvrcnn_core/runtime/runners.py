"""Runs a network eagerly, from points in host memory to boxes in host memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor

from ..network.model import PVRCNN
from ..network.selection import ScoredBoxes
from ..ops.cpu.resources import CpuResources
from ..ops.layout import PointBatch


@contextmanager
def use_torch_threads(thread_count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    if thread_count != previous_count:
        torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        if thread_count != previous_count:
            torch.set_num_threads(previous_count)


class Runner:
    """Every buffer has the size that the cloud needs.

    The fused ops use `thread_count` threads. torch's own ops are small and use one by default, because its OpenMP
    workers spin between ops and stall behind any busy process.
    """

    def __init__(self, network: PVRCNN, device: torch.device, thread_count: int, torch_thread_count: int = 1) -> None:
        self.network = network
        self.device = device
        self.thread_count = thread_count
        self.torch_thread_count = torch_thread_count
        self.cpu_resources = CpuResources(thread_count)

    def limit_torch_threads(self) -> AbstractContextManager[None]:
        return use_torch_threads(self.torch_thread_count)

    def __call__(self, batch: PointBatch | Tensor) -> ScoredBoxes:
        return self.predict_boxes(batch)[0]

    def predict_boxes(self, batch: PointBatch | Tensor) -> tuple[ScoredBoxes, Tensor]:
        """Return the detections and `Prediction.cutoff_scores`. A tensor stands for points measured from the origin."""
        with self.limit_torch_threads(), self.cpu_resources.activate():
            return self._run_batch(PointBatch(batch) if isinstance(batch, Tensor) else batch)

    def _run_batch(self, batch: PointBatch) -> tuple[ScoredBoxes, Tensor]:
        prediction = self.network(batch.to_device(self.device))
        return ScoredBoxes(*(values.cpu() for values in prediction.detections)), prediction.cutoff_scores.cpu()

    def has_fatal_cuda_error(self) -> bool:
        """Return whether a fault has corrupted the CUDA context, which only a new process recovers from."""
        try:
            torch.zeros(1, device=self.device).item()
        except RuntimeError as error:
            return not isinstance(error, torch.cuda.OutOfMemoryError)
        return False
