import os
from pathlib import Path

import pytest

from pvrcnn_core.utils.outputs import check_output, make_glob_finder, write_output

FIND_RESULTS = make_glob_finder("*.out", "part*/*.out")


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*") if path.is_file()}


def test_overwrite_replaces_previous_output_and_keeps_other_files(tmp_path):
    write_files(tmp_path, {"a.out": "old", "part1/stale.out": "old", "notes.txt": "mine"})
    with write_output(tmp_path, [], True, FIND_RESULTS) as temporary_path:
        write_files(temporary_path, {"a.out": "new", "part0/b.out": "new"})
    assert read_files(tmp_path) == {"a.out": "new", "part0/b.out": "new", "notes.txt": "mine"}
    assert sorted(os.listdir(tmp_path)) == ["a.out", "notes.txt", "part0"]


def test_name_collision_with_foreign_file_changes_nothing(tmp_path):
    contents = {"a.out": "old", "notes.txt": "mine"}
    write_files(tmp_path, contents)
    with (
        pytest.raises(FileExistsError, match=r"notes\.txt was not written by this command"),
        write_output(tmp_path, [], True, FIND_RESULTS) as temporary_path,
    ):
        write_files(temporary_path, {"a.out": "new", "notes.txt": "new"})
    assert read_files(tmp_path) == contents


def test_failure_during_commit_restores_previous_output(tmp_path):
    contents = {"a.out": "old", "part0": "a file where the output has a directory"}
    write_files(tmp_path, contents)
    with pytest.raises(FileExistsError), write_output(tmp_path, [], True, FIND_RESULTS) as temporary_path:
        write_files(temporary_path, {"a.out": "new", "part0/b.out": "new"})
    assert read_files(tmp_path) == contents


@pytest.mark.parametrize("appeared", ["out", "out/notes.txt"])
@pytest.mark.parametrize("written", ["out", "out/a.out"])
def test_path_created_during_run_is_kept(tmp_path, appeared, written):
    with pytest.raises(FileExistsError), write_output(tmp_path / "out") as temporary_path:
        write_files(temporary_path.parent, {written: "new"})
        write_files(tmp_path, {appeared: "mine"})
    assert read_files(tmp_path) == {appeared: "mine"}


@pytest.mark.parametrize("output", ["data", "data/scan.bin", "link", "data/../data/scan.bin", "."])
def test_input_is_refused_as_output(tmp_path, output):
    write_files(tmp_path, {"data/scan.bin": "points"})
    (tmp_path / "link").symlink_to("data/scan.bin")
    with pytest.raises(ValueError, match="the input"):
        check_output(tmp_path / output, [tmp_path / "data"], overwrite=True)


def test_device_file_is_refused_as_output():
    with pytest.raises(ValueError, match="neither a regular file"):
        check_output(Path(os.devnull), overwrite=True)
