"""Primitive meshes, vehicles and clutter."""

import numpy as np
import pytest

from pvrcnn_core.simulation.clutter import CLUTTER_FACTORIES
from pvrcnn_core.simulation.meshes import Material
from pvrcnn_core.simulation.primitives import make_asset, make_box, make_cylinder, make_ellipsoid, make_rotation
from pvrcnn_core.simulation.vehicles import make_car, make_truck
from pvrcnn_core.simulation.vehicles.cars import CAR_STYLES
from pvrcnn_core.simulation.vehicles.trucks import TRUCK_STYLES

VEHICLE_STYLES = [(make_car, "Car", name) for name in CAR_STYLES] + [
    (make_truck, "Truck", name) for name in TRUCK_STYLES
]
MIRROR_VERTEX_COUNT = 16


def compute_area(mesh):
    first, second, third = mesh.vertices[mesh.faces].transpose(1, 0, 2)
    return np.linalg.norm(np.cross(second - first, third - first), axis=1).sum() / 2


def assert_valid_mesh(mesh, max_face_count):
    assert (mesh.vertices.dtype, mesh.faces.dtype, mesh.materials.dtype) == (np.float32, np.int32, np.uint8)
    assert np.isfinite(mesh.vertices).all()
    assert 0 < len(mesh.faces) == len(mesh.materials) <= max_face_count
    assert 0 <= mesh.faces.min() < mesh.faces.max() < len(mesh.vertices)


def test_rotated_box_has_cuboid_area_and_swapped_extents():
    mesh = make_box((1, 2, 3), (2, 4, 6), rotation=make_rotation("z", np.pi / 2))
    assert compute_area(mesh) == pytest.approx(88)
    np.testing.assert_allclose(mesh.vertices.min(axis=0), (-1, 1, 0), atol=1e-6)


@pytest.mark.parametrize("end", [(0, 0, 3), (0, 0, -3), (3, 0, 0), (1, -2, 2)])
def test_cylinder_along_any_axis_has_analytic_area(end):
    mesh = make_cylinder((0, 0, 0), end, 0.5, segment_count=64)
    assert compute_area(mesh) == pytest.approx(3.5 * np.pi, rel=0.002)


def test_ellipsoid_extents_equal_size():
    np.testing.assert_allclose(np.ptp(make_ellipsoid((5, 0, 0), (1, 2, 3)).vertices, axis=0), (1, 2, 3), atol=1e-6)


def test_asset_box_is_centered_and_excludes_unlabeled_parts():
    asset = make_asset([make_box((5, 1, 1), (4, 2, 1))], "Car", [make_box((5, 3, 3), (1, 1, 1))])
    np.testing.assert_allclose(asset.box, (0, 0, 0.75, 4, 2, 1.5, 0))
    np.testing.assert_allclose(asset.mesh.vertices.max(axis=0), (2, 2.5, 3.5))


@pytest.mark.parametrize(("make_vehicle", "class_name", "style_name"), VEHICLE_STYLES)
def test_vehicle_box_is_tight_on_body_without_mirrors(make_vehicle, class_name, style_name):
    for seed in range(5):
        mesh, actual_class, box = make_vehicle(np.random.default_rng(seed), style_name)
        assert_valid_mesh(mesh, 2300)
        assert actual_class == class_name
        assert {Material.PAINT, Material.GLASS, Material.RUBBER, Material.DIFFUSE} <= set(mesh.materials)
        body = mesh.vertices[:-MIRROR_VERTEX_COUNT]
        np.testing.assert_allclose(body.min(axis=0), box[:3] - box[3:6] / 2, atol=1e-4)
        np.testing.assert_allclose(body.max(axis=0), box[:3] + box[3:6] / 2, atol=1e-4)


def test_sedan_front_is_lower_than_its_rear():
    for seed in range(10):
        mesh, _, box = make_car(np.random.default_rng(seed), "sedan")
        x, _, z = mesh.vertices.T
        assert z[x > 0.4 * box[3]].max() < z[x < -0.4 * box[3]].max()


@pytest.mark.parametrize(
    ("make_vehicle", "min_size", "max_size"),
    [(make_car, (4.2, 1.7, 1.45), (4.7, 1.87, 1.62)), (make_truck, (6, 2.05, 2.6), (8, 2.5, 3.3))],
)
def test_random_vehicles_have_realistic_median_size(make_vehicle, min_size, max_size):
    rng = np.random.default_rng(0)
    median_size = np.median([make_vehicle(rng).box[3:6] for _ in range(100)], axis=0)
    np.testing.assert_array_less(min_size, median_size)
    np.testing.assert_array_less(median_size, max_size)


@pytest.mark.parametrize("group", CLUTTER_FACTORIES)
def test_clutter_is_unlabeled_centered_and_on_the_ground(group):
    assert CLUTTER_FACTORIES[group]
    for kind, make_clutter in CLUTTER_FACTORIES[group].items():
        for seed in range(10):
            mesh, class_name, box = make_clutter(np.random.default_rng(seed))
            assert_valid_mesh(mesh, 1500)
            assert (class_name, box) == ("", None)
            lower = mesh.vertices.min(axis=0)
            np.testing.assert_allclose(lower[:2], -mesh.vertices.max(axis=0)[:2], atol=1e-4, err_msg=kind)
            assert abs(lower[2]) < 0.15, kind


def test_assets_depend_only_on_the_seed():
    clutter_factories = [factory for kinds in CLUTTER_FACTORIES.values() for factory in kinds.values()]
    for factory in [make_car, make_truck, *clutter_factories]:
        meshes = [factory(np.random.default_rng(seed)).mesh for seed in (0, 0, 1, 2, 3)]
        np.testing.assert_array_equal(meshes[0].vertices, meshes[1].vertices)
        assert len({mesh.vertices.tobytes() for mesh in meshes}) > 1
