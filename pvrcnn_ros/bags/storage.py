"""The base class of the storage file readers."""

from __future__ import annotations

import heapq
import itertools
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from pvrcnn_core.utils.limits import MAX_DECOMPRESSED_BYTES

from .records import Record, Topic


class StorageFile(ABC):
    """One file of a recording. `read_errors` grows while records are read; the rest is known once it is open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_complete = True  # False if the file is truncated
        self.writer_name = ""  # the library that wrote the file, if the file states it
        self.topic_counts = Counter[Topic]()
        self.start_time_ns: float = math.inf
        self.end_time_ns: float = -math.inf
        self.read_errors: list[str] = []

    @abstractmethod
    def _iterate_records(self, topic_names: Collection[str] | None) -> Iterator[Record]: ...

    def read_records(self, topic_names: Collection[str] | None = None) -> Iterator[Record]:
        """Yield the readable records of `topic_names`, or of all topics."""
        try:
            yield from self._iterate_records(topic_names)
        except Exception as error:  # each storage library has its own exception types
            if self.is_complete:  # otherwise the truncation is the cause
                self.add_read_error(error)

    def add_read_error(self, error: Exception) -> None:
        if (text := str(error) or type(error).__name__) not in self.read_errors:
            self.read_errors.append(text)

    def _extend_time_range(self, start_time_ns: int, end_time_ns: int) -> None:
        self.start_time_ns = min(self.start_time_ns, start_time_ns)
        self.end_time_ns = max(self.end_time_ns, end_time_ns)

    def _count_by_scanning(self) -> None:
        """Fill `topic_counts` and the time range for a file without an index."""
        for record in self.read_records():
            self.topic_counts[record.topic] += 1
            self._extend_time_range(record.log_time_ns, record.log_time_ns)

    def _skip_if_damaged(self, chunk_records: Iterable[Record]) -> Iterator[Record]:
        """Report an exception in one chunk, so that the later chunks are still read."""
        try:
            yield from chunk_records
        except Exception as error:  # each storage library has its own exception types
            self.add_read_error(error)

    def _merge_chunks(self, chunks: Iterable[tuple[int, Iterable[Record]]]) -> Iterator[Record]:
        """Merge (start time, lazy records) pairs by log time. Order yields to the memory limit."""
        heap: list[tuple[int, int, Record]] = []
        heap_bytes = 0
        sequence_numbers = itertools.count()
        ordered_chunks = sorted(chunks, key=lambda chunk: chunk[0])
        for index, (_, records) in enumerate(ordered_chunks, 1):
            for record in self._skip_if_damaged(records):
                heapq.heappush(heap, (record.log_time_ns, next(sequence_numbers), record))
                heap_bytes += record.memory_bytes
                while heap_bytes > MAX_DECOMPRESSED_BYTES:
                    heap_bytes -= heap[0][2].memory_bytes
                    yield heapq.heappop(heap)[2]
            next_start_time_ns = ordered_chunks[index][0] if index < len(ordered_chunks) else math.inf
            while heap and heap[0][0] <= next_start_time_ns:
                heap_bytes -= heap[0][2].memory_bytes
                yield heapq.heappop(heap)[2]
