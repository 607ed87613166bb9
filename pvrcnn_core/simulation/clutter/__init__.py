"""Procedural background assets. None has a class, so each is a negative example for the detector."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from numpy.random import Generator

from ..mesh_builder import MeshBuilder
from ..meshes import Asset
from ..primitives import make_asset
from . import barriers, facades, furniture, indoor_equipment, street_furniture, structures, vegetation, warehouse

_GROUPS = {
    "street": street_furniture.KINDS,
    "vegetation": vegetation.KINDS,
    "barrier": barriers.KINDS,
    "large": structures.KINDS,
    "facade": facades.KINDS,
    "indoor": (*furniture.KINDS, *indoor_equipment.KINDS),
    "warehouse": warehouse.KINDS,
    "rack": warehouse.RACK_KINDS,
}


def _make_clutter(add_parts: Callable[[MeshBuilder, Generator], None], rng: Generator) -> Asset:
    builder = MeshBuilder()
    add_parts(builder, rng)
    return make_asset(builder.parts)


# Group -> kind -> factory. The function add_KIND defines a kind. Barriers, facades and racks extend along x.
CLUTTER_FACTORIES: dict[str, dict[str, Callable[[Generator], Asset]]] = {
    group: {add_parts.__name__.removeprefix("add_"): partial(_make_clutter, add_parts) for add_parts in kinds}
    for group, kinds in _GROUPS.items()
}
