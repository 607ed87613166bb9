"""PCL's .pcd files: ASCII, binary and compressed."""

from __future__ import annotations

import io
import itertools
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ..geometry.point_cloud import PointCloud
from ..utils.limits import MAX_DECOMPRESSED_BYTES, MAX_POINT_BYTES, check_point_count
from .fields import POSITION_NAMES, Field, Records, build_cloud, narrow_coordinates
from .viewpoint import apply_viewpoint

_DTYPES = {"f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"}
_PADDING = "_"
_MAX_HEADER_LINE_COUNT = 200
_MAX_HEADER_LINE_BYTES = 1 << 16
_MAX_LZF_RATIO = 100  # three bytes expand to at most 264

Header = dict[str, list[str]]


class _Column(NamedTuple):
    name: str
    dtype: str | None
    value_size: int
    value_count: int

    @property
    def byte_count(self) -> int:
        return self.value_size * self.value_count


def _read_header(file: BinaryIO) -> Header:
    header: Header = {}
    for line in itertools.islice(iter(lambda: file.readline(_MAX_HEADER_LINE_BYTES), b""), _MAX_HEADER_LINE_COUNT):
        if words := line.decode("utf-8-sig", "replace").lower().split():
            header[words[0]] = words[1:]
        if "data" in header:
            break
    for key in ("fields", "size", "type", "data"):
        if not header.get(key):
            raise ValueError(f"the PCD header has no {key.upper()} line")
    return header


def _parse_point_count(header: Header) -> int:
    if header.get("points"):
        point_count = int(header["points"][0])
    elif header.get("width"):
        point_count = int(header["width"][0]) * int((header.get("height") or ["1"])[0])
    else:
        raise ValueError("the PCD header has no POINTS line")
    if point_count < 0:
        raise ValueError(f"the PCD header's point count is negative: {point_count}")
    check_point_count(point_count)
    return point_count


def _parse_columns(header: Header) -> list[_Column]:
    names = header["fields"]
    entries = (names, header["type"], header["size"], header.get("count") or ["1"] * len(names))
    if len({len(entry) for entry in entries}) > 1:
        raise ValueError("FIELDS, SIZE, TYPE and COUNT differ in length")
    columns = [
        _Column(name, f"<{kind}{size}" if kind + size in _DTYPES else None, int(size), int(count))
        for name, kind, size, count in zip(*entries, strict=True)
    ]
    if any(min(column.value_size, column.value_count) < 0 for column in columns):
        raise ValueError("SIZE or COUNT has a negative value")
    if sum(column.byte_count for column in columns) > MAX_POINT_BYTES:
        raise ValueError(f"a point takes more than {MAX_POINT_BYTES} bytes")
    return [column for column in columns if column.byte_count]


def _drop_padding(columns: list[_Column]) -> list[_Column]:
    """PCL leaves padding out of ASCII and compressed data. Some other writers keep it."""
    return [column for column in columns if column.name != _PADDING]


def _read_ascii(file: BinaryIO, columns: list[_Column], point_count: int) -> PointCloud:
    content = file.read()
    table = np.loadtxt(io.BytesIO(content), ndmin=2) if content.strip() else np.zeros((0, 0))
    if table.shape[1] != sum(column.value_count for column in columns):
        columns = _drop_padding(columns)
    offsets = list(itertools.accumulate((column.value_count for column in columns), initial=0))
    if table.shape != (point_count, offsets[-1]):
        raise ValueError(
            f"the header declares {point_count} lines of {offsets[-1]} values, "
            f"but the file has {len(table)} of {table.shape[1]}"
        )
    named_offsets = zip((column.name for column in columns), offsets, strict=False)
    return build_cloud({name: table[:, offset] for name, offset in named_offsets if name != _PADDING})


def _read_binary(file: BinaryIO, columns: list[_Column], point_count: int) -> PointCloud:
    offsets = list(itertools.accumulate((column.byte_count for column in columns), initial=0))
    fields = [Field(column.name, offset, column.dtype) for column, offset in zip(columns, offsets, strict=False)]
    records = Records([field for field in fields if field.name != _PADDING], 1, point_count, offsets[-1], 0)
    return records.decode_cloud(memoryview(file.read()))


def _read_compressed(file: BinaryIO, columns: list[_Column], point_count: int) -> PointCloud:
    """The decompressed data holds one field after another."""
    from .lzf import decompress_lzf  # loads Numba

    compressed_size, size = (int.from_bytes(file.read(4), "little") for _ in range(2))
    if size > MAX_DECOMPRESSED_BYTES:
        raise ValueError(f"the compressed data expands to {size:,} bytes; the limit is {MAX_DECOMPRESSED_BYTES:,}")
    if size != point_count * sum(column.byte_count for column in columns):
        columns = _drop_padding(columns)
    offsets = list(itertools.accumulate((point_count * column.byte_count for column in columns), initial=0))
    if size != offsets[-1]:
        raise ValueError(f"the compressed data expands to {size} bytes, but the header declares {offsets[-1]}")
    compressed = np.frombuffer(file.read(), np.uint8)[:compressed_size]
    if size > _MAX_LZF_RATIO * len(compressed) or not decompress_lzf(compressed, data := np.empty(size, np.uint8)):
        raise ValueError("the compressed data is cut short or damaged")
    return build_cloud(
        {
            column.name: np.ndarray(point_count, column.dtype, data, offset, column.byte_count)
            for column, offset in zip(columns, offsets, strict=False)
            if column.dtype and column.name != _PADDING
        }
    )


_BODY_READERS = {"ascii": _read_ascii, "binary": _read_binary, "binary_compressed": _read_compressed}


def read_pcd(path: Path) -> PointCloud:
    with path.open("rb") as file:
        header = _read_header(file)
        point_count = _parse_point_count(header)
        columns = _parse_columns(header)
        encoding = header["data"][0]
        if encoding not in _BODY_READERS:
            raise ValueError(f"DATA is '{encoding}', not one of {', '.join(_BODY_READERS)}")
        if not point_count:
            return PointCloud(np.zeros((0, 3), np.float32))
        cloud = _BODY_READERS[encoding](file, columns, point_count)
    viewpoint = header.get("viewpoint") or ["0"] * 3
    if len(viewpoint) < 3:
        raise ValueError(f"VIEWPOINT needs a position of 3 numbers, not '{' '.join(viewpoint)}'")
    return apply_viewpoint(cloud, [float(word) for word in viewpoint[:3]])


def write_pcd(path: Path, cloud: PointCloud) -> None:
    """Write a binary file with the finite points of `cloud`, all its fields, and its center as the VIEWPOINT."""
    is_finite = np.isfinite(cloud.positions).all(axis=1)
    columns = dict(zip(POSITION_NAMES, narrow_coordinates(cloud.positions).T, strict=True)) | dict(cloud.fields)
    dtypes = {
        name: values.dtype.str[1:] if values.dtype.str[1:] in _DTYPES else "f4" for name, values in columns.items()
    }
    records = np.empty(is_finite.sum(), [(name, f"<{dtype}") for name, dtype in dtypes.items()])
    for name, values in columns.items():
        records[name] = values[is_finite]
    header = {
        "VERSION": ["0.7"],
        "FIELDS": ["_".join(name.split()) for name in columns],
        "SIZE": [dtype[1] for dtype in dtypes.values()],
        "TYPE": [dtype[0].upper() for dtype in dtypes.values()],
        "COUNT": ["1"] * len(columns),
        "WIDTH": [str(len(records))],
        "HEIGHT": ["1"],
        "VIEWPOINT": [*map(str, cloud.center.tolist()), "1 0 0 0"],
        "POINTS": [str(len(records))],
        "DATA": ["binary"],
    }
    lines = ["# .PCD v0.7 - Point Cloud Data file format", *(" ".join([key, *words]) for key, words in header.items())]
    path.write_bytes("\n".join([*lines, ""]).encode() + records.tobytes())
