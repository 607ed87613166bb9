"""From synchronized clouds to detections and tracks. The node and the bag tools share it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..detector import Detector
from ..geometry.detections import Detections
from ..geometry.point_cloud import INTENSITY, PointCloud
from ..preprocessing.sensor_state import SensorState
from ..settings import StreamSettings
from ..utils.types import Array
from .deskew import load_transform_kernel
from .frames import FrameResolver
from .merging import CloudMerger, MergedCloud
from .poses import PoseProvider
from .results import MAX_STAMP_GAP_S, StampedDetections
from .sensor_state_filter import SensorStateFilter
from .sweeps import ObjectMotions, SweepAccumulator
from .tracker import WEAK_THRESHOLD_SCALE, Tracker


class CloudStream:
    """Holds all temporal state, and resets it when a stamp repeats, runs backward or jumps by `MAX_STAMP_GAP_S`."""

    def __init__(self, detector: Detector, settings: StreamSettings, poses: PoseProvider) -> None:
        self.detector = detector
        self.settings = settings
        field_names = list(dict.fromkeys([INTENSITY, *detector.config.point_fields]))
        self._merger = CloudMerger(FrameResolver(poses, settings), settings, field_names)
        self._sweeps = SweepAccumulator(settings.sweep_count, field_names)
        self._state_filter = SensorStateFilter()
        self._tracker = Tracker()
        self._uses_tracker = settings.tracking or settings.sweep_count > 1  # sweeps need the objects' motion
        self._previous: MergedCloud | None = None
        self._motions: ObjectMotions | None = None
        self._tracked_stamp_ns = 0
        self._tracked_odometry: tuple[str | None, bool] = (None, False)  # the frame, and whether it was current
        self._to_tracking_frame: Array | None = None

    def warm_up(self) -> None:
        """Compile or load the stream's kernels, so that no cloud waits for them."""
        load_transform_kernel()
        if self._uses_tracker:
            tracker = Tracker()
            detections = Detections(np.ones((1, 7)), np.ones(1, np.float32), [""], np.eye(3)[None], np.eye(6)[None])
            for _ in range(2):
                tracker.update_tracks(detections, np.ones(1, bool), 0.1)

    def is_ready(self, clouds: Sequence[PointCloud]) -> bool:
        """Return whether waiting for more transforms would not change the result for `clouds`."""
        return self._merger.is_ready(clouds)

    def add_clouds(self, clouds: Sequence[PointCloud]) -> MergedCloud:
        """Deskew, merge and accumulate `clouds` without inference. Raises ValueError if none is usable."""
        merged = self._merger.merge_clouds(clouds)
        self._reset_discontinuous_state(merged)
        if self.settings.sweep_count > 1:
            if merged.to_odometry is None:
                self._sweeps.clear_sweeps()
            self._sweeps.add_sweep(merged.cloud, np.eye(4) if merged.to_odometry is None else merged.to_odometry)
        return merged

    def get_accumulated_cloud(self) -> PointCloud:
        """Return the newest merged cloud with its earlier sweeps. Requires `sweep_count` above 1."""
        return self._sweeps.accumulate_sweeps(self._motions)

    def process_clouds(self, clouds: Sequence[PointCloud]) -> StampedDetections:
        """Detect in one cloud of each sensor. Raises ValueError, with the cause, if no correct result is possible."""
        start_time = time.perf_counter()
        merged = self.add_clouds(clouds)
        cloud = self.get_accumulated_cloud() if self.settings.sweep_count > 1 else merged.cloud
        merged_time = time.perf_counter()
        sensor_state = self._state_filter(self.detector.estimate_sensor_state(cloud, merged.up))
        estimated_time = time.perf_counter()
        if self._uses_tracker:
            result = self._detect_and_track(cloud, sensor_state, merged)
        else:
            result = StampedDetections(
                cloud.stamp_ns, merged.output_frame, self.detector.detect_objects(cloud, sensor_state)
            )

        detections = result.detections
        if not np.array_equal(merged.source_points.to_output, np.eye(4)):
            detections = detections.apply_transform(merged.source_points.to_output)
        seconds = {
            "merging": merged_time - start_time,
            "adaptation": estimated_time - merged_time,
            **detections.seconds,
        }
        detections = replace(detections, seconds=seconds, warnings=detections.warnings + self._list_warnings(merged))
        return replace(result, detections=detections, source_points=merged.source_points)

    def _list_warnings(self, merged: MergedCloud) -> tuple[str, ...]:
        warnings = list(merged.warnings)
        if merged.odometry_error and self.settings.tracking:
            warnings.append(f"odometry is stale, so tracks have no velocity: {merged.odometry_error}")
        if merged.to_odometry is None and self.settings.sweep_count > 1:
            cause = (
                merged.odometry_error or f"no transform links '{merged.cloud.frame_id}' to '{self.settings.odom_frame}'"
            )
            warnings.append(f"sweep_count has no effect without odometry: {cause}")
        if not merged.output_frame:
            warnings.append("the cloud has no frame_id, so RViz cannot display its boxes")
        return tuple(warnings)

    def _reset_discontinuous_state(self, merged: MergedCloud) -> None:
        previous = self._previous
        self._previous = merged
        if previous is None:
            return
        is_continuous = 0 < (merged.cloud.stamp_ns - previous.cloud.stamp_ns) / 1e9 < MAX_STAMP_GAP_S
        has_same_sensors = (
            merged.cloud.frame_id == previous.cloud.frame_id
            and (merged.up is None) == (previous.up is None)
            and len(merged.cloud.sensor_origins) == len(previous.cloud.sensor_origins)
        )
        has_same_odometry = (
            merged.odometry_frame == previous.odometry_frame
            and merged.to_odometry is not None
            and previous.to_odometry is not None
        )
        if not (is_continuous and has_same_sensors):
            self._state_filter = SensorStateFilter()
        if not (is_continuous and has_same_sensors and has_same_odometry):
            self._sweeps.clear_sweeps()
            self._motions = None
        if not (is_continuous and (has_same_odometry or merged.cloud.frame_id == previous.cloud.frame_id)):
            self._tracker.clear_tracks()
            self._to_tracking_frame = None

    def _update_tracking_frame(self, merged: MergedCloud, sensor_state: SensorState) -> Array:
        """Return the transform to the odometry frame or, without current odometry, to a level frame on the sensor."""
        matrix = sensor_state.up.get_leveling_matrix(0) if merged.to_odometry is None else merged.to_odometry
        odometry = (merged.odometry_frame, merged.to_odometry is not None)
        if self._to_tracking_frame is not None and odometry != self._tracked_odometry:
            self._tracker.change_frame(matrix @ np.linalg.inv(self._to_tracking_frame), odometry[1])
        self._to_tracking_frame = matrix
        self._tracked_odometry = odometry
        return matrix

    def _detect_and_track(self, cloud: PointCloud, sensor_state: SensorState, merged: MergedCloud) -> StampedDetections:
        """Return detections in the frame of `cloud`, and tracks and velocities in the output frame."""
        candidates, is_confident = self.detector.detect_candidates(cloud, sensor_state, WEAK_THRESHOLD_SCALE)
        start_time = time.perf_counter()
        to_tracking_frame = self._update_tracking_frame(merged, sensor_state)
        interval_s = min(abs(cloud.stamp_ns - self._tracked_stamp_ns) / 1e9, MAX_STAMP_GAP_S)
        self._tracked_stamp_ns = cloud.stamp_ns
        ids, velocities = self._tracker.update_tracks(
            candidates.apply_transform(to_tracking_frame), is_confident, interval_s, merged.to_odometry is not None
        )
        if self.settings.sweep_count > 1:
            self._motions = ObjectMotions(cloud.stamp_ns, *self._tracker.get_moving_objects())
        detections = candidates[is_confident]
        if not self.settings.tracking:
            return StampedDetections(cloud.stamp_ns, merged.output_frame, detections)
        has_velocity = not merged.odometry_error
        to_output = merged.source_points.to_output @ np.linalg.inv(to_tracking_frame)
        tracks = self._tracker.get_tracks(has_velocity).apply_transform(to_output)
        detections = replace(detections, seconds={**detections.seconds, "tracking": time.perf_counter() - start_time})
        output_velocities = velocities @ to_output[:3, :3].T if has_velocity else None
        return StampedDetections(cloud.stamp_ns, merged.output_frame, detections, ids, output_velocities, tracks)
