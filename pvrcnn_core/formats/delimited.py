"""Points as delimited text: CSV with a header row, or bare rows of numbers."""

from __future__ import annotations

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..geometry.point_cloud import PointCloud
from ..utils.limits import check_point_count
from ..utils.types import Array
from .fields import POSITION_NAMES, build_cloud, build_cloud_from_table

_DELIMITERS = (";", "\t", ",", "|", " ")  # in a file with the first two, a comma is a decimal mark
_MAX_PREAMBLE_LINE_COUNT = 50
_CHUNK_ROW_COUNT = 1 << 14
_UNITS = {"": 1.0, "m": 1.0, "meters": 1.0, "metres": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048}
_MISSING_VALUES = {"", "na", "n/a", "#n/a", "null", "none"}
_POSITION_PATTERN = re.compile(r"(?:(?:points?|pos|position)[_. ]?)?([xyz])1?(?:_(m|cm|mm|ft))?")
_COMMENT_PATTERN = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # a spreadsheet's #REF! or #N/A is a value
_PARAVIEW_PATTERN = re.compile(r"points(?:_m_xyz)?[:_]([012])")


class _Layout(NamedTuple):
    delimiter: str
    first_data_index: int  # of the line
    columns: list[tuple[str, str]]  # name and unit; empty without a header


def _split_lines(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        return (line.split() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _parse_heading(heading: str) -> tuple[str, str]:
    """Return the field name and the unit of a heading such as `//X`, `x [mm]` or `Points:0`."""
    name, *rest = re.split(r"[(\[]", heading.strip().lstrip("#/% ").lower())
    name = name.strip()
    unit = "".join(rest).strip(")] ")
    if match := _PARAVIEW_PATTERN.fullmatch(name):
        return POSITION_NAMES[int(match[1])], ""
    if match := _POSITION_PATTERN.fullmatch(name):
        return match[1], match[2] or unit
    return name.removesuffix("1"), unit  # Ouster numbers its returns


def _parse_cell(cell: str) -> float:
    return math.nan if cell.strip().lower() in _MISSING_VALUES else float(cell.replace(",", "."))


def _is_number(cell: str) -> bool:
    try:
        _parse_cell(cell)
    except ValueError:
        return False
    return True


def _find_layout(lines: Sequence[str]) -> _Layout:
    text_line = ""
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = next(_split_lines([line.lstrip("#/% ") if delimiter == " " else line], delimiter), [])
            columns = [_parse_heading(cell) for cell in cells]
            if set(POSITION_NAMES) <= {name for name, _ in columns}:
                return _Layout(delimiter, index + 1, columns)
            if sum(bool(cell.strip()) for cell in cells) >= len(POSITION_NAMES) and all(map(_is_number, cells)):
                if text_line:
                    raise ValueError(f"the header '{text_line[:200]}' needs columns named x, y and z")
                return _Layout(delimiter, index, [])
        if not line.lstrip().startswith(("#", "//")) and any(map(str.isalpha, line)):
            text_line = line.strip()
    raise ValueError("found no header with columns x, y and z, and no row of 3 or more numbers")


def _parse_column(cells: Sequence[str], line_numbers: Sequence[int], is_required: bool) -> Array:
    """Return `cells` as floats. Text is an error if `is_required`, and NaN otherwise."""
    try:
        return np.array(cells, np.float64)
    except ValueError:
        values = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        if _is_number(cell):
            values[index] = _parse_cell(cell)
        elif is_required:
            raise ValueError(f"line {line_numbers[index]}: expected a number, not '{cell[:80]}'")
    return values


def _read_table(lines: Iterable[str], layout: _Layout) -> Array:
    names = [name for name, _ in layout.columns]
    while names and not names[-1]:
        names.pop()
    rows = (  # CloudCompare can write the point count under the header
        (line_number, cells)
        for line_number, cells in enumerate(_split_lines(lines, layout.delimiter), layout.first_data_index + 1)
        if "".join(cells).strip() and not _COMMENT_PATTERN.match(cells[0])
        if line_number > layout.first_data_index + 1 or len(cells) > 1 or not cells[0].strip().isdecimal()
    )
    chunks: list[Array] = []
    while chunk := list(itertools.islice(rows, _CHUNK_ROW_COUNT)):
        check_point_count(len(chunks) * _CHUNK_ROW_COUNT + len(chunk))
        names = names or [*POSITION_NAMES, *("" for _ in chunk[0][1][len(POSITION_NAMES) :])]
        for line_number, cells in chunk:
            if len(cells) < len(names) or "".join(cells[len(names) :]).strip():
                raise ValueError(f"line {line_number}: expected {len(names)} values, not {len(cells)}")
        line_numbers, cell_rows = zip(*chunk, strict=True)
        columns = zip(names, zip(*cell_rows, strict=False), strict=False)
        chunks.append(
            np.array([_parse_column(cells, line_numbers, name in POSITION_NAMES) for name, cells in columns]).T
        )
    return np.concatenate(chunks) if chunks else np.zeros((0, len(names)))


def read_delimited(path: Path, field_names: Sequence[str]) -> PointCloud:
    """`field_names` name the columns after x, y and z in a file without a header."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            first_lines = list(itertools.islice(file, _MAX_PREAMBLE_LINE_COUNT))
            layout = _find_layout(first_lines)
            table = _read_table(itertools.chain(first_lines[layout.first_data_index :], file), layout)
    except UnicodeDecodeError as error:
        raise ValueError("the file is not UTF-8 text; save it as UTF-8") from error
    except csv.Error as error:
        raise ValueError(f"the file is not valid CSV: {error}") from error
    if not layout.columns:
        return build_cloud_from_table(table, field_names)
    columns: dict[str, Array] = {}
    for (name, unit), values in zip(layout.columns, table.T, strict=False):
        if name in POSITION_NAMES:
            if unit not in _UNITS:
                raise ValueError(f"column '{name}' is in '{unit}', not in m, cm, mm or ft")
            columns.setdefault(name, values * _UNITS[unit])
        elif name and not np.isnan(values).all():
            columns.setdefault(name, values)
    return build_cloud(columns)
