"""Publishes best-effort clouds of 3 MB to a node, and prints how many it received. test_transport.py runs it."""

import json

import numpy as np
import rclpy
from robot import NodeTestClient

CLOUD_COUNT = 50


def count_received_clouds(client):
    process = client.start_node(threads=1)
    publisher = client.create_cloud_publisher(reliable=False)
    client.spin_for(1)
    cloud = client.make_cloud(np.zeros((3_000_000 // 16, 4)))
    for _ in range(CLOUD_COUNT):
        publisher.publish(cloud)
        client.spin_for(0.1)
    client.spin_for(2)
    client.statuses.clear()
    assert process.poll() is None
    return int(client.wait_until(lambda: client.get_diagnostic_value("clouds received")))


if __name__ == "__main__":
    rclpy.init()
    test_client = NodeTestClient()
    try:
        print(json.dumps({"sent": CLOUD_COUNT, "received": count_received_clouds(test_client)}))
    finally:
        test_client.close()
        rclpy.shutdown()
