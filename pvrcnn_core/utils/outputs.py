"""Writes a command's output without losing an input or a file that the command did not write."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .files import make_temporary_path, sync_file

# Given an existing output path, returns the files there that an earlier run of the same command wrote.
OutputFinder = Callable[[Path], Iterable[Path]]

_REPORT_SUFFIX = ".html"  # no command reads such a file, so it is replaceable inside an input directory


def find_single_file(path: Path) -> list[Path]:
    """The `OutputFinder` of a command that writes one file."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory, and this output is a file; choose another output")
    return [path]


def make_glob_finder(*patterns: str) -> OutputFinder:
    """Return the `OutputFinder` of a command that writes a directory of files that match `patterns`."""
    return lambda directory: [path for pattern in patterns for path in directory.glob(pattern)]


def _make_exists_error(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} exists; choose another output or pass --overwrite")


def make_foreign_file_error(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} was not written by this command, so --overwrite does not replace it; move it or choose another output"
    )


def check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    """Raise ValueError if the output `path` is one of `inputs` or a directory above one."""
    target = path.resolve()
    if any(input_path.resolve().is_relative_to(target) for input_path in inputs):
        raise ValueError(f"{path} is or holds the input; choose another output")


def check_output(
    path: Path | None,
    inputs: Iterable[Path] = (),
    overwrite: bool = False,
    find_previous: OutputFinder = find_single_file,
) -> list[Path]:
    """Raise unless the output can be written at `path`. Return the existing files that it replaces.

    `inputs` are the files and directories that the command reads.
    """
    if path is None or not os.path.lexists(path):
        return []
    resolved_inputs = {input_path.resolve() for input_path in inputs}
    check_not_input(path, resolved_inputs)
    if not overwrite:
        raise _make_exists_error(path)
    if not path.is_dir() and not path.is_file():
        raise ValueError(f"{path} is neither a regular file nor a directory; choose another output")
    previous_files = list(find_previous(path))
    if path.is_file() and not previous_files:
        raise make_foreign_file_error(path)
    for file in previous_files:
        if file.suffix != _REPORT_SUFFIX and not resolved_inputs.isdisjoint(file.resolve().parents):
            raise ValueError(f"{file} is part of the input; choose another output")
    return previous_files


def _rename_exclusively(source: Path, target: Path) -> None:
    """Rename `source`, or raise FileExistsError. Creating `target` first makes the check atomic."""
    is_directory = source.is_dir()
    if is_directory:
        target.mkdir()
    else:
        target.touch(exist_ok=False)
    try:
        source.replace(target)
    except BaseException:
        if source.exists():
            with suppress(OSError):
                (target.rmdir if is_directory else target.unlink)()
        raise


def _merge_directory(source: Path, directory: Path, previous_files: Collection[Path]) -> None:
    """Replace `previous_files` in `directory` with the files of `source`. An exception restores them."""
    moves = {file: directory / file.relative_to(source) for file in source.rglob("*") if file.is_file()}
    for target in sorted(set(moves.values()) - set(previous_files)):
        if os.path.lexists(target):
            raise make_foreign_file_error(target)
    backup_directory = Path(tempfile.mkdtemp(dir=source.parent))
    backups = {file: backup_directory / str(index) for index, file in enumerate(previous_files)}
    try:
        for file, backup in backups.items():
            file.replace(backup)
        for file, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            _rename_exclusively(file, target)
    except BaseException:
        for file, target in moves.items():
            if not file.exists():
                target.unlink()
        for file, backup in backups.items():
            if os.path.lexists(backup):
                backup.replace(file)
        raise
    for parent in sorted({file.parent for file in previous_files} - {directory}, reverse=True):
        with suppress(OSError):  # it is not empty
            parent.rmdir()


@contextmanager
def write_output(
    path: Path,
    inputs: Iterable[Path] = (),
    overwrite: bool = False,
    find_previous: OutputFinder = find_single_file,
) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which moves to `path` once the block completes.

    `check_output` runs before the block and again at commit time. In an existing directory, only the files that
    `find_previous` returns are replaced; all others stay.
    """
    inputs = list(inputs)
    check_output(path, inputs, overwrite, find_previous)
    with make_temporary_path(path) as temporary_path:
        yield temporary_path
        if temporary_path.is_file():
            sync_file(temporary_path)
        previous_files = check_output(path, inputs, overwrite, find_previous)
        if not os.path.lexists(path):
            _rename_exclusively(temporary_path, path)
        elif not overwrite:
            raise _make_exists_error(path)
        elif temporary_path.is_dir() and path.is_dir():
            _merge_directory(temporary_path, path, previous_files)
        else:
            temporary_path.replace(path.resolve())
