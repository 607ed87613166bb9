"""NumPy's .npy point files and .npz archives."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..geometry.point_cloud import PointCloud
from ..utils.limits import MAX_DECOMPRESSED_BYTES, check_point_count
from ..utils.types import Array
from .fields import build_cloud, build_cloud_from_table
from .headerless import reshape_flat_values

_MAX_CHANNEL_COUNT = 16  # a longer axis counts points
_MAX_ARCHIVE_RATIO = 20  # of an archive that expands beyond MAX_DECOMPRESSED_BYTES; points compress about 2 to 1


def _reshape_to_rows(array: Array, column_count: int | None) -> Array:
    """Return (N, C) rows from a flat array, or from one with its channels on the last or the first axis."""
    shape = array.shape
    if array.ndim > 2 or (array.ndim == 2 and min(shape) == 1 and max(shape) > _MAX_CHANNEL_COUNT):
        array = array.squeeze()
    if array.ndim == 1:
        return reshape_flat_values(array, column_count)
    if array.ndim >= 2 and 3 <= len(array) <= _MAX_CHANNEL_COUNT < array.shape[-1]:
        array = np.moveaxis(array, 0, -1)
    if (
        array.ndim < 2
        or array.shape[-1] < 3
        or array.shape[-1] > max(_MAX_CHANNEL_COUNT, len(array) * (array.ndim == 2))
    ):
        raise ValueError(f"shape {shape} has no axis of x, y, z and other fields; expected (N, C), (H, W, C) or (C, N)")
    check_point_count(math.prod(array.shape[:-1]))
    return array.reshape(-1, array.shape[-1])


def read_npy(path: Path, column_count: int | None, field_names: Sequence[str]) -> PointCloud:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except OSError:
        raise
    except Exception as error:  # NumPy parses the header as Python, which fails in many ways
        raise ValueError(f"the file is cut short or is not a plain NumPy array ({error})") from error
    if array.dtype.names:
        check_point_count(array.size)
        records = np.array(array).reshape(-1)
        return build_cloud({name: records[name] for name in array.dtype.names})
    if array.dtype.kind not in "fiu":
        raise ValueError(f"expected an array of numbers, not {array.dtype}")
    return build_cloud_from_table(np.array(_reshape_to_rows(array, column_count)), field_names)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile bounds only these
        raise ValueError(f"{member.filename} uses a compression method that NumPy does not write")
    with archive.open(member) as file:
        is_version_1 = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
            raise ValueError(f"{member.filename} declares shape {shape}, but holds {member.file_size} bytes")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def read_npz(path: Path) -> dict[str, Array]:
    """Return the arrays of an archive, whose expanded size is checked before anything is allocated."""
    limit = max(MAX_DECOMPRESSED_BYTES, _MAX_ARCHIVE_RATIO * path.stat().st_size)
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > limit:
                raise ValueError(f"the archive expands to {size:,} bytes; the limit is {limit:,}")
            return {
                member.filename.removesuffix(".npy"): _read_member(archive, member) for member in archive.infolist()
            }
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own errors
        raise ValueError(f"cannot read {path}: {error}") from error
