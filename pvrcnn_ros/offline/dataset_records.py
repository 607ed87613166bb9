"""A labeled directory as a recording: clouds, transforms and ground truth."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pvrcnn_core.datasets.poses import read_lidar_poses
from pvrcnn_core.datasets.sample import Sample
from pvrcnn_core.stream.results import MAX_STAMP_GAP_S, StampedDetections

from ..bags.records import Record, Topic
from ..bags.transforms import RecordedTransforms
from ..bags.types import new_message
from ..conversions.clouds import CLOUD_TYPE, encode_cloud
from ..conversions.detections import DETECTIONS_TYPE, make_detections_message, make_label_detections
from ..conversions.transforms import TF_TYPE, make_tf_message

POINTS_TOPIC = Topic("/points", CLOUD_TYPE)
TRUTH_TOPIC = Topic("/ground_truth", DETECTIONS_TYPE)
TF_TOPIC = Topic("/tf", TF_TYPE)
STATIC_TF_TOPIC = Topic("/tf_static", TF_TYPE, is_latched=True)
DATASET_TRANSFORMS = RecordedTransforms([TF_TOPIC.name, STATIC_TF_TOPIC.name])

_FIRST_STAMP_NS = 10**9
_SEQUENCE_PERIOD_NS = 10**8
_UNRELATED_GAP_NS = round((MAX_STAMP_GAP_S + 1) * 1e9)
_KITTI_SENSOR_HEIGHT = 1.73


def assign_stamps(samples: Sequence[Sample]) -> list[int]:
    """Samples of a sequence are at 10 Hz. Unrelated ones are far enough apart to share no temporal state."""
    stamps_ns = [_FIRST_STAMP_NS]
    for previous, sample in itertools.pairwise(samples):
        gap_ns = _UNRELATED_GAP_NS
        if sample.sequence is not None and sample.sequence == previous.sequence:
            gap_ns = _SEQUENCE_PERIOD_NS * (int(sample.path.stem) - int(previous.path.stem))
        stamps_ns.append(stamps_ns[-1] + gap_ns)
    return stamps_ns


def make_dataset_records(samples: Sequence[Sample]) -> Iterator[Record]:
    """Clouds and labels are in the frame `lidar`, whose origin is the sensor."""
    mount = np.eye(4)
    mount[2, 3] = _KITTI_SENSOR_HEIGHT if samples[0].calibration else 0
    mount_message = make_tf_message(new_message, _FIRST_STAMP_NS, "base_link", "lidar", mount)
    yield Record.from_message(STATIC_TF_TOPIC, _FIRST_STAMP_NS, mount_message)
    for sample, stamp_ns, pose in zip(samples, assign_stamps(samples), read_lidar_poses(samples), strict=True):
        if pose is not None:
            odometry = make_tf_message(new_message, stamp_ns, "odom", "base_link", mount @ pose @ np.linalg.inv(mount))
            yield Record.from_message(TF_TOPIC, stamp_ns, odometry)
        cloud = sample.read_cloud()
        points = replace(cloud, positions=cloud.positions - cloud.center).to_array()
        yield Record.from_message(POINTS_TOPIC, stamp_ns, encode_cloud(new_message, points, stamp_ns, "lidar"))
        labels = replace(sample.labels, boxes=sample.labels.boxes - np.pad(cloud.center, (0, 4)))
        track_ids = None if sample.track_ids is None else sample.track_ids.tolist()
        truth = StampedDetections(stamp_ns, "lidar", make_label_detections(labels), track_ids)
        yield Record.from_message(TRUTH_TOPIC, stamp_ns, make_detections_message(new_message, truth))
