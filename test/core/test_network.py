import math
from dataclasses import replace

import pytest
import tiny
import torch
from torch.nn.utils.rnn import pad_sequence

from pvrcnn_core.network.selection import ScoredBoxes
from pvrcnn_core.runtime.fused import fuse_layers


@pytest.mark.parametrize("config", [tiny.PAPER, tiny.ROBOT, tiny.SPARSE])
@pytest.mark.parametrize("fused", [False, True])
@torch.no_grad()
def test_cloud_in_a_batch_gives_its_own_detections(config, fused):
    network, clouds = tiny.network(config), [tiny.cloud(300, 1), tiny.cloud(0), tiny.cloud(90, 2)]
    alone = [network(points[None]).detections for points in clouds]
    if fused:
        fuse_layers(network, torch.float32)
    together = network(pad_sequence(clouds, True, math.nan)).detections
    assert not together.valid[1].any()
    for frame in (0, 2):
        tiny.same_boxes(ScoredBoxes(*(values[frame : frame + 1] for values in together)), alone[frame])


@pytest.mark.parametrize("config", [tiny.PAPER, tiny.ROBOT, tiny.SPARSE])
def test_padding_never_reaches_batchnorm(config):
    states = []
    for padding in (0, 500):
        network = tiny.network(config).train()
        network(torch.cat([tiny.cloud(200), torch.full((padding, 4), math.nan)])[None])
        states.append(network.state_dict())
    torch.testing.assert_close(*states)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"roi_width": 20}, "multiple of 16"),
        ({"upper": (13, 6.4, 1)}, "span a multiple"),
        ({"sparse_depths": (1,)}, "same number"),
    ],
)
def test_impossible_shape_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        replace(tiny.PAPER, **change)
