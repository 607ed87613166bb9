"""Samples from a directory that CVAT exported as "Kitti Raw Format 1.0"."""

from __future__ import annotations

from pathlib import Path

from ..formats.cvat import read_tracklets
from ..formats.point_files import select_point_files
from ..formats.text import parse_numbers, read_rows
from ..geometry.labels import LabeledBoxes
from .sample import Sample

TRACKLETS_FILE = "tracklet_labels.xml"
FRAME_LIST_FILE = "frame_list.txt"
CLOUD_DIRECTORY = "velodyne_points/data"


def _read_frame_names(directory: Path, paths: dict[str, Path]) -> dict[int, str]:
    """Return the cloud name of each frame index."""
    if (directory / FRAME_LIST_FILE).is_file():
        rows = read_rows(directory / FRAME_LIST_FILE)
        return {int(parse_numbers(words[:1], location)[0]): " ".join(words[1:]) for location, words in rows}
    if any(path.suffix == ".bin" for path in paths.values()):
        raise ValueError(
            f"{directory} has .bin clouds and no {FRAME_LIST_FILE}, so it is a KITTI raw drive and not CVAT's export; "
            "use KITTI's object or tracking layout"
        )
    if all(name.isdecimal() for name in paths):
        return {int(name): name for name in paths}
    return dict(enumerate(paths))


def read_cvat_samples(directory: Path) -> list[Sample]:
    cloud_directory = directory / CLOUD_DIRECTORY
    paths = {
        path.relative_to(cloud_directory).with_suffix("").as_posix(): path
        for path in select_point_files(cloud_directory.rglob("*"))
    }
    labels = read_tracklets(directory / TRACKLETS_FILE)
    names = _read_frame_names(directory, paths)
    for frame_index in sorted({*labels, *names}):
        if names.get(frame_index) not in paths:
            raise ValueError(
                f"{cloud_directory} has no cloud for frame {names.get(frame_index, frame_index)}; "
                "export from CVAT with 'Save images', or copy the clouds there"
            )
    return [Sample(name, paths[name], labels.get(index, LabeledBoxes.make_empty())) for index, name in names.items()]
