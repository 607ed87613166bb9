"""Pairs each layer of `PVRCNN` with its name and its channels in an OpenPCDet checkpoint."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ..model_config import FUSED_BRANCH_DEPTH, BallQueryConfig, NetworkConfig, VectorPoolConfig
from ..network.heatmap_head import BOX_BRANCH_CHANNELS
from .architecture import Architecture, Branch, Widths, compute_padded_width

HEATMAP_BRANCH_NAMES = ("hm", "center", "center_z", "dim", "rot")
_MODULES_PER_LAYER = 3  # upstream's nn.Sequential holds a linear map, BatchNorm and ReLU


class Channels(NamedTuple):
    """A run of `count` channels in the checkpoint, which the network pads to `padded_count`."""

    used_count: int
    padded_count: int


class Layer(NamedTuple):
    name: str
    upstream_name: str  # OpenPCDet's
    inputs: Sequence[Channels]  # concatenated
    outputs: Channels
    kernel: tuple[int, ...] = ()  # the sizes of the weight's spatial axes in the checkpoint
    # output: has a bias and no BatchNorm. upsample: a transposed convolution. identity: is not in the checkpoint.
    kind: Literal["hidden", "output", "output_conv", "upsample", "identity"] = "hidden"
    has_bias: bool = False  # before BatchNorm
    norm_name: str | None = None  # None: the module after `upstream_name` in its nn.Sequential
    norm_eps: float | None = None  # upstream's, if it differs from the network's


def _make_exact_channels(count: int) -> Channels:
    return Channels(count, count)


def _map_voxel_backbone(architecture: Architecture, config: NetworkConfig) -> Iterator[Layer]:
    first_level = ["conv_input", *(f"conv1.{index}" for index in range(config.sparse_depths[0] - 1))]
    strided_levels = [[f"conv{level}.{index}" for index in range(3)] for level in (2, 3, 4)]
    inputs = _make_exact_channels(3 + len(config.point_fields))
    widths = (*config.sparse_widths, config.sparse_output)
    for level, upstream_names in enumerate([first_level, *strided_levels, ["conv_out"]]):
        outputs = _make_exact_channels(widths[level])
        for index, upstream_name in enumerate(upstream_names):
            name = f"voxel_backbone.levels.{level}.{index}"
            prefix = f"backbone_3d.{upstream_name}"
            layer = Layer(
                name, f"{prefix}.0", [inputs], outputs, (3, 1, 1) if upstream_name == "conv_out" else (3, 3, 3)
            )
            if index and config.residual_blocks:
                layer = layer._replace(has_bias=architecture.has_residual_bias)
                yield layer._replace(name=f"{name}.first", upstream_name=f"{prefix}.conv1", norm_name=f"{prefix}.bn1")
                yield layer._replace(name=f"{name}.second", upstream_name=f"{prefix}.conv2", norm_name=f"{prefix}.bn2")
            else:
                yield layer
            inputs = outputs


def _map_heatmap_head(architecture: Architecture, config: NetworkConfig, inputs: list[Channels]) -> Iterator[Layer]:
    hidden = Channels(architecture.heatmap_width, config.heatmap.width)
    shared = Layer("proposal_head.shared", "dense_head.shared_conv.0", inputs, hidden, (3, 3))
    shared = shared._replace(has_bias=architecture.has_heatmap_bias, norm_eps=architecture.heatmap_norm_eps)
    yield shared
    branches = zip(
        HEATMAP_BRANCH_NAMES, config.heatmap.depths, (len(config.classes), *BOX_BRANCH_CHANNELS), strict=True
    )
    for branch, (branch_name, depth, channel_count) in enumerate(branches):
        for index in range(depth):
            name = f"proposal_head.branches.{branch}.{index}"
            upstream_name = f"dense_head.heads_list.0.{branch_name}.{index}"
            if index < depth - 1:
                yield shared._replace(name=name, upstream_name=f"{upstream_name}.0", inputs=[hidden])
            else:
                yield Layer(name, upstream_name, [hidden], _make_exact_channels(channel_count), (3, 3), "output_conv")


def _map_first_stage(architecture: Architecture, config: NetworkConfig, inputs: Channels) -> Iterator[Layer]:
    upsampled = [Channels(width, config.bev_output) for width in architecture.upsample_widths]
    for block, depth in enumerate(config.bev_depths):
        outputs = Channels(architecture.bev_widths[block], config.bev_widths[block])
        for index in range(depth):
            upstream_name = f"backbone_2d.blocks.{block}.{_MODULES_PER_LAYER * index + 1}"
            yield Layer(f"bev_backbone.blocks.{block}.{index}", upstream_name, [inputs], outputs, (3, 3))
            inputs = outputs
        names = f"bev_backbone.ups.{block}", f"backbone_2d.deblocks.{block}.0"
        yield Layer(*names, [inputs], upsampled[block], (2**block,) * 2, "upsample")
    if config.head == "heatmap":
        yield from _map_heatmap_head(architecture, config, upsampled)
        return
    heads = [("classify", "cls", len(config.classes)), ("regress", "box", 7)]
    heads += [("direction", "dir_cls", config.direction.bin_count)]
    for name, upstream_name, value_count in heads:
        if value_count:
            outputs = _make_exact_channels(len(config.get_anchors()) * value_count)
            yield Layer(
                f"proposal_head.{name}", f"dense_head.conv_{upstream_name}", upsampled, outputs, (1, 1), "output"
            )


def _map_set_abstraction(
    name: str, upstream_name: str, features: Channels, branches: Sequence[Branch], balls: Sequence[BallQueryConfig]
) -> Iterator[Layer]:
    for branch_index, (branch, ball) in enumerate(zip(branches, balls, strict=True)):
        prefix = f"{name}.branches.{branch_index}"
        deep_names = [f"output.{index}" for index in range(ball.depth - 1)]
        names = ["hidden", "output"] if ball.depth == FUSED_BRANCH_DEPTH else ["hidden", *deep_names]
        inputs = [_make_exact_channels(3), features]
        for index, width in enumerate(branch.widths):
            outputs = Channels(width, ball.width)
            upstream_layer = f"{upstream_name}.mlps.{branch_index}.{_MODULES_PER_LAYER * index}"
            yield Layer(f"{prefix}.{names[index]}", upstream_layer, inputs, outputs, (1, 1))
            inputs = [outputs]
        if len(branch.widths) < ball.depth:
            yield Layer(f"{prefix}.output", "", inputs, inputs[0], kind="identity")


def _map_mlp(name: str, upstream_name: str, widths: Widths) -> Iterator[Layer]:
    for index, (inputs, outputs) in enumerate(itertools.pairwise(map(_make_exact_channels, widths))):
        yield Layer(f"{name}.{index}", f"{upstream_name}.{_MODULES_PER_LAYER * index}", [inputs], outputs, (1,))


def _map_vector_pool(name: str, upstream_name: str, pool: VectorPoolConfig | None) -> Iterator[Layer]:
    if pool is None:
        return
    for index, cube in enumerate(pool.cubes):
        branch = f"{name}.branches.{index}"
        upstream_branch = f"{upstream_name}.layer_{index}"
        width = math.prod(cube.cell_counts) * pool.cell_width
        names = f"{branch}.cells", f"{upstream_branch}.separate_local_aggregation_layer.0"
        yield Layer(*names, [_make_exact_channels(pool.cell_channels)], _make_exact_channels(width), (1,))
        yield from _map_mlp(f"{branch}.mlp", f"{upstream_branch}.post_mlps", (width, *cube.widths))
    in_channels = 3 + sum(cube.widths[-1] for cube in pool.cubes)
    yield from _map_mlp(f"{name}.mlp", f"{upstream_name}.msg_post_mlps", (in_channels, *pool.widths))


def _get_pooled_channels(branches: Sequence[Branch], vector_pool: VectorPoolConfig | None) -> list[Channels]:
    if vector_pool is not None:
        return [_make_exact_channels(vector_pool.widths[-1])]
    return [Channels(branch.widths[-1], compute_padded_width(branch.widths)) for branch in branches]


def _map_keypoint_encoder(architecture: Architecture, config: NetworkConfig, bev: Channels) -> Iterator[Layer]:
    gathered = [bev] if config.bev_source else []
    field_count = len(config.point_fields)
    levels = [Channels(field_count, max(1, field_count)), *map(_make_exact_channels, config.sparse_widths)]
    voxel_sources = [source for source in architecture.sources if source.level]
    for index, source in enumerate(architecture.sources):
        upstream_name = f"pfe.SA_layers.{voxel_sources.index(source)}" if source.level else "pfe.SA_rawpoints"
        name = f"keypoint_encoder.pools.{index}"
        balls = config.sources[index].balls
        yield from _map_set_abstraction(name, upstream_name, levels[source.level], source.branches, balls)
        yield from _map_vector_pool(name, upstream_name, source.vector_pool)
        gathered += _get_pooled_channels(source.branches, source.vector_pool)
    fused = Channels(architecture.keypoint_width, config.keypoint_width)
    yield Layer("keypoint_encoder.fuse", "pfe.vsa_point_feature_fusion.0", gathered, fused)
    inputs = [fused] if config.score_fused_keypoints else gathered
    hidden = [Channels(width, config.keypoint_score_width) for width in architecture.keypoint_score_widths]
    for index, outputs in enumerate([*hidden, _make_exact_channels(1)]):
        names = f"keypoint_encoder.score.{index}", f"point_head.cls_layers.{_MODULES_PER_LAYER * index}"
        yield Layer(*names, inputs, outputs, kind="hidden" if index < len(hidden) else "output")
        inputs = [outputs]


def _map_roi_head(architecture: Architecture, config: NetworkConfig) -> Iterator[Layer]:
    def pad_widths(widths: Widths) -> list[Channels]:
        return [Channels(width, config.roi_width) for width in widths]

    keypoints = Channels(architecture.keypoint_width, config.keypoint_width)
    branches = architecture.grid_branches
    yield from _map_set_abstraction(
        "roi_head.pool", "roi_head.roi_grid_pool_layer", keypoints, branches, config.grid_balls
    )
    yield from _map_vector_pool("roi_head.pool", "roi_head.roi_grid_pool_layer", config.grid_vector_pool)
    pooled = _get_pooled_channels(branches, config.grid_vector_pool)
    # Upstream flattens the pooled features channel by channel.
    inputs = [Channels(*(count * config.grid_size**3 for count in each)) for each in pooled]
    upstream_stride = _MODULES_PER_LAYER + (architecture.dropout > 0)
    for index, outputs in enumerate(pad_widths(architecture.shared_widths)):
        names = f"roi_head.shared.{index + (index > 0)}", f"roi_head.shared_fc_layer.{upstream_stride * index}"
        yield Layer(*names, inputs, outputs, (1,))
        inputs = [outputs]
    shared = inputs
    for name, upstream_name, widths, value_count in (
        ("confidence", "cls_layers", architecture.confidence_widths, 1),
        ("refine", "reg_layers", architecture.refine_widths, 7),
    ):
        inputs = shared
        for index, outputs in enumerate([*pad_widths(widths), _make_exact_channels(value_count)]):
            upstream_index = _MODULES_PER_LAYER * index + (index > 0 and architecture.dropout >= 0)
            names = f"roi_head.{name}.{index + (index > 0)}", f"roi_head.{upstream_name}.{upstream_index}"
            yield Layer(*names, inputs, outputs, (1,), "hidden" if index < len(widths) else "output")
            inputs = [outputs]


def map_layers(architecture: Architecture, config: NetworkConfig, bev_channel_count: int) -> Iterator[Layer]:
    """Yield every layer of the network for `config`, whose sparse backbone outputs `bev_channel_count` channels."""
    bev = _make_exact_channels(bev_channel_count)
    yield from _map_voxel_backbone(architecture, config)
    yield from _map_first_stage(architecture, config, bev)
    yield from _map_keypoint_encoder(architecture, config, bev)
    yield from _map_roi_head(architecture, config)
