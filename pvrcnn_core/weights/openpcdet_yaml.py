"""Finds an OpenPCDet model YAML, merges its `_BASE_CONFIG_`, and gives checked access to its settings."""

from __future__ import annotations

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from ..utils.schema import convert_value

_BASE_KEY = "_BASE_CONFIG_"
_SUFFIXES = (".yaml", ".yml")
_REQUIRED: Any = object()
_KITTI_DATASET_FILE = "kitti_dataset.yaml"
_KITTI_DATASET = {
    "DATASET": "KittiDataset",
    "POINT_CLOUD_RANGE": [0, -40, -3, 70.4, 40, 1],
    "POINT_FEATURE_ENCODING": {
        name: ["x", "y", "z", "intensity"] for name in ("src_feature_list", "used_feature_list")
    },
    "DATA_PROCESSOR": [
        {"NAME": "mask_points_and_boxes_outside_range"},
        {
            "NAME": "transform_points_to_voxels",
            "VOXEL_SIZE": [0.05, 0.05, 0.1],
            "MAX_POINTS_PER_VOXEL": 5,
            "MAX_NUMBER_OF_VOXELS": {"test": 40_000},
        },
    ],
}

_log = logging.getLogger("pvrcnn")


class Section:
    """A mapping of the YAML. It records which keys were read, so that no setting goes unnoticed."""

    def __init__(self, values: Any, path: str = "") -> None:
        if not isinstance(values, dict):
            raise ValueError(f"{path or 'the file'} must be a mapping")
        self._values = values
        self._prefix = f"{path}." if path else ""
        self._unread_keys = set(values)
        self._children: list[Section] = []

    def get_value(self, key: str, value_type: Any, default: Any = _REQUIRED) -> Any:
        """Return the value of `key` as `value_type`, or as it is for `Any`."""
        self._unread_keys.discard(key)
        value = self._values.get(key)
        if value is None:
            if default is _REQUIRED:
                raise ValueError(f"{self._prefix}{key} is missing")
            return default
        return value if value_type is Any else convert_value(value_type, value, self._prefix + key)

    def get_section(self, key: str, default: Any = _REQUIRED) -> Section:
        self._children.append(Section(self.get_value(key, Any, default), self._prefix + key))
        return self._children[-1]

    def get_sections(self, key: str) -> list[Section]:
        items = self.get_value(key, Any)
        if not isinstance(items, list) or not items:
            raise ValueError(f"{self._prefix}{key} must be a list of mappings")
        sections = [Section(item, f"{self._prefix}{key}[{index}]") for index, item in enumerate(items)]
        self._children += sections
        return sections

    def make_error(self, key: str, supported: str) -> ValueError:
        return ValueError(f"{self._prefix}{key}: {self._values.get(key)} is not implemented; supported: {supported}")

    def require_value(self, key: str, *supported: Any, is_optional: bool = False) -> Any:
        """Return the value of `key`, which must be one of `supported`. The first is the default of an optional key."""
        value = self.get_value(key, Any, supported[0] if is_optional else _REQUIRED)
        if value not in supported:
            raise self.make_error(key, ", ".join(map(str, supported)))
        return value

    def ignore_keys(self, keys: Collection[str] | None = None) -> None:
        """Accept `keys`, or all the others, as having no effect on inference."""
        self._unread_keys -= set(self._values if keys is None else keys)

    def check_all_read(self) -> None:
        if self._unread_keys:
            names = ", ".join(sorted(f"{self._prefix}{key}" for key in self._unread_keys))
            raise ValueError(f"{names} is not implemented; remove it only if it does not affect inference")
        for child in self._children:
            child.check_all_read()


def _read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return yaml.safe_load(file)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error


def _read_base(name: str, model_path: Path) -> Any:
    """OpenPCDet resolves `name` from its working directory, which is `tools/` in one of the YAML's ancestors."""
    directories = [directory / child for directory in model_path.absolute().parents for child in ("", "tools")]
    candidates = [model_path.parent / name, model_path.with_name(Path(name).name)]
    candidates += [directory / name for directory in (*directories, Path.cwd())]
    for candidate in candidates:
        if candidate.is_file():
            return _read_yaml(candidate)
    if Path(name).name != _KITTI_DATASET_FILE:
        raise ValueError(f"its {_BASE_KEY} '{name}' was not found: copy that file into {model_path.parent}")
    _log.warning(
        "Using OpenPCDet's published %s, because '%s' was not found. If you changed that file, copy it into %s.",
        *(_KITTI_DATASET_FILE, name, model_path.parent),
    )
    return _KITTI_DATASET


def _merge_mappings(base: Any, overrides: Any, model_path: Path) -> Any:
    """Merge as OpenPCDet does: mappings recursively and lists whole, and without following a base's own base."""
    if not isinstance(overrides, dict):
        return overrides
    merged = dict(base) if isinstance(base, dict) else {}
    if _BASE_KEY in overrides:
        loaded = _read_base(str(overrides[_BASE_KEY]), model_path)
        if not isinstance(loaded, dict):
            raise ValueError(f"its {_BASE_KEY} '{overrides[_BASE_KEY]}' must hold a mapping")
        merged |= loaded
    merged |= {key: _merge_mappings(merged.get(key), value, model_path) for key, value in overrides.items()}
    merged.pop(_BASE_KEY, None)
    return merged


def read_model_yaml(path: Path) -> Section:
    return Section(_merge_mappings({}, _read_yaml(path), path))


def find_model_yaml(checkpoint: Path) -> Path | None:
    """Return the model YAML beside `checkpoint` or, as OpenPCDet's training leaves it, beside its `ckpt` directory."""
    for path in dict.fromkeys([checkpoint.absolute(), checkpoint.resolve()]):
        for directory in path.parents[: 2 if path.parent.name == "ckpt" else 1]:
            files = [
                file for file in sorted(directory.iterdir()) if file.suffix.lower() in _SUFFIXES and file.is_file()
            ]
            models = [file for file in files if b"CLASS_NAMES" in file.read_bytes().replace(b"\0", b"")]
            models = [file for file in models if file.stem in (path.stem, directory.parent.name)] or models
            if len(models) > 1:
                names = ", ".join(file.name for file in models)
                raise ValueError(f"{directory} holds several model YAML files ({names}): set config to one of them")
            if models:
                return models[0]
    return None
