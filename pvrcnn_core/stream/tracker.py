"""Tracking by detection, in a frame whose z axis is vertical."""

from __future__ import annotations

import numpy as np

from ..geometry.boxes import make_yaw_matrices, transform_boxes, wrap_angle
from ..geometry.detections import Detections
from ..utils.types import Array
from . import motion_models
from .association import associate_detections
from .results import Tracks

WEAK_THRESHOLD_SCALE = 0.5  # detections down to this fraction of their score threshold are tracked too
_MIN_POSITION_VARIANCE = 0.04**2
_WEAK_VARIANCE_SCALE = 4.0
_WEAK_EVIDENCE = 0.5  # a confident detection adds 1
_MISS_EVIDENCE = -0.5
_SLOW_TRACK_EVIDENCE = 2.0  # required for confirmation
_FAST_TRACK_EVIDENCE = 4.0  # the first boxes of an object that comes into view jump, which resembles fast motion
_UNCERTAIN_TRACK_EVIDENCE = 6.0
_MAX_SPEED_ERROR = 3.0  # m/s
_NO_ID = 0  # of a track that has had no confident detection
_MAX_TENTATIVE_GAP_S = 0.25
_MAX_GAP_S = 2.0
_MAX_WEAK_DURATION_S = 3.0  # without any confident detection
_SIZE_WINDOW = 10  # detections
_HEIGHT_GAIN = 0.5
_SCORE_GAIN = 0.3
_MAX_VOTES = 5.0
_YAW_NOISE = 0.3**2  # rad^2 per second
_MIN_YAW_VARIANCE = 0.02**2
_MIN_HEADING_SPEED = 1.0  # m/s above which the velocity decides between front and back
_MOVING_SIGNIFICANCE = 9.0  # squared Mahalanobis norm of the velocity
_MEAN_POSITION_TIME_S = 1.5
_UNKNOWN_VELOCITY_VARIANCE = 1e4
_VERTICAL_VELOCITY_VARIANCE = 0.3**2

_TRACK_DTYPE = np.dtype(
    [
        ("id", int),
        ("state", float, 4),  # x, y, vx, vy
        ("covariance", float, (4, 4)),
        ("z", float),
        ("size", float, 3),
        ("yaw", float),
        ("yaw_variance", float),
        ("detection_covariance", float, (6, 6)),  # of the last detection, for z, roll and pitch
        ("heading_votes", float),  # for `yaw` against its reverse
        ("label", int),
        ("label_votes", float),  # for `label` against all others (Boyer-Moore majority)
        ("score", float),
        ("mean_position", float, 2),
        ("hit_count", int),
        ("evidence", float),
        ("age_s", float),
        ("gap_s", float),  # since the last detection
        ("weak_duration_s", float),  # since the last confident detection
        ("is_confirmed", bool),
        ("is_moving", bool),
    ]
)


def _get_boxes(tracks: Array) -> Array:
    return np.column_stack([tracks["state"][:, :2], tracks["z"], tracks["size"], tracks["yaw"]])


def _get_velocities(tracks: Array) -> Array:
    """Return (M, 3) velocities. Those of stationary and of unconfirmed tracks are zero."""
    velocities = np.zeros((len(tracks), 3))
    velocities[:, :2] = tracks["state"][:, 2:] * (tracks["is_moving"] & tracks["is_confirmed"])[:, None]
    return velocities


def _update_heading(tracks: Array, yaws: Array, variances: Array) -> None:
    """Filter the box's axis, and choose its direction by vote."""
    differences = wrap_angle(yaws - tracks["yaw"])
    gains = tracks["yaw_variance"] / (tracks["yaw_variance"] + variances)
    tracks["yaw"] += gains * wrap_angle(differences, np.pi)
    tracks["yaw_variance"] *= 1 - gains
    forward_speeds = tracks["state"][:, 2] * np.cos(tracks["yaw"]) + tracks["state"][:, 3] * np.sin(tracks["yaw"])
    uses_velocity = tracks["is_moving"] & (np.abs(forward_speeds) > _MIN_HEADING_SPEED)
    votes = tracks["heading_votes"] + np.sign(np.cos(differences)) + uses_velocity * np.sign(forward_speeds) / 2
    tracks["yaw"] = wrap_angle(tracks["yaw"] + np.pi * (votes < 0))
    tracks["heading_votes"] = np.minimum(np.abs(votes), _MAX_VOTES)


def _update_motion_flag(tracks: Array, interval_s: float) -> None:
    """A track starts to move when its velocity is significant or it leaves its mean position, and stops when slow."""
    models = motion_models.get_motion_models(tracks["size"])
    velocities = tracks["state"][:, 2:]
    significance = (velocities[:, None] @ np.linalg.solve(tracks["covariance"][:, 2:, 2:], velocities[..., None]))[
        :, 0, 0
    ]
    offsets = tracks["state"][:, :2] - tracks["mean_position"]
    has_left = np.linalg.norm(offsets, axis=1) > models["min_displacement"]
    is_fast = np.linalg.norm(velocities, axis=1) > models["min_speed"]
    tracks["is_moving"] = is_fast & (tracks["is_moving"] | has_left | (significance > _MOVING_SIGNIFICANCE))
    gains = np.maximum(1 - np.exp(-interval_s / _MEAN_POSITION_TIME_S), ~tracks["is_moving"] / tracks["hit_count"] ** 2)
    tracks["mean_position"] += gains[:, None] * offsets


def _confirm_tracks(tracks: Array) -> None:
    """Confirm the tracks that have an id, enough evidence, and a velocity that is safe to publish."""
    deviations = np.sqrt(np.maximum(tracks["covariance"][:, 2, 2], tracks["covariance"][:, 3, 3]))
    speeds = np.linalg.norm(tracks["state"][:, 2:], axis=1)
    required_evidence = np.select(
        [speeds + deviations < _MAX_SPEED_ERROR, tracks["is_moving"] & (deviations < _MAX_SPEED_ERROR / 2)],
        [_SLOW_TRACK_EVIDENCE, _FAST_TRACK_EVIDENCE],
        _UNCERTAIN_TRACK_EVIDENCE,
    )
    tracks["is_confirmed"] |= (
        (tracks["id"] != _NO_ID) & (tracks["gap_s"] == 0) & (tracks["evidence"] >= required_evidence)
    )


class Tracker:
    """Ids count up from 1 and are never reused, also after `clear_tracks`."""

    def __init__(self) -> None:
        self._tracks = np.zeros(0, _TRACK_DTYPE)
        self._next_id = 1
        self._labels: dict[str, int] = {}

    def clear_tracks(self) -> None:
        self._tracks = self._tracks[:0]

    def change_frame(self, matrix: Array, has_odometry: bool) -> None:
        """Move the tracks by the (4, 4) `matrix` into a frame whose motion relative to the old one is unknown."""
        tracks = self._tracks
        boxes = transform_boxes(_get_boxes(tracks), matrix)
        tracks["state"] = np.pad(boxes[:, :2], ((0, 0), (0, 2)))
        tracks["mean_position"] = boxes[:, :2]
        tracks["z"] = boxes[:, 2]
        tracks["yaw"] = boxes[:, 6]
        tracks["covariance"][:, :2, 2:] = 0
        tracks["covariance"][:, 2:, :2] = 0
        tracks["covariance"][:, 2:, 2:] = motion_models.make_velocity_priors(tracks["size"], tracks["yaw"], False)
        tracks["is_moving"] = False
        if has_odometry:  # their velocities are published again, so they must be measured again
            tracks["is_confirmed"] = False
            tracks["evidence"] = 0

    def update_tracks(
        self, detections: Detections, is_confident: Array, interval_s: float, has_odometry: bool = True
    ) -> tuple[list[int], Array]:
        """Return the ids and (M, 3) velocities of the confident detections, `interval_s` after the previous call."""
        self._predict_tracks(interval_s, has_odometry)
        tracks = self._tracks
        measurements = self._make_tracks(detections, is_confident, has_odometry)
        rows, columns = associate_detections(
            (_get_boxes(measurements), measurements["covariance"][:, :2, :2], measurements["label"], is_confident),
            (_get_boxes(tracks), tracks["covariance"][:, :2, :2], tracks["label"], tracks["is_confirmed"]),
        )
        matched = self._correct_tracks(tracks[columns], measurements[rows], interval_s)
        tracks["evidence"] += _MISS_EVIDENCE
        tracks["score"] *= 1 - _SCORE_GAIN
        tracks[columns] = matched

        track_indices = np.full(len(detections), -1)
        track_indices[rows] = columns
        is_new = track_indices < 0
        track_indices[is_new] = len(tracks) + np.arange(np.count_nonzero(is_new))
        self._tracks = np.concatenate([tracks, measurements[is_new]]) if is_new.any() else tracks
        confident_indices = track_indices[is_confident]
        unnamed_indices = confident_indices[self._tracks["id"][confident_indices] == _NO_ID]
        self._tracks["id"][unnamed_indices] = self._next_id + np.arange(len(unnamed_indices))
        self._next_id += len(unnamed_indices)
        _confirm_tracks(self._tracks)
        assigned = self._tracks[confident_indices]
        return assigned["id"].tolist(), _get_velocities(assigned)

    def get_tracks(self, has_velocity: bool = True) -> Tracks:
        """Return the confirmed tracks. One without a detection is included for a time that grows with its age."""
        tracks = self._tracks
        max_gaps_s = motion_models.get_motion_models(tracks["size"])["max_output_gap"]
        is_recent = tracks["gap_s"] <= np.minimum(max_gaps_s, tracks["age_s"] / 2) + 1e-6
        tracks = tracks[tracks["is_confirmed"] & is_recent]
        velocity_covariances = np.tile(np.eye(3) * _UNKNOWN_VELOCITY_VARIANCE, (len(tracks), 1, 1))
        if has_velocity:
            velocity_covariances[:, :2, :2] = tracks["covariance"][:, 2:, 2:]
            velocity_covariances[:, 2, 2] = _VERTICAL_VELOCITY_VARIANCE
        objects = self._make_objects(tracks)
        velocities = _get_velocities(tracks) if has_velocity else None
        return Tracks(
            tracks["id"].tolist(), objects, velocities, velocity_covariances, ~tracks["is_moving"] & has_velocity
        )

    def get_moving_objects(self) -> tuple[Detections, Array, Array]:
        """Return the tracks that are not known to be stationary, their velocities and their speed deviations."""
        tracks = self._tracks[self._tracks["is_moving"] | ~self._tracks["is_confirmed"]]
        speed_deviations = np.sqrt(tracks["covariance"][:, 2, 2] + tracks["covariance"][:, 3, 3])
        return self._make_objects(tracks), np.pad(tracks["state"][:, 2:], ((0, 0), (0, 1))), speed_deviations

    def _make_objects(self, tracks: Array) -> Detections:
        covariances = tracks["detection_covariance"] * np.eye(6)
        covariances[:, :2, :2] = tracks["covariance"][:, :2, :2]
        covariances[:, 5, 5] = tracks["yaw_variance"]
        names = list(self._labels)
        classes = [names[label] for label in tracks["label"].tolist()]
        scores = tracks["score"].astype(np.float32)
        return Detections(_get_boxes(tracks), scores, classes, make_yaw_matrices(tracks["yaw"]), covariances)

    def _predict_tracks(self, interval_s: float, has_odometry: bool) -> None:
        tracks = self._tracks
        max_gaps_s = np.where(tracks["is_confirmed"], _MAX_GAP_S, _MAX_TENTATIVE_GAP_S)
        tracks = tracks[(tracks["gap_s"] <= max_gaps_s) & (tracks["weak_duration_s"] <= _MAX_WEAK_DURATION_S)]
        # The residual velocity of a stationary object is noise, which must not carry it away while it is occluded.
        tracks["state"][tracks["is_confirmed"] & ~tracks["is_moving"] & (tracks["gap_s"] > 0), 2:] = 0
        tracks["state"], tracks["covariance"] = motion_models.predict_states(
            tracks["state"], tracks["covariance"], tracks["size"], tracks["yaw"], interval_s, has_odometry
        )
        tracks["yaw_variance"] += _YAW_NOISE * interval_s
        for name in ("age_s", "gap_s", "weak_duration_s"):
            tracks[name] += interval_s
        self._tracks = tracks

    def _make_tracks(self, detections: Detections, is_confident: Array, has_odometry: bool) -> Array:
        """Return the track that each detection would start."""
        boxes = detections.boxes
        tracks = np.zeros(len(detections), _TRACK_DTYPE)
        tracks["state"][:, :2] = boxes[:, :2]
        tracks["mean_position"] = boxes[:, :2]
        tracks["z"] = boxes[:, 2]
        tracks["size"] = boxes[:, 3:6]
        tracks["yaw"] = boxes[:, 6]
        covariances = detections.covariances * np.where(is_confident, 1, _WEAK_VARIANCE_SCALE)[:, None, None]
        tracks["detection_covariance"] = covariances
        tracks["covariance"][:, :2, :2] = covariances[:, :2, :2] + _MIN_POSITION_VARIANCE * np.eye(2)
        tracks["covariance"][:, 2:, 2:] = motion_models.make_velocity_priors(
            tracks["size"], tracks["yaw"], has_odometry
        )
        tracks["yaw_variance"] = covariances[:, 5, 5] + _MIN_YAW_VARIANCE
        tracks["label"] = [self._labels.setdefault(name, len(self._labels)) for name in detections.classes]
        tracks["score"] = detections.scores
        tracks["label_votes"] = detections.scores
        tracks["heading_votes"] = 0.5
        tracks["hit_count"] = 1
        tracks["evidence"] = np.where(is_confident, 1, _WEAK_EVIDENCE)
        return tracks

    @staticmethod
    def _correct_tracks(tracks: Array, measurements: Array, interval_s: float) -> Array:
        tracks["state"], tracks["covariance"] = motion_models.correct_states(
            tracks["state"], tracks["covariance"], measurements["state"][:, :2], measurements["covariance"][:, :2, :2]
        )
        tracks["hit_count"] += 1
        tracks["size"] += (measurements["size"] - tracks["size"]) / np.minimum(tracks["hit_count"], _SIZE_WINDOW)[
            :, None
        ]
        tracks["z"] += _HEIGHT_GAIN * (measurements["z"] - tracks["z"])
        tracks["score"] += _SCORE_GAIN * (measurements["score"] - tracks["score"])
        tracks["detection_covariance"] = measurements["detection_covariance"]
        votes = (
            tracks["label_votes"] + np.where(measurements["label"] == tracks["label"], 1, -1) * measurements["score"]
        )
        tracks["label"] = np.where(votes < 0, measurements["label"], tracks["label"])
        tracks["label_votes"] = np.minimum(np.abs(votes), _MAX_VOTES)
        tracks["evidence"] += measurements["evidence"]
        tracks["gap_s"] = 0
        tracks["weak_duration_s"] *= measurements["evidence"] == _WEAK_EVIDENCE
        _update_motion_flag(tracks, interval_s)
        _update_heading(tracks, measurements["yaw"], measurements["yaw_variance"])
        return tracks
