"""Reads one cloud from a file of any supported format."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..geometry.point_cloud import INTENSITY, PointCloud
from .delimited import read_delimited
from .fields import build_cloud_from_table
from .headerless import read_bin
from .las import read_las
from .numpy_files import read_npy
from .pcd import read_pcd
from .ply import read_ply

SUFFIXES = (".bin", ".npy", ".pcd", ".ply", ".las", ".laz", ".xyz")  # always points
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".asc")  # points, or labels, poses and notes


def select_point_files(paths: Iterable[Path], suffixes: Sequence[str] = SUFFIXES) -> list[Path]:
    """Return the sorted `paths` that end in `suffixes`; if there is none, the .csv files. Hidden files are skipped."""
    visible_paths = sorted(path for path in paths if not path.name.startswith("."))
    point_paths = [path for path in visible_paths if path.suffix.lower() in suffixes]
    return point_paths or [path for path in visible_paths if path.suffix.lower() == ".csv"]


def _read_by_suffix(path: Path, column_count: int | None, field_names: Sequence[str]) -> PointCloud:
    match path.suffix.lower():
        case ".bin":
            return build_cloud_from_table(read_bin(path, column_count), field_names)
        case ".npy":
            return read_npy(path, column_count, field_names)
        case ".pcd":
            return read_pcd(path)
        case ".ply":
            return read_ply(path)
        case ".las" | ".laz":
            return read_las(path)
        case suffix if suffix in (".xyz", *TEXT_SUFFIXES):
            return read_delimited(path, field_names)
    raise ValueError(f"point files end in {', '.join(SUFFIXES + TEXT_SUFFIXES)}")


def read_cloud(
    path: Path,
    column_count: int | None = None,
    field_names: Sequence[str] = (INTENSITY,),
    sensor_position: Sequence[float] | None = None,
) -> PointCloud:
    """Return the points of `path` with all their fields.

    `column_count` is the row length of a .bin or a flat .npy; by default it is inferred. `field_names` name the
    columns after x, y and z in a format without names. `sensor_position` replaces the file's own, or the origin.
    """
    try:
        cloud = _read_by_suffix(path, column_count, field_names)
    except ModuleNotFoundError as error:
        raise ValueError(f"reading {path} needs a library: pip install {error.name}") from error
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    return cloud if sensor_position is None else replace(cloud, sensor_origins=np.array([sensor_position], np.float64))
