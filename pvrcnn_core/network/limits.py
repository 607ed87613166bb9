"""Lifts the limits on box counts that a network was saved with."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from ..model_config import NetworkConfig
from .selection import ScoredBoxes

_UNLIMITED = 1 << 20
_CROWD_FACTOR = 4
_MIN_CROWD_PROPOSAL_COUNT = 512
_MAX_PROPOSAL_COUNT = 2048
_MAX_CANDIDATE_COUNT = 16_384
_MAX_KEYPOINT_COUNT = 16_384
_MIN_OBJECT_SCORE = 0.3
_MIN_CROWD_BOX_COUNT = 25


def remove_output_limits(config: NetworkConfig) -> NetworkConfig:
    """Return `config` without its limits on voxels and detections, and without refining padded proposals."""
    detections = replace(config.detections, candidates=_UNLIMITED, keep=_UNLIMITED)
    return replace(config, max_voxels=0, pad_proposals=False, detections=detections)


def raise_proposal_limits(config: NetworkConfig) -> NetworkConfig:
    """Return `config` with the candidates, proposals and keypoints that a crowd needs."""

    def scale_count(count: int, max_count: int) -> int:
        return max(count, min(_CROWD_FACTOR * count, max_count))

    proposals = replace(
        config.proposals,
        candidates=scale_count(config.proposals.candidates, _MAX_CANDIDATE_COUNT),
        keep=max(_MIN_CROWD_PROPOSAL_COUNT, scale_count(config.proposals.keep, _MAX_PROPOSAL_COUNT)),
    )
    return replace(config, proposals=proposals, keypoints=scale_count(config.keypoints, _MAX_KEYPOINT_COUNT))


def is_truncated(detections: ScoredBoxes, cutoff_scores: Tensor, config: NetworkConfig) -> bool:
    """Return whether a sample had more likely objects than `config.proposals` has room for.

    A high cutoff alone is not enough: a few large objects fill the limits with duplicates of themselves.
    """
    box_counts = (detections.valid & (detections.scores >= _MIN_OBJECT_SCORE)).sum(1)
    is_crowded = box_counts >= min(_MIN_CROWD_BOX_COUNT, config.proposals.keep / _CROWD_FACTOR)
    return bool((is_crowded & (cutoff_scores >= _MIN_OBJECT_SCORE)).any())
