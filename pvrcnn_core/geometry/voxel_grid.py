"""The geometry of a voxel grid."""

from __future__ import annotations

from typing import NamedTuple

from ..utils.types import Triple, Vector


class VoxelGrid(NamedTuple):
    """The parameters of voxelization. A limit of 0 means no limit."""

    lower: Vector  # x, y, z
    size: Vector  # x, y, z
    cells: Triple  # z, y, x
    max_points: int
    max_voxels: int

    @property
    def shape(self) -> Triple:
        """The sparse backbone's input shape, which has one empty layer above the cells."""
        return self.cells[0] + 1, self.cells[1], self.cells[2]
