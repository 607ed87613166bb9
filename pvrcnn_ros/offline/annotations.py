"""Collects a recording's labels and detections in one upright frame, and pairs them by stamp."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pvrcnn_core.datasets.labeled import is_dataset, open_dataset
from pvrcnn_core.evaluation.tracking import TrackedBoxes
from pvrcnn_core.formats.label_text import read_labels
from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.stream.poses import MissingTransformError
from pvrcnn_core.stream.results import StampedDetections, Tracks
from pvrcnn_core.utils.types import Array

from ..conversions.detections import read_detections
from ..conversions.headers import get_stamp_ns
from .replay import Replay

_MAX_STAMP_DIFFERENCE_NS = 5 * 10**6
_MIN_STAMP_DIGITS = 10  # a label file with a shorter number is named by its cloud's index


class StampedBoxes(NamedTuple):
    stamp_ns: int
    boxes: LabeledBoxes
    tracks: TrackedBoxes | None = None  # None unless the boxes have unique ids
    pose: Array | None = None  # (4, 4) from the boxes' frame to `odom_frame`, for boxes with ids


def _get_stamp(entry: StampedBoxes) -> int:
    return entry.stamp_ns


def sort_by_stamp(entries: Sequence[StampedBoxes]) -> list[StampedBoxes]:
    return sorted(entries, key=_get_stamp)


def find_nearest_index(sorted_entries: Sequence[StampedBoxes], stamp_ns: int) -> int | None:
    """Return the index of the entry nearest to `stamp_ns`, if it is near enough to pair."""
    insertion_index = bisect.bisect_left(sorted_entries, stamp_ns, key=_get_stamp)
    neighbors = range(max(insertion_index - 1, 0), min(insertion_index + 1, len(sorted_entries)))
    differences = [(abs(sorted_entries[index].stamp_ns - stamp_ns), index) for index in neighbors]
    return min(differences)[1] if differences and min(differences)[0] <= _MAX_STAMP_DIFFERENCE_NS else None


def _read_named_labels(directory: Path) -> tuple[dict[str, LabeledBoxes], bool]:
    """Return the labels by sample name, and whether they are KITTI's."""
    label_directory = directory / "labels" if (directory / "labels").is_dir() else directory
    paths = sorted(label_directory.glob("[!.]*.txt"))
    if not is_dataset(directory) or (paths and (directory / "points").is_dir()):
        return {path.stem: read_labels(path) for path in paths}, False
    samples = open_dataset(directory, "all", check_fit=False)
    return {sample.name: sample.labels for sample in samples}, samples[0].calibration is not None


def read_label_directory(directory: Path, cloud_stamps_ns: Sequence[int]) -> list[StampedBoxes]:
    """Read labels that are named by stamp in nanoseconds or by cloud index; or a KITTI directory, in order."""
    labels_by_name, is_kitti = _read_named_labels(directory)
    if is_kitti:
        if len(labels_by_name) != len(cloud_stamps_ns):
            raise ValueError(
                f"{directory} has {len(labels_by_name)} frames and the bag {len(cloud_stamps_ns)} clouds, "
                "so they cannot be paired in order"
            )
        return list(map(StampedBoxes, cloud_stamps_ns, labels_by_name.values()))
    entries = []
    for name, labels in labels_by_name.items():
        if not name.isdecimal():
            raise ValueError(f"'{name}' in {directory} is neither a stamp in nanoseconds nor a cloud's index")
        is_index = len(name) < _MIN_STAMP_DIGITS and int(name) < len(cloud_stamps_ns)
        entries.append(StampedBoxes(cloud_stamps_ns[int(name)] if is_index else int(name), labels))
    return entries


def to_tracked_boxes(tracks: Tracks) -> TrackedBoxes:
    return TrackedBoxes(LabeledBoxes.from_detections(tracks.objects), np.array(tracks.ids, int), tracks.velocities)


class BagAnnotations:
    """`frame_id` is the clouds' frame, or without clouds the labels'. Boxes are stored in its upright frame."""

    def __init__(self, replay: Replay, frame_id: str) -> None:
        self._replay = replay
        self._frame_id = frame_id
        self.labels: list[StampedBoxes] = []
        self.detections: list[StampedBoxes] = []

    def add_labels(self, message: Any) -> None:
        """Add the Detection3DArray `message` to `labels`."""
        self.labels += self._read_message(message)

    def add_recorded_detections(self, message: Any) -> None:
        """Add the Detection3DArray `message` to `detections`."""
        self.detections += self._read_message(message)

    def add_result(self, cloud_message: Any, result: StampedDetections) -> None:
        """Add the model's `result`, which is in the frame of `cloud_message`, to `detections`."""
        if (pose := self._get_upright_pose(cloud_message)) is not None:
            boxes = LabeledBoxes.from_detections(result.detections.apply_transform(pose))
            tracks = None if result.tracks is None else to_tracked_boxes(result.tracks.apply_transform(pose))
            self.detections.append(StampedBoxes(result.stamp_ns, boxes, tracks))

    def _get_upright_pose(self, message: Any) -> Array | None:
        return self._replay.get_message_pose(self._replay.get_upright_frame(self._frame_id), message)

    def _read_message(self, message: Any) -> list[StampedBoxes]:
        if (pose := self._get_upright_pose(message)) is None:
            return []
        stamp_ns = get_stamp_ns(message)
        boxes = LabeledBoxes.from_detections(read_detections(message).apply_transform(pose))
        ids = [getattr(detection, "id", getattr(detection, "tracking_id", "")) for detection in message.detections]
        if len(set(ids) - {""}) < len(ids):
            return [StampedBoxes(stamp_ns, boxes)]
        odometry_pose = None
        with suppress(MissingTransformError):  # the sensor then counts as stationary
            odometry_frame = self._replay.settings.odom_frame.lstrip("/")
            upright_frame = self._replay.get_upright_frame(self._frame_id)
            odometry_pose = self._replay.tf_buffer.get_pose(odometry_frame, upright_frame, stamp_ns)
        return [StampedBoxes(stamp_ns, boxes, TrackedBoxes(boxes, np.array(ids, str)), odometry_pose)]

    def pair_by_stamp(self) -> tuple[list[tuple[StampedBoxes, StampedBoxes | None]], int]:
        """Return each labels entry with its detections or None, and the count of detections entries left over."""
        unpaired = sort_by_stamp(self.detections)
        pairs = []
        for labels in self.labels:
            index = find_nearest_index(unpaired, labels.stamp_ns)
            pairs.append((labels, None if index is None else unpaired.pop(index)))
        return pairs, len(unpaired)
