"""Pairs labels with detections for bags."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pvrcnn_core.detector import Detector
from pvrcnn_core.evaluation.matching import EvaluationSample
from pvrcnn_core.evaluation.tracking import TrackingSample
from pvrcnn_core.settings import StreamSettings
from pvrcnn_core.stream.results import MAX_STAMP_GAP_S, StampedDetections
from pvrcnn_core.utils import distributed

from ..bags.discovery import find_bags
from ..bags.reading import Bag
from ..bags.records import DETECTIONS_TOPIC, Record, Topic
from ..bags.transforms import find_transforms
from ..bags.types import new_message
from ..conversions.clouds import CLOUD_TYPES
from ..conversions.detections import DETECTIONS_TYPE, make_detections_message, make_label_detections
from ..conversions.headers import get_frame_id, get_stamp_ns
from .annotations import BagAnnotations, StampedBoxes, read_label_directory
from .background_io import prefetch_records
from .evaluation_inputs import EvaluationInputs
from .inputs import read_bag_points
from .output_formats import get_bag_subdirectory
from .progress import ProgressFactory
from .replay import Replay
from .replay_detector import ReplayDetector
from .sample_results import read_results_file

_SAVED_TOPIC = Topic("saved detections", DETECTIONS_TYPE)  # no recorded topic has such a name
_MAX_LATENCY_S = 60  # a longer time from stamp to recording means another clock


def _read_saved_records(path: Path, prefix: str) -> Iterator[Record]:
    """Yield the detections for the bag with `prefix`, from a .jsonl file or another bag."""
    if bags := find_bags(path):
        bag = Bag(path / get_bag_subdirectory(prefix) if prefix else bags[0])
        has_own_topic = DETECTIONS_TOPIC.name in bag.get_topic_names(DETECTIONS_TYPE)
        name = bag.select_topic([DETECTIONS_TYPE], DETECTIONS_TOPIC.name if has_own_topic else None, "--detections")
        for record in bag.read_records([name]):
            yield record._replace(topic=record.topic._replace(name=_SAVED_TOPIC.name))
        if bag.read_errors:
            raise ValueError(bag.read_errors[0])
        return
    results = [result for result in read_results_file(path) if result.name.startswith(prefix)]
    if any("stamp" not in result.metadata for result in results):
        raise ValueError(f"{path} has no stamps, so it cannot be paired with a bag")
    for result in sorted(results, key=lambda result: result.metadata["stamp"]):
        frame_id = str(result.metadata.get("frame_id", ""))
        ids = result.metadata.get("ids")
        if ids is not None and not (isinstance(ids, list) and len(ids) == len(result.detections.boxes)):
            raise ValueError(f"{path}: frame {result.name} needs one id per box")
        stamped = StampedDetections(result.metadata["stamp"], frame_id, make_label_detections(result.detections), ids)
        yield Record.from_message(_SAVED_TOPIC, stamped.stamp_ns, make_detections_message(new_message, stamped))


def _build_sequences(
    prefix: str, pairs: Sequence[tuple[StampedBoxes, StampedBoxes | None]]
) -> list[list[TrackingSample]]:
    """Split the pairs where the tracker resets. The result is empty unless all labels and detections have ids."""
    sequences: list[list[TrackingSample]] = []
    for labels, detections in pairs:
        if detections is None:
            continue
        if labels.tracks is None or detections.tracks is None:
            return []
        seconds = labels.stamp_ns / 1e9
        if not sequences or not 0 < seconds - sequences[-1][-1].seconds < MAX_STAMP_GAP_S:
            sequences.append([])
        name = f"{prefix}{detections.stamp_ns}"
        sequences[-1].append(TrackingSample(name, seconds, labels.tracks, detections.tracks, labels.pose))
    return sequences


@dataclass
class _BagPass:
    """Collects the labels, detections and cloud stamps of one bag."""

    annotations: BagAnnotations
    replay_detector: ReplayDetector | None
    cloud_topics: Sequence[str]
    truth_topic: str | None
    detections_topic: str | None

    def __post_init__(self) -> None:
        self.cloud_stamps_ns: list[int] = []
        self.latencies: list[float] = []

    def collect_messages(self, messages: Iterable[tuple[Record, Any]], advance: Callable[[], None]) -> None:
        for record, message in messages:
            if message is None:
                continue
            if record.topic.name == self.truth_topic:
                self.annotations.add_labels(message)
            if record.topic.name == self.detections_topic:
                self.annotations.add_recorded_detections(message)
                if 0 < (latency := (record.log_time_ns - get_stamp_ns(message)) / 1e9) < _MAX_LATENCY_S:
                    self.latencies.append(latency)
                advance()
            if record.topic.name in self.cloud_topics[:1]:
                self.cloud_stamps_ns.append(get_stamp_ns(message))
            if record.topic.name in self.cloud_topics and self.replay_detector:
                self._add_results(self.replay_detector.add_cloud(record.topic.name, message))
                advance()
        if self.replay_detector:
            self._add_results(self.replay_detector.flush_clouds())

    def _add_results(self, processed: Iterable[tuple[Any, StampedDetections]]) -> None:
        for cloud_message, result in processed:
            self.annotations.add_result(cloud_message, result)
            self.latencies.append(sum(result.detections.seconds.values()))


@dataclass
class BagPairing:
    source: Detector | str  # of the detections: the model, a topic, or the path of a bag or .jsonl file
    truth: str | None  # a topic or a label directory
    settings: StreamSettings
    tf_namespace: str | None
    show_progress: ProgressFactory

    def pair_bags(self, bags: Mapping[str, Path]) -> EvaluationInputs:
        """Process this process's shard of `bags`, and return the merged inputs of all processes."""
        parts = []
        for prefix, path in distributed.shard_items(list(bags.items())):
            try:
                parts.append(self._pair_bag(prefix, Bag(path)))
            except ValueError as error:  # the other bags still count
                if len(bags) == 1:
                    raise
                parts.append(EvaluationInputs(faults=[str(error)]))
        merged = EvaluationInputs(read_points=partial(read_bag_points, bags, self.settings, self.tf_namespace))
        for part in distributed.gather_items(parts):
            merged.samples += part.samples
            merged.unanswered += part.unanswered
            merged.unpaired_detection_count += part.unpaired_detection_count
            merged.latencies += part.latencies
            merged.sequences += part.sequences
            merged.faults += part.faults
        return merged

    def _select_detections_topic(self, bag: Bag) -> str | None:
        if isinstance(self.source, Detector):
            return None
        if Path(self.source).exists():
            return _SAVED_TOPIC.name
        return bag.select_topic([DETECTIONS_TYPE], self.source, "--detections")

    def _pair_bag(self, prefix: str, bag: Bag) -> EvaluationInputs:
        label_directory = Path(self.truth, prefix) if self.truth and Path(self.truth).is_dir() else None
        detections_topic = self._select_detections_topic(bag)
        truth_topic = None if label_directory else bag.select_truth_topic(self.truth, detections_topic)
        reads_clouds = detections_topic is None or label_directory is not None
        cloud_topics = []
        if reads_clouds or self.settings.input_topics or len(bag.get_topic_names(*CLOUD_TYPES)) == 1:
            cloud_topics = bag.select_cloud_topics(self.settings.input_topics)
        reference_topic = cloud_topics[0] if cloud_topics else str(truth_topic)
        replay = Replay(
            replace(self.settings, target_frame=""), find_transforms(bag, reference_topic, self.tf_namespace)
        )
        annotations = BagAnnotations(replay, get_frame_id(bag.read_first_message(reference_topic)))
        replay_detector = (
            ReplayDetector(self.source, replay, cloud_topics) if isinstance(self.source, Detector) else None
        )
        bag_pass = _BagPass(annotations, replay_detector, cloud_topics, truth_topic, detections_topic)

        topic_names = {*(cloud_topics if reads_clouds else ()), *filter(None, (truth_topic, detections_topic))}
        records: Iterable[Record] = prefetch_records(bag.read_records({*topic_names, *replay.tf_topics}))
        if detections_topic == _SAVED_TOPIC.name:
            saved_records = _read_saved_records(Path(str(self.source)), prefix)
            records = heapq.merge(records, saved_records, key=lambda record: record.log_time_ns)
        counted_topics = cloud_topics if replay_detector else [reference_topic]
        with self.show_progress("Scoring", bag.count_messages(*counted_topics)) as advance:
            bag_pass.collect_messages(replay.decode_records(records, topic_names), advance)
        if replay_detector:
            replay_detector.log_warnings(bag.path)
        if label_directory:
            annotations.labels = read_label_directory(label_directory, bag_pass.cloud_stamps_ns)

        pairs, unpaired_count = annotations.pair_by_stamp()
        inputs = EvaluationInputs([], [], unpaired_count, bag_pass.latencies, replay.list_faults(bag))
        inputs.sequences = _build_sequences(prefix, pairs)
        for labels, detections in pairs:
            if detections is None:
                inputs.add_unanswered(f"{prefix}{labels.stamp_ns}", labels.boxes)
            else:
                inputs.samples.append(
                    EvaluationSample(f"{prefix}{detections.stamp_ns}", labels.boxes, detections.boxes)
                )
        return inputs
