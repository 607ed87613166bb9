"""Measures a detector's latency by stage, beside the same network on the baseline runner."""

from __future__ import annotations

import copy
import resource
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..detector import Detector
from ..geometry.detections import Detections
from ..network.set_abstraction import SetAbstraction
from ..network.voxel_backbone import Level
from ..runtime.preparation import build_baseline_runner
from ..runtime.runners import Runner
from ..utils.types import Array
from ..weights.native import assemble_network

_STAGES: dict[str, Callable[[Any], Tensor]] = {  # each child of the network, and a getter of its main output
    "voxel_encoder": lambda output: output[1],
    "voxel_backbone": lambda output: output[-1].features,
    "bev_backbone": lambda output: output.features if isinstance(output, Level) else output.rows[0],
    "proposal_head": lambda output: output.boxes,
    "keypoint_sampler": lambda output: output,
    "keypoint_encoder": lambda output: output.features,
    "roi_head": lambda output: output.boxes,
}
_MIN_AGREEMENT = 0.9  # rounding can move a keypoint across a ball's surface, and so change a box
_MATCH_TOLERANCE = 0.05  # in meters for a box, and in score


def summarize_latencies(seconds: Sequence[float]) -> dict[str, float]:
    return {
        "median_ms": round(1000 * float(np.median(seconds)), 2),
        "p99_ms": round(1000 * float(np.quantile(seconds, 0.99)), 2),
    }


def measure_latencies(function: Callable[[Any], object], inputs: Sequence[Any], run_count: int) -> list[float]:
    """Return the seconds of each call, over `run_count` passes through `inputs`."""
    latencies = []
    for value in [*inputs] * run_count:
        start_time = time.perf_counter()
        function(value)
        latencies.append(time.perf_counter() - start_time)
    return latencies


def _copy_with_runner(detector: Detector, runner: Runner) -> Detector:
    duplicate = copy.copy(detector)
    duplicate.runner = runner
    return duplicate


def _copy_with_eager_runner(detector: Detector) -> Detector:
    """Module hooks do not run when a CUDA graph replays."""
    runner = detector.runner
    return _copy_with_runner(detector, Runner(runner.network, runner.device, runner.thread_count))


def _measure_stages(detector: Detector, clouds: Sequence[Array], run_count: int) -> dict[str, Any]:
    runner = detector.runner
    latencies = defaultdict[str, list[float]](list)
    shapes = dict[str, list[int]]()

    def get_synchronized_time() -> float:
        if runner.device.type == "cuda":
            torch.cuda.synchronize(runner.device)
        return time.perf_counter()

    def start_timer(name: str, *_: object) -> None:
        latencies[name].append(-get_synchronized_time())

    def stop_timer(name: str, _module: object, _inputs: object, output: object) -> None:
        latencies[name][-1] += get_synchronized_time()
        shapes[name] = list(_STAGES[name](output).shape)

    with ExitStack() as hooks:
        for name in _STAGES:
            module = runner.network.get_submodule(name)
            hooks.enter_context(module.register_forward_pre_hook(partial(start_timer, name)))
            hooks.enter_context(module.register_forward_hook(partial(stop_timer, name)))
        totals = measure_latencies(_copy_with_eager_runner(detector), clouds, run_count)
    stages = {
        name: {**summarize_latencies(latencies[name]), "shape": shapes[name]} for name in _STAGES if name in shapes
    }
    remainders = np.array(totals) - np.sum(list(latencies.values()), 0)
    return stages | {"adaptation and the rest": summarize_latencies(remainders.tolist())}


def _count_mean_neighbors(detector: Detector, clouds: Sequence[Array]) -> dict[str, float]:
    counts = defaultdict[str, list[float]](list)

    def record_count(name: str, _module: object, inputs: tuple[Any, ...]) -> None:
        counts[name].append(float((inputs[3] >= 0).sum(1).float().mean()))

    sources = [f"level {source.level}" if source.level else "raw points" for source in detector.config.sources]
    network = detector.runner.network
    pools = [*network.keypoint_encoder.pools, network.roi_head.pool]
    with ExitStack() as hooks:
        for source, pool in zip([*sources, "RoI grid"], pools, strict=True):
            if not isinstance(pool, SetAbstraction):
                continue
            for radius, branch in zip(pool.radii, pool.branches, strict=True):
                hooks.enter_context(branch.register_forward_pre_hook(partial(record_count, f"{source}, {radius:g} m")))
        measure_latencies(_copy_with_eager_runner(detector), clouds, 1)
    return {name: round(float(np.mean(means)), 1) for name, means in counts.items()}


def count_matching_boxes(first: Detections, second: Detections) -> int:
    """Return how many boxes of `first` have one in `second` with the same class, center, size and score."""
    is_match = (
        (np.abs(first.boxes[:, None, :6] - second.boxes[:, :6]).max(2) < _MATCH_TOLERANCE)
        & (np.abs(first.scores[:, None] - second.scores) < _MATCH_TOLERANCE)
        & np.equal.outer(np.array(first.classes, object), second.classes)
    )
    return int(is_match.any(1).sum())


def _get_peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def run_benchmark(detector: Detector, clouds: Sequence[Array], runs: int, *, check: bool = True) -> dict[str, Any]:
    """With `check`, raise RuntimeError if the detector's boxes differ from the baseline's."""
    device = detector.runner.device
    thread_count = detector.runner.thread_count
    detections = [detector(points) for points in clouds]
    peak_memory_bytes = _get_peak_memory_bytes(device)
    network = assemble_network(detector.config, detector.model.network.state_dict())
    baseline_detector = _copy_with_runner(detector, build_baseline_runner(network, device, thread_count))
    with ExitStack() as stack:
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        torch.backends.cudnn.benchmark = True
        pairs = list(zip(detections, map(baseline_detector, clouds), strict=True))
        box_count = sum(max(map(len, pair)) for pair in pairs)
        match_count = sum(count_matching_boxes(*pair) for pair in pairs)
        if check and box_count - match_count > max(1, (1 - _MIN_AGREEMENT) * box_count):
            raise RuntimeError(
                f"only {match_count} of {box_count} boxes agree with the baseline's, so nothing was timed"
            )
        baseline = summarize_latencies(measure_latencies(baseline_detector, clouds, max(1, runs // 3)))
    total = summarize_latencies(measure_latencies(detector, clouds, runs))
    sparse_backend = "spconv" if "Spconv" in type(network.voxel_backbone).__name__ else "native"
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "threads": thread_count,
        "mean_points": round(float(np.mean([len(points) for points in clouds]))),
        "boxes": box_count,
        "boxes_agreeing": match_count,
        "stages": _measure_stages(detector, clouds, runs),
        "mean_neighbours": _count_mean_neighbors(detector, clouds),
        "total": total,
        "baseline": baseline | {"sparse_backend": sparse_backend},
        "speedup": round(baseline["median_ms"] / total["median_ms"], 2),
        "peak_memory_mb": round(peak_memory_bytes / 1e6),
    }
