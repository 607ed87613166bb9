"""A node for the demo: a robot with a front and a rear LiDAR drives up and down a street, among moving road users."""

from __future__ import annotations

import contextlib
import math

import numpy as np
import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

from pvrcnn_core.geometry.boxes import make_yaw_matrices
from pvrcnn_core.simulation import shapes
from pvrcnn_core.simulation.lidar import Lidar
from pvrcnn_core.simulation.street import Street
from pvrcnn_core.utils.types import Array

from ..conversions.clouds import encode_cloud
from ..conversions.factory import new_ros_message
from ..conversions.transforms import make_tf_message

PERIOD_S = 0.2
_LIDAR = Lidar(beams=64, min_elevation=-22.5, max_elevation=12, height=1.6)
_HALF_FIELD_OF_VIEW = math.radians(105)
_SENSORS = {"points": ("lidar", 0.5, 0.0), "points_rear": ("lidar_rear", -0.5, math.pi)}  # frame, x and yaw, by topic
TOPICS = tuple(_SENSORS)
_STREET_WIDENING = 2.6  # meters that static objects move outward, which clears the road users' lanes
_ROBOT_PATH = (12.0, 1.5, 0.0)  # amplitude in meters, top speed in m/s, phase
_ROAD_USERS = (  # shape, y, path
    (shapes.make_pedestrian, 1.7, (14.0, 1.4, 0.5)),
    (shapes.make_pedestrian, 2.7, (16.0, 1.2, math.pi - 0.7)),
    (shapes.make_cyclist, -2.2, (22.0, 4.0, -0.6)),
)


def _make_pose(x: float, z: float, yaw: float = 0.0) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3] = make_yaw_matrices(yaw)
    matrix[:3, 3] = (x, 0, z)
    return matrix


def _follow_path(path: tuple[float, float, float], time_s: float) -> tuple[float, float]:
    """Return x and the heading on a sinusoidal path along the street."""
    amplitude, speed, phase = path
    angle = phase + speed / amplitude * time_s
    return amplitude * math.sin(angle), 0.0 if math.cos(angle) > 0 else math.pi


class Simulator(Node):
    def __init__(self) -> None:
        super().__init__("simulator")
        street = Street(3)
        self._rng = street.rng
        self._static_solids = [
            each.solids + np.eye(12)[1] * math.copysign(_STREET_WIDENING, each.box[1]) for each in street.objects
        ]
        _LIDAR.scan(self._static_solids[0], self._rng)  # compiles the ray caster before a subscriber expects clouds
        self._road_users = [(make_shape(self._rng), y, path) for make_shape, y, path in _ROAD_USERS]
        self._start_ns = self.get_clock().now().nanoseconds
        self._step_count = 0
        self.cloud_publishers = {topic: self.create_publisher(PointCloud2, topic, 1) for topic in TOPICS}
        self._tf_publisher = self.create_publisher(TFMessage, "/tf", 10)
        mounts = TFMessage()
        for frame, x, yaw in _SENSORS.values():
            mount = _make_pose(x, _LIDAR.height, yaw)
            mounts.transforms += make_tf_message(new_ros_message, 0, "base_link", frame, mount).transforms
        static_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_publisher(TFMessage, "/tf_static", static_qos).publish(mounts)

    def publish_step(self) -> tuple[int, Array]:
        """Advance by `PERIOD_S` and publish. Return the stamp, and all (N, 4) points in the front sensor's frame."""
        time_s = self._step_count * PERIOD_S
        stamp_ns = self._start_ns + round(time_s * 1e9)
        self._step_count += 1
        robot_x, _ = _follow_path(_ROBOT_PATH, time_s)
        solids = list(self._static_solids)
        for shape, y, path in self._road_users:
            x, yaw = _follow_path(path, time_s)
            solids.append(shapes.transform_solids(shape, x, y, yaw))
        self._tf_publisher.publish(
            make_tf_message(new_ros_message, stamp_ns, "odom", "base_link", _make_pose(robot_x, 0))
        )
        front_x = _SENSORS[TOPICS[0]][1]
        clouds = []
        for topic, (frame, x, yaw) in _SENSORS.items():
            points, _ = _LIDAR.scan(np.vstack(solids) - np.eye(12)[0] * (robot_x + x), self._rng)
            sensor_points = np.column_stack([points[:, :3] @ make_yaw_matrices(yaw), points[:, 3]])
            is_in_view = np.abs(np.arctan2(sensor_points[:, 1], sensor_points[:, 0])) < _HALF_FIELD_OF_VIEW
            self.cloud_publishers[topic].publish(
                encode_cloud(new_ros_message, sensor_points[is_in_view], stamp_ns, frame)
            )
            clouds.append(points[is_in_view] + np.array([x - front_x, 0, 0, 0], np.float32))
        return stamp_ns, np.concatenate(clouds)


def main() -> None:
    rclpy.init()
    simulator = Simulator()
    simulator.create_timer(PERIOD_S, simulator.publish_step)
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(simulator)


if __name__ == "__main__":
    main()
