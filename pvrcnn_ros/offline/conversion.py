"""Converts between labeled directories and bags, and checkpoints to safetensors: `pvrcnn convert`."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pvrcnn_core.datasets.labeled import is_dataset, open_dataset
from pvrcnn_core.datasets.sample import Sample
from pvrcnn_core.datasets.writing import convert_dataset, write_dataset, write_split
from pvrcnn_core.detector import Detector
from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.geometry.point_cloud import PointCloud
from pvrcnn_core.settings import StreamSettings
from pvrcnn_core.utils.outputs import write_output
from pvrcnn_core.weights.native import save_model
from pvrcnn_core.weights.sources import load_model

from ..bags.discovery import find_bags
from ..bags.reading import Bag
from ..bags.writing import BARE_SUFFIXES, check_bag_path, open_bag_writer
from .bag_samples import ExtractedSample, SampleExtractor
from .dataset_records import POINTS_TOPIC, make_dataset_records
from .inputs import PointFileReader, find_point_files, list_bag_files, list_model_files
from .previous_outputs import find_dataset_bag, find_dataset_files, write_manifest
from .progress import ProgressFactory, hide_progress
from .replay_detector import build_detector, get_column_names

_DEFAULT_LAYOUT = "custom"
_CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt")
_VALIDATION_FRACTION = 0.2  # the end of the recording: randomly drawn samples would nearly duplicate training ones


@dataclass(frozen=True)
class ConversionResult:
    sample_count: int = 0
    model_labeled_count: int = 0  # samples whose labels are the model's boxes, and need correction
    faults: list[str] = field(default_factory=list)  # the reasons why the output is incomplete


def _write_dataset_bag(samples: Sequence[Sample], path: Path, show_progress: ProgressFactory) -> None:
    with open_bag_writer(path) as write_record, show_progress("Converting", len(samples)) as advance:
        for record in make_dataset_records(samples):
            write_record(record)
            if record.topic == POINTS_TOPIC:
                advance()


def _label_point_files(
    files: Mapping[str, Path], reader: PointFileReader, detector: Detector, show_progress: ProgressFactory
) -> Iterator[ExtractedSample]:
    with show_progress("Converting", len(files)) as advance:
        for name, path in files.items():
            cloud = reader.read_file(path, get_column_names(detector))
            yield ExtractedSample(name, cloud, LabeledBoxes.from_detections(detector(cloud)), is_model_labeled=True)
            advance()


def _write_labeled_directory(
    samples: Iterable[ExtractedSample], directory: Path, layout: str, get_detector: Callable[[], Detector]
) -> ConversionResult:
    is_model_labeled = []

    def iterate_samples() -> Iterator[tuple[str, PointCloud, LabeledBoxes]]:
        for sample in samples:
            is_model_labeled.append(sample.is_model_labeled)
            yield sample.name, sample.cloud, sample.labels

    offered_classes = () if layout == _DEFAULT_LAYOUT else get_detector().class_filter.names
    names = write_dataset(directory, iterate_samples(), layout, offered_classes)
    training_count = len(names) - int(_VALIDATION_FRACTION * len(names))
    model_labeled_names = list(itertools.compress(names, is_model_labeled))
    splits = {"train": names[:training_count], "val": names[training_count:], "model_labelled": model_labeled_names}
    for split, split_names in splits.items():
        if split_names:
            write_split(directory, split, split_names)
    write_manifest(directory)
    return ConversionResult(len(names), len(model_labeled_names))


def run_conversion(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    settings: StreamSettings | None = None,
    layout: str | None = None,
    split: str = "all",
    truth: str | None = None,
    stride: int = 1,
    columns: int | None = None,
    sensor_position: Sequence[float] | None = None,
    tf_namespace: str | None = None,
    overwrite: bool = False,
    show_progress: ProgressFactory = hide_progress,
) -> ConversionResult:
    """Convert a labeled directory to a bag, a bag or point files to a labeled directory, or a checkpoint.

    A checkpoint's `output` is a .safetensors file.

    Args:
        settings: The settings of the model that labels the clouds without ground truth.
        layout: `custom`, `labelcloud` or `cvat`. With it, a labeled directory becomes a directory, not a bag.
        split: The name of a list in the directory's ImageSets, or `all`.
        truth: The bag's ground truth topic, if it has several.
        stride: Keep one cloud of a bag or of point files in this many.
        columns: The value count per point in .bin files whose values do not show it.
        sensor_position: The sensor's x, y and z in point files that are in map coordinates.
        tf_namespace: The namespace of the bag's TF topics, if it is not that of the cloud topic.
        overwrite: Replace the output of an earlier run, unless its labels were edited.

    Raises:
        ValueError: An argument is invalid, or no cloud could be converted.
        OSError: The output exists or cannot be written.
    """
    source = Path(source)
    output = Path(output)
    source.stat()
    settings = settings or StreamSettings()
    if stride < 1:
        raise ValueError(f"stride must be at least 1, not {stride}")
    model_files = list_model_files(settings)
    if source.is_file() and output.suffix == ".safetensors":
        with write_output(output, [source, *model_files], overwrite) as temporary_path:
            save_model(load_model(str(source), settings.config), temporary_path)
        return ConversionResult()
    if is_dataset(source) and layout is None:
        check_bag_path(output)
        samples = open_dataset(source, split, check_fit=False)
        with write_output(output, [sample.path for sample in samples], overwrite, find_dataset_bag) as temporary_path:
            _write_dataset_bag(samples, temporary_path, show_progress)
        return ConversionResult(len(samples))
    if output.suffix.lower() in (*BARE_SUFFIXES, ".bag", ".safetensors"):
        raise ValueError(f"{source} converts to a labeled directory, not to a {output.suffix} file")
    if is_dataset(source):
        with write_output(output, [source], overwrite, find_dataset_files) as temporary_path:
            names = convert_dataset(source, temporary_path, str(layout), split)
            write_manifest(temporary_path)
        return ConversionResult(len(names))

    layout = layout or _DEFAULT_LAYOUT
    get_detector = functools.cache(functools.partial(build_detector, settings))
    bags = find_bags(source)
    if bags == [source]:
        input_paths = list_bag_files(bags) + model_files
        with write_output(output, input_paths, overwrite, find_dataset_files) as temporary_path:
            extractor = SampleExtractor(Bag(source), settings, truth, tf_namespace, get_detector)
            extracted = extractor.extract_samples(stride, show_progress)
            result = _write_labeled_directory(extracted, temporary_path, layout, get_detector)
            if not result.sample_count:
                raise ValueError("; ".join(extractor.list_faults()))
        return replace(result, faults=extractor.list_faults())
    if bags:
        raise ValueError(f"{source} holds {len(bags)} bags; convert one at a time, such as {bags[0]}")
    if source.suffix.lower() in _CHECKPOINT_SUFFIXES:
        raise ValueError(f"{source} is a checkpoint, so the output must be a .safetensors file")
    files = dict(list(find_point_files(source).items())[::stride])
    reader = PointFileReader(columns, sensor_position, settings.intensity_field)
    with write_output(output, [*files.values(), *model_files], overwrite, find_dataset_files) as temporary_path:
        labeled = _label_point_files(files, reader, get_detector(), show_progress)
        return _write_labeled_directory(labeled, temporary_path, layout, get_detector)
