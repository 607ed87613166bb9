"""Reads training directories, and writes them as a pack: small .npz files that train like the originals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets.labeled import is_dataset, open_dataset
from ..formats.numpy_files import read_npz
from ..geometry.labels import LabeledBoxes
from ..utils.outputs import make_glob_finder, write_output
from ..utils.types import Array
from .dataset import ObjectSample, SceneSet, TrainingDataset, TrainingSample, preprocess_sample

_XYZ_UNIT = 0.005  # meters per unit of `xyz`
_DELTA_UNIT = 0.02  # meters per unit of `xyz_deltas`: about a LiDAR's noise
_MAX_COORDINATE = 300.0  # meters; differences must fit in 16 bits
_REFLECTANCE_STEP = 10  # percent
_BANK_DIRECTORY = "objects"
_SCENE_DIRECTORY_PREFIX = "scenes"


def _encode_points(points: Array) -> dict[str, Array]:
    """Store the differences between consecutive points, split into byte planes, which compress well."""
    xyz = np.rint(points[:, :3].T.clip(-_MAX_COORDINATE, _MAX_COORDINATE) / _DELTA_UNIT).astype(np.int32)
    deltas = np.diff(xyz, prepend=0)
    zigzag = deltas << 1 ^ deltas >> 31
    reflectance = np.rint(points[:, 3] * 100 / _REFLECTANCE_STEP) * _REFLECTANCE_STEP
    planes = np.stack([zigzag & 0xFF, zigzag >> 8]).astype(np.uint8, order="C")
    return {"xyz_deltas": planes, "reflectance": reflectance.astype(np.uint8)}


def _decode_points(archive: Mapping[str, Array]) -> Array:
    if "xyz" in archive:
        xyz = archive["xyz"] * np.float32(_XYZ_UNIT)
    else:
        low_bytes, high_bytes = archive["xyz_deltas"].astype(np.int32)
        zigzag = high_bytes << 8 | low_bytes
        xyz = (zigzag >> 1 ^ -(zigzag & 1)).cumsum(1).astype(np.float32) * np.float32(_DELTA_UNIT)
    return np.ascontiguousarray(np.column_stack([xyz.T, archive["reflectance"] / np.float32(100)]), np.float32)


def _read_archives(paths: Sequence[Path], directory_name: str, dataset: TrainingDataset) -> SceneSet:
    """Add each object bank (`CLASS.npz` with `starts`) to `dataset`, and return the scenes among `paths`."""
    samples = []
    for path in paths:
        archive = read_npz(path)
        if "reflectance" not in archive or not {"xyz", "xyz_deltas"} & set(archive):
            raise ValueError(f"{path} is neither an object bank nor a scene: it needs 'xyz' and 'reflectance'")
        points = _decode_points(archive)
        if "starts" in archive:
            objects = zip(archive["boxes"], np.split(points, archive["starts"][1:-1]), strict=True)
            dataset.object_bank += [ObjectSample(path.stem, box, inside) for box, inside in objects]
        elif "boxes" in archive:
            labels = LabeledBoxes(archive["boxes"], archive["classes"], np.ones(len(archive["boxes"]), np.float32))
            samples.append(TrainingSample(points, labels, float(archive["sensor_height"])))
            directory_name = str(archive.get("source", directory_name))
        else:
            samples.append(preprocess_sample(points, LabeledBoxes.make_empty()))
    return SceneSet(directory_name, samples)


def load_training_dataset(directories: Sequence[Path], *, check_labels: bool = True) -> TrainingDataset:
    """Load the train split of labeled directories, and directories of .npz scenes and object banks."""
    dataset = TrainingDataset()
    for directory in directories:
        name = directory.resolve().name
        if not is_dataset(directory) and (archives := sorted(directory.glob("*.npz"))):
            scene_set = _read_archives(archives, name, dataset)
        else:
            samples = open_dataset(directory, "train", check_fit=check_labels)
            scene_set = SceneSet(name, [preprocess_sample(sample.read_cloud(), sample.labels) for sample in samples])
        if scene_set.samples:
            dataset.scene_sets.append(scene_set)
    if not dataset.scene_sets:
        raise ValueError("the data holds objects but no scene to paste them into")
    return dataset


def _write_archive(path: Path, arrays: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **arrays)


def write_pack(dataset: TrainingDataset, directory: Path) -> None:
    """Write one subdirectory for each set of scenes, and one for the object bank."""
    for set_index, (source, samples) in enumerate(dataset.scene_sets):
        for index, sample in enumerate(samples):
            labels = {"boxes": sample.labels.boxes, "classes": sample.labels.classes}
            arrays = {**labels, "sensor_height": sample.sensor_height, "source": source}
            path = directory / f"{_SCENE_DIRECTORY_PREFIX}{set_index}" / f"{index:06}.npz"
            _write_archive(path, arrays | _encode_points(sample.points))
    for name in {entry.name for entry in dataset.object_bank}:
        if Path(name).name != name:
            raise ValueError(f"the class name '{name}' is not a valid file name")
        objects = [entry for entry in dataset.object_bank if entry.name == name]
        index_arrays = {
            "starts": np.cumsum([0, *(len(entry.points) for entry in objects)]),
            "boxes": [entry.box for entry in objects],
        }
        points = np.concatenate([entry.points for entry in objects])
        _write_archive(directory / _BANK_DIRECTORY / f"{name}.npz", index_arrays | _encode_points(points))


def pack_directories(
    directories: Sequence[Path], output_directory: Path, *, overwrite: bool = False, check_labels: bool = True
) -> int:
    """Pack the training data in `directories`, and return the pack's size in bytes."""
    find_previous = make_glob_finder(f"{_SCENE_DIRECTORY_PREFIX}*/*.npz", f"{_BANK_DIRECTORY}/*.npz")
    with write_output(output_directory, directories, overwrite, find_previous) as temporary_path:
        write_pack(load_training_dataset(directories, check_labels=check_labels), temporary_path)
    return sum(path.stat().st_size for path in find_previous(output_directory))
