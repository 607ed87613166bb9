"""HOTA (Luiten et al., 2021) and CLEAR MOT (Bernardin and Stiefelhagen, 2008), from similarity matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..utils.types import Array

_EPSILON = float(np.finfo(float).eps)
_HOTA_THRESHOLDS = np.arange(0.05, 0.99, 0.05) - _EPSILON
_CLEAR_THRESHOLD = 0.5 - _EPSILON
_CONTINUITY_BONUS = 1000  # exceeds any gain in similarity, so a valid match of the previous step is kept


class TimeStep(NamedTuple):
    """One class at one time. Ids are small non-negative integers that no other sequence uses."""

    label_ids: Array  # (L,)
    track_ids: Array  # (T,)
    similarities: Array  # (L, T), in [0, 1]


class HotaScores(NamedTuple):
    """Fractions, each averaged over the similarity thresholds 0.05 to 0.95."""

    hota: float
    detection_accuracy: float
    association_accuracy: float


class ClearMatches(NamedTuple):
    pairs: list[tuple[Array, Array]]  # for each step, the indices of the matched labels and of their tracks
    id_switch_count: int


def compute_hota(steps: Sequence[TimeStep]) -> HotaScores:
    """Compute HOTA over at least one step. Only id pairs with a positive similarity are stored."""
    label_lengths = np.bincount(np.concatenate([step.label_ids for step in steps]))
    track_lengths = np.bincount(np.concatenate([step.track_ids for step in steps]))
    candidates = [np.nonzero(step.similarities > 0) for step in steps]
    id_pairs = []
    soft_matches = []
    for step, (rows, columns) in zip(steps, candidates, strict=True):
        similarities = step.similarities[rows, columns]
        unions = step.similarities.sum(axis=1)[rows] + step.similarities.sum(axis=0)[columns] - similarities
        soft_matches.append(similarities / unions)
        id_pairs.append(step.label_ids[rows] * len(track_lengths) + step.track_ids[columns])
    unique_pairs, pair_indices = np.unique(np.concatenate(id_pairs), return_inverse=True)
    label_ids, track_ids = np.divmod(unique_pairs, max(len(track_lengths), 1))
    pair_lengths = label_lengths[label_ids] + track_lengths[track_ids]
    soft_counts = np.bincount(pair_indices, np.concatenate(soft_matches))
    alignments = soft_counts / (pair_lengths - soft_counts)

    match_counts = np.zeros((len(unique_pairs), len(_HOTA_THRESHOLDS)))
    step_pair_indices = np.split(pair_indices, np.cumsum([len(pairs) for pairs in id_pairs])[:-1])
    for step, candidate, indices in zip(steps, candidates, step_pair_indices, strict=True):
        similarities = step.similarities[candidate]
        gains = np.zeros(step.similarities.shape)
        gains[candidate] = alignments[indices] * similarities
        is_assigned = np.zeros(gains.shape, bool)
        is_assigned[linear_sum_assignment(gains, maximize=True)] = True
        match_counts[indices] += is_assigned[candidate][:, None] & (similarities[:, None] >= _HOTA_THRESHOLDS)

    true_positive_counts = match_counts.sum(axis=0)
    detection = true_positive_counts / np.maximum(label_lengths.sum() + track_lengths.sum() - true_positive_counts, 1)
    pair_accuracies = match_counts / (pair_lengths[:, None] - match_counts)
    association = (match_counts * pair_accuracies).sum(axis=0) / np.maximum(true_positive_counts, 1)
    return HotaScores(
        float(np.sqrt(detection * association).mean()), float(detection.mean()), float(association.mean())
    )


def match_clear(steps: Sequence[TimeStep]) -> ClearMatches:
    """Match at similarity 0.5. An id switch is a match with another track than the label's last, however long ago."""
    last_tracks: dict[int, int] = {}
    previous_tracks: dict[int, int] = {}  # the matches of the last step that had both labels and tracks
    pairs = []
    id_switch_count = 0
    for label_ids, track_ids, similarities in steps:
        continued_ids = np.array([previous_tracks.get(label_id, -1) for label_id in label_ids.tolist()])
        gains = similarities + _CONTINUITY_BONUS * (continued_ids[:, None] == track_ids)
        gains[similarities < _CLEAR_THRESHOLD] = 0
        rows, columns = linear_sum_assignment(gains, maximize=True)
        is_valid = gains[rows, columns] > 0
        pairs.append((rows[is_valid], columns[is_valid]))
        if similarities.size:
            matches = dict(zip(label_ids[rows[is_valid]].tolist(), track_ids[columns[is_valid]].tolist(), strict=True))
            id_switch_count += sum(last_tracks.get(label, track) != track for label, track in matches.items())
            last_tracks.update(matches)
            previous_tracks = matches
    return ClearMatches(pairs, id_switch_count)
