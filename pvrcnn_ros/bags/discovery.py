"""Finds recordings, and the storage files of each."""

from __future__ import annotations

import re
from pathlib import Path

from pvrcnn_core.utils.files import read_yaml

from . import mcap_files, ros1_files, sqlite_files
from .storage import StorageFile

METADATA_NAME = "metadata.yaml"
_STORAGE_NAME = re.compile(r".+\.(mcap|db3|bag)(\.active)?(\.zstd?)?", re.IGNORECASE)
_STORAGE_CLASSES: dict[bytes, type[StorageFile]] = {
    mcap_files.MAGIC: mcap_files.McapFile,
    sqlite_files.MAGIC: sqlite_files.SqliteFile,
    ros1_files.MAGIC: ros1_files.Ros1File,
}
# rosbag2 names a split file NAME_INDEX; ROS 1 may put each file's own start time before the index.
_SPLIT_NAME = re.compile(r"(?P<name>.*?)(_?\d{4}(-\d\d){5})?_(?P<index>\d+)\.(mcap|db3|bag)(\.\w+)?", re.IGNORECASE)


def read_magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(max(map(len, _STORAGE_CLASSES)))


def get_storage_class(path: Path) -> type[StorageFile] | None:
    """Identify a storage file by its first bytes, so that its name does not matter."""
    magic = read_magic(path)
    return next((value for prefix, value in _STORAGE_CLASSES.items() if magic.startswith(prefix)), None)


def _is_storage_file(path: Path, *, by_content: bool) -> bool:
    if not path.is_file():
        return False
    return bool(_STORAGE_NAME.fullmatch(path.name) or (by_content and get_storage_class(path)))


def _list_visible(directory: Path) -> list[Path]:
    """Return the entries that are not hidden, with numbers in numeric order."""
    paths = [path for path in directory.iterdir() if not path.name.startswith(".")]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), path.name))


def _read_listed_names(directory: Path) -> list[str] | None:
    """Return the storage file names in metadata.yaml, or None if it is missing or unreadable."""
    try:
        metadata = read_yaml(directory / METADATA_NAME)["rosbag2_bagfile_information"]
        return [Path(name).name for name in metadata["relative_file_paths"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _find_storage_files(directory: Path) -> list[Path]:
    has_metadata = (directory / METADATA_NAME).is_file()
    return [path for path in _list_visible(directory) if _is_storage_file(path, by_content=has_metadata)]


def _is_bag_directory(directory: Path) -> bool:
    """rosbag2 writes metadata.yaml last, so after a power loss only the storage files' names identify a bag."""
    files = _find_storage_files(directory)
    pattern = re.compile(rf"{re.escape(directory.resolve().name)}_\d+\.(mcap|db3)(\.zstd)?")
    return bool(files) and ((directory / METADATA_NAME).is_file() or all(pattern.fullmatch(f.name) for f in files))


def find_bags(path: Path) -> list[Path]:
    """Return [`path`] if it is a recording, and otherwise the recordings anywhere under it."""
    if not path.is_dir():
        return [path] if _is_storage_file(path, by_content=True) else []
    if _is_bag_directory(path):
        return [path]
    children = [child for child in _list_visible(path) if child.is_dir() or _is_storage_file(child, by_content=False)]
    return [bag for child in children for bag in find_bags(child)]


def list_storage_files(path: Path) -> tuple[list[Path], list[str]]:
    """Return the storage files of the recording at `path` in order, and the errors of its metadata.

    If as many files are unlisted in metadata.yaml as listed ones are missing, they are taken to be renamed.
    """
    if not path.is_dir():
        return [path], []
    present_files = _find_storage_files(path)
    listed_names = _read_listed_names(path)
    if listed_names is None:
        return present_files, [f"{path / METADATA_NAME} is missing or invalid, so the recording may be truncated"]
    listed_files = [path / name for name in listed_names]
    missing_files = [file for file in listed_files if not file.exists()]
    unlisted_files = [file for file in present_files if file not in listed_files]
    if len(missing_files) == len(unlisted_files):
        renamed_files = dict(zip(missing_files, unlisted_files, strict=True))
        return [renamed_files.get(file, file) for file in listed_files], []
    hint = f"; it does not list {', '.join(file.name for file in unlisted_files)}" if unlisted_files else ""
    errors = [f"{file} is listed in {METADATA_NAME} but missing{hint}" for file in missing_files]
    return [file for file in listed_files if file not in missing_files], errors


def find_sibling_splits(path: Path) -> list[Path]:
    """Return the files beside `path`, itself included, that are named as parts of the same split recording."""
    own_match = _SPLIT_NAME.fullmatch(path.name)
    if own_match is None or not path.is_file():
        return [path]
    matches = {file: _SPLIT_NAME.fullmatch(file.name) for file in _list_visible(path.parent)}
    return [file for file, match in matches.items() if match and match["name"] == own_match["name"]] or [path]
