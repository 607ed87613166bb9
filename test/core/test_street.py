"""The LiDAR simulator of analytic solids."""

import numpy as np
import pytest

from pvrcnn_core.simulation.lidar import GROUND, Lidar
from pvrcnn_core.simulation.shapes import make_solid
from pvrcnn_core.simulation.street import Street

NOISELESS_LIDAR = Lidar(noise=0)


def test_sphere_and_ground_points_lie_on_their_surfaces(rng):
    sphere = make_solid((5, 0, NOISELESS_LIDAR.height), (2, 2, 2), rounding=(1, 1, 1))
    points, solid_indices = NOISELESS_LIDAR.scan(np.array([sphere]), rng)
    assert set(solid_indices) == {GROUND, 0}
    np.testing.assert_allclose(np.linalg.norm(points[solid_indices == 0, :3] - (5, 0, 0), axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(points[solid_indices == GROUND, 2], -NOISELESS_LIDAR.height, atol=1e-5)


def test_transmittance_is_the_fraction_of_rays_that_pass(rng):
    walls = [make_solid((5, 0, 1), (0.1, 8, 2), transmittance=transmittance) for transmittance in (0, 0.7)]
    opaque_count, partial_count = (np.sum(NOISELESS_LIDAR.scan(np.array([wall]), rng)[1] == 0) for wall in walls)
    assert partial_count / opaque_count == pytest.approx(0.3, abs=0.03)


def test_street_scan_depends_only_on_the_seed():
    first, repeated, other = (Street(seed).scan(Lidar()) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.points, repeated.points)
    assert {"Car", "Pedestrian"} <= set(first.labels.classes)
    assert not np.array_equal(first.labels.boxes, other.labels.boxes)
