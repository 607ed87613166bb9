"""Clouds, transforms and bags that several test files share."""

import json
import os
import subprocess
import sys

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from pvrcnn_core.stream.results import StampedDetections
from pvrcnn_ros.bags.records import Record
from pvrcnn_ros.bags.types import get_jazzy_typestore, new_message
from pvrcnn_ros.bags.writing import open_bag_writer
from pvrcnn_ros.conversions.clouds import encode_cloud
from pvrcnn_ros.conversions.detections import make_detections_message, make_label_detections
from pvrcnn_ros.conversions.transforms import TF_TYPE, make_tf_message
from pvrcnn_ros.offline.dataset_records import POINTS_TOPIC, STATIC_TF_TOPIC, TRUTH_TOPIC

SECOND = 10**9
FIRST_STAMP = 5 * SECOND
PERIOD = SECOND // 10


def make_pose(xyz=(0, 0, 0), degrees=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    matrix[:3, 3] = xyz
    return matrix


def transform_points(points, matrix):
    return np.column_stack([points[:, :3] @ matrix[:3, :3].T + matrix[:3, 3], points[:, 3]])


def make_transform(parent, child, matrix, stamp=0, new=new_message):
    return make_tf_message(new, stamp, parent, child, matrix)


def crop_scan(scan, max_range=14):
    """Return the points and labels near the sensor, which are fast to detect in."""
    points = scan.points[np.hypot(*scan.points[:, :2].T) < max_range]
    return points, scan.labels[np.hypot(*scan.labels.boxes[:, :2].T) < max_range - 2]


def make_cloud_record(points, stamp, frame_id="lidar", topic=POINTS_TOPIC.name):
    message = encode_cloud(new_message, points, stamp, frame_id)
    return Record.from_message(POINTS_TOPIC._replace(name=topic), stamp, message)


def make_boxes_record(labels, stamp, frame_id="lidar", topic=TRUTH_TOPIC.name, ids=None):
    message = make_detections_message(
        new_message, StampedDetections(stamp, frame_id, make_label_detections(labels), ids)
    )
    return Record.from_message(TRUTH_TOPIC._replace(name=topic), stamp, message)


def make_tf_record(topic, parent, child, matrix, stamp):
    topic = STATIC_TF_TOPIC._replace(name=topic, is_latched=topic.endswith("_static"))
    return Record.from_message(topic, stamp, make_transform(parent, child, matrix, stamp))


def make_street_records(scan, count=4):
    points, labels = crop_scan(scan)
    yield make_tf_record("/tf_static", "base_link", "lidar", make_pose((0, 0, 1.2)), FIRST_STAMP)
    for stamp in range(FIRST_STAMP, FIRST_STAMP + count * PERIOD, PERIOD):
        yield make_cloud_record(points, stamp)
        yield make_boxes_record(labels, stamp)


def write_bag(path, records):
    with open_bag_writer(path) as write_record:
        for record in records:
            write_record(record)
    return path


def write_rosbags_bag(path, records, storage="MCAP", compression="NONE"):
    """Write with rosbags' own storage, as release 0.2.0 did."""
    writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, log_time, data in records:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic.name, topic.type, typestore=get_jazzy_typestore())
            writer.write(connections[topic], log_time, data)
    return path


def write_ros1_bag(path, records, compression=None, compress=None):
    """Write the clouds and transforms. `compress` replaces the compressor, and puts each message in its own chunk."""
    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_TYPE))
    writer = rosbag1.Writer(path)
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression.upper()])
    if compress:
        writer.compressor = compress
        writer.chunk_threshold = 1
    connections = {}
    with writer:
        for topic, log_time, data in records:
            if topic.type in store.types:
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic.name.lstrip("/"), topic.type, typestore=store)
                writer.write(connections[topic], log_time, get_jazzy_typestore().cdr_to_ros1(data, topic.type))
    return path


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_same_centers(boxes, expected_boxes, tolerance=0.01, min_fraction=1.0):
    """Assert that at least `min_fraction` of the boxes on each side have a center within `tolerance` on the other."""
    assert len(boxes) > 0
    assert len(expected_boxes) > 0
    distances = np.linalg.norm(np.asarray(boxes)[:, None, :3] - np.asarray(expected_boxes)[:, :3], axis=2)
    assert np.mean(distances.min(0) < tolerance) >= min_fraction
    assert np.mean(distances.min(1) < tolerance) >= min_fraction


def run_with_torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    command += ["--master-port", str(20_000 + os.getpid() % 9000), "-m", "--", "pvrcnn_ros.cli", *map(str, arguments)]
    return subprocess.check_output(command, text=True, timeout=400, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
