import itertools

import numpy as np
import pytest
import torch

from pvrcnn_core import ops
from pvrcnn_core.ops.layout import CubeSearch, PointSet


def compute_reference_rows(xyz, first_row, query, search, cell_offsets):
    hits = np.flatnonzero((np.abs(xyz - query) <= search.half_width).all(1))[: search.max_count or None]
    if search.is_nearest:
        cells = [hits[np.linalg.norm(xyz[hits] - query - offset, axis=1).argsort()] for offset in cell_offsets]
    else:
        indices = ((xyz[hits] - query + search.half_width) / (2 * search.half_width) * search.cell_counts).astype(int)
        cells = [hits[(indices == cell).all(1)] for cell in itertools.product(*map(range, search.cell_counts))]
    return [[*(rows + first_row), -1, -1, -1][: 3 if search.is_nearest else 1] for rows in cells]


@pytest.mark.parametrize(("is_nearest", "max_count"), [(True, 0), (True, 7), (True, 2), (False, 0)])
def test_cube_search_matches_the_reference(device, rng, is_nearest, max_count):
    xyz = rng.uniform(-2, 2, (2, 300, 3)).astype(np.float32)
    xyz[:, ::7] = np.nan
    queries = rng.uniform(-2, 2, (2, 5, 3)).astype(np.float32)
    queries[0, :2] = [[np.nan] * 3, [9, 9, 9]]
    search = CubeSearch((2, 3, 2), 0.9, max_count, is_nearest)
    cell_offsets = rng.uniform(-1, 1, (12, 3)).astype(np.float32)
    xyz_tensor, *tensors = (torch.from_numpy(values).to(device) for values in (xyz, queries, cell_offsets))
    rows = ops.search_cubes(PointSet.from_batch(xyz_tensor), tensors[0], search, tensors[1])
    expected = [
        compute_reference_rows(xyz[sample], 300 * sample, query, search, cell_offsets)
        for sample in range(2)
        for query in queries[sample]
    ]
    assert (rows >= 0).sum() > 50
    assert rows.tolist() == expected
