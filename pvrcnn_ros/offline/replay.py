"""Plays a recording's messages in order, each after the transforms that it needs."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from pvrcnn_core.settings import StreamSettings
from pvrcnn_core.stream.poses import LATEST_STAMP, MissingTransformError
from pvrcnn_core.utils.limits import MAX_DECOMPRESSED_BYTES
from pvrcnn_core.utils.types import Array

from ..bags.reading import Bag
from ..bags.records import Record
from ..bags.transforms import RecordedTransforms, is_static_topic
from ..conversions.clouds import decode_transformed_points
from ..conversions.headers import get_frame_id, get_stamp_ns
from ..tf_buffer import TransformBuffer

_MIN_UPRIGHT_COSINE = 0.94  # 20 degrees of tilt
_MAX_DELAYED_BYTES = 2 * MAX_DECOMPRESSED_BYTES


class Replay:
    """One pass over one recording. `fault_counts` counts the messages that were skipped, by cause."""

    def __init__(self, settings: StreamSettings, transforms: RecordedTransforms) -> None:
        self.settings = settings
        self.tf_topics = transforms.topic_names
        self.tf_buffer = TransformBuffer()
        self.fault_counts = Counter[str]()
        for record in transforms.static_records:
            self._add_transforms(record)
        self.fault_counts.clear()  # those records are read again in their turn

    def decode_records(self, records: Iterable[Record], topic_names: Collection[str]) -> Iterator[tuple[Record, Any]]:
        """Yield every record with its message if it is on one of `topic_names`, and otherwise with None.

        A record is delayed until the transforms of the next `transform_timeout` seconds have been read.
        """
        delay_ns = 1e9 * self.settings.transform_timeout if self.tf_topics else 0
        delayed: deque[Record] = deque()
        delayed_bytes = 0
        for record in records:
            if record.topic.name in self.tf_topics:
                self._add_transforms(record)
            delayed.append(record)
            delayed_bytes += record.memory_bytes
            while delayed and (
                abs(record.log_time_ns - delayed[0].log_time_ns) >= delay_ns or delayed_bytes > _MAX_DELAYED_BYTES
            ):
                delayed_bytes -= delayed[0].memory_bytes
                yield self._decode_if_selected(delayed.popleft(), topic_names)
        while delayed:
            yield self._decode_if_selected(delayed.popleft(), topic_names)

    def _add_transforms(self, record: Record) -> None:
        if (message := self._decode_record(record)) is not None:
            self.tf_buffer.add_message(message, static=is_static_topic(record.topic.name))

    def _decode_if_selected(self, record: Record, topic_names: Collection[str]) -> tuple[Record, Any]:
        return record, self._decode_record(record) if record.topic.name in topic_names else None

    def _decode_record(self, record: Record) -> Any:
        try:
            return record.deserialize_message()
        except ValueError as error:
            self.fault_counts[str(error)] += 1
            return None

    def get_upright_frame(self, frame_id: str) -> str:
        """Return the frame for boxes with only a yaw: `frame_id`, or `base_frame` if it is tilted or a world frame."""
        base_frame = self.settings.base_frame.lstrip("/")
        try:
            is_upright = self.tf_buffer.get_pose(base_frame, frame_id, LATEST_STAMP)[2, 2] > _MIN_UPRIGHT_COSINE
        except MissingTransformError:
            return frame_id
        is_world_frame = frame_id in self.tf_buffer.get_ancestor_frames(base_frame)
        return frame_id if is_upright and not is_world_frame else base_frame

    def get_message_pose(self, target_frame: str, message: Any) -> Array | None:
        """Return the (4, 4) transform from the frame of `message` at its stamp, or count a fault and return None."""
        try:
            return self.tf_buffer.get_pose(target_frame, get_frame_id(message), get_stamp_ns(message))
        except MissingTransformError as error:
            self.fault_counts[f"message skipped: {error}"] += 1
            return None

    def decode_points(self, target_frame: str, message: Any) -> Array | None:
        """Return the (N, 4) points of a cloud `message` in `target_frame`, or count a fault and return None."""
        if (pose := self.get_message_pose(target_frame, message)) is None:
            return None
        try:
            return decode_transformed_points(message, self.settings.intensity_field, pose).astype("float32")
        except ValueError as error:
            self.fault_counts[f"cloud refused: {error}"] += 1
            return None

    def list_faults(self, bag: Bag) -> list[str]:
        """Return the reasons why the result for `bag` is incomplete."""
        counted_faults = [f"{bag.path}: {text} ({count} times)" for text, count in self.fault_counts.items()]
        return bag.read_errors + counted_faults
