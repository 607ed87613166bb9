"""Reading and writing on threads of their own, so that they overlap with inference. All queues are bounded."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from ..bags.records import Record

T = TypeVar("T")

_BATCH_BYTES = 100_000  # small records travel between threads in batches of about one sparse cloud
_PREFETCH_BATCH_COUNT = 2
_MAX_PENDING_WRITES = 4


def _take_batch(records: Iterator[Record]) -> list[Record]:
    batch = []
    byte_count = 0
    for record in records:
        batch.append(record)
        byte_count += record.memory_bytes
        if byte_count > _BATCH_BYTES:
            break
    return batch


def prefetch_records(records: Iterable[Record]) -> Generator[Record]:
    """Yield `records` in order, while another thread reads the next ones."""
    iterator = iter(records)
    executor = ThreadPoolExecutor(1, "pvrcnn-reader")
    try:
        batches = deque(executor.submit(_take_batch, iterator) for _ in range(_PREFETCH_BATCH_COUNT))
        while batch := batches.popleft().result():
            batches.append(executor.submit(_take_batch, iterator))
            yield from batch
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


@contextmanager
def write_in_background(writer_context: AbstractContextManager[T]) -> Iterator[Callable[[Callable[[T], None]], None]]:
    """Enter `writer_context` on another thread, and yield a function that queues a task for its value.

    An exception in a task is raised by a later call, or on exit.
    """
    pending: deque[Future[None]] = deque()

    def submit_task(task: Callable[[T], None]) -> None:
        pending.append(executor.submit(task, writer))
        while pending and (len(pending) > _MAX_PENDING_WRITES or pending[0].done()):
            pending.popleft().result()

    with ThreadPoolExecutor(1, "pvrcnn-writer") as executor:
        writer = executor.submit(writer_context.__enter__).result()
        try:
            yield submit_task
            for future in pending:
                future.result()
        except BaseException:
            for future in pending:
                future.cancel()
            executor.submit(writer_context.__exit__, *sys.exc_info()).result()
            raise
        executor.submit(writer_context.__exit__, None, None, None).result()
