"""Crops a training scan to a square window or to a sector."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..utils.types import Array
from .augmentation import IGNORE, LabeledScan

_LOCATION_SPACING = 2.0
_BOX_MARGIN = 8.0  # a box whose center is this far outside a crop may still have points in it


class IndexedScan(NamedTuple):
    scan: LabeledScan
    locations: Array  # complex positions where the ground is in view, to center windows and place objects at


def index_scan(scan: LabeledScan, max_range: float, *, is_sorted: bool) -> IndexedScan:
    """Find the locations of `scan`. With `is_sorted`, also sort its points by azimuth, as `crop_sector` needs."""
    x, y, z, _ = scan.points.T
    is_low = (np.abs(z) < 1) & (np.hypot(x, y) < max_range)
    cells = np.unique(np.rint(x[is_low] / _LOCATION_SPACING) + 1j * np.rint(y[is_low] / _LOCATION_SPACING))
    if is_sorted:
        scan = scan._replace(points=scan.points.take(np.arctan2(y, x).argsort(), 0))
    return IndexedScan(scan, _LOCATION_SPACING * cells.astype(complex) if len(cells) else np.zeros(1, complex))


def crop_sector(indexed: IndexedScan, point_count: int, rng: Generator) -> IndexedScan:
    """Return a random sector of `point_count` points. Unlike a window, it keeps every occluder and every range."""
    scan, locations = indexed
    if len(scan.points) <= 1.3 * point_count:
        return indexed
    points = scan.points.take(np.arange(point_count) + rng.integers(len(scan.points)), 0, mode="wrap")
    first = complex(*points[0, :2])
    angle = np.angle(complex(*points[-1, :2]) * first.conjugate()) % (2 * math.pi)

    def is_in_sector(xy: Array, margin: float) -> Array:
        slack = margin / np.maximum(np.abs(xy), 1e-3)
        return (np.angle(xy * first.conjugate()) + slack) % (2 * math.pi) <= angle + 2 * slack

    scan = scan._replace(points=points).select_boxes(is_in_sector(scan.boxes[:, :2] @ (1, 1j), _BOX_MARGIN))
    return IndexedScan(scan, locations[is_in_sector(locations, 0)])


def crop_window(indexed: IndexedScan, side: float, rng: Generator) -> tuple[LabeledScan, Array, complex]:
    """Return a random square, usually around an object; the locations in it; and its center."""
    scan, locations = indexed
    half = side / 2
    objects = scan.boxes[scan.labels != IGNORE]
    if len(objects) and rng.random() < 0.6:
        center = complex(*(objects[rng.integers(len(objects)), :2] + rng.uniform(-0.7, 0.7, 2) * half))
    else:
        center = complex(locations[rng.integers(len(locations))])

    def is_in_window(x: Array, y: Array, margin: float) -> Array:
        return (np.abs(x - center.real) < half + margin) & (np.abs(y - center.imag) < half + margin)

    scan = scan.select_points(is_in_window(scan.points[:, 0], scan.points[:, 1], 0))
    scan = scan.select_boxes(is_in_window(scan.boxes[:, 0], scan.boxes[:, 1], _BOX_MARGIN))
    return scan, locations[is_in_window(locations.real, locations.imag, -1.5)], center
