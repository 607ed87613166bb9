"""Driver messages, simulated motion and assertions for the tests of the stream."""

import numpy as np
from scipy.spatial.transform import Rotation

from pvrcnn_core.settings import StreamSettings
from pvrcnn_ros.bags.types import new_message
from pvrcnn_ros.conversions.clouds import encode_records
from pvrcnn_ros.conversions.transforms import make_tf_message
from pvrcnn_ros.pipeline import Pipeline
from pvrcnn_ros.tf_buffer import TransformBuffer

SCAN_DURATION_S = 0.1
EPOCH_NS = 1_800_000_000 * 10**9

# The time field's name and type, the stamp's offset from the scan's start in seconds, and the conversion of the
# seconds from the stamp.
DRIVER_TIMES = {
    "velodyne": ("time", "<f4", SCAN_DURATION_S, lambda offsets, stamp_ns: offsets),
    "velodyne_first_packet": ("time", "<f4", 0, lambda offsets, stamp_ns: offsets),
    "ouster": ("t", "<u4", 0, lambda offsets, stamp_ns: offsets * 1e9),
    "livox": ("timestamp", "<f8", 0, lambda offsets, stamp_ns: stamp_ns + offsets * 1e9),
    "hesai": ("timestamp", "<f8", 0, lambda offsets, stamp_ns: stamp_ns / 1e9 + offsets),
    "robosense_end": ("timestamp", "<f8", SCAN_DURATION_S, lambda offsets, stamp_ns: stamp_ns / 1e9 + offsets),
    "nebula": ("time_stamp", "<u4", 0, lambda offsets, stamp_ns: offsets * 1e9),
    "nebula_absolute": ("time_stamp", "<f8", 0, lambda offsets, stamp_ns: stamp_ns / 1e9 + offsets),
}


def make_pipeline(detector, *static_links, topics=(), **settings):
    transforms = TransformBuffer()
    for parent, child, matrix in static_links:
        transforms.add_message(make_tf_message(new_message, 0, parent, child, matrix), static=True)
    return Pipeline(detector, StreamSettings.from_mapping(settings), transforms, topics)


def add_pose(pipeline, matrix, stamp_ns, parent="odom", child="base_link"):
    pipeline.transforms.add_message(make_tf_message(new_message, stamp_ns, parent, child, matrix), static=False)


def make_arc_poses(times_s, speed=12.0, yaw_rate=0.4):
    """Return the (K, 4, 4) poses of a vehicle that passes the origin along +x at time 0."""
    angles = np.asarray(times_s, float) * yaw_rate
    poses = np.tile(np.eye(4), (len(angles), 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(np.outer(angles, [0, 0, 1])).as_matrix()
    poses[:, :2, 3] = speed / yaw_rate * np.column_stack([np.sin(angles), 1 - np.cos(angles)])
    return poses


def add_arc_odometry(pipeline, stamp_ns, child="lidar"):
    """Add 50 Hz odometry around `stamp_ns`, the arc's time 0."""
    times_s = np.arange(-15, 16) / 50
    for time_s, pose in zip(times_s, make_arc_poses(times_s), strict=True):
        add_pose(pipeline, pose, stamp_ns + round(time_s * 1e9), child=child)


def make_message(points, stamp_ns, frame_id="lidar", new=new_message, **fields):
    columns = dict(zip(("x", "y", "z", "intensity"), points.astype("<f4").T, strict=True)) | fields
    return encode_records(new, np.rec.fromarrays(list(columns.values()), names=list(columns)), stamp_ns, frame_id)


def get_scan_times(points):
    """Return the time of each point in a clockwise scan that starts behind the sensor."""
    return (0.5 - np.arctan2(points[:, 1], points[:, 0], dtype=float) / (2 * np.pi)) * SCAN_DURATION_S


def make_skewed_message(points, driver, stamp_ns=EPOCH_NS):
    """Return `points`, given at the stamp, as a sensor on the arc measures them."""
    name, dtype, stamp_offset_s, convert_times = DRIVER_TIMES[driver]
    offsets_s = get_scan_times(points) - stamp_offset_s
    poses = make_arc_poses(offsets_s)
    positions = ((points[:, :3] - poses[:, :3, 3])[:, None] @ poses[:, :3, :3])[:, 0]
    times = convert_times(offsets_s, stamp_ns).astype(dtype)
    return make_message(np.column_stack([positions, points[:, 3]]), stamp_ns, **{name: times})


def get_kept_fraction(detections, expected, tolerance=0.25):
    """Return the fraction of the `expected` boxes that have a detection's center within `tolerance`."""
    assert len(expected) > 0
    if not len(detections):
        return 0.0
    distances = np.linalg.norm(expected.boxes[:, None, :3] - detections.boxes[:, :3], axis=2)
    return float(np.mean(distances.min(1) < tolerance))


def assert_similar_boxes(detections, expected, min_fraction=0.75):
    """A transformed cloud falls into other voxels, so boxes near the threshold may differ, in either direction."""
    assert len(expected) >= 3
    assert get_kept_fraction(detections, expected, 0.3) >= min_fraction
    assert get_kept_fraction(expected, detections, 0.3) >= min_fraction
    assert np.linalg.norm(detections.boxes[:, :3] - expected.boxes[0, :3], axis=1).min() < 0.3
    np.testing.assert_allclose(detections.rotations[:, :, 2] - expected.rotations[0, :, 2], 0, atol=0.01)
