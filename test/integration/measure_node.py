"""Measures the live node, for docs/performance.md and docs/fusion.md. Run it on an idle machine.

python test/integration/measure_node.py [overhead] [overload] [tf_load] [memory]
"""

import array
import os
import sys
import time
from dataclasses import replace

import numpy as np
import rclpy
from rclpy.serialization import deserialize_message, serialize_message
from robot import NodeTestClient, get_resident_megabytes
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3DArray

from pvrcnn_core import Detector
from pvrcnn_core.settings import StreamSettings
from pvrcnn_core.simulation.lidar import Lidar
from pvrcnn_core.simulation.street import Street
from pvrcnn_ros.conversions.clouds import encode_cloud
from pvrcnn_ros.conversions.detections import make_detections_message
from pvrcnn_ros.conversions.factory import new_ros_message
from pvrcnn_ros.conversions.headers import get_stamp_ns
from pvrcnn_ros.conversions.transforms import make_tf_message
from pvrcnn_ros.pipeline import Pipeline
from pvrcnn_ros.tf_buffer import TransformBuffer

POINTS = Street(1).sample_points(Lidar())


def time_call(function, run_count=40):
    """Return the median duration in milliseconds."""
    durations = []
    for _ in range(run_count):
        start_time = time.perf_counter()
        function()
        durations.append(1000 * (time.perf_counter() - start_time))
    return float(np.median(durations))


def measure_overhead(client):
    """The node's work beyond `Detector`, for 131,072 points of 48 bytes and 50 boxes."""
    points = Street(1).sample_points(Lidar(128, -22.5, 22.5))
    records = np.zeros((128 * 1024, 12), np.float32)
    records[: len(points), [0, 1, 2, 4]] = points
    cloud = client.make_cloud(points)
    cloud.height = 128
    cloud.width = 1024
    cloud.point_step = 48
    cloud.row_step = 48 * 1024
    cloud.fields[3].offset = 16
    cloud.data = array.array("B", records.tobytes())
    serialized = serialize_message(cloud)
    pipeline = Pipeline(Detector(score_threshold=0), StreamSettings(), TransformBuffer())
    results = [pipeline.process_message(cloud) for _ in range(15)]
    detections = results[0].detections
    result = replace(results[0], detections=detections[np.arange(50) % len(detections)])
    publisher = client.create_publisher(Detection3DArray, "pvrcnn/detections", 1)
    pool = []
    stage_seconds = [each.detections.seconds for each in results]
    return {
        "deserializing": time_call(lambda: deserialize_message(serialized, PointCloud2)),
        "decoding": 1000 * np.median([seconds["decoding"] + seconds["merging"] for seconds in stage_seconds]),
        "publishing": time_call(lambda: publisher.publish(make_detections_message(new_ros_message, result, pool))),
    }


def measure_overload(client):
    """The latency from stamp to response, at five times the rate that the node can process."""
    client.start_node(threads=1)
    publisher = client.create_cloud_publisher()
    cloud_ms = time_call(lambda: client.request_detections(POINTS), 15)
    cloud = client.make_cloud(POINTS)
    latencies = []

    def publish_cloud():
        cloud.header.stamp = client.get_clock().now().to_msg()
        publisher.publish(cloud)

    def record_latency(message):
        latencies.append((time.time_ns() - get_stamp_ns(message)) / 1e6)

    client.create_subscription(Detection3DArray, "pvrcnn/detections", record_latency, 9)
    client.create_timer(cloud_ms / 5000, publish_cloud)
    client.spin_for(12)
    return {"cloud": cloud_ms, "median": np.median(latencies), "p99": np.quantile(latencies, 0.99)}


def measure_tf_load(client):
    """A cloud's latency without and with 200 Hz /tf and 1 kHz /clock."""
    client.start_node(threads=1, use_sim_time=True)
    client.create_cloud_publisher()
    idle_ms = time_call(lambda: client.request_detections(POINTS), 25)
    message = make_tf_message(new_ros_message, 0, "odom", "base_link", np.eye(4))
    tf_publisher = client.create_publisher(TFMessage, "/tf", 100)
    clock_publisher = client.create_publisher(Clock, "/clock", 1)

    def publish_odometry():
        message.transforms[0].header.stamp = client.get_clock().now().to_msg()
        tf_publisher.publish(message)

    client.create_timer(0.005, publish_odometry)
    client.create_timer(0.001, lambda: clock_publisher.publish(Clock(clock=client.get_clock().now().to_msg())))
    return {"idle": idle_ms, "loaded": time_call(lambda: client.request_detections(POINTS), 25)}


def measure_memory(client):
    """10,000 clouds of 300 to 55,000 points from two sensors, with odometry, tracking and sweeps."""
    process = client.start_node(tracking=True, input_topics="points,rear", sweep_count=2)
    rng = np.random.default_rng(0)
    scans = [Street(seed).sample_points(Lidar(64)) for seed in range(8)]
    client.create_cloud_publisher()
    rear_publisher = client.create_cloud_publisher("rear")
    client.publish_transform("lidar", "rear", np.eye(4), topic="/tf_static")
    sizes = []
    for index in range(5000):
        scan = scans[index // 10 % 8]
        points = scan[: 600 + int(len(scan) * rng.random() ** 6)]
        cloud = client.make_cloud(points[::2])
        client.publish_transform("odom", "lidar", np.eye(4), client.stamp_ns)
        rear_publisher.publish(encode_cloud(new_ros_message, points[1::2], client.stamp_ns, "rear"))
        client.request_detections(cloud)
        sizes.append(get_resident_megabytes(process))
    return {
        "MB after warm-up": np.median(sizes[250:500]),
        "MB at the end": np.median(sizes[-250:]),
        "max MB": max(sizes),
    }


if __name__ == "__main__":
    os.environ |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DOMAIN_ID": str(60 + os.getpid() % 40)}
    rclpy.init()
    for measure in (measure_overhead, measure_overload, measure_tf_load, measure_memory):
        if measure.__name__.removeprefix("measure_") in sys.argv or len(sys.argv) == 1:
            test_client = NodeTestClient()
            try:
                figures = {name: round(float(value), 2) for name, value in measure(test_client).items()}
                print(measure.__name__, figures, flush=True)
            finally:
                test_client.close()
