"""Training samples from the mesh simulator: whole scenes, and objects ray-cast into real scans."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from ..geometry.boxes import wrap_angle
from ..simulation.asset_library import AssetLibrary, ScannedAsset, concatenate_instances, generate_assets
from ..simulation.layouts import draw_scene
from ..simulation.ray_casting import NO_INSTANCE, Instances
from ..simulation.scanning import Scan, cast_into_scan, scan_instances
from ..simulation.sensors import Sensor, draw_sensor
from ..simulation.surfels import make_surfel_asset
from ..utils.types import Array
from .augmentation import IGNORE, LabeledScan
from .dataset import ObjectSample
from .ground_truth_sampler import find_free_ground
from .recipe import Augmentation, Supervision

SIMULATED_CLASSES = {"car": "car", "truck": "truck", "pedestrian": "person", "cyclist": "cyclist"}  # asset groups
_HARD_NEGATIVE_GROUP = "street"
_MIN_SCANNED_POINT_COUNT = 40
_MAX_SCANNED_PER_PERSON_MESH = 1.5  # in each group
_MIN_POINT_COUNT = 4  # an instance with fewer returns is ignored
_PERSON_MARGIN = 0.1  # added to the length and width of a person's tight box, for clothing and range noise
_INSERTED_GROUPS = {"person": 0.36, "car": 0.07, "truck": 0.07, "cyclist": 0.05, "two_wheeler": 0.02, "street": 0.2}
_INSERTED_GROUPS |= {"vegetation": 0.07, "large": 0.05, "barrier": 0.02, "indoor": 0.06, "warehouse": 0.03}
_SIZE_SPREAD = 0.08
_MAX_GROUND_ROUGHNESS = 0.1
_MAX_GROUND_HEIGHT = 0.3


def _make_scanned_assets(objects: Sequence[tuple[ObjectSample, int]], max_count: int, seed: int) -> list[ScannedAsset]:
    """Convert up to `max_count` of the (object, supervision) pairs of each group."""
    groups = SIMULATED_CLASSES | {"": _HARD_NEGATIVE_GROUP}
    counts = dict.fromkeys(groups.values(), 0)
    scanned = []
    for index in np.random.default_rng(seed).permutation(len(objects)):
        entry, supervision = objects[index]
        group = groups.get(entry.name.lower())
        if group is None or counts[group] >= max_count or len(entry.points) < _MIN_SCANNED_POINT_COUNT:
            continue
        if asset := make_surfel_asset(entry.name, entry.box, entry.points):
            x, y, *_, yaw = entry.box.tolist()
            scanned.append(
                ScannedAsset(asset, group, wrap_angle(yaw - math.atan2(y, x)), math.hypot(x, y), supervision)
            )
            counts[group] += 1
    return scanned


class MeshSampler:
    def __init__(
        self, objects: Sequence[tuple[ObjectSample, int]], class_names: Sequence[str], config: Augmentation, seed: int
    ) -> None:
        """`objects` are real objects and hard negatives, each with its supervision flags."""
        max_scanned = round(_MAX_SCANNED_PER_PERSON_MESH * config.mesh_people) if config.scanned_objects else 0
        self.config = config
        self.library = library = AssetLibrary(
            generate_assets(config.mesh_people, seed), _make_scanned_assets(objects, max_scanned, seed)
        )
        indices = {name.lower(): index for index, name in enumerate(class_names)}
        self.labels = np.array([indices.get(name.lower(), IGNORE) for name in library.class_names])
        self.supervision = np.where(library.tags < 0, Supervision.ALL, library.tags)
        library.boxes[library.groups["person"], 3:5] += _PERSON_MARGIN

    def draw_scan(self, rng: Generator) -> LabeledScan:
        scene, height = draw_scene(self.library, rng, scanned_fraction=self._draw_scanned_fraction(rng))
        sensor = draw_sensor(rng, height)
        # Many rays return nothing, so a sector gets more rays than the points asked for.
        fraction = min(1.0, 1.4 * (self.config.sector_points or math.inf) / sensor.ray_count)
        azimuth = math.pi * rng.integers(2) + rng.normal(0, 0.7)  # mostly along a street or corridor
        directions = sensor.make_directions(rng, azimuth, fraction)
        roughness = max(0.0, rng.uniform(-1.5, 1)) * _MAX_GROUND_ROUGHNESS
        scan = scan_instances(self.library, scene.instances, sensor, directions, rng, roughness)
        scan.instances[scan.instances == scene.carrier] = NO_INSTANCE
        empty = LabeledScan(scan.points, np.zeros((0, 7)), np.zeros(0, int), np.zeros(0, int), height)
        return self._append_labels(empty, scene.instances, scan)

    def insert_objects(self, scan: LabeledScan, locations: Array, rng: Generator) -> LabeledScan:
        """Ray-cast objects and clutter into a real `scan`, at its `locations` and at its ground points."""
        ground_points = scan.points[np.abs(scan.points[:, 2]) < _MAX_GROUND_HEIGHT]
        count = rng.integers(self.config.mesh_objects + 1)
        if not (count and len(ground_points) and len(locations)):
            return scan
        near = ground_points[rng.integers(len(ground_points), size=count), :2] @ (1, 1j) * rng.uniform(0.5, 1, count)
        xy = np.where(rng.random(count) < 0.35, near, rng.choice(locations, count)) + rng.normal(0, 0.5, (count, 2)) @ (
            1,
            1j,
        )
        counts = rng.multinomial(count, list(_INSERTED_GROUPS.values()))
        scanned_fraction = self._draw_scanned_fraction(rng)
        parts = []
        for group, group_xy in zip(_INSERTED_GROUPS, np.split(xy, counts.cumsum()), strict=False):
            if len(group_xy):
                yaws = rng.uniform(-math.pi, math.pi, len(group_xy))
                parts.append(self.library.draw_instances(group, group_xy, yaws, _SIZE_SPREAD, scanned_fraction, rng))
        instances = concatenate_instances(parts).select_rows(rng.permutation(count))
        occupied = scan.boxes.astype(float)
        for position, footprint in zip(instances.positions, self.library.get_footprints(instances), strict=True):
            position[2] = find_free_ground(scan.points, footprint, occupied)
            if not math.isnan(position[2]):
                occupied = np.vstack([occupied, footprint])
        instances = instances.select_rows(np.isfinite(instances.positions[:, 2]))
        sensor = Sensor(
            height=scan.sensor_height, range_noise=rng.uniform(0.008, 0.025), dropout=0.3 * rng.random() ** 3
        )
        merged = cast_into_scan(self.library, instances, sensor, scan.points, rng)
        return self._append_labels(scan._replace(points=merged.points), instances, merged)

    def _draw_scanned_fraction(self, rng: Generator) -> float:
        return 2 * self.config.scanned_objects * rng.random()

    def _append_labels(self, labeled: LabeledScan, instances: Instances, scan: Scan) -> LabeledScan:
        point_counts = np.bincount(scan.instances + 1, minlength=len(instances.assets) + 1)[1:]
        is_labeled = (self.library.class_names[instances.assets] != "") & (point_counts > 0)
        visible = instances.select_rows(is_labeled)
        labels = np.where(point_counts[is_labeled] >= _MIN_POINT_COUNT, self.labels[visible.assets], IGNORE)
        return labeled.append_boxes(self.library.get_boxes(visible), labels, self.supervision[visible.assets])
