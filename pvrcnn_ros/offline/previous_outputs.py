"""Recognizes the files that an earlier run of a command wrote, which `overwrite` may replace.

Recognition is by content, so it also holds for the output of earlier releases.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

from pvrcnn_core.datasets.labeled import is_dataset
from pvrcnn_core.utils.outputs import make_foreign_file_error

from ..bags.discovery import METADATA_NAME, find_bags, get_storage_class, list_storage_files
from ..bags.reading import Bag
from ..bags.records import DETECTIONS_TOPIC
from ..bags.writing import MCAP_LIBRARY
from .dataset_records import POINTS_TOPIC, STATIC_TF_TOPIC, TF_TOPIC, TRUTH_TOPIC

_OWN_WRITERS = (MCAP_LIBRARY, "rosbags")
_NUMBER = r"-?\d+(\.\d+)?(e[-+]?\d+)?"
_DETECTION_LINE = re.compile(rf"({_NUMBER} ){{7}}\S+ {_NUMBER}|\S+( {_NUMBER}){{15}}")  # ours and KITTI's, with a score
_LABEL_LINE = re.compile(rf"({_NUMBER} ){{7}}\S+|\S+( {_NUMBER}){{14}}")
_MANIFEST_NAME = ".pvrcnn-files.json"
_SPLIT_NAMES = ("train", "val", "model_labelled")
_STAMP_NAME = re.compile(r"\d{19}")


def _find_bag_files(path: Path, has_own_topics: Callable[[set[str]], bool]) -> list[Path]:
    """Raise FileExistsError if `path` is any other recording."""
    if path.is_file() and get_storage_class(path) is None:
        return [path]
    if find_bags(path) != [path] and not (path / METADATA_NAME).exists():
        return []
    try:
        bag = Bag(path)
    except ValueError as error:
        raise make_foreign_file_error(path) from error
    if not bag.writer_name.startswith(_OWN_WRITERS) or not has_own_topics({topic.name for topic in bag.topic_counts}):
        raise make_foreign_file_error(path)
    return [path] if path.is_file() else [path / METADATA_NAME, *list_storage_files(path)[0]]


def _has_detections(topic_names: set[str]) -> bool:
    """An output bag is empty if all its clouds were refused."""
    return DETECTIONS_TOPIC.name in topic_names or not topic_names


def find_detection_bags(subdirectories: Iterable[str], path: Path) -> list[Path]:
    """`subdirectories` are the bags that this run writes under `path`; the empty name is `path` itself."""
    bags = [path / name for name in subdirectories]
    return [file for bag in bags for file in _find_bag_files(bag, _has_detections)]


def find_dataset_bag(path: Path) -> list[Path]:
    required_names = {POINTS_TOPIC.name, TRUTH_TOPIC.name, STATIC_TF_TOPIC.name}
    return _find_bag_files(path, lambda names: names - {TF_TOPIC.name} == required_names)


def _is_detection_file(path: Path) -> bool:
    """Raise FileExistsError for a ground-truth label file."""
    with path.open(encoding="utf-8", errors="replace") as file:
        for line in file:
            if _LABEL_LINE.fullmatch(line.strip()):
                raise make_foreign_file_error(path)
            if not _DETECTION_LINE.fullmatch(line.strip()):
                return False
    return True


def find_detection_files(subdirectories: Iterable[Path], path: Path) -> list[Path]:
    """`subdirectories` are those that this run writes files in, relative to `path`."""
    files = [path] if path.is_file() else [file for name in subdirectories for file in (path / name).glob("*.txt")]
    return [file for file in files if file.is_file() and _is_detection_file(file)]


def _compute_checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def _list_files(directory: Path) -> dict[str, Path]:
    return {file.relative_to(directory).as_posix(): file for file in directory.rglob("*") if file.is_file()}


def _make_edited_error(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} was edited after the conversion; move it or choose another output")


def write_manifest(directory: Path) -> None:
    """Record the files of a new labeled directory, whose content cannot tell it from a user's own."""
    checksums = {name: _compute_checksum(file) for name, file in _list_files(directory).items()}
    (directory / _MANIFEST_NAME).write_text(json.dumps(checksums))


def find_dataset_files(directory: Path) -> list[Path]:
    """Raise FileExistsError for another dataset, and for files that were edited after the conversion."""
    try:
        checksums = dict(json.loads((directory / _MANIFEST_NAME).read_bytes()))
    except (OSError, ValueError, TypeError):
        files = _find_files_without_manifest(directory)
        if not files and is_dataset(directory):
            raise make_foreign_file_error(directory) from None
        return files
    own_files = {name: file for name, file in _list_files(directory).items() if name in checksums}
    for name, file in own_files.items():
        if _compute_checksum(file) != checksums[name]:
            raise _make_edited_error(file)
    return [directory / _MANIFEST_NAME, *own_files.values()]


def _find_files_without_manifest(directory: Path) -> list[Path]:
    """Release 0.2.0 wrote no manifest, and named samples by their stamps."""
    split_files = [file for name in _SPLIT_NAMES if (file := directory / "ImageSets" / f"{name}.txt").is_file()]
    if not split_files:
        return []
    names = {name for file in split_files for name in file.read_text(errors="replace").split()}
    if not all(map(str.isdecimal, names)) or not any(map(_STAMP_NAME.fullmatch, names)):
        raise make_foreign_file_error(split_files[0])
    conversion_time_ns = min(file.stat().st_mtime_ns for file in split_files)  # they are written last
    label_files = [file for name in sorted(names) if (file := directory / "labels" / f"{name}.txt").is_file()]
    for file in label_files:
        if file.stat().st_mtime_ns > conversion_time_ns:
            raise _make_edited_error(file)
    point_files = [file for name in names if (file := directory / "points" / f"{name}.npy").is_file()]
    return [*split_files, *label_files, *point_files]
