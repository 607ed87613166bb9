"""Translates the settings of an OpenPCDet model YAML into an `Architecture`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..model_config import Anchor, DirectionConfig, HeatmapConfig, NetworkConfig, ObjectClass, SelectionConfig
from ..network.heatmap_head import BOX_BRANCH_CHANNELS
from ..utils.types import Vector
from .architecture import Architecture
from .layer_map import HEATMAP_BRANCH_NAMES
from .openpcdet_data import read_data_config
from .openpcdet_pooling import read_keypoint_sampling, read_pool, read_sources, read_widths
from .openpcdet_yaml import Section, read_model_yaml

_KITTI = NetworkConfig()
_RESIDUAL_BACKBONE = {"sparse_widths": (16, 32, 64, 128), "sparse_depths": (3, 3, 3, 3), "residual_blocks": True}
_DECIMALS = 9  # removes the rounding error of a sum


def _read_anchors(head: Section, class_names: tuple[str, ...]) -> dict[str, Any]:
    anchors = []
    classes: dict[str, ObjectClass] = {}
    alignments = []
    for entry in head.get_sections("ANCHOR_GENERATOR_CONFIG"):
        entry.require_value("feature_map_stride", _KITTI.bev_stride)
        alignments.append(entry.get_value("align_center", bool, False))
        if alignments[-1] != alignments[0]:
            raise entry.make_error("align_center", "the same value for all anchors")
        bottom_heights = entry.get_value("anchor_bottom_heights", tuple[float, ...])
        if len(bottom_heights) != 1:
            raise entry.make_error("anchor_bottom_heights", "one height")
        entry_anchors = [
            Anchor(size, round(bottom_heights[0] + size[2] / 2, _DECIMALS), yaw)
            for size in entry.get_value("anchor_sizes", tuple[Vector, ...])
            for yaw in entry.get_value("anchor_rotations", tuple[float, ...])
        ]
        if not entry_anchors:
            raise entry.make_error("anchor_sizes", "one or more sizes and rotations")
        name = entry.get_value("class_name", str)
        ious = entry.get_value("matched_threshold", float, 0.5), entry.get_value("unmatched_threshold", float, 0.35)
        classes.setdefault(name, ObjectClass(name, entry_anchors[0].size, entry_anchors[0].z, *ious))
        anchors += entry_anchors
    first_class = next(iter(classes.values()))
    ordered = tuple(classes.get(name, replace(first_class, name=name)) for name in class_names)
    is_default = tuple(anchors) == NetworkConfig(classes=ordered).get_anchors()
    return {"classes": ordered, "anchors": () if is_default else tuple(anchors), "center_anchors": alignments[0]}


def _check_box_coder(section: Section) -> None:
    section.require_value("BOX_CODER", "ResidualCoder")
    section.require_value("BOX_CODER_CONFIG", {}, is_optional=True)
    section.ignore_keys()


def _read_anchor_head(head: Section, class_names: tuple[str, ...]) -> dict[str, Any]:
    head.require_value("USE_MULTIHEAD", False, is_optional=True)
    head.ignore_keys(["NUM_DIR_BINS", "DIR_OFFSET", "DIR_LIMIT_OFFSET"])
    _check_box_coder(head.get_section("TARGET_ASSIGNER_CONFIG"))
    direction = DirectionConfig(bin_count=0)
    if head.get_value("USE_DIRECTION_CLASSIFIER", bool, None) is not None:  # upstream builds it for False too
        offsets = head.get_value("DIR_OFFSET", float), head.get_value("DIR_LIMIT_OFFSET", float)
        direction = DirectionConfig(head.get_value("NUM_DIR_BINS", int), *offsets)
    return {"direction": direction, **_read_anchors(head, class_names)}


def _read_nms(nms: Section, min_score: float = 0.0) -> SelectionConfig:
    nms.require_value("MULTI_CLASSES_NMS", False, is_optional=True)
    return SelectionConfig(
        candidates=nms.get_value("NMS_PRE_MAXSIZE", int),
        iou=nms.get_value("NMS_THRESH", float),
        keep=nms.get_value("NMS_POST_MAXSIZE", int),
        min_score=min_score,
        rotated=nms.require_value("NMS_TYPE", "nms_gpu", "nms_normal_gpu") == "nms_gpu",
    )


def _read_bev_backbone(backbone: Section) -> dict[str, Any]:
    backbone.require_value("NAME", "BaseBEVBackbone")
    backbone.require_value("USE_CONV_FOR_NO_STRIDE", False, is_optional=True)
    widths = read_widths(backbone, "NUM_FILTERS")
    backbone.require_value("LAYER_STRIDES", [1] + [2] * (len(widths) - 1))
    backbone.require_value("UPSAMPLE_STRIDES", [2**block for block in range(len(widths))])
    depths = tuple(count + 1 for count in backbone.get_value("LAYER_NUMS", tuple[int, ...]))
    upsample_widths = read_widths(backbone, "NUM_UPSAMPLE_FILTERS")
    for key, values in (("LAYER_NUMS", depths), ("NUM_UPSAMPLE_FILTERS", upsample_widths)):
        if len(values) != len(widths):
            raise backbone.make_error(key, "one value for each of NUM_FILTERS")
    return {"bev_widths": widths, "bev_depths": depths, "upsample_widths": upsample_widths}


def _read_heatmap_head(head: Section, class_names: tuple[str, ...]) -> dict[str, Any]:
    head.require_value("CLASS_NAMES_EACH_HEAD", [list(class_names)])
    head.ignore_keys(["BN_MOM"])
    targets = head.get_section("TARGET_ASSIGNER_CONFIG")
    targets.require_value("FEATURE_MAP_STRIDE", _KITTI.bev_stride)
    targets.ignore_keys()
    separate_heads = head.get_section("SEPARATE_HEAD_CFG")
    separate_heads.require_value("HEAD_ORDER", list(HEATMAP_BRANCH_NAMES[1:]))
    branches = separate_heads.get_section("HEAD_DICT")
    depths = [head.get_value("NUM_HM_CONV", int)]
    for name, channel_count in zip(HEATMAP_BRANCH_NAMES[1:], BOX_BRANCH_CHANNELS, strict=True):
        branch = branches.get_section(name)
        branch.require_value("out_channels", channel_count)
        depths.append(branch.get_value("num_conv", int))
    output = head.get_section("POST_PROCESSING")
    proposals = _read_nms(output.get_section("NMS_CONFIG"), output.get_value("SCORE_THRESH", float, 0.0))
    candidate_count = output.get_value("MAX_OBJ_PER_SAMPLE", int)
    if candidate_count > proposals.candidates:
        raise output.make_error("MAX_OBJ_PER_SAMPLE", "values up to NMS_PRE_MAXSIZE")
    bounds = output.get_value("POST_CENTER_LIMIT_RANGE", tuple[float, float, float, float, float, float])
    return {
        "classes": tuple(ObjectClass(name, (1.0, 1.0, 1.0), 0.5) for name in class_names),  # this head has no anchors
        "head": "heatmap",
        "heatmap": HeatmapConfig(depths=tuple(depths), center_bounds=(bounds[:3], bounds[3:])),
        "proposals": replace(proposals, candidates=candidate_count),
        "pad_proposals": False,
    }


def _get_module(model: Section, key: str, *names: str) -> Section:
    module = model.get_section(key)
    module.require_value("NAME", *names)
    module.ignore_keys(["LOSS_CONFIG"])
    return module


def _read_first_stage(
    model: Section, roi_head: Section, class_names: tuple[str, ...]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the fields of `NetworkConfig`, and those of `Architecture`, from the voxels to the proposals."""
    _get_module(model, "VFE", "MeanVFE")
    backbone = _get_module(model, "BACKBONE_3D", "VoxelBackBone8x", "VoxelResBackBone8x")
    backbone.require_value("last_pad", 0, is_optional=True)
    _get_module(model, "MAP_TO_BEV", "HeightCompression").ignore_keys(["NUM_BEV_FEATURES"])  # the tensors have it
    layers = _read_bev_backbone(model.get_section("BACKBONE_2D"))
    head = _get_module(model, "DENSE_HEAD", "AnchorHeadSingle", "CenterHead")
    head.require_value("CLASS_AGNOSTIC", False, *([True] if len(class_names) == 1 else []))
    proposal_nms = roi_head.get_section("NMS_CONFIG")
    if head.get_value("NAME", str) == "CenterHead":
        values = _read_heatmap_head(head, class_names)
        layers["heatmap_width"] = head.get_value("SHARED_CONV_CHANNEL", int)
        layers["has_heatmap_bias"] = head.get_value("USE_BIAS_BEFORE_NORM", bool, False)
        layers["heatmap_norm_eps"] = head.get_value("BN_EPS", float, Architecture.heatmap_norm_eps)
    else:
        values = _read_anchor_head(head, class_names) | {"proposals": _read_nms(proposal_nms.get_section("TEST"))}
    proposal_nms.ignore_keys(["TRAIN", "TEST"])  # upstream skips this NMS after a CenterHead
    if backbone.get_value("NAME", str) == "VoxelResBackBone8x":
        values |= _RESIDUAL_BACKBONE
        layers["has_residual_bias"] = backbone.get_value("USE_BIAS", bool, True)
    values["bev_depths"] = layers["bev_depths"]
    values["bev_widths"] = _KITTI.bev_widths[:1] * len(layers["bev_depths"])  # `Architecture` has the real ones
    return values, layers


def _read_model(root: Section) -> Architecture:
    class_names = root.get_value("CLASS_NAMES", tuple[str, ...])
    model = _get_module(root, "MODEL", "PVRCNN", "PVRCNNPlusPlus")
    encoder = _get_module(model, "PFE", "VoxelSetAbstraction")
    point_head = _get_module(model, "POINT_HEAD", "PointHeadSimple")
    point_head.ignore_keys(["TARGET_CONFIG"])
    roi_head = _get_module(model, "ROI_HEAD", "PVRCNNHead")
    _check_box_coder(roi_head.get_section("TARGET_CONFIG"))
    for head in (point_head, roi_head):
        head.require_value("CLASS_AGNOSTIC", True, *([False] if len(class_names) == 1 else []))
    grid_pool = roi_head.get_section("ROI_GRID_POOL")
    output = model.get_section("POST_PROCESSING")
    output.ignore_keys(["RECALL_THRESH_LIST", "EVAL_METRIC"])

    values, layers = _read_first_stage(model, roi_head, class_names)
    config = NetworkConfig(
        **values,
        **read_data_config(root.get_section("DATA_CONFIG"), values["classes"]),
        **read_keypoint_sampling(encoder),
        score_fused_keypoints=not point_head.get_value("USE_POINT_FEATURES_BEFORE_FUSION", bool, False),
        grid_size=grid_pool.get_value("GRID_SIZE", int),
        detections=_read_nms(output.get_section("NMS_CONFIG"), output.get_value("SCORE_THRESH", float, 0.0)),
        report_logits=output.get_value("OUTPUT_RAW_SCORE", bool, False),
    )
    sources, has_bev_source = read_sources(encoder, (len(config.point_fields), *config.sparse_widths))
    keypoint_width = encoder.get_value("NUM_OUTPUT_FEATURES", int)
    grid_branches, grid_vector_pool = read_pool(grid_pool, keypoint_width)
    return Architecture(
        replace(config, bev_source=has_bev_source, grid_vector_pool=grid_vector_pool),
        **layers,
        sources=sources,
        keypoint_width=keypoint_width,
        keypoint_score_widths=read_widths(point_head, "CLS_FC", min_length=0),
        grid_branches=grid_branches,
        shared_widths=read_widths(roi_head, "SHARED_FC"),
        confidence_widths=read_widths(roi_head, "CLS_FC"),
        refine_widths=read_widths(roi_head, "REG_FC"),
        dropout=roi_head.get_value("DP_RATIO", float),
    )


def read_architecture(path: Path) -> Architecture:
    """Read the model YAML at `path`. A setting that is not implemented raises a ValueError that names it."""
    try:
        root = read_model_yaml(path)
        architecture = _read_model(root)
        root.ignore_keys()  # only MODEL, DATA_CONFIG and CLASS_NAMES define the network
        root.check_all_read()
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from error
    return architecture
