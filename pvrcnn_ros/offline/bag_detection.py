"""Detects in one bag and writes its output bag, with reading, inference and writing overlapped."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pvrcnn_core.detector import Detector
from pvrcnn_core.settings import StreamSettings
from pvrcnn_core.stream.results import StampedDetections

from ..bags.reading import Bag
from ..bags.records import DETECTIONS_TOPIC, MARKERS_TOPIC, TRACKS_TOPIC, Record
from ..bags.transforms import find_transforms
from ..bags.types import new_message
from ..bags.writing import open_bag_writer
from ..conversions.detections import make_detections_message
from ..conversions.markers import make_markers_message
from ..conversions.tracks import make_tracks_message
from .background_io import prefetch_records, write_in_background
from .progress import ProgressFactory
from .replay import Replay
from .replay_detector import ReplayDetector

_OUTPUT_TOPIC_NAMES = (DETECTIONS_TOPIC.name, MARKERS_TOPIC.name, TRACKS_TOPIC.name)
_MAX_COPY_BATCH_BYTES = 2**20


@dataclass(frozen=True)
class OutputBag:
    path: Path
    with_input: bool


class BagDetection:
    """The constructor raises ValueError for a bag that cannot be opened or has no suitable cloud topic."""

    def __init__(self, path: Path, settings: StreamSettings, tf_namespace: str | None) -> None:
        self._bag = Bag(path)
        self._cloud_topics = self._bag.select_cloud_topics(settings.input_topics)
        self._replay = Replay(settings, find_transforms(self._bag, self._cloud_topics[0], tf_namespace))
        self._copy_errors: dict[str, None] = {}  # an ordered set, which only the writer thread changes

    def process_clouds(
        self,
        detector: Detector,
        output: OutputBag | None,
        handle_result: Callable[[StampedDetections], None],
        show_progress: ProgressFactory,
    ) -> list[str]:
        """Call `handle_result` for each result. Return the reasons why the results are incomplete."""
        replay_detector = ReplayDetector(detector, self._replay, self._cloud_topics)
        copied_topics = self._select_copied_topics() if output and output.with_input else set()
        topic_names = {*self._cloud_topics, *self._replay.tf_topics, *copied_topics}
        copies: list[Record] = []
        copy_bytes = 0
        log_time_ns = 0

        def emit_results(processed: Sequence[tuple[Any, StampedDetections]]) -> None:
            results = [result for _, result in processed]
            if output:
                submit_task(partial(self._write_records, list(copies), results, log_time_ns))
            copies.clear()
            for result in results:
                handle_result(result)

        with ExitStack() as stack:
            if output:
                submit_task = stack.enter_context(write_in_background(open_bag_writer(output.path)))
            advance = stack.enter_context(show_progress("Detecting", self._bag.count_messages(*self._cloud_topics)))
            records = stack.enter_context(closing(prefetch_records(self._bag.read_records(topic_names))))
            for record, message in self._replay.decode_records(records, self._cloud_topics):
                log_time_ns = record.log_time_ns
                if record.topic.name in copied_topics:
                    copies.append(record)
                    copy_bytes += record.memory_bytes
                if message is not None:
                    emit_results(replay_detector.add_cloud(record.topic.name, message))
                    advance()
                elif copy_bytes > _MAX_COPY_BATCH_BYTES:
                    emit_results([])
                copy_bytes = copy_bytes if copies else 0
            emit_results(replay_detector.flush_clouds())
        replay_detector.log_warnings(self._bag.path)
        return [*self._replay.list_faults(self._bag), *self._copy_errors]

    def _select_copied_topics(self) -> set[str]:
        topics = [topic for topic in self._bag.topic_counts if topic.name not in _OUTPUT_TOPIC_NAMES]
        for topic in topics:
            if not topic.is_ros_encoded:
                message = "warning: %s: %s is not copied: a ROS 2 bag cannot hold its encoding, %s"
                logging.getLogger("pvrcnn").warning(message, self._bag.path, topic.name, topic.encoding)
        return {topic.name for topic in topics if topic.is_ros_encoded}

    def _write_records(
        self,
        copies: Sequence[Record],
        results: Sequence[StampedDetections],
        log_time_ns: int,
        write_record: Callable[[Record], None],
    ) -> None:
        for record in copies:
            try:
                write_record(record)
            except ValueError as error:  # a ROS 1 message that does not match its definition
                self._copy_errors[f"{self._bag.path}: not copied: {error}"] = None
        for result in results:
            write_record(
                Record.from_message(DETECTIONS_TOPIC, log_time_ns, make_detections_message(new_message, result))
            )
            write_record(Record.from_message(MARKERS_TOPIC, log_time_ns, make_markers_message(new_message, result)))
            if result.tracks is not None:
                write_record(Record.from_message(TRACKS_TOPIC, log_time_ns, make_tracks_message(new_message, result)))
