"""Runs whole networks on tensors without data, then compiles every kernel launch that they made.

A host round trip or a tensor on another device raises. Its argument is a compute capability, and it prints one JSON
line for each kernel. It is a separate program because Triton's interpreter and compiler cannot share a process.
"""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import replace

import tiny
import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from pvrcnn_core import ops
from pvrcnn_core.model_config import NetworkConfig
from pvrcnn_core.network.model import PVRCNN
from pvrcnn_core.ops.backend import get_backend
from pvrcnn_core.ops.cuda import convolution
from pvrcnn_core.ops.layout import CubeSearch, PointBatch, PointSet
from pvrcnn_core.runtime.fused import fuse_layers
from pvrcnn_core.runtime.graph_runner import GraphRunner
from pvrcnn_core.training.recipe import load_recipe

launches = {}


class OnDeviceOnly(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for tensor in tree_leaves((args, kwargs, result)):
            assert not torch.is_tensor(tensor) or tensor.is_meta or not tensor.ndim, f"{function} touches the host"
        return result


def record_launch(kernel, *args, grid, warmup, **named):
    options = {name: named.pop(name) for name in list(named) if name not in kernel.arg_names}
    values = dict(zip(kernel.arg_names, args, strict=False)) | named
    tensors = {name for name, value in values.items() if torch.is_tensor(value)}
    assert all(values[name].is_meta and values[name].is_contiguous() for name in tensors), kernel
    constants = {parameter.name: values[parameter.name] for parameter in kernel.params if parameter.is_constexpr}
    scalars = [each for each in kernel.params if each.name not in tensors and each.name not in constants]
    assert all(parameter.do_not_specialize for parameter in scalars), f"a new size would recompile {kernel}"
    signature = {name: "constexpr" if name in constants else mangle_type(values[name]) for name in kernel.arg_names}
    aligned = {(i,): [["tt.divisibility", 16]] for i, name in enumerate(kernel.arg_names) if name in tensors}
    source = ASTSource(kernel, signature, constants, aligned)
    launches[str((kernel.fn.__name__, signature, constants))] = source, options


def trace_launches():
    JITFunction.run = record_launch
    meta = torch.device("meta")
    cases = [
        (NetworkConfig(), torch.float32, 1),
        (replace(NetworkConfig(), max_voxels=0, pad_proposals=False), torch.float16, 6),
        (tiny.ROBOT, torch.float16, 1),
        (tiny.SPARSE, torch.float16, 1),
        (load_recipe("robot").network, torch.float16, 1),
    ]
    for config, dtype, batch_size in cases:
        network = PVRCNN(config).eval().to(meta)
        fuse_layers(network, dtype)
        runner = GraphRunner(network, meta, 1)
        batch = PointBatch(torch.empty(batch_size, 4096, 3 + len(config.point_fields), device=meta))
        with OnDeviceOnly():
            runner.run_network(batch, [4096] * len(network.voxel_backbone.levels))
    table = torch.empty(4096, 27, dtype=torch.int32, device=meta)
    backend = get_backend(table)
    for channel_count, dtype in [(64, torch.float32), (16, torch.float16), (128, torch.float16)]:
        features = torch.empty(4096, channel_count, dtype=dtype, device=meta)
        backend.compute_weight_gradient(features, table, features)
        backend.run_conv(features, table, features.new_empty(27, channel_count, channel_count), None)
    backend.build_reverse_table(table, 4096)
    points = torch.empty(1, 4096, 3, device=meta)
    for is_nearest in (True, False):
        search = CubeSearch((3, 3, 3), 1.0, 0, is_nearest)
        ops.search_cubes(PointSet.from_batch(points), points, search, points[0, :27])
    ops.compute_bev_overlap(*torch.empty(2, 4096, 7, device=meta))


def get_spilled_bytes(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return int(re.search(r"STACK:(\d+)", usage)[1])


if __name__ == "__main__":
    target = int(sys.argv[1])
    convolution.get_compute_capability = lambda device: target
    with torch.no_grad(), ops.use_backend("cuda"):
        trace_launches()
    for source, options in launches.values():
        kernel = triton.compile(source, GPUTarget("cuda", target, 32), options)
        print(json.dumps({"name": source.name, "shared": kernel.metadata.shared, "spilled": get_spilled_bytes(kernel)}))
