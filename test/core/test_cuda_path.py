"""The CUDA kernels and the graph runner: on a GPU if there is one, otherwise compiled and interpreted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch

from pvrcnn_core import ops
from pvrcnn_core.ops.layout import PointBatch
from pvrcnn_core.runtime import graph_runner
from pvrcnn_core.runtime.fused import fuse_layers

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
MAX_SHARED_KIB = {75: 64, 87: 163, 90: 227, 120: 99}  # for one block


@pytest.mark.parametrize("target", MAX_SHARED_KIB)
def test_inference_stays_on_device_and_every_kernel_compiles(target):
    pytest.importorskip("triton")
    from pvrcnn_core.ops.cuda.launch import SETTINGS

    test_directory = Path(__file__).parents[1]
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [test_directory, test_directory.parent]))
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), str(target)]
    kernels = [json.loads(line) for line in subprocess.check_output(command, env=environment).splitlines()]
    assert {kernel["name"] for kernel in kernels} == set(SETTINGS)
    assert max(kernel["shared"] for kernel in kernels) <= 1024 * MAX_SHARED_KIB[target]
    max_spilled_bytes = 512 if target == 75 else 64  # there, Triton multiplies float16 without tensor cores
    assert [kernel for kernel in kernels if kernel["spilled"] > max_spilled_bytes] == []


@pytest.fixture
def make_runner(monkeypatch):
    """Return a function that gives a graph runner with small buffers, and a function for the expected boxes."""
    pytest.importorskip("triton")
    monkeypatch.setattr(graph_runner, "_CAPACITY_STEP", 16)
    monkeypatch.setattr(graph_runner, "_SHRINK_WINDOW", 2)

    def build_runner(config, dtype=torch.float32):
        reference = tiny.network(config)
        network = tiny.network(config).to(DEVICE)
        with ops.use_backend("cuda"):
            fuse_layers(network, dtype)
        runner = graph_runner.GraphRunner(network, DEVICE, 1)

        def check_boxes(batch):
            with ops.use_backend("cuda"):
                actual = runner(batch)
            tiny.same_boxes(actual, reference(batch).detections, 1e-3 if dtype == torch.float32 else 0.05)

        return runner, check_boxes

    return build_runner


@pytest.mark.parametrize(
    ("config", "dtype"), [(tiny.PAPER, torch.float32), (tiny.ROBOT, torch.float32), (tiny.SPARSE, torch.float16)]
)
def test_fixed_buffers_give_cpu_boxes(make_runner, config, dtype):
    _, check_boxes = make_runner(config, dtype)
    check_boxes(tiny.cloud(12, 1)[None])


def test_buffers_grow_for_large_batch_with_sensor_origins_and_shrink_after_it(make_runner):
    runner, check_boxes = make_runner(tiny.SPARSE)
    small_cloud = tiny.cloud(12, 1)[None]
    check_boxes(small_cloud)
    small_sizes = runner.level_capacities.sizes
    points = torch.stack([tiny.cloud(60, 2), tiny.cloud(60, 3)])
    check_boxes(PointBatch(points, torch.arange(8.0).view(2, 2, 2), torch.arange(120).view(2, 60) % 2))
    assert runner.level_capacities.sizes[1] > small_sizes[1]
    check_boxes(small_cloud)
    with ops.use_backend("cuda"):
        assert not runner(torch.zeros(1, 0, 4)).valid.any()
    assert runner.level_capacities.sizes == small_sizes
    assert runner.input_counts.sizes == [1, 1, 1]
    assert runner.point_capacity.sizes == [16]


def test_failed_capture_warns_once_and_runs_eagerly(make_runner, monkeypatch, caplog):
    def fail_capture(*_):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(graph_runner, "_capture_graph", fail_capture)
    runner, check_boxes = make_runner(tiny.SPARSE)
    runner.can_capture = True
    check_boxes(tiny.cloud(12, 1)[None])
    assert caplog.text.count("capture failed") == 1
    assert not runner.can_capture
