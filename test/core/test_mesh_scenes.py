import numpy as np
import pytest

from pvrcnn_core.geometry.boxes import make_yaw_matrices
from pvrcnn_core.simulation.asset_library import AssetLibrary, ScannedAsset, generate_assets
from pvrcnn_core.simulation.layouts import LAYOUTS, draw_scene
from pvrcnn_core.simulation.meshes import Material
from pvrcnn_core.simulation.ray_casting import NO_INSTANCE, Instances, cast_rays
from pvrcnn_core.simulation.scanning import cast_into_scan, scan_instances
from pvrcnn_core.simulation.sensors import SCAN_PATTERNS, Sensor
from pvrcnn_core.simulation.surfels import make_surfel_asset
from pvrcnn_core.training.dataset import get_point_box_indices


@pytest.fixture(scope="module")
def groups():
    return generate_assets(10, seed=0)


@pytest.fixture(scope="module")
def library(groups):
    return AssetLibrary(groups)


def compute_reference_distances(triangles, origin, directions):
    """Intersect every ray with every triangle's plane, and test the barycentric coordinates, in float64."""
    to_barycentric = np.linalg.pinv((triangles[:, 1:] - triangles[:, :1]).transpose(0, 2, 1))
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    with np.errstate(divide="ignore", invalid="ignore"):
        distances = ((triangles[:, 0] - origin) * normals).sum(1) / (directions @ normals.T)
        u, v = np.einsum(
            "tij,rtj->irt", to_barycentric, origin + distances[..., None] * directions[:, None] - triangles[:, 0]
        )
        return np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (distances > 0), distances, np.inf).min(1)


def test_ray_distances_equal_those_of_brute_force(groups, library, rng):
    assets = [asset for members in groups.values() for asset in members]
    chosen = np.array([library.groups[group][0] for group in ("car", "person", "street", "wedge", "block")])
    positions = np.array([[4, 1, 0], [-1, 1, 0.2], [-2, -0.01, 0], [0, -3, 0], [0, 0, 3]])
    scales = np.array([[1, -1, 1], [1.1, 1, 0.9], [1, 1, 1], [-4, 2, 1], [9, 9, 0.2]])
    instances = Instances(chosen, positions, rng.uniform(-3, 3, 5), scales)
    triangles = [
        ((assets[index].mesh.vertices * scale) @ make_yaw_matrices(yaw).T + position)[assets[index].mesh.faces]
        for index, position, yaw, scale in zip(*instances, strict=True)
    ]
    directions = rng.normal(0, (1, 1, 0.3), (1000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    origin = np.array([0, 0, 0.8])
    opaque = np.zeros((5, len(Material)))
    hits = cast_rays(library.forest, instances, opaque, origin, directions, np.full(1000, np.inf), 0)
    expected = np.array([compute_reference_distances(mesh, origin, directions) for mesh in triangles])
    np.testing.assert_allclose(hits.distances, expected.min(0), rtol=1e-4)
    np.testing.assert_array_equal(hits.instances, np.where(np.isinf(expected.min(0)), NO_INSTANCE, expected.argmin(0)))
    assert set(hits.instances) == {NO_INSTANCE, 0, 1, 2, 3, 4}


@pytest.mark.parametrize("pattern", SCAN_PATTERNS)
def test_scan_pattern_covers_its_sector_and_elevations(pattern, rng):
    sensor = Sensor(pattern, SCAN_PATTERNS[pattern].column_counts[0])
    directions = sensor.make_directions(rng, azimuth=1.0, fraction=0.25)
    azimuths = np.arctan2(directions[:, 1], directions[:, 0])
    elevations = np.degrees(np.arcsin(directions[:, 2]))
    expected = (-7, 52) if pattern == "mid360" else SCAN_PATTERNS[pattern].elevations[[0, -1]]
    assert len(directions) == pytest.approx(sensor.ray_count / 4, rel=0.01)
    np.testing.assert_allclose([azimuths.min(), azimuths.max()], [1 - np.pi / 4, 1 + np.pi / 4], atol=0.02)
    np.testing.assert_allclose([elevations.min(), elevations.max()], expected, atol=1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_points_of_people_lie_in_their_boxes_in_consecutive_frames(library, layout, rng):
    inside_count = total_count = 0
    for _ in range(4):
        scene, height = draw_scene(library, rng, layout)
        sensor = Sensor("ouster_os0_64", 512, height)
        for seconds in (0, 0.5):
            instances = scene.advance_time(seconds, 0.05j * seconds).instances
            points, hit_instances = scan_instances(library, instances, sensor, sensor.make_directions(rng), rng)
            for index in np.intersect1d(
                hit_instances, np.flatnonzero(np.isin(instances.assets, library.groups["person"]))
            ):
                box = library.get_boxes(instances)[index : index + 1]
                inside_count += (get_point_box_indices(points[hit_instances == index], box, 0.08) == 0).sum()
                total_count += (hit_instances == index).sum()
    assert inside_count > 0.7 * total_count > 100  # seats and loads are outside the boxes


def make_instance(asset, x, yaw=0.0):
    return Instances(np.array([asset]), np.array([[x, 0.0, 0]]), np.array([yaw]), np.ones((1, 3)))


def test_mesh_cast_into_a_scan_equals_a_scan_with_that_mesh(library, rng):
    sensor = Sensor("hdl32", 1085, 1.8, range_noise=0, sensitivity=1e6)
    directions = sensor.make_directions(rng)
    block = make_instance(library.groups["block"][0], 5)
    ground = scan_instances(library, block.select_rows(np.zeros(0, int)), sensor, directions, rng).points
    expected = scan_instances(library, block, sensor, directions, rng)
    actual = cast_into_scan(library, block, sensor, ground, rng)
    assert (actual.instances == 0).sum() > 50
    np.testing.assert_allclose(actual.points[:, :3], expected.points[:, :3], atol=1e-3)


def test_scanned_asset_turns_its_recorded_side_to_the_sensor(groups, library, rng):
    sensor = Sensor("hdl64", 2000, 1.73, range_noise=0)
    car = make_instance(library.groups["car"][0], 12, yaw=1.0)
    points, hit_instances = scan_instances(library, car, sensor, sensor.make_directions(rng), rng)
    (box,) = library.get_boxes(car)
    asset = make_surfel_asset("Car", box, points[hit_instances == 0, :3] - box[:3])
    with_scanned = AssetLibrary({"car": groups["car"]}, [ScannedAsset(asset, "car", 1.0, 12.0, tag=7)])
    instances = with_scanned.draw_instances("car", np.array([12j, -12, 3]), np.zeros(3), 0, 1, rng)
    assert with_scanned.tags[instances.assets].tolist() == [7, 7, -1]  # at 3 m it would be too coarse
    rescanned = scan_instances(with_scanned, instances.select_rows([0, 1]), sensor, sensor.make_directions(rng), rng)
    for index, new_box in enumerate(with_scanned.get_boxes(instances)[:2]):
        inside = (
            get_point_box_indices(rescanned.points[rescanned.instances == index], new_box[None], 0.25) == 0
        )  # mirrors
        assert inside.all() and len(inside) == pytest.approx((hit_instances == 0).sum(), rel=0.35)
