"""The inference thread."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_STOP_POLL_PERIOD_S = 0.05


class Worker(Generic[T]):
    """Calls `process_items` with the newest items that have been submitted since its last call. It must not raise."""

    def __init__(self, process_items: Callable[[list[T]], None], stop_event: threading.Event) -> None:
        self._process_items = process_items
        self._stop_event = stop_event
        self._queue: deque[T] = deque()
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(1, "pvrcnn-inference")

    def run_job(self, job: Callable[[], R]) -> R:
        """Run `job` on the thread, and wait for it. Raises InterruptedError once the stop event is set."""
        future = self._executor.submit(job)
        while not wait([future], _STOP_POLL_PERIOD_S).done:
            if self._stop_event.is_set():
                raise InterruptedError("the node is stopping")
        return future.result()

    def submit_item(self, item: T, queue_size: int) -> bool:
        """Queue `item`, keep the newest `queue_size` items, and return whether another one was still waiting."""
        with self._lock:
            was_waiting = bool(self._queue)
            self._queue.append(item)
            while len(self._queue) > queue_size:
                self._queue.popleft()
        if not was_waiting:
            self._executor.submit(self._process_queue)
        return was_waiting

    def drain_queue(self) -> None:
        """Drop the waiting items, and wait for the running call."""
        with self._lock:
            self._queue.clear()
        self.run_job(lambda: None)

    def _process_queue(self) -> None:
        with self._lock:
            items = list(self._queue)
            self._queue.clear()
        if items:
            self._process_items(items)
