import numpy as np
import pytest

from pvrcnn_core.simulation.body_model import Bone, sample_body
from pvrcnn_core.simulation.meshes import Material
from pvrcnn_core.simulation.people import POSES, make_cyclist, make_pedestrian, make_two_wheeler, make_walking_sequence
from pvrcnn_core.simulation.skeleton import LEFT, RIGHT, Skeleton

MAX_TRIANGLE_COUNT = 2600


def get_clothed_vertices(mesh):
    is_clothed = np.isin(mesh.materials, [Material.UPPER_CLOTHING, Material.LOWER_CLOTHING, Material.HAIR])
    return mesh.vertices[mesh.faces[is_clothed]].reshape(-1, 3)


def assert_inside_box(vertices, box):
    assert len(vertices) > 0
    assert (np.abs(vertices - box[:3]) <= box[3:6] / 2 + 1e-5).all()


@pytest.mark.parametrize("pose", POSES)
def test_each_pose_stands_on_the_floor_inside_its_box(pose):
    rng = np.random.default_rng(0)
    for _ in range(10):
        mesh, class_name, box = make_pedestrian(rng, pose)
        assert class_name == "Pedestrian"
        assert np.isfinite(mesh.vertices).all()
        assert len(mesh.faces) == len(mesh.materials) < MAX_TRIANGLE_COUNT
        assert mesh.vertices[:, 2].min() == pytest.approx(0, abs=0.01)
        np.testing.assert_allclose(box[[0, 1, 2, 6]], [0, 0, box[5] / 2, 0])
        assert_inside_box(get_clothed_vertices(mesh), box)


@pytest.mark.parametrize(
    ("pose", "min_size", "max_size"),
    [
        ("standing", (0.3, 0.5, 1.55), (0.55, 0.7, 1.78)),
        ("crouching", (0.5, 0.45, 0.8), (0.9, 0.75, 1.15)),
        ("sitting_on_floor", (0.7, 0.5, 0.7), (1.2, 0.85, 0.95)),
        ("sitting", (0.6, 0.5, 1.15), (1.0, 0.75, 1.4)),
        ("lying", (1.5, 0.6, 0.25), (1.9, 1.0, 0.45)),
    ],
)
def test_median_box_of_a_pose_has_human_size(pose, min_size, max_size):
    rng = np.random.default_rng(1)
    size = np.median([make_pedestrian(rng, pose).box[3:6] for _ in range(40)], axis=0)
    assert (size > min_size).all() and (size < max_size).all(), size


def test_pushed_vehicle_is_outside_the_box():
    mesh, _, box = make_pedestrian(np.random.default_rng(0), "pushing")
    assert mesh.vertices[:, 0].max() > box[3] / 2 + 0.5


def test_pose_probabilities_sum_to_one():
    assert sum(POSES.values()) == pytest.approx(1)


@pytest.mark.parametrize("make_asset", [make_pedestrian, make_cyclist, make_two_wheeler])
def test_equal_seeds_give_equal_meshes(make_asset):
    first, second, other = (make_asset(np.random.default_rng(seed)).mesh.vertices for seed in (3, 3, 4))
    assert np.array_equal(first, second)
    assert not np.array_equal(first, other)


def test_walking_sequence_is_one_person_with_a_changing_stride():
    assets = make_walking_sequence(np.random.default_rng(0), 12)
    assert len(assets) == 12
    assert len({len(asset.mesh.vertices) for asset in assets}) == 1
    boxes = np.array([asset.box for asset in assets])
    assert np.ptp(boxes[:, 5]) < 0.08
    assert np.ptp(boxes[:, 3]) > 0.1


def test_cyclist_box_covers_rider_and_vehicle():
    rng = np.random.default_rng(0)
    for _ in range(30):
        mesh, class_name, box = make_cyclist(rng)
        assert class_name == "Cyclist"
        assert len(mesh.faces) < MAX_TRIANGLE_COUNT
        assert Material.RUBBER in mesh.materials
        assert_inside_box(mesh.vertices, box)


def test_parked_two_wheeler_has_no_rider_and_no_label():
    mesh, class_name, box = make_two_wheeler(np.random.default_rng(0))
    assert (class_name, box) == ("", None)
    assert Material.UPPER_CLOTHING not in mesh.materials


def test_inverse_kinematics_reaches_targets_and_bends_joints_anatomically():
    skeleton = Skeleton(sample_body(np.random.default_rng(0)))
    skeleton.pose_torso((0, 0, 0.7), np.eye(3))
    wrist = skeleton.get_shoulder(RIGHT) - np.array([0, 0, 0.35])
    skeleton.move_ankle(LEFT, (0, 0.1, 0.1))
    skeleton.move_wrist(RIGHT, wrist)
    np.testing.assert_allclose(skeleton.joints[[Bone.LEFT_FOOT, Bone.RIGHT_HAND]], [(0, 0.1, 0.1), wrist], atol=1e-6)
    assert skeleton.get_knee(LEFT)[0] > 0.1
    assert skeleton.joints[Bone.RIGHT_FOREARM, 0] < wrist[0] - 0.05
