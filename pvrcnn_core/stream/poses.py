"""The interface through which a stream reads transforms, so that the core never sees TF."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ..utils.types import Array

LATEST_STAMP = 0  # as in tf2, this stamp selects the newest transforms


class MissingTransformError(ValueError):
    """A required transform is unavailable. The message names the link."""


class PoseProvider(Protocol):
    """A tree of frames whose links are static or time-varying (dynamic)."""

    def get_poses(self, target_frame: str, source_frame: str, stamps_ns: Sequence[int]) -> Array:
        """Return the (K, 4, 4) transforms from `source_frame` to `target_frame`. Raises MissingTransformError."""

    def get_pose(self, target_frame: str, source_frame: str, stamp_ns: int) -> Array:
        """Return the (4, 4) transform at one stamp."""

    def get_latest_stamp(self, target_frame: str, source_frame: str) -> int | None:
        """Return the newest stamp that has a transform, or None if the frames have no dynamic link between them."""

    def get_ancestor_frames(self, frame: str) -> list[str]:
        """Return `frame`, its parent, and so on to the root."""

    def get_dynamic_frames(self) -> list[str]:
        """Return the frames whose link to their parent is dynamic."""


def are_frames_linked(poses: PoseProvider, first_frame: str, second_frame: str) -> bool:
    return not set(poses.get_ancestor_frames(first_frame)).isdisjoint(poses.get_ancestor_frames(second_frame))


def find_pose(poses: PoseProvider, target_frame: str, source_frame: str, stamp_ns: int) -> Array | None:
    """Return the (4, 4) transform at `stamp_ns`, or None if it is unavailable."""
    try:
        return poses.get_pose(target_frame, source_frame, stamp_ns)
    except MissingTransformError:
        return None
