"""Deskews the clouds of one pass and merges them in one sensor-centered frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..geometry.point_cloud import INTENSITY, PointCloud
from ..preprocessing import intensity
from ..settings import StreamSettings
from ..utils.types import Array
from . import deskew
from .frames import FrameResolver
from .poses import MissingTransformError, are_frames_linked, find_pose
from .results import SourcePoints

_INTENSITY_SAMPLE_SIZE = 2000


@dataclass(frozen=True)
class MergedCloud:
    cloud: PointCloud  # in a sensor frame
    up: Array | None  # the vertical in that frame, if the transforms give it
    output_frame: str
    source_points: SourcePoints
    odometry_frame: str | None
    to_odometry: Array | None  # (4, 4); None without odometry, or if it is stale
    odometry_error: str  # the cause, if odometry is stale
    warnings: tuple[str, ...]


class CloudMerger:
    """The merged cloud is in the first sensor's frame. That frame and the sensor origins persist when a sensor stops,
    so that the output frame, `body_box`, `sensor_height` and `sensor_tilt` keep their meaning.
    """

    def __init__(self, frames: FrameResolver, settings: StreamSettings, field_names: Sequence[str]) -> None:
        self._frames = frames
        self._poses = frames.poses
        self._settings = settings
        self._field_names = list(dict.fromkeys([INTENSITY, *field_names]))
        self._reference_frame = ""  # the first sensor's cloud frame
        self._sensor_frame = ""  # its sensor frame
        self._pending_links: list[tuple[str, str, int]] = []  # those that the last `is_ready` waited for
        self._origins: dict[str, Array] = {}  # by cloud frame
        self._is_already_deskewed: dict[str, bool | None] = {}  # None while the clouds do not tell

    def is_ready(self, clouds: Sequence[PointCloud]) -> bool:
        """Return whether no transform that `clouds` need can still be expected."""
        self._pending_links = [
            link for link in self._list_optional_links(clouds) if self._frames.is_pose_pending(*link)
        ]
        if len(clouds) == 1:  # it is refused without these, so it always waits for them
            frame = clouds[0].frame_id
            for required_frame in (self._frames.target_frame, self._frames.find_known_sensor_frame(frame)):
                if find_pose(self._poses, required_frame or frame, frame, clouds[0].stamp_ns) is None:
                    return False
        return not self._pending_links

    def merge_clouds(self, clouds: Sequence[PointCloud]) -> MergedCloud:
        """Raises MissingTransformError if no cloud is usable. Any other unusable cloud gives a warning."""
        for target_frame, source_frame, _ in self._pending_links:
            self._frames.mark_stalled(target_frame, source_frame)
        self._pending_links = []
        warnings: list[str] = []
        sensor_frames = self._locate_sensors(clouds, warnings)
        primary_index = next(iter(sensor_frames))
        primary = clouds[primary_index]
        self._update_reference(primary, sensor_frames[primary_index])
        output_frame = self._frames.target_frame or self._reference_frame
        to_output = self._poses.get_pose(output_frame, self._sensor_frame, primary.stamp_ns)
        odometry_frame, to_odometry, odometry_error = self._get_odometry(primary.stamp_ns)

        parts = []
        for index, sensor_frame in sensor_frames.items():
            cloud = clouds[index]
            try:
                parts.append(self._align_cloud(cloud, sensor_frame, primary, odometry_frame, to_odometry, warnings))
            except MissingTransformError as error:
                if cloud is primary:
                    raise
                warnings.append(_format_exclusion(cloud, error))
        merged = replace(self._concatenate_clouds(parts), frame_id=self._sensor_frame)
        up = self._frames.find_up_vector(self._sensor_frame, self._reference_frame, primary.stamp_ns)
        source_points = SourcePoints(primary_index, parts[0].positions, to_output)
        return MergedCloud(
            merged, up, output_frame, source_points, odometry_frame, to_odometry, odometry_error, tuple(warnings)
        )

    def _list_optional_links(self, clouds: Sequence[PointCloud]) -> Iterator[tuple[str, str, int]]:
        """Yield the (target frame, source frame, stamp) of each transform that improves the result."""
        needs_odometry = self._settings.tracking or self._settings.sweep_count > 1 or len(clouds) > 1
        for cloud in clouds:
            frame = cloud.frame_id
            known_frame = self._frames.find_known_sensor_frame(frame)
            sensor_frames = [known_frame] if known_frame is not None else self._frames.get_candidate_frames(frame)
            for other_frame in (self._frames.target_frame, self._frames.base_frame, clouds[0].frame_id, *sensor_frames):
                yield other_frame, frame, cloud.stamp_ns
            if (odometry_frame := self._frames.find_odometry_frame(known_frame or frame)) is None:
                continue
            if needs_odometry:
                yield odometry_frame, known_frame or frame, cloud.stamp_ns
            knot_offsets = self._get_knot_offsets(cloud, known_frame or frame, odometry_frame, [])
            if knot_offsets is not None:
                yield odometry_frame, frame, cloud.stamp_ns + round(knot_offsets[-1] * 1e9)

    def _locate_sensors(self, clouds: Sequence[PointCloud], warnings: list[str]) -> dict[int, str]:
        """Return the sensor frame of each usable cloud, by its index."""
        required_frame = self._frames.target_frame
        base_frame = self._frames.base_frame
        if not required_frame and len(clouds) > 1:
            on_base = [cloud for cloud in clouds if are_frames_linked(self._poses, base_frame, cloud.frame_id)]
            if any(find_pose(self._poses, base_frame, each.frame_id, each.stamp_ns) is not None for each in on_base):
                required_frame = base_frame
        sensor_frames = {}
        errors = []
        for index, cloud in enumerate(clouds):
            try:
                if required_frame and not cloud.frame_id:
                    raise MissingTransformError(
                        f"the cloud has no frame_id, so it has no transform to '{required_frame}'"
                    )
                self._poses.get_pose(required_frame or cloud.frame_id, cloud.frame_id, cloud.stamp_ns)
                sensor_frames[index] = self._frames.find_sensor_frame(cloud)
            except MissingTransformError as error:
                errors.append(error)
                warnings.append(_format_exclusion(cloud, error))
        if not sensor_frames:
            raise errors[0]
        return sensor_frames

    def _update_reference(self, primary: PointCloud, sensor_frame: str) -> None:
        if primary.frame_id == self._reference_frame:
            if sensor_frame == self._sensor_frame:
                return
        elif primary.frame_id in self._origins and all(
            find_pose(self._poses, frame, primary.frame_id, primary.stamp_ns) is not None
            for frame in (self._reference_frame, self._sensor_frame)
        ):
            return
        self._reference_frame = primary.frame_id
        self._sensor_frame = sensor_frame
        self._origins.clear()
        self._is_already_deskewed.clear()

    def _get_odometry(self, stamp_ns: int) -> tuple[str | None, Array | None, str]:
        odometry_frame = self._frames.find_odometry_frame(self._sensor_frame)
        if odometry_frame is None:
            return None, None, ""
        try:
            return odometry_frame, self._poses.get_pose(odometry_frame, self._sensor_frame, stamp_ns), ""
        except MissingTransformError as error:
            return odometry_frame, None, str(error)

    def _get_knot_offsets(
        self, cloud: PointCloud, sensor_frame: str, odometry_frame: str, warnings: list[str]
    ) -> Array | None:
        """Return the time offsets at which deskewing samples the odometry, or None if `cloud` is not to be deskewed."""
        frame = cloud.frame_id
        if not self._settings.deskew or sensor_frame != frame or self._is_already_deskewed.get(frame):
            return None
        if self._poses.get_latest_stamp(odometry_frame, frame) is None:
            return None
        try:
            return deskew.get_knot_offsets(cloud)
        except deskew.ImplausibleTimesError as error:
            warnings.append(f"the cloud in '{frame}' is not deskewed: {error}")
            return None

    def _get_scan_motion(
        self, cloud: PointCloud, sensor_frame: str, odometry_frame: str, warnings: list[str]
    ) -> tuple[Array, Array] | None:
        """Return the sensor's poses over the scan, in its frame at the stamp, and their time offsets."""
        frame = cloud.frame_id
        if (knot_offsets := self._get_knot_offsets(cloud, sensor_frame, odometry_frame, warnings)) is None:
            return None
        stamps_ns = [cloud.stamp_ns, *(cloud.stamp_ns + round(offset * 1e9) for offset in knot_offsets.tolist())]
        try:
            poses = self._poses.get_poses(odometry_frame, frame, stamps_ns)
        except MissingTransformError as error:
            warnings.append(f"the cloud in '{frame}' is not deskewed: {error}")
            return None
        motions = np.linalg.inv(poses[0]) @ poses[1:]
        if self._is_already_deskewed.get(frame) is None:
            self._is_already_deskewed[frame] = deskew.detect_prior_deskew(cloud, motions, knot_offsets)
        return None if self._is_already_deskewed.get(frame) else (motions, knot_offsets)

    def _align_cloud(
        self,
        cloud: PointCloud,
        sensor_frame: str,
        primary: PointCloud,
        odometry_frame: str | None,
        to_odometry: Array | None,
        warnings: list[str],
    ) -> PointCloud:
        """Return `cloud` deskewed, in the merged cloud's frame at the stamp of `primary`."""
        frame = cloud.frame_id
        matrix = self._poses.get_pose(self._sensor_frame, frame, cloud.stamp_ns)
        mount = (
            matrix if sensor_frame == frame else self._poses.get_pose(self._sensor_frame, sensor_frame, cloud.stamp_ns)
        )
        self._origins[frame] = mount[:3, 3]
        if odometry_frame is not None and cloud.stamp_ns != primary.stamp_ns:
            own_pose = find_pose(self._poses, odometry_frame, frame, cloud.stamp_ns)
            if own_pose is None or to_odometry is None:
                warnings.append(f"odometry is stale, so the cloud in '{frame}' is merged without motion compensation")
            else:
                matrix = np.linalg.solve(to_odometry, own_pose)
        motion = (
            None if odometry_frame is None else self._get_scan_motion(cloud, sensor_frame, odometry_frame, warnings)
        )
        if motion is not None:
            return replace(cloud, positions=deskew.transform_positions(cloud, matrix @ motion[0], motion[1]))
        if frame == self._sensor_frame and cloud.stamp_ns == primary.stamp_ns:
            return cloud
        return replace(cloud, positions=deskew.transform_positions(cloud, matrix[None]))

    def _concatenate_clouds(self, parts: Sequence[PointCloud]) -> PointCloud:
        if len(parts) == 1 == len(self._origins):
            return parts[0]
        fields = {
            name: np.concatenate([self._get_field(part, name) for part in parts], dtype=np.float32)
            for name in self._field_names
        }
        sensor_frames = list(self._origins)
        sensor_indices = np.array([sensor_frames.index(part.frame_id) for part in parts], np.int32)
        return PointCloud(
            np.concatenate([part.positions for part in parts]),
            fields,
            parts[0].stamp_ns,
            sensor_origins=np.array(list(self._origins.values())),
            sensor_index=np.repeat(sensor_indices, [len(part) for part in parts]),
        )

    def _get_field(self, cloud: PointCloud, name: str) -> Array:
        """Sensors differ in intensity scale, so each one's is normalized before they are mixed."""
        values = cloud.fields[name] if name in cloud.fields else np.zeros(len(cloud), np.float32)
        if name != INTENSITY or self._settings.intensity_scale is not None or self._settings.upstream:
            return values
        scale = intensity.estimate_scale(values[:: len(values) // _INTENSITY_SAMPLE_SIZE | 1])
        return intensity.to_reflectance(values, scale)


def _format_exclusion(cloud: PointCloud, error: MissingTransformError) -> str:
    return f"detecting without the sensor in frame '{cloud.frame_id}': {error}"
