"""Tracking metrics, against analytic values and TrackEval."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pvrcnn_core.evaluation.tracking import TrackedBoxes, TrackingSample, estimate_label_velocities, evaluate_tracking
from pvrcnn_core.geometry.boxes import make_yaw_matrices
from pvrcnn_core.geometry.labels import LabeledBoxes


def make_tracked(positions, ids, velocities=None, class_name="Car"):
    boxes = np.tile([0, 0, 0, 4, 2, 1.5, 0], (len(ids), 1))
    boxes[:, :2] = np.reshape(positions, (-1, 2))
    objects = LabeledBoxes(boxes, np.full(len(ids), class_name), np.ones(len(ids), np.float32))
    return TrackedBoxes(objects, np.array(ids), None if velocities is None else np.array(velocities, float))


def make_sequence(track_ids, track_velocity=(2, 0)):
    """Return a car at 2 m/s, sampled at 10 Hz, with an exact track wherever `track_ids` is not None."""
    samples = []
    for index, track_id in enumerate(track_ids):
        position = (10 + 0.2 * index, 0)
        tracks = TrackedBoxes.make_empty() if track_id is None else make_tracked(position, [track_id], [track_velocity])
        samples.append(TrackingSample(str(index), 0.1 * index, make_tracked(position, [7]), tracks))
    return samples


def make_random_sequence(rng, object_count=12):
    """Return crowded objects with noisy tracks that are missed, false, renumbered and exchanged."""
    positions = rng.uniform(0, 8, (object_count, 2))
    track_ids = np.arange(object_count)
    samples = []
    for index in range(40):
        positions = positions + rng.normal(0, 0.2, positions.shape)
        if rng.random() < 0.2:
            track_ids[rng.integers(object_count)] = 100 + index
        if rng.random() < 0.1:
            track_ids[:2] = track_ids[1], track_ids[0]
        is_labeled, is_tracked = rng.random((2, object_count)) < rng.choice([0, 0.85], (2, 1), p=[0.08, 0.92])
        false_count = rng.integers(3)
        noisy_positions = (positions + rng.normal(0, 0.4, positions.shape))[is_tracked]
        tracks = make_tracked(
            np.vstack([noisy_positions, rng.uniform(0, 8, (false_count, 2))]),
            [*track_ids[is_tracked], *range(200, 200 + false_count)],
        )
        labels = make_tracked(positions[is_labeled], np.flatnonzero(is_labeled))
        samples.append(TrackingSample(str(index), 0.1 * index, labels, tracks))
    return samples


def convert_to_trackeval(sequence, distance):
    data = {"num_timesteps": len(sequence)}
    sides = {"gt": [sample.labels for sample in sequence], "tracker": [sample.tracks for sample in sequence]}
    for key, steps in sides.items():
        unique_ids = np.unique(np.concatenate([step.ids for step in steps]))
        data[f"{key}_ids"] = [np.searchsorted(unique_ids, step.ids) for step in steps]
        data[f"num_{key}_ids"] = len(unique_ids)
        data[f"num_{key}_dets"] = sum(len(step.ids) for step in steps)
    distances = [cdist(sample.labels.objects.boxes[:, :2], sample.tracks.objects.boxes[:, :2]) for sample in sequence]
    return data | {"similarity_scores": [np.maximum(0, 1 - matrix / (2 * distance)) for matrix in distances]}


@pytest.mark.parametrize(("seed", "distance"), [(0, 1.0), (1, 1.0), (2, 0.5), (3, 2.0)])
def test_random_sequences_give_trackeval_metrics(seed, distance):
    trackeval = pytest.importorskip("trackeval")
    rng = np.random.default_rng(seed)
    sequences = [make_random_sequence(rng) for _ in range(3)]
    inputs = [convert_to_trackeval(sequence, distance) for sequence in sequences]
    hota, clear = (
        metric.combine_sequences(dict(enumerate(map(metric.eval_sequence, inputs))))
        for metric in (trackeval.metrics.HOTA(), trackeval.metrics.CLEAR({"PRINT_CONFIG": False}))
    )
    expected = {
        "hota": 100 * hota["HOTA"].mean(),
        "detection_accuracy": 100 * hota["DetA"].mean(),
        "association_accuracy": 100 * hota["AssA"].mean(),
        "mota": 100 * clear["MOTA"],
        "id_switches": clear["IDSW"],
        "misses": clear["CLR_FN"],
        "false_positives": clear["CLR_FP"],
    }
    actual = evaluate_tracking(sequences, ["Car"], distance)["Car"]
    assert min(expected["id_switches"], expected["misses"], expected["false_positives"]) > 10
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=0.0051)


def test_exact_track_gives_perfect_metrics_for_labeled_classes_only():
    result = evaluate_tracking([make_sequence(["a"] * 10)], ["CAR", "Pedestrian"])
    assert list(result) == ["CAR"]
    assert [result["CAR"][key] for key in ("hota", "mota", "id_switches", "velocity_error_max")] == [100, 100, 0, 0]


def test_new_id_after_a_gap_is_one_switch():
    row = evaluate_tracking([make_sequence([1] * 4 + [None] * 2 + [2] * 4)], ["Car"])["Car"]
    assert (row["id_switches"], row["misses"], row["mota"]) == (1, 2, 70)
    assert row["hota"] == pytest.approx(100 * np.sqrt(0.8 * 0.4), abs=0.01)


def test_ids_are_independent_between_sequences():
    row = evaluate_tracking([make_sequence([1] * 5), [], make_sequence([2] * 5)], ["Car"])["Car"]
    assert (row["objects"], row["id_switches"], row["hota"]) == (2, 0, 100)


def test_unordered_samples_give_the_ordered_result(rng):
    sequence = make_random_sequence(rng)
    assert evaluate_tracking([sequence[1::2] + sequence[::2]], ["Car"]) == evaluate_tracking([sequence], ["Car"])


def test_no_tracks_give_zero_scores_and_no_velocity_error():
    row = evaluate_tracking([make_sequence([None] * 5)], ["Car"])["Car"]
    assert (row["hota"], row["mota"], row["misses"], row["velocity_error_median"]) == (0, 0, 5, None)


def test_tracks_on_unscored_labels_or_beyond_max_range_are_ignored():
    labels = make_tracked([(10, 0), (20, 0), (40.2, 0)], [1, 2, 3])
    labels = replace(labels, objects=replace(labels.objects, classes=np.array(["Car", "Van", "Car"])))
    tracks = make_tracked([(10, 0), (20, 0), (39.9, 0), (60, 0), (30, 0)], range(5))
    row = evaluate_tracking([[TrackingSample("a", 0, labels, tracks)]], ["Car"], max_range=40)["Car"]
    assert (row["labels"], row["misses"], row["false_positives"]) == (1, 0, 1)


def test_duplicate_track_id_raises_error_naming_the_frame():
    sample = TrackingSample("000012", 0, make_tracked((5, 0), [1]), make_tracked([(5, 0), (9, 0)], ["x", "x"]))
    with pytest.raises(ValueError, match="tracks of frame 000012 have the id 'x' 2 times"):
        evaluate_tracking([[sample]], ["Car"])


def test_velocity_error_uses_given_label_velocity_before_the_estimate():
    sequence = make_sequence([1] * 5, track_velocity=(5, 4))
    assert evaluate_tracking([sequence], ["Car"])["Car"]["velocity_error_median"] == 5
    labeled = [replace(sample, labels=replace(sample.labels, velocities=np.array([[5, 3, 0]]))) for sample in sequence]
    assert evaluate_tracking([labeled], ["Car"])["Car"]["velocity_error_median"] == 1


@pytest.mark.parametrize("interval", [0.1, 0.5])
def test_label_velocities_from_a_turning_sensor_exclude_ego_motion(interval):
    sequence = []
    for seconds in interval * np.arange(8):
        pose = np.eye(4)
        pose[:3, :3] = make_yaw_matrices(0.4 * seconds)
        pose[0, 3] = 12 * seconds
        positions = (np.array([(20, 5, 0), (30, 3 * seconds, 0)]) - pose[:3, 3]) @ pose[:3, :3]
        labels = make_tracked(positions[:, :2], [1, 2])
        sequence.append(TrackingSample("", 1.7e9 + seconds, labels, TrackedBoxes.make_empty(), pose))
    for sample, velocities in zip(sequence, estimate_label_velocities(sequence), strict=True):
        np.testing.assert_allclose(velocities @ sample.pose[:2, :2].T, [(0, 0), (0, 3)], atol=1e-4)


def test_labels_seconds_apart_have_no_velocity():
    first, second = make_sequence([1, 1])
    velocities = np.vstack(estimate_label_velocities([first, replace(second, seconds=5)]))
    np.testing.assert_array_equal(velocities, np.full((2, 2), np.nan))
