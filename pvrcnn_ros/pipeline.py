"""From cloud messages to results: synchronization, decoding and the core's CloudStream. For the node and for bags."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

from pvrcnn_core.detector import Detector
from pvrcnn_core.geometry.point_cloud import PointCloud
from pvrcnn_core.settings import StreamSettings
from pvrcnn_core.stream.cloud_stream import CloudStream
from pvrcnn_core.stream.object_points import find_object_points
from pvrcnn_core.stream.results import StampedDetections
from pvrcnn_core.stream.synchronizer import CloudSynchronizer, SynchronizedGroup

from .conversions.clouds import decode_cloud, remove_points
from .conversions.factory import MessageFactory
from .conversions.headers import get_frame_id, get_stamp_ns
from .tf_buffer import TransformBuffer


@dataclass
class CloudGroup:
    """The PointCloud2 messages of one detection pass. They are decoded on first use, and broken ones are removed."""

    messages: list[Any]
    warnings: tuple[str, ...] = ()
    clouds: list[PointCloud] = field(default_factory=list)
    decoding_s: float = 0.0

    @property
    def primary(self) -> Any:
        return self.messages[0]


class Pipeline:
    """`add_message` and `flush_groups` may run on one thread while the other methods run on another."""

    def __init__(
        self, detector: Detector, settings: StreamSettings, transforms: TransformBuffer, topics: Sequence[str] = ()
    ) -> None:
        self.detector = detector
        self.settings = settings
        self.transforms = transforms
        self.stream = CloudStream(detector, settings, transforms)
        self.reset_synchronizer(topics)

    def reset_synchronizer(self, topics: Sequence[str]) -> None:
        self._synchronizer: CloudSynchronizer[Any] = CloudSynchronizer(topics)

    def add_message(self, topic: str, message: Any) -> list[CloudGroup]:
        """Return the groups that the PointCloud2 `message` completes, oldest first."""
        return _to_cloud_groups(
            self._synchronizer.add_cloud(topic, get_frame_id(message), get_stamp_ns(message), message)
        )

    def flush_groups(self) -> list[CloudGroup]:
        """Return the groups that still wait for a sensor. Call it when the input ends or pauses."""
        return _to_cloud_groups(self._synchronizer.flush_groups())

    def is_ready(self, group: CloudGroup) -> bool:
        """Return whether `group` has no transform left to wait for."""
        return self.stream.is_ready(self._decode_group(group))

    def accumulate_group(self, group: CloudGroup) -> None:
        """Add `group` to the sweeps, without inference."""
        self.stream.add_clouds(self._decode_group(group))

    def process_group(self, group: CloudGroup) -> StampedDetections:
        """Raises ValueError, with the cause, if `group` cannot give correct boxes."""
        result = self.stream.process_clouds(self._decode_group(group))
        detections = replace(
            result.detections,
            seconds={"decoding": group.decoding_s, **result.detections.seconds},
            warnings=result.detections.warnings + group.warnings,
        )
        is_own_frame = not self.settings.target_frame and result.frame_id == get_frame_id(group.primary)
        frame_id = group.primary.header.frame_id if is_own_frame else result.frame_id  # keeps a leading slash
        return replace(result, frame_id=frame_id, detections=detections)

    def process_message(self, message: Any) -> StampedDetections:
        """Detect in one PointCloud2 alone."""
        return self.process_group(CloudGroup([message]))

    def _decode_group(self, group: CloudGroup) -> list[PointCloud]:
        if group.clouds:
            return group.clouds
        start_time = perf_counter()
        messages = []
        errors = []
        for message in group.messages:
            try:
                group.clouds.append(decode_cloud(message, self.settings.intensity_field))
                messages.append(message)
            except ValueError as error:
                errors.append(error)
                group.warnings += (f"detecting without the sensor in frame '{get_frame_id(message)}': {error}",)
        if not messages:
            raise errors[0]
        group.messages = messages
        group.decoding_s = perf_counter() - start_time
        return group.clouds


def _to_cloud_groups(groups: Sequence[SynchronizedGroup]) -> list[CloudGroup]:
    return [CloudGroup(group.items, group.warnings) for group in groups]


def make_background_message(new: MessageFactory, group: CloudGroup, result: StampedDetections) -> Any:
    """Return the cloud that gave `result` its stamp, without the objects' points."""
    assert result.source_points is not None
    return remove_points(new, group.messages[result.source_points.cloud_index], find_object_points(result))
