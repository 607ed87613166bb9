"""Runs a front-only network on the whole circle, as overlapping sectors in one batch."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..model_config import NetworkConfig
from ..network.selection import ScoredBoxes, rank_boxes, select_boxes
from ..ops.boxes import from_local_frame, rotate_about_z
from ..ops.layout import PointBatch
from ..utils.jit import raw_kernel
from ..utils.types import Array

_OVERLAP_DEGREES = 20.0  # of the field of view, shared by adjacent sectors
_CONTEXT_MARGIN = 4.0  # meters of points that a sector receives beyond its own wedge
_BOX_MARGIN = 1.0  # meters beyond its wedge where its boxes still count, so that none falls between two sectors


@raw_kernel
def _select_sector_points(points: Array, bearing: float, half_angle: float, rows: Array) -> tuple[int, int]:
    """Write the rows of the points in a sector's wedge or margin. Return their count, and the count in the wedge."""
    cos = math.cos(bearing)
    sin = math.sin(bearing)
    normal_x = -math.sin(half_angle)
    normal_y = math.cos(half_angle)
    count = wedge_count = 0
    for row in range(len(points)):
        x = points[row, 0] * cos + points[row, 1] * sin
        distance = abs(points[row, 1] * cos - points[row, 0] * sin) * normal_y + x * normal_x
        rows[count] = row
        count += (distance < _CONTEXT_MARGIN) & (x >= 0)
        wedge_count += distance <= 0
    return count, wedge_count


@raw_kernel
def _gather_rotated_points(points: Array, rows: Array, bearing: float, output: Array) -> None:
    """output[i] = points[rows[i]], rotated about z by -bearing."""
    cos = math.cos(bearing)
    sin = math.sin(bearing)
    for index in range(len(rows)):
        row = rows[index]
        output[index, 0] = points[row, 0] * cos + points[row, 1] * sin
        output[index, 1] = points[row, 1] * cos - points[row, 0] * sin
        for column in range(2, points.shape[1]):
            output[index, column] = points[row, column]


class Sectors:
    def __init__(self, config: NetworkConfig) -> None:
        self.count = math.ceil(360 / max(config.field_of_view - _OVERLAP_DEGREES, _OVERLAP_DEGREES))
        self.half_angle = math.pi / self.count
        self.selection = config.detections

    def split_cloud(self, cloud: PointBatch) -> tuple[PointBatch, Tensor]:
        """Split a batch of one cloud. Return each sector that holds points, rotated to face +x, and its bearing."""
        points = cloud.points[0].contiguous().numpy()
        sector_rows = {}
        for index, rows in enumerate(np.empty((self.count, len(points)), np.int32)):
            bearing = 2 * self.half_angle * index
            count, wedge_count = _select_sector_points(points, bearing, self.half_angle, rows)
            if wedge_count or not index:
                sector_rows[bearing] = rows[:count]
        shape = len(sector_rows), max(map(len, sector_rows.values()))
        sectors = np.full((*shape, points.shape[1]), np.nan, np.float32)
        sensor_index = None if cloud.sensor_index is None else cloud.sensor_index.new_zeros(shape)
        for index, (bearing, rows) in enumerate(sector_rows.items()):
            _gather_rotated_points(points, rows, bearing, sectors[index])
            if sensor_index is not None and cloud.sensor_index is not None:
                sensor_index[index, : len(rows)] = cloud.sensor_index[0, torch.from_numpy(rows)]
        bearings = torch.tensor(list(sector_rows))
        origins = cloud.sensor_origins
        if origins is not None:
            origins = rotate_about_z(functional.pad(origins, (0, 1)), -bearings[:, None])[..., :2].contiguous()
        return PointBatch(torch.from_numpy(sectors), origins, sensor_index), bearings

    def merge_boxes(self, sector_boxes: ScoredBoxes, bearings: Tensor) -> ScoredBoxes:
        """Rotate each sector's boxes back, and suppress the duplicates along the borders."""
        x, y = sector_boxes.boxes[..., :2].unbind(-1)
        wedge_distance = y.abs() * math.cos(self.half_angle) - x * math.sin(self.half_angle)
        rotated = sector_boxes._replace(
            boxes=from_local_frame(sector_boxes.boxes, functional.pad(bearings[:, None, None], (6, 0))),
            valid=sector_boxes.valid & (wedge_distance < _BOX_MARGIN),
        )
        merged = ScoredBoxes(*(values.flatten(0, 1)[None] for values in rotated))
        return select_boxes(rank_boxes(merged, self.selection), self.selection)
