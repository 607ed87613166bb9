"""Top-k selection of rows in torch's own ops, for outputs of exact size on any device."""

import torch
from torch import Tensor
from torch.nn import functional

from .layout import SparseIndices


def sort_top_rows(sites: SparseIndices, priority: Tensor, is_eligible: Tensor, max_count: int) -> Tensor:
    """`ops.select_top_rows` by one stable sort of (batch index, -priority)."""
    rows = is_eligible.nonzero()[:, 0]
    offsets = torch.searchsorted(rows, sites.get_batch_offsets())
    sort_keys = 2 * (sites.keys[rows] // sites.volume) - priority[rows].double()
    rows = rows[sort_keys.argsort(stable=True)]
    index = offsets[:-1, None] + torch.arange(max(1, min(max_count, int(offsets.diff().max()))), device=rows.device)
    return functional.pad(rows, (0, 1), value=-1)[torch.where(index < offsets[1:, None], index, len(rows))]
