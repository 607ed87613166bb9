"""Writes labeled clouds in the layout of this package, of labelCloud or of CVAT."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..formats.cvat import format_tracklets
from ..formats.fields import narrow_coordinates
from ..formats.label_text import format_labels
from ..formats.labelcloud import CLASSES_FILE, make_class_color, write_labelcloud_classes, write_labelcloud_file
from ..formats.pcd import write_pcd
from ..geometry.labels import IGNORED, LabeledBoxes
from ..geometry.point_cloud import INTENSITY, PointCloud
from .cvat_layout import CLOUD_DIRECTORY, FRAME_LIST_FILE, TRACKLETS_FILE
from .labeled import (
    ALL_SPLITS,
    LABELCLOUD_DIRECTORY,
    SPLIT_DIRECTORY,
    list_splits,
    match_sample_name,
    open_dataset,
    read_split,
)

_CLOUD_DIRECTORIES = {"custom": "points", "labelcloud": LABELCLOUD_DIRECTORY, "cvat": CLOUD_DIRECTORY}
LAYOUTS = tuple(_CLOUD_DIRECTORIES)


def _flatten_name(name: str) -> str:
    return "_".join(name.replace("/", " ").split())


def _write_custom_cloud(directory: Path, name: str, cloud: PointCloud) -> None:
    """Write OpenPCDet's .npy; or a .pcd, if a sensor position or the names of other fields have to be kept."""
    if cloud.center.any() or set(cloud.fields) - {INTENSITY}:
        write_pcd(directory / f"{name}.pcd", cloud)
    else:
        intensities = cloud.fields.get(INTENSITY, np.zeros(len(cloud))).astype(np.float32)
        np.save(directory / f"{name}.npy", np.column_stack([narrow_coordinates(cloud.positions), intensities]))


def _write_cvat_annotations(directory: Path, labels: dict[str, LabeledBoxes], class_names: Sequence[str]) -> None:
    names = sorted(labels)  # CVAT's order of a task's frames
    contents = {
        TRACKLETS_FILE: format_tracklets([labels[name] for name in names]),
        FRAME_LIST_FILE: "".join(f"{index} {name}\n" for index, name in enumerate(names)),
    }
    with zipfile.ZipFile(directory / "annotations.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file_name, content in contents.items():
            (directory / file_name).write_text(content, "utf-8")
            archive.writestr(file_name, content)
    definitions = [
        {"name": name, "color": make_class_color(index, len(class_names)), "attributes": []}
        for index, name in enumerate(class_names)
    ]
    (directory / "labels.json").write_text(json.dumps(definitions, indent=2))


def write_dataset(
    directory: Path,
    samples: Iterable[tuple[str, PointCloud, LabeledBoxes]],
    layout: str = "custom",
    class_names: Sequence[str] = (),
) -> list[str]:
    """Write (name, cloud, labels) `samples` into the new `directory`, and return the names as written.

    `layout` is one of `LAYOUTS`. A labeling tool offers `class_names`, the labels' own classes and DontCare.
    """
    if layout not in LAYOUTS:
        raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, not '{layout}'")
    cloud_directory = directory / _CLOUD_DIRECTORIES[layout]
    label_directory = directory / "labels"
    cloud_directory.mkdir(parents=True)
    if layout != "cvat":
        label_directory.mkdir()
    labels_by_name: dict[str, LabeledBoxes] = {}
    for original_name, cloud, labels in samples:
        name = _flatten_name(original_name)
        if name in labels_by_name:
            raise ValueError(f"two samples would both be written as '{name}'")
        labels_by_name[name] = labels
        if layout == "custom":
            _write_custom_cloud(cloud_directory, name, cloud)
            (label_directory / f"{name}.txt").write_text(format_labels(labels), "utf-8")
        else:
            write_pcd(cloud_directory / f"{name}.pcd", cloud)
        if layout == "labelcloud":
            write_labelcloud_file(label_directory / f"{name}.json", labels, Path(LABELCLOUD_DIRECTORY, f"{name}.pcd"))
    used_names = sorted({str(name) for labels in labels_by_name.values() for name in labels.classes})
    offered_names = list(dict.fromkeys([*class_names, *used_names, IGNORED]))
    if layout == "labelcloud":
        write_labelcloud_classes(label_directory / CLASSES_FILE, offered_names)
    elif layout == "cvat":
        _write_cvat_annotations(directory, labels_by_name, offered_names)
    return list(labels_by_name)


def write_split(directory: Path, split: str, names: Iterable[str]) -> None:
    (directory / SPLIT_DIRECTORY).mkdir(exist_ok=True)
    (directory / SPLIT_DIRECTORY / f"{split}.txt").write_text("".join(f"{name}\n" for name in names), "utf-8")


def convert_dataset(source: Path, output_directory: Path, layout: str, split: str = ALL_SPLITS) -> list[str]:
    """Write `split` of the labeled directory `source` in `layout`, with its splits; return the sample names.

    The labels' fit is not checked, so that a labeling tool can show what is wrong with them.
    """
    samples = open_dataset(source, split, check_fit=False)
    names = write_dataset(output_directory, ((each.name, each.read_cloud(), each.labels) for each in samples), layout)
    written_names = dict(zip((sample.name for sample in samples), names, strict=True))
    for split_name in list_splits(source):
        members = [match_sample_name(line, written_names) for line in read_split(source, split_name) or ()]
        if any(members):
            write_split(output_directory, split_name, [written_names[name] for name in members if name])
    return names
