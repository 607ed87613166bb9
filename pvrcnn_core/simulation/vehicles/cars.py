"""Procedural assets of the class Car: passenger cars, vans of up to 5.6 m, and pickups."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from numpy.random import Generator

from ..mesh_builder import MeshBuilder
from ..meshes import Asset, Material
from ..primitives import make_asset, make_ellipsoid
from .body import BodyShape, add_body, make_mirrors

Range = tuple[float, float]

_ROOF_RAIL_PROBABILITY = 0.2
_ROOF_BOX_PROBABILITY = 0.02
_SPARE_WHEEL_PROBABILITY = 0.12


class CarStyle(NamedTuple):
    """Ranges in meters. Length, width and height are correlated; the others are for a car of mean length."""

    weight: float  # relative frequency
    length: Range
    width: Range
    height: Range
    hood_length: Range
    windshield_length: Range
    deck_length: Range
    rear_window_length: Range
    clearance: Range
    side_window_count: int


_HATCH = (0.03, 0.15)
CAR_STYLES = {
    "microcar": CarStyle(
        1, (2.6, 3.0), (1.5, 1.66), (1.5, 1.56), (0.4, 0.55), (0.5, 0.65), _HATCH, (0.1, 0.25), (0.15, 0.2), 1
    ),
    "kei": CarStyle(
        2, (3.3, 3.4), (1.46, 1.5), (1.55, 1.85), (0.45, 0.7), (0.35, 0.55), _HATCH, (0.05, 0.15), (0.15, 0.19), 3
    ),
    "city": CarStyle(
        9, (3.4, 3.9), (1.56, 1.69), (1.4, 1.54), (0.7, 0.92), (0.6, 0.75), _HATCH, (0.22, 0.45), (0.15, 0.2), 2
    ),
    "hatchback": CarStyle(
        22, (3.85, 4.45), (1.65, 1.82), (1.41, 1.53), (0.88, 1.15), (0.68, 0.88), _HATCH, (0.3, 0.6), (0.15, 0.21), 2
    ),
    "sedan": CarStyle(
        21, (4.3, 5.1), (1.69, 1.9), (1.4, 1.5), (1.1, 1.4), (0.7, 0.9), (0.3, 0.68), (0.6, 0.85), (0.15, 0.22), 2
    ),
    "liftback": CarStyle(
        4, (4.35, 4.95), (1.72, 1.92), (1.42, 1.52), (0.9, 1.25), (0.8, 1.0), (0.1, 0.3), (0.85, 1.2), (0.15, 0.2), 2
    ),
    "wagon": CarStyle(
        10, (4.25, 4.95), (1.7, 1.87), (1.43, 1.54), (1.05, 1.35), (0.7, 0.85), _HATCH, (0.3, 0.55), (0.15, 0.21), 3
    ),
    "coupe": CarStyle(
        3, (3.95, 4.8), (1.7, 1.92), (1.24, 1.41), (1.25, 1.55), (0.65, 0.8), (0.3, 0.7), (0.65, 0.95), (0.12, 0.17), 2
    ),
    "crossover": CarStyle(
        13, (4.1, 4.85), (1.75, 1.92), (1.56, 1.72), (1.0, 1.25), (0.68, 0.88), _HATCH, (0.3, 0.65), (0.21, 0.28), 3
    ),
    "suv": CarStyle(
        6, (4.3, 5.4), (1.8, 2.04), (1.72, 1.95), (1.15, 1.4), (0.35, 0.7), _HATCH, (0.1, 0.35), (0.25, 0.34), 3
    ),
    "mpv": CarStyle(
        7, (4.05, 5.15), (1.7, 1.98), (1.58, 1.8), (0.72, 1.0), (0.8, 1.1), _HATCH, (0.18, 0.4), (0.16, 0.22), 3
    ),
    "small_van": CarStyle(
        3, (3.95, 4.75), (1.68, 1.85), (1.78, 1.9), (0.85, 1.05), (0.6, 0.75), _HATCH, (0.05, 0.15), (0.18, 0.24), 3
    ),
    "van": CarStyle(
        5, (4.7, 5.6), (1.82, 2.04), (1.9, 2.3), (0.6, 1.0), (0.55, 0.75), _HATCH, (0.05, 0.15), (0.2, 0.28), 3
    ),
    "cab_over_van": CarStyle(
        1, (3.9, 5.0), (1.6, 1.8), (1.85, 2.1), (0.15, 0.4), (0.4, 0.55), _HATCH, (0.05, 0.15), (0.2, 0.26), 3
    ),
    "pickup": CarStyle(
        4, (5.0, 5.95), (1.78, 2.04), (1.72, 1.98), (1.2, 1.4), (0.55, 0.7), (1.55, 2.0), (0.08, 0.16), (0.28, 0.38), 2
    ),
}
_VAN_STYLES = ("small_van", "van", "cab_over_van")
_HIGH_HOOD_STYLES = ("crossover", "suv", "pickup")
_STYLE_PROBABILITIES = [style.weight / sum(s.weight for s in CAR_STYLES.values()) for style in CAR_STYLES.values()]


def make_car(rng: Generator, style_name: str | None = None) -> Asset:
    """Return a car of the given key of `CAR_STYLES`, or of a random one. The box excludes the mirrors."""
    if style_name is None:
        style_name = str(rng.choice(list(CAR_STYLES), p=_STYLE_PROBABILITIES))
    shape = _sample_shape(rng, style_name)
    builder = MeshBuilder()
    add_body(builder, shape, rng)
    _add_accessories(builder, shape, rng, style_name)
    return make_asset(builder.parts, "Car", make_mirrors(shape, rng, 0.12 if shape.height < 1.8 else 0.22))


def _sample_shape(rng: Generator, style_name: str) -> BodyShape:
    style = CAR_STYLES[style_name]
    size_fraction = rng.beta(1.6, 1.8)

    def sample_correlated(bounds: Range, correlation: float) -> float:
        return bounds[0] + (bounds[1] - bounds[0]) * (correlation * size_fraction + (1 - correlation) * rng.random())

    length = sample_correlated(style.length, 1)
    height = sample_correlated(style.height, 0.3)
    scale = 2 * length / sum(style.length)
    has_high_hood = style_name in _HIGH_HOOD_STYLES
    is_boxy = style_name in (*_VAN_STYLES, "kei", "suv", "pickup")
    belt_height = height * rng.uniform(0.62, 0.68)
    if style_name in (*_VAN_STYLES, "kei", "mpv"):
        belt_height = 0.5 + 0.31 * height + rng.uniform(-0.04, 0.05)
    wheel_radius = 0.16 + 0.034 * length + rng.uniform(-0.015, 0.015) + (0.035 if has_high_hood else 0)
    rear_overhang = max(0.29 * length - rng.uniform(0.3, 0.5), wheel_radius + 0.12)
    front_overhang = length * rng.uniform(0.175, 0.215)
    shape = BodyShape(
        length=length,
        width=sample_correlated(style.width, 0.7),
        height=height,
        clearance=rng.uniform(*style.clearance),
        wheel_radius=wheel_radius,
        axle_positions=(rear_overhang, length - front_overhang),
        belt_height=belt_height,
        nose_height=belt_height - (rng.uniform(0.08, 0.22) if has_high_hood else rng.uniform(0.18, 0.32)),
        hood_length=scale * rng.uniform(*style.hood_length) * rng.uniform(0.82, 1),
        windshield_length=rng.uniform(*style.windshield_length),
        window_top=min(height - rng.uniform(0.08, 0.12), belt_height + 0.65),
        deck_length=scale * rng.uniform(*style.deck_length),
        rear_window_length=rng.uniform(*style.rear_window_length),
        belt_rise=rng.uniform(0, 0.06) if is_boxy else rng.uniform(0.05, 0.17),
        tumblehome=rng.uniform(0.11, 0.2) if is_boxy else rng.uniform(0.2, 0.29),
        roof_drop=rng.uniform(0.01, 0.04) if is_boxy else rng.uniform(0.03, 0.08),
        roof_inset=rng.uniform(0.08, 0.18) + max(height - 1.9, 0),
        front_corner_length=rng.uniform(0.3, 0.55) if is_boxy else rng.uniform(0.45, 0.8),
        rear_corner_length=rng.uniform(0.12, 0.3) if is_boxy else rng.uniform(0.3, 0.6),
        end_inset=rng.uniform(0.05, 0.11) if is_boxy else rng.uniform(0.09, 0.2),
        bumper_lift=rng.uniform(0.07, 0.2),
        rear_pillar_width=rng.uniform(0.12, 0.35),
        side_window_count=style.side_window_count,
        has_cargo_bed=style_name == "pickup" and rng.random() < 0.75,
    )
    if style_name in _VAN_STYLES and rng.random() < 0.55:  # a panel van
        return replace(shape, glazed_window_count=1, has_rear_window=rng.random() < 0.4)
    return shape


def _add_accessories(builder: MeshBuilder, shape: BodyShape, rng: Generator, style_name: str) -> None:
    roof_start = shape.deck_length + shape.rear_window_length + 0.25
    roof_length = shape.cowl_x - shape.windshield_length - 0.4 - roof_start
    roof_x = roof_start + roof_length / 2
    rail_y = shape.width / 2 - shape.tumblehome - 0.1
    if shape.side_window_count > 2 and rng.random() < _ROOF_RAIL_PROBABILITY:
        for y in (-rail_y, rail_y):
            builder.add_block((roof_x, y, shape.height - 0.04), (roof_length, 0.04, 0.06))
        if rng.random() < 0.4:
            for x in (roof_x - roof_length / 3, roof_x + roof_length / 3):
                builder.add_block((x, 0, shape.height + 0.02), (0.06, 2 * rail_y + 0.1, 0.04))
    if roof_length > 1 and rng.random() < _ROOF_BOX_PROBABILITY:
        size = (rng.uniform(1.5, 2), 0.8, 0.36) if rng.random() < 0.5 else (0.2, 0.45, 0.16)  # luggage or a taxi sign
        builder.add_mesh(make_ellipsoid((roof_x, 0, shape.height + 0.45 * size[2]), size, Material.PAINT))
    if style_name == "suv" and rng.random() < _SPARE_WHEEL_PROBABILITY:
        z = shape.belt_height - 0.15
        builder.add_rod((-0.13, 0, z), (0.1, 0, z), shape.wheel_radius, Material.RUBBER)
    if shape.has_cargo_bed and rng.random() < 0.4:
        size = (rng.uniform(0.5, 1.3), rng.uniform(0.6, 1.3), rng.uniform(0.4, 1.05))
        builder.add_rounded_block((shape.deck_length / 2, 0, shape.floor_height), size)
