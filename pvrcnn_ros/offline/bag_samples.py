"""Extracts training samples from a bag: clouds in an upright frame, with recorded labels or the model's boxes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from pvrcnn_core.detector import Detector
from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.geometry.point_cloud import PointCloud
from pvrcnn_core.settings import StreamSettings
from pvrcnn_core.stream.frames import FrameResolver
from pvrcnn_core.stream.poses import MissingTransformError

from ..bags.reading import Bag
from ..bags.records import DETECTIONS_TOPIC
from ..bags.transforms import find_transforms
from ..conversions.detections import DETECTIONS_TYPE
from ..conversions.headers import get_frame_id, get_stamp_ns
from ..pipeline import Pipeline
from .annotations import BagAnnotations, StampedBoxes, find_nearest_index, sort_by_stamp
from .background_io import prefetch_records
from .progress import ProgressFactory
from .replay import Replay


class ExtractedSample(NamedTuple):
    name: str
    cloud: PointCloud
    labels: LabeledBoxes
    is_model_labeled: bool


class SampleExtractor:
    def __init__(
        self,
        bag: Bag,
        settings: StreamSettings,
        truth_topic: str | None,
        tf_namespace: str | None,
        get_detector: Callable[[], Detector],
    ) -> None:
        self._get_detector = get_detector
        self._bag = bag
        self._cloud_topic, *other_topics = bag.select_cloud_topics(settings.input_topics)
        if other_topics:
            raise ValueError("a training directory holds the clouds of one topic; choose it with one --topic")
        self._settings = replace(settings, target_frame="")
        self._transforms = find_transforms(bag, self._cloud_topic, tf_namespace)
        self._replay = Replay(self._settings, self._transforms)
        self._frame_resolver = FrameResolver(self._replay.tf_buffer, self._settings)
        self._recorded_labels = self._read_recorded_labels(truth_topic)

    def _read_recorded_labels(self, requested_topic: str | None) -> list[StampedBoxes]:
        if requested_topic is None and not set(self._bag.get_topic_names(DETECTIONS_TYPE)) - {DETECTIONS_TOPIC.name}:
            return []
        topic = self._bag.select_truth_topic(requested_topic)
        replay = Replay(self._settings, self._transforms)
        annotations = BagAnnotations(replay, get_frame_id(self._bag.read_first_message(self._cloud_topic)))
        for _, message in replay.decode_records(self._bag.read_records([topic, *replay.tf_topics]), [topic]):
            if message is not None:
                annotations.add_labels(message)
        if replay.fault_counts:
            raise ValueError("; ".join(replay.list_faults(self._bag)))
        return sort_by_stamp(annotations.labels)

    @cached_property
    def _pipeline(self) -> Pipeline:
        """The model loads only if a cloud has no recorded labels."""
        return Pipeline(self._get_detector(), self._settings, self._replay.tf_buffer, [self._cloud_topic])

    def _decode_cloud(self, frame_id: str, message: Any) -> PointCloud | None:
        """Return the cloud in `frame_id`. If that is a world frame, the cloud carries its sensor's position."""
        if (points := self._replay.decode_points(frame_id, message)) is None:
            return None
        cloud = replace(PointCloud.from_array(points), frame_id=frame_id, stamp_ns=get_stamp_ns(message))
        try:
            pose = self._replay.tf_buffer.get_pose(
                frame_id, self._frame_resolver.find_sensor_frame(cloud), cloud.stamp_ns
            )
        except MissingTransformError as error:
            self._replay.fault_counts[f"cloud refused: {error}"] += 1
            return None
        return replace(cloud, sensor_origins=pose[None, :3, 3])

    def _predict_labels(self, frame_id: str, message: Any) -> LabeledBoxes | None:
        pipeline = self._pipeline
        try:
            detections = pipeline.process_message(message).detections
        except ValueError as error:
            self._replay.fault_counts[f"cloud refused: {error}"] += 1
            return None
        pose = self._replay.get_message_pose(frame_id, message)
        return None if pose is None else LabeledBoxes.from_detections(detections.apply_transform(pose))

    def extract_samples(self, stride: int, show_progress: ProgressFactory) -> Iterator[ExtractedSample]:
        """Yield every `stride`-th cloud, named by its stamp, or by its index if the stamp repeats."""
        records = prefetch_records(self._bag.read_records([self._cloud_topic, *self._replay.tf_topics]))
        messages = (message for _, message in self._replay.decode_records(records, [self._cloud_topic]) if message)
        used_stamps = set()
        with show_progress("Converting", self._bag.count_messages(self._cloud_topic)) as advance:
            for index, message in enumerate(messages):
                advance()
                frame_id = self._replay.get_upright_frame(get_frame_id(message))
                if index % stride or (cloud := self._decode_cloud(frame_id, message)) is None:
                    continue
                stamp_ns = get_stamp_ns(message)
                label_index = find_nearest_index(self._recorded_labels, stamp_ns)
                if label_index is None:
                    labels = self._predict_labels(frame_id, message)
                else:
                    labels = self._recorded_labels[label_index].boxes
                if labels is not None:
                    name = f"{index:06}" if stamp_ns in used_stamps else f"{stamp_ns:019}"
                    used_stamps.add(stamp_ns)
                    yield ExtractedSample(name, cloud, labels, label_index is None)

    def list_faults(self) -> list[str]:
        return self._replay.list_faults(self._bag)
