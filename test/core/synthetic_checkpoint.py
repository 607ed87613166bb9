"""Seeded tensors and points, for checkpoints whose expected outputs OpenPCDet computed."""

import re
import zlib

import numpy as np
import torch


def make_tensor(name, shape):
    """Return values that keep every activation near unit scale."""
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if not shape:
        return torch.tensor(0)
    if len(shape) == 1:
        values = 0.2 * values + name.endswith(("weight", "running_var"))
    else:
        is_small = shape[0] == 7 or re.search(r"conv_box|\.conv2\.weight|heads_list.*[a-z]\.\d\.weight", name)
        values *= (0.5 if is_small else 2.6) / np.sqrt(np.prod(shape[1:]))
    return torch.from_numpy(values.astype(np.float32))


def make_points(column_count):
    """Return clusters of points, some of them outside the range."""
    rng = np.random.RandomState(0)
    centers = rng.uniform((-8, -10, -1.5), (13, 4, 0.5), (40, 3))
    xyz = np.repeat(centers, 40, 0) + rng.normal(0, 0.3, (1600, 3))
    return rng.permutation(np.hstack([xyz, rng.uniform(0, 2, (1600, column_count - 3))])).astype(np.float32)
