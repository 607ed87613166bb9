"""Detection metrics."""

import numpy as np
import pytest

from pvrcnn_core.datasets.kitti import Annotations
from pvrcnn_core.datasets.sample import Sample
from pvrcnn_core.evaluation.kitti import compute_kitti_ap
from pvrcnn_core.evaluation.matching import EvaluationSample
from pvrcnn_core.evaluation.metrics import Evaluation
from pvrcnn_core.evaluation.saved_detections import read_saved_detections
from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.postprocessing.pose_errors import MIN_MATCH_COUNT, PoseErrorModel

LABEL_POSITIONS = [5, 15, 25, 45]


def make_cars(x_positions, scores=None, class_name="Car", yaw=0.0):
    boxes = np.array([[x, 0, 0, 4, 2, 1.5, yaw] for x in x_positions]).reshape(-1, 7)
    return LabeledBoxes(boxes, np.array([class_name] * len(boxes), str), np.float32(scores or [1] * len(boxes)))


def evaluate_cars(detections, **options):
    sample = EvaluationSample("a", make_cars(LABEL_POSITIONS), detections)
    return Evaluation([sample], {"Car": 0.5}, **options).compute_summary()["classes"]["Car"]


def make_annotations(class_name, x, occlusion=0, score=1.0):
    values = np.array([[0, occlusion, 0, 100, 100, 200, 200, 1.5, 2, 4, x, 1.7, 20, 0, score]], float)
    return Annotations(np.array([class_name]), values)


def test_labels_in_another_letter_case_give_perfect_metrics():
    row = evaluate_cars(make_cars(LABEL_POSITIONS, class_name="CAR"))
    assert (row["ap_iou"], row["ap_distance"]) == (100, 100)
    assert (row["precision"], row["recall"], row["position_error"]) == (1, 1, 0)


def test_shifted_boxes_match_by_iou_and_distance_separately():
    # A shift of 1.2 m along a 4 m box leaves IoU 2.8 / 5.2 = 0.54, and 1.5 m leaves 0.45.
    row = evaluate_cars(make_cars([5.5, 16.2, 26.5, 45], [0.9, 0.8, 0.7, 0.6]))
    assert (row["ap_iou"], row["ap_distance"], row["position_error"]) == (68.75, 37.5, 0.25)
    assert row["ap_by_range"] == {"0-20 m": 50, "20-40 m": 0, "over 40 m": 100}


def test_missing_box_lowers_ap_only_within_max_range():
    assert evaluate_cars(make_cars([5, 15, 25]))["ap_iou"] == 75
    assert evaluate_cars(make_cars([5, 15, 25]), max_range=40)["ap_iou"] == 100


def test_no_detections_give_zero_ap_and_recall():
    row = evaluate_cars(make_cars([]))
    assert (row["ap_iou"], row["recall"], row["precision"], row["best_threshold"]) == (0, 0, None, None)


def test_duplicate_boxes_are_false_positives():
    assert evaluate_cars(make_cars(LABEL_POSITIONS * 2))["ap_iou"] == 50
    row = evaluate_cars(make_cars(LABEL_POSITIONS * 2, [0.9] * 4 + [0.6] * 4))
    assert (row["ap_iou"], row["precision"], row["false_per_frame"], row["best_threshold"]) == (100, 0.5, 4, 0.9)


def test_reversed_heading_is_a_true_positive_with_wrong_direction():
    row = evaluate_cars(make_cars([5], yaw=np.pi))
    assert (row["recall"], row["heading_right"], row["heading_error"]) == (0.25, 0, 0)


def test_unscored_classes_are_counted_and_their_matches_ignored():
    samples = [
        EvaluationSample("a", make_cars([5], class_name="Van"), make_cars([5])),
        EvaluationSample("b", make_cars([5]), make_cars([5])),
        EvaluationSample("c", make_cars([]), make_cars([9], class_name="0")),
    ]
    summary = Evaluation(samples, {"Car": 0.5}).compute_summary()
    assert summary["mean_ap_iou"] == 100
    assert (summary["unknown_labels"], summary["unknown_detections"]) == ({"Van": 1}, {"0": 1})


def test_error_model_is_fitted_only_with_enough_matches():
    samples = [
        EvaluationSample("a", make_cars([5 + index]), make_cars([5.2 + index])) for index in range(MIN_MATCH_COUNT)
    ]
    assert Evaluation(samples[1:], {"Car": 0.5}).fit_error_models() == {}
    model = Evaluation(samples, {"Car": 0.5}).fit_error_models()["Car"]
    assert model.along[0] == pytest.approx(0.2 / np.sqrt(5.991), rel=0.02)  # the errors lie on the 95% ellipse


def test_kitti_ap_ignores_vans_and_counts_occluded_misses_only_as_hard():
    labels = [make_annotations("Car", 0)] * 80 + [make_annotations("Car", 0, occlusion=2)] * 80
    results = [make_annotations("Car", 0)] * 80 + [make_annotations("Car", 9, score=0.1)] * 80
    table = compute_kitti_ap([*labels, make_annotations("Van", 0)], [*results, make_annotations("Car", 0)])
    assert table["3d_r40"]["Car"] == [100, 100, 50]


def test_fit_to_sampled_errors_recovers_standard_deviations(rng):
    expected = PoseErrorModel((0.1, 0.4), (0.05, 0.1))
    ranges = rng.uniform(0, 60, 20_000)
    fitted = PoseErrorModel.fit(ranges, rng.normal(0, expected.get_deviations(ranges)))
    np.testing.assert_allclose(fitted.get_deviations(ranges), expected.get_deviations(ranges), rtol=0.1)
    facing_y = np.array([[[0, -1, 0], [1, 0, 0], [0, 0, 1.0]]])
    assert np.diag(expected.compute_covariances(np.zeros(1), facing_y)[0])[:2] == pytest.approx([0.05**2, 0.1**2])


def test_saved_detection_with_a_multiword_class_is_not_read_as_kitti(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("5 0 0 4 2 1.5 0 small delivery van 0.75\n")
    [detections] = read_saved_detections([Sample("a", path, make_cars([5]))], [path])
    assert (detections.classes.tolist(), detections.scores.tolist()) == (["small_delivery_van"], [0.75])


def test_saved_kitti_result_without_calibration_raises_error(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text(make_annotations("Car", 0).format_lines())
    with pytest.raises(ValueError, match="the labels have no calibration"):
        read_saved_detections([Sample("a", path, make_cars([5]))], [path])
