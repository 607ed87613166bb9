"""A launch_testing test, which test_launch.py runs."""

import os
import signal
import unittest

import launch_testing.actions
import numpy as np
import rclpy
from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import GroupAction, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import PushRosNamespace
from robot import NodeTestClient
from sensor_msgs_py import point_cloud2
from std_msgs.msg import Header

from pvrcnn_core.simulation.lidar import Lidar
from pvrcnn_core.simulation.street import Street
from pvrcnn_ros.conversions.clouds import decode_cloud


def generate_test_description():
    source = PythonLaunchDescriptionSource(f"{get_package_share_directory('pvrcnn_ros')}/launch/pvrcnn.launch.py")
    arguments = {"points": "/robot0/points", "classes": "Car", "tracking": "true", "threads": "2"}
    include = IncludeLaunchDescription(source, launch_arguments=arguments.items())
    return LaunchDescription([GroupAction([PushRosNamespace("robot0"), include]), launch_testing.actions.ReadyToTest()])


def assert_new_node_detects_cars(client, cloud):
    def is_new_and_active():
        return [client.get_diagnostic_value(key) for key in ("state", "clouds received")] == ["active", "0"]

    client.statuses.clear()
    client.wait_until(is_new_and_active, 240)
    client.create_cloud_publisher()
    response = client.request_detections(cloud)
    assert response.header == cloud.header
    assert {detection.results[0].hypothesis.class_id for detection in response.detections} == {"Car"}
    assert all(detection.id for detection in response.detections)


class TestDetector(unittest.TestCase):
    def test_node_detects_before_and_after_sigkill(self, proc_info):
        rclpy.init()
        client = NodeTestClient()
        header = Header(frame_id="lidar", stamp=client.get_clock().now().to_msg())
        cloud = point_cloud2.create_cloud_xyz32(header, Street(1).sample_points(Lidar())[:, :3])
        np.testing.assert_array_equal(decode_cloud(cloud).positions, point_cloud2.read_points_numpy(cloud))
        assert_new_node_detects_cars(client, cloud)
        client.wait_until(lambda: client.get_diagnostic_value("clouds received") == "1")
        os.kill(next(iter(proc_info)).pid, signal.SIGKILL)
        assert_new_node_detects_cars(client, cloud)
        client.close()
        rclpy.shutdown()


@launch_testing.post_shutdown_test()
class TestShutdown(unittest.TestCase):
    def test_restarted_node_exits_with_status_0(self, proc_info):
        assert [event.returncode for event in proc_info] == [-signal.SIGKILL, 0]
