"""Chooses the output format of `run_detection`, and writes its text formats."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pvrcnn_core.datasets.kitti import Calibration, find_calibration
from pvrcnn_core.formats.label_text import format_labels
from pvrcnn_core.utils.outputs import OutputFinder, find_single_file

from ..bags.writing import BARE_SUFFIXES, check_bag_path
from .previous_outputs import find_detection_bags, find_detection_files
from .sample_results import SampleResult

_FORMATS = ("bag", "jsonl", "kitti", "labels", "png")
_SUFFIX_FORMATS = {".jsonl": "jsonl", ".json": "jsonl", ".png": "png", ".mcap": "bag", ".db3": "bag", ".bag": "bag"}


def get_bag_subdirectory(name_prefix: str) -> str:
    """Return where the output bag of the input with `name_prefix` lies in the output directory."""
    return name_prefix.replace(".bag/", "_bag/")


@dataclass
class DetectionOutput:
    """Resolves the format `auto` from the inputs, and refuses a format that cannot hold their results."""

    path: Path
    format: str
    calibration: Path | None
    files: Mapping[str, Path]  # by sample name
    bags: Mapping[str, Path]  # by the prefix of their sample names

    def __post_init__(self) -> None:
        suffix_format = _SUFFIX_FORMATS.get(self.path.suffix.lower())
        is_calibrated = bool(self.calibration) or (not self.bags and all(map(find_calibration, self.files.values())))
        if self.format == "auto":
            self.format = suffix_format or ("kitti" if is_calibrated else "labels" if self.files else "bag")
        if self.format not in _FORMATS:
            raise ValueError(f"output_format must be auto or one of {', '.join(_FORMATS)}, not '{self.format}'")
        if self.format == "bag":
            if self.files:
                raise ValueError("point files have no stamps, so their boxes cannot go in a bag; name a .jsonl file")
            if "" not in self.bags and suffix_format:
                raise ValueError("a directory of bags gives a directory of bags; name one, or a .jsonl file")
            check_bag_path(self.path)
        if self.format == "png" and (self.bags or len(self.files) != 1):
            raise ValueError("a picture shows one point file; --report draws frames of a directory or a bag")
        if self.format == "kitti" and not is_calibrated:
            raise ValueError("KITTI results are in the camera's frame: give --calib, or choose --format labels")

    @property
    def is_single_file(self) -> bool:
        if self.format == "bag":
            return self.path.suffix.lower() in BARE_SUFFIXES
        return self.format in ("jsonl", "png") or (self.path.suffix == ".txt" and len(self.files) == 1)

    def make_finder(self) -> OutputFinder:
        """Return the function that finds an earlier run's files at `path`."""
        if self.format in ("jsonl", "png") or (self.is_single_file and self.path.is_dir()):
            return find_single_file
        if self.format == "bag":
            return partial(find_detection_bags, [get_bag_subdirectory(prefix) for prefix in self.bags])
        return partial(find_detection_files, {Path(name).parent for name in self.files} | set(map(Path, self.bags)))

    def write_text(self, results: Sequence[SampleResult], path: Path) -> None:
        if self.format == "jsonl":
            path.write_text("".join(result.to_json() + "\n" for result in results))
            return
        file_counts = Counter[Path]()
        for result in results:
            file = path if len(results) == 1 and path.suffix == ".txt" else path / f"{result.name}.txt"
            if file != path and result.name not in self.files and (self.format == "kitti" or file.exists()):
                file = file.with_name(f"{file_counts[file.parent]:06}.txt")  # KITTI numbers them; stamps can repeat
            file_counts[file.parent] += 1
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(self._format_lines(result), "utf-8")

    def _format_lines(self, result: SampleResult) -> str:
        detections = result.detections
        if self.format != "kitti":
            return format_labels(detections, with_scores=True)
        calibration_path = self.calibration or find_calibration(self.files[result.name])
        assert calibration_path is not None
        calibration = Calibration.read(calibration_path)
        return calibration.to_annotations(detections).format_lines()
