"""Procedural vehicle meshes."""

from .cars import make_car
from .trucks import make_truck

__all__ = ["make_car", "make_truck"]
