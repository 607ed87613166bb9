"""Opens a directory of labeled clouds in any supported layout."""

from __future__ import annotations

from collections.abc import Container, Iterable
from pathlib import Path

from ..formats.label_text import parse_labels
from ..formats.labelcloud import read_labelcloud_files
from ..formats.point_files import SUFFIXES, TEXT_SUFFIXES, select_point_files
from ..formats.text import read_rows, read_text
from .cvat_layout import TRACKLETS_FILE, read_cvat_samples
from .kitti import FIELD_COUNT, Annotations, Calibration
from .kitti_layouts import infer_labeled_region, make_kitti_sample, read_tracking_samples
from .label_fit import check_label_fit
from .sample import Sample

LABELCLOUD_DIRECTORY = "pointclouds"
SPLIT_DIRECTORY = "ImageSets"
ALL_SPLITS = "all"
_CLOUD_DIRECTORIES = ("velodyne", "points", LABELCLOUD_DIRECTORY)
_LABEL_DIRECTORIES = ("label_2", "labels")


def _get_root(directory: Path) -> Path:
    return directory / "training" if (directory / "training").is_dir() else directory


def _find_subdirectory(root: Path, names: Iterable[str]) -> Path | None:
    return next((root / name for name in names if (root / name).is_dir()), None)


def is_dataset(directory: Path) -> bool:
    root = _get_root(directory)
    return (root / TRACKLETS_FILE).is_file() or _find_subdirectory(root, _CLOUD_DIRECTORIES) is not None


def has_split(directory: Path, split: str) -> bool:
    return (directory / SPLIT_DIRECTORY / f"{split}.txt").is_file()


def list_splits(directory: Path) -> list[str]:
    return sorted(path.stem for path in (directory / SPLIT_DIRECTORY).glob("[!.]*.txt"))


def read_split(directory: Path, split: str) -> list[str] | None:
    """Return the sample names of `split`, or None if it stands for every sample."""
    if split == ALL_SPLITS or not (directory / SPLIT_DIRECTORY).is_dir():
        return None
    if not has_split(directory, split):
        splits = ", ".join([*list_splits(directory), ALL_SPLITS])
        raise ValueError(f"{directory} has no {SPLIT_DIRECTORY}/{split}.txt; its splits are {splits}")
    lines = map(str.strip, read_text(directory / SPLIT_DIRECTORY / f"{split}.txt").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def match_sample_name(line: str, names: Container[str]) -> str | None:
    """Return the sample that a split's `line` names: the line itself, its first word, or that word's stem."""
    first_word = line.split()[0]
    return next((name for name in (line, first_word, Path(first_word).stem) if name in names), None)


def _select_names(available_names: Iterable[str], split_names: list[str] | None, directory: Path) -> list[str]:
    names = dict.fromkeys(available_names)
    selected_names = []
    for line in names if split_names is None else split_names:
        name = match_sample_name(line, names)
        if name is None:
            raise ValueError(f"{directory} has no cloud for '{line}', which its split lists")
        selected_names.append(name)
    return selected_names


def _read_text_sample(root: Path, name: str, cloud_path: Path, label_path: Path) -> Sample:
    rows = list(read_rows(label_path))
    calibration_path = root / "calib" / f"{name}.txt" if (root / "calib").is_dir() else root / "calib.txt"
    has_calibration = (root / "calib").is_dir() or calibration_path.is_file()
    is_kitti = len(rows[0][1]) >= FIELD_COUNT - 1 if rows else has_calibration and label_path.parent.name == "label_2"
    if not is_kitti:
        return Sample(name, cloud_path, parse_labels(rows))
    calibration = Calibration.read(calibration_path) if has_calibration else None
    return make_kitti_sample(name, cloud_path, calibration, Annotations.from_rows(rows))


def _read_file_pairs(root: Path, cloud_directory: Path, split_names: list[str] | None) -> list[Sample]:
    """Read a layout with one cloud file and one label file for each sample."""
    label_directory = _find_subdirectory(root, _LABEL_DIRECTORIES)
    if label_directory is None:
        raise ValueError(f"{root} has no labels/ or label_2/ beside {cloud_directory.name}/")
    files = list(cloud_directory.iterdir())
    cloud_files = select_point_files(files, SUFFIXES) or select_point_files(files, TEXT_SUFFIXES)
    cloud_paths = {path.stem: path for path in sorted(cloud_files, key=lambda path: path.suffix == ".npy")}
    names = _select_names(sorted(cloud_paths), split_names, cloud_directory)
    has_json = any(path.stem in cloud_paths for path in label_directory.glob("*.json"))
    label_paths = {name: label_directory / f"{name}{'.json' if has_json else '.txt'}" for name in names}
    if cloud_directory.name == LABELCLOUD_DIRECTORY:  # labelCloud writes a file only for the clouds that were opened
        names = [name for name in names if label_paths[name].is_file()]
    for name in names:
        if not label_paths[name].is_file():
            raise ValueError(f"{label_paths[name]} is missing; a cloud without objects needs an empty label file")
    if has_json:
        labels = read_labelcloud_files([label_paths[name] for name in names])
        return [Sample(name, cloud_paths[name], boxes) for name, boxes in zip(names, labels, strict=True)]
    return [_read_text_sample(root, name, cloud_paths[name], label_paths[name]) for name in names]


def _read_samples(directory: Path, split: str) -> list[Sample]:
    root = _get_root(directory)
    if (root / "label_02").is_dir():
        return read_tracking_samples(root)
    if (root / TRACKLETS_FILE).is_file():
        samples = {sample.name: sample for sample in read_cvat_samples(root)}
        return [samples[name] for name in _select_names(samples, read_split(directory, split), directory)]
    cloud_directory = _find_subdirectory(root, _CLOUD_DIRECTORIES)
    if cloud_directory is None:
        raise ValueError(
            f"{directory} is not a labeled directory: it needs points/ or pointclouds/ beside labels/, "
            f"training/velodyne/, or {TRACKLETS_FILE}"
        )
    return _read_file_pairs(root, cloud_directory, read_split(directory, split))


def open_dataset(directory: Path, split: str, *, check_fit: bool = True) -> list[Sample]:
    """Return the samples that `ImageSets/SPLIT.txt` lists; all of them for "all", or without ImageSets.

    With `check_fit`, labels that do not fit their points are a ValueError that names the likely cause.
    """
    samples = infer_labeled_region(_read_samples(directory, split))
    if not samples:
        raise ValueError(f"{directory} has no frames in split '{split}'")
    if check_fit:
        check_label_fit(samples, directory)
    return samples
