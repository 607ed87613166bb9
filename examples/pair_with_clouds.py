"""Pairs each Detection3DArray with the cloud that it came from, by stamp.

python examples/pair_with_clouds.py --ros-args -r points:=/my/points
"""

import contextlib
from collections import deque

import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import PointCloud2
from vision_msgs.msg import Detection3DArray


class PairingNode(Node):
    def __init__(self) -> None:
        super().__init__("pairing")
        self.clouds: deque[PointCloud2] = deque(maxlen=20)
        self.create_subscription(PointCloud2, "points", self.store_cloud, qos_profile_sensor_data)
        self.create_subscription(Detection3DArray, "pvrcnn/detections", self.pair_detections, 10)

    def store_cloud(self, cloud: PointCloud2) -> None:
        self.clouds.append(cloud)

    def pair_detections(self, message: Detection3DArray) -> None:
        for cloud in self.clouds:
            if cloud.header.stamp == message.header.stamp:
                self.get_logger().info(f"{len(message.detections)} objects in {cloud.width * cloud.height} points")


if __name__ == "__main__":
    rclpy.init()
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(PairingNode())
