"""A TF buffer for the node and for bags. It needs no tf2_ros, and recovers when a bag loops."""

from __future__ import annotations

import bisect
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pvrcnn_core.stream.poses import LATEST_STAMP, MissingTransformError, PoseProvider
from pvrcnn_core.utils.types import Array

from .conversions.headers import get_frame_id, get_stamp_ns
from .conversions.transforms import get_pose_values, make_pose_matrices

_HISTORY_NS = 10 * 10**9
_RESTART_JUMP_NS = 10**9  # a larger step back in time clears a link's history
_MIN_QUATERNION_NORM = 0.5
_MIN_SLERP_ANGLE = 1e-6
_IDENTITY = np.eye(4)[None]


class _Sample(NamedTuple):
    stamp_ns: int
    parent_frame: str
    values: tuple[float, ...]  # x y z, then the unit quaternion's x y z w


def _interpolate_samples(before: _Sample, after: _Sample, stamp_ns: int) -> tuple[float, ...]:
    """Interpolate the position linearly and the rotation by slerp."""
    if after.stamp_ns == stamp_ns:
        return after.values
    fraction = (stamp_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)
    pairs = list(zip(before.values, after.values, strict=True))
    cosine = sum(start * end for start, end in pairs[3:])
    angle = max(math.acos(min(abs(cosine), 1.0)), _MIN_SLERP_ANGLE)
    start_weight = math.sin((1 - fraction) * angle) / math.sin(angle)
    end_weight = math.copysign(math.sin(fraction * angle) / math.sin(angle), cosine)
    return (
        *(start + fraction * (end - start) for start, end in pairs[:3]),
        *(start_weight * start + end_weight * end for start, end in pairs[3:]),
    )


class TransformBuffer(PoseProvider):
    """Thread-safe. It interpolates, and never extrapolates."""

    def __init__(self) -> None:
        self._samples: dict[str, list[_Sample]] = {}  # by child frame, in order of time
        self._static_matrices: dict[str, Array] = {}  # by child frame
        self._lock = threading.RLock()

    def add_message(self, message: Any, *, static: bool) -> None:
        """Add the valid transforms of a TFMessage."""
        for link in message.transforms:
            child_frame = link.child_frame_id.lstrip("/")
            values = get_pose_values(link.transform.translation, link.transform.rotation)
            norm = math.hypot(*values[3:])
            if child_frame != get_frame_id(link) and math.isfinite(sum(values)) and norm >= _MIN_QUATERNION_NORM:
                values = (*values[:3], *(value / norm for value in values[3:]))
                self._add_sample(child_frame, _Sample(get_stamp_ns(link), get_frame_id(link), values), static)

    def get_ancestor_frames(self, frame: str) -> list[str]:
        frames = [frame]
        with self._lock:
            while (samples := self._samples.get(frames[-1])) and samples[-1].parent_frame not in frames:
                frames.append(samples[-1].parent_frame)
        return frames

    def get_dynamic_frames(self) -> list[str]:
        with self._lock:
            return [frame for frame in self._samples if frame not in self._static_matrices]

    def get_latest_stamp(self, target_frame: str, source_frame: str) -> int | None:
        with self._lock:
            frames = [frame for chain in self._find_chains(target_frame, source_frame) or () for frame in chain]
            stamps_ns = [self._samples[frame][-1].stamp_ns for frame in frames if frame not in self._static_matrices]
        return min(stamps_ns, default=None)

    def get_pose(self, target_frame: str, source_frame: str, stamp_ns: int) -> Array:
        return self.get_poses(target_frame, source_frame, [stamp_ns])[0]

    def get_poses(self, target_frame: str, source_frame: str, stamps_ns: Sequence[int]) -> Array:
        if target_frame == source_frame:
            return _IDENTITY.repeat(len(stamps_ns), 0)
        with self._lock:
            chains = self._find_chains(target_frame, source_frame)
            if chains is None:
                raise MissingTransformError(f"no transform links '{source_frame}' to '{target_frame}'")
            target_poses, source_poses = (self._compose_chain(chain, stamps_ns) for chain in chains)
        return np.linalg.solve(target_poses, source_poses) if chains[0] else source_poses

    def _add_sample(self, child_frame: str, sample: _Sample, static: bool) -> None:
        with self._lock:
            samples = self._samples.setdefault(child_frame, [])
            was_static = self._static_matrices.pop(child_frame, None) is not None
            if static or was_static or (samples and sample.stamp_ns < samples[-1].stamp_ns - _RESTART_JUMP_NS):
                samples.clear()
            if static:
                self._static_matrices[child_frame] = make_pose_matrices(sample.values)
            index = bisect.bisect_left(samples, (sample.stamp_ns,))
            if index < len(samples) and samples[index].stamp_ns == sample.stamp_ns:
                del samples[index]
            samples.insert(index, sample)
            del samples[: bisect.bisect_left(samples, (samples[-1].stamp_ns - _HISTORY_NS,))]

    def _find_chains(self, target_frame: str, source_frame: str) -> tuple[list[str], list[str]] | None:
        """Return the child frames of the links from each frame up to their nearest common ancestor."""
        target_chain = self.get_ancestor_frames(target_frame)
        source_chain = self.get_ancestor_frames(source_frame)
        common_frame = next((frame for frame in source_chain if frame in target_chain), None)
        if common_frame is None:
            return None
        return target_chain[: target_chain.index(common_frame)], source_chain[: source_chain.index(common_frame)]

    def _compose_chain(self, child_frames: Sequence[str], stamps_ns: Sequence[int]) -> Array:
        poses = _IDENTITY.repeat(len(stamps_ns), 0)
        for frame in child_frames:
            matrices = self._static_matrices.get(frame)
            if matrices is None:
                matrices = make_pose_matrices([self._get_link_values(frame, stamp_ns) for stamp_ns in stamps_ns])
            poses = matrices @ poses
        return poses

    def _get_link_values(self, child_frame: str, stamp_ns: int) -> tuple[float, ...]:
        samples = self._samples[child_frame]
        newest = samples[-1]
        if samples[0].stamp_ns <= stamp_ns <= newest.stamp_ns:
            index = bisect.bisect_left(samples, (stamp_ns,))
            return _interpolate_samples(samples[max(index - 1, 0)], samples[index], stamp_ns)
        if stamp_ns == LATEST_STAMP:
            return newest.values
        link = f"the transform '{newest.parent_frame}' -> '{child_frame}'"
        if stamp_ns > newest.stamp_ns:
            raise MissingTransformError(f"{link} ends before the message's stamp: it has stopped, or has another clock")
        raise MissingTransformError(f"{link} starts after the message's stamp: the sensor may use its own clock")
