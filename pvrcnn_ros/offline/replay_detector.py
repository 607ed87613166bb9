"""Runs the node's pipeline on replayed clouds, as the node would if it never skipped one."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pvrcnn_core.datasets.sample import Sample
from pvrcnn_core.detector import Detector
from pvrcnn_core.geometry.point_cloud import INTENSITY
from pvrcnn_core.settings import Settings, StreamSettings
from pvrcnn_core.stream.results import StampedDetections
from pvrcnn_core.utils import distributed

from ..pipeline import CloudGroup, Pipeline
from .dataset_records import DATASET_TRANSFORMS, POINTS_TOPIC, make_dataset_records
from .replay import Replay


def build_detector(settings: Settings) -> Detector:
    """Return a warmed-up detector, on this process's own GPU under torchrun."""
    detector = Detector(**settings.get_values(Settings) | {"device": distributed.get_local_device(settings.device)})
    detector.warm_up()
    return detector


def get_column_names(detector: Detector) -> Sequence[str]:
    """Return the fields that `detector` expects after x, y and z in a file whose columns have no names."""
    return detector.config.array_fields or detector.config.point_fields or (INTENSITY,)


class ReplayDetector:
    """A refused cloud becomes a fault of `replay`."""

    def __init__(self, detector: Detector, replay: Replay, cloud_topics: Sequence[str]) -> None:
        self._replay = replay
        self._pipeline = Pipeline(detector, replay.settings, replay.tf_buffer, topics=list(cloud_topics))
        self._pipeline.stream.warm_up()
        self._warning_counts = Counter[str]()

    def add_cloud(self, topic: str, message: Any) -> list[tuple[Any, StampedDetections]]:
        """Return (primary cloud message, result) for each group of clouds that `message` completes."""
        return self._process_groups(self._pipeline.add_message(topic, message))

    def flush_clouds(self) -> list[tuple[Any, StampedDetections]]:
        """Process the clouds that still wait for another sensor's, at the end of a recording."""
        return self._process_groups(self._pipeline.flush_groups())

    def _process_groups(self, groups: Iterable[CloudGroup]) -> list[tuple[Any, StampedDetections]]:
        results = []
        for group in groups:
            try:
                result = self._pipeline.process_group(group)
            except ValueError as error:
                self._replay.fault_counts[f"cloud refused: {error}"] += 1
                continue
            self._warning_counts.update(result.detections.warnings)
            results.append((group.primary, result))
        return results

    def log_warnings(self, path: Path) -> None:
        for warning, count in self._warning_counts.items():
            logging.getLogger("pvrcnn").warning("warning: %s: %s (%d clouds)", path, warning, count)


def detect_in_sequences(
    samples: Sequence[Sample], detector: Detector, settings: StreamSettings
) -> Iterator[StampedDetections]:
    """Yield one result per sample of a labeled directory, as its converted bag would give it."""
    replay = Replay(settings, DATASET_TRANSFORMS)
    pipeline = Pipeline(detector, settings, replay.tf_buffer, topics=[POINTS_TOPIC.name])
    for _, message in replay.decode_records(make_dataset_records(samples), [POINTS_TOPIC.name]):
        if message is not None:
            yield pipeline.process_message(message)
