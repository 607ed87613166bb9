"""Translates OpenPCDet's DATA_CONFIG into the fields of `NetworkConfig` that describe the input."""

from __future__ import annotations

from typing import Any

from ..geometry.point_cloud import INTENSITY
from ..model_config import NetworkConfig, ObjectClass
from ..utils.types import Vector
from .openpcdet_yaml import Section

_KITTI = NetworkConfig()
_KITTI_CLASS_NAMES = {"Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc"}
_XYZ = ("x", "y", "z")
_DATASET_ONLY_KEYS = (  # they select files, labels and augmentations
    "BALANCED_RESAMPLING", "CLOUD_DATA_PATH", "DATA_AUGMENTOR", "DATA_PATH", "DATA_SPLIT", "DISABLE_NLZ_FLAG_ON_POINTS",
    "EVAL_LYFT_IOU_LIST", "FILTER_EMPTY_BOXES_FOR_TRAIN", "FILTER_MIN_POINTS_IN_GT", "GET_ITEM_LIST", "INFO_PATH",
    "LIDAR_DEVICE", "MAP_CLASS_TO_KITTI", "PRED_VELOCITY", "PROCESSED_DATA_TAG", "SAMPLED_INTERVAL", "SEQUENCES",
    "SET_NAN_VELOCITY_TO_ZEROS", "SHARED_MEMORY_FILE_LIMIT", "TRAINING_CATEGORIES", "TRAIN_WITH_SPEED",
    "USE_SHARED_MEMORY", "VERSION",
)  # fmt: skip


def _read_point_fields(data: Section, dataset: str) -> dict[str, Any]:
    encoding = data.get_section("POINT_FEATURE_ENCODING")
    encoding.require_value("encoding_type", "absolute_coordinates_encoding", is_optional=True)
    encoding.require_value("filter_sweeps", False, is_optional=True)
    columns = encoding.get_value("src_feature_list", tuple[str, ...])
    fields = tuple(name for name in encoding.get_value("used_feature_list", tuple[str, ...]) if name not in _XYZ)
    if columns[:3] != _XYZ:
        raise encoding.make_error("src_feature_list", "lists that start with x, y, z")
    if not set(fields) <= set(columns):
        raise encoding.make_error("used_feature_list", "names from src_feature_list")
    tanh_columns = data.get_value("POINTS_TANH_DIM", tuple[int, ...], (3,)) if dataset == "WaymoDataset" else ()
    if any(column < len(_XYZ) for column in tanh_columns):
        raise data.make_error("POINTS_TANH_DIM", "columns from 3")
    return {
        "point_fields": fields,
        "array_fields": None if columns[3:] == fields else columns[3:],
        "tanh_fields": tuple(name for column, name in enumerate(columns) if column in tanh_columns and name in fields),
    }


def _read_voxel_grid(data: Section) -> dict[str, Any]:
    processors = {}
    for processor in data.get_sections("DATA_PROCESSOR"):
        names = "mask_points_and_boxes_outside_range", "shuffle_points", "transform_points_to_voxels"
        processors[processor.require_value("NAME", *names)] = processor
        processor.ignore_keys(["REMOVE_OUTSIDE_BOXES", "USE_CENTER_TO_FILTER", "min_num_corners", "SHUFFLE_ENABLED"])
    for name in ("mask_points_and_boxes_outside_range", "transform_points_to_voxels"):
        if name not in processors:
            raise ValueError(f"a DATA_CONFIG.DATA_PROCESSOR without {name} is not implemented")
    voxelization = processors["transform_points_to_voxels"]
    voxelization.require_value("DOUBLE_FLIP", False, is_optional=True)
    voxel_limits = voxelization.get_section("MAX_NUMBER_OF_VOXELS")
    voxel_limits.ignore_keys(["train"])
    bounds = data.get_value("POINT_CLOUD_RANGE", tuple[float, float, float, float, float, float])
    return {
        "lower": bounds[:3],
        "upper": bounds[3:],
        "voxel_size": voxelization.get_value("VOXEL_SIZE", Vector),
        "points_per_voxel": voxelization.get_value("MAX_POINTS_PER_VOXEL", int),
        "max_voxels": voxel_limits.get_value("test", int),
    }


def read_data_config(data: Section, classes: tuple[ObjectClass, ...]) -> dict[str, Any]:
    """Only the conventions of KITTI and Waymo are known. Other models get the points as the sensor gives them."""
    dataset = data.get_value("DATASET", str, "")
    data.ignore_keys(_DATASET_ONLY_KEYS)
    data.require_value("MAX_SWEEPS", 1, is_optional=True)
    sequences = data.get_section("SEQUENCE_CONFIG", {})
    sequences.require_value("ENABLED", False, is_optional=True)
    sequences.ignore_keys()
    values = _read_voxel_grid(data) | _read_point_fields(data, dataset)
    shift = data.get_value("SHIFT_COOR", Vector, _KITTI.point_shift)
    is_kitti = dataset == "KittiDataset" and {each.name for each in classes} <= _KITTI_CLASS_NAMES
    is_camera_view = data.get_value("FOV_POINTS_ONLY", bool, True) and values["lower"][0] >= 0 and not any(shift[:2])
    values["point_shift"] = shift
    values["field_of_view"] = _KITTI.field_of_view if is_kitti and is_camera_view else 360.0
    if dataset == "WaymoDataset":
        values["ground_z"] = 0.0
        values["raw_intensity"] = INTENSITY not in values["tanh_fields"]
    elif not is_kitti:
        values["ground_z"] = min(each.z - each.size[2] / 2 for each in classes) - shift[2]
        values["ground_model"] = "none"
        values["raw_intensity"] = True
    return values
