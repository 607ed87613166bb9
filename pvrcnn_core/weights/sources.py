"""Resolves the name or the path of weights, and loads them."""

from __future__ import annotations

import hashlib
import http.client
import logging
import os
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from ..utils.files import write_atomically
from . import native
from .architecture import Architecture
from .checkpoints import get_tensors, import_checkpoint, is_mmdetection3d
from .openpcdet_config import read_architecture
from .openpcdet_yaml import find_model_yaml
from .pickles import read_checkpoint

BUNDLED = Path(__file__).with_name("robot.safetensors")
OPEN = Path(__file__).with_name("open.safetensors")
KITTI_URL = (
    "https://download.openmmlab.com/mmdetection3d/v1.1.0_models/pv_rcnn/pv_rcnn_8xb2-80e_kitti-3d-3class/"
    "pv_rcnn_8xb2-80e_kitti-3d-3class_20221117_234428-b384d22f.pth"
)
_KITTI = "kitti"
_PUBLISHED_FILE_NAMES = ("pv_rcnn_8369.pth", KITTI_URL.rsplit("/", 1)[1])
_TRAINING_KEY = "optimizer_state"  # OpenPCDet's training saves it, and its published checkpoints omit it
_DOWNLOAD_TIMEOUT = 30
_BLOCK_SIZE = 1 << 18

_log = logging.getLogger("pvrcnn")


def download_checkpoint(url: str) -> Path:
    """Return the cached copy of the file at `url`, whose name ends in the start of its SHA-256."""
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pvrcnn", url.rsplit("/", 1)[1])
    if path.is_file():
        return path
    digest = hashlib.sha256()
    progress = Progress(*Progress.get_default_columns(), DownloadColumn(), console=Console(stderr=True))
    try:
        with (
            write_atomically(path) as temporary_path,
            temporary_path.open("wb") as file,
            urllib.request.urlopen(url, timeout=_DOWNLOAD_TIMEOUT) as response,
            progress,
        ):
            task = progress.add_task("Downloading weights", total=response.length)
            while block := response.read(_BLOCK_SIZE):
                file.write(block)
                digest.update(block)
                progress.advance(task, len(block))
            if not digest.hexdigest().startswith(path.stem.rsplit("-", 1)[1]):
                raise OSError("it is truncated or altered: its SHA-256 does not match its name")
    except (OSError, http.client.HTTPException) as error:
        raise OSError(f"could not download {url} to {path}: {error}") from error
    return path


def _resolve_weights(weights: str) -> Path:
    name = weights.lower()
    if name == _KITTI:
        return download_checkpoint(KITTI_URL)
    path = {"bundled": BUNDLED, "open": OPEN}.get(name, Path(weights).expanduser())
    if not path.is_file():
        raise FileNotFoundError(f"weights '{weights}' are neither a file nor the name 'bundled', 'open' or 'kitti'")
    return path


def _load_checkpoint(path: Path, config: str) -> native.Model:
    """A checkpoint stores no settings, so they come from `config`, a YAML beside it, or the published KITTI model."""
    content = read_checkpoint(path)
    tensors = get_tensors(content)
    if config.lower() == _KITTI:
        return import_checkpoint(tensors, Architecture())
    if is_mmdetection3d(tensors):
        if config:
            raise ValueError("config takes an OpenPCDet YAML, but this is an MMDetection3D checkpoint")
    elif yaml_path := Path(config).expanduser() if config else find_model_yaml(path):
        architecture = read_architecture(yaml_path)
        try:
            return import_checkpoint(tensors, architecture)
        except ValueError as error:
            raise ValueError(f"it does not match {yaml_path}: {error}") from error
    if path.name in _PUBLISHED_FILE_NAMES:
        return import_checkpoint(tensors, Architecture())
    advice = "set config to its OpenPCDet model YAML, or to 'kitti' if it has the published KITTI settings"
    if isinstance(content, Mapping) and _TRAINING_KEY in content:
        raise ValueError(f"it comes from a training run and has no model YAML beside it: {advice}")
    try:
        model = import_checkpoint(tensors, Architecture())
    except ValueError as error:
        raise ValueError(f"it is not the published KITTI model ({error}): {advice}") from error
    _log.warning("Assuming KITTI's range, voxel size and anchors for %s, which has no model YAML: %s.", path, advice)
    return model


def load_model(weights: str, config: str = "") -> native.Model:
    """Load `weights`: a name or a file. `config` is the OpenPCDet model YAML of a .pth file, or "kitti"."""
    path = _resolve_weights(weights)
    with path.open("rb") as file:
        header = file.read(64)
    try:
        if header[8:9] == b"{":
            if config:
                raise ValueError("config applies to a .pth checkpoint; a .safetensors file holds its own settings")
            return native.read_model(path)
        if header.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer; run 'git lfs pull'")
        if header.lstrip().startswith(b"<"):
            raise ValueError("it is an HTML page, probably from a failed download; download it again")
        return _load_checkpoint(path, config)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
