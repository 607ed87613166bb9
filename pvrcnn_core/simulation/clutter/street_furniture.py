"""Street furniture: mostly objects of a person's size."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from ..mesh_builder import ORIGIN, MeshBuilder, Vector
from ..meshes import Material
from ..primitives import get_unit_circle, make_box, make_cylinder, make_rotation


def _add_pedestal_box(builder: MeshBuilder, size: Vector, bottom: float, post_radius: float) -> None:
    builder.add_post(ORIGIN, bottom, post_radius, Material.PAINT)
    builder.add_rounded_block((0, 0, bottom), size, Material.PAINT)


def add_lamp_post(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(3, 10)
    radius = rng.uniform(0.045, 0.11)
    base_radius = radius * rng.uniform(1, 2)
    base_height = rng.uniform(0.4, 1.5)
    builder.add_revolution(
        ORIGIN, [(base_radius, 0), (base_radius, base_height), (radius, base_height + 0.1), (0.04, height)]
    )
    arm_length = rng.uniform(0.5, 2) if height > 5 else 0
    builder.add_rod((0, 0, height - 0.3), (arm_length, 0, height), 0.035)
    builder.add_rounded_block((arm_length, 0, height), rng.uniform((0.3, 0.25, 0.12), (0.7, 0.4, 0.45)))
    if rng.random() < 0.3:  # an attached bin or control box
        builder.add_rounded_block(
            (radius + 0.14, 0, rng.uniform(0.5, 1.1)), rng.uniform((0.2, 0.25, 0.35), (0.35, 0.45, 0.75))
        )


def add_sign_post(builder: MeshBuilder, rng: Generator) -> None:
    top = rng.uniform(1.1, 2) if rng.random() < 0.35 else rng.uniform(2.2, 3.6)
    builder.add_post(ORIGIN, top, rng.uniform(0.025, 0.045))
    for _ in range(rng.integers(1, 4)):
        size = rng.uniform(0.3, 0.75)
        if top < size + 0.3:
            break
        if rng.random() < 0.5:
            builder.add_block((0.05, 0, top - size), (0.02, rng.uniform(0.25, 0.9), size))
        else:
            center_z = top - size / 2
            builder.add_mesh(
                make_cylinder(
                    (0.04, 0, center_z), (0.06, 0, center_z), size / 2, segment_count=int(rng.choice([3, 4, 10]))
                )
            )
        top -= size + 0.05


def add_information_board(builder: MeshBuilder, rng: Generator) -> None:
    width = rng.uniform(0.5, 2.4)
    bottom = rng.uniform(0.3, 1.3)
    height = rng.uniform(0.5, 1.5)
    for y in (-width / 2, width / 2):
        builder.add_post((0, y, 0), bottom + height, rng.uniform(0.03, 0.05))
    builder.add_block((0, 0, bottom), (rng.uniform(0.03, 0.2), width, height))


def add_traffic_light(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(2.8, 6)
    builder.add_post(ORIGIN, height, rng.uniform(0.05, 0.12))
    builder.add_rounded_block((0.2, 0, rng.uniform(1.9, 2.4)), (0.28, 0.3, rng.uniform(0.6, 1)))
    builder.add_block((0, 0.13, rng.uniform(0.9, 1.1)), (0.12, 0.12, 0.22))
    if height > 5:
        arm_length = rng.uniform(2, 5)
        builder.add_rod((0, 0, height - 0.4), (0, arm_length, height), 0.06)
        builder.add_block((0, arm_length, height - 0.6), (0.3, 0.35, 1))


def add_bollard(builder: MeshBuilder, rng: Generator) -> None:
    radius = rng.uniform(0.04, 0.2)
    height = rng.uniform(0.5, 1.3)
    if rng.random() < 0.25:
        builder.add_rounded_block(ORIGIN, (2 * radius, 2 * radius, height))
    else:
        builder.add_revolution(
            ORIGIN,
            [(radius * rng.uniform(1, 1.3), 0), (radius, height - radius), (radius * rng.uniform(0.3, 1), height)],
        )


def add_hydrant(builder: MeshBuilder, rng: Generator) -> None:
    radius = rng.uniform(0.07, 0.14)
    height = rng.uniform(0.55, 1.1)
    profile = np.array([(1.4, 0), (1, 0.08), (1, 0.7), (1.35, 0.76), (0.8, 0.92), (0.2, 1)]) * (radius, height)
    builder.add_revolution(ORIGIN, profile, Material.PAINT)
    builder.add_rod((0, -1.9 * radius, 0.6 * height), (0, 1.9 * radius, 0.6 * height), 0.055)


def add_parking_meter(builder: MeshBuilder, rng: Generator) -> None:
    if rng.random() < 0.5:
        _add_pedestal_box(builder, rng.uniform((0.12, 0.15, 0.25), (0.2, 0.4, 0.45)), rng.uniform(0.9, 1.2), 0.035)
    else:
        size = rng.uniform((0.25, 0.3, 1.4), (0.45, 0.55, 1.9))
        builder.add_rounded_block(ORIGIN, size, Material.PAINT)
        builder.add_mesh(make_box((0, 0, size[2] + 0.1), (0.4, 0.4, 0.03), rotation=make_rotation("y", 0.5)))


def add_mailbox(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((0.25, 0.2, 0.25), (0.6, 0.65, 0.95))
    bottom = rng.uniform(1.1, 1.5) - size[2]
    _add_pedestal_box(builder, size, bottom, rng.uniform(0.03, 0.1))
    if rng.random() < 0.4:
        builder.add_legs(ORIGIN, (size[0], size[1], bottom), 0.05)


def add_litter_bin(builder: MeshBuilder, rng: Generator) -> None:
    radius = rng.uniform(0.17, 0.35)
    height = rng.uniform(0.65, 1.3)
    if rng.random() < 0.4:
        builder.add_rounded_block(ORIGIN, (2 * radius, radius * rng.uniform(2, 4), height))
    else:
        builder.add_revolution(
            ORIGIN, [(radius * rng.uniform(0.7, 1), 0), (radius, 0.85 * height), (radius * rng.uniform(0.4, 1), height)]
        )


def add_wheelie_bins(builder: MeshBuilder, rng: Generator) -> None:
    for index in range(rng.choice([1, 1, 2, 3, 4])):
        depth, width, height = np.array([0.55, 0.48, 0.95]) * rng.uniform(0.95, 1.25)
        x = rng.uniform(-0.1, 0.1)
        y = 0.68 * index
        builder.add_rounded_block((x, y, 0.02), (0.8 * depth, 0.8 * width, height - 0.04), top_scale=1.25)
        builder.add_block((x, y, height - 0.08), (depth + 0.05, width + 0.02, 0.07))
        builder.add_rod((x - 0.25, y - width / 2, 0.1), (x - 0.25, y + width / 2, 0.1), 0.1, Material.RUBBER)


def add_utility_cabinet(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((0.25, 0.35, 0.7), (0.7, 1.7, 1.9))
    builder.add_block(ORIGIN, size, Material.PAINT if rng.random() < 0.5 else Material.DIFFUSE)
    builder.add_block((0, 0, size[2]), (size[0] + 0.05, size[1] + 0.05, 0.04))


def add_traffic_cone(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(0.45, 1.05)
    builder.add_block(ORIGIN, (0.52 * height, 0.52 * height, 0.04), Material.RUBBER)
    builder.add_revolution(ORIGIN, [(0.19 * height, 0), (0.025, height)])


def add_delineator(builder: MeshBuilder, rng: Generator) -> None:
    builder.add_block(ORIGIN, rng.uniform((0.2, 0.2, 0.04), (0.7, 0.4, 0.12)), Material.RUBBER)
    if rng.random() < 0.5:
        builder.add_post(ORIGIN, rng.uniform(0.7, 1.25), rng.uniform(0.035, 0.06))
    else:
        height = rng.uniform(1, 1.35)
        builder.add_block(ORIGIN, (0.05, rng.uniform(0.12, 0.3), height))
        if rng.random() < 0.4:
            builder.add_blob(rng, (0, 0, height), (0.1, 0.2, 0.22), roughness=0)


def add_traffic_barrel(builder: MeshBuilder, rng: Generator) -> None:
    profile = np.array([(0.36, 0), (0.29, 0.1), (0.27, 0.5), (0.22, 0.92), (0.08, 1)])
    builder.add_revolution(ORIGIN, profile * rng.uniform(0.85, 1.15, 2))


def add_a_board(builder: MeshBuilder, rng: Generator) -> None:
    width = rng.uniform(0.45, 0.9)
    height = rng.uniform(0.6, 1.4)
    angle = rng.uniform(0.15, 0.3)
    for side in (-1, 1):
        center = (side * np.sin(angle) * height / 2, 0, np.cos(angle) * height / 2)
        builder.add_mesh(make_box(center, (0.03, width, height), rotation=make_rotation("y", -side * angle)))


def add_advertising_column(builder: MeshBuilder, rng: Generator) -> None:
    radius = rng.uniform(0.4, 0.75)
    height = rng.uniform(2.3, 3.6)
    builder.add_revolution(
        ORIGIN,
        [(radius, 0), (radius, height), (1.2 * radius, height), (0.1, height + rng.uniform(0.1, 0.6))],
        segment_count=14,
    )


def add_pillar(builder: MeshBuilder, rng: Generator) -> None:
    width = rng.uniform(0.25, 0.7)
    height = rng.uniform(1, 2.6)
    builder.add_block(ORIGIN, (width, width, height))
    builder.add_block((0, 0, height), (width + 0.1, width + 0.1, 0.07))
    if rng.random() < 0.35:
        builder.add_blob(rng, (0, 0, height + 0.07), np.full(3, 0.6 * width), roughness=0)


def add_planter(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((0.35, 0.35, 0.3), (1.8, 0.9, 0.9))
    builder.add_rounded_block(ORIGIN, size, top_scale=rng.uniform(1, 1.2))
    builder.add_blob(rng, (0, 0, size[2]), size * rng.uniform((0.6, 0.7, 0.5), (1.2, 1.3, 2)), Material.FOLIAGE, 0.3)


def add_bench(builder: MeshBuilder, rng: Generator) -> None:
    length = rng.uniform(1.2, 2.4)
    height = rng.uniform(0.4, 0.48)
    builder.add_block((0, 0, height - 0.05), (0.48, length, 0.05))
    builder.add_legs(ORIGIN, (0.45, 0.85 * length, height), rng.uniform(0.04, 0.2))
    if rng.random() < 0.7:
        builder.add_mesh(
            make_box(
                (-0.27, 0, height + 0.25), (0.04, length, rng.uniform(0.2, 0.45)), rotation=make_rotation("y", -0.2)
            )
        )


def add_bicycle_rack(builder: MeshBuilder, rng: Generator) -> None:
    length = rng.uniform(0.4, 1.2)
    height = rng.uniform(0.7, 1)
    for y in np.arange(rng.integers(1, 6)) * rng.uniform(0.6, 1.1):
        builder.add_post((0, y, 0), height, 0.027)
        builder.add_post((length, y, 0), height, 0.027)
        builder.add_rod((0, y, height), (length, y, height), 0.03)


def add_parasol(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(2.1, 2.9)
    builder.add_post(ORIGIN, height, 0.025)
    builder.add_post(ORIGIN, 0.08, 0.25)
    if rng.random() < 0.65:
        builder.add_revolution((0, 0, height), [(rng.uniform(1, 1.8), -0.4), (0.03, 0)], segment_count=8)
    else:
        builder.add_revolution((0, 0, height), [(rng.uniform(0.12, 0.22), -rng.uniform(1, 1.5)), (0.05, 0)])
    if rng.random() < 0.7:
        builder.add_post((0, 0, float(rng.choice([0.72, 1.08]))), 0.04, rng.uniform(0.3, 0.6))


def add_rock(builder: MeshBuilder, rng: Generator) -> None:
    builder.add_blob(rng, ORIGIN, rng.uniform((0.4, 0.4, 0.3), (1.6, 1.2, 1.3)), roughness=0.25)


def add_charging_post(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((0.18, 0.25, 1.2), (0.5, 0.8, 2.1))
    builder.add_rounded_block(ORIGIN, size, Material.PAINT)
    builder.add_rod((0, size[1] / 2, 1.1), (0.1, size[1] / 2 + 0.15, 0.3), 0.025, Material.RUBBER)


def add_sapling(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(1.3, 2.6)
    builder.add_post(ORIGIN, height + 0.5, rng.uniform(0.02, 0.06))
    builder.add_blob(rng, (0, 0, height), rng.uniform((0.5, 0.5, 0.7), (1.6, 1.6, 2)), Material.FOLIAGE, 0.3)
    stake_height = height * rng.uniform(0.5, 0.9)
    for x, y in get_unit_circle(int(rng.integers(2, 5))) * rng.uniform(0.15, 0.45):
        builder.add_post((x, y, 0), stake_height, 0.035)
        builder.add_rod((x, y, stake_height - 0.1), (0, 0, stake_height - 0.1), 0.025)


def add_refuse_bags(builder: MeshBuilder, rng: Generator) -> None:
    for x, y in rng.normal(0, 0.3, (rng.integers(1, 6), 2)):
        builder.add_blob(rng, (x, y, 0), rng.uniform(0.4, 0.8, 3), Material.PAINT, 0.2)


KINDS = (
    add_lamp_post,
    add_sign_post,
    add_information_board,
    add_traffic_light,
    add_bollard,
    add_hydrant,
    add_parking_meter,
    add_mailbox,
    add_litter_bin,
    add_wheelie_bins,
    add_utility_cabinet,
    add_traffic_cone,
    add_delineator,
    add_traffic_barrel,
    add_a_board,
    add_advertising_column,
    add_pillar,
    add_planter,
    add_bench,
    add_bicycle_rack,
    add_parasol,
    add_rock,
    add_charging_post,
    add_sapling,
    add_refuse_bags,
)
