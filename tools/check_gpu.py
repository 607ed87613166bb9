"""Checks and times the CUDA path in about a minute. It needs a GPU, but no ROS, pytest or data.

Each case runs in its own process, so that kernels compile concurrently and a fault affects no other case.
"""

import argparse
import multiprocessing
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from pvrcnn_core import Detector, ops
from pvrcnn_core.benchmark.latency import count_matching_boxes, measure_latencies, summarize_latencies
from pvrcnn_core.model_config import NetworkConfig
from pvrcnn_core.network.model import PVRCNN
from pvrcnn_core.ops.layout import ConvGeometry, SparseIndices
from pvrcnn_core.simulation.lidar import HDL64
from pvrcnn_core.simulation.street import Street
from pvrcnn_core.training.recipe import load_recipe
from pvrcnn_core.weights.native import Model

MIN_AGREEMENT = 0.9
MAX_BFLOAT16_ERROR = 0.02  # relative to the largest value
CROP_HALF_ANGLE = np.radians(40)
TOP_KERNEL_COUNT = 12
Lock = AbstractContextManager[Any]


def make_random_model(config: NetworkConfig, points: np.ndarray) -> Model:
    """Random weights cost the same time as trained ones. BatchNorm is fitted to one scan."""
    torch.manual_seed(0)
    network = PVRCNN(config)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = 1.0
    network(torch.from_numpy(points[:, : 3 + len(config.point_fields)].copy())[None])
    return Model(network.eval())


def print_profile(function: Callable[[], object]) -> None:
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        function()
        torch.cuda.synchronize()
    microseconds = Counter[str]()
    counts = Counter[str]()
    for event in profiler.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            name = re.sub(r"void |at::\w+::|at_cuda_detail::|\(anonymous namespace\)::", "", event.name)[:50]
            microseconds[name] += event.time_range.elapsed_us()
            counts[name] += 1
    print(f"  {counts.total()} nodes (kernels, copies and fills), {microseconds.total():.0f} us on the device")
    for name, duration in microseconds.most_common(TOP_KERNEL_COUNT):
        print(f"  {duration:7.0f} us {counts[name]:4} x {name}")


def check_inference(name: str, weights: str | NetworkConfig, device: str, lock: Lock, *, is_crop: bool = False) -> bool:
    clouds = [Street(seed).sample_points(HDL64) for seed in range(2)]
    if is_crop:
        clouds = [points[np.abs(np.arctan2(points[:, 1], points[:, 0])) < CROP_HALF_ANGLE] for points in clouds]
    model = weights if isinstance(weights, str) else make_random_model(weights, clouds[0])
    detector = Detector(model, device=device, upstream=is_crop)
    actual = [detector(points) for points in clouds * 2][-1]
    expected = Detector(model, device="cpu", upstream=is_crop, precision="float32")(clouds[-1])
    match_count = count_matching_boxes(expected, actual)
    batches: list[Any] = []
    predict_boxes = detector.runner.predict_boxes
    detector.runner.predict_boxes = lambda batch: batches.append(batch) or predict_boxes(batch)  # type: ignore[method-assign,func-returns-value]
    detector(clouds[0])
    detector.runner.predict_boxes = predict_boxes  # type: ignore[method-assign]
    with lock:
        print(f"{name}: {match_count} of the CPU's {len(expected)} boxes; {len(actual)} in total")
        print(f"  Detector, host to host: {summarize_latencies(measure_latencies(detector, clouds, 10))}")
        print(f"  network, host to host: {summarize_latencies(measure_latencies(predict_boxes, batches[-1:], 20))}")
        if device != "cpu":
            print_profile(partial(predict_boxes, batches[-1]))
    # Random weights rank their boxes by tiny margins, which float16 reorders.
    is_comparable = is_crop or isinstance(weights, str)
    return not is_comparable or match_count >= MIN_AGREEMENT * len(expected) > 0


def check_sparse_training(device: str, lock: Lock) -> bool:
    """Compare a bfloat16 convolution and its gradients with gathered float32 products, on a million rows."""
    torch.manual_seed(0)
    shape = (8, 200, 200) if device != "cpu" else (2, 8, 8)
    sites = SparseIndices(
        torch.randint(16 * int(np.prod(shape)), (3 * int(np.prod(shape)),)).unique().to(device), 16, shape
    )
    table = ops.build_neighbor_table(sites, sites, ConvGeometry())
    features = torch.randn(len(table), 64, device=device, requires_grad=True)
    weight = torch.randn(27, 64, 64, device=device, requires_grad=True)
    gradient = torch.randn_like(features)

    def run_step() -> tuple[torch.Tensor, ...]:
        with torch.autocast(device, torch.bfloat16):
            output = ops.run_sparse_conv(features, table, weight, symmetric=True)
        return output, *torch.autograd.grad(output, (features, weight), gradient.to(output.dtype))

    actual = run_step()
    with lock:
        padded = torch.nn.functional.pad(features, (0, 0, 0, 1))
        output = reduce(torch.add, (padded[rows] @ matrix for rows, matrix in zip(table.T, weight, strict=True)))
        expected = output, *torch.autograd.grad(output, (features, weight), gradient)
        errors = [((a - b).abs().max() / b.abs().max()).item() for a, b in zip(actual, expected, strict=True)]
        print(f"sparse convolution of {len(table)} rows: errors of output and gradients {np.round(errors, 4)}")
        if device != "cpu":
            print_profile(run_step)
    return max(errors) < MAX_BFLOAT16_ERROR


def run_case(check: Callable[[str, Lock], bool], device: str, lock: Lock) -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    torch.set_num_threads(2)
    sys.exit(0 if check(device, lock) else 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", default="bundled")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for all cases")
    options = parser.parse_args()
    published = NetworkConfig(dropout=0)
    checks: dict[str, Callable[[str, Lock], bool]] = {
        name: partial(check_inference, name, weights, is_crop=is_crop)
        for name, weights, is_crop in [
            (f"{options.weights}, 360 degrees, float16", options.weights, False),
            ("robot recipe, random weights, 360 degrees, float16", load_recipe("robot").network, False),
            ("published, crop, float32", published, True),
            ("published, 360 degrees, float16", published, False),
        ]
    }
    checks["sparse convolution"] = check_sparse_training
    context = multiprocessing.get_context("spawn")
    lock = context.Lock()
    processes = {
        name: context.Process(target=run_case, args=(check, options.device, lock)) for name, check in checks.items()
    }
    deadline = time.monotonic() + options.timeout
    for process in processes.values():
        process.start()
    failures = []
    for name, process in processes.items():
        process.join(max(0, deadline - time.monotonic()))
        if process.exitcode != 0:
            failures.append(f"{name}: {'timed out' if process.is_alive() else 'failed'}")
            process.kill()
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
