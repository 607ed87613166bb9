"""Named point fields: the decoder of packed records, and the `PointCloud` that named columns make."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..geometry.point_cloud import INTENSITY, PointCloud
from ..utils.limits import check_point_count
from ..utils.types import Array

POSITION_NAMES = ("x", "y", "z")
_INTENSITY_NAMES = (INTENSITY, "i", "reflectivity", "reflectance", "remission", "signal", "intensities")
_MAX_FLOAT32_COORDINATE = 1e4  # meters; float32 resolves a millimeter up to here
_PROBE_COUNT = 1000


class Field(NamedTuple):
    name: str
    offset: int
    dtype: str | None  # with its byte order; None for a type that cannot be read


def _select_intensity(candidates: Iterable[Array]) -> Array | None:
    """Return the first candidate that is not all zero: Ouster's low-data profiles fill only `reflectivity`."""
    values = None
    for values in candidates:
        if values.flat[:: values.size // _PROBE_COUNT | 1].any():
            break
    return values


def narrow_coordinates(values: Array) -> Array:
    """Return `values` as float32, unless they are float64 map coordinates that float32 would round."""
    is_wide = values.dtype.kind == "f" and values.dtype.itemsize > 4
    with np.errstate(over="ignore", invalid="ignore"):
        if is_wide and (np.isfinite(values) & (np.abs(values) > _MAX_FLOAT32_COORDINATE)).any():
            return np.asarray(values, np.float64)
        return np.asarray(values, np.float32)


def build_cloud(columns: Mapping[str, Array]) -> PointCloud:
    """Return a cloud from (N,) columns, among them x, y and z. Field names become lowercase.

    `intensity` is taken from the first of its usual names that holds values. Columns of other shapes are left out.
    """
    fields = {
        name.lower().removeprefix("scalar_"): values  # CloudCompare's prefix
        for name, values in reversed(list(columns.items()))
        if values.ndim == 1 and values.dtype.kind in "fiub"
    }
    for name in POSITION_NAMES:
        if name not in fields:
            raise ValueError(f"the cloud has no field '{name}'; it has {', '.join(columns) or 'none'}")
    check_point_count(len(fields["x"]))
    with np.errstate(invalid="ignore"):
        positions = narrow_coordinates(np.stack([fields.pop(name) for name in POSITION_NAMES], axis=1))
    intensity = _select_intensity(fields[name] for name in _INTENSITY_NAMES if name in fields)
    if intensity is not None:
        fields[INTENSITY] = intensity
    return PointCloud(positions, dict(reversed(fields.items())))


def build_cloud_from_table(table: Array, field_names: Sequence[str]) -> PointCloud:
    """Return a cloud from (N, C) rows: x, y, z, then `field_names`, then fields `column_K`, counted from 1."""
    if table.ndim != 2 or table.shape[1] < len(POSITION_NAMES) or table.dtype.kind not in "fiu":
        raise ValueError(f"expected rows of 3 or more numbers, not {table.dtype} with shape {table.shape}")
    names = [*field_names, *(f"column_{index + 1}" for index in range(3 + len(field_names), table.shape[1]))]
    return PointCloud(narrow_coordinates(table[:, :3]), dict(zip(names, table.T[3:], strict=False)))


class Records(NamedTuple):
    """The layout of packed points, as in a PointCloud2 message: `rows` rows of `columns` points each."""

    fields: Sequence[Field]
    rows: int
    columns: int
    point_step: int
    row_step: int

    def _check_size(self, data: memoryview) -> None:
        row_size = self.columns * self.point_step
        if self.rows > 1 and self.row_step < row_size:
            raise ValueError(f"row_step is {self.row_step}, but a row's points take {row_size} bytes")
        required_size = (self.rows - 1) * self.row_step + row_size
        if data.nbytes < required_size:
            raise ValueError(
                f"the cloud's data is cut short: {data.nbytes} bytes, "
                f"where {self.rows * self.columns} points need {required_size}"
            )

    def _view_field(self, data: memoryview, field: Field) -> Array:
        if field.dtype is None:
            raise ValueError(f"field '{field.name}' has an unknown type")
        if field.offset + np.dtype(field.dtype).itemsize > self.point_step:
            raise ValueError(f"field '{field.name}' ends beyond the point's {self.point_step} bytes")
        return np.ndarray((self.rows, self.columns), field.dtype, data, field.offset, (self.row_step, self.point_step))

    def decode_cloud(self, data: memoryview) -> PointCloud:
        """Return the points with every field of a known type."""
        self._check_size(data)
        fields = [field for field in self.fields if field.dtype or field.name.lower() in POSITION_NAMES]
        return build_cloud({field.name: self._view_field(data, field).reshape(-1) for field in fields})
