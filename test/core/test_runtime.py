"""Device choice, precision, sectors, threads and buffers."""

import logging
import math
import os
import re
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

from pvrcnn_core import Detector, ops
from pvrcnn_core.benchmark.latency import run_benchmark
from pvrcnn_core.model_config import NetworkConfig
from pvrcnn_core.network.selection import ScoredBoxes
from pvrcnn_core.ops.cpu import resources
from pvrcnn_core.ops.cpu.gemm import HAS_INT16_GEMM
from pvrcnn_core.ops.cpu.quantization import quantize_weight
from pvrcnn_core.ops.layout import PointBatch
from pvrcnn_core.runtime import preparation
from pvrcnn_core.runtime.fused import fuse_layers
from pvrcnn_core.runtime.runners import Runner
from pvrcnn_core.runtime.sectors import Sectors
from pvrcnn_core.settings import Settings

CPU = torch.device("cpu")


def test_gpu_without_triton_falls_back_and_names_triton(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(preparation, "_run_test_kernel", lambda device: __import__("triton"))
    monkeypatch.setitem(sys.modules, "triton", None)
    assert preparation.choose_device("auto") == CPU
    assert "Triton is not installed" in caplog.text
    assert "gcc" not in caplog.text
    with pytest.raises(RuntimeError, match=r"'cuda' cannot be used.*pip install"):
        preparation.choose_device("cuda")


@pytest.mark.parametrize("has_gpu", [False, True])
def test_cpu_choice_is_logged_only_if_machine_has_gpu(monkeypatch, caplog, tmp_path, has_gpu):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(preparation, "_GPU_DEVICE_FILES", [tmp_path] if has_gpu else [])
    with caplog.at_level(logging.DEBUG, "pvrcnn"):
        assert preparation.choose_device("auto") == CPU
    assert [record.levelname for record in caplog.records] == (["WARNING"] if has_gpu else [])


def run_script(script, **environment):
    command = [sys.executable, "-c", script]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def test_host_fp32_precision_breaks_neither_bev_conv_nor_benchmark():
    pytest.importorskip("triton")
    result = run_script("""
import tiny, torch
from pvrcnn_core import Detector, ops
from pvrcnn_core.benchmark.latency import run_benchmark
from pvrcnn_core.ops.layout import BevMap
from pvrcnn_core.weights.native import Model
torch.backends.cudnn.conv.fp32_precision = "ieee"
with ops.use_backend("cuda"):
    conv = ops.make_fused_bev_conv(torch.ones(9, 16, 16), torch.zeros(16), 1)
print(conv(BevMap.from_image(torch.ones(1, 16, 4, 4))).rows.max().item())
detector = Detector(Model(tiny.network(tiny.SPARSE)), device="cpu", upstream=True)
print(run_benchmark(detector, [tiny.cloud(400).numpy()], 1)["boxes_agreeing"] > 0)
""")
    assert result.stdout.split() == ["144.0", "True"], result.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_signal_after_parallel_kernels_leaks_no_semaphore(signal_number):
    result = run_script(f"""
import os, torch
from pvrcnn_core import Detector, ops
from pvrcnn_core.benchmark.latency import run_benchmark
from pvrcnn_core.network.selection import ScoredBoxes
torch.set_num_threads(2)
ops.run_fused_linear(torch.ones(9000, 64), ops.pack_weight(torch.ones(1, 64, 64)), None)
os.kill(os.getpid(), {signal_number.value})
""")
    assert (result.returncode, result.stderr) == (-signal_number, "")


@pytest.mark.parametrize("config", [tiny.PAPER, tiny.SPARSE])
def test_three_threads_and_reused_buffers_give_identical_boxes(config):
    network = tiny.network(config)
    fuse_layers(network, torch.float32)
    clouds = [tiny.cloud(30_000, seed)[None] * torch.tensor([1, 1, 2, 1]) for seed in range(2)]
    expected = [network(points).detections for points in clouds]
    runner = Runner(network, CPU, 3)
    for points, boxes in zip(clouds * 2, expected * 2, strict=True):
        tiny.same_boxes(runner(points), boxes, 1e-5)
    assert sum(thread.name == "pvrcnn-worker" for thread in threading.enumerate()) >= 2


def test_pool_reuses_only_unreferenced_buffers_and_frees_idle_ones():
    pool = resources.CpuResources(1)
    with pool.activate():
        view = torch.from_numpy(resources.allocate_array(1000, 64))[5:]
        address = view.untyped_storage().data_ptr()
        other = resources.allocate_array(1000, 64)
        assert other.ctypes.data != address
        del view
        assert resources.allocate_array(900, 64).ctypes.data == address
    assert pool.pooled_bytes == 2 << 18
    for _ in range(20):
        with pool.activate():
            pass
    assert pool.pooled_bytes == 0


def test_tasks_finish_while_every_worker_is_blocked():
    release = threading.Event()
    blockers = resources._workers.submit_jobs(release.wait, [()] * max(1, resources._workers._worker_count))
    try:
        with resources.CpuResources(2).activate():
            product = ops.run_fused_linear(torch.ones(9000, 64), ops.pack_weight(torch.ones(1, 64, 64)), None)
    finally:
        release.set()
    assert (product == 64).all()
    assert not any(blocker.exception(60) for blocker in blockers)


@pytest.mark.parametrize("is_extreme", [False, True])
def test_int16_conv_is_within_a_thousandth_of_float32(is_extreme):
    if not HAS_INT16_GEMM:
        pytest.skip("int16 needs AVX2")
    torch.manual_seed(0)
    row_scales = 10 ** torch.linspace(-3, 3, 200)[:, None]
    features = (torch.ones if is_extreme else torch.randn)(200, 128) * row_scales  # equal values maximize the sums
    weight = (torch.ones if is_extreme else torch.randn)(3, 128, 48)
    features[7] = weight[..., 5] = 0
    table = (torch.arange(200)[:, None] + torch.tensor([-1, 0, 1])).clamp(max=199).int()
    expected, actual = (
        ops.run_fused_conv(features, table, pack(weight), torch.zeros(48))
        for pack in (ops.pack_weight, quantize_weight)
    )
    assert ((actual - expected).abs().amax(1) <= 1e-3 * expected.amax(1)).all()


def test_float16_on_cpu_raises():
    with pytest.raises(ValueError, match="'float16' needs a GPU"):
        preparation.build_runner(tiny.network(tiny.SPARSE), Settings(device="cpu", precision="float16"))


def test_sectors_keep_extra_columns_and_each_points_sensor():
    bearings = torch.arange(0, 360, 15) * math.pi / 180
    sensor_index = torch.arange(24) % 2
    origins = torch.tensor([[1.0, 2], [-3, 0.5]])
    xy = 30 * torch.stack([bearings.cos(), bearings.sin()], 1)
    ranges = (xy - origins[sensor_index]).norm(dim=1)
    points = torch.column_stack([xy, torch.zeros(24), torch.arange(24), ranges])
    sectors, _ = Sectors(NetworkConfig()).split_cloud(PointBatch(points[None], origins[None], sensor_index[None]))
    is_present = sectors.points[..., 0].isfinite()
    assert sectors.points[is_present][:, 3].unique().tolist() == list(range(24))
    own_origins = sectors.sensor_origins.gather(1, sectors.sensor_index[..., None].expand(-1, -1, 2))
    actual = (sectors.points[..., :2] - own_origins).norm(dim=2)
    np.testing.assert_allclose(actual[is_present], sectors.points[is_present][:, 4], atol=1e-4)


def test_merged_sectors_report_each_object_exactly_once():
    sectors = Sectors(NetworkConfig())
    angles = torch.arange(0, 360, 15) * math.pi / 180
    directions = torch.stack([angles.cos(), angles.sin(), 0 * angles], 1)
    points = torch.cat([radius * directions for radius in (6, 30, 69)])
    batch, bearings = sectors.split_cloud(PointBatch(points[None]))
    is_visible = batch.points[..., 1].abs() < 40  # an ideal detector of the published range; each point is an object
    boxes = torch.cat([batch.points.nan_to_num(), torch.tensor([1.0, 1, 1, 0]).expand(*is_visible.shape, 4)], 2)
    scores = 0.5 + torch.rand(is_visible.shape) / 2
    merged = sectors.merge_boxes(ScoredBoxes(boxes, scores, torch.zeros_like(scores).long(), is_visible), bearings)
    assert (torch.cdist(points[:, :2], merged.boxes[merged.valid][:, :2]) < 0.1).sum(1).tolist() == [1] * len(points)


def test_benchmark_raises_if_boxes_differ_from_baseline(street):
    detector = Detector(device="cpu")
    detector.runner.network.roi_head.refine[-1].bias.data[0] += 1
    with pytest.raises(RuntimeError, match="boxes agree"):
        run_benchmark(detector, [street.points], 1)


def test_truncated_kernel_cache_is_rebuilt(tmp_path):
    script = tmp_path / "double.py"
    script.write_text("from pvrcnn_core.utils.jit import kernel\nprint(kernel(lambda x: 2 * x)(21))")
    for suffix in ("nbc", "nbi", "nbi"):
        assert subprocess.check_output([sys.executable, script]) == b"42\n"
        (cache_file,) = tmp_path.glob(f"__pycache__/*.{suffix}")
        cache_file.write_bytes(cache_file.read_bytes()[:40])


@pytest.mark.spconv
def test_spconv_backend_gives_native_boxes_for_non_dilating_network():
    points = tiny.cloud(400)[None]
    settings = Settings(device="cpu", precision="float32", sparse_backend="spconv")
    expected, actual = (
        preparation.build_runner(tiny.network(tiny.SPARSE), each)(points)
        for each in (replace(settings, sparse_backend="native"), settings)
    )
    tiny.same_boxes(actual, expected)


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "instruction"),
    [
        ("aarch64-linux-gnu", "cortex-a78", "+neon", r"fmla\sv\d+\.4s"),
        ("x86_64-linux-gnu", "icelake-server", "+avx2,+avx512f,+avx512bw", r"vfmadd\w+\s.*zmm"),
    ],
    ids=["neon", "avx512"],
)
def test_cpu_kernels_compile_for_other_instruction_sets(tmp_path, triple, cpu, features, instruction):
    script = Path(__file__).with_name("compile_cpu_kernels.py")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_CACHE_DIR": str(tmp_path)}
    assembly = subprocess.check_output([sys.executable, script, triple, cpu, features], env=environment, text=True)
    assert re.search(instruction, assembly)
