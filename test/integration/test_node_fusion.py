"""Two sensors and tracking in the live node, against the bag path."""

import numpy as np
import pytest
from samples import SECOND, make_cloud_record, make_pose, make_tf_record, parse_json_lines, transform_points, write_bag

from pvrcnn_core.simulation import shapes
from pvrcnn_core.simulation.lidar import Lidar
from pvrcnn_ros.bags.reading import Bag
from pvrcnn_ros.conversions.detections import read_detections
from pvrcnn_ros.conversions.factory import import_ros_type

STEP_COUNT = 12
PERIOD = SECOND // 10
REAR_DELAY = SECOND // 50
ROBOT_SPEED = 2.0
CAR_SPEED = 6.0
CAR_YAW = 0.3
MOUNTS = {"/points": ("front", make_pose((0, 0, 1.2))), "/rear": ("rear", make_pose((0, 0, 1.2), (0, 0, 180)))}


def make_drive_records():
    """Yield the records of a robot with two half-scan sensors. One car is parked behind it, and one drives ahead."""
    rng = np.random.default_rng(0)
    car = shapes.make_car(rng)
    for frame_id, mount in MOUNTS.values():
        yield make_tf_record("/tf_static", "base_link", frame_id, mount, SECOND)
    for step in range(STEP_COUNT):
        for (topic, (frame_id, mount)), delay in zip(MOUNTS.items(), (0, REAR_DELAY), strict=True):
            stamp = SECOND + step * PERIOD + delay
            time_s = stamp / SECOND - 1
            robot_x = ROBOT_SPEED * time_s
            car_x, car_y = (5, 3) + CAR_SPEED * time_s * np.array([np.cos(CAR_YAW), np.sin(CAR_YAW)])
            poses = [(car_x - robot_x, car_y, CAR_YAW), (-6 - robot_x, -4, 0)]
            points, _ = Lidar(max_range=18).scan(
                np.vstack([shapes.transform_solids(car, *each) for each in poses]), rng
            )
            points = transform_points(points, make_pose((0, 0, -1.2)) @ mount)
            yield make_tf_record("/tf", "odom", "base_link", make_pose((robot_x, 0, 0)), stamp)
            yield make_cloud_record(points[points[:, 0] > 0], stamp, frame_id, topic)


def test_live_node_with_two_publishers_gives_the_tracks_of_the_bag(robot, pvrcnn, tmp_path):
    autoware = pytest.importorskip("autoware_perception_msgs.msg")
    from rclpy.serialization import deserialize_message

    records = list(make_drive_records())
    bag_path = write_bag(tmp_path / "drive", records)
    options = ["--topic", "/points", "--topic", "/rear", "--tracking", "--target-frame", "odom"]
    rows = parse_json_lines(pvrcnn("detect", bag_path, *options, "--json", "-o", "result").out)
    bag_tracks = [
        deserialize_message(bytes(record.data), autoware.TrackedObjects)
        for record in Bag(tmp_path / "result").read_records(["/pvrcnn/tracks"])
    ]
    assert len(rows) == len(bag_tracks) == STEP_COUNT

    robot.start_node(input_topics="[points, rear]", tracking=True, target_frame="odom", transform_timeout=5)
    live_tracks = robot.record_topic(autoware.TrackedObjects, "pvrcnn/tracks")
    publishers = {topic: robot.create_cloud_publisher(topic.lstrip("/")) for topic in MOUNTS}
    responses = []
    front_clouds = []
    for record in records:
        message = deserialize_message(bytes(record.data), import_ros_type(record.topic.type))
        if record.topic.name not in publishers:
            robot.publish_tf(message, record.topic.name)
        elif record.topic.name == "/points":
            front_clouds.append(message)
        else:
            publishers["/points"].publish(front_clouds[-1])
            publishers["/rear"].publish(message)
            responses.append(robot.wait_for_response(record.log_time_ns - REAR_DELAY))
    robot.wait_until(lambda: len(live_tracks) == STEP_COUNT)

    for response, row in zip(responses, rows, strict=True):
        assert [int(each.id) for each in response.detections] == row["ids"] != []
        np.testing.assert_allclose(read_detections(response).boxes, row["boxes"], atol=1e-4)
    for live_message, bag_message in zip(live_tracks, bag_tracks, strict=True):
        assert live_message.header == bag_message.header
        for live, recorded in zip(live_message.objects, bag_message.objects, strict=True):
            assert (live.object_id, live.classification) == (recorded.object_id, recorded.classification)
            np.testing.assert_allclose(get_kinematics(live), get_kinematics(recorded), atol=1e-4)

    moving, parked = sorted(live_tracks[-1].objects, key=lambda each: each.kinematics.is_stationary)
    assert (moving.kinematics.is_stationary, parked.kinematics.is_stationary) == (False, True)
    assert moving.classification[0].label == 1  # CAR
    np.testing.assert_allclose(get_kinematics(parked)[:4], (-6, -4, 0, 0), atol=0.4)
    np.testing.assert_allclose(np.abs(get_kinematics(moving)[2:4]), (CAR_SPEED, 0), atol=0.7)  # in the car's axes
    for covariance in (
        moving.kinematics.pose_with_covariance.covariance,
        moving.kinematics.twist_with_covariance.covariance,
    ):
        assert np.linalg.eigvalsh(covariance.reshape(6, 6)).min() > 0

    for cloud in front_clouds[:5]:
        cloud.header.stamp.sec += 1
        cloud.header.stamp.nanosec += 2 * PERIOD
        robot.publish_transform(
            "odom", "base_link", make_pose(), cloud.header.stamp.sec * SECOND + cloud.header.stamp.nanosec
        )
        publishers["/points"].publish(cloud)
        robot.spin_for(0.1)
    robot.wait_for_diagnostic("/rear (frame 'rear') sends no clouds")
    assert robot.wait_for_response(2 * SECOND + 6 * PERIOD).detections


def get_kinematics(tracked_object):
    position = tracked_object.kinematics.pose_with_covariance.pose.position
    velocity = tracked_object.kinematics.twist_with_covariance.twist.linear
    return position.x, position.y, velocity.x, velocity.y, tracked_object.shape.dimensions.x
