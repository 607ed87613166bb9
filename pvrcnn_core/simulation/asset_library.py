"""A fixed set of assets, ready for ray casting, from which scenes draw their instances."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..geometry.boxes import wrap_angle
from ..utils.types import Array
from .bvh import build_forest
from .clutter import CLUTTER_FACTORIES
from .meshes import Asset, Material, make_mesh
from .people import make_cyclist, make_pedestrian, make_two_wheeler
from .primitives import make_box, make_ellipsoid
from .ray_casting import Instances
from .vehicles import make_car, make_truck

_FOOTPRINT_HEIGHT = 1.5  # parts above this, such as crowns and awnings, may overhang other objects
_CANDIDATE_COUNT = 32
_MAX_MAGNIFICATION = 1.3  # a scanned asset is placed no nearer than its recorded range over this

# The number of assets in each group, relative to the number of people.
_GROUP_SIZES = {"person": 1, "car": 0.4, "truck": 0.2, "cyclist": 0.2, "two_wheeler": 0.04, "street": 0.4}
_GROUP_SIZES |= {"vegetation": 0.2, "barrier": 0.1, "large": 0.15, "facade": 0.06, "indoor": 0.4, "warehouse": 0.2}
_GROUP_SIZES |= {"rack": 0.04}


class ScannedAsset(NamedTuple):
    """A surface made from a real scan's points. It is complete only from the side that was recorded."""

    asset: Asset
    group: str  # the group whose members it can replace
    aspect: float  # its yaw minus its bearing from the sensor
    distance: float
    tag: int  # the caller's, returned in `AssetLibrary.tags`


def _make_structures() -> dict[str, list[Asset]]:
    """Unit shapes that scenes scale into walls, floors, lawns, panes, ramps and embankments."""
    center = (0, 0, 0.5)
    materials = {"block": Material.DIFFUSE, "lawn": Material.FOLIAGE, "pane": Material.GLASS}
    groups = {name: [Asset(make_box(center, (1, 1, 1), material))] for name, material in materials.items()}
    vertices = [(x, y, z) for x, z in ((-0.5, 0), (0.5, 0), (0.5, 1)) for y in (-0.5, 0.5)]
    wedge = make_mesh(vertices, [(0, 1, 5), (0, 5, 4), (2, 3, 5), (2, 5, 4), (0, 2, 4), (1, 3, 5)])
    mound = make_ellipsoid((0, 0, -0.5), (1, 1, 3), Material.DIFFUSE)  # only its top is above the ground
    return groups | {"wedge": [Asset(wedge)], "mound": [Asset(mound)]}


def generate_assets(person_count: int, seed: int) -> dict[str, list[Asset]]:
    factories: dict[str, Sequence[Callable[[Generator], Asset]]] = {
        "person": [make_pedestrian],
        "car": [make_car],
        "truck": [make_truck],
        "cyclist": [make_cyclist],
        "two_wheeler": [make_two_wheeler],
    }
    factories |= {group: list(kinds.values()) for group, kinds in CLUTTER_FACTORIES.items()}
    rng = np.random.default_rng(seed)
    groups = _make_structures()
    for group, size in _GROUP_SIZES.items():
        kinds = factories[group]
        groups[group] = [kinds[index % len(kinds)](rng) for index in range(max(2, round(size * person_count)))]
    return groups


def _compute_footprint(asset: Asset) -> Array:
    vertices = asset.mesh.vertices
    low = vertices[vertices[:, 2] <= max(_FOOTPRINT_HEIGHT, vertices[:, 2].min())]
    lower = low.min(0)
    upper = low.max(0)
    return np.array([*(lower + upper) / 2, *np.maximum(upper - lower, 0.05), 0])


class AssetLibrary:
    def __init__(self, groups: Mapping[str, Sequence[Asset]], scanned: Sequence[ScannedAsset] = ()) -> None:
        assets = [asset for members in groups.values() for asset in members]
        indices = np.split(np.arange(len(assets)), np.cumsum([len(members) for members in groups.values()]))
        self.groups = dict(zip(groups, indices, strict=False))
        scanned_groups = np.array([entry.group for entry in scanned], str)
        self.scanned_groups = {group: len(assets) + np.flatnonzero(scanned_groups == group) for group in groups}
        self.aspects = np.array([0.0] * len(assets) + [entry.aspect for entry in scanned])
        self.distances = np.array([0.0] * len(assets) + [entry.distance for entry in scanned])
        self.tags = np.array([-1] * len(assets) + [entry.tag for entry in scanned])
        self.footprints = np.array([*map(_compute_footprint, assets), *(entry.asset.box for entry in scanned)])
        assets += [entry.asset for entry in scanned]
        self.class_names = np.array([asset.class_name for asset in assets])
        self.boxes = np.array([np.zeros(7) if asset.box is None else asset.box for asset in assets])
        self.forest = build_forest([asset.mesh for asset in assets])

    def draw_instances(
        self, group: str, xy: Array, yaws: Array, size_spread: float, scanned_fraction: float, rng: Generator
    ) -> Instances:
        """Return random members of `group` at the complex positions `xy`, scaled by up to `size_spread` in log.

        About `scanned_fraction` of them are scanned assets, turned so that their recorded side faces the origin.
        """
        count = len(xy)
        members = self.groups[group]
        assets = members[rng.integers(len(members), size=count)]
        scales = np.exp(rng.uniform(-size_spread, size_spread, (count, 3)))
        mirrors = 1 - 2 * rng.integers(2, size=count)
        scales[:, 1] *= mirrors
        scanned = self.scanned_groups[group]
        if len(scanned) and scanned_fraction:
            candidates = scanned[rng.integers(len(scanned), size=(count, _CANDIDATE_COUNT))]
            turns = wrap_angle(np.angle(xy)[:, None] + mirrors[:, None] * self.aspects[candidates] - yaws[:, None])
            is_dense = self.distances[candidates] < _MAX_MAGNIFICATION * np.abs(xy)[:, None]
            best = np.arange(count), np.where(is_dense, np.abs(turns), np.inf).argmin(1)
            is_replaced = is_dense[best] & (rng.random(count) < scanned_fraction)
            assets = np.where(is_replaced, candidates[best], assets)
            yaws = yaws + is_replaced * turns[best]
        return Instances(assets, np.column_stack([xy.real, xy.imag, np.zeros(count)]), yaws, scales)

    def get_boxes(self, instances: Instances) -> Array:
        return _pose_boxes(self.boxes[instances.assets], instances)

    def get_footprints(self, instances: Instances) -> Array:
        return _pose_boxes(self.footprints[instances.assets], instances)


def _pose_boxes(boxes: Array, instances: Instances) -> Array:
    center = boxes[:, :3] * instances.scales
    planar = (center[:, 0] + 1j * center[:, 1]) * np.exp(1j * instances.yaws)
    center = np.column_stack([planar.real, planar.imag, center[:, 2]]) + instances.positions
    return np.column_stack([center, boxes[:, 3:6] * np.abs(instances.scales), wrap_angle(instances.yaws)])


def concatenate_instances(parts: Sequence[Instances]) -> Instances:
    return Instances(*map(np.concatenate, zip(*parts, strict=True)))
