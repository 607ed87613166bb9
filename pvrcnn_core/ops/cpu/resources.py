"""The threads and the buffers that CPU kernels use."""

from __future__ import annotations

import math
import os
import queue
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from ...utils.types import Array

_MIN_POOLED_BYTES = 1 << 15  # malloc reuses smaller blocks without page faults
_MAX_IDLE_CALLS = 16  # a block that this many calls did not use is freed


@dataclass
class _Block:
    memory: torch.Tensor
    get_borrower: Callable[[], Array | None]
    last_call: int


class CpuResources:
    """A thread count, and a pool that reuses each buffer once no array refers to it. For one thread at a time."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self._blocks: defaultdict[int, list[_Block]] = defaultdict(list)  # by size in bytes, a power of two
        self._call_count = 0

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Serve the CPU ops of the calling thread, then free idle blocks."""
        token = _active_resources.set(self)
        try:
            yield
        finally:
            _active_resources.reset(token)
            self._call_count += 1
            for blocks in self._blocks.values():
                blocks[:] = [block for block in blocks if self._call_count - block.last_call <= _MAX_IDLE_CALLS]

    @property
    def pooled_bytes(self) -> int:
        return sum(size * len(blocks) for size, blocks in self._blocks.items())

    def borrow_bytes(self, byte_count: int) -> Array:
        size = 1 << (byte_count - 1).bit_length()
        block = next((block for block in self._blocks[size] if block.get_borrower() is None), None)
        if block is None:
            block = _Block(torch.empty(size, dtype=torch.uint8), lambda: None, 0)
            self._blocks[size].append(block)
        borrower = block.memory.numpy()  # the base of every view of it, so it lives as long as any of them
        block.get_borrower = weakref.ref(borrower)
        block.last_call = self._call_count
        return borrower[:byte_count]


_active_resources: ContextVar[CpuResources | None] = ContextVar("cpu_resources", default=None)


def allocate_array(*shape: int, dtype: DTypeLike = np.float32) -> Array:
    """Return an uninitialized array; a large one is aligned to a cache line."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if byte_count < _MIN_POOLED_BYTES:
        return np.empty(shape, dtype)
    resources = _active_resources.get()
    memory = resources.borrow_bytes(byte_count) if resources else torch.empty(byte_count, dtype=torch.uint8).numpy()
    return memory.view(dtype).reshape(shape)


def get_thread_count() -> int:
    resources = _active_resources.get()
    return resources.thread_count if resources else torch.get_num_threads()


class _WorkerPool:
    """Daemon threads that sleep between jobs. A `ThreadPoolExecutor` would refuse jobs once the main thread ends."""

    def __init__(self) -> None:
        self.reset_workers()
        os.register_at_fork(after_in_child=self.reset_workers)

    def reset_workers(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[None], Callable[..., None], tuple[Any, ...]]] = queue.SimpleQueue()
        self._worker_count = 0

    def submit_jobs(self, function: Callable[..., None], argument_lists: list[tuple[Any, ...]]) -> list[Future[None]]:
        while self._worker_count < len(argument_lists):
            self._worker_count += 1
            threading.Thread(target=self._run_jobs, name="pvrcnn-worker", daemon=True).start()
        futures: list[Future[None]] = [Future() for _ in argument_lists]
        for future, args in zip(futures, argument_lists, strict=True):
            self._jobs.put((future, function, args))
        return futures

    def _run_jobs(self) -> None:
        while True:
            self._run_job(*self._jobs.get())

    @staticmethod
    def _run_job(future: Future[None], function: Callable[..., None], args: tuple[Any, ...]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                function(*args)
                future.set_result(None)
            except Exception as error:
                future.set_exception(error)


_workers = _WorkerPool()


def run_tasks(
    kernel: Callable[..., None], task_count: int, *args: Any, scratch: tuple[int, DTypeLike] | None = None
) -> None:
    """Call `kernel(*args, [scratch,] counter)` on each thread. It claims tasks with `claim_task(counter)`.

    `scratch` is the length and dtype of a buffer for each thread.
    The caller works too, and waits only for threads that have started, so a busy core delays it by one task at most.
    """
    counter = np.zeros(1, np.int64)
    own_args, *other_args = [
        (*args, allocate_array(scratch[0], dtype=scratch[1]), counter) if scratch else (*args, counter)
        for _ in range(max(1, min(get_thread_count(), task_count)))
    ]
    futures = _workers.submit_jobs(kernel, other_args)
    kernel(*own_args)
    for future in futures:
        if not future.cancel():
            future.result()
