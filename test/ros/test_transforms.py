import numpy as np
import pytest
from samples import SECOND, make_pose, make_transform
from scipy.spatial.transform import Rotation, Slerp

from pvrcnn_core.stream.poses import MissingTransformError
from pvrcnn_ros.conversions.factory import new_ros_message
from pvrcnn_ros.tf_buffer import TransformBuffer


@pytest.fixture
def tree():
    tree = TransformBuffer()
    tree.add_message(make_transform("/base", "/lidar", make_pose((1, 0, 2))), static=True)
    for second in (21, 20):
        tree.add_message(
            make_transform(
                "odom", "base", make_pose((2 * (second - 20), 0, 0), (0, 0, 90 * (second - 20))), second * SECOND
            ),
            static=False,
        )
    return tree


def test_stamp_between_samples_gives_the_interpolated_pose_and_its_inverse(tree):
    expected = make_pose((1 + 0.5**0.5, 0.5**0.5, 2), (0, 0, 45))
    np.testing.assert_allclose(tree.get_pose("odom", "lidar", 41 * SECOND // 2), expected, atol=1e-9)
    np.testing.assert_allclose(tree.get_pose("lidar", "odom", 41 * SECOND // 2) @ expected, np.eye(4), atol=1e-9)


def test_missing_link_or_stamp_raises_with_the_cause(tree):
    for target, stamp, message in (
        ("map", 20, "no transform links"),
        ("odom", 22, "ends before"),
        ("odom", 19, "starts after"),
    ):
        with pytest.raises(MissingTransformError, match=message):
            tree.get_pose(target, "lidar", stamp * SECOND)
    assert tree.get_pose("base", "lidar", 99 * SECOND)[2, 3] == 2


def test_backward_time_jump_clears_the_history(tree):
    tree.add_message(make_transform("odom", "base", make_pose((7, 0, 0)), SECOND), static=False)
    assert tree.get_pose("odom", "lidar", SECOND)[0, 3] == 8
    with pytest.raises(MissingTransformError):
        tree.get_pose("odom", "lidar", 20 * SECOND)


def test_invalid_links_are_ignored_and_cycles_terminate(tree):
    tree.add_message(make_transform("base", "lidar", make_pose((np.nan, 0, 0))), static=True)
    assert tree.get_pose("base", "lidar", SECOND)[0, 3] == 1
    tree.add_message(make_transform("lidar", "odom", make_pose()), static=True)
    assert tree.get_ancestor_frames("lidar") == ["lidar", "base", "odom"]


@pytest.mark.full_ros
def test_random_trees_match_tf2(rng):
    tf2_ros = pytest.importorskip("tf2_ros")
    from rclpy.time import Time

    buffer = TransformBuffer()
    reference = tf2_ros.Buffer()
    frames = ["map", "odom", "base", "lidar", "camera"]
    for parent, child, static in (
        ("map", "odom", False),
        ("odom", "base", False),
        ("base", "lidar", True),
        ("base", "camera", False),
    ):
        for second in range(1, 6):
            message = make_transform(
                parent,
                child,
                make_pose(rng.normal(size=3), rng.uniform(-180, 180, 3)),
                second * SECOND,
                new_ros_message,
            )
            buffer.add_message(message, static=static)
            (reference.set_transform_static if static else reference.set_transform)(message.transforms[0], "test")
    for _ in range(200):
        target, source = rng.choice(frames, 2).tolist()
        stamp = int(rng.integers(SECOND, 5 * SECOND))
        expected = TransformBuffer()
        message = new_ros_message("tf2_msgs/msg/TFMessage")
        message.transforms = [reference.lookup_transform(target, source, Time(nanoseconds=stamp))]
        expected.add_message(message, static=True)
        np.testing.assert_allclose(
            buffer.get_pose(target, source, stamp), expected.get_pose(target, source, stamp), atol=1e-6
        )


def test_interpolation_matches_slerp(rng):
    buffer = TransformBuffer()
    rotations = Rotation.from_rotvec(rng.normal(size=(20, 3)) * 2)
    for second, angles in enumerate(rotations.as_euler("xyz", degrees=True), 1):
        buffer.add_message(
            make_transform("odom", "base", make_pose(degrees=angles), second * SECOND // 4), static=False
        )
    stamps = rng.integers(SECOND // 4, 5 * SECOND, 100)
    expected = Slerp(np.arange(1, 21) * SECOND // 4, rotations)(stamps).as_matrix()
    np.testing.assert_allclose(buffer.get_poses("odom", "base", stamps.tolist())[:, :3, :3], expected, atol=1e-7)


def test_latest_stamp_is_none_for_static_and_unlinked_frames(tree):
    stamps = [tree.get_latest_stamp(target, "lidar") for target in ("odom", "base", "map")]
    assert stamps == [21 * SECOND, None, None]
