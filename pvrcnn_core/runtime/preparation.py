"""Selects the device and the precision, and builds a network's runner: the fused one, or the baseline."""

from __future__ import annotations

import importlib.util
import logging
import os
import shutil
import sysconfig
from pathlib import Path

import torch
from torch import Tensor

from .. import ops
from ..network.layers import SparseConvBnRelu
from ..network.model import PVRCNN
from ..network.set_abstraction import AbstractionBranch
from ..ops.cpu.gemm import HAS_INT16_GEMM
from ..settings import Settings
from .fused import fuse_layers
from .graph_runner import GraphRunner
from .runners import Runner

_log = logging.getLogger("pvrcnn")
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/nvhost-gpu", "/dev/nvgpu")  # of discrete GPUs, and of Jetsons


def _run_test_kernel(device: torch.device) -> None:
    box = torch.tensor([[0.0, 0, 0, 2, 1, 1, 0]], device=device)
    area = ops.compute_bev_overlap(box, box).item()
    if abs(area - 2) > 1e-4:
        raise RuntimeError(f"a test kernel returned {area}, not 2")


def _format_triton_hint() -> str:
    """Name the run-time dependency of the CUDA ops that is missing, if one is."""
    if importlib.util.find_spec("triton") is None:
        return ' (Triton is not installed: pip install "triton>=3.6")'
    if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        return " (Triton needs a C compiler: apt install gcc)"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return " (Triton needs Python.h: apt install python3-dev)"
    return ""


def choose_device(requested_device: str) -> torch.device:
    """Accept a GPU only once a Triton kernel has run on it. `auto` warns if it leaves an installed GPU unused."""
    requested_device = requested_device.lower()
    if requested_device == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        try:
            device = torch.device("cuda" if requested_device == "auto" else requested_device)
            _run_test_kernel(device)
        except Exception as error:  # Triton, gcc and the driver each raise their own types
            cause = f"{error}{_format_triton_hint()}"
        else:
            return device
    else:
        cause = "torch finds no GPU" if torch.version.cuda else "this torch is built without CUDA"
    if requested_device != "auto":
        raise RuntimeError(f"device '{requested_device}' cannot be used: {cause}")
    if torch.cuda.is_available() or any(map(os.path.exists, _GPU_DEVICE_FILES)):
        _log.warning("Using the CPU although this machine has a GPU: %s", cause)
    return torch.device("cpu")


def _select_dtype(settings: Settings, device: torch.device) -> torch.dtype:
    reduced = {"cuda": "float16", "cpu": "int16" if HAS_INT16_GEMM else "float32"}[device.type]
    if settings.precision == "auto":
        return torch.float32 if settings.upstream else getattr(torch, reduced)
    if settings.precision not in ("float32", reduced):
        requirement = "a GPU" if settings.precision == "float16" else "device 'cpu' with AVX2"
        raise ValueError(f"precision '{settings.precision}' needs {requirement}")
    return getattr(torch, settings.precision)


def _count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _supports_spconv(network: PVRCNN) -> bool:
    return all(
        isinstance(layer, SparseConvBnRelu) for level in network.voxel_backbone.levels for layer in level.children()
    )


def _use_spconv(network: PVRCNN) -> None:
    if not _supports_spconv(network):
        raise ValueError("sparse_backend 'spconv' does not support residual blocks")
    from .spconv_backbone import SpconvBackbone

    network.voxel_backbone = SpconvBackbone(network.voxel_backbone).eval()  # type: ignore[assignment]


def build_runner(network: PVRCNN, settings: Settings) -> Runner:
    """Fuse `network` in place, and return its runner."""
    device = choose_device(settings.device)
    dtype = _select_dtype(settings, device)
    uses_spconv = settings.sparse_backend == "spconv"
    network.to(device)
    if uses_spconv:
        _use_spconv(network)
    fuse_layers(network, dtype)
    runner_type = GraphRunner if device.type == "cuda" and not uses_spconv else Runner
    return runner_type(network, device, min(settings.threads, _count_usable_cores()))


class _GroupedBranch(AbstractionBranch):
    def first_layer(self, offsets: Tensor, features: Tensor, rows: Tensor) -> Tensor:
        return self.hidden(torch.cat([offsets, features.index_select(0, rows)], 1))


def build_baseline_runner(network: PVRCNN, device: torch.device, thread_count: int) -> Runner:
    """Return the benchmark's baseline: spconv where installed, unfused layers, grouped tensors and eager float32."""
    network.to(device)
    if importlib.util.find_spec("spconv") is not None and _supports_spconv(network):
        _use_spconv(network)
    for module in network.modules():
        if isinstance(module, AbstractionBranch):
            module.__class__ = _GroupedBranch
    return Runner(network, device, thread_count, torch_thread_count=thread_count)
