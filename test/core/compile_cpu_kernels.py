"""Checks the CPU kernels with another CPU's vector width, then prints their assembly for that CPU.

Arguments: the target triple, the CPU name and its features. NUMBA_CACHE_DIR must name an empty directory.
"""

import gc
import importlib
import sys

import numba
from llvmlite import binding

if __name__ == "__main__":
    triple, cpu, features = sys.argv[1:]
    numba.njit(lambda: 0)()  # fixes the target of Numba itself to this machine
    numba.config.CPU_FEATURES = features  # the kernels read it at import
    importlib.import_module("pvrcnn_core.ops.cpu")
    numba.config.CPU_FEATURES = None

    import tiny
    import torch

    from pvrcnn_core.runtime.fused import fuse_layers

    for config in (tiny.PAPER, tiny.SPARSE):
        network = tiny.network(config)
        expected = network(tiny.cloud(400)[None]).detections
        fuse_layers(network, torch.float32)
        tiny.same_boxes(network(tiny.cloud(400)[None]).detections, expected)

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)
    for kernel in gc.get_objects():
        if type(kernel) is numba.core.registry.CPUDispatcher and kernel.__module__.startswith("pvrcnn_core.ops"):
            for source in kernel.inspect_llvm().values():
                module = binding.parse_assembly(source)
                module.triple = triple
                module.data_layout = str(machine.target_data)
                print(machine.emit_assembly(module))
