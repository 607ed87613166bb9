"""Scans of boxes that stand on a height function."""

import numpy as np

from pvrcnn_core.geometry.point_cloud import PointCloud

SENSORS = {"16 beams": (16, -15, 15), "32 beams": (32, -25, 15), "128 beams": (128, -22.5, 22.5), "dome": (64, -7, 52)}
COLUMN_COUNT = 900
MAX_RANGE = 80.0


def get_flat_heights(x, y):
    return np.zeros_like(x)


def scan_scene(get_heights, boxes, sensor, sensor_height):
    """Return the points, relative to a sensor above the origin. `boxes` are axis-aligned (x, y, z, l, w, h) rows."""
    beam_count, min_elevation, max_elevation = sensor
    elevation, azimuth = np.meshgrid(
        np.radians(np.linspace(min_elevation, max_elevation, beam_count)),
        (np.arange(COLUMN_COUNT) + 0.5) * 2 * np.pi / COLUMN_COUNT,
    )
    rays = np.stack([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)], 2)
    rays = rays.reshape(-1, 3) + 1e-9

    def is_underground(ranges):
        return sensor_height + rays[:, 2] * ranges < get_heights(rays[:, 0] * ranges, rays[:, 1] * ranges)

    ranges = np.full(len(rays), 2 * MAX_RANGE)
    for distance in np.arange(MAX_RANGE, 0, -2):
        ranges[is_underground(distance)] = distance
    for step in 0.5 ** np.arange(9):
        ranges -= step * is_underground(ranges - step)
    for box in np.reshape(boxes, (-1, 6)):
        center = box[:3] - (0, 0, sensor_height)
        lower = (center - box[3:] / 2) / rays
        upper = (center + box[3:] / 2) / rays
        entry = np.minimum(lower, upper).max(1)
        is_hit = (entry > 0) & (entry < np.maximum(lower, upper).min(1)) & (entry < ranges)
        ranges[is_hit] = entry[is_hit]
    ranges += np.random.default_rng(0).normal(0, 0.015, len(ranges))
    return PointCloud.from_array((rays * ranges[:, None])[ranges < MAX_RANGE].astype(np.float32))


def make_standing_boxes(get_heights, xy, size):
    """Return (x, y, z, l, w, h) rows of one `size` that stand at the (M, 2) positions `xy`."""
    xy = np.asarray(xy, float)
    return np.column_stack([xy, get_heights(*xy.T) + size[2] / 2, np.tile(size, (len(xy), 1))])


def make_room(length, width, height):
    """Return the boxes of four walls and a ceiling. The origin is off the room's center."""
    boxes = [(x, 0, height / 2, 0.2, width, height) for x in (-length / 2, length / 2)]
    boxes += [(0, y, height / 2, length, 0.2, height) for y in (-width / 2, width / 2)]
    return np.array([*boxes, (0, 0, height + 0.1, length, width, 0.2)]) + np.array([length / 7, width / 9, 0, 0, 0, 0])
