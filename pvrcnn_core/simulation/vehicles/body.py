"""The parametric shell of a car, van, truck cab or bus. Its rear is at x = 0 and its front at x = length."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ...utils.types import Array
from ..mesh_builder import MeshBuilder
from ..meshes import Material, Mesh
from ..primitives import make_box, make_ellipsoid, make_loft, make_rotation

_ARCH_OFFSETS = np.array([-1.0, -0.8, -0.35, 0.35, 0.8, 1.0])  # along x, in arch radii
_ARCH_RADIUS_SCALE = 1.17  # relative to the wheel radius
_CORNER_WIDTHS = np.array([0.0, 0.4, 0.68, 0.87, 0.97, 1.0])  # fractions of the half width
_GREENHOUSE_WIDTHS = np.array([0.0, 0.55, 0.9])
_GREENHOUSE_BOWS = np.array([0.0, 0.25, 0.75])
_PILLAR_WIDTH = 0.11
_DRIVER_PROBABILITY = 0.35


@dataclass(frozen=True)
class BodyShape:
    """Dimensions in meters. The greenhouse is the part above the belt line."""

    length: float
    width: float
    height: float
    clearance: float
    wheel_radius: float
    axle_positions: tuple[float, ...]
    belt_height: float
    nose_height: float  # the hood's leading edge
    hood_length: float
    windshield_length: float  # along x
    window_top: float
    deck_length: float = 0.03  # the trunk lid or cargo bed behind the greenhouse
    rear_window_length: float = 0.05  # along x
    belt_rise: float = 0.0  # from the windshield to the rear
    tumblehome: float = 0.05  # inset of the windows' top edge on each side
    roof_drop: float = 0.0  # of the roof's rear end
    roof_inset: float = 0.12  # along x, from the windshield's top edge to the roof
    front_corner_length: float = 0.25
    rear_corner_length: float = 0.1
    end_inset: float = 0.03  # along x, from the bumpers to the edges of the hood and the deck
    bumper_lift: float = 0.0  # of the rear bumper's lower edge over `clearance`
    rear_pillar_width: float = 0.15
    side_window_count: int = 1
    glazed_window_count: int | None = None  # counted from the front; None for all
    has_rear_window: bool = True
    has_cargo_bed: bool = False

    @property
    def cowl_x(self) -> float:
        return self.length - self.hood_length

    @property
    def floor_height(self) -> float:
        return max(self.belt_height - 0.5, self.clearance + 0.1)

    def compute_deck_height(self, x: Array) -> Array:
        """Return the height of the lower body's top edge at each `x`."""
        hood_fraction = np.clip((x - self.cowl_x + 0.15) / (self.hood_length + 0.15), 0, 1)
        hood_drop = (self.belt_height - self.nose_height) * (0.45 * hood_fraction + 0.55 * hood_fraction**4)
        return self.belt_height + self.belt_rise * np.clip(1 - x / self.cowl_x, 0, 0.8) - hood_drop


def add_body(builder: MeshBuilder, shape: BodyShape, rng: Generator) -> None:
    """Add the shell, underbody, wheels and interior."""
    x, half_widths = _compute_plan_outline(shape, rng)
    builder.add_mesh(_make_lower_body(shape, x, half_widths, rng))
    builder.add_mesh(_make_greenhouse(shape, x, half_widths, rng))
    tire_width = shape.wheel_radius * rng.uniform(0.58, 0.72)
    underbody_size = (0.8 * shape.length, shape.width - 2.4 * tire_width, shape.floor_height - shape.clearance)
    builder.add_block((shape.length / 2, 0, shape.clearance), underbody_size, Material.RUBBER)
    well_size = (2 * shape.wheel_radius, underbody_size[1], min(1.2 * shape.wheel_radius, 0.4))
    for axle_x in shape.axle_positions:
        builder.add_block((axle_x, 0, shape.wheel_radius - 0.05), well_size, Material.RUBBER)
        builder.add_axle(axle_x, shape.width - 0.03, shape.wheel_radius, tire_width)
    _add_interior(builder, shape, rng)


def make_mirrors(shape: BodyShape, rng: Generator, mirror_height: float) -> list[Mesh]:
    extent = rng.uniform(0.07, 0.2)  # folded to extended
    x = shape.cowl_x - min(0.55, 0.7 * shape.windshield_length)
    y = (shape.width + extent) / 2 - 0.03
    z = shape.belt_height + 0.04 + mirror_height / 2
    return [make_box((x, side * y, z), (0.1, extent, mirror_height)) for side in (-1, 1)]


def _compute_plan_outline(shape: BodyShape, rng: Generator) -> tuple[Array, Array]:
    """Return ascending x stations, dense at the corners and the wheel arches, and the half width at each."""
    exponent = rng.uniform(2.1, 3.0)
    corner_depths = 1 - (1 - _CORNER_WIDTHS**exponent) ** (1 / exponent)  # a superellipse
    rear_x = shape.rear_corner_length * corner_depths
    front_x = shape.length - shape.front_corner_length * corner_depths[::-1]
    arch_x = np.add.outer(shape.axle_positions, _ARCH_OFFSETS * _ARCH_RADIUS_SCALE * shape.wheel_radius)
    cabin_x = [shape.deck_length, shape.deck_length + 0.2, shape.length / 2, shape.cowl_x - 0.6, shape.cowl_x - 0.15]
    if shape.has_cargo_bed:
        cabin_x += [shape.rear_corner_length + 0.02, shape.deck_length - 0.12]
    side_x = np.sort(np.append(arch_x, cabin_x))
    side_x = side_x[(side_x > rear_x[-1]) & (side_x < front_x[0])]
    x = np.concatenate([rear_x, side_x, front_x])
    fractions = np.concatenate([_CORNER_WIDTHS, np.ones(len(side_x)), _CORNER_WIDTHS[::-1]])
    taper = 1 - shape.tumblehome * 0.25 * (2 * x / shape.length - 1) ** 4
    return x, fractions * taper * shape.width / 2


def _make_symmetric_shell(x: Array, y: Array, z: Array, materials: Array) -> Mesh:
    """Return the surface through (R, P) half rings and their mirror image; `materials` is (R - 1, P - 1)."""
    half = np.stack([x, y, z], axis=-1)
    shell = make_loft(np.concatenate([half, half[:, -2:0:-1] * (1, -1, 1)], axis=1), capped=False)
    shell.materials[:] = np.repeat(np.concatenate([materials, materials[:, ::-1]], axis=1), 2)
    return shell


def _make_lower_body(shape: BodyShape, x: Array, half_widths: Array, rng: Generator) -> Mesh:
    """Loft the rings: sill, bumper bottom, bumper top, lamp bottom, shoulder, deck edge, inner deck, center line."""
    deck = shape.compute_deck_height(x)
    rear_weight = np.clip(1 - x / 0.9, 0, 1)
    front_weight = np.clip(1 - (shape.length - x) / 0.9, 0, 1)
    sill = shape.clearance + shape.bumper_lift * (rear_weight + 0.25 * front_weight)
    bumper_fraction = rng.uniform(0.42, 0.55)
    level_fractions = np.array([0, 0.18, bumper_fraction, bumper_fraction + 0.1, 0.9, 1, 1, 1])
    z = sill + level_fractions[:, None] * (deck - sill)
    z[6] += 0.025
    z[7] += 0.05 * (1 - front_weight**4) * (1 - rear_weight**4) + 0.01

    axle_distances = np.abs(x[:, None] - shape.axle_positions).min(axis=1)
    arch_squared = (_ARCH_RADIUS_SCALE * shape.wheel_radius) ** 2 - axle_distances**2
    arch = np.where(arch_squared > 1e-4, shape.wheel_radius + np.sqrt(np.abs(arch_squared)), 0)
    z[:4] = np.maximum(z[:4], np.minimum(arch, z[4]))

    is_open = (x > shape.deck_length + 0.1) & (x < shape.cowl_x - 0.5)
    if shape.has_cargo_bed:
        is_open |= (x > 0.3 * shape.rear_corner_length) & (x < shape.deck_length - 0.1)
    z[6:, is_open] = shape.floor_height + 0.01

    side_insets = np.array([0.3, 0.07, 0, 0.01, 0.17, 0.4]) * shape.tumblehome / shape.width * 2
    y = np.array([*(1 - side_insets), 0.72, 0])[:, None] * half_widths
    rear_insets = np.array([0.6, 0.05, 0, 0.35, 0.55, 1, 1.2, 1.2]) * shape.end_inset * rng.uniform(0.6, 1.1)
    front_insets = np.array([0.45, 0.05, 0, 0.2, 0.6, 1.1, 1.3, 1.3]) * shape.end_inset * rng.uniform(0.8, 1.3)
    ring_x = x + rear_insets[:, None] * rear_weight - front_insets[:, None] * front_weight

    materials = np.full((7, len(x) - 1), Material.PAINT, np.uint8)
    materials[0] = rng.choice([Material.PAINT, Material.RUBBER, Material.DIFFUSE])
    materials[:2, :4] = materials[:2, -4:] = Material.DIFFUSE  # bumpers
    materials[2:4, 0] = Material.DIFFUSE  # license plate
    materials[3, 2:5] = materials[3, -5:] = Material.DIFFUSE  # lamps and grille
    materials[5:, is_open[:-1] & is_open[1:]] = Material.RUBBER
    return _make_symmetric_shell(ring_x, y, z, materials)


def _make_greenhouse(shape: BodyShape, body_x: Array, half_widths: Array, rng: Generator) -> Mesh:
    """Loft the rings: belt line, window bottom, window middle, window top, roof edge, roof center line."""
    levels = np.array([0, 0.1, 0.55, 1, 1, 1])[:, None]
    slopes = levels - rng.uniform(0.1, 0.3) * levels * (1 - levels)  # convex glass
    roof_insets = np.array([0, 0, 0, 0, 1, 1.2])[:, None]
    rear_start = max(shape.deck_length, shape.end_inset)
    rear_x = rear_start + slopes * shape.rear_window_length + roof_insets * (0.05 + 0.15 * shape.rear_window_length)
    front_x = shape.cowl_x - slopes * shape.windshield_length - roof_insets * shape.roof_inset
    bow_scales = 1 - 0.5 * levels
    rear_bow = min(shape.rear_corner_length * 0.6, 0.25) * bow_scales
    front_bow = min(shape.front_corner_length * 0.6, 0.35) * bow_scales

    side_start = rear_x + rear_bow
    side_end = front_x - front_bow
    window_start = side_start + shape.rear_pillar_width
    window_end = side_end - _PILLAR_WIDTH
    pillar_centers = np.linspace(window_start[2, 0], window_end[2, 0], shape.side_window_count + 1)[1:-1]
    pillar_x = np.add.outer(pillar_centers, (-_PILLAR_WIDTH / 2, _PILLAR_WIDTH / 2)).ravel()
    rear_columns = [rear_x + rear_bow * _GREENHOUSE_BOWS, side_start, window_start]
    front_columns = [window_end, side_end, front_x - front_bow * _GREENHOUSE_BOWS[::-1]]
    x = np.hstack([*rear_columns, np.clip(pillar_x, window_start, window_end), *front_columns])

    fractions = np.concatenate([_GREENHOUSE_WIDTHS, np.ones(len(pillar_x) + 4), _GREENHOUSE_WIDTHS[::-1]])
    insets = shape.tumblehome * (0.35 + 0.65 * levels) + np.array([0, 0, 0, 0, 0.09, 0])[:, None]
    y = fractions * (shape.width / 2 - insets)
    y = np.minimum(y, np.maximum(np.interp(x, body_x, half_widths) - insets, 0.7 * y))
    y[-1] = 0

    roof_fraction = np.clip((x - rear_x[4]) / (front_x[4] - rear_x[4]), 0, 1)
    drop = shape.roof_drop * (np.minimum(roof_fraction / 0.6 - 1, 0) ** 2 + np.maximum(roof_fraction - 0.6, 0) ** 2 * 3)
    belt = shape.compute_deck_height(x[0]) - 0.01
    z = belt + levels * (shape.window_top - belt) - levels * drop
    z[4] = shape.height - 0.035 - drop[4]
    z[5] = shape.height - drop[5]

    materials = np.full((5, x.shape[1] - 1), Material.PAINT, np.uint8)
    window_columns = 4 + 2 * np.arange(shape.side_window_count)
    materials[1:3, window_columns[::-1][: shape.glazed_window_count]] = Material.GLASS
    materials[1:3, -2:] = Material.GLASS
    if shape.has_rear_window:
        materials[1:3, :2] = Material.GLASS
    return _make_symmetric_shell(x, y, z, materials)


def _add_interior(builder: MeshBuilder, shape: BodyShape, rng: Generator) -> None:
    """Add seat backs and headrests in rows, and sometimes a driver."""
    rearmost_x = shape.deck_length + 0.6 * shape.rear_window_length + 0.3
    front_x = max(shape.cowl_x - shape.windshield_length - rng.uniform(0.6, 0.75), rearmost_x)
    seat_top = shape.belt_height + 0.3 * min(shape.window_top - shape.belt_height, 0.6)
    head_z = min(seat_top + 0.12, shape.window_top - 0.12)
    seat_y = 0.21 * shape.width
    row_count = min(1 + int((front_x - rearmost_x) / 0.8), shape.glazed_window_count or shape.side_window_count)
    recline = make_rotation("y", -rng.uniform(0.15, 0.4))
    row_spacing = max(0.8, (front_x - rearmost_x) / row_count)
    for x in front_x - row_spacing * np.arange(row_count):
        for y in (-seat_y, seat_y):
            seat_size = (0.14, 0.27 * shape.width, 0.6)
            builder.add_mesh(make_box((x + 0.08, y, seat_top - 0.3), seat_size, Material.DIFFUSE, recline))
            builder.add_mesh(make_box((x - 0.03, y, head_z), (0.11, 0.25, 0.17)))
    if rng.random() < _DRIVER_PROBABILITY:
        y = seat_y * rng.choice([-1, 1], p=[0.25, 0.75])
        builder.add_mesh(make_ellipsoid((front_x + 0.17, y, head_z), (0.2, 0.16, 0.22), ring_count=4, segment_count=6))
        builder.add_block((front_x + 0.22, y, head_z - 0.6), (0.24, 0.42, 0.47), Material.UPPER_CLOTHING)
