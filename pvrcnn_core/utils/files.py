"""Package files, YAML files and atomic writes."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def find_config_file(name: str) -> Path:
    """Return the path of config/`name`, in a checkout or in a pip or colcon installation."""
    package = Path(__file__).resolve().parents[1]
    directories = [package.parent / "config", *(root / "share/pvrcnn_ros/config" for root in package.parents)]
    for directory in directories:
        if (directory / name).is_file():
            return directory / name
    raise FileNotFoundError(f"config/{name} is missing from this installation")


def read_yaml(path: Path) -> Any:
    """Parse `path` with libyaml, as ROS does."""
    content = path.read_bytes()
    try:
        return yaml.load(content, yaml.CSafeLoader)
    except yaml.YAMLError as error:
        hint = "; indent with spaces, not tabs" if b"\t" in content else ""
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}{hint}") from error


@contextmanager
def make_temporary_path(path: Path) -> Iterator[Path]:
    """Yield a hidden path with the name and the file system of `path`, and remove it on exit.

    A full disk is reported with `path` as the file name.
    """
    target = path.resolve()
    directory = target if target.is_dir() else target.parent
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".pvrcnn-", suffix=".partial", dir=directory) as temporary_directory:
            yield Path(temporary_directory, path.name or target.name)
    except OSError as error:
        if error.errno in NO_SPACE_ERRORS and (error.filename is None or ".partial" in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def sync_file(path: Path) -> None:
    """Flush `path` to the disk, so that a power loss after a rename cannot leave it empty."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces the file `path` once the block completes.

    It is for files that the caller owns. `outputs.write_output` is for a path that a user names.
    """
    with make_temporary_path(path) as temporary_path:
        yield temporary_path
        if temporary_path.is_file():
            sync_file(temporary_path)
        temporary_path.replace(path.resolve())
