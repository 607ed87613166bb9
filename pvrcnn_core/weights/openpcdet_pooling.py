"""Translates OpenPCDet's settings for keypoint sampling, set abstraction and VectorPool."""

from __future__ import annotations

import math
from typing import Any

from ..model_config import CubeConfig, VectorPoolConfig
from ..utils.types import Triple
from .architecture import Branch, Source, Widths
from .openpcdet_yaml import Section

_SOURCE_LEVELS = {"raw_points": 0, "x_conv1": 1, "x_conv2": 2, "x_conv3": 3, "x_conv4": 4}


def read_widths(section: Section, key: str, min_length: int = 1) -> Widths:
    widths: Widths = section.get_value(key, Widths)
    if len(widths) < min_length or any(width < 1 for width in widths):
        raise section.make_error(key, f"{min_length} or more positive widths")
    return widths


def _read_branches(pool: Section) -> tuple[Branch, ...]:
    radii = pool.get_value("POOL_RADIUS", tuple[float, ...])
    counts = pool.get_value("NSAMPLE", tuple[int, ...])
    mlps = pool.get_value("MLPS", tuple[Widths, ...])
    if not len(radii) == len(counts) == len(mlps) > 0 or any(min(widths, default=0) < 1 for widths in mlps):
        raise pool.make_error("MLPS", "a list of positive widths for each POOL_RADIUS and NSAMPLE")
    return tuple(map(Branch, radii, counts, mlps))


def _read_cube(group: Section, *, interpolate: bool) -> CubeConfig:
    cell_counts = group.get_value("NUM_LOCAL_VOXEL", Triple)
    max_count = max(0, group.get_value("NEIGHBOR_NSAMPLE", int))
    if min(cell_counts) < 1:
        raise group.make_error("NUM_LOCAL_VOXEL", "positive counts")
    if not interpolate and 0 < max_count < math.prod(cell_counts):
        raise group.make_error("NEIGHBOR_NSAMPLE", "-1, or at least the number of local voxels")
    return CubeConfig(
        cell_counts, group.get_value("MAX_NEIGHBOR_DISTANCE", float), max_count, read_widths(group, "POST_MLPS")
    )


def _read_vector_pool(pool: Section, in_channels: int) -> VectorPoolConfig:
    method = pool.require_value("LOCAL_AGGREGATION_TYPE", "local_interpolation", "voxel_random_choice")
    interpolate = method == "local_interpolation"
    reduced_channels = pool.get_value("NUM_REDUCED_CHANNELS", int, in_channels)
    if not 0 < reduced_channels <= in_channels or in_channels % reduced_channels:
        raise pool.make_error("NUM_REDUCED_CHANNELS", f"divisors of the input's {in_channels} channels")
    groups = [pool.get_section(f"GROUP_CFG_{index}") for index in range(max(1, pool.get_value("NUM_GROUPS", int)))]
    return VectorPoolConfig(
        interpolate,
        in_channels,
        reduced_channels,
        cell_width=pool.get_value("NUM_CHANNELS_OF_LOCAL_AGGREGATION", int),
        cubes=tuple(_read_cube(group, interpolate=interpolate) for group in groups),
        widths=read_widths(pool, "MSG_POST_MLPS"),
    )


def read_pool(pool: Section, in_channels: int) -> tuple[tuple[Branch, ...], VectorPoolConfig | None]:
    """Return the branches of a set abstraction, or else a VectorPool."""
    pool.ignore_keys(["POOL_METHOD", "INPUT_CHANNELS"])
    name = pool.require_value("NAME", "StackSAModuleMSG", "VectorPoolAggregationModuleMSG", is_optional=True)
    return (_read_branches(pool), None) if name == "StackSAModuleMSG" else ((), _read_vector_pool(pool, in_channels))


def read_sources(encoder: Section, level_channels: Widths) -> tuple[tuple[Source, ...], bool]:
    """Return the pooled sources in the order of their columns, and whether the BEV map is a source."""
    names = encoder.get_value("FEATURES_SOURCE", tuple[str, ...])
    if not names or len(set(names)) < len(names) or not set(names) <= {"bev", *_SOURCE_LEVELS}:
        raise encoder.make_error("FEATURES_SOURCE", f"distinct names from bev, {', '.join(_SOURCE_LEVELS)}")
    layers = encoder.get_section("SA_LAYER")
    layers.ignore_keys()
    sources = []
    for name in sorted((name for name in names if name != "bev"), key=lambda name: name != "raw_points"):
        pool = layers.get_section(name)
        pool.ignore_keys(["DOWNSAMPLE_FACTOR", "RADIUS_OF_NEIGHBOR_WITH_ROI"])
        level = _SOURCE_LEVELS[name]
        stride = pool.get_value("DOWNSAMPLE_FACTOR", float) if level else None
        is_filtered = pool.get_value("FILTER_NEIGHBOR_WITH_ROI", bool, False)
        roi_margin = pool.get_value("RADIUS_OF_NEIGHBOR_WITH_ROI", float) if is_filtered else None
        branches, vector_pool = read_pool(pool, level_channels[level])
        sources.append(Source(level, branches, None if stride == 2 ** (level - 1) else stride, vector_pool, roi_margin))
    return tuple(sources), "bev" in names


def read_keypoint_sampling(encoder: Section) -> dict[str, Any]:
    encoder.require_value("POINT_SOURCE", "raw_points")
    encoder.ignore_keys(["SPC_SAMPLING"])
    values = {"keypoints": encoder.get_value("NUM_KEYPOINTS", int)}
    if encoder.require_value("SAMPLE_METHOD", "FPS", "SPC") == "SPC":
        sampling = encoder.get_section("SPC_SAMPLING")
        sampling.ignore_keys(["NUM_POINTS_OF_EACH_SAMPLE_PART"])
        values["keypoint_sampling"] = "sectors"
        values["keypoint_sector_count"] = sampling.get_value("NUM_SECTORS", int)
        values["keypoint_margin"] = sampling.get_value("SAMPLE_RADIUS_WITH_ROI", float)
    return values
