"""The kernel decorator, the launch settings, and the one function that launches kernels."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import triton
from torch import Tensor

T = TypeVar("T")

# Tiles fit the 64 KiB of shared memory that the smallest target, sm_75, has.
# A fused multiply-add rounds differently, and would move points across a ball's surface.
_EXACT = {"enable_fp_fusion": False}
SETTINGS: dict[str, dict[str, Any]] = {
    "_compute_voxel_keys": {"BLOCK": 256, **_EXACT},
    "_compute_voxel_means": {"BLOCK": 32, "CHUNK": 128, "num_warps": 1},
    "_unravel_keys": {"BLOCK": 256},
    "_compute_output_keys": {"BLOCK": 256},
    "_find_neighbor_rows": {"BLOCK": 256},
    "_run_gather_gemm": {"BLOCK_ROWS": 64, "num_stages": 3},
    "_scatter_reverse_table": {"BLOCK": 1024},
    "_accumulate_weight_gradient": {"num_stages": 3},
    "_compute_relative_features": {"BLOCK": 128, **_EXACT},
    "_compute_cell_centers": {"BLOCK": 128, **_EXACT},
    "_count_flags": {},
    "_scatter_flag_indices": {"BLOCK": 2048},
    "_scatter_by_rank": {"BLOCK": 16, "OTHERS": 256},
    "_gather_rows": {"BLOCK": 256},
    "_compute_morton_keys": {"BLOCK": 256},
    "_initialize_buckets": {"POINTS": 64},
    "_accept_and_nominate": {"POINTS": 64, **_EXACT},
    "_block_nominees": {"POINTS": 64, **_EXACT},
    "_finish_serially": {"POINTS": 128, **_EXACT},
    "_resolve_samples": {"BLOCK": 256},
    "_compute_chunk_bounds": {"BLOCK": 16},
    "_search_balls": {"num_warps": 1, **_EXACT},
    "_search_cubes": {"BLOCK": 128, **_EXACT},
    "_pool_neighbors": {"num_stages": 2},
    "_find_first_box": {"BLOCK": 256},
    "_compute_overlaps": {"BLOCK": 128},
    "_build_suppression_masks": {"num_warps": 1},
    "_select_unsuppressed_boxes": {"num_warps": 1},
}
_MIN_DOT_SIZE = 16


def define_kernel(function: Callable[..., None]) -> Any:
    """`triton.jit` that specializes only on `*_ptr` and upper-case parameters, so a new size never recompiles."""
    scalars = [name for name in inspect.signature(function).parameters if name.islower() and not name.endswith("_ptr")]
    return triton.jit(function, do_not_specialize=scalars)


def round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


def get_tile_size(channel_count: int, max_size: int = 64) -> int:
    """Return a tile side for `tl.dot`, which needs a power of two of at least 16."""
    return min(max_size, max(_MIN_DOT_SIZE, round_up_to_power_of_two(channel_count)))


def launch_kernel(kernel: Any, work: tuple[int | tuple[int, str], ...], *args: Any, **constants: Any) -> None:
    """Launch on the device of `args[0]`. An axis of `work` is a program count, or (size, name of its block size)."""
    constants = {"enable_fp_fusion": True, **SETTINGS[kernel.fn.__name__], **constants}
    grid = tuple([axis if isinstance(axis, int) else -(-axis[0] // constants[axis[1]]) for axis in work])
    if 0 in grid:
        return
    if not args[0].is_cuda or args[0].get_device() == torch.cuda.current_device():
        kernel.run(*args, grid=grid, warmup=False, **constants)
    else:
        with torch.cuda.device(args[0].device):
            kernel.run(*args, grid=grid, warmup=False, **constants)


@functools.cache
def get_multiprocessor_count(device: torch.device) -> int:
    """Return 1 for the devices that Triton's interpreter and the compile test use."""
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1


@functools.cache
def get_compute_capability(device: torch.device) -> int:
    """Return 10 * major + minor, or 0 for the device that Triton's interpreter uses."""
    major, minor = torch.cuda.get_device_capability(device) if device.type == "cuda" else (0, 0)
    return 10 * major + minor


@functools.cache
def _get_side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def launch_on_side_stream(work: Callable[[], T], like: Tensor) -> Callable[[], T]:
    if not like.is_cuda:
        return work
    main_stream = torch.cuda.current_stream(like.device)
    side_stream = _get_side_stream(like.device)
    side_stream.wait_stream(main_stream)
    with torch.cuda.stream(side_stream):
        result = work()

    def wait_for_result() -> T:
        main_stream.wait_stream(side_stream)
        return result

    return wait_for_result
