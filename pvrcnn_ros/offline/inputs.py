"""Finds and reads the point files and bags that a command is given."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pvrcnn_core.formats.point_files import SUFFIXES, read_cloud, select_point_files
from pvrcnn_core.geometry.point_cloud import INTENSITY, PointCloud
from pvrcnn_core.settings import Settings, StreamSettings
from pvrcnn_core.stream.frames import FrameResolver
from pvrcnn_core.stream.poses import MissingTransformError
from pvrcnn_core.utils.types import Array

from ..bags.discovery import METADATA_NAME, find_bags, list_storage_files
from ..bags.reading import Bag
from ..bags.records import Record, Topic
from ..bags.transforms import find_transforms
from ..conversions.clouds import CLOUD_TYPE, CLOUD_TYPES, decode_cloud
from ..conversions.headers import get_frame_id, get_stamp_ns
from ..tf_buffer import TransformBuffer
from .replay import Replay

_CDR_SUFFIX = ".cdr"
_POINT_SUFFIXES = (*SUFFIXES, _CDR_SUFFIX)
_DATASET_PREFIX = re.compile(r"^((training|testing)/)?(velodyne|points)/")


def find_point_files(path: Path, *, is_required: bool = True) -> dict[str, Path]:
    """Return the files by sample name: the path under `path`, without its suffix or a dataset's subdirectories."""
    if not path.is_dir():
        return {path.stem: path}
    paths = [file for file in path.rglob("*") if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    relative_paths = [file.relative_to(path) for file in select_point_files(paths, _POINT_SUFFIXES)]
    if not is_required:  # beside bags, a .csv file is a log
        relative_paths = [file for file in relative_paths if file.suffix.lower() in _POINT_SUFFIXES]
    if is_required and not relative_paths:
        raise ValueError(f"{path} holds no bag and no {', '.join(_POINT_SUFFIXES)} file")
    names = [_DATASET_PREFIX.sub("", file.with_suffix("").as_posix()) for file in relative_paths]
    if len(set(names)) < len(names):
        names = [file.as_posix() for file in relative_paths]
    return {name: path / file for name, file in zip(names, relative_paths, strict=True)}


@dataclass(frozen=True)
class PointFileReader:
    """The arguments of `read_cloud`, for all files of one run."""

    columns: int | None = None
    sensor_position: Sequence[float] | None = None
    intensity_field: str = "auto"  # of a .cdr file

    def __post_init__(self) -> None:
        position = self.sensor_position
        if position is not None and (len(position) != 3 or not np.isfinite(position).all()):
            raise ValueError(f"sensor_position must be three finite numbers, not {position}")

    def read_file(self, path: Path, field_names: Sequence[str] = (INTENSITY,)) -> PointCloud:
        """Read a point file, or one serialized PointCloud2. `field_names` name a file's unnamed columns."""
        if path.suffix.lower() == _CDR_SUFFIX:
            message = Record(Topic(str(path), CLOUD_TYPE), 0, path.read_bytes()).deserialize_message()
            cloud = decode_cloud(message, self.intensity_field)
        else:
            cloud = read_cloud(path, self.columns, field_names)
        if self.sensor_position is not None:
            return replace(cloud, sensor_origins=np.array([self.sensor_position], float))
        if not cloud.center.any():
            _check_sensor_at_origin(path, cloud)
        return cloud


def _check_sensor_at_origin(path: Path, cloud: PointCloud) -> None:
    """Apply the test that refuses a world-frame cloud in a bag without TF."""
    try:
        FrameResolver(TransformBuffer(), StreamSettings()).find_sensor_frame(cloud)
    except MissingTransformError as error:
        raise ValueError(
            f"{path}: its {len(cloud):,} points lie far from the origin, as in map coordinates or in a unit other than "
            "meters; give the sensor's position with --sensor-position X Y Z"
        ) from error


def find_bags_by_prefix(source: Path) -> dict[str, Path]:
    """Return each bag by the prefix of its sample names: empty for `source` itself, and otherwise its path."""
    return {"" if bag == source else f"{bag.relative_to(source).as_posix()}/": bag for bag in find_bags(source)}


def list_bag_files(bags: Iterable[Path]) -> list[Path]:
    return [file for bag in bags for file in (*list_storage_files(bag)[0], bag / METADATA_NAME) if file.exists()]


def list_model_files(settings: Settings) -> list[Path]:
    return [Path(name) for name in (settings.weights, settings.config) if name and Path(name).is_file()]


def read_bag_points(
    bags: Mapping[str, Path],
    settings: StreamSettings,
    tf_namespace: str | None,
    sample_names: Collection[str],
    *,
    in_output_frame: bool = False,
) -> dict[str, Array]:
    """Return the (N, 4) points of `sample_names` for a report, in the upright frame or in that of the output."""
    points_by_name: dict[str, Array] = {}
    for prefix, path in bags.items():
        own_names = {name for name in sample_names if name.rpartition("/")[0] == prefix.rstrip("/")}
        if not own_names:
            continue
        bag = Bag(path)
        if not settings.input_topics and len(bag.get_topic_names(CLOUD_TYPE) or bag.get_topic_names(*CLOUD_TYPES)) != 1:
            continue
        topics = bag.select_cloud_topics(settings.input_topics)
        frame_id = get_frame_id(bag.read_first_message(topics[0]))
        replay = Replay(settings, find_transforms(bag, topics[0], tf_namespace))
        for _, message in replay.decode_records(bag.read_records([*topics, *replay.tf_topics]), topics):
            if message is None or (name := f"{prefix}{get_stamp_ns(message)}") not in own_names:
                continue
            output_frame = settings.target_frame.lstrip("/") or frame_id
            points = replay.decode_points(
                output_frame if in_output_frame else replay.get_upright_frame(frame_id), message
            )
            if points is not None:
                points_by_name.setdefault(name, points)
    return points_by_name
