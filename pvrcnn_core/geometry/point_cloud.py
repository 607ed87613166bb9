"""A point cloud with named fields and the origins of its sensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ..utils.limits import check_point_count
from ..utils.types import Array

INTENSITY = "intensity"
TIME_OFFSET = "time_offset"  # seconds from the cloud's stamp


@dataclass(frozen=True)
class PointCloud:
    """`positions` and `sensor_origins` are in meters, in the frame `frame_id`."""

    positions: Array  # (N, 3)
    fields: Mapping[str, Array] = field(default_factory=dict)  # (N,) each
    stamp_ns: int = 0
    frame_id: str = ""
    sensor_origins: Array = field(default_factory=lambda: np.zeros((1, 3)))  # (S, 3)
    sensor_index: Array | None = None  # (N,) integers below S; None means sensor 0

    def __post_init__(self) -> None:
        if self.positions.ndim != 2 or self.positions.shape[1] != 3:
            raise ValueError(f"positions must have shape (N, 3), not {self.positions.shape}")
        check_point_count(len(self))
        for name, values in self.fields.items():
            if np.shape(values) != (len(self),):
                raise ValueError(f"field '{name}' must have shape ({len(self)},), not {np.shape(values)}")
        origins = np.asarray(self.sensor_origins)
        if origins.ndim != 2 or origins.shape[1] != 3 or not len(origins) or not np.isfinite(origins).all():
            raise ValueError(f"sensor_origins must be a finite (S, 3) array, not {origins.tolist()}")
        index = self.sensor_index
        if index is not None and (index.shape != (len(self),) or ((index < 0) | (index >= len(origins))).any()):
            raise ValueError(f"sensor_index must hold {len(self)} indices from 0 to {len(origins) - 1}")

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def center(self) -> Array:
        """The mean of `sensor_origins`, as float64 (3,). The detector's range is centered on it."""
        return np.mean(self.sensor_origins, 0, np.float64)

    @staticmethod
    def from_array(values: ArrayLike, field_names: Sequence[str] = (INTENSITY,)) -> PointCloud:
        """Wrap an array whose columns are x, y and z, followed by as many of `field_names` as it has room for."""
        array = np.asarray(values)
        column_counts = range(3, 4 + len(field_names))
        if array.ndim != 2 or array.shape[1] not in column_counts or array.dtype.kind not in "fiu":
            shapes = " or ".join(f"(N, {count})" for count in column_counts)
            raise ValueError(f"points must be an {shapes} array of numbers, not {array.dtype} {array.shape}")
        return PointCloud(array[:, :3], dict(zip(field_names, array.T[3:], strict=False)))

    def to_array(self, field_names: Sequence[str] = (INTENSITY,)) -> Array:
        """Return float32 rows of x, y, z and `field_names`. A field that the cloud lacks is zero."""
        array = np.empty((len(self), 3 + len(field_names)), np.float32)
        with np.errstate(over="ignore"):
            array[:, :3] = self.positions
            for column, name in enumerate(field_names, 3):
                array[:, column] = self.fields.get(name, 0)
        return array
