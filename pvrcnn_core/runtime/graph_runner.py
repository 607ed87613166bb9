"""Runs a network as one CUDA graph over buffers of fixed capacity."""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..network.model import PVRCNN
from ..network.selection import ScoredBoxes
from ..ops.layout import PointBatch
from .runners import Runner

_log = logging.getLogger("pvrcnn")
_HEADROOM = 1.25  # a buffer's capacity over the rows that it needs
_CAPACITY_STEP = 1024  # rows
_SHRINK_WINDOW = 32  # calls
_SHRINK_RATIO = 2  # buffers shrink once one of them is this many times too large for a whole window


def _compute_padded_capacity(row_count: int) -> int:
    return _CAPACITY_STEP * math.ceil(max(row_count, 1) * _HEADROOM / _CAPACITY_STEP)


class _Capacities:
    """Sizes that grow at once when they overflow, and shrink after a window of calls that needed much less."""

    def __init__(self, count: int, pad_size: Callable[[int], int] = _compute_padded_capacity) -> None:
        self.sizes = [0] * count
        self._pad_size = pad_size
        self._history: deque[Sequence[int]] = deque(maxlen=_SHRINK_WINDOW)

    def can_hold(self, required: Sequence[int]) -> bool:
        return all(count <= size for count, size in zip(required, self.sizes, strict=True))

    def update_sizes(self, required: Sequence[int]) -> bool:
        """Record what one call requires, and return whether the sizes changed."""
        self._history.append(required)
        targets = [self._pad_size(max(counts)) for counts in zip(*self._history, strict=True)]
        previous = self.sizes
        if not self.can_hold(required) or 0 in previous:
            self.sizes = list(map(max, previous, targets))
        elif any(_SHRINK_RATIO * target <= size for target, size in zip(targets, previous, strict=True)):
            self.sizes = targets
        return self.sizes != previous


class GraphRunner(Runner):
    """Replays the whole inference, copies included. A cloud that overflows a buffer enlarges it, and runs again."""

    def __init__(self, network: PVRCNN, device: torch.device, thread_count: int) -> None:
        super().__init__(network, device, thread_count)
        self.can_capture = device.type == "cuda"
        self.point_capacity = _Capacities(1)
        self.input_counts = _Capacities(3, lambda count: max(count, 1))  # samples, sensors, and 2 with a sensor index
        self.level_capacities = _Capacities(len(network.voxel_backbone.levels))
        self._inputs = PointBatch(torch.empty(0, 0, 0))
        self._outputs: tuple[Tensor, ...] = ()
        self._replay: Callable[[], None] | None = None

    def _run_batch(self, batch: PointBatch) -> tuple[ScoredBoxes, Tensor]:
        self._copy_inputs(batch)
        if self._replay is not None:
            self._replay()
        if self._replay is None or not self.level_capacities.can_hold(self._outputs[0].tolist()):
            self._replay = None  # frees the old graph's memory first
            self._replay = self._record_graph()
            self._replay()
        *columns, cutoff_scores = (values[: len(batch.points)].clone() for values in self._outputs[1:])
        if self.level_capacities.update_sizes(self._outputs[0].tolist()):
            self._replay = None
        return ScoredBoxes(*columns), cutoff_scores

    def run_network(self, batch: PointBatch, capacities: Sequence[int]) -> tuple[Tensor, ...]:
        """Do all the device's work. Return each level's row count, the detections' fields, and the cutoff scores."""
        prediction = self.network(batch, capacities)
        return torch.stack(prediction.required_counts), *prediction.detections, prediction.cutoff_scores

    def _allocate_host_buffer(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(shape, dtype=dtype, pin_memory=self.device.type == "cuda")

    def _copy_inputs(self, batch: PointBatch) -> None:
        batch_size, point_count, column_count = batch.points.shape
        origins = torch.zeros(batch_size, 1, 2) if batch.sensor_origins is None else batch.sensor_origins
        sensor_count = origins.shape[1]
        is_resized = self.input_counts.update_sizes([batch_size, sensor_count, 1 + (batch.sensor_index is not None)])
        is_resized |= self.point_capacity.update_sizes([point_count])
        needs_origins = batch.sensor_origins is not None or self._inputs.sensor_origins is not None
        if is_resized or needs_origins != (self._inputs.sensor_origins is not None):
            max_samples, max_sensors, index_flag = self.input_counts.sizes
            shape = max_samples, *self.point_capacity.sizes
            self._replay = None
            self._inputs = PointBatch(
                self._allocate_host_buffer(*shape, column_count),
                self._allocate_host_buffer(max_samples, max_sensors, 2) if needs_origins else None,
                self._allocate_host_buffer(*shape, dtype=torch.int64) if index_flag > 1 else None,
            )
        points, sensor_origins, sensor_index = self._inputs
        points[:batch_size, :point_count] = batch.points
        points[:batch_size, point_count:] = points[batch_size:] = math.nan
        if sensor_origins is not None:
            sensor_origins[:batch_size] = origins[:, :1]  # unused slots repeat sensor 0
            sensor_origins[:batch_size, :sensor_count] = origins
        if sensor_index is not None:
            sensor_index[:batch_size, :point_count] = 0 if batch.sensor_index is None else batch.sensor_index

    def _record_graph(self) -> Callable[[], None]:
        # These eager runs measure each level, and compile the kernels, which a capture could not.
        inputs = self._inputs
        capacities = [inputs.points.shape[0] * inputs.points.shape[1]] * len(self.level_capacities.sizes)
        while True:
            outputs = self.run_network(inputs.to_device(self.device), capacities)
            required_counts = outputs[0].tolist()
            if all(count <= capacity for count, capacity in zip(required_counts, capacities, strict=True)):
                break
            capacities = list(map(max, capacities, map(_compute_padded_capacity, required_counts)))
        self.level_capacities.update_sizes(required_counts)
        capacities = self.level_capacities.sizes
        self._outputs = buffers = tuple(self._allocate_host_buffer(*each.shape, dtype=each.dtype) for each in outputs)

        def run_step(*, non_blocking: bool = False) -> None:
            results = self.run_network(inputs.to_device(self.device, non_blocking=non_blocking), capacities)
            for buffer, result in zip(buffers, results, strict=True):
                buffer.copy_(result, non_blocking=non_blocking)

        if self.can_capture:
            try:
                return _capture_graph(lambda: run_step(non_blocking=True), self.device)
            except torch.cuda.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self.can_capture = False  # a failed capture can leave torch's allocator unfit for another
                _log.warning("CUDA graph capture failed, so inference runs eagerly and more slowly: %s", error)
        return run_step


def _capture_graph(run_step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.device(device), torch.cuda.stream(stream):  # restores the stream even if the capture fails
        run_step()  # cuBLAS and cuDNN allocate their workspaces once for each stream
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            run_step()

    def replay_graph() -> None:
        with torch.cuda.stream(stream):
            graph.replay()
        stream.synchronize()

    return replay_graph
