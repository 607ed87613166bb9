"""Finds a cloud's sensor, its vertical and its odometry frame in the transform tree."""

from __future__ import annotations

import numpy as np

from ..geometry.point_cloud import PointCloud
from ..settings import StreamSettings
from ..utils.types import Array
from . import viewpoint
from .poses import LATEST_STAMP, MissingTransformError, PoseProvider, are_frames_linked, find_pose

_WORLD_FRAME_NAMES = ("map", "odom", "world")
_MAX_MEDIAN_OFFSET = 15.0  # meters from the origin to the median point, beyond which the viewpoint is tested
_QUICK_SAMPLE_SIZE = 128
_RETEST_DISTANCE = 5.0  # meters that the median point moves before the test is repeated
_MIN_CANDIDATE_OFFSET = 2.0  # meters; centering on a nearer frame changes nothing
_MAX_CANDIDATE_COUNT = 8
_MAX_CACHE_SIZE = 256


class FrameResolver:
    """The *sensor frame* of a cloud is its own frame or, for a cloud in a world frame, the robot's."""

    def __init__(self, poses: PoseProvider, settings: StreamSettings) -> None:
        self.poses = poses
        self.target_frame = settings.target_frame.lstrip("/")
        self.base_frame = settings.base_frame.lstrip("/")
        self._odom_frame = settings.odom_frame.lstrip("/")
        self._has_sensor_height = settings.sensor_height is not None  # the user states that the origin is a sensor
        self._timeout_ns = round(settings.transform_timeout * 1e9)
        self._sensor_frames: dict[str, str] = {}  # decided from the points, by cloud frame
        self._accepted_medians: dict[str, Array] = {}
        self._stalled_stamps: dict[tuple[str, str], int] = {}

    def find_known_sensor_frame(self, frame: str) -> str | None:
        """Return the sensor frame of clouds in `frame`, or None if it depends on their points."""
        if frame in self.poses.get_ancestor_frames(self.base_frame):
            return self.base_frame
        if self.base_frame in self.poses.get_ancestor_frames(frame):
            return frame
        if self.is_rigid_link(self.base_frame, frame):
            return frame
        return self._sensor_frames.get(frame)

    def find_sensor_frame(self, cloud: PointCloud) -> str:
        """Raises MissingTransformError for a cloud in a world frame whose sensor no transform locates."""
        frame = cloud.frame_id
        if (sensor_frame := self.find_known_sensor_frame(frame)) is not None:
            return sensor_frame
        if not self.get_candidate_frames(frame):
            ranges = np.linalg.norm(viewpoint.sample_valid_points(cloud.positions, _QUICK_SAMPLE_SIZE), axis=1)
            if 2 * np.count_nonzero(ranges < _MAX_MEDIAN_OFFSET) > len(ranges):  # the usual case, decided quickly
                return frame
        sample = viewpoint.sample_valid_points(cloud.positions)
        if len(sample) < viewpoint.MIN_SAMPLE_SIZE:
            return frame
        sensor_frame = self._select_viewpoint_frame(cloud, sample)
        if sensor_frame == frame:
            self._check_centered(frame, sample)
        return sensor_frame

    def get_candidate_frames(self, frame: str) -> list[str]:
        """Return the frames that move relative to `frame`, and so may carry the sensor."""
        ancestors = self.poses.get_ancestor_frames(frame)
        moving_frames = [
            each
            for each in dict.fromkeys([self.base_frame, *self.poses.get_dynamic_frames()])
            if each not in ancestors and self.poses.get_latest_stamp(frame, each) is not None
        ]
        return moving_frames[:_MAX_CANDIDATE_COUNT]

    def find_odometry_frame(self, frame: str) -> str | None:
        """Return `odom_frame` if it is linked to `frame`; else a world frame in which `frame` moves; else None."""
        if are_frames_linked(self.poses, self._odom_frame, frame):
            return self._odom_frame
        ancestors = self.poses.get_ancestor_frames(frame)
        named_odom = [each for each in ancestors if each.rsplit("/", 1)[-1] == "odom"]
        world_frame = (named_odom or ancestors[-1:])[0]
        return None if self.is_rigid_link(world_frame, frame) else world_frame

    def find_up_vector(self, sensor_frame: str, cloud_frame: str, stamp_ns: int) -> Array | None:
        """Return the z axis of `base_frame`, or else of a world `cloud_frame`, in `sensor_frame`.

        A stale transform is accepted, as it still gives the mounting.
        """
        pose = self._find_recent_pose(self.base_frame, sensor_frame, stamp_ns)
        if pose is None and cloud_frame != sensor_frame:
            pose = self._find_recent_pose(cloud_frame, sensor_frame, stamp_ns)
        return None if pose is None else pose[2, :3]

    def is_rigid_link(self, first_frame: str, second_frame: str) -> bool:
        is_linked = are_frames_linked(self.poses, first_frame, second_frame)
        return is_linked and self.poses.get_latest_stamp(first_frame, second_frame) is None

    def is_pose_pending(self, target_frame: str, source_frame: str, stamp_ns: int) -> bool:
        """Return whether the transform at `stamp_ns` is absent, but may arrive within `transform_timeout`."""
        latest_ns = self.poses.get_latest_stamp(target_frame, source_frame)
        if latest_ns is None or latest_ns == self._stalled_stamps.get((target_frame, source_frame)):
            return False
        return 0 < stamp_ns - latest_ns <= self._timeout_ns

    def mark_stalled(self, target_frame: str, source_frame: str) -> None:
        """Record that a cloud has waited in vain. No other waits for this link until it has a newer transform."""
        if (latest_ns := self.poses.get_latest_stamp(target_frame, source_frame)) is not None:
            self._stalled_stamps[target_frame, source_frame] = latest_ns

    def _find_recent_pose(self, target_frame: str, source_frame: str, stamp_ns: int) -> Array | None:
        pose = find_pose(self.poses, target_frame, source_frame, stamp_ns)
        return find_pose(self.poses, target_frame, source_frame, LATEST_STAMP) if pose is None else pose

    def _select_viewpoint_frame(self, cloud: PointCloud, sample: Array) -> str:
        """Return the cloud's own frame or the candidate whose origin best explains `sample` as a viewpoint."""
        frame = cloud.frame_id
        scores = {}
        for candidate in self.get_candidate_frames(frame):
            pose = self._find_recent_pose(frame, candidate, cloud.stamp_ns)
            if pose is not None and np.linalg.norm(pose[:3, 3]) > _MIN_CANDIDATE_OFFSET:
                scores[candidate] = viewpoint.compute_occlusion_score(sample, pose[:3, 3])
        if not scores:
            return frame
        candidate = min(scores, key=scores.__getitem__)
        improvement = viewpoint.compute_occlusion_score(sample, np.zeros(3)) - scores[candidate]
        if improvement > viewpoint.DECISIVE_MARGIN:
            self._sensor_frames[frame] = candidate
        return candidate if improvement > 0 else frame

    def _check_centered(self, frame: str, sample: Array) -> None:
        median = np.median(sample, 0)
        if np.linalg.norm(median) < _MAX_MEDIAN_OFFSET:
            return
        if np.linalg.norm(median - self._accepted_medians.get(frame, np.inf)) < _RETEST_DISTANCE:
            return
        is_named_world = frame == self._odom_frame or frame.rsplit("/", 1)[-1] in _WORLD_FRAME_NAMES
        if is_named_world or (not self._has_sensor_height and viewpoint.is_offset_from_origin(sample)):
            raise MissingTransformError(
                f"the cloud lies far from the origin of '{frame}', and no transform locates its sensor: "
                f"publish '{frame}' -> '{self.base_frame}', set base_frame, or use the sensor's own cloud"
            )
        if len(self._accepted_medians) >= _MAX_CACHE_SIZE:
            self._accepted_medians.clear()
        self._accepted_medians[frame] = median
