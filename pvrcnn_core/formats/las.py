"""ASPRS .las and .laz files, read by laspy."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ..geometry.point_cloud import PointCloud
from ..utils.limits import MAX_DECOMPRESSED_BYTES, check_point_count
from .fields import POSITION_NAMES, build_cloud


def read_las(path: Path) -> PointCloud:
    import laspy

    with path.open("rb") as file:
        try:
            reader = laspy.open(file, read_evlrs=False)
            point_count = reader.header.point_count
            check_point_count(point_count)
            size = point_count * reader.header.point_format.size
            if size > max(MAX_DECOMPRESSED_BYTES, path.stat().st_size):
                raise ValueError(f"the points expand to {size:,} bytes; the limit is {MAX_DECOMPRESSED_BYTES:,}")
            if reader.header.are_points_compressed and not laspy.LazBackend.detect_available():
                raise ModuleNotFoundError(name="lazrs")
            points = reader.read_points(point_count)
        except ModuleNotFoundError:
            raise
        except Exception as error:  # laspy and its LAZ back ends each have their own errors
            raise ValueError(str(error)) from error
    if len(points) != point_count:
        raise ValueError(f"the header declares {point_count} points, but the file has {len(points)}; it is cut short")
    field_names = [name for name in points.point_format.dimension_names if name.lower() not in POSITION_NAMES]
    return build_cloud({name: np.asarray(points[name]) for name in (*POSITION_NAMES, *field_names)})
